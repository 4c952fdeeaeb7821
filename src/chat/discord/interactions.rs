//! Handles slash commands, autocomplete requests and button clicks. Discord requires an initial response to each within
//! three seconds.

use std::{pin::pin, sync::Arc, time::Duration};

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;
use twilight_http::routing::Route;
use twilight_model::{
    application::interaction::InteractionType, channel::message::MessageFlags,
    http::interaction::InteractionResponseType as Response,
};

use super::{
    Discord,
    client::build_upload_request,
    error::DiscordError,
    incoming::{Members, MessageConverter},
    mentions::{TagKind, find_mention_tags},
    model::{Interaction, InteractionData, extract_timestamp},
    outgoing::build_body_with_file,
};
use crate::{
    chat::retry::retry_with_backoff,
    domain::{ArgumentKind, ButtonClick, COMMANDS, ChatContext, File, Reply, User, UserId},
    orchestrator::{Suggestion, WorkspaceHandle},
    ports::MessageChunk,
    rules::parse::parse_command_arguments,
};

/// A reply that is ready within this time takes one request. A slower one is deferred and takes two.
const DEFER_AFTER: Duration = Duration::from_millis(700);
const AUTOCOMPLETE_TIMEOUT: Duration = Duration::from_secs(2);
const INITIAL_RESPONSE_TIMEOUT: TimeDelta = TimeDelta::seconds(3);
const TOKEN_LIFETIME: Duration = Duration::from_mins(15);

/// Returns true if the response deadline has passed. Discord has then shown the user a failure, and the user may have
/// retried.
pub fn is_expired(interaction: &Interaction) -> bool {
    Utc::now() - extract_timestamp(interaction.id.cast()) > INITIAL_RESPONSE_TIMEOUT
}

struct InteractionContext {
    discord: Arc<Discord>,
    interaction: Interaction,
}

pub async fn handle_interaction(discord: Arc<Discord>, handle: WorkspaceHandle, interaction: Interaction) {
    let context = InteractionContext { discord, interaction };
    let result = match context.interaction.kind {
        InteractionType::ApplicationCommandAutocomplete => context.handle_autocomplete(handle).await,
        _ => timeout(TOKEN_LIFETIME, context.execute_and_reply(&handle)).await.unwrap_or(Ok(())),
    };
    if let Err(error) = result {
        warn!("failed to respond to an interaction: {error}");
    }
}

impl InteractionContext {
    async fn handle_autocomplete(&self, handle: WorkspaceHandle) -> Result<(), DiscordError> {
        let (command_name, options) = parse_command_data(&self.interaction.data);
        let focused = options.iter().find(|option| option.focused);
        let kind = focused.map_or(ArgumentKind::Text, |option| get_argument_kind(&command_name, &option.name));
        let prefix = focused.and_then(|option| option.value.clone()).unwrap_or_default();
        let (user, context) = self.resolve_requester().await?;
        // The lookup is spawned so that it continues after the timeout, and its result is ready for the next keystroke.
        let lookup = tokio::spawn(async move { handle.list_suggestions(kind, &prefix, &user, &context).await });
        let suggestions = timeout(AUTOCOMPLETE_TIMEOUT, lookup).await.ok().and_then(Result::ok).unwrap_or_default();
        let choice = |Suggestion { label, value }| json!({ "name": label, "value": value });
        let choices = json!({ "choices": Vec::from_iter(suggestions.into_iter().map(choice)) });
        self.send_initial_response(Response::ApplicationCommandAutocompleteResult, choices, None).await
    }

    async fn execute_and_reply(&self, handle: &WorkspaceHandle) -> Result<(), DiscordError> {
        let mut execution = pin!(self.execute_interaction(handle));
        let chunks = match timeout(DEFER_AFTER, &mut execution).await {
            Ok(chunks) => {
                let chunks = chunks?;
                self.send_initial_response(
                    Response::ChannelMessageWithSource,
                    build_ephemeral_body(&chunks[0]),
                    chunks[0].file.as_ref(),
                )
                .await?;
                chunks
            }
            Err(_) => {
                let flags = json!({ "flags": MessageFlags::EPHEMERAL });
                let (chunks, deferred) = tokio::join!(
                    execution,
                    self.send_initial_response(Response::DeferredChannelMessageWithSource, flags, None)
                );
                let chunks = deferred.and(chunks)?;
                let (application_id, interaction_token) =
                    (self.interaction.application_id.get(), &self.interaction.token);
                let route = Route::UpdateInteractionOriginal { application_id, interaction_token };
                let request =
                    build_upload_request(route, &build_body_with_file(&chunks[0], None), chunks[0].file.as_ref());
                retry_with_backoff("to send an ephemeral reply", || self.discord.send_interaction_response(&request))
                    .await?;
                chunks
            }
        };
        for chunk in &chunks[1..] {
            let (webhook_id, token) = (self.interaction.application_id.get(), &self.interaction.token);
            let route = Route::ExecuteWebhook { webhook_id, token, thread_id: None, wait: None, with_components: None };
            self.discord
                .send_interaction_response(&build_upload_request(
                    route,
                    &build_ephemeral_body(chunk),
                    chunk.file.as_ref(),
                ))
                .await?;
        }
        Ok(())
    }

    async fn execute_interaction(&self, handle: &WorkspaceHandle) -> Result<Vec<MessageChunk>, DiscordError> {
        let data = &self.interaction.data;
        let reply = match (self.resolve_requester().await, self.interaction.kind) {
            (Err(error), _) => {
                Reply::from_error(format!("Nothing was done. {error}. Check that the bot can view this channel."))
            }
            (Ok((user, context)), InteractionType::MessageComponent) => match data.custom_id.parse() {
                Ok(button) => handle.submit_click(ButtonClick { button, user, origin: context }).await,
                Err(_) => Reply::from_error("That button no longer does anything."),
            },
            (Ok((user, context)), _) => {
                let (command_name, options) = parse_command_data(data);
                let arguments: Vec<_> =
                    options.iter().filter_map(|option| Some((option.name.as_str(), option.value.clone()?))).collect();
                match parse_command_arguments(&command_name, &arguments) {
                    Ok(invocation) => {
                        handle
                            .run_command(invocation, user, find_mentioned_user(&command_name, &arguments), context)
                            .await
                    }
                    Err(parse_error) => Reply::from_error(parse_error),
                }
            }
        };
        self.discord.render_chunks(&reply.message).await
    }

    async fn resolve_requester(&self) -> Result<(User, ChatContext), DiscordError> {
        let Interaction { channel, member, user, guild_id, .. } = &self.interaction;
        if guild_id.is_none() {
            self.discord.cache.send_modify(|cache| cache.insert_direct_channel(channel.id));
        }
        let (identity, location) =
            (self.discord.load_identity().await?, self.discord.resolve_location(channel.id).await?);
        let user = member.as_ref().and_then(|member| member.user.as_ref()).or(user.as_ref());
        let user = user.ok_or_else(|| DiscordError::Unreachable("the interaction has no user".to_owned()))?;
        let cache = &self.discord.cache.borrow();
        let converter =
            MessageConverter { identity, cache, settings: None, location: &location, members: &Members::new() };
        Ok((converter.convert_user(user, member.as_ref()), location.context))
    }

    async fn send_initial_response(
        &self,
        kind: Response,
        data: Value,
        file: Option<&File>,
    ) -> Result<(), DiscordError> {
        let (interaction_id, interaction_token) = (self.interaction.id.get(), &self.interaction.token);
        let route = Route::InteractionCallback { interaction_id, interaction_token, with_response: false };
        let request = build_upload_request(route, &json!({ "type": kind, "data": data }), file);
        self.discord.send_interaction_response(&request).await
    }
}

fn build_ephemeral_body(chunk: &MessageChunk) -> Value {
    let mut body = build_body_with_file(chunk, None);
    body["flags"] = json!(MessageFlags::EPHEMERAL | MessageFlags::SUPPRESS_EMBEDS);
    body
}

/// Returns the full command name and its options. A subcommand is represented as a single option without a value.
fn parse_command_data(command: &InteractionData) -> (String, &[InteractionData]) {
    match &command.options[..] {
        [subcommand] if subcommand.value.is_none() => {
            (format!("{} {}", command.name, subcommand.name), &subcommand.options)
        }
        options => (command.name.clone(), options),
    }
}

fn get_argument_kind(command_name: &str, argument_name: &str) -> ArgumentKind {
    let mut arguments = COMMANDS.iter().filter(|spec| spec.name == command_name).flat_map(|spec| spec.arguments);
    arguments.find(|argument| argument.name == argument_name).map_or(ArgumentKind::Text, |argument| argument.kind)
}

fn find_mentioned_user(command_name: &str, arguments: &[(&str, String)]) -> Option<UserId> {
    arguments.iter().find_map(|(name, value)| match get_argument_kind(command_name, name) {
        ArgumentKind::User => Some(UserId::new(value)),
        _ => find_mention_tags(value).find(|(_, tag, _)| *tag == TagKind::User).map(|(.., id)| UserId::new(id)),
    })
}
