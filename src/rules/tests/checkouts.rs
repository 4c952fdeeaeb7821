//! Tests of checkout phases, failing baselines and the release of a finished task's resources.

use super::world::{THREAD, TestState, start_task};
use crate::domain::*;

fn finish_job(state: &mut TestState, result: JobResult) {
    state.send_job_event(THREAD, JobEvent::Finished(result));
}

/// Ends the running turn with `call`.
fn finish_turn(state: &mut TestState, call: ToolCall) {
    state.send_job_event(THREAD, JobEvent::Tool(call));
    state.respond_as_agent(THREAD, "");
}

fn submit_work(state: &mut TestState) {
    finish_turn(state, ToolCall::InboxComplete { result: "Done.".into() });
}

fn finish_check(state: &mut TestState, passed: bool, has_failed_baseline: bool) {
    let build_run = |output: &str| CommandRun { command: "test".into(), passed, seconds: 1, output: output.into() };
    let commit_summary = CommitSummary { commit: Commit::new(1), base: Commit::new(0), files: 1, added: 1, removed: 0 };
    let baseline = has_failed_baseline.then(|| build_run("baseline output"));
    finish_job(state, JobResult::Checked { commit_summary, run: Some(build_run("task output")), baseline });
    finish_base_merge(state);
}

fn finish_base_merge(state: &mut TestState) {
    if let Some(JobSpec::Checkout(_, CheckoutOperation::SyncBranch { should_merge_base })) =
        state.jobs.get(&THREAD).map(|job| &job.spec)
    {
        assert!(should_merge_base);
        finish_job(state, JobResult::BranchSynced);
    }
}

fn start_task_on_base(base: &str) -> TestState {
    let mut state = start_task();
    state.send_job_event(THREAD, JobEvent::BaseChanged(BranchName::parse(base).unwrap()));
    state
}

/// Returns a state in which the task is complete and its `ReleaseResources` job is running.
fn complete_task() -> TestState {
    let mut state = start_task();
    state.settings.projects[0].can_publish = false;
    submit_work(&mut state);
    finish_check(&mut state, true, false);
    state.send_owner_message(None, "!pause");
    finish_turn(&mut state, ToolCall::Review { verdict: Verdict::Approve, notes: "LGTM.".into() });
    assert!(matches!(state.jobs[&THREAD].spec, JobSpec::Checkout(_, CheckoutOperation::ReleaseResources)));
    state.send_owner_message(None, "!resume");
    state
}

fn assert_reply_contains(state: &mut TestState, command: &str, expected_text: &str) {
    let previous_count = state.count_messages_containing(expected_text);
    state.send_owner_message(Some(THREAD), command);
    assert_eq!(state.count_messages_containing(expected_text), previous_count + 1, "{:?}", state.decisions.last());
}

fn count_entries_containing(state: &TestState, substring: &str) -> usize {
    let entries = state.decisions.iter().flat_map(|decision| decision.entries.values());
    entries.filter(|entry| entry.text.contains(substring)).count()
}

#[test]
fn phase_is_described_until_it_ends_or_process_restarts() {
    let mut state = start_task_on_base("release");
    state.send_job_event(THREAD, JobEvent::PhaseChanged(Some(CheckoutPhase::RunningSetup)));
    assert_reply_contains(&mut state, "!why", "Now: running `setup`.");
    state.send_job_event(THREAD, JobEvent::PhaseChanged(None));
    assert_reply_contains(&mut state, "!why", "Now: builder is working.");

    submit_work(&mut state);
    state.send_job_event(THREAD, JobEvent::PhaseChanged(Some(CheckoutPhase::RunningBaseline)));
    assert_reply_contains(&mut state, "!status", "Now: running the check on `release`.");
    state.simulate_restart();
    assert_reply_contains(&mut state, "!why", "Now: running the check.");
}

#[test]
fn failing_baseline_gets_one_attempt_regardless_of_earlier_failures() {
    for earlier_failure_count in 0..3 {
        let mut state = start_task_on_base("release");
        for _ in 0..earlier_failure_count {
            submit_work(&mut state);
            finish_check(&mut state, false, false);
        }
        submit_work(&mut state);
        finish_check(&mut state, false, true);
        assert_eq!(state.threads[&THREAD].get_running_agent(), Some(AgentId::new("builder")));
        for text in ["The check also fails on `release`", "baseline output"] {
            assert_eq!((state.count_messages_containing(text), count_entries_containing(&state, text)), (1, 1));
        }

        submit_work(&mut state);
        finish_check(&mut state, false, true);
        assert_eq!(state.count_messages_containing("Paused: the check also fails on `release`"), 1);

        state.send_owner_message(Some(THREAD), "!continue");
        submit_work(&mut state);
        finish_check(&mut state, false, true);
        assert_eq!(state.threads[&THREAD].pause, None, "`continue` must allow another attempt");
    }
}

#[test]
fn reviewer_of_pull_request_is_told_about_failing_baseline() {
    let mut state = start_task_on_base("release");
    submit_work(&mut state);
    state.threads.get_mut(&THREAD).unwrap().task.as_mut().unwrap().kind = TaskKind::Review { can_run_commands: true };
    finish_check(&mut state, false, true);

    assert_eq!(state.threads[&THREAD].get_running_agent(), Some(AgentId::new("qa")));
    for text in ["task output", "The check also fails on `release`", "baseline output"] {
        assert_eq!((state.count_messages_containing(text), count_entries_containing(&state, text)), (1, 1));
    }
}

#[test]
fn task_is_idle_while_it_releases_resources() {
    let mut state = complete_task();
    assert_eq!(state.jobs[&THREAD].progress_address, None);
    assert!(state.threads[&THREAD].can_accept_feedback());
    assert_reply_contains(&mut state, "!why", "Now: nothing is running.");
    assert_reply_contains(&mut state, "!stop", "Nothing is running here.");

    state.send_owner_message(Some(THREAD), "!steer explain it");
    finish_job(&mut state, JobResult::ResourcesReleased);
    assert_eq!(state.threads[&THREAD].get_running_agent(), Some(AgentId::new("builder")));
}

#[test]
fn failed_resource_release_posts_one_notice() {
    let mut state = complete_task();
    finish_job(&mut state, JobResult::Failed { message: "permission denied".into(), output: String::new() });
    assert_eq!(state.count_messages_containing("permission denied"), 1);
    assert_eq!((state.threads[&THREAD].get_task_state(), state.jobs.len()), (Some(TaskState::Complete), 0));
}
