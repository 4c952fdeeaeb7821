//! The actions of a simulation, and the strategies that generate them.

use std::iter::repeat_n;

use proptest::{prelude::*, sample::select};

use super::{
    github::{ASSIGN_LABEL, FeedbackKind, GitHubAction, ISSUE_COUNT},
    world::AGENTS,
};
use crate::domain::*;

pub const MESSAGES: &[&str] = &[
    "@lead plan it",
    "@builder build it",
    "@architect and @qa, thoughts?",
    "go on",
    "@bo can you look?",
    "!stop",
    "!continue",
    "!steer elsewhere",
    "!done",
    "!cancel",
    "!reassign coder",
    "!reassign qa",
    "!new",
    "!take",
    "!mute",
    "!pause",
    "!resume",
    "!assign more work",
];

#[derive(Clone, Debug)]
pub enum SimulationAction {
    SendMessage {
        user_name: &'static str,
        thread: Option<usize>,
        text: &'static str,
    },
    ClickButton {
        user_name: &'static str,
        thread: usize,
        button: usize,
    },
    FinishJob {
        thread: usize,
        outcome: JobOutcome,
        mentioned_indices: Vec<usize>,
        has_edits: bool,
    },
    RequestPermission(usize),
    AdvanceClock(i64),
    Restart,
    FlushOutbox,
    ChangeGitHub(GitHubAction),
    /// Polls GitHub and delivers the events at once.
    Poll,
    /// Polls GitHub and holds the events until `FinishPoll`.
    StartPoll,
    FinishPoll,
    RepeatEvent(usize),
    /// Applies each running `Publish` job to GitHub. Its result is reported later, or lost by a failure or a restart.
    ApplyPublications,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobOutcome {
    Respond,
    Succeed,
    Reject,
    AskQuestion,
    SpawnAgent,
    ExceedBudget,
    Fail,
    HitRateLimit,
    HitUsageLimit,
}

pub fn generate_chat_action() -> impl Strategy<Value = SimulationAction> {
    use JobOutcome::*;
    let select_user = || select(&["ana", "ana", "eve", "ci"][..]);
    let outcomes = select(
        &[
            Respond,
            Respond,
            Respond,
            Succeed,
            Succeed,
            Succeed,
            Succeed,
            Reject,
            AskQuestion,
            SpawnAgent,
            ExceedBudget,
            Fail,
            HitRateLimit,
            HitUsageLimit,
        ][..],
    );
    let mentioned_indices = prop::collection::vec(0..AGENTS.len(), 0..3);
    prop_oneof![
        6 => (select_user(), prop::option::weighted(0.8, 0..8usize), select(MESSAGES)).prop_map(|(user_name, thread, text)| SimulationAction::SendMessage { user_name, thread, text }),
        2 => (select_user(), 0..8usize, 0..4usize).prop_map(|(user_name, thread, button)| SimulationAction::ClickButton { user_name, thread, button }),
        20 => (0..8usize, outcomes, mentioned_indices, any::<bool>()).prop_map(|(thread, outcome, mentioned_indices, has_edits)| SimulationAction::FinishJob { thread, outcome, mentioned_indices, has_edits }),
        1 => (0..8usize).prop_map(SimulationAction::RequestPermission),
        1 => select(&[90, 4000][..]).prop_map(SimulationAction::AdvanceClock),
        1 => Just(SimulationAction::Restart),
        6 => Just(SimulationAction::FlushOutbox),
    ]
}

/// Generates short sequences of actions, because single random actions rarely reach a second feedback round.
pub fn generate_forge_actions() -> impl Strategy<Value = Vec<SimulationAction>> {
    use SimulationAction::*;
    let select_issue = || (1..=ISSUE_COUNT).prop_map(IssueNumber);
    const LABEL_SETS: &[&[&str]] = &[&[], &[ASSIGN_LABEL], &[ASSIGN_LABEL], &[ASSIGN_LABEL, "Blocked"]];
    let labels = select(LABEL_SETS);
    let closed_state = select(&[IssueState::Completed, IssueState::NotPlanned][..]);
    let github_action = prop_oneof![
        2 => (select_issue(), labels).prop_map(|(issue, labels)| GitHubAction::SetLabels(issue, labels)),
        2 => (select_issue(), closed_state).prop_map(|(issue, state)| GitHubAction::CloseIssue(issue, state)),
        3 => (0..4usize, any::<bool>()).prop_map(|(index, closes_issue)| GitHubAction::Merge { index, closes_issue }),
        1 => (0..4usize).prop_map(GitHubAction::ClosePullRequest),
    ];
    let feedback_kind = select(
        &[FeedbackKind::FailedCheck, FeedbackKind::Conflict, FeedbackKind::Review, FeedbackKind::ReviewComment][..],
    );
    let finish_jobs = |thread, has_edits, job_count| {
        let action = FinishJob { thread, outcome: JobOutcome::Succeed, mentioned_indices: Vec::new(), has_edits };
        Vec::from_iter(repeat_n(action, job_count))
    };
    let poll = || select(vec![Poll, Poll, StartPoll]);
    let feedback_round = (0..4usize, feedback_kind, poll(), prop::bool::weighted(0.8), 3..7usize).prop_map(
        move |(index, kind, poll, has_edits, job_count)| {
            let actions = vec![ChangeGitHub(GitHubAction::AddFeedback(index, kind)), poll];
            [actions, finish_jobs(index, has_edits, job_count)].concat()
        },
    );
    // Alternates a submission with a check that also fails on the base. The base is merged before the second one.
    let failing_checks = (0..4usize).prop_map(move |thread| {
        let failure = FinishJob { thread, outcome: JobOutcome::Reject, mentioned_indices: Vec::new(), has_edits: true };
        [finish_jobs(thread, true, 1), vec![failure.clone()], finish_jobs(thread, true, 2), vec![failure]].concat()
    });
    let assignment = select(&["!assign 1", "!assign 2 after:1", "!assign 3 after:2"][..]);
    prop_oneof![
        6 => (0..4usize, prop::bool::weighted(0.8), 1..6usize).prop_map(move |(thread, has_edits, job_count)| finish_jobs(thread, has_edits, job_count)),
        5 => feedback_round,
        1 => failing_checks,
        3 => (github_action, poll()).prop_map(|(action, poll)| vec![ApplyPublications, ChangeGitHub(action), poll]),
        3 => select(vec![Poll, FinishPoll, FinishPoll, ApplyPublications, Restart]).prop_map(|action| vec![action]),
        2 => (0..6usize).prop_map(|age| vec![RepeatEvent(age)]),
        2 => (0..4usize).prop_map(|thread| vec![SendMessage { user_name: "ana", thread: Some(thread), text: "go on" }]),
        1 => assignment.prop_map(|text| vec![SendMessage { user_name: "ana", thread: None, text }, FlushOutbox]),
        8 => generate_chat_action().prop_map(|action| vec![action]),
    ]
}
