//! Routes a session's updates, permission requests and tool calls to its running turn. Events between turns, such as
//! replayed history, are dropped.

use std::sync::MutexGuard;

use tokio::sync::mpsc;

use super::acp::{Listener, PermissionRequest, Update};
use crate::{
    domain::{COST_EPSILON, Usage},
    panic_safety::Mutex,
    ports::AgentEvent,
};

pub enum SessionEvent {
    Update(Update),
    Permission(Box<PermissionRequest>),
    Agent(AgentEvent),
}

#[derive(Default)]
pub struct SessionEventRouter(Mutex<State>);

#[derive(Default)]
struct State {
    turn_sender: Option<mpsc::UnboundedSender<SessionEvent>>,
    /// The part of the session's cumulative cost that has been reported.
    reported_usd: f64,
    /// The allowance with which the session was opened, less the costs reported since then.
    allowance_usd: Option<f64>,
}

impl SessionEventRouter {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn begin_turn(&self) -> mpsc::UnboundedReceiver<SessionEvent> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.lock_state().turn_sender = Some(sender);
        receiver
    }

    /// Sends `event` to the running turn. Returns false if no turn is running.
    pub fn route_event(&self, event: SessionEvent) -> bool {
        self.lock_state().turn_sender.as_ref().is_some_and(|sender| sender.send(event).is_ok())
    }

    pub fn set_reported_cost(&self, reported_usd: f64) {
        self.lock_state().reported_usd = reported_usd;
    }

    pub fn get_reported_cost(&self) -> f64 {
        self.lock_state().reported_usd
    }

    pub fn set_allowance(&self, allowance_usd: Option<f64>) {
        self.lock_state().allowance_usd = allowance_usd;
    }

    pub fn get_allowance(&self) -> Option<f64> {
        self.lock_state().allowance_usd
    }

    /// Reports the difference between `total_usd` and `reported_usd`. A total that arrives between turns is included in
    /// the next report.
    fn report_cost(&self, total_usd: f64) {
        let delta_usd = total_usd - self.lock_state().reported_usd;
        // After the total decreases, the new cost is unknown, and costs are never estimated.
        let event = if delta_usd < 0.0 {
            AgentEvent::CostTotalDecreased(total_usd)
        } else {
            AgentEvent::UsageReported(Usage { usd: Some(delta_usd), ..Usage::default() })
        };
        if delta_usd.abs() > COST_EPSILON && self.route_event(SessionEvent::Agent(event)) {
            let mut state = self.lock_state();
            state.reported_usd = total_usd;
            state.allowance_usd = state.allowance_usd.map(|allowance_usd| allowance_usd - delta_usd.max(0.0));
        }
    }
}

impl Listener for SessionEventRouter {
    fn handle_update(&self, update: Update) {
        match update {
            Update::TotalCost(total_usd) => self.report_cost(total_usd),
            update => _ = self.route_event(SessionEvent::Update(update)),
        }
    }

    fn handle_permission_request(&self, request: PermissionRequest) {
        self.route_event(SessionEvent::Permission(Box::new(request)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain_costs(receiver: &mut mpsc::UnboundedReceiver<SessionEvent>) -> Vec<f64> {
        let events = std::iter::from_fn(|| receiver.try_recv().ok());
        events
            .filter_map(|event| {
                if let SessionEvent::Agent(AgentEvent::UsageReported(usage)) = event { usage.usd } else { None }
            })
            .collect()
    }

    #[test]
    fn cumulative_costs_are_reported_as_deltas() {
        let router = SessionEventRouter::default();
        router.set_reported_cost(4.0);
        let mut first_turn = router.begin_turn();
        [4.0, 4.5, 5.5].into_iter().for_each(|total_usd| router.handle_update(Update::TotalCost(total_usd)));
        assert_eq!(drain_costs(&mut first_turn), [0.5, 1.0]);

        drop(first_turn);
        router.handle_update(Update::TotalCost(6.0));
        let mut second_turn = router.begin_turn();
        [6.5, 2.0, 2.25].into_iter().for_each(|total_usd| router.handle_update(Update::TotalCost(total_usd)));
        assert_eq!(drain_costs(&mut second_turn), [1.0, 0.25]);
    }
}
