//! Interrupts a thread's running step.

use super::input_request;
use crate::domain::{PendingActions, Signal, Step, Thread, TranscriptAuthor, TranscriptEntry};
use crate::rules::Context;

/// Cancels the running job and requeues its step at the front of the step queue. `ReleaseResources` runs to its end.
pub fn interrupt_running_step(thread: &mut Thread, cx: &mut Context) {
    let Some(running) = &mut thread.running else { return };
    if running.cancel_requested || running.step == Step::ReleaseResources {
        return;
    }
    running.cancel_requested = true;
    thread.step_queue.requeue_step(running.to_resume_request().map_or_else(|| running.step.clone(), Step::Turn));
    cx.push_signal(Signal::Stop(thread.id));
    input_request::close_permission_requests("The turn was stopped.", thread);
}

/// Interrupts the running step at a user's request, and discards the pending actions of the turn's tool calls.
pub fn cancel_turn_by_user(thread: &mut Thread, cx: &mut Context) {
    let pending_actions = thread.running.as_mut().map(|running| std::mem::take(&mut running.pending_actions));
    if pending_actions.is_some_and(|pending_actions| pending_actions != PendingActions::default()) {
        record_discarded_tool_calls(thread, cx);
    }
    interrupt_running_step(thread, cx);
}

/// Records in the transcript that the turn's tool calls were discarded, since their results reported success to the
/// agent.
pub fn record_discarded_tool_calls(thread: &mut Thread, cx: &mut Context) {
    let notice =
        "The turn was stopped, so its calls to threadcrew's tools were discarded. Repeat any that still apply.";
    cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Orchestrator, notice));
}
