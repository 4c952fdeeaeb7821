//! A task's checkout, and each agent's access to it.

use crate::domain::{Access, AgentId, Checkout, Permissions, Role, TaskKind, Thread};
use crate::rules::Context;

/// Returns the task's checkout, or `None` for a conversation or a single-turn task.
pub fn get_task_checkout(thread: &Thread) -> Option<Checkout> {
    let task = thread.task.as_ref().filter(|task| task.kind != TaskKind::SingleTurn)?;
    Some(Checkout {
        thread: thread.id,
        project: thread.project.clone(),
        runtime: task.runtime.clone(),
        branch: task.branch.clone(),
        base: task.get_base_branch().cloned(),
        source_pull_request: task.issue.filter(|_| task.kind != TaskKind::Build),
        open_pull_request: task.get_open_pull_request().map(|pull| pull.number),
        merged_pull_request: task.get_merged_pull_request().map(|pull| pull.number),
        merged_commit: task.get_merged_pull_request().map(|pull| pull.commit.clone()),
        can_run_commands: task.kind != TaskKind::Review { can_run_commands: false },
    })
}

/// Returns true if the agent's file changes are kept: in a build task, those of any builder, and of any other owner
/// except the lead.
pub fn should_keep_changes(agent: &AgentId, thread: &Thread, cx: &Context) -> bool {
    let is_build = thread.task.as_ref().is_some_and(|task| task.kind == TaskKind::Build);
    match cx.settings.get_role(agent) {
        Some(Role::Builder) => is_build,
        Some(Role::Reviewer | Role::Advisor) => is_build && thread.owner.as_ref() == Some(agent),
        Some(Role::Orchestrator) | None => false,
    }
}

pub fn resolve_agent_access(agent: &AgentId, thread: &Thread, cx: &Context) -> Access {
    let Some(agent_settings) = cx.settings.find_agent(agent.as_str()) else { return Access::ReadOnly };
    // A reviewer needs write access to build and test. It works in a copy.
    let is_reviewer_with_checkout = agent_settings.role == Role::Reviewer
        && get_task_checkout(thread).is_some_and(|checkout| checkout.can_run_commands);
    if agent_settings.permissions != Permissions::ReadOnly
        && (is_reviewer_with_checkout || should_keep_changes(agent, thread, cx))
    {
        Access::Write
    } else {
        Access::ReadOnly
    }
}
