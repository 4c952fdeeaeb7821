//! Limits how many checks run at once.

use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

use super::project_clone::ProjectClone;
use crate::{
    domain::CheckoutPhase,
    ports::{CommandControl, RepoResult},
};

pub struct CheckSlots {
    /// Has `concurrent_checks` permits.
    semaphore: Semaphore,
    /// Held by a check that can reach this machine's ports, on which it would interfere with another such check.
    host_network_lock: Mutex<()>,
}

pub struct CheckSlot<'a> {
    _permit: SemaphorePermit<'a>,
    _host_network_guard: Option<MutexGuard<'a, ()>>,
}

impl CheckSlots {
    pub fn new(concurrent_checks: usize) -> Self {
        CheckSlots { semaphore: Semaphore::new(concurrent_checks), host_network_lock: Mutex::default() }
    }

    /// Waits until a check can run in `clone`. Slots are granted in the order of the calls.
    pub async fn acquire_slot(&self, clone: &ProjectClone<'_>, control: &CommandControl) -> RepoResult<CheckSlot<'_>> {
        control.report_phase(CheckoutPhase::WaitingForCheckSlot);
        let acquire = async {
            let _host_network_guard =
                if clone.can_reach_host_ports() { Some(self.host_network_lock.lock().await) } else { None };
            let _permit = self.semaphore.acquire().await.expect("the semaphore is never closed");
            Ok(CheckSlot { _permit, _host_network_guard })
        };
        control.run_until_cancelled(acquire).await
    }
}
