//! Reserves shares of the daily budget for running turns, so that they cannot together be granted more than remains.

use super::deferral;
use crate::domain::{COST_EPSILON, Thread, TurnGrant};
use crate::rules::{
    Context,
    policy::{budget, hold},
};

/// Replaces the reservation of the running turn with a new share. Returns `None` if the turn must not start or continue.
pub fn grant_turn(open_allowance_usd: Option<f64>, thread: &Thread, cx: &mut Context) -> Option<TurnGrant> {
    release_reservation(thread, cx);
    let agent = thread.get_running_agent()?;
    if budget::is_thread_budget_spent(thread, cx)
        || hold::find_hold(&agent, cx.global_state, cx.settings, cx.now).is_some()
    {
        return None;
    }
    let share_usd = budget::compute_share(open_allowance_usd, thread, cx);
    cx.global_state.reservations.extend(share_usd.map(|share_usd| (thread.id, share_usd)));
    Some(TurnGrant {
        allowance_usd: share_usd.or(budget::get_remaining_thread_budget(thread, cx)),
        session_usd: thread.sessions.get(&agent).map_or(0.0, |session| session.usd),
    })
}

/// Deducts the recorded `cost_usd` from the reservation of the running turn, and renews a reservation that is used up.
/// Returns false if the turn must stop.
pub fn charge_reservation(cost_usd: f64, thread: &Thread, cx: &mut Context) -> bool {
    if let Some(reserved_usd) = cx.global_state.reservations.get_mut(&thread.id) {
        *reserved_usd = (*reserved_usd - cost_usd).max(0.0);
        if *reserved_usd <= COST_EPSILON {
            return grant_turn(None, thread, cx).is_some();
        }
    }
    !budget::is_cost_limit_reached(thread, cx)
}

pub fn release_reservation(thread: &Thread, cx: &mut Context) {
    let was_fully_reserved = budget::get_daily_budget(cx).is_some_and(|budget| !budget.can_reserve());
    if cx.global_state.reservations.remove(&thread.id).is_some() && was_fully_reserved {
        deferral::reevaluate_deferred_threads(cx);
    }
}
