//! Holds: conditions of the whole crew that keep turns from starting. Unlike a pause, a hold ends without user input.

use chrono::{NaiveTime, TimeDelta};

use super::budget::{self, DailyBudget};
use crate::domain::{AgentId, GlobalState, RuntimeId, Settings, Thread, Time};
use crate::rules::Context;

/// The longest quota period of any provider is one month.
const MAX_USAGE_LIMIT_DURATION: TimeDelta = TimeDelta::days(32);

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// `daily_usd` is spent.
    DailyLimit,
    /// Running turns have reserved all that remains of `daily_usd`.
    BudgetReserved,
    UsageLimit {
        runtime: RuntimeId,
        resets_at: Time,
    },
}

/// Returns the hold that keeps a turn of `agent` from starting at `now`.
pub fn find_hold(agent: &AgentId, global_state: &GlobalState, settings: &Settings, now: Time) -> Option<Hold> {
    match DailyBudget::compute(global_state, settings, now) {
        Some(budget) if budget.is_spent() => Some(Hold::DailyLimit),
        budget => find_usage_limit(agent, global_state, settings, now)
            .or(budget.filter(|budget| !budget.can_reserve()).map(|_| Hold::BudgetReserved)),
    }
}

/// Returns the hold on the next step of `thread`, if that step is a turn and no other step is running.
pub fn find_thread_hold(thread: &Thread, global_state: &GlobalState, settings: &Settings, now: Time) -> Option<Hold> {
    let turn_request = thread.step_queue.peek_next_step().filter(|_| thread.running.is_none())?.as_turn_request()?;
    find_hold(&turn_request.agent, global_state, settings, now)
}

pub fn is_waiting_for_usage_limit(thread: &Thread, cx: &Context) -> bool {
    matches!(find_thread_hold(thread, cx.global_state, cx.settings, cx.now), Some(Hold::UsageLimit { .. }))
}

fn find_usage_limit(agent: &AgentId, global_state: &GlobalState, settings: &Settings, now: Time) -> Option<Hold> {
    let runtime = &settings.find_agent(agent.as_str())?.runtime;
    let (_, resets_at) =
        global_state.iter_usage_limits(now).find(|(limited_runtime, _)| *limited_runtime == runtime)?;
    Some(Hold::UsageLimit { runtime: runtime.clone(), resets_at })
}

pub fn is_at_usage_limit(agent: &AgentId, cx: &Context) -> bool {
    find_usage_limit(agent, cx.global_state, cx.settings, cx.now).is_some()
}

/// Returns the fallback of `agent`, if only `agent` is at a usage limit.
pub fn find_substitute<'a>(agent: &AgentId, cx: &Context<'a>) -> Option<&'a AgentId> {
    let fallback = cx.settings.find_agent(agent.as_str())?.fallback.as_ref()?;
    (is_at_usage_limit(agent, cx) && !is_at_usage_limit(fallback, cx)).then_some(fallback)
}

pub fn is_reset_time_valid(resets_at: Time, now: Time) -> bool {
    now < resets_at && resets_at - now <= MAX_USAGE_LIMIT_DURATION
}

/// Returns the earliest time at which a current hold expires.
pub fn find_next_expiry(cx: &Context) -> Option<Time> {
    let budget_expiry =
        budget::get_daily_budget(cx).filter(|budget| !budget.can_reserve()).and_then(|_| get_next_day_start(cx));
    cx.global_state.iter_usage_limits(cx.now).map(|(_, resets_at)| resets_at).chain(budget_expiry).min()
}

fn get_next_day_start(cx: &Context) -> Option<Time> {
    let next_day = cx.settings.to_local_date(cx.now).succ_opt()?;
    cx.settings.timezone.resolve_local_time(next_day.and_time(NaiveTime::MIN))
}
