//! Confines a panic to the operation that caused it: panics as errors, and locks that are never poisoned.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::{self, MutexGuard, PoisonError, RwLockReadGuard, RwLockWriteGuard},
};

use futures_util::FutureExt;

/// A caught panic. The panic hook has already logged it with its source location.
#[derive(Debug, thiserror::Error)]
#[error("an internal error in threadcrew ({message}); please report it with the log")]
pub struct Panic {
    message: String,
}

impl Panic {
    fn from_payload(payload: Box<dyn Any + Send>) -> Self {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Panic { message: message.unwrap_or("panic without a message").to_owned() }
    }
}

/// Runs `future`, and returns an error if it panics.
pub fn catch_panic<F: Future>(future: F) -> impl Future<Output = Result<F::Output, Panic>> {
    AssertUnwindSafe(future).catch_unwind().map(|result| result.map_err(Panic::from_payload))
}

/// A [`std::sync::Mutex`] that stays usable after a holder panics. A critical section must leave the value valid at
/// every point where it can panic.
#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Mutex(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A [`std::sync::RwLock`] that stays usable after a holder panics, like [`Mutex`].
#[derive(Default)]
pub struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn locks_are_usable_after_a_holder_panics() {
        let (mutex, rw_lock) = (Mutex::new(1), RwLock::<u32>::default());
        let result = catch_panic(async {
            let guards = (mutex.lock(), rw_lock.write());
            assert!(*guards.0 == 2, "the value is {}", guards.0);
        });
        assert_eq!(result.await.unwrap_err().message, "the value is 1");
        assert_eq!((*mutex.lock(), *rw_lock.read()), (1, 0));
    }
}
