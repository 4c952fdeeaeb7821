//! Jobs that operate on a task's checkout without an agent.

use tracing::info;

use super::JobContext;
use crate::{
    domain::{Checkout, CheckoutOperation, JobEvent, JobResult, Project, PullRequestDraft},
    orchestrator::Services,
    ports::{BaseLookup, CheckOutcome, CommandControl, PullRequestBase, RepoError, RepoResult},
    rules::{self, CommitValidation},
};

pub(super) async fn run_operation(
    context: &JobContext,
    checkout: &Checkout,
    operation: &CheckoutOperation,
) -> JobResult {
    match context.retry_transient(|| try_operation(context, checkout, operation)).await {
        Ok(result) => result,
        Err(RepoError { mut message, mut output, .. }) => {
            [&mut message, &mut output].into_iter().for_each(|text| context.services.redactor.redact_text(text));
            info!("failed: {message}");
            JobResult::Failed { message, output }
        }
    }
}

async fn try_operation(
    context: &JobContext,
    checkout: &Checkout,
    operation: &CheckoutOperation,
) -> RepoResult<JobResult> {
    let (settings, checkouts) = (context.engine.get_settings(), &context.services.checkouts);
    let project = settings.require_project(&checkout.project).map_err(RepoError::new)?;
    let control = context.create_command_control();
    Ok(match operation {
        CheckoutOperation::Prepare => {
            let base_lookup = look_up_base(context, project, checkout);
            let mut notice = checkouts.prepare_checkout(project, checkout, base_lookup, &control).await?;
            notice.iter_mut().for_each(|notice| context.services.redactor.redact_text(notice));
            JobResult::Prepared { notice }
        }
        CheckoutOperation::Commit { message } => {
            let outcome = checkouts.commit_changes(project, checkout, message).await?;
            context.report_notice(outcome.describe_oversized_files()).await;
            JobResult::Committed(outcome.summary)
        }
        CheckoutOperation::SyncBranch { should_merge_base } => {
            context.report_notice(restore_checkout(context, project, checkout, &control).await?).await;
            let base = look_up_base(context, project, checkout).await?;
            checkouts
                .sync_branch(project, checkout, base, *should_merge_base)
                .await
                .map(|()| JobResult::BranchSynced)?
        }
        CheckoutOperation::ReleaseResources => {
            context.services.agents.close_sessions(context.thread).await;
            checkouts.release_files(project, checkout).await.map(|()| JobResult::ResourcesReleased)?
        }
        CheckoutOperation::CleanUp { message } => {
            context.services.agents.close_sessions(context.thread).await;
            checkouts.remove_checkout(project, checkout, message).await.map(|()| JobResult::CleanedUp)?
        }
        CheckoutOperation::Check { message } => {
            // A process that an agent left running could edit the commit or, without a sandbox, affect the check.
            context.services.agents.terminate_commands(context.thread).await;
            let restore_notice = restore_checkout(context, project, checkout, &control).await?;
            let outcome = checkouts.commit_changes(project, checkout, message).await?;
            let (oversized_notice, commit_summary) = (outcome.describe_oversized_files(), outcome.summary);
            let validation =
                rules::select_commit_validation(checkout, restore_notice.as_deref(), oversized_notice.as_deref());
            let validation_failure = match validation {
                CommitValidation::Skip => None,
                CommitValidation::Run => checkouts.validate_commit(project, checkout, &commit_summary).await?,
                CommitValidation::Fail(run) => Some(run),
            };
            let outcome = match validation_failure {
                Some(run) => Some(CheckOutcome { run, baseline: None }),
                None if rules::should_run_check(&commit_summary) => {
                    checkouts.run_check(project, checkout, &commit_summary, &control).await?
                }
                None => None,
            };
            let (mut run, mut baseline) = outcome.map_or((None, None), |outcome| (Some(outcome.run), outcome.baseline));
            run.iter()
                .for_each(|run| info!(commit = commit_summary.commit.to_short_sha(), passed = run.passed, "checked"));
            run.iter_mut().chain(&mut baseline).for_each(|run| context.services.redactor.redact_text(&mut run.output));
            JobResult::Checked { commit_summary, run, baseline }
        }
        CheckoutOperation::Publish(draft) => publish_pull_request(context, project, checkout, draft).await?,
    })
}

/// Prepares `checkout` again if it is missing, and returns the notice for the thread.
pub(super) async fn restore_checkout(
    context: &JobContext,
    project: &Project,
    checkout: &Checkout,
    control: &CommandControl,
) -> RepoResult<Option<String>> {
    let base_lookup = look_up_base(context, project, checkout);
    let result = context.services.checkouts.restore_checkout(project, checkout, base_lookup, control).await;
    context.clear_phase();
    result
}

/// Reads the base of the task's pull request, if it has one, and reports a change so that the task stores it.
fn look_up_base<'a>(context: &'a JobContext, project: &'a Project, checkout: &'a Checkout) -> BaseLookup<'a> {
    Box::pin(async move {
        let Some(pull_request) = checkout.get_pull_request() else { return Ok(None) };
        let branch = context.services.forge.fetch_base_branch_name(project, pull_request).await?;
        if checkout.base.as_ref() != Some(&branch) {
            context.report_event(JobEvent::BaseChanged(branch.clone())).await;
        }
        Ok(Some(PullRequestBase { pull_request, branch }))
    })
}

/// Pushes `draft.commit`, then opens or updates its pull request. Both steps are idempotent, so a retry repeats both.
async fn publish_pull_request(
    context: &JobContext,
    project: &Project,
    checkout: &Checkout,
    draft: &PullRequestDraft,
) -> RepoResult<JobResult> {
    let Services { chats, checkouts, forge, redactor, .. } = &*context.services;
    let thread_link = match &draft.thread {
        Some(address) if let Some(chat) = chats.get(&address.workspace) => chat.get_permalink(address).await.ok(),
        _ => None,
    };
    checkouts.push_commit(project, checkout, &draft.commit).await?;
    // Redact after the push, which can register a remote launcher's secrets with the redactor.
    let mut draft = draft.clone();
    let review_notes = draft.review.as_mut().map(|review| &mut review.notes);
    for text in [&mut draft.title, &mut draft.result].into_iter().chain(&mut draft.check).chain(review_notes) {
        redactor.redact_text(text);
    }
    let (number, url) = forge.create_or_update_pull_request(project, checkout, &draft, thread_link.as_deref()).await?;
    Ok(JobResult::Published { number, url, commit: draft.commit })
}
