//! Effects that read from a repository or the forge.

use super::{Outbox, error::EffectError};
use crate::{
    domain::{Assignment, Checkout, Effect, Event, Reply, ReplyTo, TaskSource},
    ports::RepoError,
    rules,
};

/// Resolves the base and fetches the issue, so that a task is created only if it can start.
pub(super) async fn resolve_assignment(outbox: &Outbox, assignment: &Assignment) -> Result<Event, EffectError> {
    let (settings, forge) = (outbox.engine.get_settings(), &outbox.services.forge);
    let project = settings.require_project(&assignment.project).map_err(RepoError::new)?;
    let base = outbox.services.checkouts.resolve_base(project, assignment.base.as_ref()).await?;
    let issue = match assignment.source {
        TaskSource::Issue(number) => Some(forge.fetch_issue(project, number).await?),
        // Errors are ignored, because the number may not be an issue: `#333` can be a colour.
        TaskSource::Description { referenced_issue: Some(number), .. } => forge.fetch_issue(project, number).await.ok(),
        TaskSource::Description { referenced_issue: None, .. } => None,
    };
    Ok(Event::AssignmentResolved(Box::new(assignment.clone()), Ok((issue, base))))
}

/// Reports a delayed assignment to its requester, because the task has no thread yet in which to post a notice.
pub(super) async fn report_delay(outbox: &Outbox, effect: &Effect, error: &EffectError) {
    if let Effect::ResolveAssignment(assignment) = effect {
        let reply = Reply::pending(format!(
            "No task has opened yet: {error}. The assignment is queued and retries automatically."
        ));
        // The submit fails only if the engine has stopped, which also cancels this partition's task.
        let _ = outbox.engine.submit_event(Event::ReplyReady(assignment.reply_to.clone(), reply)).await;
    }
}

pub(super) async fn build_diff_reply(outbox: &Outbox, checkout: &Checkout, label: &str, reply_to: &ReplyTo) -> Reply {
    let settings = outbox.engine.get_settings();
    let patch = async {
        let project = settings.require_project(&checkout.project).map_err(RepoError::new)?;
        outbox.services.checkouts.create_diff(project, checkout, rules::should_include_binary_files(reply_to)).await
    };
    match patch.await {
        Ok(patch) => rules::build_diff_reply(label, patch, reply_to),
        Err(error) => Reply::from_error(error.message),
    }
}
