//! Reports on a task outside its thread: its card, its summary lines, and its response to the parent thread.

use crate::domain::{
    AgentId, Effect, MessageKind, OutgoingMessage, RichText, Task, TaskState, Thread, ThreadEvent, TranscriptAuthor,
    TranscriptEntry, make_plain_span, truncate_text,
};
use crate::rules::{Context, messages, policy::privacy};
use crate::text;

const MAX_CHILD_RESPONSE_CHARS: usize = 8000;

/// Renders the task's card and stores the text in `task.card`, which `refresh_card` compares to detect changes.
pub fn render_card(thread: &mut Thread) -> RichText {
    let (Some(state), Some(task), Some(owner)) = (thread.get_task_state(), &mut thread.task, &thread.owner) else {
        return RichText::default();
    };
    task.card = messages::format_card(task, owner, state);
    make_plain_span(&task.card).into()
}

pub fn refresh_card(thread: &mut Thread, cx: &mut Context) {
    let (Some(previous_card), Some(address)) =
        (thread.task.as_ref().map(|task| task.card.clone()), thread.address.clone())
    else {
        return;
    };
    let card = render_card(thread);
    if let Some(message_id) = address.thread.clone().filter(|_| card != make_plain_span(previous_card).into()) {
        cx.push_effect(Effect::Edit {
            address: address.without_thread(),
            message_id,
            message: OutgoingMessage::new(card),
        });
    }
}

pub fn post_pause_summary(reason: &str, thread: &Thread, cx: &mut Context) {
    if let Some(task) = &thread.task {
        post_summary(messages::format_pause_summary_line(task, reason, thread, cx), thread, cx);
    }
}

/// Posts `notice`, about a hold on the whole crew, in the summary channel if the team cannot read the one in `thread`.
pub fn announce_private_hold(notice: impl Into<RichText>, thread: &Thread, cx: &mut Context) {
    if privacy::find_private_channel(thread, cx).is_some() {
        let destination = privacy::select_summary_destination(&thread.workspace, None, cx);
        cx.push_effect(Effect::Post { destination, message: OutgoingMessage::new(notice), kind: MessageKind::Reply });
    }
}

/// Sends the response of a single-turn task, which is its only result, to the lead's thread.
pub fn forward_response_to_parent(response_text: &str, agent: &AgentId, thread: &Thread, cx: &mut Context) {
    let Some(task) = thread.task.as_ref().filter(|_| !response_text.is_empty()) else { return };
    let entry = TranscriptEntry::new(
        TranscriptAuthor::Unverified(format!("{agent} in {}", task.format_label())),
        truncate_text(response_text, MAX_CHILD_RESPONSE_CHARS),
    );
    if let Some(parent) = task.parent.filter(|_| !privacy::is_hidden_from_request_channel(thread, cx)) {
        cx.send_thread_event(parent, ThreadEvent::ChildResponded(entry));
    }
}

pub fn post_summary(line: RichText, thread: &Thread, cx: &mut Context) {
    if let Some(task @ Task { parent: Some(parent), .. }) = &thread.task {
        let state = thread.get_task_state().map_or("", TaskState::as_str);
        let parent_line = match privacy::is_hidden_from_request_channel(thread, cx) {
            true => text![format!("{}: {state}", task.format_label()), messages::format_thread_link(thread)],
            false => line.clone(),
        };
        cx.send_thread_event(*parent, ThreadEvent::ChildReported(parent_line));
    }
    let destination = privacy::select_summary_destination(&thread.workspace, Some(thread), cx);
    cx.push_effect(Effect::Post { destination, message: OutgoingMessage::new(line), kind: MessageKind::Summary });
}
