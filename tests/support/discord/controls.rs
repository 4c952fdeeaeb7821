//! Discord-specific actions of users and administrators.

use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};

use super::{
    FakeDiscord,
    guild::{self, ROLES},
    limits::Scope,
    markup::encode_mentions,
    state::{DiscordState, Message, PRIVATE_THREAD, THREAD},
};
use crate::support::platform::{ChatAddress, UserMessage};

impl FakeDiscord {
    /// Like `send_user_message`, and adds `extra_fields` to the message's JSON, such as `type`, `embeds` or
    /// `message_snapshots`.
    pub fn send_message_with_fields(
        &self,
        user_name: &str,
        address: &ChatAddress,
        user_message: UserMessage,
        extra_fields: Value,
    ) -> String {
        let mut state = self.lock_state();
        let channel = state.get_or_create_channel(address);
        let mut message = Message::new(channel, guild::get_user(user_name), &encode_mentions(&user_message.text));
        // A backdated message still gets a new id. It represents a message sent while threadcrew was offline.
        message.created_at = Utc::now() - user_message.age;
        message.reply_to = user_message.reply_to.map(|id| id.parse().unwrap());
        message.extra_fields = extra_fields;
        if !user_message.files.is_empty() {
            message.extra_fields["attachments"] =
                user_message.files.into_iter().map(|file| state.store_attachment(file)).collect();
        }
        let id = state.generate_id();
        state.store_message(id, message);
        if user_message.age.is_zero() {
            state.dispatch_message_event("MESSAGE_CREATE", id);
        }
        id.to_string()
    }

    /// Forwards the message `message_id`, including its attachments.
    pub fn forward_message(&self, user_name: &str, address: &ChatAddress, message_id: &str) -> String {
        let mut snapshot = self.lock_state().serialize_message(message_id.parse().unwrap(), false);
        let reference = json!({ "type": 1, "message_id": message_id, "channel_id": snapshot["channel_id"] });
        snapshot.as_object_mut().unwrap().retain(|field, _| !["id", "channel_id", "author"].contains(&field.as_str()));
        let extra_fields = json!({ "message_reference": reference, "message_snapshots": [{ "message": snapshot }] });
        self.send_message_with_fields(user_name, address, UserMessage::default(), extra_fields)
    }

    /// Creates a forum post: a thread that contains its own root message.
    pub fn create_forum_post(&self, user_name: &str, text: &str) -> ChatAddress {
        let mut state = self.lock_state();
        let (id, forum) = (state.generate_id(), state.get_or_create_channel(&ChatAddress::from_channel("ideas")));
        state.add_thread(id, forum, THREAD, "An idea", 1440);
        state.store_message(id, Message::new(id, guild::get_user(user_name), &encode_mentions(text)));
        state.dispatch_message_event("MESSAGE_CREATE", id);
        state.get_address(id)
    }

    /// Creates a private thread, which has no root message.
    pub fn create_private_thread(&self, channel: &ChatAddress) -> ChatAddress {
        let mut state = self.lock_state();
        let (id, parent) = (state.generate_id(), state.get_or_create_channel(channel));
        state.add_thread(id, parent, PRIVATE_THREAD, "Between us", 1440);
        state.get_address(id)
    }

    pub fn format_role_mention(&self, name: &str) -> String {
        format!("<@&{}>", ROLES.iter().find(|role| role.1 == name).unwrap().0)
    }

    pub fn archive_thread(&self, thread: &ChatAddress) {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(thread);
        state.set_archived(id, true);
    }

    pub fn set_locked(&self, thread: &ChatAddress, locked: bool) {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(thread);
        state.channels.get_mut(&id).unwrap().locked = locked;
    }

    pub fn get_archive_minutes(&self, thread: &ChatAddress) -> u64 {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(thread);
        state.channels[&id].archive_minutes
    }

    /// Sets the permissions denied to our bots in `channel`. 0 restores all permissions.
    pub fn deny_permissions(&self, channel: &ChatAddress, permissions: u64) {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(channel);
        state.channels.get_mut(&id).unwrap().denied_permissions = permissions;
        let channel_json = state.serialize_channel(id);
        state.dispatch_event("CHANNEL_UPDATE", &channel_json);
    }

    pub fn add_automod_keyword(&self, word: &str) {
        self.lock_state().automod_keywords.push(word.to_owned());
    }

    pub fn disable_message_content_intent(&self) {
        self.lock_state().is_intent_disabled = true;
    }

    pub fn reset_qa_token(&self) {
        self.lock_state().qa_token_reset = true;
    }

    /// Invalidates every current and future interaction token.
    pub fn expire_interactions(&self) {
        self.lock_state().interactions_expired = true;
    }

    /// Invalidates every attachment URL issued so far.
    pub fn expire_attachment_urls(&self) {
        self.lock_state().url_signature += 1;
    }

    pub fn leave_guild(&self) {
        self.lock_state().has_left_guild = true;
    }

    pub fn close_gateway(&self, code: u16) {
        self.lock_state().close_gateway(code);
    }

    /// Sets the heartbeat interval of future connections.
    pub fn set_heartbeat_interval(&self, interval: Duration) {
        self.lock_state().gateway.heartbeat_interval = interval;
    }

    pub fn set_session_start_limit(&self, remaining: u32, reset_after: Duration) {
        self.lock_state().gateway.session_start_limit = Some((remaining, reset_after));
    }

    /// Returns the number of sessions started and the number resumed.
    pub fn get_session_counts(&self) -> (u32, u32) {
        let gateway = &self.lock_state().gateway;
        (gateway.identify_count, gateway.resume_count)
    }

    /// Responds to `route` with a 429 whose headers specify `retry_after`, until `clear_faults` is called.
    pub fn rate_limit_route(&self, route: &str, retry_after: Duration) {
        self.lock_state().limits.blocked_routes.insert(route.to_owned(), (Scope::Route, retry_after));
    }

    /// Responds to `route` with a global-scope 429, until `clear_faults` is called.
    pub fn rate_limit_globally(&self, route: &str) {
        self.lock_state().limits.blocked_routes.insert(route.to_owned(), (Scope::Global, Duration::from_secs(1)));
    }
}

impl DiscordState {
    fn store_attachment(&mut self, (name, media_type, content): (String, String, Vec<u8>)) -> Value {
        let id = self.generate_id();
        let url = format!("http://{}/attachments/{id}?ex=ffffffff&hm=0", self.listen_address);
        let mut file =
            json!({ "id": id.to_string(), "filename": name, "size": content.len(), "url": url, "proxy_url": url });
        if !media_type.is_empty() {
            file["content_type"] = media_type.into();
        }
        self.files.insert(id, content);
        file
    }
}
