//! Invariants of pull requests and issues, checked against the model of GitHub.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    github::{ASSIGN_LABEL, GitHubModel, find_issue_thread},
    world::{TestState, list_posted_messages, list_started_turns},
};
use crate::domain::*;

/// Three rounds run without user input, and the fourth is delivered to a paused thread.
const MAX_DELIVERED_ROUNDS: u32 = 4;

#[derive(Default)]
pub struct ForgeChecker {
    tasks: BTreeMap<ThreadId, TaskHistory>,
    delivered_events: Vec<Event>,
    /// The issues that a poll has reported as labelled.
    reported_issues: BTreeSet<IssueNumber>,
}

/// Tracks a task independently of the rules' state.
#[derive(Default)]
struct TaskHistory {
    delivered_feedback: BTreeSet<String>,
    /// The feedback rounds of each pull request since the last user input.
    round_counts: BTreeMap<IssueNumber, u32>,
    merged_pull_requests: BTreeSet<IssueNumber>,
    /// The issue that the task was assigned `after`, until a user intervenes.
    dependency: Option<IssueNumber>,
    /// A poll found the task's pull request or issue closed, and no further work has been requested.
    must_end: bool,
}

impl ForgeChecker {
    /// Records a message or a click in `thread`. A bot can request work, but does not reset any limit.
    pub fn record_input(&mut self, thread: ThreadId, is_from_user: bool) {
        let history = self.tasks.entry(thread).or_default();
        history.must_end = false;
        if is_from_user {
            history.round_counts.clear();
            history.dependency = None;
        }
    }

    /// Runs a poll and delivers its events at once, so every change on GitHub must take effect.
    pub fn check_poll(&mut self, state: &mut TestState) {
        let previous_threads = state.threads.clone();
        for event in self.collect_events(state) {
            self.deliver_event(event, state);
        }
        let github = &state.github;
        for (id, previous_thread) in &previous_threads {
            let (Some(previous_task), Some(task)) = (&previous_thread.task, &state.threads[id].task) else { continue };
            let open_pull = previous_task.get_open_pull_request();
            let mut followed_numbers =
                open_pull.map(|pull| pull.number).into_iter().chain(previous_task.get_watched_issue());
            if followed_numbers.any(|number| github.get_state(number) != IssueState::Open) {
                self.tasks.entry(*id).or_default().must_end |= !has_follow_up_request(previous_thread);
            } else if task.blocked_by.is_some_and(|issue| github.get_state(issue) != IssueState::Open) {
                panic!("the task still waits for a closed issue: {task:?}");
            } else if let Some(pull) = task.get_open_pull_request().filter(|_| previous_thread.can_accept_feedback()) {
                assert_eq!(github.fetch_feedback(pull), [], "an idle task did not receive its feedback");
            }
            if let Some(pull) = task.get_open_pull_request() {
                assert_eq!(github.get_state(pull.number), IssueState::Open, "a poll missed a merge or a close");
            }
        }
    }

    /// Runs a poll and returns its events, which may be delivered later.
    pub fn collect_events(&mut self, state: &mut TestState) -> Vec<Event> {
        let events = state.github.poll_project(&state.settings.projects[0].id, &state.threads);
        for event in &events {
            if let Event::IssueLabelled(_, issue) = event {
                assert_eq!(
                    state.github.issues[issue].labels,
                    [ASSIGN_LABEL],
                    "an issue with a blocking label was assigned"
                );
                self.reported_issues.insert(*issue);
            }
        }
        for (number, issue) in &state.github.issues {
            let is_assignable = issue.state == IssueState::Open && issue.labels == [ASSIGN_LABEL];
            assert!(!is_assignable || self.reported_issues.contains(number), "a poll missed labelled issue #{number}");
        }
        events
    }

    pub fn deliver_event(&mut self, event: Event, state: &mut TestState) {
        let previous_threads = state.threads.clone();
        state.apply_event(event.clone());
        if let Event::InThread(id, ThreadEvent::Forge(forge_event)) = &event {
            let (previous_thread, thread) = (&previous_threads[id], &state.threads[id]);
            let is_obsolete = match forge_event {
                // Feedback that a busy thread ignored is accepted later. `check_feedback` detects duplicates.
                ForgeEvent::Feedback(..) => false,
                ForgeEvent::IssueClosed | ForgeEvent::IssueClosedNotPlanned => {
                    previous_thread.task.as_ref().is_some_and(|task| task.ignores_issue_close)
                }
                ForgeEvent::Unblocked | ForgeEvent::DependencyAbandoned => self.delivered_events.contains(&event),
                ForgeEvent::Merged(number) | ForgeEvent::PullRequestClosed(number) => {
                    let pull = previous_thread.task.as_ref().and_then(Task::get_open_pull_request);
                    pull.is_none_or(|pull| pull.number != *number)
                }
            };
            assert!(
                !is_obsolete || thread == previous_thread,
                "the obsolete {forge_event:?} changed {previous_thread:?}"
            );
        }
        self.delivered_events.push(event);
    }

    /// Delivers an earlier event again. `age` counts back from the newest one.
    pub fn repeat_event(&mut self, age: usize, state: &mut TestState) {
        if let Some(event) = self.delivered_events.iter().rev().cycle().nth(age).cloned() {
            self.deliver_event(event, state);
        }
    }

    pub fn check_decision(&mut self, decision: &Decision, github: &GitHubModel) {
        let Some(thread @ Thread { task: Some(task), .. }) = &decision.thread else { return };
        let new_history = TaskHistory { dependency: task.blocked_by, ..TaskHistory::default() };
        let history = self.tasks.entry(thread.id).or_insert(new_history);
        if let Some(pull) = &task.pull_request {
            history.check_pull_request_state(pull, decision, github);
            history.check_feedback(pull, decision, thread);
        }
        let starts_work = list_started_turns(decision).any(|turn| turn.prompt_context.reason == TurnReason::Assignment);
        if let Some(issue) = history.dependency.filter(|_| starts_work) {
            let mut issue_pulls = github.pull_requests.values().filter(|pull| pull.closes == Some(issue));
            assert!(
                github.get_state(issue) == IssueState::Completed
                    || issue_pulls.any(|pull| pull.state == IssueState::Completed),
                "the task started before #{issue} was completed"
            );
        }
    }

    pub fn check_state(&self, state: &TestState) {
        for (id, thread) in &state.threads {
            let Some(task) = &thread.task else { continue };
            if let Some(issue) = task.issue {
                assert_eq!(find_issue_thread(&state.threads, issue).unwrap().id, *id, "#{issue} has two tasks");
            }
            if self.tasks[id].must_end && thread.running.is_none() && thread.chat_status == ChatThreadStatus::Active {
                assert!(task.outcome.is_some(), "the task did not end after GitHub closed it: {thread:?}");
                assert!(!task.checkout_ready, "the checkout was kept after GitHub closed the task: {thread:?}");
            }
        }
    }
}

/// Returns true if `thread` has a request for work that outlives its pull request and its issue.
fn has_follow_up_request(thread: &Thread) -> bool {
    let is_finished = thread.get_open_task().is_none();
    let has_steps = !thread.is_idle() || thread.pause.is_some();
    thread.count_queued_messages() > 0 || (is_finished && has_steps)
}

impl TaskHistory {
    fn check_pull_request_state(&mut self, pull: &PullRequest, decision: &Decision, github: &GitHubModel) {
        let merge_notice = format!("PR #{} was merged.", pull.number);
        if list_posted_messages(decision).any(|(_, _, text)| text.starts_with(&merge_notice)) {
            assert!(self.merged_pull_requests.insert(pull.number), "a merge was announced twice");
        }
        let is_announced = self.merged_pull_requests.contains(&pull.number);
        assert_eq!(pull.state == PullRequestState::Merged, is_announced, "a merge was not announced, or was undone");
        match pull.state {
            PullRequestState::Open => {}
            PullRequestState::Merged => assert_eq!(github.get_state(pull.number), IssueState::Completed),
            PullRequestState::Closed => assert_eq!(github.get_state(pull.number), IssueState::NotPlanned),
        }
    }

    fn check_feedback(&mut self, pull: &PullRequest, decision: &Decision, thread: &Thread) {
        let is_feedback = |entry: &&TranscriptEntry| matches!(&entry.author, TranscriptAuthor::Unverified(source) if source.starts_with("PR #"));
        let entries = Vec::from_iter(decision.entries.values().filter(is_feedback));
        for TranscriptEntry { text, .. } in &entries {
            assert!(self.delivered_feedback.insert(text.clone()), "feedback was delivered twice: {text}");
            assert!(text.starts_with(&format!("{} ", pull.number)), "feedback is for another pull request: {text}");
        }
        if !entries.is_empty() {
            let round_count = self.round_counts.entry(pull.number).or_default();
            *round_count += 1;
            assert!(*round_count <= MAX_DELIVERED_ROUNDS, "too many feedback rounds without user input");
            // A running `ReleaseResources` step delays the pause.
            let is_pausing =
                thread.pause.is_some() || matches!(thread.step_queue.peek_next_step(), Some(Step::Pause(_)));
            assert!(*round_count < MAX_DELIVERED_ROUNDS || is_pausing, "the last round did not pause");
        }
    }
}
