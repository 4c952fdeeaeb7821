//! Converts a request for work (command, message, spawn, schedule or label) into assignments to resolve.

use crate::domain::{
    AgentId, Assignment, Author, BranchName, CommandRequest, Effect, IncomingMessage, IssueNumber, Project, ProjectId,
    Reply, ReplyTo, ScheduleEntry, Settings, Spawn, TaskSource, Thread, ThreadEvent, ThreadId, TranscriptAuthor,
    TranscriptEntry, truncate_line,
};
use crate::rules::{
    Context, context,
    operations::transcript,
    parse,
    policy::{lookup, privacy, routing},
};
use crate::text;

/// The maximum number of issues per request. A longer list is assumed to be an input error.
const MAX_ISSUES: usize = 50;

/// The unresolved arguments of an assignment, as the requester wrote them.
pub struct AssignArguments<'a> {
    pub description: TranscriptEntry,
    pub agent: Option<&'a str>,
    pub project: Option<&'a str>,
}

pub fn assign_from_command(
    arguments: AssignArguments,
    blocked_by: Option<IssueNumber>,
    base: Option<BranchName>,
    request: &CommandRequest,
    thread: Option<&Thread>,
    cx: &mut Context,
) {
    let template = Assignment {
        blocked_by,
        base,
        context: request.context.clone(),
        requester: request.reply_to.origin.is_some().then(|| request.user.clone()),
        ..build_default_assignment(request.reply_to.clone())
    };
    submit_assignments(arguments, &template, thread, cx);
}

/// Assigns a task for a top-level channel message that mentions `builder`.
pub fn assign_from_message(message: &IncomingMessage, builder: AgentId, cx: &mut Context) {
    let entry = transcript::build_message_entry(message, cx);
    let requester = match &message.author {
        Author::User(user) => Some(user.clone()),
        _ => None,
    };
    let template = Assignment {
        exchanges: u32::from(requester.is_none()),
        requester,
        stale: routing::is_message_stale(message, cx),
        context: transcript::build_context_entries(message, cx),
        ..build_default_assignment(context::build_reply_to(message))
    };
    let description = TranscriptEntry::new(entry.author, parse::strip_agent_prefix(&message.text, &builder));
    submit_assignments(
        AssignArguments { description, agent: Some(builder.as_str()), project: None },
        &template,
        None,
        cx,
    );
}

/// Assigns a task for the lead's `sessions_spawn` call. The new thread's exchange count starts at `thread.exchanges +
/// 1`, and `thread.exchanges` does not change.
pub fn assign_from_spawn(spawn: &Spawn, lead: &AgentId, thread: &mut Thread, cx: &mut Context) {
    if thread.count_queued_messages() > 0 {
        // The lead's next turn starts before the task's card is posted, so record the pending task in the transcript.
        let notice = format!("Being opened for {}: {}", spawn.agent, truncate_line(&spawn.task, 80));
        cx.record_entry(
            thread,
            TranscriptEntry::new(TranscriptAuthor::Orchestrator, format!("{notice}. A person can `cancel` it.")),
        );
    }
    let template = Assignment {
        single_turn: spawn.single_turn,
        requester: thread.requester.clone(),
        parent: Some(thread.id),
        parent_private_channel: privacy::find_private_channel(thread, cx).cloned(),
        exchanges: thread.exchanges + 1,
        ..build_default_assignment(ReplyTo { origin: thread.to_chat_context(), ..ReplyTo::default() })
    };
    let arguments = AssignArguments {
        description: TranscriptEntry::new(TranscriptAuthor::Agent(lead.clone()), &spawn.task),
        agent: Some(spawn.agent.as_str()),
        project: spawn.project.as_ref().map(ProjectId::as_str),
    };
    submit_assignments(arguments, &template, Some(thread), cx);
}

pub fn assign_from_schedule(
    task: &str,
    agent: Option<&AgentId>,
    project: &ProjectId,
    entry: &ScheduleEntry,
    cx: &mut Context,
) {
    let reply = ReplyTo { origin: entry.origin.clone(), ..ReplyTo::default() };
    let template = Assignment {
        requester: entry.added_by.clone().filter(|_| entry.origin.is_some()),
        ..build_default_assignment(reply)
    };
    let description = TranscriptEntry::new(TranscriptAuthor::User("a schedule".to_owned()), task);
    let arguments = AssignArguments { description, agent: agent.map(AgentId::as_str), project: Some(project.as_str()) };
    submit_assignments(arguments, &template, None, cx);
}

pub fn assign_from_label(project: ProjectId, issue: IssueNumber, cx: &mut Context) {
    cx.push_effect(Effect::ResolveAssignment(Box::new(Assignment {
        project,
        source: TaskSource::Issue(issue),
        ..build_default_assignment(ReplyTo::default())
    })));
}

fn build_default_assignment(reply_to: ReplyTo) -> Assignment {
    Assignment {
        project: ProjectId::default(),
        source: TaskSource::Issue(IssueNumber::default()),
        agent: None,
        blocked_by: None,
        base: None,
        single_turn: false,
        requester: None,
        reply_to,
        parent: None,
        parent_private_channel: None,
        exchanges: 0,
        stale: false,
        context: Vec::new(),
    }
}

fn submit_assignments(
    arguments: AssignArguments,
    template: &Assignment,
    origin_thread: Option<&Thread>,
    cx: &mut Context,
) {
    let assignments = build_assignments(arguments, template, origin_thread, cx.settings).and_then(|assignments| {
        if let Some(chat_context) = &template.reply_to.origin {
            routing::require_thread_support(chat_context, assignments.iter().any(Assignment::has_own_text), cx)?;
        }
        Ok(assignments)
    });
    match assignments {
        Ok(assignments) => {
            let reply = cx.defer_reply(&template.reply_to, assignments.len());
            for assignment in assignments {
                cx.push_effect(Effect::ResolveAssignment(Box::new(Assignment {
                    reply_to: reply.clone(),
                    ..assignment
                })));
            }
        }
        Err(error) => reject_assignment(template.parent, &template.reply_to, Reply::from_error(error), cx),
    }
}

/// Reports why no task was created: to `parent_thread` if a lead requested it, so that the lead sees it too, else to
/// `reply_to`.
pub fn reject_assignment(parent_thread: Option<ThreadId>, reply_to: &ReplyTo, reply: Reply, cx: &mut Context) {
    match parent_thread {
        Some(thread_id) => cx.send_thread_event(
            thread_id,
            ThreadEvent::ChildReported(text!["Task creation failed: ", reply.message.text]),
        ),
        None => cx.send_reply(reply_to, reply),
    }
}

/// Returns the issues that `text` lists, or `None` if it describes a task.
pub fn parse_requested_issues<'a>(text: &'a str, has_agent: bool, settings: &Settings) -> Option<parse::IssueList<'a>> {
    // If an agent is already specified, the last token of "500 errors" is not a misspelled agent name.
    parse::parse_issue_list(text, settings)
        .filter(|list| !has_agent || list.agent.is_none_or(|name| settings.find_agent(name).is_some()))
}

fn build_assignments(
    arguments: AssignArguments,
    template: &Assignment,
    origin_thread: Option<&Thread>,
    settings: &Settings,
) -> Result<Vec<Assignment>, String> {
    if arguments.description.text.trim().is_empty() {
        return Err("The task is empty. Give an issue number, an issue URL or a description.".to_owned());
    }
    let chat_context = template.reply_to.origin.as_ref();
    let issue_list = parse_requested_issues(&arguments.description.text, arguments.agent.is_some(), settings);
    let agent = arguments.agent.or(issue_list.as_ref().and_then(|list| list.agent));
    let agent = agent.map(|name| lookup::find_agent(name, settings).map(|agent| agent.id.clone())).transpose()?;
    let project = arguments.project.or(issue_list.as_ref().and_then(|list| list.project));
    let listed_base = issue_list.as_ref().and_then(|list| list.base).map(BranchName::parse).transpose()?;
    let requested_base = template.base.clone().or(listed_base);
    // A task that is spawned from another task of the same project is part of that work, so it has the same base.
    let get_parent_base = |project: &Project| {
        let parent =
            origin_thread.filter(|thread| template.parent == Some(thread.id) && thread.project == project.id)?;
        parent.task.as_ref()?.get_base_branch().cloned()
    };
    let fallback_project = origin_thread.and_then(lookup::get_task_project);
    let default_project = || lookup::select_project(project, chat_context, fallback_project, settings);
    let build_assignment = |project: &Project, source| Assignment {
        project: project.id.clone(),
        source,
        agent: agent.clone(),
        blocked_by: template.blocked_by.or(issue_list.as_ref().and_then(|list| list.blocked_by)),
        base: requested_base.clone().or_else(|| get_parent_base(project)),
        ..template.clone()
    };

    let Some(issue_list) = &issue_list else {
        let project = lookup::select_project_for_description(
            &arguments.description.text,
            project,
            chat_context,
            fallback_project,
            settings,
        )?;
        let is_in_project = |issue: &parse::IssueReference| {
            issue.repository.is_none_or(|repository| lookup::is_project_repository(repository, project))
        };
        let related_issue =
            parse::find_issue_reference(&arguments.description.text).filter(is_in_project).map(|issue| issue.number);
        return Ok(vec![build_assignment(
            project,
            TaskSource::Description { entry: arguments.description.clone(), referenced_issue: related_issue },
        )]);
    };
    if issue_list.issues.len() > MAX_ISSUES {
        let issue_count = issue_list.issues.len();
        return Err(format!(
            "{issue_count} issues exceed the limit of {MAX_ISSUES}. Assign fewer, or use the project's `label`."
        ));
    }
    let build_issue_assignment = |issue: &parse::IssueReference| {
        let project = issue
            .repository
            .map_or_else(default_project, |repository| lookup::find_repository_project(repository, settings))?;
        Ok(build_assignment(project, TaskSource::Issue(issue.number)))
    };
    issue_list.issues.iter().map(build_issue_assignment).collect()
}
