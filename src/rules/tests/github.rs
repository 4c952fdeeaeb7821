//! An in-memory model of one GitHub repository, and of the poller that reads it.

use std::collections::BTreeMap;

use crate::{
    domain::*,
    rules::{PollRequest, PollResponses, find_forge_event, select_issues_to_assign},
};

pub const ASSIGN_LABEL: &str = "agent";
pub const ISSUE_COUNT: u32 = 3;

pub struct ModelIssue {
    pub state: IssueState,
    pub labels: &'static [&'static str],
}

pub struct ModelPullRequest {
    pub state: IssueState,
    branch: String,
    head: Commit,
    pub closes: Option<IssueNumber>,
    feedback_keys: Vec<FeedbackKey>,
}

/// A change that a user or CI makes. Each `usize` selects one of the open pull requests.
#[derive(Clone, Copy, Debug)]
pub enum GitHubAction {
    SetLabels(IssueNumber, &'static [&'static str]),
    CloseIssue(IssueNumber, IssueState),
    /// A repository can be configured to leave the issue open.
    Merge {
        index: usize,
        closes_issue: bool,
    },
    ClosePullRequest(usize),
    AddFeedback(usize, FeedbackKind),
}

#[derive(Clone, Copy, Debug)]
pub enum FeedbackKind {
    FailedCheck,
    Conflict,
    Review,
    ReviewComment,
}

pub struct GitHubModel {
    pub issues: BTreeMap<IssueNumber, ModelIssue>,
    pub pull_requests: BTreeMap<IssueNumber, ModelPullRequest>,
    /// The poller's previous listing, which a restart clears.
    pub labelled_issues: Vec<LabelledIssue>,
}

impl GitHubModel {
    pub fn new() -> GitHubModel {
        let build_issue = |number| (IssueNumber(number), ModelIssue { state: IssueState::Open, labels: &[] });
        GitHubModel {
            issues: (1..=ISSUE_COUNT).map(build_issue).collect(),
            pull_requests: BTreeMap::new(),
            labelled_issues: Vec::new(),
        }
    }

    pub fn get_state(&self, number: IssueNumber) -> IssueState {
        self.issues.get(&number).map_or_else(|| self.pull_requests[&number].state, |issue| issue.state)
    }

    pub fn fetch_issue(&self, number: IssueNumber) -> Issue {
        Issue {
            number,
            title: "An issue".into(),
            author: "dana".into(),
            body: String::new(),
            comments: Vec::new(),
            kind: IssueKind::Issue,
            is_open: self.get_state(number) == IssueState::Open,
        }
    }

    pub fn apply_action(&mut self, action: GitHubAction) {
        match action {
            GitHubAction::SetLabels(number, labels) => self.issues.get_mut(&number).unwrap().labels = labels,
            GitHubAction::CloseIssue(number, state) => self.close_issue(number, state),
            GitHubAction::Merge { index, closes_issue } => {
                let Some(pull) = self.select_open_pull_request(index) else { return };
                pull.state = IssueState::Completed;
                if let Some(issue) = pull.closes.filter(|_| closes_issue) {
                    self.close_issue(issue, IssueState::Completed);
                }
            }
            GitHubAction::ClosePullRequest(index) => {
                self.select_open_pull_request(index).into_iter().for_each(|pull| pull.state = IssueState::NotPlanned)
            }
            GitHubAction::AddFeedback(index, kind) => {
                let Some(pull) = self.select_open_pull_request(index) else { return };
                let (commit, id) = (pull.head.clone(), pull.feedback_keys.len() as u64);
                let key = match kind {
                    FeedbackKind::FailedCheck => FeedbackKey::FailedCheck { name: "test".into(), commit },
                    FeedbackKind::Conflict => FeedbackKey::Conflict { commit },
                    FeedbackKind::Review => FeedbackKey::Review { id },
                    FeedbackKind::ReviewComment => FeedbackKey::ReviewComment { id },
                };
                if !pull.feedback_keys.contains(&key) {
                    pull.feedback_keys.push(key);
                }
            }
        }
    }

    fn close_issue(&mut self, number: IssueNumber, state: IssueState) {
        if let Some(issue) = self.issues.get_mut(&number).filter(|issue| issue.state == IssueState::Open) {
            issue.state = state;
        }
    }

    fn select_open_pull_request(&mut self, index: usize) -> Option<&mut ModelPullRequest> {
        let open_pulls = Vec::from_iter(self.pull_requests.values_mut().filter(|pull| pull.state == IssueState::Open));
        let index = index.checked_rem(open_pulls.len())?;
        open_pulls.into_iter().nth(index)
    }

    /// Pushes `draft.commit`, and updates the open pull request of `branch` or opens a new one.
    pub fn publish_draft(&mut self, branch: &str, draft: &PullRequestDraft) -> JobResult {
        let open_pull =
            self.pull_requests.iter().find(|(_, pull)| pull.branch == branch && pull.state == IssueState::Open);
        let number = open_pull.map_or(IssueNumber(100 + self.pull_requests.len() as u32), |(number, _)| *number);
        let new_pull = ModelPullRequest {
            state: IssueState::Open,
            branch: branch.into(),
            head: Commit::default(),
            closes: draft.closes,
            feedback_keys: Vec::new(),
        };
        self.pull_requests.entry(number).or_insert(new_pull).head = draft.commit.clone();
        JobResult::Published { number, url: String::new(), commit: draft.commit.clone() }
    }

    /// Returns the unhandled reviews, and the unhandled failures of the head commit. Each item's text is unique, and
    /// starts with the number of its pull request.
    pub fn fetch_feedback(&self, pull_request: &PullRequest) -> Vec<Feedback> {
        let (number, pull) = (pull_request.number, &self.pull_requests[&pull_request.number]);
        let is_current = |key: &&FeedbackKey| key.get_failed_commit().is_none_or(|commit| *commit == pull.head);
        let keys = pull.feedback_keys.iter().filter(is_current);
        keys.filter(|key| !pull_request.handled_feedback_keys.contains(key))
            .map(|key| Feedback { key: key.clone(), summary: "feedback".into(), text: format!("{number} {key:?}") })
            .collect()
    }

    /// Runs one poll over `threads`, and returns its events without delivering them.
    pub fn poll_project(&mut self, project: &ProjectId, threads: &BTreeMap<ThreadId, Thread>) -> Vec<Event> {
        let issues = self.issues.iter();
        let issues =
            issues.filter(|(_, issue)| issue.state == IssueState::Open && issue.labels.contains(&ASSIGN_LABEL));
        let issues = Vec::from_iter(issues.map(|(number, issue)| LabelledIssue {
            number: *number,
            labels: issue.labels.iter().map(ToString::to_string).collect(),
        }));
        let new_issues = select_issues_to_assign(&self.labelled_issues, &issues);
        let mut events =
            Vec::from_iter(new_issues.into_iter().map(|issue| Event::IssueLabelled(project.clone(), issue)));
        let mut responses = PollResponses::default();
        responses.record_open_issues(&issues);
        self.labelled_issues = issues;

        for thread in threads.values().filter(|thread| thread.task.as_ref().is_some_and(Task::should_poll_forge)) {
            let event = loop {
                let is_repeated_request = match find_forge_event(thread, &responses) {
                    Ok(event) => break event,
                    Err(PollRequest::IssueState(number)) => {
                        responses.issue_states.insert(number, self.get_state(number)).is_some()
                    }
                    Err(PollRequest::Feedback(pull)) => {
                        responses.feedback.insert(pull.number, self.fetch_feedback(pull)).is_some()
                    }
                    Err(PollRequest::Task(issue)) => {
                        let task = find_issue_thread(threads, issue).and_then(|thread| thread.task.clone());
                        responses.tasks.insert(issue, task).is_some()
                    }
                };
                assert!(!is_repeated_request, "a poll sent the same request twice");
            };
            events.extend(event.map(|event| Event::InThread(thread.id, ThreadEvent::Forge(event))));
        }
        events
    }
}

pub fn find_issue_thread(threads: &BTreeMap<ThreadId, Thread>, issue: IssueNumber) -> Option<&Thread> {
    threads.values().rfind(|thread| thread.task.as_ref().is_some_and(|task| task.issue == Some(issue)))
}
