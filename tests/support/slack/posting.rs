//! Web API methods that modify state.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    api::{ApiCall, CallError, CallResult},
    block_kit,
    rendering::{self, RenderedMessage},
    state::{File, SlackState, StoredMessage},
    team,
};
use crate::support::{
    ORCHESTRATOR,
    platform::{ChatAddress, SentMessage},
};

impl SlackState {
    pub fn find_message(&self, call: &ApiCall, ts: &str) -> CallResult<&StoredMessage> {
        let channel = call.get_required_field("channel")?;
        call.check_channel_access(channel)?;
        self.messages
            .get(ts)
            .filter(|stored_message| stored_message.channel == channel)
            .ok_or(CallError::Code("message_not_found"))
    }

    fn parse_content(&self, call: &ApiCall, is_edit: bool) -> CallResult<(Value, RenderedMessage)> {
        self.require_scope("chat:write")?;
        let (text, blocks) = (call.get_optional_field("text"), call.parse_json_field("blocks")?);
        block_kit::validate_message(text, &blocks, is_edit)
            .map_err(|(error, reason)| CallError::Malformed(error, reason))?;
        if self.rejects_markdown && block_kit::has_markdown(&blocks) {
            return Err(CallError::Code("invalid_blocks"));
        }
        Ok((rendering::to_stored_blocks(&blocks), self.render_message(text, &blocks)))
    }

    /// Resolves the target address. As in Slack, a reply to a deleted root is posted at the top level.
    fn resolve_destination(&self, call: &ApiCall, channel: &str) -> CallResult<ChatAddress> {
        let dm = team::find_member_by_id(channel).map(|member| team::get_channel_id(&format!("dm:{}", member.name)));
        let channel = dm.as_deref().unwrap_or(channel);
        call.check_channel_access(channel)?;
        let root = self.messages.get(call.get_optional_field("thread_ts")).filter(|root| root.channel == channel);
        match root.map(|root| &root.json) {
            Some(root) if root["thread_ts"].is_string() && root["thread_ts"] != root["ts"] => {
                Err(CallError::Malformed("invalid_thread_ts", "`thread_ts` is a reply, not a root".to_owned()))
            }
            root => Ok(self.to_chat_address(channel, root.and_then(|root| root["ts"].as_str()))),
        }
    }

    /// Records the message as the reply to a command or click that has no reply yet.
    pub fn post_ephemeral(&mut self, call: &ApiCall) -> CallResult {
        self.resolve_destination(call, call.get_required_field("channel")?)?;
        team::find_member_by_id(call.get_required_field("user")?).ok_or(CallError::Code("user_not_in_channel"))?;
        let (_, rendered) = self.parse_content(call, false)?;
        self.responses.update_state(|responses| {
            responses.values_mut().find(|replies| replies.is_empty()).map(|replies| replies.push(rendered.text))
        });
        Ok(json!({}))
    }

    pub fn post_message(&mut self, call: &ApiCall) -> CallResult {
        let address = self.resolve_destination(call, call.get_required_field("channel")?)?;
        let ((blocks, rendered), metadata) = (self.parse_content(call, false)?, call.parse_json_field("metadata")?);
        let mut message =
            json!({ "bot_id": call.bot.bot_id, "text": call.get_optional_field("text"), "blocks": blocks });
        if !metadata.is_null() {
            if !(metadata["event_type"].is_string() && metadata["event_payload"].is_object()) {
                return Err(CallError::Malformed("invalid_metadata_format", metadata.to_string()));
            }
            message["metadata"] = metadata;
        }
        let username = Some(call.get_optional_field("username"))
            .filter(|name| !name.is_empty() && self.has_scope("chat:write.customize"));
        match username {
            Some(name) => (message["subtype"], message["username"]) = (json!("bot_message"), json!(name)),
            None => message["user"] = json!(call.bot.id),
        }
        let ts = self.store_message(&address, message, Duration::ZERO);
        let author = get_author_name(call, username.or(rendered.label.as_deref()));
        let sent_message = SentMessage {
            id: ts.clone(),
            address,
            author,
            pinged_names: rendered.notified_users.clone(),
            ..create_sent_message(call)
        };
        self.messages.get_mut(&ts).unwrap().record_index = Some(self.record.read_state(|record| record.messages.len()));
        let sent_message = self.apply_content(sent_message, rendered);
        self.record.update_state(|record| record.messages.push(sent_message));
        self.send_message_events(&ts, 0);
        Ok(json!({ "channel": self.messages[&ts].channel, "ts": ts, "message": self.messages[&ts].json }))
    }

    fn apply_content(&mut self, sent_message: SentMessage, rendered: RenderedMessage) -> SentMessage {
        let buttons = rendered.buttons.iter().map(|(label, _)| label.clone()).collect();
        self.messages.get_mut(&sent_message.id).unwrap().buttons.extend(rendered.buttons);
        SentMessage { text: rendered.text, buttons, ..sent_message }
    }

    fn find_own_message(&self, call: &ApiCall, error: &'static str) -> CallResult<&StoredMessage> {
        let stored_message = self.find_message(call, call.get_required_field("ts")?)?;
        if stored_message.json["bot_id"] == call.bot.bot_id { Ok(stored_message) } else { Err(CallError::Code(error)) }
    }

    /// An edit removes the custom username, as the real Slack reportedly does.
    pub fn update_message(&mut self, call: &ApiCall) -> CallResult {
        let index = self.find_own_message(call, "cant_update_message")?.record_index.unwrap();
        let ((blocks, rendered), ts) = (self.parse_content(call, true)?, call.get_required_field("ts")?);
        let stored_message = self.messages.get_mut(ts).unwrap();
        (stored_message.json["text"], stored_message.json["edited"]) =
            (json!(call.get_optional_field("text")), json!({ "user": call.bot.id }));
        if !blocks.is_null() {
            stored_message.json["blocks"] = blocks;
        }
        let event = json!({ "subtype": "message_changed", "message": stored_message.json });
        let previous_message = self.record.read_state(|record| record.messages[index].clone());
        let sent_message = SentMessage {
            author: get_author_name(call, rendered.label.as_deref()),
            edit_count: previous_message.edit_count + 1,
            ..previous_message
        };
        let sent_message = self.apply_content(sent_message, rendered);
        self.record.update_state(|record| record.messages[index] = sent_message);
        self.send_hidden_event(call.get_required_field("channel")?, event);
        Ok(json!({ "ts": ts }))
    }

    pub fn delete_message(&mut self, call: &ApiCall) -> CallResult {
        self.require_scope("chat:write")?;
        self.find_own_message(call, "cant_delete_message")?;
        self.remove_message(call.get_required_field("ts")?);
        Ok(json!({}))
    }

    pub fn add_reaction(&mut self, call: &ApiCall) -> CallResult {
        self.require_scope("reactions:write")?;
        self.find_message(call, call.get_required_field("timestamp")?)?;
        let emoji = match call.get_required_field("name")? {
            "eyes" => "👀",
            "zipper_mouth_face" => "🤐",
            name => return Err(CallError::Malformed("invalid_name", name.to_owned())),
        };
        let reaction = (call.get_required_field("timestamp")?.to_owned(), emoji.to_owned());
        if self.record.read_state(|record| record.reactions.contains(&reaction)) {
            return Err(CallError::Code("already_reacted"));
        }
        self.record.update_state(|record| record.reactions.push(reaction));
        Ok(json!({}))
    }

    pub fn begin_upload(&mut self, call: &ApiCall) -> CallResult {
        self.require_scope("files:write")?;
        let length = call.get_required_field("length")?.parse().ok().filter(|length| *length > 0);
        let length = length.ok_or(CallError::Malformed("invalid_arguments", "`length` is not positive".to_owned()))?;
        let (id, name) = (self.generate_id('F'), call.get_required_field("filename")?.to_owned());
        self.files.insert(id.clone(), File { name, media_type: "text/plain".to_owned(), length, content: None });
        Ok(json!({ "file_id": id, "upload_url": format!("http://{}/upload/{id}", self.address) }))
    }

    /// Slack posts a file as a separate message. The fake records it on threadcrew's preceding message, because users
    /// read the two as one.
    pub fn complete_upload(&mut self, call: &ApiCall) -> CallResult {
        self.require_scope("files:write")?;
        let (address, files) =
            (self.resolve_destination(call, call.get_required_field("channel_id")?)?, call.parse_json_field("files")?);
        let id = files[0]["id"].as_str().unwrap_or_default();
        let file = self.files.get(id).and_then(|file| Some((file.name.clone(), file.content.clone()?)));
        let file =
            file.ok_or(CallError::Malformed("file_not_found", "the file content was not uploaded".to_owned()))?;
        let message =
            json!({ "user": call.bot.id, "bot_id": call.bot.bot_id, "text": "", "files": [self.build_file_json(id)] });
        let ts = self.store_message(&address, message, Duration::ZERO);
        self.record.update_state(|record| {
            match record
                .messages
                .iter_mut()
                .rfind(|sent_message| sent_message.address == address && !sent_message.deleted)
            {
                Some(sent_message) => sent_message.files.push(file),
                None => record.messages.push(SentMessage {
                    id: ts.clone(),
                    address,
                    author: get_author_name(call, None),
                    files: vec![file],
                    ..create_sent_message(call)
                }),
            }
        });
        self.send_message_events(&ts, 0);
        Ok(json!({ "files": [{ "id": id }] }))
    }
}

fn get_author_name(call: &ApiCall, display_name: Option<&str>) -> String {
    if call.bot == team::QA { "qa" } else { display_name.unwrap_or(ORCHESTRATOR) }.to_owned()
}

fn create_sent_message(call: &ApiCall) -> SentMessage {
    SentMessage { is_own_bot: call.bot == team::QA, received_at: Some(call.received_at), ..SentMessage::default() }
}
