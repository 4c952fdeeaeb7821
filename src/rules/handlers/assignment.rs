//! Handles an assignment whose issue and base have been resolved: creates its task, or rejects it.

use crate::domain::{
    Agent, Assignment, ChatThreadStatus, Issue, IssueKind, Reply, ReplyTo, Role, Task, TaskBase, TaskKind, TaskSource,
    Thread,
};
use crate::rules::{
    Context,
    messages::{self, json::ExistingTaskJson},
    operations::task::{assign, create},
    parse,
};
use crate::text;

pub fn handle_assignment_resolved(
    mut assignment: Assignment,
    resolution: Result<(Option<Issue>, TaskBase), String>,
    thread: &mut Option<Thread>,
    cx: &mut Context,
) {
    if let Some(existing_thread) =
        thread.take().filter(|thread| thread.chat_status != ChatThreadStatus::Deleted && !is_finished_review(thread))
    {
        if assignment.reply_to != ReplyTo::default() {
            assign::reject_assignment(
                assignment.parent,
                &assignment.reply_to,
                build_already_assigned_reply(&existing_thread),
                cx,
            );
            if existing_thread.is_idle() {
                // Post a message, because a deleted thread is only detected by a delivery error.
                cx.post_notice(&existing_thread, "This was assigned again. Send a message here to request more work.");
                *thread = Some(existing_thread);
            }
        }
        return;
    }
    let (issue, base) = match resolution {
        Ok(resolution) => resolution,
        Err(error) => {
            return assign::reject_assignment(assignment.parent, &assignment.reply_to, Reply::from_error(error), cx);
        }
    };
    let issue = match (&assignment.source, issue) {
        (TaskSource::Description { entry: description, .. }, Some(pull))
            if pull.kind != IssueKind::Issue && parse::is_bare_review_request(&description.text) =>
        {
            Err(format!("#{0} is a pull request. To request a review, use `review PR #{0}`.", pull.number))
        }
        (TaskSource::Description { .. }, related_issue) => {
            assignment.context.extend(related_issue.as_ref().map(create::build_issue_entry));
            Ok(None)
        }
        (_, Some(issue)) if !issue.is_open => Err(format!("#{} is closed; reopen it on GitHub first", issue.number)),
        // A spawned review may have inherited `base`, which the base of its pull request then replaces.
        (_, Some(pull))
            if pull.kind != IssueKind::Issue && assignment.base.is_some() && assignment.parent.is_none() =>
        {
            Err(format!("#{} is a pull request, which is reviewed against its own base. Omit `base`.", pull.number))
        }
        (_, issue) => Ok(issue),
    };
    match issue.and_then(|issue| Ok((select_task_owner(&assignment, issue.as_ref(), cx)?, issue))) {
        Ok((owner, issue)) => *thread = Some(create::create_task_thread(assignment, issue.as_ref(), base, owner, cx)),
        Err(error) => assign::reject_assignment(assignment.parent, &assignment.reply_to, Reply::from_error(error), cx),
    }
}

/// A finished review does not block a new assignment, since the pull request may have new commits.
fn is_finished_review(thread: &Thread) -> bool {
    thread.task.as_ref().is_some_and(|task| matches!(task.kind, TaskKind::Review { .. }) && task.outcome.is_some())
}

fn build_already_assigned_reply(thread: &Thread) -> Reply {
    let label = thread.task.as_ref().map(Task::format_label).unwrap_or_default();
    let state = thread.get_task_state().map_or("", |state| state.as_str());
    let hint = "\nSend a message in its thread to request more work. If the thread was deleted, assign it again.";
    let hint = thread.is_idle().then_some(hint);
    let text = text![format!("{label} already has a task ({state})"), messages::format_thread_link(thread), hint];
    Reply::ok(text).with_data(ExistingTaskJson { task: label, state })
}

/// Returns the requested agent, else the agent with the required role that has the fewest open tasks.
fn select_task_owner<'a>(
    assignment: &Assignment,
    issue: Option<&Issue>,
    cx: &Context<'a>,
) -> Result<&'a Agent, String> {
    let is_pull_request = issue.is_some_and(|issue| issue.kind != IssueKind::Issue);
    let role = if is_pull_request { Role::Reviewer } else { Role::Builder };
    let requested_agent = assignment.agent.as_ref().and_then(|agent| cx.settings.find_agent(agent.as_str()));
    requested_agent
        .filter(|agent| !is_pull_request || agent.role == role)
        .or_else(|| {
            cx.settings.filter_agents_by_role(role).min_by_key(|agent| cx.query_results.count_open_tasks(&agent.id))
        })
        .ok_or_else(|| format!("No agent has the role `{}`. Name an agent, or add one with that role.", role.as_str()))
}
