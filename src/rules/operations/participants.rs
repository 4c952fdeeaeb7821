//! Adds and replaces the agents of a thread, within `max_thread_agents`.

use crate::domain::{AgentId, Thread, WorkItemKind};
use crate::rules::Context;

pub fn can_add_participant(agent: &AgentId, thread: &Thread, cx: &Context) -> bool {
    thread.sessions.contains_key(agent) || thread.sessions.len() < cx.settings.limits.max_thread_agents
}

/// Adds `agent` to the thread. Posts a notice and returns false if `max_thread_agents` is reached.
pub fn add_participant(agent: &AgentId, thread: &mut Thread, cx: &mut Context) -> bool {
    let can_join = can_add_participant(agent, thread, cx);
    if can_join {
        thread.sessions.entry(agent.clone()).or_default();
    } else {
        let participants = thread.sessions.keys().map(AgentId::as_str).collect::<Vec<_>>().join(", ");
        let limit = cx.settings.limits.max_thread_agents;
        cx.post_and_record_notice(
            thread,
            format!("{agent} cannot join: a thread is limited to {limit} agents ({participants})."),
        );
    }
    can_join
}

/// Transfers the participation, work items and queued steps of `old_agent` to `new_agent`.
pub fn replace_participant(old_agent: &AgentId, new_agent: &AgentId, thread: &mut Thread) {
    thread.sessions.remove(old_agent);
    thread.substitutions.retain(|substitute, _| substitute != old_agent && substitute != new_agent);
    let session = thread.sessions.entry(new_agent.clone()).or_default();
    if thread.task.is_some() {
        // Start a new session: the system prompt defines the agent's access to the task's files and cannot be changed.
        session.handle = None;
    }

    thread.step_queue.reassign_steps(old_agent, new_agent);
    let task_agents = thread.task.iter_mut().flat_map(|task| {
        let assignees = task.items.iter_mut().flat_map(|item| match &mut item.kind {
            WorkItemKind::HandOff { from } => vec![&mut item.assignee, from],
            _ => vec![&mut item.assignee],
        });
        assignees.chain(&mut task.reviewer)
    });
    let paused_agent = thread.pause.iter_mut().map(|pause| &mut pause.agent);
    for agent in task_agents.chain(paused_agent).chain(&mut thread.owner).filter(|agent| **agent == *old_agent) {
        *agent = new_agent.clone();
    }
    if let Some(task) = &mut thread.task {
        task.items.retain(|item| item.kind != WorkItemKind::HandOff { from: item.assignee.clone() });
    }
}
