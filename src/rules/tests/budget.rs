//! Invariants of the daily budget, for any sequence of grants, costs, cancellations, restarts and changes of day.

use std::collections::BTreeMap;

use proptest::{prelude::*, sample::select};

use super::world::{THREAD, TestState};
use crate::domain::*;

const DAY_SECONDS: i64 = 86_400;
const SLOT_COUNT: usize = 4;
const TOLERANCE_USD: f64 = 1e-6;

#[derive(Clone, Debug)]
enum BudgetAction {
    StartConversation,
    /// A turn without a grant gets a slot, and its open session has this allowance.
    AcquireSlot(usize, Option<f64>),
    /// A turn spends this fraction of its allowance. An agent that cannot stop in mid-turn exceeds 1.
    Spend(usize, f64),
    Finish(usize),
    SendMessage(usize, &'static str),
    AdvanceClock(i64),
    RestartWithLimit(f64),
}

fn generate_action(fractions: &'static [f64]) -> impl Strategy<Value = BudgetAction> {
    use BudgetAction::*;
    let index = || 0..16usize;
    prop_oneof![
        4 => Just(StartConversation),
        8 => (index(), prop::option::of(0.0..12.0)).prop_map(|(index, usd)| AcquireSlot(index, usd)),
        16 => (index(), select(fractions)).prop_map(|(index, fraction)| Spend(index, fraction)),
        2 => index().prop_map(Finish),
        3 => (index(), select(&["more", "!stop", "!continue", "!new"][..])).prop_map(|(index, text)| SendMessage(index, text)),
        1 => select(&[3600, DAY_SECONDS][..]).prop_map(AdvanceClock),
        1 => select(&[0.05, 2.0, 50.0][..]).prop_map(RestartWithLimit),
    ]
}

/// Runs the turns as jobs do, and tracks their allowances independently of the rules' reservations.
struct BudgetSimulation {
    state: TestState,
    allowances: BTreeMap<ThreadId, f64>,
}

impl BudgetSimulation {
    fn new(daily_usd: f64) -> Self {
        let mut state = TestState::new();
        state.settings.limits =
            Limits { daily_usd: Some(daily_usd), concurrent_turns: SLOT_COUNT, ..Limits::default() };
        BudgetSimulation { state, allowances: BTreeMap::new() }
    }

    fn get_remaining_usd(&self) -> f64 {
        let daily_cost = self.state.global_state.get_daily_cost(self.state.settings.to_local_date(self.state.now));
        self.state.settings.limits.daily_usd.unwrap() + daily_cost.extension_usd - daily_cost.usd
    }

    fn get_unallocated_usd(&self) -> f64 {
        self.get_remaining_usd() - self.allowances.values().sum::<f64>()
    }

    /// Sends `event` and returns the signals of its own decision.
    fn send_job_event(&mut self, thread: ThreadId, event: JobEvent) -> Vec<Signal> {
        let decision_index = self.state.decisions.len();
        self.state.send_job_event(thread, event);
        self.state.decisions[decision_index].signals.clone()
    }

    fn finish_turn(&mut self, thread: ThreadId, result: TurnResult) {
        self.allowances.remove(&thread);
        self.state.send_job_event(thread, JobEvent::Finished(JobResult::Turn(result)));
    }

    /// Ends the turn with `denied_result` if it gets no grant.
    fn request_grant(&mut self, thread: ThreadId, open_allowance_usd: Option<f64>, denied_result: TurnResult) {
        self.allowances.remove(&thread);
        let unallocated_usd = self.get_unallocated_usd();
        match self.send_job_event(thread, JobEvent::GrantRequested { open_allowance_usd })[..] {
            [Signal::Grant(_, TurnGrant { allowance_usd: Some(usd), .. })] => {
                assert!(usd > 0.0 && usd <= unallocated_usd + TOLERANCE_USD, "granted {usd} of {unallocated_usd}");
                self.allowances.insert(thread, usd);
            }
            _ => {
                let Thread { total_usage, budget_extension, .. } = &self.state.threads[&thread];
                let thread_usd = total_usage.usd.unwrap_or_default() - budget_extension.usd.unwrap_or_default();
                let is_thread_spent = thread_usd + TOLERANCE_USD >= self.state.settings.limits.task_usd.unwrap();
                assert!(is_thread_spent || unallocated_usd <= TOLERANCE_USD, "denied with {unallocated_usd} left");
                self.finish_turn(thread, denied_result);
            }
        }
    }

    fn spend_allowance(&mut self, thread: ThreadId, fraction: f64) {
        let usd = self.allowances[&thread] * fraction;
        self.allowances.entry(thread).and_modify(|allowance_usd| *allowance_usd -= usd);
        let signals =
            self.send_job_event(thread, JobEvent::UsageReported(Usage { usd: Some(usd), ..Usage::default() }));
        let stopped_result = TurnResult { prompted: true, stopped: true, ..TurnResult::default() };
        if signals.contains(&Signal::Stop(thread)) {
            self.finish_turn(thread, stopped_result);
        } else if self.allowances[&thread] <= COST_EPSILON {
            self.request_grant(thread, None, stopped_result);
        }
    }

    fn apply_action(&mut self, action: &BudgetAction) {
        let select_thread = |ids: Vec<&ThreadId>, index: &usize| ids.get(index % ids.len().max(1)).map(|id| **id);
        let granted_threads = || self.allowances.keys().collect();
        match action {
            BudgetAction::StartConversation => self.state.send_owner_message(None, "@architect hello"),
            BudgetAction::AcquireSlot(index, open_allowance_usd) => {
                let waiting_threads = self.state.jobs.keys().filter(|id| !self.allowances.contains_key(id));
                // A turn that waits for a user has a grant but no slot, so grants can outnumber the slots.
                if let Some(thread) = select_thread(waiting_threads.collect(), index) {
                    self.request_grant(
                        thread,
                        *open_allowance_usd,
                        TurnResult { deferred: true, ..Default::default() },
                    );
                }
            }
            BudgetAction::Spend(index, fraction) => {
                select_thread(granted_threads(), index).into_iter().for_each(|id| self.spend_allowance(id, *fraction))
            }
            BudgetAction::Finish(index) => {
                if let Some(thread) = select_thread(granted_threads(), index) {
                    self.finish_turn(thread, TurnResult { prompted: true, ..TurnResult::default() });
                }
            }
            BudgetAction::SendMessage(index, text) => {
                if let Some(thread) = select_thread(self.state.threads.keys().collect(), index) {
                    self.state.send_owner_message(Some(thread), text);
                }
            }
            BudgetAction::AdvanceClock(seconds) => self.state.advance_clock(*seconds),
            BudgetAction::RestartWithLimit(daily_usd) => {
                self.allowances.clear();
                self.state.settings.limits.daily_usd = Some(*daily_usd);
                self.state.simulate_restart();
            }
        }
        self.state.flush_outbox();
        self.check_invariants();
    }

    fn check_invariants(&self) {
        let TestState { global_state, threads, .. } = &self.state;
        assert!(global_state.reservations.keys().eq(self.allowances.keys()), "a reservation has no running turn");
        let has_notice = |thread: &&Thread| {
            thread.pause.as_ref().is_some_and(|pause| pause.reason == PauseReason::CostLimit { daily: true })
        };
        let notice_count = threads.values().filter(has_notice).count();
        let is_spent = self.get_remaining_usd() <= COST_EPSILON;
        assert!(notice_count <= usize::from(is_spent), "{notice_count} threads have the notice of the daily limit");
        for thread in threads.values().filter(|thread| thread.running.is_none() && !thread.is_idle()) {
            assert!(self.get_unallocated_usd() <= TOLERANCE_USD, "a turn waits while budget remains: {thread:?}");
            assert!(notice_count == 1 || !self.allowances.is_empty(), "a turn waits without a notice: {thread:?}");
            assert!(thread.due_at.is_some(), "a turn would not resume on the next day: {thread:?}");
        }
    }
}

proptest! {
    #![proptest_config(super::build_proptest_config())]

    #[test]
    fn spent_and_reserved_budget_never_exceeds_limit(
        daily_usd in select(&[0.05, 2.0, 50.0][..]),
        actions in prop::collection::vec(generate_action(&[0.3, 1.0, 1.0]), 0..200),
    ) {
        let mut simulation = BudgetSimulation::new(daily_usd);
        for action in &actions {
            simulation.apply_action(action);
            // A lowered limit can be below what is already spent, in which case nothing is reserved.
            let reserved_usd: f64 = simulation.state.global_state.reservations.values().sum();
            prop_assert!(reserved_usd <= simulation.get_remaining_usd().max(0.0) + TOLERANCE_USD);
        }
    }

    #[test]
    fn no_turn_starves_if_agents_exceed_their_allowance(
        actions in prop::collection::vec(generate_action(&[0.3, 1.0, 4.0]), 0..200),
    ) {
        let mut simulation = BudgetSimulation::new(2.0);
        actions.iter().for_each(|action| simulation.apply_action(action));
        simulation.apply_action(&BudgetAction::AdvanceClock(DAY_SECONDS));
        for _ in 0..2 * actions.len() {
            simulation.apply_action(&BudgetAction::AcquireSlot(0, None));
            simulation.apply_action(&BudgetAction::Finish(0));
        }
        prop_assert!(simulation.state.threads.values().all(Thread::is_idle));
    }
}

#[test]
fn daily_limit_ends_at_midnight_in_configured_time_zone() {
    let mut state = TestState::new();
    state.settings.timezone = TimeZone::from_name("Asia/Tokyo").unwrap();
    state.settings.limits.daily_usd = Some(1.0);
    state.send_owner_message(None, "@architect hello");
    state.send_job_event(THREAD, JobEvent::UsageReported(Usage { usd: Some(1.0), ..Usage::default() }));
    state.respond_as_agent(THREAD, "Hello.");
    (0..3).for_each(|_| state.send_owner_message(None, "@architect hello"));
    state.flush_outbox();

    let midnight = "2027-01-04T15:00:00Z".parse().ok();
    assert!(state.threads.values().skip(1).all(|thread| thread.due_at == midnight));
    state.advance_clock(7 * 3600);
    assert_eq!((state.jobs.len(), state.count_messages_containing("the crew has spent")), (3, 1));
}
