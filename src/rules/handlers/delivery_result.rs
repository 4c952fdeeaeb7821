//! Handles the results of chat operations: messages that were posted or rejected, created threads and loaded history.

use super::message;
use crate::domain::{
    AgentId, ChatContext, ChatEvent, ChatThreadStatus, DeliveryError, Destination, Effect, MessageId, MessageKind,
    OutgoingMessage, PauseReason, Progress, Reply, ReplyTo, TaskOutcome, Thread,
};
use crate::rules::{
    Context,
    operations::{
        interrupt, summary,
        task::{create, lifecycle},
    },
    policy::privacy,
};

const MAX_RECENT_DELIVERY_ERRORS: usize = 5;

pub fn handle_chat_event(event: ChatEvent, thread: &mut Thread, cx: &mut Context) {
    match event {
        ChatEvent::Posted { kind: MessageKind::Card, message_id, channel, .. } => {
            create::handle_card_posted(&message_id, channel, thread, cx);
        }
        ChatEvent::Posted { kind, author, message_id, .. } => {
            handle_message_posted(kind, author, message_id, thread, cx)
        }
        ChatEvent::DeliveryFailed { kind, message, error } => handle_delivery_error(kind, message, error, thread, cx),
        ChatEvent::ThreadOpened(outcome) if thread.task.is_some() => {
            create::handle_task_thread_created(outcome, thread, cx)
        }
        ChatEvent::ThreadOpened(Ok(())) => {}
        ChatEvent::ThreadOpened(Err(reason)) => {
            post_error_in_channel(format!("I could not open a thread: {reason}"), thread, cx);
            handle_thread_deleted(thread, cx);
        }
        ChatEvent::History(history) => message::handle_history_loaded(&history, thread, cx),
    }
}

fn handle_message_posted(
    kind: MessageKind,
    author: Option<AgentId>,
    message_id: MessageId,
    thread: &mut Thread,
    cx: &mut Context,
) {
    match kind {
        MessageKind::InputRequest(id) => {
            if let Some(input_request) = thread.input_requests.iter_mut().find(|input_request| input_request.id == id) {
                input_request.message_id = Some(message_id);
            }
        }
        MessageKind::Progress(job_id) => match thread.running.as_mut().filter(|running| running.job == job_id) {
            Some(running) => running.progress = Progress::Posted(message_id),
            // The job ended before its progress message was posted, so delete the message.
            None => cx.decision.effects.extend(thread.address.clone().map(|address| Effect::Delete {
                address,
                message_id,
                author,
            })),
        },
        MessageKind::Thread | MessageKind::Card | MessageKind::Summary | MessageKind::Digest | MessageKind::Reply => {}
    }
}

fn handle_delivery_error(
    kind: MessageKind,
    message: OutgoingMessage,
    error: DeliveryError,
    thread: &mut Thread,
    cx: &mut Context,
) {
    match kind {
        MessageKind::Card => create::handle_task_thread_created(Err(error.message), thread, cx),
        MessageKind::Thread | MessageKind::InputRequest(_) if thread.chat_status == ChatThreadStatus::Deleted => {}
        MessageKind::Thread | MessageKind::InputRequest(_) if error.is_not_found => handle_thread_deleted(thread, cx),
        MessageKind::Thread | MessageKind::InputRequest(_) => {
            store_undelivered_message(kind, message, &error.message, thread, cx)
        }
        MessageKind::Summary => {
            let notice = format!("\nThis summary could not be posted in the summary channel: {}", error.message);
            cx.post_notice(thread, message.text.with_suffix(notice));
            record_delivery_error(kind, error.message, cx);
        }
        MessageKind::Digest | MessageKind::Reply => record_delivery_error(kind, error.message, cx),
        MessageKind::Progress(_) => {}
    }
}

/// Stores a message that the platform rejected, to resend it later. On the first rejection, pauses an open task and
/// notifies the user outside the thread.
fn store_undelivered_message(
    kind: MessageKind,
    message: OutgoingMessage,
    reason: &str,
    thread: &mut Thread,
    cx: &mut Context,
) {
    thread.undelivered_messages.push((kind, message));
    if thread.undelivered_messages.len() > 1 {
        return;
    }
    let notice = format!("I cannot post in the thread: {reason}");
    match thread.owner.clone().filter(|_| thread.get_open_task().is_some()) {
        Some(owner) if thread.pause.is_none() => {
            interrupt::interrupt_running_step(thread, cx);
            thread.step_queue.enqueue_pause(&owner, PauseReason::from_error(notice));
        }
        Some(_) => summary::post_pause_summary(&notice, thread, cx),
        None => {
            post_error_in_channel(format!("{notice} Then send a message there to receive the response."), thread, cx)
        }
    }
}

fn post_error_in_channel(error: String, thread: &Thread, cx: &mut Context) {
    let Some(chat_context) = thread.to_chat_context() else { return };
    let root_id = chat_context.thread.clone();
    let reply_to = ReplyTo {
        origin: Some(ChatContext { thread: None, ..chat_context }),
        message_id: root_id,
        ..ReplyTo::default()
    };
    cx.send_reply(&reply_to, Reply::from_error(error));
}

fn handle_thread_deleted(thread: &mut Thread, cx: &mut Context) {
    if thread.has_unfinished_task_work() {
        lifecycle::abort_task(TaskOutcome::Failed("its thread was deleted".to_owned()), thread, cx);
    } else {
        interrupt::interrupt_running_step(thread, cx);
    }
    thread.chat_status = ChatThreadStatus::Deleted;
    thread.input_requests.clear();
    thread.undelivered_messages.clear();
}

/// Records a delivery error for a message outside any thread. The `status` command lists the most recent ones.
pub fn record_delivery_error(kind: MessageKind, reason: String, cx: &mut Context) {
    let message_kind = match kind {
        MessageKind::Digest => "A digest",
        MessageKind::Summary => "A summary",
        _ => "A reply",
    };
    let timestamp = cx.settings.timezone.to_local_time(cx.now).format("%Y-%m-%d %H:%M");
    cx.global_state.delivery_errors.push_front(format!("{message_kind} was undelivered at {timestamp}: {reason}"));
    cx.global_state.delivery_errors.truncate(MAX_RECENT_DELIVERY_ERRORS);
}

/// Posts `warning` in the summary channel. For errors that have no thread and no waiting caller.
pub fn post_warning(warning: &str, cx: &mut Context) {
    let destination: Destination = privacy::select_summary_destination(&cx.settings.default_workspace, None, cx);
    cx.push_effect(Effect::Post {
        destination,
        message: OutgoingMessage::new(format!("⚠️ {warning}")),
        kind: MessageKind::Reply,
    });
}
