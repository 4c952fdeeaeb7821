//! Builds and dispatches the job for a thread's running step.

use super::{handoff, participants};
use crate::domain::{
    CheckoutOperation, Job, JobSpec, PeerAgent, PromptContext, PullRequestDraft, RunningStep, Signal, Step, Task,
    TaskKind, TaskPromptContext, Thread, TurnRequest, TurnSpec,
};
use crate::rules::{
    Context,
    policy::{budget, checkout, privacy},
};

pub fn dispatch_running_step(thread: &mut Thread, cx: &mut Context) {
    let Some(running) = &thread.running else { return };
    let job_spec = match running.as_turn_request() {
        Some(turn_request) => Some(JobSpec::Turn(Box::new(build_turn_spec(turn_request, running, thread, cx)))),
        None => build_checkout_job_spec(&running.step, thread, cx),
    };
    let Some(job_spec) = job_spec else {
        thread.running = None;
        return;
    };
    let task_label = thread.task.as_ref().map(Task::format_label);
    // These steps follow the end of a task, when a message would reopen an archived chat thread.
    let shows_progress = !matches!(running.step, Step::CleanUp | Step::ReleaseResources);
    cx.push_signal(Signal::Start(Job {
        thread: thread.id,
        id: running.job,
        task: task_label,
        spec: job_spec,
        progress_address: thread.address.clone().filter(|_| shows_progress),
        cancel_requested: running.cancel_requested,
    }));
}

/// Builds the job for a checkout step. Returns `None` for turns, pauses and `Finish`.
fn build_checkout_job_spec(step: &Step, thread: &Thread, cx: &Context) -> Option<JobSpec> {
    let task = thread.task.as_ref()?;
    let commit_message = task.issue.map_or_else(|| task.title.clone(), |issue| format!("{} (#{issue})", task.title));
    let operation = match step {
        Step::Prepare => CheckoutOperation::Prepare,
        Step::Check => CheckoutOperation::Check { message: commit_message },
        Step::Commit => CheckoutOperation::Commit { message: commit_message },
        Step::SyncBranch => CheckoutOperation::SyncBranch { should_merge_base: task.has_failed_baseline },
        Step::Publish => CheckoutOperation::Publish(Box::new(build_pull_request_draft(task, thread, cx)?)),
        Step::CleanUp => CheckoutOperation::CleanUp { message: commit_message },
        Step::ReleaseResources => CheckoutOperation::ReleaseResources,
        Step::Turn(_) | Step::Pause(_) | Step::Finish(_) => return None,
    };
    Some(JobSpec::Checkout(checkout::get_task_checkout(thread)?, operation))
}

fn build_pull_request_draft(task: &Task, thread: &Thread, cx: &Context) -> Option<PullRequestDraft> {
    let submission = task.submission.as_ref()?;
    let check = cx.find_project(thread).and_then(|project| project.check.clone()).filter(|_| submission.check_passed);
    Some(PullRequestDraft {
        commit: submission.commit_summary.commit.clone(),
        title: task.title.clone(),
        result: task.result.clone(),
        check,
        review: submission.review.clone(),
        closes: task.issue,
        thread: thread.address.clone(),
    })
}

fn build_turn_spec(turn_request: &TurnRequest, running: &RunningStep, thread: &Thread, cx: &Context) -> TurnSpec {
    let session = thread.sessions.get(&turn_request.agent).cloned().unwrap_or_default();
    let task = thread.task.as_ref();
    let checkout = checkout::get_task_checkout(thread);
    let keeps_changes = checkout::should_keep_changes(&turn_request.agent, thread, cx);
    let submission = task.and_then(|task| task.submission.as_ref());
    // Changes made after the merged commit are not published yet, so that commit is the baseline.
    let merged_commit = task
        .filter(|task| task.outcome.is_some())
        .and_then(|task| task.get_merged_pull_request())
        .map(|pull| &pull.commit);
    let has_new_item =
        task.and_then(|task| task.find_assigned_item(&turn_request.agent)).is_some_and(|item| !item.acknowledged);
    TurnSpec {
        agent: turn_request.agent.clone(),
        project: thread.project.clone(),
        address: thread.address.clone(),
        access: checkout::resolve_agent_access(&turn_request.agent, thread, cx),
        discard_changes: checkout.is_some() && !keeps_changes,
        checkout,
        audience: privacy::identify_audience(thread, cx),
        detect_changes: keeps_changes && (submission.is_some() || thread.get_open_task().is_none()),
        baseline: merged_commit.or(submission.map(|submission| &submission.commit_summary.commit)).cloned(),
        handle: session.handle,
        // A restart dispatches the turn without the scheduler's checks, possibly under a lower limit.
        watermark: session.watermark,
        is_first_turn: session.last_turn_at.is_none(),
        first_required_seq: turn_request.first_required_seq,
        last_prompt_seq: running.last_prompt_seq,
        report_start: has_new_item || running.restarted,
        remaining_time: budget::get_remaining_time(thread, cx),
        prompt_context: build_prompt_context(turn_request, thread, cx),
    }
}

fn build_prompt_context(turn_request: &TurnRequest, thread: &Thread, cx: &Context) -> PromptContext {
    let peers = cx.settings.agents.iter().filter(|agent| agent.id != turn_request.agent);
    let peers = peers.filter(|agent| participants::can_add_participant(&agent.id, thread, cx)).map(|agent| PeerAgent {
        name: agent.id.clone(),
        role: agent.role.as_str(),
        description: agent.description.clone(),
        is_participant: thread.sessions.contains_key(&agent.id),
    });
    let task = thread.task.as_ref().map(|task| {
        let item = task.find_assigned_item(&turn_request.agent);
        TaskPromptContext {
            heading: task.format_heading(),
            branch: task.branch.clone(),
            finished: task.outcome.is_some(),
            single_turn: task.kind == TaskKind::SingleTurn,
            is_untrusted: task.kind == TaskKind::Review { can_run_commands: false },
            item: item.map(|item| item.id.clone()),
            item_kind: item.map(|item| item.kind.clone()),
            submission: task.submission.as_ref().map(|submission| submission.commit_summary.clone()),
            check_passed: task.submission.as_ref().is_some_and(|submission| submission.check_passed),
        }
    });
    let notes =
        thread.address.iter().flat_map(|address| privacy::list_visible_notes(&thread.project, Some(address), cx));
    PromptContext {
        reason: turn_request.reason.clone(),
        interrupted: turn_request.interrupted,
        is_closing_turn: handoff::is_exchange_limit_reached(thread, cx),
        remaining_exchanges: cx.settings.limits.exchanges.saturating_sub(thread.exchanges),
        peers: peers.collect(),
        task,
        notes: notes.map(|(_, fact)| fact.to_owned()).collect(),
    }
}
