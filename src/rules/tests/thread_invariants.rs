//! Invariants of one thread's exchanges, checks and reviews.

use super::world::{list_posted_messages, list_started_turns};
use crate::domain::*;

/// Included in every agent response, so that agent text is detectable in any posted message.
pub const AGENT_TEXT_MARKER: &str = "agent-talk";

const BASELINE_NOTICE: &str = "The check also fails on ";

/// Tracks a thread independently of the rules' state, from the started jobs and posted messages.
#[derive(Default)]
pub struct InvariantChecker {
    pub exchange_count: u32,
    pub notice_count: u32,
    /// Incremented on each change to the checkout's files.
    pub revision: u32,
    pub checked_revision: Option<u32>,
    pub approved_revision: Option<u32>,
    /// The failed checks with a failing baseline since the last pass or user input.
    pub baseline_failure_count: u32,
    release_job: Option<JobId>,
}

impl InvariantChecker {
    fn check_publication(&self, draft: &PullRequestDraft, thread: &Thread) {
        assert_eq!(draft.commit, Commit::new(self.revision), "an outdated commit was published");
        assert_eq!(self.checked_revision, Some(self.revision), "an unchecked commit was published");
        if draft.review.is_some() || thread.task.as_ref().is_some_and(|task| task.reviewer.is_some()) {
            assert_eq!(self.approved_revision, Some(self.revision), "an unreviewed commit was published");
        }
    }

    /// Checks the `decision` for a failed check whose baseline also failed.
    pub fn check_baseline_failure(&mut self, decision: &Decision) {
        let thread = decision.thread.as_ref().unwrap();
        let is_posted = list_posted_messages(decision).any(|(_, _, text)| text.contains(BASELINE_NOTICE));
        assert!(is_posted, "the thread was not told about the failing baseline");
        let is_recorded = decision.entries.values().any(|entry| entry.text.contains(BASELINE_NOTICE));
        assert!(is_recorded, "the agents were not told about the failing baseline");
        self.baseline_failure_count += 1;
        assert!(self.baseline_failure_count == 1 || thread.pause.is_some(), "a failing baseline got a second attempt");
    }

    pub fn check_decision(&mut self, decision: &Decision) {
        for signal in &decision.signals {
            if let Signal::Start(Job { id, spec: JobSpec::Checkout(_, CheckoutOperation::ReleaseResources), .. }) =
                signal
            {
                let task = decision.thread.as_ref().and_then(|thread| thread.task.as_ref()).unwrap();
                // A restart repeats the job, even if the task was reopened while it ran.
                let is_repeated = self.release_job.replace(*id) == Some(*id);
                assert!(
                    is_repeated || task.outcome == Some(TaskOutcome::Complete),
                    "an open task released its resources"
                );
            }
            if let Signal::Start(Job { spec: JobSpec::Checkout(_, CheckoutOperation::Publish(draft)), .. }) = signal {
                self.check_publication(draft, decision.thread.as_ref().unwrap());
            }
        }
        for turn in list_started_turns(decision).filter(|turn| !turn.prompt_context.interrupted) {
            let is_exchange = matches!(
                turn.prompt_context.reason,
                TurnReason::HandOff { .. } | TurnReason::Answer { .. } | TurnReason::Changes { .. }
            );
            self.exchange_count += u32::from(is_exchange);
            assert!(self.exchange_count <= 3, "more than 3 exchanges without user input");
        }
        for (destination, message, text) in list_posted_messages(decision) {
            self.notice_count += u32::from(text.starts_with("We've reached"));
            assert!(self.notice_count <= 1, "the exchange limit notice was posted twice");
            let is_in_thread = matches!(destination, Destination::Address(ChatAddress { thread: Some(_), .. }));
            assert!(
                is_in_thread || (message.author.is_none() && !text.contains(AGENT_TEXT_MARKER)),
                "agent text was posted outside a thread: {text}"
            );
            if text.starts_with('✅') && !is_in_thread {
                assert_eq!(
                    (self.checked_revision, self.approved_revision),
                    (Some(self.revision), Some(self.revision)),
                    "✅ requires a check and an approval of the current revision"
                );
            }
        }
    }
}
