//! Tracks the watermark: the time, on Slack's clock, up to which every message has been received.
//!
//! The watermark is saved periodically, not per message. A stale watermark only causes duplicate deliveries.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use chrono::{TimeDelta, Utc};
use tokio::sync::Notify;
use tracing::warn;

use crate::{
    domain::{ChannelId, MessageId, Time},
    panic_safety::Mutex,
    store::{self, StoredValue, TimeCursor},
};

const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Maximum reordering between events of different channels.
const REORDER_MARGIN: TimeDelta = TimeDelta::seconds(10);
const MAX_BACKFILL_AGE: TimeDelta = TimeDelta::days(7);

pub struct Cursor {
    stored_value: StoredValue<TimeCursor>,
    first_start: Time,
    watermarks: Mutex<Watermarks>,
    changed: Notify,
}

struct Watermarks {
    /// Time of the newest message seen.
    latest_message_time: Time,
    /// Number of unfinished messages and backfills at each time. The watermark cannot pass the earliest one.
    pending_counts: BTreeMap<Time, usize>,
    /// Per-thread watermarks ahead of the global one, so that an interrupted backfill keeps its progress.
    threads: BTreeMap<String, Time>,
    saved_watermark: Time,
}

impl Watermarks {
    fn compute_watermark(&self) -> Time {
        self.pending_counts
            .keys()
            .next()
            .map_or(self.latest_message_time, |earliest_pending| self.latest_message_time.min(*earliest_pending))
    }
}

impl Cursor {
    pub async fn load(stored_value: StoredValue<TimeCursor>) -> store::Result<Cursor> {
        let now = Utc::now();
        let TimeCursor { first_start, watermark, threads } = match stored_value.load().await? {
            Some(stored_cursor) => stored_cursor,
            None => {
                let initial_cursor = TimeCursor { first_start: now, watermark: now, threads: BTreeMap::new() };
                stored_value.save(&initial_cursor).await?;
                initial_cursor
            }
        };
        let watermarks = Mutex::new(Watermarks {
            latest_message_time: watermark,
            pending_counts: BTreeMap::new(),
            threads,
            saved_watermark: watermark,
        });
        Ok(Cursor { stored_value, first_start, watermarks, changed: Notify::new() })
    }

    pub fn get_watermark(&self) -> Time {
        self.watermarks.lock().compute_watermark()
    }

    /// Returns the time after which messages may have been missed.
    pub fn get_backfill_start(&self) -> Time {
        (self.get_watermark() - REORDER_MARGIN).max(self.first_start).max(Utc::now() - MAX_BACKFILL_AGE)
    }

    /// Prevents the watermark from passing `time` until the matching `remove_pending` call.
    pub fn add_pending(&self, time: Time) {
        *self.watermarks.lock().pending_counts.entry(time).or_default() += 1;
    }

    pub fn remove_pending(&self, time: Time) {
        let mut watermarks = self.watermarks.lock();
        if let Some(count) = watermarks.pending_counts.remove(&time).filter(|count| *count > 1) {
            watermarks.pending_counts.insert(time, count - 1);
        }
        drop(watermarks);
        self.record_message_time(time);
    }

    pub fn record_message_time(&self, time: Time) {
        let mut watermarks = self.watermarks.lock();
        watermarks.latest_message_time = watermarks.latest_message_time.max(time);
        self.changed.notify_one();
    }

    pub fn get_thread_watermark(&self, channel: &ChannelId, root: &MessageId) -> Option<Time> {
        self.watermarks.lock().threads.get(&format!("{channel}/{root}")).copied()
    }

    /// Records that all of the thread's messages between the backfill start and `thread_watermark` have been received.
    pub async fn save_thread_watermark(&self, channel: &ChannelId, root: &MessageId, thread_watermark: Time) {
        self.watermarks.lock().threads.insert(format!("{channel}/{root}"), thread_watermark);
        self.write_to_store().await;
    }

    pub async fn save_periodically(&self) -> Infallible {
        loop {
            self.changed.notified().await;
            tokio::time::sleep(SAVE_INTERVAL).await;
            self.save_if_advanced().await;
        }
    }

    pub async fn save_if_advanced(&self) {
        let watermark = self.get_watermark();
        if watermark > self.watermarks.lock().saved_watermark {
            self.write_to_store().await;
        }
    }

    async fn write_to_store(&self) {
        let (watermark, backfill_start) = (self.get_watermark(), self.get_backfill_start());
        self.watermarks.lock().threads.retain(|_, thread_watermark| *thread_watermark > backfill_start);
        let stored_cursor =
            TimeCursor { first_start: self.first_start, watermark, threads: self.watermarks.lock().threads.clone() };
        match self.stored_value.save(&stored_cursor).await {
            Ok(()) => self.watermarks.lock().saved_watermark = watermark,
            Err(error) => warn!("cannot save the Slack message cursor: {error}"),
        }
    }
}
