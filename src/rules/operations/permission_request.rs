//! Permission requests that a user decides: posting them, applying the choice, and expiring them.

use super::{input_request, interrupt};
use crate::domain::{
    Action, AgentId, InputRequestKind, OutgoingMessage, PauseReason, Reply, RequestId, Signal, Thread, User,
    format_duration, make_plain_span,
};
use crate::rules::{
    Context, messages, parse,
    policy::choices::{self, PermissionChoice},
};
use crate::text;

pub fn post_permission_request(
    request_id: RequestId,
    action: &Action,
    agent: &AgentId,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let allow_prefix = match action {
        Action::Run { command } => parse::extract_command_prefix(command),
        _ => None,
    };
    let Some((text, file)) = messages::format_permission_request(action, agent, allow_prefix.as_deref(), thread, cx)
    else {
        return;
    };

    let buttons = choices::list_permission_choices(allow_prefix.as_deref())
        .iter()
        .map(messages::format_permission_button)
        .collect();
    thread.active_at = cx.now;
    let expires_at = cx.settings.limits.approval_timeout.map(|timeout| cx.now + timeout);
    let kind = InputRequestKind::Permission { request: request_id, command_prefix: allow_prefix, expires_at };
    input_request::post_input_request(
        kind,
        OutgoingMessage { file, ..OutgoingMessage::new(text) },
        buttons,
        thread,
        cx,
    );
}

/// Applies the `choice` that `user` made for `request_id`. `ThisTask` also allows all other open permission requests.
pub fn apply_permission_choice(
    choice: &PermissionChoice,
    request_id: RequestId,
    user: &User,
    thread: &mut Thread,
    cx: &mut Context,
) -> Reply {
    match choice {
        PermissionChoice::ThisTask => thread.auto_approve = true,
        PermissionChoice::Always { command_prefix } => {
            cx.global_state.get_project_mut(&thread.project).always_allowed.insert(command_prefix.clone());
        }
        PermissionChoice::Once | PermissionChoice::Deny => {}
    }
    let is_answered = |kind: &InputRequestKind| match kind {
        InputRequestKind::Permission { request, .. } => *request == request_id || *choice == PermissionChoice::ThisTask,
        InputRequestKind::Pause | InputRequestKind::Host(_) => false,
    };
    for input_request in thread.iter_open_input_requests().filter(|input_request| is_answered(&input_request.kind)) {
        if let InputRequestKind::Permission { request, .. } = input_request.kind {
            cx.push_signal(Signal::ResolvePermission { thread: thread.id, request, allow: choice.grants_permission() });
        }
    }
    let verdict = messages::format_permission_verdict(choice);
    input_request::close_input_requests(thread, is_answered, &text![verdict, " by ", make_plain_span(&user.name), "."]);
    Reply::ok(format!("{verdict}."))
}

/// Closes expired permission requests as denied. If there were any, interrupts the turn and pauses the thread.
pub fn expire_permission_requests(thread: &mut Thread, cx: &mut Context) {
    let now = cx.now;
    let is_expired = |kind: &InputRequestKind| matches!(kind, InputRequestKind::Permission { expires_at: Some(time), .. } if *time <= now);
    if !input_request::close_input_requests(thread, is_expired, &"Expired, which counts as denied.".into()) {
        return;
    }
    let Some(agent) = thread.get_running_agent() else { return };
    let timeout = format_duration(cx.settings.limits.approval_timeout.unwrap_or_default().as_secs());
    interrupt::interrupt_running_step(thread, cx);
    thread
        .step_queue
        .enqueue_pause(&agent, PauseReason::from_error(format!("a permission request timed out after {timeout}")));
}
