//! Posts and deletes a job's single progress message. The job edits it in between.

use crate::domain::{AgentId, Effect, MessageKind, OutgoingMessage, Progress, RunningStep, Thread, make_plain_span};
use crate::rules::Context;

pub fn post_progress_message(line: &str, thread: &mut Thread, cx: &mut Context) {
    let Some(running) = thread.running.as_mut().filter(|running| running.progress == Progress::None) else { return };
    running.progress = Progress::Requested;
    let message = OutgoingMessage { author: get_author(running), ..OutgoingMessage::new(make_plain_span(line)) };
    let kind = MessageKind::Progress(running.job);
    cx.post_message(thread, message, kind);
}

/// Returns the effect that deletes the progress message of `running`, if that message was posted.
pub fn build_delete_effect(running: &RunningStep, thread: &Thread) -> Option<Effect> {
    let Progress::Posted(message_id) = running.progress.clone() else { return None };
    Some(Effect::Delete { address: thread.address.clone()?, message_id, author: get_author(running) })
}

/// Returns the turn's agent. The message of a checkout job has no author, so threadcrew posts it.
fn get_author(running: &RunningStep) -> Option<AgentId> {
    running.as_turn_request().map(|turn_request| turn_request.agent.clone())
}
