//! Caches bot identities, user names and channels, so that event handling does not wait for repeated lookups.

use std::{
    collections::HashMap,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use serde::Deserialize;
use tokio::{sync::OnceCell, time::Instant};

use super::{
    Slack,
    error::{ApiError, ApiResult},
    identity::Identity,
    model::{Conversation, Page, Profile},
    rate_limit::RateLimitKey,
};
use crate::{
    domain::{Channel, ChannelId, ChannelKind, User, UserId},
    panic_safety::Mutex,
};

/// After this timeout, the user id is used as the name.
const NAME_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CACHED_NAMES: usize = 10_000;

#[derive(Default)]
pub struct Cache {
    pub identity: OnceCell<Identity>,
    user_names: Mutex<HashMap<UserId, Arc<OnceCell<String>>>>,
    channels: Mutex<HashMap<ChannelId, Channel>>,
}

impl Cache {
    fn lock_user_names(&self) -> MutexGuard<'_, HashMap<UserId, Arc<OnceCell<String>>>> {
        let mut names = self.user_names.lock();
        if names.len() > MAX_CACHED_NAMES {
            names.clear();
        }
        names
    }

    pub fn lock_channels(&self) -> MutexGuard<'_, HashMap<ChannelId, Channel>> {
        self.channels.lock()
    }

    pub fn insert_user_name(&self, user: &UserId, name: &str) {
        self.lock_user_names().insert(user.clone(), Arc::new(OnceCell::from(name.to_owned())));
    }
}

impl Slack {
    pub(super) async fn get_user_name(&self, user: &UserId) -> String {
        let cache_entry = self.cache.lock_user_names().entry(user.clone()).or_default().clone();
        let name = cache_entry.get_or_try_init(|| Box::pin(self.fetch_user_name(user)));
        match tokio::time::timeout(NAME_LOOKUP_TIMEOUT, name).await {
            Ok(Ok(name)) => name.clone(),
            Ok(Err(_)) | Err(_) => user.to_string(),
        }
    }

    async fn fetch_user_name(&self, user: &UserId) -> ApiResult<String> {
        #[derive(Deserialize)]
        struct UserInfoResponse {
            user: SlackUser,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct SlackUser {
            name: Option<String>,
            profile: Profile,
        }
        if self.bot.rate_limiter.is_throttled(&RateLimitKey::Method("users.info"), Instant::now()) {
            return Err(ApiError::from_transient_message("users.info is rate-limited"));
        }
        match self.bot.call_method("users.info", &[("user", user.as_str())]).await {
            Ok(UserInfoResponse { user: slack_user }) => Ok(slack_user
                .profile
                .get_display_name()
                .or(slack_user.name.as_deref())
                .unwrap_or(user.as_str())
                .to_owned()),
            Err(ApiError::Rejected { .. }) => Ok(user.to_string()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn resolve_user(&self, user: &UserId) -> User {
        User {
            id: user.clone(),
            name: self.get_user_name(user).await,
            roles: Vec::new(),
            is_owner: self.owners.contains(user),
        }
    }

    /// Returns the channel from the cache or from `conversations.info`. If Slack rejects the lookup, the channel is
    /// treated as private.
    pub(super) async fn get_channel(&self, id: &ChannelId) -> ApiResult<Channel> {
        #[derive(Deserialize)]
        struct ChannelInfoResponse {
            channel: Conversation,
        }
        let create_unnamed_channel = |kind| Channel { id: id.clone(), name: String::new(), kind };
        if is_direct_channel(id) {
            return Ok(create_unnamed_channel(ChannelKind::Direct));
        }
        if let Some(cached_channel) = self.cache.lock_channels().get(id) {
            return Ok(cached_channel.clone());
        }
        match Box::pin(self.bot.call_method("conversations.info", &[("channel", id.as_str())])).await {
            Ok(ChannelInfoResponse { channel }) => {
                let channel = Channel::from(channel);
                self.cache.lock_channels().insert(id.clone(), channel.clone());
                Ok(channel)
            }
            Err(ApiError::Rejected { .. }) => Ok(create_unnamed_channel(ChannelKind::Private)),
            Err(error) => Err(error),
        }
    }

    /// Fetches the channels and DMs that the bot is a member of, and replaces the cached channels.
    pub(super) async fn fetch_joined_channels(&self) -> ApiResult<Vec<Channel>> {
        let identity = self.get_identity().await?;
        let kinds = [("channels:read", "public_channel"), ("groups:read", "private_channel"), ("im:read", "im")];
        let kinds: Vec<_> =
            kinds.iter().filter(|(scope, _)| !identity.is_missing_scope(scope)).map(|(_, kind)| *kind).collect();
        let mut channels = Vec::new();
        let form = [("types", &*kinds.join(",")), ("exclude_archived", "true")];
        let visit_page = |page: Page| {
            channels.extend(page.channels.into_iter().map(Channel::from));
            true
        };
        self.bot.fetch_pages("users.conversations", &form, visit_page).await?;
        *self.cache.lock_channels() = channels.iter().map(|channel| (channel.id.clone(), channel.clone())).collect();
        Ok(channels)
    }
}

pub fn is_direct_channel(channel: &ChannelId) -> bool {
    channel.as_str().starts_with('D')
}
