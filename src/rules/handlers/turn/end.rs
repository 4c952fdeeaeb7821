//! Handles the end of a turn: posts the agent's response and enqueues the next step, using the first matching branch.

use super::failure;
use crate::domain::{
    AgentId, MessageKind, OutgoingMessage, PauseReason, PendingActions, ReplyMode, RunningStep, Seq, TaskKind, Thread,
    Threading, TranscriptAuthor, TranscriptEntry, TurnError, TurnRequest, TurnResult, Usage, Verdict, WorkItemKind,
};
use crate::rules::{
    Context,
    operations::{
        handoff, input_request, interrupt, summary,
        task::{assign, lifecycle},
        usage,
    },
    parse::{self, ParsedResponse, ReplyTag},
    policy::routing,
};

pub fn handle_turn_result(
    running: RunningStep,
    turn_request: TurnRequest,
    result: TurnResult,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let agent = &turn_request.agent;
    usage::record_usage(Usage { seconds: result.seconds, ..Usage::default() }, agent, running.job, thread, cx);
    let has_unanswered_request =
        input_request::close_permission_requests("The turn ended before this was answered.", thread);
    if result.changed {
        lifecycle::invalidate_submission(thread);
    }
    let Some(resume_request) = running.to_resume_request() else { return };
    let is_refused = matches!(result.error, Some(TurnError::Rejected(_)));
    let is_prompt_consumed = result.prompted && (result.error.is_none() || is_refused);
    if let Some(session) = thread.sessions.get_mut(agent).filter(|_| is_prompt_consumed) {
        session.watermark = running.last_prompt_seq;
        if !is_refused {
            session.last_turn_at = Some(cx.now);
        }
    }
    let is_complete = !running.cancel_requested && !result.stopped && !result.deferred && result.error.is_none();
    let (first_seq, no_actions) = (thread.get_next_seq(), PendingActions::default());
    let pending_actions = if is_complete { &running.pending_actions } else { &no_actions };
    let response_text =
        post_response(&parse::parse_response(&result.response), pending_actions, &turn_request, thread, cx);
    if (!is_complete || has_unanswered_request) && resume_request.pending_actions != running.pending_actions {
        interrupt::record_discarded_tool_calls(thread, cx);
    }

    match result.error {
        // The code that requested the cancellation has already enqueued the next step.
        _ if running.cancel_requested => {}
        Some(error) => {
            let interrupted = turn_request.interrupted || (result.prompted && !is_refused);
            failure::handle_turn_error(
                error,
                TurnRequest { pending_actions: resume_request.pending_actions, interrupted, ..turn_request.clone() },
                thread,
                cx,
            );
        }
        // In both cases, the scheduler detects the limit before the retry, and pauses or defers the thread.
        None if result.deferred => thread
            .step_queue
            .requeue_turn(TurnRequest { pending_actions: resume_request.pending_actions, ..turn_request.clone() }),
        None if result.stopped => thread.step_queue.requeue_turn(resume_request),
        None if has_unanswered_request => {
            let reason = format!("{agent} ended its turn while a permission request was unanswered");
            thread.step_queue.requeue_turn(resume_request);
            thread.step_queue.enqueue_pause(agent, PauseReason::from_error(reason));
        }
        None => enqueue_step_after_turn(running.pending_actions, agent, &response_text, first_seq, thread, cx),
    }
}

/// Posts and records the agent's response, with the review notes or result from its tool calls. Returns the posted
/// text.
fn post_response(
    response: &ParsedResponse,
    pending_actions: &PendingActions,
    turn_request: &TurnRequest,
    thread: &mut Thread,
    cx: &mut Context,
) -> String {
    let notes = pending_actions.review.as_ref().map(|review| review.notes.trim());
    let tool_text =
        notes.or(pending_actions.result.as_deref().map(str::trim)).filter(|text| !response.text.contains(text));
    // Post the tool text if it requests changes, or if it is longer than the response (such as "Done.").
    let requests_changes = pending_actions.review.as_ref().is_some_and(|review| review.verdict == Verdict::Changes);
    let visible_tool_text =
        tool_text.filter(|text| requests_changes || (response.text.len() < text.len() && !response.is_no_reply));
    let append_to_response =
        |suffix: Option<&str>| format!("{}\n\n{}", response.text, suffix.unwrap_or_default()).trim().to_owned();

    let (posted_text, recorded_text) = (append_to_response(visible_tool_text), append_to_response(tool_text));
    if !posted_text.is_empty() {
        cx.post_message(
            thread,
            apply_reply_target(
                OutgoingMessage::from_agent(&turn_request.agent, posted_text.as_str()),
                response,
                turn_request,
                thread,
                cx,
            ),
            MessageKind::Thread,
        );
    }
    if !recorded_text.is_empty() {
        cx.record_entry(
            thread,
            TranscriptEntry::new(TranscriptAuthor::Agent(turn_request.agent.clone()), recorded_text),
        );
    }
    posted_text
}

fn apply_reply_target(
    message: OutgoingMessage,
    response: &ParsedResponse,
    turn_request: &TurnRequest,
    thread: &Thread,
    cx: &Context,
) -> OutgoingMessage {
    let reply_to = match &response.reply_tag {
        Some(ReplyTag::Current) => turn_request.reply_to_message.clone(),
        Some(ReplyTag::Message(id)) => Some(id.clone()),
        None => None,
    };
    let is_single_session =
        thread.to_chat_context().is_some_and(|chat_context| routing::is_single_session_dm(&chat_context, cx.settings));
    let mode = cx.settings.get_workspace(&thread.workspace).dm_reply_mode;
    let root = turn_request.reply_to_message.clone().filter(|_| is_single_session && mode != ReplyMode::Off);
    OutgoingMessage {
        reply_to,
        threading: root.map(|root| Threading { root, first_chunk_only: mode == ReplyMode::First }),
        ..message
    }
}

fn enqueue_step_after_turn(
    pending_actions: PendingActions,
    agent: &AgentId,
    response_text: &str,
    first_seq: Seq,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let mut mentioned_agents = parse::find_mentioned_agents(response_text, cx.settings);
    for spawn in &pending_actions.spawns {
        // "@builder has #142" from the lead reports a spawn, so it is not also a handoff in this thread.
        mentioned_agents.retain(|other_agent| *other_agent != spawn.agent);
        if spawn.new_thread {
            assign::assign_from_spawn(spawn, agent, thread, cx);
        }
    }
    for spawn in pending_actions.spawns.iter().filter(|spawn| !spawn.new_thread) {
        let request = format!("@{} {}", spawn.agent, spawn.task);
        cx.post_message(thread, OutgoingMessage::from_agent(agent, request.as_str()), MessageKind::Thread);
        cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Agent(agent.clone()), request));
        mentioned_agents.push(spawn.agent.clone());
    }
    mentioned_agents.retain(|other_agent| other_agent != agent);

    let task = thread.get_open_task();
    let item_kind = task.and_then(|task| task.find_assigned_item(agent)).map(|item| item.kind.clone());
    // An owner whose edits invalidated the submission has no work item, but can also submit.
    let has_work = task.is_some_and(|task| task.submission.is_none()) && thread.owner.as_ref() == Some(agent);
    let can_submit = item_kind.as_ref().map_or(has_work, |kind| *kind == WorkItemKind::Work);
    let is_single_turn = task.is_some_and(|task| task.kind == TaskKind::SingleTurn);

    let is_closing = handoff::is_exchange_limit_reached(thread, cx);
    let summary =
        format!("{response_text} {}", pending_actions.question.as_ref().map_or("", |question| &question.text));

    if let Some(question) = pending_actions.question {
        cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Agent(agent.clone()), &question.text));
        // In a closing turn, the question is included in the exchange limit notice instead.
        if !is_closing {
            thread.step_queue.enqueue_pause(agent, PauseReason::Question(question));
        }
    } else if is_single_turn {
        summary::forward_response_to_parent(response_text, agent, thread, cx);
        thread.step_queue.enqueue_finalizing_steps(None, false);
    } else if let Some(review) = pending_actions.review {
        lifecycle::handle_review(review, thread, cx);
    } else if let Some(result) = pending_actions.result.filter(|_| can_submit) {
        lifecycle::handle_submission(&result, agent, thread);
    } else if !mentioned_agents.is_empty() {
        mentioned_agents.iter().for_each(|other_agent| {
            handoff::dispatch_handoff(agent, other_agent, response_text, first_seq, thread, cx)
        });
    } else if let Some(WorkItemKind::HandOff { from: sender }) = item_kind {
        handoff::dispatch_handoff(agent, &sender, response_text, first_seq, thread, cx);
    }
    // `remind_or_pause` handles any remaining work item once the step queue is empty.

    if is_closing {
        let reason = handoff::build_exchange_limit_reason(&summary, thread, cx);
        thread.step_queue.enqueue_pause(agent, reason);
    }
}
