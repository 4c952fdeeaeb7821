//! Updates a thread whose project or reviewer has been removed from the configuration.

use super::participants;
use crate::domain::Thread;
use crate::rules::{Context, policy::lookup};

/// Moves a conversation to the first project if its own is not configured, and replaces an unconfigured reviewer.
pub fn reconcile_with_config(thread: &mut Thread, cx: &Context) {
    if thread.task.is_none() && cx.find_project(thread).is_none() {
        thread.project = cx.settings.projects[0].id.clone();
        // A session cannot change its working directory.
        thread.reset_sessions();
    }
    let reviewer = thread.task.as_ref().and_then(|task| task.reviewer.clone());
    if let Some(removed_reviewer) = reviewer.filter(|reviewer| cx.settings.get_role(reviewer).is_none())
        && let Some(replacement) = thread.owner.as_ref().and_then(|owner| lookup::select_reviewer(owner, cx))
    {
        participants::replace_participant(&removed_reviewer, &replacement.id, thread);
    }
}
