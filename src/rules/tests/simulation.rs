//! Applies actions to the rules, in the roles of the users, the jobs, the outbox and GitHub.

use std::collections::BTreeMap;

use super::{
    actions::{JobOutcome, SimulationAction},
    forge_invariants::ForgeChecker,
    thread_invariants::{AGENT_TEXT_MARKER, InvariantChecker},
    world::{AGENTS, TestState, build_chat_context, build_user},
};
use crate::domain::*;

pub struct Simulation {
    state: TestState,
    checkers: BTreeMap<ThreadId, InvariantChecker>,
    forge_checker: ForgeChecker,
    undelivered_events: Vec<Event>,
    /// The results of the running `Publish` jobs that have changed GitHub.
    publish_results: BTreeMap<ThreadId, JobResult>,
}

impl Simulation {
    /// Applies `first_message` and `actions`, checks the invariants after each, and returns the final state.
    pub fn run_actions(can_publish: bool, first_message: &'static str, actions: &[SimulationAction]) -> TestState {
        let mut simulation = Simulation {
            state: TestState::new(),
            checkers: BTreeMap::new(),
            forge_checker: ForgeChecker::default(),
            undelivered_events: Vec::new(),
            publish_results: BTreeMap::new(),
        };
        simulation.state.settings.projects[0].can_publish = can_publish;
        simulation.apply_action(&SimulationAction::SendMessage { user_name: "ana", thread: None, text: first_message });
        actions.iter().for_each(|action| simulation.apply_action(action));
        simulation.state
    }

    fn select_thread_id<T>(map: &BTreeMap<ThreadId, T>, index: usize) -> Option<ThreadId> {
        map.keys().nth(index % map.len().max(1)).copied()
    }

    fn apply_action(&mut self, action: &SimulationAction) {
        let snapshot = (self.state.global_state.clone(), self.state.threads.clone(), self.state.decisions.len());
        let mut can_create_tasks =
            matches!(action, SimulationAction::Poll | SimulationAction::FinishPoll | SimulationAction::RepeatEvent(_));
        match action {
            SimulationAction::SendMessage { user_name, thread, text } => {
                let thread = thread.and_then(|index| Simulation::select_thread_id(&self.state.threads, index));
                let is_for_agents =
                    !["@bo can you look?", "!stop", "!mute", "!new", "!pause", "!resume"].contains(text);
                self.reset_exchange_counters(thread.filter(|_| *user_name == "ana" && is_for_agents));
                if let Some(thread) = thread.filter(|_| *user_name != "eve") {
                    self.forge_checker.record_input(thread, *user_name == "ana");
                }
                let author =
                    if *user_name == "ci" { Author::Bot("ci".into()) } else { Author::User(build_user(user_name)) };
                self.state.send_message(author, thread, text);
                can_create_tasks = true;
            }
            SimulationAction::ClickButton { user_name, thread, button } => {
                self.click_button(user_name, *thread, *button)
            }
            SimulationAction::FinishJob { thread, outcome, mentioned_indices, has_edits } => {
                let Some(thread) = Simulation::select_thread_id(&self.state.jobs, *thread) else { return };
                can_create_tasks =
                    matches!(&self.state.jobs[&thread].spec, JobSpec::Turn(turn) if turn.agent.0 == "lead");
                self.finish_job(thread, *outcome, mentioned_indices, *has_edits);
            }
            SimulationAction::RequestPermission(thread) => {
                let Some(thread) = Simulation::select_thread_id(&self.state.jobs, *thread) else { return };
                let request = RequestId(self.state.decisions.len() as u32);
                self.state.send_job_event(
                    thread,
                    JobEvent::Permission(request, Action::Run { command: "make".into() }, RuntimeId::new("any")),
                );
            }
            SimulationAction::AdvanceClock(seconds) => self.state.advance_clock(*seconds),
            SimulationAction::Restart => {
                self.undelivered_events.clear();
                self.publish_results.clear();
                self.state.simulate_restart();
            }
            SimulationAction::FlushOutbox => self.state.flush_outbox(),
            SimulationAction::ChangeGitHub(action) => self.state.github.apply_action(*action),
            SimulationAction::Poll => self.forge_checker.check_poll(&mut self.state),
            SimulationAction::StartPoll => {
                self.undelivered_events.extend(self.forge_checker.collect_events(&mut self.state))
            }
            SimulationAction::FinishPoll => {
                for event in self.undelivered_events.drain(..) {
                    self.forge_checker.deliver_event(event, &mut self.state);
                }
            }
            SimulationAction::RepeatEvent(age) => self.forge_checker.repeat_event(*age, &mut self.state),
            SimulationAction::ApplyPublications => {
                for job in self.state.jobs.values() {
                    if let JobSpec::Checkout(checkout, CheckoutOperation::Publish(draft)) = &job.spec {
                        let publish = || self.state.github.publish_draft(&checkout.branch, draft);
                        self.publish_results.entry(job.thread).or_insert_with(publish);
                    }
                }
            }
        }

        let decisions = &self.state.decisions[snapshot.2..];
        if matches!(
            action,
            SimulationAction::SendMessage { user_name: "eve", .. }
                | SimulationAction::ClickButton { user_name: "eve" | "ci", .. }
        ) {
            assert_eq!(
                (&self.state.global_state, &self.state.threads),
                (&snapshot.0, &snapshot.1),
                "an unauthorized user changed the state"
            );
            assert!(
                decisions.iter().all(|decision| decision.effects.is_empty() && decision.entries.is_empty()),
                "an unauthorized user caused an effect or a transcript entry"
            );
        }
        for decision in decisions {
            let creates_task = decision.effects.iter().any(|effect| matches!(effect, Effect::ResolveAssignment(_)));
            assert!(can_create_tasks || !creates_task, "an agent other than the lead created a task");
            if let Some(thread) = &decision.thread {
                self.checkers.entry(thread.id).or_default().check_decision(decision);
            }
            self.forge_checker.check_decision(decision, &self.state.github);
        }
        self.forge_checker.check_state(&self.state);
        self.assert_no_thread_is_stalled();
    }

    fn reset_exchange_counters(&mut self, thread: Option<ThreadId>) {
        if let Some(checker) = thread.and_then(|thread| self.checkers.get_mut(&thread)) {
            (checker.exchange_count, checker.notice_count, checker.baseline_failure_count) = (0, 0, 0);
        }
    }

    fn click_button(&mut self, user_name: &str, thread: usize, index: usize) {
        let Some(id) = Simulation::select_thread_id(&self.state.threads, thread) else { return };
        let thread = &self.state.threads[&id];
        let Some(input_request) = thread.input_requests.last() else { return };
        let (button, chat_context) =
            (ButtonId { thread: id, input_request: input_request.id, index }, build_chat_context(Some(thread)));
        self.reset_exchange_counters(
            (user_name == "ana" && input_request.kind == InputRequestKind::Pause).then_some(id),
        );
        if user_name == "ana" {
            self.forge_checker.record_input(id, true);
        }
        self.state.apply_event(Event::ButtonClicked(
            ButtonClick { button, user: build_user(user_name), origin: chat_context },
            CallerId(1),
        ));
    }

    fn finish_job(&mut self, thread: ThreadId, outcome: JobOutcome, mentioned_indices: &[usize], has_edits: bool) {
        let checker = self.checkers.entry(thread).or_default();
        let build_commit_summary = |revision: u32| CommitSummary {
            commit: Commit::new(revision),
            base: Commit::new(0),
            files: revision,
            added: 1,
            removed: 0,
        };
        let publish_result = self.publish_results.remove(&thread);
        let result = match self.state.jobs[&thread].spec.clone() {
            JobSpec::Turn(turn_spec) => {
                return self.finish_turn(thread, &turn_spec, outcome, mentioned_indices, has_edits);
            }
            JobSpec::Checkout(..) if outcome == JobOutcome::Fail => {
                JobResult::Failed { message: "it broke".into(), output: String::new() }
            }
            JobSpec::Checkout(_, CheckoutOperation::Check { .. }) => {
                let passed = outcome != JobOutcome::Reject;
                checker.checked_revision = passed.then_some(checker.revision);
                let run = CommandRun { command: "test".into(), passed, seconds: 1, output: String::new() };
                let run = (checker.revision > 0).then_some(run);
                JobResult::Checked {
                    commit_summary: build_commit_summary(checker.revision),
                    baseline: run.clone().filter(|_| !passed && has_edits),
                    run,
                }
            }
            JobSpec::Checkout(_, CheckoutOperation::Commit { .. }) => {
                JobResult::Committed(build_commit_summary(checker.revision))
            }
            JobSpec::Checkout(_, CheckoutOperation::SyncBranch { .. }) => {
                checker.revision += u32::from(has_edits);
                JobResult::BranchSynced
            }
            JobSpec::Checkout(checkout, CheckoutOperation::Publish(draft)) => {
                publish_result.unwrap_or_else(|| self.state.github.publish_draft(&checkout.branch, &draft))
            }
            JobSpec::Checkout(_, CheckoutOperation::Prepare) => JobResult::Prepared { notice: None },
            JobSpec::Checkout(_, CheckoutOperation::CleanUp { .. }) => JobResult::CleanedUp,
            JobSpec::Checkout(_, CheckoutOperation::ReleaseResources) => JobResult::ResourcesReleased,
        };
        let is_cancelled = self.state.threads[&thread].running.as_ref().is_some_and(|running| running.cancel_requested);
        let decision_index = self.state.decisions.len();
        self.state.send_job_event(thread, JobEvent::Finished(result.clone()));
        match result {
            _ if is_cancelled => {}
            JobResult::Checked { baseline: Some(_), .. } => {
                checker.check_baseline_failure(&self.state.decisions[decision_index])
            }
            JobResult::Checked { run, .. } if run.as_ref().is_none_or(|run| run.passed) => {
                checker.baseline_failure_count = 0
            }
            _ => {}
        }
    }

    fn finish_turn(
        &mut self,
        thread: ThreadId,
        turn_spec: &TurnSpec,
        outcome: JobOutcome,
        mentioned_indices: &[usize],
        has_edits: bool,
    ) {
        let checker = self.checkers.entry(thread).or_default();
        checker.revision += u32::from(has_edits && turn_spec.checkout.is_some() && !turn_spec.discard_changes);
        let build_review_call = |verdict| ToolCall::Review { verdict, notes: AGENT_TEXT_MARKER.into() };
        let calls = match outcome {
            JobOutcome::Succeed => {
                vec![ToolCall::InboxComplete { result: AGENT_TEXT_MARKER.into() }, build_review_call(Verdict::Approve)]
            }
            JobOutcome::Reject => vec![build_review_call(Verdict::Changes)],
            JobOutcome::AskQuestion => {
                vec![ToolCall::AskHuman { question: AGENT_TEXT_MARKER.into(), choices: vec![AGENT_TEXT_MARKER.into()] }]
            }
            JobOutcome::SpawnAgent => {
                let (agent, task) = (AGENTS[mentioned_indices.first().copied().unwrap_or(1)].0.into(), "A task".into());
                vec![ToolCall::Spawn {
                    agent,
                    task,
                    new_thread: has_edits,
                    single_turn: mentioned_indices.len() == 2,
                    project: None,
                }]
            }
            _ => Vec::new(),
        };
        for call in calls {
            self.state.send_job_event(thread, JobEvent::Tool(call.clone()));
            let is_accepted =
                self.state.decisions.last().is_some_and(|decision| matches!(decision.tool_outcome, Some(Ok(_))));
            checker.approved_revision = if is_accepted && call == build_review_call(Verdict::Approve) {
                Some(checker.revision)
            } else {
                checker.approved_revision
            };
        }
        if outcome == JobOutcome::ExceedBudget {
            self.state.send_job_event(thread, JobEvent::UsageReported(Usage { usd: Some(11.0), ..Usage::default() }));
        }
        let resets_at = self.state.now + chrono::TimeDelta::minutes(1);
        if outcome == JobOutcome::HitUsageLimit {
            self.state.send_job_event(thread, JobEvent::UsageLimitReached(resets_at));
        }
        let result = TurnResult {
            response: mentioned_indices
                .iter()
                .fold(format!("{AGENT_TEXT_MARKER}."), |text, index| format!("{text} @{}", AGENTS[*index].0)),
            prompted: true,
            // A response with a mention simulates a turn that finished before the cancellation arrived.
            stopped: outcome == JobOutcome::ExceedBudget && mentioned_indices.is_empty(),
            deferred: false,
            seconds: 90.0,
            changed: turn_spec.detect_changes
                && turn_spec.baseline.clone().unwrap_or(Commit::new(0)) != Commit::new(checker.revision),
            error: match outcome {
                JobOutcome::Fail => Some(TurnError::Retryable("crashed".into())),
                JobOutcome::HitRateLimit => Some(TurnError::RateLimited("is limited".into())),
                JobOutcome::HitUsageLimit => {
                    Some(TurnError::UsageLimit { description: "is limited".into(), resets_at })
                }
                _ => None,
            },
        };
        self.state.send_job_event(thread, JobEvent::Finished(JobResult::Turn(result)));
    }

    fn assert_no_thread_is_stalled(&self) {
        let TestState { global_state, threads, jobs, settings, .. } = &self.state;
        let project_state = global_state.projects.values().next().cloned().unwrap_or_default();
        assert!(project_state.active_tasks.len() <= settings.projects[0].max_tasks);
        for thread in threads.values() {
            assert_eq!(thread.running.is_some(), jobs.contains_key(&thread.id));
            assert!(thread.sessions.len() <= settings.limits.max_thread_agents, "{thread:?}");
            let is_queued = project_state.queue.contains(&thread.id)
                && (project_state.active_tasks.len() == settings.projects[0].max_tasks || global_state.paused);
            let is_blocked =
                thread.task.as_ref().is_some_and(|task| task.blocked_by.is_some() && task.should_poll_forge());
            let is_waiting = is_queued
                || is_blocked
                || thread.due_at.is_some()
                || thread.chat_status != ChatThreadStatus::Active
                || (global_state.paused && global_state.deferred_threads.contains(&thread.id));
            let has_work = thread.get_open_task().is_some() || !thread.step_queue.is_empty();
            assert!(
                !has_work || thread.running.is_some() || thread.pause.is_some() || is_waiting,
                "thread has work but is not running, paused or waiting: {thread:?}"
            );
        }
    }
}
