//! Creates a task: its card, then its chat thread. No work starts before both exist, so a failure leaves no partial
//! task.

use super::{assign, concurrency};
use crate::domain::{
    Agent, Assignment, Channel, ChatAddress, ChatContext, ChatThreadStatus, Destination, Effect, Issue, IssueKind,
    MessageId, MessageKind, OutgoingMessage, PauseReason, Reply, Seq, Span, StepQueue, TASK_BRANCH_PREFIX, Task,
    TaskBase, TaskKind, TaskSource, Thread, TranscriptAuthor, TranscriptEntry, TurnReason, TurnRequest, WorkItemKind,
    make_plain_span, truncate_line,
};
use crate::rules::{
    Context,
    messages::{self, json::CreatedTaskJson},
    operations::{summary, work_items},
    policy::{lookup, privacy, routing},
};
use crate::text;

pub fn create_task_thread(
    assignment: Assignment,
    issue: Option<&Issue>,
    base: TaskBase,
    owner: &Agent,
    cx: &mut Context,
) -> Thread {
    let chat_context = assignment.reply_to.origin.as_ref();
    let origin_channel = chat_context.map(|chat_context| chat_context.channel.clone());
    let mut thread = Thread {
        workspace: chat_context.map_or(&cx.settings.default_workspace, |chat_context| &chat_context.workspace).clone(),
        channel: origin_channel.clone(),
        request_channel: assignment.parent_private_channel.clone().or(origin_channel),
        chat_status: ChatThreadStatus::Creating(assignment.reply_to.clone()),
        project: assignment.project.clone(),
        owner: Some(owner.id.clone()),
        requester: assignment.requester.clone(),
        task: Some(create_task(&assignment, issue, base, owner, cx)),
        engaged: true,
        exchanges: assignment.exchanges,
        ..cx.create_thread()
    };
    let reviewer = thread.task.as_ref().and_then(|task| task.reviewer.clone());
    // Add the reviewer now, so that other agents cannot use up `max_thread_agents` first.
    thread.sessions.extend(reviewer.into_iter().chain([owner.id.clone()]).map(|agent| (agent, Default::default())));

    let description = match &assignment.source {
        TaskSource::Description { entry: description, .. } => Some(description.clone()),
        TaskSource::Issue(_) => issue.map(build_issue_entry),
    };
    for entry in assignment.context.iter().cloned().chain(description) {
        cx.record_entry(&mut thread, TranscriptEntry { pinned: true, ..entry });
    }
    if issue.is_some_and(|issue| issue.kind != IssueKind::Issue) {
        thread.step_queue.enqueue_check();
    } else {
        work_items::assign_item(&owner.id, WorkItemKind::Work, &mut thread);
        thread.step_queue.enqueue_turn(TurnRequest::new(&owner.id, TurnReason::Assignment, Seq(1)));
    }
    if assignment.stale {
        thread.step_queue.enqueue_pause(&owner.id, PauseReason::from_error(messages::STALE_REQUEST_REASON));
    } else if !cx.global_state.paused {
        concurrency::try_acquire_slot(&mut thread, cx);
    }

    let message = OutgoingMessage::new(summary::render_card(&mut thread));
    cx.push_effect(Effect::Post {
        destination: select_card_destination(&assignment, &thread, cx),
        message,
        kind: MessageKind::Card,
    });
    thread
}

fn create_task(
    assignment: &Assignment,
    issue: Option<&Issue>,
    base: TaskBase,
    owner: &Agent,
    cx: &mut Context,
) -> Task {
    cx.global_state.last_task.0 += 1;
    let number = cx.global_state.last_task;
    let title = match (&assignment.source, issue) {
        (TaskSource::Description { entry: description, .. }, _) => {
            description.text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default()
        }
        (TaskSource::Issue(_), issue) => issue.map_or("", |issue| &issue.title),
    };
    let (kind, reviewer) = match issue.map(|issue| issue.kind) {
        Some(IssueKind::PullRequest { from_fork }) => (TaskKind::Review { can_run_commands: !from_fork }, Some(owner)),
        _ if assignment.single_turn => (TaskKind::SingleTurn, None),
        _ => (TaskKind::Build, lookup::select_reviewer(&owner.id, cx)),
    };
    let branch_id = match issue {
        Some(issue) if issue.kind == IssueKind::Issue => issue.number.to_string(),
        // Include the task number, so that each review of a pull request has a unique branch.
        Some(pull) => format!("{}-t{number}", pull.number),
        None => format!("t{number}"),
    };
    Task {
        number,
        issue: issue.map(|issue| issue.number),
        title: truncate_line(title, 60),
        base: (kind != TaskKind::SingleTurn).then_some(base),
        kind,
        branch: build_branch_name(&branch_id, title),
        runtime: owner.runtime.clone(),
        reviewer: reviewer.map(|reviewer| reviewer.id.clone()),
        parent: assignment.parent,
        blocked_by: assignment.blocked_by,
        ..Task::default()
    }
}

/// Returns a name such as `threadcrew/142-dark-mode`.
fn build_branch_name(id: &str, title: &str) -> String {
    let title = title.to_ascii_lowercase();
    let tokens = title.split(|character: char| !character.is_ascii_alphanumeric()).filter(|token| !token.is_empty());
    let mut name = format!("{TASK_BRANCH_PREFIX}{id}");
    for token in tokens.take(6) {
        if name.len() + token.len() >= 60 {
            break;
        }
        name = format!("{name}-{token}");
    }
    name
}

pub fn build_issue_entry(issue: &Issue) -> TranscriptEntry {
    let body = if issue.body.trim().is_empty() { "(no description)" } else { issue.body.trim() };
    let comments =
        issue.comments.iter().map(|(author, comment)| format!("\n\nComment by {author}:\n{}", comment.trim()));
    let text = format!("{}\n\n{body}{}", issue.title, comments.collect::<String>());
    TranscriptEntry::new(
        TranscriptAuthor::Unverified(format!("GitHub #{}, opened by {}", issue.number, issue.author)),
        text,
    )
}

fn select_card_destination(assignment: &Assignment, thread: &Thread, cx: &Context) -> Destination {
    let chat_context = assignment.reply_to.origin.as_ref();
    let named_channel = match chat_context {
        Some(chat_context) => routing::find_tasks_channel(chat_context, assignment.has_own_text(), cx),
        None => (cx.settings.get_workspace(&thread.workspace).tasks_channel.as_ref())
            .or_else(|| cx.find_project(thread)?.channels.first()),
    };
    match (named_channel, chat_context) {
        (Some(name), _) => Destination::Named {
            workspace: thread.workspace.clone(),
            name: name.clone(),
            context_channel: chat_context.map(|chat_context| chat_context.channel.id.clone()),
            optional: false,
        },
        (None, Some(chat_context)) => Destination::Address(chat_context.to_address().without_thread()),
        (None, None) => privacy::select_summary_destination(&thread.workspace, None, cx),
    }
}

pub fn handle_card_posted(
    card_id: &MessageId,
    resolved_channel: Option<Channel>,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let (Some(channel), Some(task)) = (resolved_channel.or(thread.channel.take()), &thread.task) else { return };
    let address =
        ChatAddress { workspace: thread.workspace.clone(), channel: channel.id.clone(), thread: Some(card_id.clone()) };
    let owner = thread.owner.as_ref().map_or("", |owner| owner.as_str());
    cx.push_effect(Effect::OpenThread {
        address: address.clone(),
        title: format!("{} — {owner} working", task.format_heading()),
    });
    thread.address = Some(address);
    thread.channel = Some(channel);
}

pub fn handle_task_thread_created(result: Result<(), String>, thread: &mut Thread, cx: &mut Context) {
    let (ChatThreadStatus::Creating(reply_to), Some(task)) = (thread.chat_status.clone(), thread.task.clone()) else {
        return;
    };
    if let Err(reason) = result {
        let rejection = Reply::from_error(format!("I could not open a thread for {}: {reason}", task.format_label()));
        assign::reject_assignment(task.parent, &reply_to, rejection, cx);
        return discard_task(thread, cx);
    }
    thread.chat_status = ChatThreadStatus::Active;
    if let Some(issue) = task.blocked_by {
        cx.post_notice(thread, format!("Waiting until #{issue} is merged. `continue` starts it now."));
    }
    // No reply is needed if the card was posted at the address of the request, unless a caller is waiting.
    let is_card_visible = reply_to.origin.as_ref().map(ChatContext::to_address)
        == thread.address.as_ref().map(ChatAddress::without_thread);
    if reply_to.caller.is_some() || !is_card_visible {
        let owner = thread.owner.clone().unwrap_or_default();
        let link = thread.address.clone().map(Span::Link);
        let reply = Reply::ok(text![make_plain_span(task.format_heading()), format!(" · {owner} → "), link]);
        cx.send_reply(
            &reply_to,
            reply.with_data(CreatedTaskJson { task: task.format_label(), owner: owner.as_str(), branch: &task.branch }),
        );
    }
}

fn discard_task(thread: &mut Thread, cx: &mut Context) {
    if let Some(address) = thread.address.take()
        && let Some(card_id) = address.thread.clone()
    {
        cx.push_effect(Effect::Delete { address: address.without_thread(), message_id: card_id, author: None });
    }
    thread.chat_status = ChatThreadStatus::Deleted;
    thread.task = None;
    thread.step_queue = StepQueue::default();
}
