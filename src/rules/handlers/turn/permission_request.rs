//! Handles an agent's permission request: answers it by policy, or asks a user.

use crate::domain::{Action, RequestId, RuntimeId, Signal, Thread};
use crate::rules::{Context, operations::permission_request, policy::permission};

pub fn handle_permission_request(
    request_id: RequestId,
    action: &Action,
    runtime: &RuntimeId,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let agent =
        thread.get_running_agent().filter(|_| thread.running.as_ref().is_some_and(|running| !running.cancel_requested));
    match agent
        .as_ref()
        .map_or(Some(false), |agent| permission::evaluate_permission_policy(action, agent, runtime, thread, cx))
    {
        Some(allow) => cx.push_signal(Signal::ResolvePermission { thread: thread.id, request: request_id, allow }),
        None => {
            cx.push_signal(Signal::AwaitUser { thread: thread.id, request: request_id });
            permission_request::post_permission_request(request_id, action, &agent.unwrap_or_default(), thread, cx);
        }
    }
}
