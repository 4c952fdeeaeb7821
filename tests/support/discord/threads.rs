//! Handlers for the thread routes.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{
    guild::permission,
    messages::{THREAD_ARCHIVED, THREAD_LOCKED},
    rest::{ApiError, ApiRequest, ApiResult, require_valid},
    state::{Channel, DiscordState, Message, TEXT, THREAD},
};

const CHANNEL_NAME_CHANGE: u8 = 4;
const THREAD_STARTER_MESSAGE: u8 = 21;

impl DiscordState {
    pub fn add_thread(&mut self, id: u64, parent: u64, kind: u8, name: &str, archive_minutes: u64) {
        let thread =
            Channel { kind, name: name.to_owned(), parent: Some(parent), archive_minutes, ..Channel::default() };
        self.channels.insert(id, thread);
        self.dispatch_event("THREAD_CREATE", &self.serialize_channel(id));
        if let Some(root) = self.messages.get(&id).filter(|root| root.channel == parent) {
            let starter_message = Message { kind: THREAD_STARTER_MESSAGE, ..Message::new(id, root.author, "") };
            self.dispatch_message_event("MESSAGE_UPDATE", id);
            self.store_and_dispatch_message(starter_message);
        }
    }

    pub fn create_thread_from_message(&mut self, parent: u64, root: u64, request: &ApiRequest) -> ApiResult {
        if self.check_access(parent, permission::CREATE_PUBLIC_THREADS)?.kind != TEXT {
            return Err(ApiError::Response(400, 50024, "Cannot execute action on this channel type"));
        }
        let (name, minutes) = (
            self.validate_title(&request.body["name"])?,
            request.body["auto_archive_duration"].as_u64().unwrap_or(1440),
        );
        require_valid([60, 1440, 4320, 10080].contains(&minutes), "invalid auto_archive_duration")?;
        if self.channels.contains_key(&root) {
            return Err(ApiError::Response(400, 160_004, "A thread has already been created for this message"));
        }
        self.add_thread(root, parent, THREAD, name, minutes);
        let thread = (self.get_address(root), name.to_owned());
        self.record.update_state(|record| record.threads.push(thread));
        Ok(self.serialize_channel(root))
    }

    pub fn update_thread(&mut self, id: u64, request: &ApiRequest) -> ApiResult {
        let thread = self.check_access(id, 0)?;
        require_valid(thread.parent.is_some(), "the bot must not modify a channel that is not a thread")?;
        if thread.locked {
            self.check_access(id, permission::MANAGE_THREADS).or(Err(THREAD_LOCKED))?;
        }
        if thread.archived_at.is_some() && request.body["archived"] != false {
            return Err(THREAD_ARCHIVED);
        }
        if !request.body["name"].is_null() {
            let (address, name) = (self.get_address(id), self.validate_title(&request.body["name"])?);
            self.channels.get_mut(&id).unwrap().name = name.to_owned();
            self.store_and_dispatch_message(Message {
                kind: CHANNEL_NAME_CHANGE,
                ..Message::new(id, request.bot, name)
            });
            self.record.update_state(|record| {
                record.threads.iter_mut().filter(|thread| thread.0 == address).for_each(|thread| thread.1 = name.into())
            });
        }
        self.set_archived(id, request.body["archived"] == true);
        Ok(self.serialize_channel(id))
    }

    pub fn set_archived(&mut self, id: u64, archived: bool) {
        self.channels.get_mut(&id).unwrap().archived_at = archived.then(Utc::now);
        self.dispatch_event("THREAD_UPDATE", &self.serialize_channel(id));
    }

    /// Returns one page of archived public threads, most recently archived first.
    pub fn list_archived_threads(&self, parent: u64, request: &ApiRequest) -> ApiResult {
        const PAGE_SIZE: usize = 50;
        self.check_access(parent, permission::READ_MESSAGE_HISTORY)?;
        let before = request.query.get("before").map(|time| time.parse::<DateTime<Utc>>()).transpose();
        let before =
            before.or(Err(ApiError::Malformed("before is not a timestamp".to_owned())))?.unwrap_or_else(Utc::now);
        let threads = self.channels.iter().filter(|(_, thread)| thread.parent == Some(parent) && thread.kind == THREAD);
        let mut archived: Vec<_> = threads
            .filter_map(|(id, thread)| Some((thread.archived_at.filter(|archived_at| *archived_at < before)?, *id)))
            .collect();
        archived.sort();
        let page: Value = archived.iter().rev().take(PAGE_SIZE).map(|(_, id)| self.serialize_channel(*id)).collect();
        Ok(json!({ "threads": page, "members": [], "has_more": archived.len() > PAGE_SIZE }))
    }

    fn validate_title<'a>(&self, name: &'a Value) -> Result<&'a str, ApiError> {
        let title = name.as_str().unwrap_or_default().trim();
        require_valid((1..=100).contains(&title.chars().count()), "name must be 1 to 100 characters")?;
        match self.is_blocked_by_automod(name) {
            true => Err(ApiError::Response(400, 200_001, "Title was blocked by automatic moderation")),
            false => Ok(title),
        }
    }
}
