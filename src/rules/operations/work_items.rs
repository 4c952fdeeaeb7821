//! Work items (inbox items): assigning them to agents, completing them, and handling those that remain open.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::domain::{AgentId, ItemId, PauseReason, Thread, TurnReason, TurnRequest, WorkItem, WorkItemKind};

/// Assigns an item of `kind` to `assignee`, reusing an existing one, and returns its tag. Returns an empty string
/// unless the thread has an unfinished task.
pub fn assign_item(assignee: &AgentId, kind: WorkItemKind, thread: &mut Thread) -> String {
    let id = generate_item_id(thread);
    let Some(task) = thread.task.as_mut().filter(|task| task.outcome.is_none()) else { return String::new() };
    let existing_index = task.items.iter().position(|item| item.assignee == *assignee && item.kind == kind);
    let item = existing_index.map(|index| task.items.remove(index)).unwrap_or(WorkItem {
        id,
        assignee: assignee.clone(),
        kind,
        acknowledged: false,
        reminded: false,
    });
    let tag = format_item_tag(&item.id);
    task.items.push(item);
    tag
}

pub fn format_item_tag(id: &ItemId) -> String {
    format!("[inbox:{id}]")
}

fn generate_item_id(thread: &mut Thread) -> ItemId {
    const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
    let mut hasher = DefaultHasher::new();
    (thread.id, thread.opened_at, thread.allocate_local_id()).hash(&mut hasher);
    let hash = hasher.finish();
    ItemId((0..6).map(|index| char::from(ALPHABET[(hash >> (index * 5)) as usize % 32])).collect())
}

/// Removes the item of `kind` that is assigned to `assignee`. Returns true if there was one.
pub fn complete_item(assignee: &AgentId, kind: &WorkItemKind, thread: &mut Thread) -> bool {
    let Some(task) = &mut thread.task else { return false };
    let existing_index = task.items.iter().position(|item| item.assignee == *assignee && item.kind == *kind);
    existing_index.map(|index| task.items.remove(index)).is_some()
}

/// For an unfinished task with an empty step queue: reminds the assignee of the newest item once, then pauses.
pub fn remind_or_pause(thread: &mut Thread) {
    let first_seq = thread.get_next_seq();
    let Some(task) = thread.task.as_mut().filter(|task| task.outcome.is_none()) else { return };
    let Some(item) = task.items.last_mut() else {
        // `task.items` is empty, so the work was submitted but not checked.
        return thread.step_queue.enqueue_check();
    };
    let assignee = item.assignee.clone();
    if !std::mem::replace(&mut item.reminded, true) {
        return thread.step_queue.enqueue_turn(TurnRequest::new(&assignee, TurnReason::Reminder, first_seq));
    }
    let missing_action = if item.kind == WorkItemKind::Review { "giving a verdict" } else { "finishing its work" };
    thread.step_queue.enqueue_turn(TurnRequest::new(&assignee, TurnReason::Continue, first_seq));
    thread.step_queue.enqueue_pause(
        &assignee,
        PauseReason::from_error(format!("{assignee} stopped twice without {missing_action}")),
    );
}
