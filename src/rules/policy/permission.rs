//! Decides which of an agent's actions are allowed or denied without asking a user.

use super::checkout;
use crate::domain::{Access, Action, AgentId, NetworkMode, PathScope, Permissions, RuntimeId, Thread};
use crate::rules::{Context, parse};

/// Returns whether `action` is allowed, or `None` if a user must decide. `runtime` is that of the running turn, which a
/// reloaded agent file does not change.
pub fn evaluate_permission_policy(
    action: &Action,
    agent: &AgentId,
    runtime: &RuntimeId,
    thread: &Thread,
    cx: &Context,
) -> Option<bool> {
    let is_read_only = checkout::resolve_agent_access(agent, thread, cx) == Access::ReadOnly;
    let allows_all =
        cx.settings.find_agent(agent.as_str()).is_some_and(|agent| agent.permissions == Permissions::Allow);
    match action {
        Action::Read { scope: PathScope::Credentials, .. } | Action::Edit { scope: PathScope::Credentials, .. } => {
            Some(false)
        }
        Action::BuiltInTool | Action::Read { scope: PathScope::Checkout, .. } => Some(true),
        Action::Run { command } if parse::is_read_only_git_command(command) => Some(true),
        Action::Edit { .. } | Action::Run { .. } if is_read_only => Some(false),
        Action::Edit { scope: PathScope::Checkout, .. } => Some(true),
        Action::Run { command } if is_always_allowed(command, thread, cx) => Some(true),
        _ if allows_all || thread.auto_approve => Some(true),
        // The sandbox does not confine what another tool, such as an MCP server, does with the user's accounts.
        Action::Other { .. } => None,
        Action::Read { .. } | Action::Edit { .. } | Action::Run { .. } | Action::Fetch { .. } => {
            is_approved_automatically(agent, runtime, thread, cx).then_some(true)
        }
    }
}

/// Returns true if the agent has `permissions: auto`, and whatever it runs or writes stays in a sandbox that reaches only
/// allowed hosts. git and `setup` run in the checkout with the task's runtime, which can differ from the turn's.
fn is_approved_automatically(agent: &AgentId, runtime: &RuntimeId, thread: &Thread, cx: &Context) -> bool {
    let mut runtimes = thread.task.iter().map(|task| &task.runtime).chain([runtime]);
    cx.settings.find_agent(agent.as_str()).is_some_and(|agent| agent.permissions == Permissions::Auto)
        && runtimes.all(|runtime| cx.settings.confined_runtimes.contains(runtime))
        && cx.find_project(thread).is_some_and(|project| project.network == NetworkMode::Restricted)
}

fn is_always_allowed(command: &str, thread: &Thread, cx: &Context) -> bool {
    let is_check = cx.find_project(thread).and_then(|project| project.check.as_deref()) == Some(command.trim());
    let mut prefixes =
        cx.global_state.projects.get(&thread.project).into_iter().flat_map(|project| &project.always_allowed);
    is_check || prefixes.any(|prefix| parse::has_command_prefix(command, prefix))
}
