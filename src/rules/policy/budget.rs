//! The limits on cost and working time.

use std::time::Duration;

use crate::domain::{COST_EPSILON, DailyCost, GlobalState, PauseReason, Settings, Thread, Time};
use crate::rules::Context;

/// A share is not divided below one cent, so repeated renewals reach the limit instead of only approaching it.
const MIN_SHARE_USD: f64 = 0.01;

/// The state of `daily_usd`. An agent that cannot stop in mid-turn can make both amounts negative.
#[derive(Clone, Copy)]
pub struct DailyBudget {
    pub remaining_usd: f64,
    /// The part of `remaining_usd` that no running turn has reserved.
    pub unreserved_usd: f64,
}

impl DailyBudget {
    /// Returns `None` if there is no daily limit.
    pub fn compute(global_state: &GlobalState, settings: &Settings, now: Time) -> Option<Self> {
        let limit_usd = settings.limits.daily_usd?;
        let daily_cost = global_state.get_daily_cost(settings.to_local_date(now));
        let remaining_usd = limit_usd - (daily_cost.usd - daily_cost.extension_usd);
        let reserved_usd: f64 = global_state.reservations.values().sum();
        Some(DailyBudget { remaining_usd, unreserved_usd: remaining_usd - reserved_usd })
    }

    pub fn is_spent(self) -> bool {
        self.remaining_usd <= COST_EPSILON
    }

    pub fn can_reserve(self) -> bool {
        self.unreserved_usd > COST_EPSILON
    }
}

pub fn get_daily_cost(cx: &Context) -> DailyCost {
    cx.global_state.get_daily_cost(cx.settings.to_local_date(cx.now))
}

pub fn get_daily_budget(cx: &Context) -> Option<DailyBudget> {
    DailyBudget::compute(cx.global_state, cx.settings, cx.now)
}

/// Returns the pause for a limit of `thread` itself: `task_usd` or `task_minutes`.
pub fn find_reached_thread_limit(thread: &Thread, cx: &Context) -> Option<PauseReason> {
    if is_thread_budget_spent(thread, cx) {
        return Some(PauseReason::CostLimit { daily: false });
    }
    get_remaining_time(thread, cx).is_some_and(|remaining| remaining.is_zero()).then_some(PauseReason::TimeLimit)
}

pub fn is_cost_limit_reached(thread: &Thread, cx: &Context) -> bool {
    is_thread_budget_spent(thread, cx) || is_daily_budget_spent(cx)
}

pub fn is_thread_budget_spent(thread: &Thread, cx: &Context) -> bool {
    get_remaining_thread_budget(thread, cx).is_some_and(|remaining_usd| remaining_usd <= COST_EPSILON)
}

pub fn is_daily_budget_spent(cx: &Context) -> bool {
    get_daily_budget(cx).is_some_and(DailyBudget::is_spent)
}

/// Returns what `task_usd` still allows the task or conversation, or `None` if there is no such limit.
pub fn get_remaining_thread_budget(thread: &Thread, cx: &Context) -> Option<f64> {
    let used_usd = thread.total_usage.usd.unwrap_or_default() - thread.budget_extension.usd.unwrap_or_default();
    Some(cx.settings.limits.task_usd? - used_usd)
}

/// Returns the share of the daily budget for the running turn of `thread`, which must have no reservation. Returns
/// `None` if there is no daily limit.
///
/// The unreserved budget is divided equally among the slots without a reservation, and one more: a turn that waits for
/// a user releases its slot but not its reservation. Two cases raise the share, to at most half of that budget, because
/// a new allowance requires reopening the agent's session.
pub fn compute_share(open_allowance_usd: Option<f64>, thread: &Thread, cx: &Context) -> Option<f64> {
    let unreserved_usd = get_daily_budget(cx)?.unreserved_usd;
    let slot_count = cx.settings.limits.concurrent_turns.saturating_sub(cx.global_state.reservations.len()).max(1);
    let (equal_usd, max_usd) = (unreserved_usd / (slot_count + 1) as f64, unreserved_usd / 2.0);
    // Each renewal doubles the turn's total, so the number of renewals is logarithmic in its cost.
    let doubling_usd = thread.last_turn_usage.usd.unwrap_or_default().min(max_usd);
    let reusable_usd = open_allowance_usd.filter(|usd| *usd <= max_usd).unwrap_or_default();
    let share_usd = equal_usd.max(doubling_usd).max(reusable_usd).max(MIN_SHARE_USD).min(unreserved_usd);
    Some(share_usd.min(get_remaining_thread_budget(thread, cx).unwrap_or(share_usd)))
}

pub fn get_remaining_time(thread: &Thread, cx: &Context) -> Option<Duration> {
    let limit = cx.settings.limits.task_time.filter(|_| thread.task.is_some())?;
    Some(limit.saturating_sub(Duration::from_secs_f64(
        (thread.total_usage.seconds - thread.budget_extension.seconds).max(0.0),
    )))
}
