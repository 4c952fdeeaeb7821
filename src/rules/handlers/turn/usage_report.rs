//! Handles a turn's requests for budget, and the usage that its agent reports.

use crate::domain::{Signal, Thread, Usage};
use crate::rules::{
    Context,
    operations::{input_request, reservation, usage},
};

pub fn handle_grant_request(open_allowance_usd: Option<f64>, thread: &mut Thread, cx: &mut Context) {
    // An agent stops at its allowance without waiting for a pending tool call.
    input_request::close_permission_requests(
        "The session was reopened. The agent will ask again if it has to.",
        thread,
    );
    if let Some(grant) = reservation::grant_turn(open_allowance_usd, thread, cx) {
        cx.push_signal(Signal::Grant(thread.id, grant));
    }
}

/// Records `usage` and cancels the job if no budget remains for it. Some agents report usage only at the end of a turn,
/// so whether the turn was interrupted is determined from its result.
pub fn handle_usage_report(usage: Usage, thread: &mut Thread, cx: &mut Context) {
    let (Some(agent), Some(job_id)) = (thread.get_running_agent(), thread.running.as_ref().map(|running| running.job))
    else {
        return;
    };
    usage::record_usage(usage, &agent, job_id, thread, cx);
    if usage.usd.is_some_and(|cost_usd| !reservation::charge_reservation(cost_usd, thread, cx)) {
        cx.push_signal(Signal::Stop(thread.id));
    }
}

/// Sets the baseline for the session's next cumulative cost report to `total_usd`. Recorded costs do not change.
pub fn handle_cost_total_decrease(total_usd: f64, thread: &mut Thread) {
    if let Some(session) = thread.get_running_agent().and_then(|agent| thread.sessions.get_mut(&agent)) {
        session.usd = total_usd;
    }
}
