//! Records cost and working time, and extends budgets.

use super::deferral;
use crate::domain::{AgentId, JobId, PauseReason, Thread, Usage, UsageRow};
use crate::rules::{Context, policy::budget};

pub fn record_usage(usage: Usage, agent: &AgentId, job_id: JobId, thread: &mut Thread, cx: &mut Context) {
    thread.total_usage += usage;
    thread.last_turn_usage += usage;
    if let Some(usd) = usage.usd {
        cx.global_state.daily_cost = budget::get_daily_cost(cx);
        cx.global_state.daily_cost.usd += usd;
        thread.sessions.entry(agent.clone()).and_modify(|session| session.usd += usd);
    }
    cx.decision
        .usage
        .push((job_id, UsageRow { day: cx.settings.to_local_date(cx.now).to_string(), agent: agent.clone(), usage }));
}

/// Grants one more full budget, from the current cost, for the limit in `pause_reason`. Any other exceeded limit causes
/// its own pause.
pub fn extend_cost_budget(pause_reason: &PauseReason, thread: &mut Thread, cx: &mut Context) {
    match pause_reason {
        PauseReason::CostLimit { daily: false } if budget::is_thread_budget_spent(thread, cx) => {
            thread.budget_extension.usd = thread.total_usage.usd
        }
        PauseReason::CostLimit { daily: true } if budget::is_daily_budget_spent(cx) => {
            cx.global_state.daily_cost.extension_usd = cx.global_state.daily_cost.usd;
            deferral::reevaluate_deferred_threads(cx);
        }
        _ => {}
    }
}

pub fn extend_time_budget(thread: &mut Thread, cx: &Context) {
    if budget::get_remaining_time(thread, cx).is_some_and(|remaining| remaining.is_zero()) {
        thread.budget_extension.seconds = thread.total_usage.seconds;
    }
}
