//! A task's transitions: submission, check, review and publication, all for the same commit; then finishing, aborting
//! and reopening.

use crate::domain::{
    AgentId, CommandRun, CommitSummary, Effect, Pause, PauseReason, Review, Submission, Task, TaskKind, TaskOutcome,
    Thread, TranscriptAuthor, TranscriptEntry, TurnReason, TurnRequest, Verdict, WorkItemKind,
};
use crate::rules::{
    Context, messages,
    operations::{handoff, interrupt, pause, summary, work_items},
};
use crate::text;

const MAX_FAILED_CHECKS: u32 = 3;

/// Handles the owner's `inbox_complete` call: stores `result`, completes the work item and enqueues the check.
pub fn handle_submission(result: &str, agent: &AgentId, thread: &mut Thread) {
    let Some(task) = &mut thread.task else { return };
    result.clone_into(&mut task.result);
    work_items::complete_item(agent, &WorkItemKind::Work, thread);
    thread.step_queue.enqueue_check();
}

/// `baseline` is the failed run of the same check on the merge base.
pub fn handle_check_result(
    commit_summary: CommitSummary,
    run: Option<CommandRun>,
    baseline: Option<CommandRun>,
    owner: &AgentId,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let Some(task) = &mut thread.task else { return };
    task.last_check.clone_from(&run);
    let is_build_task = task.kind == TaskKind::Build;
    let failed_run = run.as_ref().filter(|run| !run.passed);
    if let Some(failed_run) = failed_run.filter(|_| is_build_task) {
        return handle_check_failure(failed_run, baseline.as_ref(), owner, thread, cx);
    }
    let output = failed_run.map(|run| messages::format_check_outputs(run, baseline.as_ref(), task.get_base_branch()));
    let has_changes = commit_summary.files > 0;
    (task.failed_checks, task.has_failed_baseline) = (0, false);
    task.submission =
        Some(Submission { commit_summary, check_passed: run.as_ref().is_some_and(|run| run.passed), review: None });
    let reviewer = task.reviewer.clone().filter(|reviewer| has_changes && (reviewer != owner || !is_build_task));

    let first_seq = thread.get_next_seq();
    let review_notice = reviewer.as_ref().map(|reviewer| {
        let item_tag = work_items::assign_item(reviewer, WorkItemKind::Review, thread);
        format!("Over to {reviewer}. {item_tag}")
    });
    if run.is_some() || review_notice.is_some() {
        cx.post_and_record_notice(
            thread,
            text![run.as_ref().map(messages::format_check_result), review_notice, output],
        );
    }
    match reviewer {
        Some(reviewer) => thread.step_queue.enqueue_turn(TurnRequest::new(&reviewer, TurnReason::Review, first_seq)),
        None => enqueue_finalization_steps(thread, cx),
    }
}

/// Returns the task to `owner`, and pauses it if no attempt is left. A failure that `baseline` shares gets one attempt,
/// since fixing it may be the task.
fn handle_check_failure(
    run: &CommandRun,
    baseline: Option<&CommandRun>,
    owner: &AgentId,
    thread: &mut Thread,
    cx: &mut Context,
) {
    let Some(task) = &mut thread.task else { return };
    let had_failed_baseline = task.failed_checks > 0 && task.has_failed_baseline;
    task.has_failed_baseline = had_failed_baseline || baseline.is_some();
    task.submission = None;
    task.failed_checks += 1;
    let failure_count = task.failed_checks;
    let base_name = messages::format_base_name(task.get_base_branch());
    let outputs = messages::format_check_outputs(run, baseline, task.get_base_branch());

    thread.step_queue.enqueue_turn(TurnRequest::new(owner, TurnReason::CheckFailed, thread.get_next_seq()));
    let build_output_entry =
        |source: String, run: &CommandRun| TranscriptEntry::new(TranscriptAuthor::Unverified(source), &run.output);
    cx.record_entry(thread, build_output_entry(format!("the failed check `{}`", run.command), run));
    if let Some(baseline) = baseline {
        let notice = format!(
            "The check also fails on {base_name}, without this task's changes. Its output there follows. Any \
             newer commits of {base_name} are now merged into your checkout and may have fixed it, so run it again. Fix \
             what belongs to this task, and say what does not. If the check fails again, a person is asked."
        );
        cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Orchestrator, notice));
        cx.record_entry(thread, build_output_entry(format!("the failed check on {base_name}"), baseline));
        // This follows any pause, so a user can fix the base and then continue.
        thread.step_queue.enqueue_branch_sync();
    }
    let item_tag = work_items::assign_item(owner, WorkItemKind::Work, thread);
    if baseline.is_some() && had_failed_baseline {
        cx.post_notice(thread, text![messages::format_check_result(run), outputs]);
        let reason = format!(
            "the check also fails on {base_name}, and {owner}'s attempt did not fix it; fix {base_name} or the \
             project's `check`, or tell {owner} what to do"
        );
        thread.step_queue.enqueue_pause(owner, PauseReason::from_error(reason));
    } else if baseline.is_none() && failure_count >= MAX_FAILED_CHECKS {
        let reason = format!("the check failed {failure_count} times");
        thread.step_queue.enqueue_pause(owner, PauseReason::Error { message: reason, output: run.output.clone() });
    } else {
        let handoff_notice = format!("Back to {owner}. {item_tag}");
        cx.post_notice(thread, text![messages::format_check_result(run), handoff_notice, outputs]);
    }
}

pub fn handle_review(review: Review, thread: &mut Thread, cx: &mut Context) {
    work_items::complete_item(&review.reviewer, &WorkItemKind::Review, thread);
    let (Some(task), Some(owner)) = (&mut thread.task, thread.owner.clone()) else { return };
    if review.verdict == Verdict::Changes && task.kind == TaskKind::Build {
        invalidate_submission(thread);
        let turn_request =
            TurnRequest::new(&owner, TurnReason::Changes { from: review.reviewer.clone() }, thread.last_entry);
        let item_tag = work_items::assign_item(&owner, WorkItemKind::Work, thread);
        cx.post_notice(thread, format!("{} asks for changes. Back to {owner}. {item_tag}", review.reviewer));
        return handoff::enqueue_exchange(turn_request, &review.reviewer, &review.notes, thread);
    }
    if let Some(submission) = &mut task.submission {
        submission.review = Some(review);
    }
    if task.kind == (TaskKind::Review { can_run_commands: false })
        && cx.find_project(thread).is_some_and(|project| project.check.is_some())
    {
        thread.step_queue.enqueue_check();
        return thread.step_queue.enqueue_pause(&owner, PauseReason::Fork);
    }
    enqueue_finalization_steps(thread, cx);
}

fn enqueue_finalization_steps(thread: &mut Thread, cx: &Context) {
    let Some(task) = &thread.task else { return };
    let has_changes = task.submission.as_ref().is_some_and(|submission| submission.commit_summary.files > 0);
    let problem = find_pull_request_problem(task).zip(thread.owner.clone());
    let pause = problem.map(|(problem, agent)| Pause { agent, reason: PauseReason::PullRequest(problem) });
    let can_publish =
        task.kind == TaskKind::Build && cx.find_project(thread).is_some_and(|project| project.can_publish);
    thread.step_queue.enqueue_finalizing_steps(pause, has_changes && can_publish);
}

/// Describes the problem that the open pull request would still have if the task finished now.
fn find_pull_request_problem(task: &Task) -> Option<String> {
    let (pull, commit_summary) = (task.get_open_pull_request()?, &task.submission.as_ref()?.commit_summary);
    if commit_summary.files == 0 {
        return Some(format!(
            "all changes are reverted, but PR #{} still contains them; close it on GitHub",
            pull.number
        ));
    }
    let format_unchanged_reason =
        || format!("nothing was changed, so PR #{} still has its failed check or conflict", pull.number);
    pull.has_failure_for_commit(&commit_summary.commit).then(format_unchanged_reason)
}

/// Discards the submission after its files changed. Reopens the task and removes queued review, finalization and
/// cleanup steps.
pub fn invalidate_submission(thread: &mut Thread) {
    let Some(task) = &mut thread.task else { return };
    task.submission = None;
    task.outcome = None;
    if task.ended_at.take().is_some() {
        task.failed_checks = 0;
    }
    task.items.retain(|item| item.kind != WorkItemKind::Review);
    thread.step_queue.remove_submission_steps();
}

/// Invalidates the submission, assigns a work item to the owner and returns its tag. A review task is checked again
/// instead, and the tag is empty.
pub fn reopen_task(turn_reason: TurnReason, thread: &mut Thread) -> String {
    let Some(owner) = thread.owner.clone() else { return String::new() };
    invalidate_submission(thread);
    thread.step_queue.remove_checks();
    if thread.task.as_ref().is_some_and(|task| matches!(task.kind, TaskKind::Review { .. })) {
        thread.step_queue.enqueue_check();
        return String::new();
    }
    thread.step_queue.enqueue_turn(TurnRequest::new(&owner, turn_reason, thread.get_next_seq()));
    work_items::assign_item(&owner, WorkItemKind::Work, thread)
}

/// Cancels the running step and replaces the step queue with: commit, finish with `outcome`, clean up.
pub fn abort_task(outcome: TaskOutcome, thread: &mut Thread, cx: &mut Context) {
    interrupt::interrupt_running_step(thread, cx);
    pause::clear_pause("The task has ended.", thread);
    thread.step_queue.replace_with_abort(outcome);
}

pub fn finish_task(outcome: TaskOutcome, thread: &mut Thread, cx: &mut Context) {
    let Some(task) = &mut thread.task else { return };
    if task.outcome.is_some() {
        let (label, state) = (task.format_label(), thread.get_task_state().map_or("", |state| state.as_str()));
        return cx.post_notice(thread, format!("Follow-up cancelled. No files changed, so {label} remains {state}."));
    }
    task.outcome = Some(outcome.clone());
    task.ended_at = Some(cx.now);
    task.items.clear();
    (task.ignores_issue_close, task.blocked_by) = (true, None);
    if outcome == TaskOutcome::Complete && task.checkout_ready {
        thread.step_queue.enqueue_resource_release();
    }
    let should_rename = !std::mem::replace(&mut task.renamed, true);
    let task = task.clone();

    summary::post_summary(messages::format_outcome_summary_line(&task, thread, cx), thread, cx);
    if outcome != TaskOutcome::Complete {
        cx.post_and_record_notice(thread, messages::format_outcome_notice(&task));
    }
    // Platforms rate-limit thread renames, so rename only the first time that the task finishes.
    if let (true, Some(address), Some(state)) = (should_rename, thread.address.clone(), thread.get_task_state()) {
        cx.push_effect(Effect::Rename { address, title: format!("{} — {}", task.format_heading(), state.as_str()) });
    }
}
