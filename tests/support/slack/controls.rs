//! Slack-specific test controls, which simulate actions of users, administrators and Slack itself.

use serde_json::{Value, json};

use super::{FakeSlack, MethodFault, composer, socket::SocketStats, state::File, team};
use crate::support::{
    observable::Observable,
    platform::{ChatAddress, UserMessage},
};

impl FakeSlack {
    /// Posts a message as `user_name`. `overrides` adds or replaces fields of the message's JSON.
    pub fn send_message_with_fields(
        &self,
        user_name: &str,
        address: &ChatAddress,
        user_message: UserMessage,
        overrides: Value,
    ) -> String {
        let (mut state, author) = (self.lock_state(), team::get_member(user_name));
        let mut message = json!({ "text": composer::to_mrkdwn(&user_message.text) });
        match author {
            team::Member { bot_id: "", id, .. } => {
                (message["user"], message["blocks"]) = (json!(id), composer::to_rich_text(&user_message.text));
            }
            team::Member { id: "", name, bot_id } => {
                (message["subtype"], message["bot_id"], message["username"]) =
                    (json!("bot_message"), json!(bot_id), json!(name));
            }
            team::Member { name, id, bot_id } => {
                (message["user"], message["bot_id"], message["bot_profile"]) =
                    (json!(id), json!(bot_id), json!({ "name": name }));
            }
        }
        let mut files = Vec::new();
        for (name, media_type, content) in user_message.files {
            let id = state.generate_id('F');
            state.files.insert(id.clone(), File { name, media_type, length: content.len(), content: Some(content) });
            let file_stub = json!({ "id": id, "mode": "file_access", "file_access": "check_file_info" });
            files.push(if overrides["is_ext_shared_channel"] == true { file_stub } else { state.build_file_json(&id) });
        }
        if !files.is_empty() {
            (message["subtype"], message["files"]) = (json!("file_share"), json!(files));
        }
        overrides.as_object().into_iter().flatten().for_each(|(field, value)| message[field] = value.clone());
        let ts = state.store_message(address, message, user_message.age);
        if user_message.age.is_zero() {
            state.send_message_events(&ts, 0);
        }
        ts
    }

    /// Sends `/crew` with `line` as its text, and returns the ephemeral reply.
    pub async fn run_command_line(&self, user_name: &str, channel: &ChatAddress, line: &str) -> String {
        let (user, channel) = (team::get_member(user_name).id, team::get_channel_id(&channel.channel));
        let payload =
            json!({ "command": "/crew", "text": composer::to_mrkdwn(line), "user_id": user, "channel_id": channel });
        self.send_interaction("slash_commands", payload).await
    }

    pub(super) async fn send_interaction(&self, kind: &'static str, mut payload: Value) -> String {
        let (id, responses) = {
            let mut state = self.lock_state();
            let id = state.generate_id('R');
            payload["response_url"] = json!(format!("http://{}/respond/{id}", state.address));
            state.responses.update_state(|responses| responses.insert(id.clone(), Vec::new()));
            state.send_envelope(kind, payload, 0, std::time::Instant::now());
            (id, state.responses.clone())
        };
        responses.wait_until("an ephemeral reply", |responses| responses[&id].first().cloned()).await
    }

    /// Edits `message` to mention the bot, and sends both the `message_changed` and the `app_mention` event.
    pub fn edit_message(&self, message: &str, text: &str) {
        let mut state = self.lock_state();
        let stored_message = state.messages.get_mut(message).unwrap();
        (stored_message.json["text"], stored_message.json["blocks"]) =
            (json!(composer::to_mrkdwn(text)), composer::to_rich_text(text));
        stored_message.json["edited"] = json!({ "user": stored_message.json["user"] });
        let (channel, mut json) = (stored_message.channel.clone(), stored_message.json.clone());
        state.send_hidden_event(&channel, json!({ "subtype": "message_changed", "message": json }));
        (json["type"], json["channel"]) = (json!("app_mention"), json!(channel));
        state.send_event(json, 0);
    }

    pub fn set_display_name(&self, user_name: &'static str, name: &str) {
        self.lock_state().display_names.insert(user_name, name.to_owned());
    }

    /// Changes the name that Slack reports. Tests still refer to the channel by its original name.
    pub fn rename_channel(&self, channel: &'static str, name: &str) {
        self.lock_state().channel_names.insert(channel, name.to_owned());
        self.send_message_with_fields(
            "ana",
            &ChatAddress::from_channel(channel),
            UserMessage::default(),
            json!({ "subtype": "channel_name", "name": name }),
        );
    }

    pub fn remove_scope(&self, scope: &str) {
        self.lock_state().scopes.retain(|granted_scope| granted_scope != scope);
    }

    pub fn set_revoked(&self, revoked: bool) {
        let mut state = self.lock_state();
        state.is_token_revoked = revoked;
        if revoked {
            state.send_event(json!({ "type": "tokens_revoked", "tokens": { "bot": [team::CREW.id] } }), 0);
        }
    }

    /// Makes `method` fail with `fault` until the faults are cleared.
    pub fn fail_method(&self, method: &str, fault: MethodFault) {
        self.lock_state().method_faults.insert(method.to_owned(), fault);
    }

    /// Makes every subsequent Markdown block fail with `invalid_blocks`.
    pub fn reject_markdown(&self) {
        self.lock_state().rejects_markdown = true;
    }

    /// Makes response URLs reject Markdown blocks. Reports differ on whether the real ones accept them.
    pub fn reject_markdown_in_responses(&self) {
        self.lock_state().responses_reject_markdown = true;
    }

    /// Sends a `disconnect` frame on every socket, without closing any.
    pub fn send_disconnect_frame(&self, reason: &str) {
        self.lock_state().send_disconnect_frame(reason);
    }

    pub fn close_old_sockets(&self) {
        self.lock_state().close_old_sockets();
    }

    /// Stops all reads and writes on the open sockets, without closing them.
    pub fn stall_sockets(&self) {
        self.lock_state().stall_sockets();
    }

    pub fn get_socket_stats(&self) -> Observable<SocketStats> {
        self.lock_state().sockets.stats.clone()
    }
}
