//! The pool of pods in use. A pod with no lease is deleted after an idle timeout.

use std::{collections::HashMap, ops::Deref, sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::info;

use super::{Cluster, pod::ManagedPod};
use crate::panic_safety::Mutex;

/// Longer than the gaps between a task's steps, and between the retries of a waiting step.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

pub struct PodPool {
    cluster: Arc<Cluster>,
    /// How long a ready pod is kept with no lease.
    idle_timeout: Duration,
    pods: Mutex<HashMap<String, Arc<ManagedPod>>>,
}

/// Prevents a pod from being deleted as idle.
pub struct PodLease(Arc<ManagedPod>);

impl PodPool {
    pub fn new(cluster: Arc<Cluster>, idle_timeout: Duration) -> Arc<Self> {
        Arc::new(PodPool { cluster, idle_timeout, pods: Mutex::default() })
    }

    pub fn acquire_lease(self: &Arc<Self>, name: String, is_persistent: bool) -> PodLease {
        let mut pods = self.pods.lock();
        let pod = pods.entry(name).or_insert_with_key(|name| {
            let pod = Arc::new(ManagedPod::new(name.clone(), is_persistent, self.cluster.clone()));
            tokio::spawn(self.clone().delete_when_idle(pod.clone()));
            pod
        });
        pod.state.send_modify(|state| state.lease_count += 1);
        PodLease(pod.clone())
    }

    async fn delete_when_idle(self: Arc<Self>, pod: Arc<ManagedPod>) {
        let mut state = pod.state.subscribe();
        loop {
            let is_ready = state.wait_for(|state| state.lease_count == 0).await.is_ok_and(|state| state.is_ready);
            if timeout(if is_ready { self.idle_timeout } else { IDLE_TIMEOUT }, state.changed()).await.is_ok() {
                continue;
            }
            let _lifecycle_guard = pod.lifecycle_lock.lock().await;
            if state.borrow().lease_count > 0 || pod.delete_pod().await.is_err() {
                continue;
            }
            if is_ready {
                info!(pod = pod.name, "idle pod removed");
            }
            let mut pods = self.pods.lock();
            if state.borrow().lease_count == 0 {
                pods.remove(&pod.name);
                return;
            }
        }
    }
}

impl PodLease {
    pub fn clone_pod(&self) -> Arc<ManagedPod> {
        self.0.clone()
    }
}

impl Deref for PodLease {
    type Target = ManagedPod;

    fn deref(&self) -> &ManagedPod {
        &self.0
    }
}

impl Drop for PodLease {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.lease_count -= 1);
    }
}
