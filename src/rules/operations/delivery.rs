//! Resends the messages that the chat platform rejected.

use crate::domain::{MessageKind, OutgoingMessage, Thread};
use crate::rules::Context;

pub fn resend_undelivered_messages(thread: &mut Thread, cx: &mut Context) {
    for (kind, message) in std::mem::take(&mut thread.undelivered_messages) {
        // A user has acted, so undelivered input requests are obsolete. Text written by an agent is still resent,
        // without buttons.
        thread.input_requests.retain(|input_request| kind != MessageKind::InputRequest(input_request.id));
        if kind == MessageKind::Thread || message.author.is_some() {
            cx.post_message(thread, OutgoingMessage { buttons: Vec::new(), ..message }, MessageKind::Thread);
        }
    }
}
