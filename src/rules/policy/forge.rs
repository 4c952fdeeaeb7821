//! What to request from the forge, and what its responses mean. The poller only sends the requests.

use std::collections::{HashMap, HashSet};

use crate::domain::{Feedback, ForgeEvent, IssueNumber, IssueState, LabelledIssue, PullRequest, Task, Thread};

/// An issue with one of these labels is not assigned automatically.
const BLOCKING_LABELS: [&str; 4] = ["blocked", "parked", "later", "needs-approval"];

/// Returns the issues that are assignable in `current` and were not in `previous`, the preceding poll's listing. A
/// failed assignment is therefore retried only after relabelling or a restart.
pub fn select_issues_to_assign(previous: &[LabelledIssue], current: &[LabelledIssue]) -> Vec<IssueNumber> {
    let previous_numbers: HashSet<_> = iter_assignable_issues(previous).collect();
    iter_assignable_issues(current).filter(|number| !previous_numbers.contains(number)).collect()
}

fn iter_assignable_issues(issues: &[LabelledIssue]) -> impl Iterator<Item = IssueNumber> {
    let is_blocking = |label: &String| BLOCKING_LABELS.iter().any(|blocking| blocking.eq_ignore_ascii_case(label));
    issues.iter().filter(move |issue| !issue.labels.iter().any(is_blocking)).map(|issue| issue.number)
}

/// What one poll of a project has read so far.
#[derive(Default)]
pub struct PollResponses {
    pub issue_states: HashMap<IssueNumber, IssueState>,
    /// The unhandled feedback of each pull request.
    pub feedback: HashMap<IssueNumber, Vec<Feedback>>,
    /// The newest task of each issue, or `None` if it has no task.
    pub tasks: HashMap<IssueNumber, Option<Task>>,
}

/// An entry that is missing from [`PollResponses`].
pub enum PollRequest<'a> {
    IssueState(IssueNumber),
    Feedback(&'a PullRequest),
    Task(IssueNumber),
}

impl PollResponses {
    /// Records that `issues` are open, which saves one request for each.
    pub fn record_open_issues(&mut self, issues: &[LabelledIssue]) {
        self.issue_states.extend(issues.iter().map(|issue| (issue.number, IssueState::Open)));
    }

    fn get_issue_state(&self, number: IssueNumber) -> Result<IssueState, PollRequest<'static>> {
        self.issue_states.get(&number).copied().ok_or(PollRequest::IssueState(number))
    }

    /// A merged task completes its issue, because a repository can be configured to leave the issue open.
    fn get_dependency_state(&self, number: IssueNumber) -> Result<IssueState, PollRequest<'static>> {
        match self.tasks.get(&number).ok_or(PollRequest::Task(number))? {
            Some(task) if task.get_merged_pull_request().is_some() => Ok(IssueState::Completed),
            _ => self.get_issue_state(number),
        }
    }
}

/// Returns the event with the highest priority for the task of `thread`: its pull request's, then its issue's, then its
/// dependency's. Later polls find the others.
///
/// Returns `Err` if the result depends on a missing response. The caller adds it to `responses` and calls again, so no
/// unnecessary request is sent.
pub fn find_forge_event<'a>(
    thread: &'a Thread,
    responses: &PollResponses,
) -> Result<Option<ForgeEvent>, PollRequest<'a>> {
    let Some(task) = &thread.task else { return Ok(None) };
    if let Some(pull_request @ &PullRequest { number, .. }) = task.get_open_pull_request() {
        match responses.get_issue_state(number)? {
            IssueState::Completed => return Ok(Some(ForgeEvent::Merged(number))),
            IssueState::NotPlanned => return Ok(Some(ForgeEvent::PullRequestClosed(number))),
            IssueState::Open if thread.can_accept_feedback() => {
                let feedback = responses.feedback.get(&number).ok_or(PollRequest::Feedback(pull_request))?;
                return Ok((!feedback.is_empty()).then(|| ForgeEvent::Feedback(number, feedback.clone())));
            }
            IssueState::Open => {}
        }
    }
    if let Some(issue) = task.get_watched_issue() {
        match responses.get_issue_state(issue)? {
            IssueState::Completed => return Ok(Some(ForgeEvent::IssueClosed)),
            IssueState::NotPlanned => return Ok(Some(ForgeEvent::IssueClosedNotPlanned)),
            IssueState::Open => {}
        }
    }
    let Some(dependency) = task.blocked_by else { return Ok(None) };
    Ok(match responses.get_dependency_state(dependency)? {
        IssueState::Completed => Some(ForgeEvent::Unblocked),
        IssueState::NotPlanned => Some(ForgeEvent::DependencyAbandoned),
        IssueState::Open => None,
    })
}
