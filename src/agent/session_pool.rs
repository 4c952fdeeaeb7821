//! Keeps the open session of each (thread, agent) pair. An idle session is closed, and a process exits when its last
//! session is dropped.

use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::session::OpenSession;
use crate::{
    domain::{AgentId, ThreadId},
    panic_safety::Mutex,
};

type SessionKey = (ThreadId, AgentId);
type SharedSlot = Arc<AsyncMutex<Slot>>;

pub struct SessionPool {
    slots: Mutex<HashMap<SessionKey, SharedSlot>>,
    idle_timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Slot {
    pub session: Option<OpenSession>,
    /// The last turn failed on an outdated login, and is being retried.
    pub is_retrying_login: bool,
    /// Dropping this guard cancels the idle timer.
    idle_timer: Option<DropGuard>,
}

/// Exclusive access to a slot. The idle timer starts when the lease is dropped.
pub struct Lease {
    slot: OwnedMutexGuard<Slot>,
    key: SessionKey,
    pool: Arc<SessionPool>,
}

impl SessionPool {
    pub fn new(idle_timeout: Option<Duration>) -> Arc<Self> {
        Arc::new(SessionPool { slots: Mutex::default(), idle_timeout })
    }

    pub fn list_agents(&self, thread: ThreadId) -> Vec<AgentId> {
        self.slots.lock().keys().filter(|key| key.0 == thread).map(|key| key.1.clone()).collect()
    }

    /// A locked slot is being closed, because a thread runs one job at a time.
    pub fn get_open_allowance(&self, thread: ThreadId, agent: &AgentId) -> Option<f64> {
        self.slots.lock().get(&(thread, agent.clone()))?.try_lock().ok()?.session.as_ref()?.get_allowance()
    }

    pub async fn acquire_lease(self: &Arc<Self>, thread: ThreadId, agent: AgentId) -> Lease {
        let key = (thread, agent);
        let mut slot = self.lock_slot(&key).await;
        slot.idle_timer = None;
        Lease { slot, key, pool: self.clone() }
    }

    /// Closes and drops the sessions of `thread` for which `is_selected` returns true.
    pub async fn evict_sessions(&self, thread: ThreadId, is_selected: impl Fn(&OpenSession) -> bool) {
        join_all(self.list_agents(thread).into_iter().map(|agent| async {
            let key = (thread, agent);
            let slot = self.lock_slot(&key).await;
            if slot.session.as_ref().is_none_or(&is_selected) {
                self.evict_session(&key, slot).await;
            }
        }))
        .await;
    }

    async fn lock_slot(&self, key: &SessionKey) -> OwnedMutexGuard<Slot> {
        let slot = self.slots.lock().entry(key.clone()).or_default().clone();
        slot.lock_owned().await
    }

    /// A task's process serves only this session, so `slot` stays locked until that process has exited.
    async fn evict_session(&self, key: &SessionKey, mut slot: OwnedMutexGuard<Slot>) {
        slot.idle_timer = None;
        if let Some(mut session) = slot.session.take() {
            session.close().await;
            if session.working_directory.target.is_task {
                session.process.terminate().await;
            }
        }
        let mut slots = self.slots.lock();
        // The map and `slot` own two references. Any other belongs to a task that is waiting for the slot.
        if Arc::strong_count(OwnedMutexGuard::mutex(&slot)) == 2 {
            slots.remove(key);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(idle_timeout) = self.pool.idle_timeout else { return };
        let cancellation = CancellationToken::new();
        self.slot.idle_timer = Some(cancellation.clone().drop_guard());
        let (pool, key, slot) =
            (self.pool.clone(), self.key.clone(), Arc::downgrade(OwnedMutexGuard::mutex(&self.slot)));
        tokio::spawn(async move {
            let idle_timer = async {
                tokio::time::sleep(idle_timeout).await;
                Some(slot.upgrade()?.lock_owned().await)
            };
            if let Some(Some(slot)) =
                cancellation.run_until_cancelled(idle_timer).await.filter(|_| !cancellation.is_cancelled())
            {
                Box::pin(pool.evict_session(&key, slot)).await;
            }
        });
    }
}

impl Deref for Lease {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        &self.slot
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Slot {
        &mut self.slot
    }
}
