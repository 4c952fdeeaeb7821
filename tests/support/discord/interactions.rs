//! Slash commands, autocomplete requests and button clicks.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{
    FakeDiscord,
    guild::{self, APPLICATION, GUILD},
    markup::encode_mentions,
    messages::validate_message,
    rest::{ApiError, ApiRequest, ApiResult, require_valid},
    state::{DIRECT, DiscordState},
};
use crate::support::{observable::Observable, platform::ChatAddress};

pub const COMMAND: u8 = 2;
pub const CLICK: u8 = 3;
const AUTOCOMPLETE: u8 = 4;
const USER_OPTION: u8 = 6;
const EPHEMERAL: u64 = 64;
/// A chunk longer than this may be followed by another, which the response does not indicate.
const FOLLOW_UP_THRESHOLD: usize = 1500;
const FOLLOW_UP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Interaction {
    kind: u8,
    created_at: Instant,
    acknowledged: bool,
    /// The request bodies of the responses.
    replies: Observable<Vec<Value>>,
}

impl FakeDiscord {
    /// Builds the interaction data that the Discord client sends for a command. Panics if the command or an argument is
    /// not registered.
    pub(super) async fn build_command_data(
        &self,
        command_name: &str,
        arguments: &[(&str, &str)],
        is_autocomplete: bool,
    ) -> Value {
        let registered = self.lock_state().commands.clone();
        let commands = registered
            .wait_until("slash commands", |commands| (!commands.is_empty()).then(|| json!({ "options": commands })))
            .await;
        let find_option = |parent: &Value, name: &str| {
            let option = parent["options"].as_array().into_iter().flatten().find(|option| option["name"] == name);
            option.unwrap_or_else(|| panic!("/{command_name} has no option `{name}`")).clone()
        };
        let definition = command_name.split(' ').fold(commands, |parent, name| find_option(&parent, name));
        let option = |(name, value): &(&str, &str)| {
            let option = find_option(&definition, name);
            assert!(!is_autocomplete || option["autocomplete"] == true, "`{name}` does not have autocomplete enabled");
            let value = encode_mentions(value);
            let value = if option["type"] == USER_OPTION { value.trim_matches(['<', '@', '>']) } else { &value };
            json!({ "name": name, "type": option["type"], "value": value, "focused": is_autocomplete })
        };
        let options: Value = arguments.iter().map(option).collect();
        let (name, options) = match command_name.split_once(' ') {
            Some((group, subcommand)) => (group, json!([{ "name": subcommand, "type": 1, "options": options }])),
            None => (command_name, options),
        };
        json!({ "id": "1", "type": 1, "name": name, "options": options })
    }

    /// Returns the autocomplete choices for `argument`, a pair of name and partial value.
    pub async fn request_autocomplete(
        &self,
        user_name: &str,
        address: &ChatAddress,
        command_name: &str,
        argument: (&str, &str),
    ) -> Vec<String> {
        let replies = self
            .send_interaction(
                AUTOCOMPLETE,
                user_name,
                address,
                self.build_command_data(command_name, &[argument], true).await,
            )
            .await;
        let choices = replies.wait_until("choices", |replies| replies.first()?["choices"].as_array().cloned()).await;
        choices.iter().map(|choice| choice["value"].as_str().unwrap().to_owned()).collect()
    }

    pub(super) async fn collect_ephemeral_reply(
        &self,
        kind: u8,
        user_name: &str,
        address: &ChatAddress,
        data: Value,
    ) -> String {
        let replies = self.send_interaction(kind, user_name, address, data).await;
        let wait_for_chunk = async |index: usize| {
            replies
                .wait_until("an ephemeral reply", |replies| Some(replies.get(index)?["content"].as_str()?.to_owned()))
                .await
        };
        let mut chunks = vec![wait_for_chunk(0).await];
        while chunks[chunks.len() - 1].len() > FOLLOW_UP_THRESHOLD
            && let Ok(next) = tokio::time::timeout(FOLLOW_UP_TIMEOUT, wait_for_chunk(chunks.len())).await
        {
            chunks.push(next);
        }
        self.lock_state().decode_markup(&chunks.join("\n"))
    }

    async fn send_interaction(
        &self,
        kind: u8,
        user_name: &str,
        address: &ChatAddress,
        data: Value,
    ) -> Observable<Vec<Value>> {
        self.record.wait_until("a connection", |record| record.connected.then_some(())).await;
        self.lock_state().dispatch_interaction(kind, user_name, address, data, Duration::ZERO)
    }

    /// Drops the connection and queues a command that is one minute old, so that the resume replays it.
    pub async fn replay_failed_command(
        &self,
        user_name: &str,
        address: &ChatAddress,
        command_name: &str,
        arguments: &[(&str, &str)],
    ) {
        let data = self.build_command_data(command_name, arguments, false).await;
        let mut state = self.lock_state();
        state.disconnect_gateway(true);
        state.dispatch_interaction(COMMAND, user_name, address, data, Duration::from_mins(1));
    }
}

impl DiscordState {
    fn dispatch_interaction(
        &mut self,
        kind: u8,
        user_name: &str,
        address: &ChatAddress,
        data: Value,
        age: Duration,
    ) -> Observable<Vec<Value>> {
        let id = self.generate_id() - ((age.as_millis() as u64) << 22);
        let (channel, replies) = (self.get_or_create_channel(address), Observable::default());
        let mut event = json!({
            "id": id.to_string(), "token": id.to_string(), "type": kind, "version": 1, "data": data,
            "application_id": APPLICATION.to_string(), "channel": self.serialize_channel(channel),
            "attachment_size_limit": 10 << 20, "authorizing_integration_owners": {}, "entitlements": [],
        });
        if self.channels[&channel].kind == DIRECT {
            event["user"] = guild::get_user(user_name).to_json();
        } else {
            event["member"] = guild::get_user(user_name).to_member_json();
            event["guild_id"] = GUILD.to_string().into();
        }
        self.interactions.insert(
            id,
            Interaction { kind, created_at: Instant::now(), acknowledged: false, replies: replies.clone() },
        );
        self.dispatch_event("INTERACTION_CREATE", &event);
        replies
    }

    pub fn register_commands(&mut self, request: &ApiRequest) -> ApiResult {
        validate_options(&request.body, 100)?;
        self.commands.update_state(|commands| *commands = request.body.as_array().cloned().unwrap_or_default());
        Ok(request.body.clone())
    }

    pub fn handle_initial_response(&mut self, token: u64, request: &ApiRequest) -> ApiResult {
        // The deadline is enforced only with the rate limits, so that a slow machine does not fail ordinary scenarios.
        let is_unexpired = |interaction: &&mut Interaction| {
            !self.limits.enforced || request.received_at - interaction.created_at < Duration::from_secs(3)
        };
        let interaction = self.interactions.get_mut(&token).filter(is_unexpired);
        let interaction = interaction.ok_or(ApiError::Response(404, 10062, "Unknown interaction"))?;
        require_valid(!interaction.acknowledged, "the interaction has been acknowledged already")?;
        let data = &request.body["data"];
        match (interaction.kind, request.body["type"].as_u64()) {
            (AUTOCOMPLETE, Some(8)) => require_valid(
                data["choices"].as_array().is_some_and(|choices| choices.len() <= 25),
                "at most 25 choices",
            )?,
            (COMMAND | CLICK, Some(4)) => require_ephemeral(data).and(validate_message(data, &request.files))?,
            (COMMAND | CLICK, Some(5)) => require_ephemeral(data)?,
            _ => require_valid(false, "invalid response type for this interaction type")?,
        }
        interaction.acknowledged = true;
        if request.body["type"] != 5 {
            interaction.replies.update_state(|replies| replies.push(data.clone()));
        }
        Ok(Value::Null)
    }

    pub fn handle_follow_up(&mut self, token: u64, request: &ApiRequest) -> ApiResult {
        let interaction = self.interactions.get(&token).filter(|interaction| interaction.acknowledged);
        let interaction = interaction.ok_or(ApiError::Response(404, 10015, "Unknown Webhook"))?;
        validate_message(&request.body, &request.files)?;
        if request.method == "POST" {
            require_ephemeral(&request.body)?;
        }
        interaction.replies.update_state(|replies| replies.push(request.body.clone()));
        Ok(json!({ "id": self.generate_id().to_string() }))
    }
}

fn require_ephemeral(body: &Value) -> Result<(), ApiError> {
    require_valid(body["flags"].as_u64().unwrap_or_default() & EPHEMERAL != 0, "the reply must have the EPHEMERAL flag")
}

/// Validates commands, subcommands or arguments, which all have the same constraints.
fn validate_options(options: &Value, max_count: usize) -> Result<(), ApiError> {
    let options = options.as_array().map_or(&[][..], Vec::as_slice);
    require_valid(options.len() <= max_count, "too many commands or options")?;
    require_valid(options.is_sorted_by_key(|option| option["required"] != true), "required options come first")?;
    for option in options {
        let (name, description) =
            (option["name"].as_str().unwrap_or_default(), option["description"].as_str().unwrap_or_default());
        let is_valid_name = (1..=32).contains(&name.len())
            && name.chars().all(|character| character.is_lowercase() || "-_".contains(character));
        let is_unique = options.iter().filter(|other| other["name"] == name).count() == 1;
        require_valid(
            is_valid_name && is_unique && (1..=100).contains(&description.chars().count()),
            &format!("`{name}` has an invalid name or description"),
        )?;
        validate_options(&option["options"], 25)?;
    }
    Ok(())
}
