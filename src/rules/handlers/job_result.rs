//! Handles the result of a job: a turn, or an operation on the task's checkout.

use super::{progress, turn};
use crate::domain::{JobResult, PauseReason, PullRequest, PullRequestState, Step, Submission, Thread};
use crate::rules::{
    Context,
    operations::{reservation, task::lifecycle},
};

pub fn handle_job_result(result: JobResult, thread: &mut Thread, cx: &mut Context) {
    let Some(running) = thread.running.take() else { return };
    thread.active_at = cx.now;
    reservation::release_reservation(thread, cx);
    let delete_effect = progress::build_delete_effect(&running, thread);
    match (running.step.clone(), result) {
        (Step::Turn(turn_request), JobResult::Turn(result)) => {
            turn::end::handle_turn_result(running, turn_request, result, thread, cx)
        }
        // Ignore the result of a cancelled job, unless it has already created or updated a pull request.
        (_, result) if running.cancel_requested && !matches!(result, JobResult::Published { .. }) => {}
        (step, result) => handle_checkout_result(step, result, thread, cx),
    }
    cx.decision.effects.extend(delete_effect);
}

fn handle_checkout_result(step: Step, result: JobResult, thread: &mut Thread, cx: &mut Context) {
    let (Some(task), Some(owner)) = (&mut thread.task, thread.owner.clone()) else { return };
    match result {
        JobResult::Prepared { notice } => {
            // The start commit is reported only once, because later checkouts continue the task's own branch.
            let notice = notice.filter(|_| !task.has_started);
            (task.has_started, task.checkout_ready) = (true, true);
            if let Some(notice) = notice {
                cx.post_notice(thread, format!("⚠️ {notice}"));
            }
        }
        JobResult::Committed(commit_summary) => {
            if task
                .submission
                .as_ref()
                .is_none_or(|submission| submission.commit_summary.commit != commit_summary.commit)
            {
                task.submission = Some(Submission { commit_summary, check_passed: false, review: None });
            }
        }
        JobResult::Checked { commit_summary, run, baseline } => {
            lifecycle::handle_check_result(commit_summary, run, baseline, &owner, thread, cx)
        }
        JobResult::Published { number, url, commit } => {
            let action =
                if task.pull_request.as_ref().is_some_and(|pull| pull.number == number) { "Updated" } else { "Opened" };
            let line = format!("{action} PR #{number}: {url}");
            let state = PullRequestState::Open;
            task.pull_request = Some(match task.pull_request.take().filter(|pull| pull.number == number) {
                // The merge was reported before this result. Unlike a close, it cannot be undone.
                Some(pull) if pull.state == PullRequestState::Merged => PullRequest { commit, ..pull },
                Some(pull) => PullRequest { state, commit, ..pull },
                None => {
                    PullRequest { number, url, state, commit, handled_feedback_keys: Vec::new(), feedback_rounds: 0 }
                }
            });
            cx.post_and_record_notice(thread, line);
        }
        JobResult::Failed { message: reason, output } => match step {
            // The task still finishes or is taken over. The uncommitted changes remain in the checkout.
            Step::Commit => cx.post_notice(thread, format!("The latest work is not on the branch: {reason}")),
            Step::CleanUp => cx.post_notice(thread, format!("The checkout was not removed: {reason}")),
            Step::ReleaseResources => cx.post_notice(thread, format!("The task's disk space was not freed: {reason}")),
            step => {
                thread.step_queue.requeue_step(step);
                thread.step_queue.enqueue_pause(&owner, PauseReason::Error { message: reason, output });
            }
        },
        JobResult::BranchSynced | JobResult::CleanedUp | JobResult::ResourcesReleased | JobResult::Turn(_) => {}
    }
}
