//! Handles the start of a turn.

use crate::domain::{MessageKind, OutgoingMessage, SessionHandle, SessionOrigin, Thread, TurnReason, TurnRequest};
use crate::rules::{Context, operations::work_items};

/// Stores the session `handle` and acknowledges the agent's work item, once the agent has received its prompt.
pub fn handle_turn_started(
    handle: SessionHandle,
    session_origin: SessionOrigin,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let Some(running) = thread.running.as_mut().filter(|running| !running.cancel_requested) else { return };
    let was_restarted = std::mem::take(&mut running.restarted);
    let Some(TurnRequest { agent, reason, .. }) = running.as_turn_request().cloned() else { return };
    let session = thread.sessions.entry(agent.clone()).or_default();
    session.handle = Some(handle);
    if session_origin != SessionOrigin::Resumed {
        // A new session is not known to contain any transcript entries until this turn ends.
        (session.watermark, session.last_turn_at) = (Default::default(), None);
        session.usd = 0.0;
    }

    let item = thread.task.as_mut().and_then(|task| task.items.iter_mut().rfind(|item| item.assignee == agent));
    if let Some(item) = item.filter(|item| !item.acknowledged) {
        item.acknowledged = true;
        // Other work items were announced when they were assigned.
        if matches!(reason, TurnReason::Assignment | TurnReason::HandOff { .. }) {
            let acknowledgement = format!("On it. {}", work_items::format_item_tag(&item.id));
            cx.post_message(thread, OutgoingMessage::from_agent(&agent, acknowledgement), MessageKind::Thread);
        }
    }
    match session_origin {
        SessionOrigin::Recreated => {
            cx.post_notice(
                thread,
                format!("{agent}'s session could not be resumed. A new one has this thread's history."),
            );
        }
        SessionOrigin::Resumed if was_restarted => {
            cx.post_notice(thread, format!("I was restarted. {agent} goes on in the same session."))
        }
        SessionOrigin::Resumed | SessionOrigin::Created => {}
    }
}
