//! Restores the messages of an earlier run.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::{FakeSlack, state::StoredMessage};
use crate::support::snapshot::PostSnapshot;

#[derive(Deserialize)]
pub struct SlackSnapshot {
    messages: Vec<MessageSnapshot>,
}

#[derive(Deserialize)]
struct MessageSnapshot {
    channel: String,
    json: Value,
    button_ids: HashMap<String, String>,
    post: Option<PostSnapshot>,
}

impl FakeSlack {
    pub fn restore_snapshot(&self, snapshot: SlackSnapshot) {
        let mut world = self.lock_state();
        for MessageSnapshot { channel, json, button_ids, post } in snapshot.messages {
            let ts = json["ts"].as_str().unwrap().to_owned();
            let root = json["thread_ts"].as_str().filter(|root| *root != ts);
            let address = world.to_chat_address(&channel, root);
            world.timelines.entry((channel.clone(), root.map(str::to_owned))).or_default().insert(ts.clone());
            let post = post.map(|post| self.record.update_state(|record| post.restore(ts.clone(), address, record)));
            world.messages.insert(ts, StoredMessage { channel, json, record_index: post, buttons: button_ids });
        }
    }
}
