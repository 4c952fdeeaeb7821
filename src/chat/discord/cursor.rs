//! The stored state that the next gateway session needs to backfill missed messages.
//!
//! Message ids increase with time across all of Discord, so one id is the cursor for every channel. The cursor lags by
//! a few seconds, which reduces writes. Reading a message twice is harmless.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use chrono::Utc;
use futures_util::future::BoxFuture;

use super::model::{self, ChannelId, GuildId, MessageId};
use crate::{
    domain,
    orchestrator::{Stopped, WorkspaceHandle},
    store::{self, Result},
};

/// An upper bound on how far the events of different channels can be reordered.
const REORDER_WINDOW: Duration = Duration::from_secs(5);

pub struct Cursor {
    handle: WorkspaceHandle,
    /// Every message up to this id is stored or predates the first start.
    pub position: MessageId,
    pub backfill_channels: BackfillChannels,
    /// The home guild, for sessions in which some guilds are unavailable.
    pub home_guild: Option<GuildId>,
    newest_message: MessageId,
    /// The next `position` and when it was chosen. It is stored after `REORDER_WINDOW` has elapsed.
    pending_position: Option<(MessageId, Instant)>,
    last_commit: Option<BoxFuture<'static, std::result::Result<(), Stopped>>>,
}

/// The stored [`store::BackfillChannels`], with Discord's id type.
pub struct BackfillChannels {
    pub direct_channels: BTreeSet<ChannelId>,
    pub thread_parents: BTreeSet<ChannelId>,
}

impl Cursor {
    pub async fn load(handle: WorkspaceHandle) -> Result<Cursor> {
        let stored_position = handle.open_id_cursor().load().await?.and_then(|id| id.0.parse().ok());
        let position = stored_position.unwrap_or_else(|| model::compute_min_id(Utc::now()));
        if stored_position.is_none() {
            handle.open_id_cursor().save(&domain::MessageId::new(position)).await?;
        }
        let stored_channels = handle.open_backfill_channels().load().await?.unwrap_or_default();
        let parse_ids = |ids: BTreeSet<domain::ChannelId>| ids.iter().filter_map(|id| id.0.parse().ok()).collect();
        let backfill_channels = BackfillChannels {
            direct_channels: parse_ids(stored_channels.direct_channels),
            thread_parents: parse_ids(stored_channels.thread_parents),
        };
        let home_guild = handle.open_home_server().load().await?.and_then(|id| id.parse().ok());
        Ok(Cursor {
            handle,
            position,
            backfill_channels,
            home_guild,
            newest_message: position,
            pending_position: None,
            last_commit: None,
        })
    }

    pub fn record_message_id(&mut self, message_id: MessageId) {
        self.newest_message = self.newest_message.max(message_id);
    }

    /// Records the commit of the most recently submitted message. Commits complete in order, so only the last one is
    /// kept.
    pub fn set_last_commit(&mut self, commit: BoxFuture<'static, std::result::Result<(), Stopped>>) {
        self.last_commit = Some(commit);
    }

    /// Call this when messages may be missing: the connection is down, or a channel has not been backfilled yet.
    pub fn discard_pending_position(&mut self) {
        self.pending_position = None;
    }

    /// Stores `pending_position` once it is old enough, and chooses the next one. Requires that the connection has just
    /// delivered a frame, and that every received message has been submitted.
    pub async fn advance_position(&mut self) -> Result<()> {
        if let Some((position, _)) = self.pending_position.take_if(|(_, since)| since.elapsed() >= REORDER_WINDOW) {
            if let Some(commit) = self.last_commit.take()
                && commit.await.is_err()
            {
                // The engine is stopping. Keep the error, so that no later position is stored either.
                self.last_commit = Some(Box::pin(async { Err(Stopped) }));
                return Ok(());
            }
            self.handle.open_id_cursor().save(&domain::MessageId::new(position)).await?;
            self.position = position;
            tracing::debug!("advanced the Discord cursor to {position}");
        }
        if self.pending_position.is_none() && self.newest_message > self.position {
            self.pending_position = Some((self.newest_message, Instant::now()));
        }
        Ok(())
    }

    pub async fn save_home_guild(&mut self, home_guild: GuildId) -> Result<()> {
        self.home_guild = Some(home_guild);
        self.handle.open_home_server().save(&home_guild.to_string()).await
    }

    pub async fn save_backfill_channels(&mut self) -> Result<()> {
        let convert_ids = |ids: &BTreeSet<ChannelId>| ids.iter().map(domain::ChannelId::new).collect();
        let stored_channels = store::BackfillChannels {
            direct_channels: convert_ids(&self.backfill_channels.direct_channels),
            thread_parents: convert_ids(&self.backfill_channels.thread_parents),
        };
        self.handle.open_backfill_channels().save(&stored_channels).await
    }
}
