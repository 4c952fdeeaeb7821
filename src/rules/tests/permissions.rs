//! Tests of `permissions: auto`.

use super::world::{THREAD, start_task};
use crate::domain::*;

/// Returns true if a builder with `permissions: auto` may run a command without a question. Only the runtime `sandboxed`
/// is confined.
fn is_command_approved(turn_runtime: &str, task_runtime: &str, network: NetworkMode) -> bool {
    let mut state = start_task();
    state.settings.agents.iter_mut().for_each(|agent| agent.permissions = Permissions::Auto);
    state.settings.confined_runtimes = [RuntimeId::new("sandboxed")].into();
    state.settings.projects[0].network = network;
    state.threads.get_mut(&THREAD).unwrap().task.as_mut().unwrap().runtime = RuntimeId::new(task_runtime);
    let action = Action::Run { command: "make".into() };
    state.send_job_event(THREAD, JobEvent::Permission(RequestId(1), action, RuntimeId::new(turn_runtime)));
    state.threads[&THREAD].input_requests.is_empty()
}

#[test]
fn auto_approves_only_in_a_complete_sandbox() {
    assert!(is_command_approved("sandboxed", "sandboxed", NetworkMode::Restricted));
    assert!(!is_command_approved("sandboxed", "sandboxed", NetworkMode::Open));
    assert!(!is_command_approved("local", "sandboxed", NetworkMode::Restricted));
    assert!(!is_command_approved("sandboxed", "local", NetworkMode::Restricted));
}
