//! The queue of a thread's pending steps, and the rules for their order.

use std::collections::VecDeque;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{AgentId, Pause, PauseReason, Step, TaskOutcome, Time, TurnReason, TurnRequest};

/// The steps that a thread has yet to start, in order. A turn is merged with any turn that is queued for the same agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct StepQueue {
    steps: VecDeque<Step>,
}

impl StepQueue {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Returns true if a step other than `ReleaseResources` is queued.
    pub fn has_foreground_steps(&self) -> bool {
        self.steps.iter().any(|step| *step != Step::ReleaseResources)
    }

    pub fn peek_next_step(&self) -> Option<&Step> {
        self.steps.front()
    }

    pub fn iter_turns(&self) -> impl Iterator<Item = &TurnRequest> {
        self.steps.iter().filter_map(Step::as_turn_request)
    }

    /// Returns the earliest start time of the next step, if it is a turn that is backing off after a rate limit.
    pub fn get_retry_time(&self) -> Option<Time> {
        self.peek_next_step()?.as_turn_request()?.not_before
    }

    pub fn dequeue_next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// Enqueues a turn after all other steps, but before those that finalize the task or release its resources. If the
    /// agent already has a queued turn, that turn keeps its index.
    pub fn enqueue_turn(&mut self, turn_request: TurnRequest) {
        self.insert_turn(turn_request, None);
    }

    /// Enqueues a turn for a chat message. It precedes agent-initiated steps, but follows commits, branch syncs, a
    /// takeover, an abort and turns for earlier messages.
    pub fn enqueue_user_turn(&mut self, turn_request: TurnRequest) {
        let has_priority = |step: &&Step| match step {
            Step::Turn(queued_request) => {
                queued_request.message_count > 0 && queued_request.agent != turn_request.agent
            }
            Step::Pause(pause) => matches!(pause.reason, PauseReason::ManualTakeover { .. }),
            Step::Finish(_) => step.is_abort(),
            Step::Commit | Step::SyncBranch => true,
            Step::Prepare | Step::Check | Step::Publish | Step::CleanUp | Step::ReleaseResources => false,
        };
        let index = self.steps.iter().take_while(has_priority).count();
        self.insert_turn(turn_request, Some(index));
    }

    /// Makes a turn that was interrupted or failed the next step.
    pub fn requeue_turn(&mut self, turn_request: TurnRequest) {
        self.insert_turn(turn_request, Some(0));
    }

    /// Makes a step that was interrupted or failed the next step.
    pub fn requeue_step(&mut self, step: Step) {
        match step {
            Step::Turn(turn_request) => self.requeue_turn(turn_request),
            // The scheduler starts these by itself, when the checkout is missing or has expired.
            Step::Prepare | Step::CleanUp => {}
            step => self.steps.push_front(step),
        }
    }

    /// Makes a pause the next step, and removes any identical queued pause.
    pub fn enqueue_pause(&mut self, agent: &AgentId, reason: PauseReason) {
        let pause_step = Step::Pause(Pause { agent: agent.clone(), reason });
        self.steps.retain(|step| *step != pause_step);
        self.steps.push_front(pause_step);
    }

    /// Makes a branch sync the next step.
    pub fn enqueue_branch_sync(&mut self) {
        self.steps.push_front(Step::SyncBranch);
    }

    /// Appends a check, unless one is already queued.
    pub fn enqueue_check(&mut self) {
        if !self.steps.contains(&Step::Check) {
            self.steps.push_back(Step::Check);
        }
    }

    /// Appends the removal of the checkout, which supersedes a queued `ReleaseResources`.
    pub fn enqueue_cleanup(&mut self) {
        self.steps.retain(|step| *step != Step::ReleaseResources);
        self.steps.push_back(Step::CleanUp);
    }

    /// Appends `ReleaseResources`, unless it or the removal of the checkout is already queued.
    pub fn enqueue_resource_release(&mut self) {
        if !self.steps.iter().any(|step| matches!(step, Step::CleanUp | Step::ReleaseResources)) {
            self.steps.push_back(Step::ReleaseResources);
        }
    }

    /// Appends the steps that complete the task: `pull_request_pause`, publishing if `should_publish`, and finishing.
    /// They replace any queued finalizing steps, since a reviewer may revise the verdict.
    pub fn enqueue_finalizing_steps(&mut self, pull_request_pause: Option<Pause>, should_publish: bool) {
        self.remove_finalizing_steps();
        self.steps.extend(pull_request_pause.map(Step::Pause));
        self.steps.extend(should_publish.then_some(Step::Publish));
        self.steps.push_back(Step::Finish(TaskOutcome::Complete));
    }

    /// Replaces all steps with: commit, finish with `outcome`, remove the checkout.
    pub fn replace_with_abort(&mut self, outcome: TaskOutcome) {
        self.steps = [Step::Commit, Step::Finish(outcome), Step::CleanUp].into();
    }

    /// Replaces all steps with: commit, pause while `user_name` has the branch, sync the branch. Turns for chat messages
    /// are kept, and follow those steps.
    pub fn replace_with_takeover(&mut self, agent: AgentId, user_name: String) {
        let pause = Pause { agent, reason: PauseReason::ManualTakeover { by: user_name } };
        let message_turns = self.iter_turns().filter(|turn| turn.message_count > 0).cloned().map(Step::Turn);
        self.steps = [Step::Commit, Step::Pause(pause), Step::SyncBranch].into_iter().chain(message_turns).collect();
    }

    /// Removes the steps that assume unchanged files: the review, the finalizing steps, the release of resources and
    /// the removal of the checkout. A review turn that also has chat messages becomes an ordinary turn. A queued abort
    /// keeps its cleanup, because it commits the changes first.
    pub fn remove_submission_steps(&mut self) {
        self.remove_finalizing_steps();
        let is_aborting = self.steps.iter().any(Step::is_abort);
        self.steps.retain_mut(|step| match step {
            Step::CleanUp => is_aborting,
            Step::ReleaseResources => false,
            Step::Turn(turn_request) if turn_request.reason == TurnReason::Review => {
                turn_request.reason = TurnReason::Message;
                turn_request.message_count > 0
            }
            _ => true,
        });
    }

    pub fn remove_checks(&mut self) {
        self.steps.retain(|step| *step != Step::Check);
    }

    /// Removes the steps that have no effect on a missing checkout.
    pub fn remove_steps_for_existing_checkout(&mut self) {
        self.steps.retain(|step| !matches!(step, Step::Commit | Step::ReleaseResources));
    }

    /// Removes the pauses that the `stop` command enqueued.
    pub fn remove_stop_pauses(&mut self) {
        self.steps.retain(|step| !matches!(step, Step::Pause(Pause { reason: PauseReason::Stopped { .. }, .. })));
    }

    /// Removes the turn of `agent`, unless it has chat messages to deliver.
    pub fn remove_turn_without_messages(&mut self, agent: &AgentId) {
        self.steps
            .retain(|step| step.as_turn_request().is_none_or(|turn| turn.agent != *agent || turn.message_count > 0));
    }

    /// Removes all steps except those that save the work and end the task, which need no chat thread.
    pub fn remove_steps_requiring_chat(&mut self) {
        self.steps
            .retain(|step| matches!(step, Step::Commit | Step::Finish(_) | Step::CleanUp | Step::ReleaseResources));
    }

    /// Transfers the turns and pauses of `old_agent` to `new_agent`.
    pub fn reassign_steps(&mut self, old_agent: &AgentId, new_agent: &AgentId) {
        for step in &mut self.steps {
            if let Step::Turn(TurnRequest { agent, .. }) | Step::Pause(Pause { agent, .. }) = step
                && agent == old_agent
            {
                agent.clone_from(new_agent);
            }
        }
    }

    /// Clears the retry counters and the backoff of every turn.
    pub fn reset_retries(&mut self) {
        for turn_request in self.steps.iter_mut().filter_map(Step::as_turn_request_mut) {
            (turn_request.failure_count, turn_request.rate_limit_retries, turn_request.not_before) = (0, 0, None);
        }
    }

    /// Makes the end of every turn's backoff earlier by `offset`.
    pub fn move_retry_times_back(&mut self, offset: TimeDelta) {
        for turn_request in self.steps.iter_mut().filter_map(Step::as_turn_request_mut) {
            turn_request.not_before = turn_request.not_before.map(|time| time - offset);
        }
    }

    fn remove_finalizing_steps(&mut self) {
        self.steps.retain(|step| !step.is_finalizing());
    }

    /// Inserts `turn_request`, merging it with any queued request for the same agent.
    fn insert_turn(&mut self, mut turn_request: TurnRequest, requested_index: Option<usize>) {
        let existing_index = self
            .steps
            .iter()
            .position(|step| step.as_turn_request().is_some_and(|queued| queued.agent == turn_request.agent));
        if let Some(Step::Turn(existing_request)) = existing_index.and_then(|index| self.steps.remove(index)) {
            turn_request = merge_turn_requests(existing_request, turn_request);
        }
        let finalization_index =
            self.steps.iter().take_while(|step| !step.is_finalizing() && **step != Step::ReleaseResources).count();
        let index = requested_index.or(existing_index).unwrap_or(finalization_index).min(self.steps.len());
        self.steps.insert(index, Step::Turn(turn_request));
    }
}

fn merge_turn_requests(existing: TurnRequest, incoming: TurnRequest) -> TurnRequest {
    let is_generic_reason =
        matches!(incoming.reason, TurnReason::Message | TurnReason::Continue | TurnReason::Reminder);
    TurnRequest {
        reason: if is_generic_reason { existing.reason } else { incoming.reason },
        is_exchange: existing.is_exchange || incoming.is_exchange,
        message_count: existing.message_count + incoming.message_count,
        reply_to_message: if incoming.message_count > 0 {
            incoming.reply_to_message
        } else {
            existing.reply_to_message.or(incoming.reply_to_message)
        },
        first_required_seq: existing.first_required_seq.min(incoming.first_required_seq),
        interrupted: existing.interrupted || incoming.interrupted,
        pending_actions: if incoming.interrupted { incoming.pending_actions } else { existing.pending_actions },
        failure_count: existing.failure_count.max(incoming.failure_count),
        rate_limit_retries: existing.rate_limit_retries.max(incoming.rate_limit_retries),
        not_before: existing.not_before.max(incoming.not_before),
        is_fallback: existing.is_fallback || incoming.is_fallback,
        agent: incoming.agent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Seq;

    fn build_turn(agent: &str, reason: TurnReason) -> TurnRequest {
        TurnRequest::new(&AgentId::new(agent), reason, Seq(1))
    }

    fn build_message_turn(agent: &str) -> TurnRequest {
        TurnRequest { message_count: 1, ..build_turn(agent, TurnReason::Message) }
    }

    /// Lists the steps in order: a turn as its agent's name, and any other step as its variant.
    fn format_steps(queue: &StepQueue) -> String {
        let format_step = |step: &Step| match step {
            Step::Turn(turn_request) => turn_request.agent.to_string(),
            Step::Pause(_) => "Pause".to_owned(),
            step => format!("{step:?}"),
        };
        queue.steps.iter().map(format_step).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn finalizing_steps_stay_last_and_are_not_duplicated() {
        let mut queue = StepQueue::default();
        queue.enqueue_finalizing_steps(None, true);
        queue.enqueue_turn(build_turn("builder", TurnReason::Continue));
        queue.enqueue_user_turn(build_message_turn("qa"));
        queue.enqueue_finalizing_steps(None, true);
        assert_eq!(format_steps(&queue), "qa builder Publish Finish(Complete)");
    }

    #[test]
    fn user_turns_keep_their_order_and_precede_agent_initiated_steps() {
        let mut queue = StepQueue::default();
        queue.enqueue_check();
        queue.enqueue_turn(build_turn("qa", TurnReason::Review));
        queue.enqueue_check();
        queue.enqueue_branch_sync();
        queue.enqueue_user_turn(build_message_turn("lead"));
        queue.enqueue_user_turn(build_message_turn("architect"));
        assert_eq!(format_steps(&queue), "SyncBranch lead architect Check qa");
    }

    #[test]
    fn turns_for_one_agent_are_merged() {
        let mut queue = StepQueue::default();
        queue.enqueue_turn(build_turn("builder", TurnReason::Assignment));
        queue.enqueue_turn(build_turn("qa", TurnReason::Review));
        queue.enqueue_turn(build_turn("builder", TurnReason::Reminder));
        assert_eq!(format_steps(&queue), "builder qa");
        queue.enqueue_user_turn(build_message_turn("qa"));
        queue.enqueue_user_turn(build_message_turn("qa"));
        let turns: Vec<_> = queue.iter_turns().map(|turn| (turn.reason.clone(), turn.message_count)).collect();
        assert_eq!(turns, [(TurnReason::Review, 2), (TurnReason::Assignment, 0)]);
    }

    #[test]
    fn pause_precedes_requeued_step_and_is_not_duplicated() {
        let mut queue = StepQueue::default();
        queue.enqueue_user_turn(build_message_turn("lead"));
        queue.requeue_step(Step::Check);
        queue.requeue_step(Step::Prepare);
        (0..2).for_each(|_| queue.enqueue_pause(&AgentId::new("lead"), PauseReason::TimeLimit));
        assert_eq!(format_steps(&queue), "Pause Check lead");
    }

    #[test]
    fn takeover_keeps_only_message_turns() {
        let mut queue = StepQueue::default();
        queue.enqueue_turn(build_turn("qa", TurnReason::Review));
        queue.enqueue_user_turn(build_message_turn("lead"));
        queue.replace_with_takeover(AgentId::new("builder"), "ana".to_owned());
        queue.enqueue_user_turn(build_message_turn("builder"));
        assert_eq!(format_steps(&queue), "Commit Pause SyncBranch lead builder");
    }

    #[test]
    fn user_turn_follows_abort_and_precedes_its_cleanup() {
        let mut queue = StepQueue::default();
        queue.enqueue_check();
        queue.replace_with_abort(TaskOutcome::Cancelled);
        queue.enqueue_user_turn(build_message_turn("builder"));
        assert_eq!(format_steps(&queue), "Commit Finish(Cancelled) builder CleanUp");
    }

    #[test]
    fn changed_files_remove_review_but_keep_its_messages() {
        let mut queue = StepQueue::default();
        queue.enqueue_turn(build_turn("qa", TurnReason::Review));
        queue.enqueue_turn(build_turn("auditor", TurnReason::Review));
        queue.enqueue_user_turn(build_message_turn("qa"));
        queue.enqueue_finalizing_steps(None, true);
        queue.enqueue_cleanup();
        queue.remove_submission_steps();
        queue.enqueue_resource_release();
        queue.remove_submission_steps();
        assert_eq!(queue.steps, [Step::Turn(build_message_turn("qa"))]);
    }

    #[test]
    fn resource_release_follows_turns_and_is_superseded_by_cleanup() {
        let mut queue = StepQueue::default();
        (0..2).for_each(|_| queue.enqueue_resource_release());
        assert!(!queue.has_foreground_steps());
        queue.enqueue_turn(build_turn("qa", TurnReason::Continue));
        queue.enqueue_user_turn(build_message_turn("builder"));
        assert_eq!(format_steps(&queue), "builder qa ReleaseResources");
        queue.enqueue_cleanup();
        queue.enqueue_resource_release();
        assert_eq!(format_steps(&queue), "builder qa CleanUp");
    }

    #[test]
    fn changed_files_do_not_alter_abort() {
        let mut queue = StepQueue::default();
        queue.replace_with_abort(TaskOutcome::Cancelled);
        queue.remove_submission_steps();
        assert_eq!(format_steps(&queue), "Commit Finish(Cancelled) CleanUp");
    }

    #[test]
    fn queue_is_serialized_as_array() {
        let mut queue = StepQueue::default();
        queue.enqueue_check();
        assert_eq!(serde_json::to_string(&queue).unwrap(), r#"["Check"]"#);
        assert_eq!(serde_json::from_str::<StepQueue>(r#"["Check"]"#).unwrap(), queue);
    }
}
