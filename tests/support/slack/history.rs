//! Web API methods that read state.

use std::{collections::BTreeSet, ops::Bound};

use serde_json::{Value, json};

use super::{
    api::{ApiCall, CallError, CallResult},
    state::SlackState,
    team,
};

impl SlackState {
    pub fn get_user_info(&self, call: &ApiCall) -> CallResult {
        self.require_scope("users:read")?;
        let member =
            team::find_member_by_id(call.get_required_field("user")?).ok_or(CallError::Code("user_not_found"))?;
        let display_name = self.display_names.get(member.name).map_or("", String::as_str);
        let profile = json!({ "display_name": display_name, "real_name": member.name });
        Ok(json!({ "user": { "id": member.id, "name": member.id.to_lowercase(), "profile": profile } }))
    }

    fn build_channel_json(&self, name: &str) -> Value {
        let (id, current_name) =
            (team::get_channel_id(name), self.channel_names.get(name).map_or(name, String::as_str));
        match team::get_channel_type(name) {
            "im" => json!({ "id": id, "is_im": true }),
            kind => {
                let is_private = self.converted_channels.get(name).copied().unwrap_or(kind == "group");
                json!({ "id": id, "name": current_name, "is_im": false, "is_private": is_private })
            }
        }
    }

    pub fn get_conversation_info(&self, call: &ApiCall) -> CallResult {
        let name =
            team::find_channel_name(call.get_required_field("channel")?).ok_or(CallError::Code("channel_not_found"))?;
        self.require_scope(&team::get_required_scope(name, "read"))?;
        Ok(json!({ "channel": self.build_channel_json(name) }))
    }

    /// Always returns two pages, because Slack may return fewer items than `limit`.
    pub fn list_conversations(&self, call: &ApiCall) -> CallResult {
        let is_requested = |name: &&str| {
            let kind = [("channel", "public_channel"), ("group", "private_channel"), ("im", "im")];
            let (_, kind) = kind.into_iter().find(|(kind, _)| *kind == team::get_channel_type(name)).unwrap();
            call.get_optional_field("types").split(',').any(|requested_type| requested_type == kind)
                && team::is_channel_member(&call.bot, name)
        };
        let names: Vec<_> = team::CHANNELS.into_iter().filter(is_requested).collect();
        names.iter().try_for_each(|name| self.require_scope(&team::get_required_scope(name, "read")))?;
        let (first_page, second_page) = names.split_at(names.len() / 2);
        let (names, cursor) =
            if call.get_optional_field("cursor").is_empty() { (first_page, "second") } else { (second_page, "") };
        let channels: Vec<_> = names.iter().map(|name| self.build_channel_json(name)).collect();
        Ok(json!({ "channels": channels, "response_metadata": { "next_cursor": cursor } }))
    }

    /// Implements `conversations.history`: newest message first.
    pub fn list_history(&self, call: &ApiCall) -> CallResult {
        let latest = [call.get_optional_field("cursor"), call.get_optional_field("latest")]
            .into_iter()
            .find(|ts| !ts.is_empty());
        let timestamps =
            select_range(self.get_accessible_timestamps(call, None)?, call.get_optional_field("oldest"), latest);
        Ok(self.build_page(call, None, timestamps.rev()))
    }

    /// Implements `conversations.replies`: oldest message first, with the root at the start of every page.
    pub fn list_replies(&self, call: &ApiCall) -> CallResult {
        let root = call.get_required_field("ts")?.to_owned();
        let replies = self.get_accessible_timestamps(call, Some(&root))?;
        self.find_message(call, &root).map_err(|_| CallError::Code("thread_not_found"))?;
        let latest = Some(call.get_optional_field("latest")).filter(|ts| !ts.is_empty());
        Ok(self.build_page(
            call,
            Some(&root),
            select_range(replies, call.get_optional_field("cursor").max(call.get_optional_field("oldest")), latest),
        ))
    }

    fn get_accessible_timestamps(
        &self,
        call: &ApiCall,
        thread: Option<&String>,
    ) -> CallResult<Option<&BTreeSet<String>>> {
        let id = call.get_required_field("channel")?;
        self.require_scope(&team::get_required_scope(call.check_channel_access(id)?, "history"))?;
        Ok(self.get_timeline(id, thread))
    }

    fn build_page<'a>(
        &self,
        call: &ApiCall,
        root: Option<&String>,
        mut timestamps: impl Iterator<Item = &'a String>,
    ) -> Value {
        let page: Vec<_> =
            timestamps.by_ref().take(call.get_optional_field("limit").parse().unwrap_or(100).min(999)).collect();
        let cursor = page.last().filter(|_| timestamps.next().is_some()).map_or("", |ts| ts.as_str());
        let build_message_json = |ts: &String| {
            let mut message = self.messages[ts].json.clone();
            if let Some(metadata) =
                message.get_mut("metadata").filter(|_| call.get_optional_field("include_all_metadata") != "true")
            {
                metadata.as_object_mut().unwrap().remove("event_payload");
            }
            message
        };
        let messages: Vec<_> =
            root.map(build_message_json).into_iter().chain(page.iter().map(|ts| build_message_json(ts))).collect();
        json!({ "messages": messages, "has_more": !cursor.is_empty(), "response_metadata": { "next_cursor": cursor } })
    }
}

fn select_range<'a>(
    timestamps: Option<&'a BTreeSet<String>>,
    oldest: &str,
    latest: Option<&str>,
) -> impl DoubleEndedIterator<Item = &'a String> + use<'a> {
    let bounds = (Bound::Excluded(oldest), latest.map_or(Bound::Unbounded, Bound::Excluded));
    timestamps
        .filter(|_| latest.is_none_or(|latest| oldest < latest))
        .map(|timestamps| timestamps.range::<str, _>(bounds))
        .into_iter()
        .flatten()
}
