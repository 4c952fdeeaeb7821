//! Restores the threads and messages of an earlier run.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use super::{
    FakeDiscord, guild,
    state::{Channel, Message, THREAD},
};
use crate::support::snapshot::PostSnapshot;

#[derive(Deserialize)]
pub struct DiscordSnapshot {
    threads: Vec<ThreadSnapshot>,
    messages: Vec<MessageSnapshot>,
}

#[derive(Deserialize)]
struct ThreadSnapshot {
    id: u64,
    parent: u64,
    name: String,
}

#[derive(Deserialize)]
struct MessageSnapshot {
    id: u64,
    channel: u64,
    kind: u8,
    reply_to: Option<u64>,
    author: String,
    content: String,
    created_at: DateTime<Utc>,
    extra_fields: Value,
    button_ids: BTreeMap<String, String>,
    post: Option<PostSnapshot>,
}

impl FakeDiscord {
    pub fn restore_snapshot(&self, snapshot: DiscordSnapshot) {
        let mut world = self.lock_state();
        for ThreadSnapshot { id, parent, name } in snapshot.threads {
            let thread =
                Channel { kind: THREAD, name, parent: Some(parent), archive_minutes: 1440, ..Channel::default() };
            world.channels.insert(id, thread);
        }
        for saved in snapshot.messages {
            let mut message = Message::new(saved.channel, guild::get_user(&saved.author), &saved.content);
            message.kind = saved.kind;
            message.reply_to = saved.reply_to;
            message.created_at = saved.created_at;
            message.extra_fields = saved.extra_fields;
            message.buttons = saved.button_ids;
            let (id, address) = (saved.id.to_string(), world.get_address(saved.channel));
            message.record_index =
                saved.post.map(|post| self.record.update_state(|record| post.restore(id, address, record)));
            world.store_message(saved.id, message);
        }
    }
}
