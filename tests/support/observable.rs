//! Shared state that tests can wait on without sleeping.

use std::{fmt::Debug, sync::Arc, time::Duration};

use tokio::sync::watch;

/// The default timeout of every wait. Only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Observable<T>(Arc<watch::Sender<T>>);

impl<T> Clone for Observable<T> {
    fn clone(&self) -> Self {
        Observable(self.0.clone())
    }
}

impl<T: Default> Default for Observable<T> {
    fn default() -> Self {
        Observable(Arc::default())
    }
}

impl<T> Observable<T> {
    pub fn read_state<R>(&self, reader: impl FnOnce(&T) -> R) -> R {
        reader(&self.0.borrow())
    }

    pub fn update_state<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut result = None;
        self.0.send_modify(|state| result = Some(change(state)));
        result.expect("send_modify runs its closure")
    }

    /// Waits until `probe` returns `Some`. After `WAIT_TIMEOUT`, panics with `description` and the current state.
    pub async fn wait_until<R>(&self, description: &str, probe: impl FnMut(&T) -> Option<R>) -> R
    where
        T: Debug,
    {
        self.wait_with_timeout(WAIT_TIMEOUT, description, probe).await
    }

    pub async fn wait_with_timeout<R>(
        &self,
        timeout: Duration,
        description: &str,
        mut probe: impl FnMut(&T) -> Option<R>,
    ) -> R
    where
        T: Debug,
    {
        let (mut receiver, mut result) = (self.0.subscribe(), None);
        let is_ready = |state: &T| {
            result = probe(state);
            result.is_some()
        };
        let _ = tokio::time::timeout(timeout, receiver.wait_for(is_ready)).await;
        result.unwrap_or_else(|| panic!("timed out waiting for {description}:\n{:?}", *self.0.borrow()))
    }
}
