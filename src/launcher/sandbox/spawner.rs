//! A dedicated thread that spawns sandboxes.
//!
//! A sandbox is killed when the thread that spawned it exits, and inherits that thread's Landlock rules.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::mpsc,
    thread,
};

use tokio::{runtime::Handle, sync::oneshot};

pub struct Spawner {
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    pub blocks_abstract_sockets: bool,
}

impl Spawner {
    pub async fn start() -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let runtime = Handle::current();
        thread::Builder::new().name("sandbox".to_owned()).spawn(move || {
            let _runtime_guard = runtime.enter();
            queue.into_iter().for_each(|job| job());
        })?;
        Ok(Spawner { jobs, blocks_abstract_sockets: false })
    }

    /// Starts a spawner whose sandboxes cannot connect to this machine's abstract sockets. They must add no Landlock rules
    /// for files, because this thread's ruleset would then deny every rename between directories.
    pub async fn start_with_scope() -> io::Result<Self> {
        let mut spawner = Spawner::start().await?;
        spawner.blocks_abstract_sockets = spawner.run_job(block_abstract_sockets).await;
        Ok(spawner)
    }

    /// Runs `job` on the spawner thread. If this future is dropped first, the result is discarded.
    pub async fn run_job<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, receiver) = oneshot::channel();
        // A panic is resumed in the caller, because the exit of the spawner thread would kill every sandbox.
        let _ = self.jobs.send(Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(job))))));
        receiver.await.expect("the spawner thread runs every job").unwrap_or_else(|payload| resume_unwind(payload))
    }
}

/// Blocks connections to abstract Unix sockets, and returns whether that succeeded. X11 and some D-Bus sockets have no
/// file to hide and are reachable with `network = "open"`. Requires Linux 6.12.
#[cfg(target_os = "linux")]
fn block_abstract_sockets() -> bool {
    use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::AbstractUnixSocket);
    rules.and_then(Ruleset::create).and_then(|rules| rules.restrict_self()).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn block_abstract_sockets() -> bool {
    false
}
