//! Handlers for the message routes.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    guild::{QA, permission},
    limits::{Scope, build_rate_limit_error},
    markup::{list_pinged_names, parse_buttons},
    rest::{ApiError, ApiRequest, ApiResult, MISSING_PERMISSIONS, require_valid},
    state::{DIRECT, DiscordState, FORUM, Message},
};
use crate::support::platform::{Fault, SentMessage};

const MAX_FILE_BYTES: usize = 10 << 20;
pub const THREAD_ARCHIVED: ApiError = ApiError::Response(400, 50083, "Thread is archived");
pub const THREAD_LOCKED: ApiError = ApiError::Response(403, 160_005, "Thread is locked");

/// Validates the constraints on a bot's message that the OpenAPI schema does not express.
pub fn validate_message(body: &Value, files: &[Vec<u8>]) -> Result<(), ApiError> {
    let content = body["content"].as_str().unwrap_or_default();
    require_valid(content.chars().count() <= 2000, "content is over 2000 characters")?;
    require_valid(!content.trim().is_empty() || !files.is_empty(), "the message is empty")?;
    require_valid(body["allowed_mentions"].is_object(), "allowed_mentions is missing, so content can notify anyone")?;
    require_valid(
        body["attachments"].as_array().map_or(0, Vec::len) == files.len(),
        "attachment and file counts differ",
    )?;
    let rows = body["components"].as_array().map_or(&[][..], Vec::as_slice);
    let is_valid_row =
        |row: &Value| row["components"].as_array().is_some_and(|buttons| (1..=5).contains(&buttons.len()));
    require_valid(rows.len() <= 5 && rows.iter().all(is_valid_row), "at most 5 rows of 1 to 5 buttons")?;
    let mut ids = HashSet::new();
    let is_valid_button =
        |(label, id): (String, String)| (1..=80).contains(&label.trim().chars().count()) && ids.insert(id);
    require_valid(
        parse_buttons(body).into_iter().all(is_valid_button),
        "each button needs a label and a unique custom_id",
    )?;
    match files.iter().any(|file| file.len() > MAX_FILE_BYTES) {
        true => Err(ApiError::Response(413, 40005, "Request entity too large")),
        false => Ok(()),
    }
}

impl DiscordState {
    pub fn create_message(&mut self, channel: u64, request: &ApiRequest) -> ApiResult {
        let reply_to = self.validate_new_message(channel, request)?;
        let fault = self.take_next_fault(channel);
        match fault {
            Some(Fault::ServerError) => return Err(ApiError::Response(500, 0, "500: Internal Server Error")),
            Some(Fault::RateLimit(retry_after)) => {
                return Err(build_rate_limit_error(request, Scope::Route, retry_after));
            }
            Some(Fault::Forbidden) => return Err(MISSING_PERMISSIONS),
            Some(Fault::ResponseLost | Fault::Hang | Fault::NoFault) | None => {}
        }
        let nonce = request.body["nonce"].as_str().map(|nonce| (request.bot.id, nonce.to_owned()));
        require_valid(nonce.as_ref().is_none_or(|(_, nonce)| nonce.len() <= 25), "the nonce is over 25 characters")?;
        if let Some(original_id) =
            nonce.as_ref().and_then(|nonce| self.nonces.get(nonce)).filter(|_| request.body["enforce_nonce"] == true)
        {
            let exists = self.channels[&channel].messages.contains(original_id);
            return exists.then(|| self.serialize_message(*original_id, true)).ok_or(ApiError::Response(
                404,
                10008,
                "Unknown Message",
            ));
        }

        let id = self.generate_id();
        let names = request.body["attachments"].as_array().into_iter().flatten();
        let names = names.map(|file| file["filename"].as_str().unwrap_or("file").to_owned());
        let mut sent_message = SentMessage {
            id: id.to_string(),
            address: self.get_address(channel),
            is_own_bot: request.bot.id == QA.id,
            reply_to: reply_to.map(|id| id.to_string()),
            files: names.zip(request.files.iter().cloned()).collect(),
            received_at: Some(request.received_at),
            ..SentMessage::default()
        };
        let mut message = Message { reply_to, ..Message::new(channel, request.bot, "") };
        self.apply_body(&mut message, &mut sent_message, &request.body);
        message.record_index = Some(self.record.read_state(|record| record.messages.len()));
        self.store_message(id, message);
        self.dispatch_message_event("MESSAGE_CREATE", id);
        self.record.update_state(|record| record.messages.push(sent_message));

        if fault == Some(Fault::ResponseLost) {
            return Err(ApiError::BadGateway);
        }
        self.nonces.extend(nonce.map(|nonce| (nonce, id)));
        if fault == Some(Fault::Hang) { Err(ApiError::NoResponse) } else { Ok(self.serialize_message(id, true)) }
    }

    /// Validates a create request, and returns the id of the message that it replies to.
    fn validate_new_message(&self, id: u64, request: &ApiRequest) -> Result<Option<u64>, ApiError> {
        let in_thread = self.check_access(id, 0)?.parent.is_some();
        let send_permission = if in_thread { permission::SEND_MESSAGES_IN_THREADS } else { permission::SEND_MESSAGES };
        let channel = self
            .check_access(id, send_permission | if request.files.is_empty() { 0 } else { permission::ATTACH_FILES })?;
        validate_message(&request.body, &request.files)?;
        if channel.kind == DIRECT && request.bot.id == QA.id {
            return Err(ApiError::Response(403, 50001, "Missing Access"));
        }
        if channel.kind == FORUM {
            return Err(ApiError::Response(400, 50008, "Cannot send messages in a non-text channel"));
        }
        if channel.locked {
            self.check_access(id, permission::MANAGE_THREADS).or(Err(THREAD_LOCKED))?;
        }
        if self.is_blocked_by_automod(&request.body["content"]) {
            return Err(ApiError::Response(400, 200_000, "Message was blocked by automatic moderation"));
        }
        let reference = &request.body["message_reference"];
        let Some(referenced_id) = reference["message_id"].as_str().and_then(|id| id.parse().ok()) else {
            return Ok(None);
        };
        let history_error = ApiError::Response(403, 160_002, "Cannot reply without permission to read message history");
        self.check_access(id, permission::READ_MESSAGE_HISTORY).or(Err(history_error))?;
        require_valid(
            self.messages.get(&referenced_id).is_none_or(|message| message.channel == id),
            "the referenced message is in another channel",
        )?;
        let exists = channel.messages.contains(&referenced_id);
        require_valid(exists || reference["fail_if_not_exists"] == false, "the referenced message does not exist")?;
        Ok(exists.then_some(referenced_id))
    }

    pub fn is_blocked_by_automod(&self, text: &Value) -> bool {
        self.automod_keywords.iter().any(|keyword| text.as_str().is_some_and(|text| text.contains(keyword)))
    }

    fn take_next_fault(&mut self, channel: u64) -> Option<Fault> {
        self.faults.retain(|(.., count)| *count > 0);
        let address = self.get_address(channel);
        let (_, fault, count) =
            self.faults.iter_mut().find(|(target, ..)| target.as_ref().is_none_or(|target| *target == address))?;
        *count -= 1;
        Some(*fault)
    }

    fn apply_body(&self, message: &mut Message, sent_message: &mut SentMessage, body: &Value) {
        message.content = body["content"].as_str().unwrap_or_default().trim().to_owned();
        (sent_message.author, sent_message.text) =
            self.parse_author_and_text(&message.content, sent_message.is_own_bot);
        sent_message.pinged_names.extend(
            list_pinged_names(body)
                .into_iter()
                .filter(|name| !sent_message.pinged_names.contains(name))
                .collect::<Vec<_>>(),
        );
        // An edit without `components` keeps the existing buttons.
        if body["components"].is_array() {
            sent_message.buttons = parse_buttons(body).into_iter().map(|(label, _)| label).collect();
            message.buttons.extend(parse_buttons(body));
        }
    }

    pub fn edit_message(&mut self, id: u64, request: &ApiRequest) -> ApiResult {
        validate_message(&request.body, &request.files)?;
        let message = &self.messages[&id];
        if self.channels[&message.channel].archived_at.is_some() {
            return Err(THREAD_ARCHIVED);
        }
        let not_author_error = ApiError::Response(403, 50005, "Cannot edit a message authored by another user");
        let index = message.record_index.filter(|_| message.author.id == request.bot.id).ok_or(not_author_error)?;
        let (mut message, mut sent_message) =
            (message.clone(), self.record.read_state(|record| record.messages[index].clone()));
        self.apply_body(&mut message, &mut sent_message, &request.body);
        sent_message.edit_count += 1;
        self.messages.insert(id, message);
        self.dispatch_message_event("MESSAGE_UPDATE", id);
        self.record.update_state(|record| record.messages[index] = sent_message);
        Ok(self.serialize_message(id, true))
    }

    pub fn delete_message(&mut self, id: u64, request: &ApiRequest) -> ApiResult {
        let message = &self.messages[&id];
        let index = message.record_index.filter(|_| message.author.id == request.bot.id).ok_or(MISSING_PERMISSIONS)?;
        let event = json!({ "id": id.to_string(), "channel_id": message.channel.to_string() });
        self.channels.get_mut(&message.channel).unwrap().messages.remove(&id);
        self.dispatch_event("MESSAGE_DELETE", &event);
        self.record.update_state(|record| record.messages[index].deleted = true);
        Ok(Value::Null)
    }

    pub fn add_reaction(&mut self, id: u64, encoded_emoji: &str) -> ApiResult {
        let required_permissions = permission::ADD_REACTIONS | permission::READ_MESSAGE_HISTORY;
        if self.check_access(self.messages[&id].channel, required_permissions)?.archived_at.is_some() {
            return Err(THREAD_ARCHIVED);
        }
        let bytes = encoded_emoji.split('%').skip(1).filter_map(|hex| u8::from_str_radix(hex, 16).ok());
        let emoji = String::from_utf8(bytes.collect()).or(Err(ApiError::Response(400, 10014, "Unknown Emoji")))?;
        let reaction = (id.to_string(), emoji);
        self.record.update_state(|record| {
            if !record.reactions.contains(&reaction) {
                record.reactions.push(reaction);
            }
        });
        Ok(Value::Null)
    }

    /// Returns one page of messages, newest first even with `after`.
    pub fn list_messages(&self, channel: u64, request: &ApiRequest) -> ApiResult {
        let ids = &self.check_access(channel, 0)?.messages;
        let query_number = |name: &str| request.query.get(name).and_then(|value| value.parse::<u64>().ok());
        let limit = query_number("limit").unwrap_or(50) as usize;
        require_valid((1..=100).contains(&limit), "limit must be 1 to 100")?;
        require_valid(
            query_number("after").and(query_number("before")).is_none(),
            "after and before are mutually exclusive",
        )?;
        if self.check_access(channel, permission::READ_MESSAGE_HISTORY).is_err() {
            return Ok(json!([]));
        }
        let mut page: Vec<_> = match query_number("after") {
            Some(after) => ids.range(after + 1..).take(limit).collect(),
            None => ids.range(..query_number("before").unwrap_or(u64::MAX)).rev().take(limit).collect(),
        };
        page.sort();
        Ok(page.into_iter().rev().map(|id| self.serialize_message(*id, true)).collect())
    }
}
