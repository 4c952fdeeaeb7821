//! Builds slash command definitions from `COMMANDS`, and registers them.

use std::sync::Arc;

use serde_json::{Value, json};
use tracing::{info, warn};
use twilight_http::routing::Route;
use twilight_model::{
    application::{command::CommandOptionType, interaction::InteractionContextType},
    oauth::ApplicationIntegrationType,
};

use super::{Discord, client::build_json_request, model::ApplicationId};
use crate::{
    chat::retry::retry_with_backoff,
    domain::{Argument, ArgumentKind, COMMANDS, CommandSpec},
    orchestrator::WorkspaceHandle,
    ports::Priority,
};

/// Registers the slash commands unless they are unchanged, because Discord rate-limits command creation.
pub async fn register_commands(discord: Arc<Discord>, application: ApplicationId, handle: WorkspaceHandle) {
    let (registered_commands, commands) =
        (handle.open_registered_commands(&application.to_string()), build_definitions());
    if registered_commands.load().await.is_ok_and(|cached| cached.as_ref() == Some(&commands)) {
        return;
    }
    let request = build_json_request(Route::SetGlobalCommands { application_id: application.get() }, &commands);
    match retry_with_backoff("to register slash commands", || {
        discord.shared_bot.send_request(request.clone(), Priority::High)
    })
    .await
    {
        // If this write fails, the commands are registered again at the next start.
        Ok(_) => {
            let _ = registered_commands.save(&commands).await;
            info!("registered the slash commands");
        }
        Err(error) => warn!("failed to register slash commands; use `!help` until the next start: {error}"),
    }
}

fn build_definitions() -> Value {
    let group_name = |spec: &CommandSpec| spec.name.split(' ').next().unwrap_or_default();
    let commands = COMMANDS.chunk_by(|previous, next| group_name(previous) == group_name(next)).map(|specs| {
        let name = group_name(&specs[0]);
        let mut command = match specs {
            [spec] if spec.name == name => build_definition(name, spec),
            group => {
                let subcommand_names: Vec<_> = group.iter().map(|spec| spec.name[name.len()..].trim()).collect();
                let subcommands = subcommand_names.iter().zip(group).map(|(subcommand_name, spec)| {
                    let mut subcommand = build_definition(subcommand_name, spec);
                    subcommand["type"] = json!(CommandOptionType::SubCommand);
                    subcommand
                });
                json!({ "name": name, "description": subcommand_names.join(", "), "options": Vec::from_iter(subcommands) })
            }
        };
        command["contexts"] = json!([InteractionContextType::Guild, InteractionContextType::BotDm]);
        command["integration_types"] = json!([ApplicationIntegrationType::GuildInstall]);
        command
    });
    commands.collect()
}

fn build_definition(name: &str, spec: &CommandSpec) -> Value {
    json!({ "name": name, "description": spec.description, "options": Vec::from_iter(spec.arguments.iter().map(build_option)) })
}

fn build_option(argument: &Argument) -> Value {
    let kind = if argument.kind == ArgumentKind::User { CommandOptionType::User } else { CommandOptionType::String };
    let mut option = json!({ "type": kind, "name": argument.name, "description": argument.description, "required": argument.required });
    if !matches!(argument.kind, ArgumentKind::Text | ArgumentKind::User) {
        option["autocomplete"] = true.into();
    }
    option
}
