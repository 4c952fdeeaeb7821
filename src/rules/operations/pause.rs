//! Pausing a thread for user input, and resuming it.

use super::{delivery, handoff, input_request, summary, usage};
use crate::domain::{
    InputRequestKind, OutgoingMessage, Pause, PauseReason, RichText, TaskKind, Thread, TurnReason, TurnRequest, User,
    make_plain_span,
};
use crate::rules::{
    Context, messages,
    policy::{budget, choices},
};
use crate::text;

pub fn pause_thread(pause: Pause, thread: &mut Thread, cx: &mut Context) {
    let text = messages::format_pause_notice(&pause.reason, thread, cx);
    let message = match pause.reason {
        PauseReason::Question(_) => OutgoingMessage::from_agent(&pause.agent, text),
        _ => OutgoingMessage::new(text),
    };
    let buttons = choices::list_pause_choices(&pause.reason).iter().map(messages::format_pause_button).collect();
    input_request::post_input_request(InputRequestKind::Pause, message, buttons, thread, cx);

    // No summary is posted for a pause that a user requested.
    let is_user_initiated = matches!(pause.reason, PauseReason::Stopped { .. } | PauseReason::ManualTakeover { .. });
    if !is_user_initiated {
        let host_hint = thread.iter_host_questions().next().map_or("", |_| ", and a question about a host is open");
        summary::post_pause_summary(&(messages::describe_pause(&pause, cx.settings) + host_hint), thread, cx);
    }
    if pause.reason == (PauseReason::CostLimit { daily: true }) {
        let notice = "Today's `daily_usd` is spent, so no turn starts. `continue` in a waiting thread allows it again.";
        summary::announce_private_hold(notice, thread, cx);
    }
    thread.pause = Some(pause);
}

/// Handles an authorized user's message to the agents. Equivalent to Continue, except that it does not extend a cost
/// limit.
pub fn resume_on_user_message(user: &User, thread: &mut Thread, cx: &mut Context) {
    handoff::reset_exchange_count(thread);
    delivery::resend_undelivered_messages(thread, cx);
    // A message that arrives after `stop`, but before the turn has ended, cancels the queued pause.
    thread.step_queue.remove_stop_pauses();

    let Some(pause) = &thread.pause else { return };
    if matches!(pause.reason, PauseReason::CostLimit { .. }) && budget::is_cost_limit_reached(thread, cx) {
        return cx.post_notice(thread, "Your message will be delivered, but only Continue lifts a money limit.");
    }
    if pause.reason == PauseReason::Fork {
        // Only Continue authorizes running code from a fork, so pause again after this turn.
        thread.step_queue.enqueue_pause(&pause.agent, PauseReason::Fork);
    }
    reset_limits_and_resume(text!["Answered by ", make_plain_span(&user.name), "."], thread, cx);
}

/// Handles Continue: extends the exceeded budget, resets the counters and resumes with the next queued step.
pub fn continue_thread(user: &User, thread: &mut Thread, cx: &mut Context) {
    let Some(pause) = thread.pause.clone() else { return };
    usage::extend_cost_budget(&pause.reason, thread, cx);
    if pause.reason == PauseReason::Fork
        && let Some(task) = &mut thread.task
    {
        task.kind = TaskKind::Review { can_run_commands: true };
        task.checkout_ready = false;
        // The working directory is now the clone, and a session cannot change its working directory.
        thread.reset_sessions();
    }
    reset_limits_and_resume(text!["Continued by ", make_plain_span(&user.name), "."], thread, cx);
    if !thread.step_queue.has_foreground_steps() {
        thread.step_queue.enqueue_turn(TurnRequest::new(&pause.agent, TurnReason::Continue, thread.get_next_seq()));
    }
}

/// Clears the pause, extends an exhausted time budget, resends undelivered messages, and resets the exchange, retry,
/// check, reminder and feedback counters.
pub fn reset_limits_and_resume(outcome: RichText, thread: &mut Thread, cx: &mut Context) {
    clear_pause(outcome, thread);
    handoff::reset_exchange_count(thread);
    usage::extend_time_budget(thread, cx);
    delivery::resend_undelivered_messages(thread, cx);
    thread.step_queue.reset_retries();
    if let Some(task) = &mut thread.task {
        task.failed_checks = 0;
        task.items.iter_mut().for_each(|item| item.reminded = false);
        task.pull_request.iter_mut().for_each(|pull| pull.feedback_rounds = 0);
    }
}

/// Clears the pause and closes its input request with `outcome`. Limits and counters do not change.
pub fn clear_pause(outcome: impl Into<RichText>, thread: &mut Thread) {
    thread.pause = None;
    input_request::close_input_requests(thread, |kind| *kind == InputRequestKind::Pause, &outcome.into());
}
