//! Measures the disk usage of checkouts in the background, so that `status` can report it without blocking.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{EngineHandle, Stopped};
use crate::{ports::Checkouts, store::Key};

/// The delay between measurements as a multiple of the last measurement's duration, which limits the duty cycle.
const DELAY_FACTOR: u32 = 200;
/// The maximum delay as a multiple of `interval`, so that one slow measurement does not leave the value stale for
/// hours.
const MAX_DELAY_INTERVALS: u32 = 60;

/// Measures disk usage after start-up and after a thread changes, at most once per `interval`. Repeats until two results
/// are equal, because snapshots are built and directories are deleted without a change to a thread.
pub async fn track_disk_usage(
    engine: EngineHandle,
    checkouts: Arc<dyn Checkouts>,
    interval: Duration,
) -> anyhow::Result<()> {
    let (mut changes, mut stored_usage, mut delay) = (engine.subscribe_to_changes(), None, interval);
    loop {
        tokio::time::sleep(delay).await;
        changes.mark_unchanged();
        let start_time = Instant::now();
        let usage = checkouts.measure_disk_usage(&engine.get_settings()).await;
        delay = (start_time.elapsed() * DELAY_FACTOR).clamp(interval, interval * MAX_DELAY_INTERVALS);
        if stored_usage.replace(usage) == Some(usage) {
            changes.changed().await.map_err(|_| Stopped)?;
        } else {
            engine.store.set_value(&Key::disk_usage(), &usage).await?;
        }
    }
}
