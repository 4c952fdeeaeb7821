//! Limits each project to `max_tasks` concurrent tasks, with a FIFO queue for the others. A task releases its slot
//! while it is paused or waits for a usage limit, which tasks on other runtimes do not share.

use crate::domain::{Thread, ThreadEvent};
use crate::rules::{Context, policy::hold};

/// Returns true if the task has or acquires a slot. Otherwise the task is queued, unless it is blocked by another
/// issue.
pub fn try_acquire_slot(thread: &mut Thread, cx: &mut Context) -> bool {
    let limit = get_task_limit(thread, cx);
    let Some(task) = thread.task.as_mut().filter(|task| task.blocked_by.is_none()) else { return false };
    if task.has_slot {
        return true;
    }
    let project = cx.global_state.get_project_mut(&thread.project);
    let position = project.queue.iter().position(|thread_id| *thread_id == thread.id).unwrap_or_else(|| {
        project.queue.push_back(thread.id);
        project.queue.len() - 1
    });
    task.has_slot = project.active_tasks.len() + position < limit;
    if task.has_slot {
        project.queue.remove(position);
        project.active_tasks.insert(thread.id);
    }
    task.has_slot
}

pub fn release_slot_if_idle(thread: &mut Thread, cx: &mut Context) {
    if thread.get_open_task().is_some() && thread.pause.is_none() && !hold::is_waiting_for_usage_limit(thread, cx) {
        return;
    }
    if let Some(task) = &mut thread.task {
        task.has_slot = false;
    }
    let limit = get_task_limit(thread, cx);
    let Some(project) = cx.global_state.projects.get_mut(&thread.project) else { return };
    let queue_index = project.queue.iter().position(|thread_id| *thread_id == thread.id);
    if project.active_tasks.remove(&thread.id) | queue_index.and_then(|index| project.queue.remove(index)).is_some() {
        let next_thread_ids: Vec<_> =
            project.queue.iter().take(limit.saturating_sub(project.active_tasks.len())).copied().collect();
        next_thread_ids.into_iter().for_each(|id| cx.send_thread_event(id, ThreadEvent::Reevaluate));
    }
}

fn get_task_limit(thread: &Thread, cx: &Context) -> usize {
    cx.find_project(thread).map_or(usize::MAX, |project| project.max_tasks)
}
