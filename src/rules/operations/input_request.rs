//! Input requests (messages with buttons): posting them, closing them, and removing their buttons.

use crate::domain::{
    Button, ButtonId, ButtonStyle, Effect, InputRequest, InputRequestId, InputRequestKind, MessageKind,
    OutgoingMessage, RichText, Thread,
};
use crate::rules::Context;
use crate::text;

pub fn post_input_request(
    kind: InputRequestKind,
    message: OutgoingMessage,
    buttons: Vec<(String, ButtonStyle)>,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let id = InputRequestId(thread.allocate_local_id());
    let build_button =
        |(index, (label, style))| Button { id: ButtonId { thread: thread.id, input_request: id, index }, label, style };
    let message = OutgoingMessage { buttons: buttons.into_iter().enumerate().map(build_button).collect(), ..message };
    if !message.buttons.is_empty() {
        thread.input_requests.push(InputRequest {
            id,
            kind,
            message: OutgoingMessage { file: None, ..message.clone() },
            message_id: None,
            outcome: None,
        });
    }
    cx.post_message(thread, message, MessageKind::InputRequest(id));
}

/// Closes the open input requests that match `predicate` with `outcome`. Returns true if any matched.
pub fn close_input_requests(
    thread: &mut Thread,
    predicate: impl Fn(&InputRequestKind) -> bool,
    outcome: &RichText,
) -> bool {
    let matching_requests = thread
        .input_requests
        .iter_mut()
        .filter(|input_request| input_request.outcome.is_none() && predicate(&input_request.kind));
    matching_requests.map(|input_request| input_request.outcome = Some(outcome.clone())).count() > 0
}

/// Closes all open permission requests with `outcome` when a turn ends. Returns true if there were any.
pub fn close_permission_requests(outcome: &str, thread: &mut Thread) -> bool {
    close_input_requests(thread, |kind| matches!(kind, InputRequestKind::Permission { .. }), &RichText::from(outcome))
}

/// Replaces the buttons of each closed request with its outcome. A request can close before its message is posted, so
/// it is kept until the message id is known.
pub fn remove_closed_request_buttons(thread: &mut Thread, cx: &mut Context) {
    let Some(address) = &thread.address else { return };
    thread.input_requests.retain(|input_request| {
        let (Some(message_id), Some(outcome)) = (&input_request.message_id, &input_request.outcome) else {
            return true;
        };
        let text = text![input_request.message.text.clone(), "\n", outcome.clone()];
        let message = OutgoingMessage { text, buttons: Vec::new(), ..input_request.message.clone() };
        cx.push_effect(Effect::Edit { address: address.clone(), message_id: message_id.clone(), message });
        false
    });
}
