//! A cache of the guilds, roles, channels and threads received from the gateway.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::{Instant, timeout_at};
use twilight_http::routing::Route;
use twilight_model::channel::{ChannelType, permission_overwrite::PermissionOverwrite};

use super::{
    Discord,
    error::DiscordError,
    get_workspace_id,
    model::{self, ChannelId, GuildId, Role, RoleId},
    permissions::PermissionSubject,
};
use crate::domain::{self, ChannelKind, ChannelName, ChatContext, MessageId, Time};

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Cache {
    guilds: HashMap<GuildId, Guild>,
    channels: HashMap<ChannelId, Channel>,
    threads: HashMap<ChannelId, Thread>,
    /// Guilds whose data has not been received in this session. `None` until the first session starts.
    pending_guilds: Option<HashSet<GuildId>>,
    session_started_at: Option<Instant>,
    /// The home guild as of the last time that all guilds were loaded.
    pub last_home_guild: Option<GuildId>,
}

struct Guild {
    joined_at: Option<Time>,
    roles: Vec<Role>,
}

struct Channel {
    /// `None` for a DM.
    guild: Option<GuildId>,
    kind: ChannelType,
    name: String,
    overwrites: Vec<PermissionOverwrite>,
}

struct Thread {
    parent: ChannelId,
    private: bool,
}

/// The guild and chat context of a Discord channel or thread.
pub struct Location {
    pub guild: Option<GuildId>,
    pub context: ChatContext,
}

impl Cache {
    pub fn start_session(&mut self, guilds: HashSet<GuildId>) {
        let removed_guilds: Vec<_> = self.guilds.keys().filter(|guild| !guilds.contains(guild)).copied().collect();
        removed_guilds.into_iter().for_each(|guild| self.remove_guild(guild));
        self.pending_guilds = Some(guilds);
        self.session_started_at = Some(Instant::now());
    }

    pub fn is_loaded(&self) -> bool {
        self.pending_guilds.as_ref().is_some_and(HashSet::is_empty)
    }

    pub fn is_guild_loaded_for(&self, channel: Option<ChannelId>) -> bool {
        let guild = channel.and_then(|channel| self.get_location(channel)?.guild);
        guild.zip(self.pending_guilds.as_ref()).is_some_and(|(guild, pending_guilds)| !pending_guilds.contains(&guild))
    }

    pub fn insert_guild(&mut self, guild: model::Guild) {
        if guild.unavailable {
            self.pending_guilds.get_or_insert_default().insert(guild.id);
            return;
        }
        self.remove_guild(guild.id);
        self.guilds.insert(guild.id, Guild { joined_at: guild.joined_at, roles: guild.roles });
        for channel in guild.channels.into_iter().chain(guild.threads) {
            self.insert_channel(model::Channel { guild_id: Some(guild.id), ..channel });
        }
    }

    pub fn remove_guild(&mut self, guild: GuildId) {
        self.pending_guilds.get_or_insert_default().remove(&guild);
        self.guilds.remove(&guild);
        self.channels.retain(|_, channel| channel.guild != Some(guild));
        self.threads.retain(|_, thread| self.channels.contains_key(&thread.parent));
    }

    pub fn insert_channel(&mut self, channel: model::Channel) {
        let model::Channel { id, kind, guild_id: guild, permission_overwrites: overwrites, .. } = channel;
        if let Some(parent) = channel.parent_id.filter(|_| kind.is_thread()) {
            self.threads.insert(id, Thread { parent, private: kind == ChannelType::PrivateThread });
        } else {
            self.channels.insert(id, Channel { guild, kind, name: channel.name.unwrap_or_default(), overwrites });
        }
    }

    pub fn insert_direct_channel(&mut self, id: ChannelId) {
        let direct_channel =
            Channel { guild: None, kind: ChannelType::Private, name: String::new(), overwrites: Vec::new() };
        self.channels.entry(id).or_insert(direct_channel);
    }

    pub fn remove_channel(&mut self, id: ChannelId) {
        self.channels.remove(&id);
        self.threads.remove(&id);
    }

    /// Inserts or replaces the role `id`, or deletes it if `role` is `None`.
    pub fn set_role(&mut self, guild: GuildId, id: RoleId, role: Option<Role>) {
        if let Some(guild) = self.guilds.get_mut(&guild) {
            guild.roles.retain(|role| role.id != id);
            guild.roles.extend(role);
        }
    }

    pub fn get_roles(&self, guild: Option<GuildId>) -> &[Role] {
        guild.and_then(|guild| self.guilds.get(&guild)).map_or(&[], |guild| &guild.roles)
    }

    /// Returns the guild that the bot joined first. Later guilds are untrusted, because anyone can add a public bot to
    /// one.
    pub fn get_home_guild(&self) -> Option<GuildId> {
        if !self.is_loaded() {
            return self.last_home_guild;
        }
        self.guilds.iter().min_by_key(|(id, guild)| (guild.joined_at, **id)).map(|(id, _)| *id)
    }

    pub fn get_channel_name(&self, id: ChannelId) -> Option<&str> {
        self.channels.get(&id).map(|channel| channel.name.as_str())
    }

    pub fn get_thread_parent(&self, thread: ChannelId) -> Option<ChannelId> {
        self.threads.get(&thread).map(|thread| thread.parent)
    }

    pub fn get_location(&self, id: ChannelId) -> Option<Location> {
        let thread = self.threads.get(&id);
        let channel_id = thread.map_or(id, |thread| thread.parent);
        let cached = self.channels.get(&channel_id)?;
        let mut channel = self.to_domain_channel(channel_id, cached);
        if thread.is_some_and(|thread| thread.private) {
            // A private thread is treated as its own channel, so that messages for its top level are not posted in the
            // parent, where other users can read them.
            channel = domain::Channel { id: domain::ChannelId::new(id), kind: ChannelKind::Private, ..channel };
        }
        let context =
            ChatContext { workspace: get_workspace_id(), channel, thread: thread.map(|_| MessageId::new(id)) };
        Some(Location { guild: cached.guild, context })
    }

    /// Finds the text channel `name` in the guild of `context_channel`, or else in the home guild. A channel id matches
    /// in any guild.
    pub fn find_channel(&self, name: &ChannelName, context_channel: Option<ChannelId>) -> Option<domain::Channel> {
        let guild_in_scope = context_channel
            .and_then(|guild_in_scope| self.get_location(guild_in_scope)?.guild)
            .or(self.get_home_guild());
        let candidates = self.channels.iter().filter_map(|(id, channel)| {
            let is_text_channel = matches!(channel.kind, ChannelType::GuildText | ChannelType::GuildAnnouncement);
            let (domain_channel, guild) = (self.to_domain_channel(*id, channel), channel.guild?);
            let is_in_scope = guild_in_scope == Some(guild) || domain_channel.id.as_str() == name.as_str();
            (is_text_channel && is_in_scope && name.matches_channel(&domain_channel)).then_some((*id, domain_channel))
        });
        candidates.min_by_key(|(id, _)| *id).map(|(_, channel)| channel)
    }

    pub fn list_channels(&self) -> Vec<domain::Channel> {
        self.channels.iter().map(|(id, channel)| self.to_domain_channel(*id, channel)).collect()
    }

    fn to_domain_channel(&self, id: ChannelId, channel: &Channel) -> domain::Channel {
        let everyone =
            |guild| PermissionSubject { guild, guild_roles: self.get_roles(Some(guild)), user: None, roles: &[] };
        let kind = match channel.guild {
            None => ChannelKind::Direct,
            Some(guild) if everyone(guild).can_view(&channel.overwrites) => ChannelKind::Public,
            Some(_) => ChannelKind::Private,
        };
        domain::Channel { id: domain::ChannelId::new(id), name: channel.name.clone(), kind }
    }
}

impl Discord {
    /// Returns the location of `id`, fetching it over REST on a cache miss, such as for an archived thread or before
    /// the gateway is connected.
    pub(super) async fn resolve_location(&self, id: ChannelId) -> Result<Location, DiscordError> {
        let mut uncached_id = id;
        // At most two fetches: the thread, then its parent.
        for _ in 0..2 {
            if let Some(location) = self.cache.borrow().get_location(id) {
                return Ok(location);
            }
            let channel = self.shared_bot.get_json(Route::GetChannel { channel_id: uncached_id.get() }).await?;
            self.cache.send_modify(|cache| cache.insert_channel(channel));
            uncached_id = self.cache.borrow().get_thread_parent(id).unwrap_or(id);
        }
        self.cache
            .borrow()
            .get_location(id)
            .ok_or(DiscordError::Unreachable(format!("the lookup of channel {id} returned another channel")))
    }

    /// Waits until all guilds are loaded or `is_sufficient` returns true. The wait ends `LOAD_TIMEOUT` after the
    /// session started, because a guild can be unavailable for hours.
    pub(super) async fn wait_until_loaded(&self, is_sufficient: impl Fn(&Cache) -> bool) {
        let mut cache = self.cache.subscribe();
        let deadline = cache.borrow().session_started_at.unwrap_or_else(Instant::now) + LOAD_TIMEOUT;
        let _ = timeout_at(deadline, cache.wait_for(|cache| cache.is_loaded() || is_sufficient(cache))).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_guild(id: u64, joined_at: &str, channel: &str) -> model::Guild {
        let channels = json!([{ "id": (id * 10).to_string(), "type": 0, "name": channel }]);
        serde_json::from_value(json!({ "id": id.to_string(), "joined_at": joined_at, "channels": channels })).unwrap()
    }

    #[test]
    fn later_guild_never_replaces_home_guild() {
        let (first_guild, later_guild) =
            (build_guild(1, "2026-01-01T00:00:00Z", "dev"), build_guild(2, "2027-01-01T00:00:00Z", "general"));
        let (mut cache, home_guild_id) = (Cache::default(), first_guild.id);
        cache.start_session([first_guild.id, later_guild.id].into());
        cache.insert_guild(later_guild);
        assert_eq!(cache.get_home_guild(), None);

        cache.insert_guild(first_guild);
        assert_eq!(cache.get_home_guild(), Some(home_guild_id));
        let is_found = ["dev", "general", "20"].map(|name| cache.find_channel(&ChannelName::new(name), None).is_some());
        assert_eq!(is_found, [true, false, true]);
    }
}
