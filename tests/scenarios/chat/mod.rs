//! Conversations, commands and the platform adapters.

mod attachments;
mod board;
mod board_server;
mod browser;
mod commands;
mod conversations;
mod discord_backfill;
mod discord_connection;
mod discord_messages;
mod discord_rate_limits;
mod exchanges;
mod markdown_properties;
mod memory;
mod privacy;
mod reload;
mod routing;
mod slack_backfill;
mod slack_connection;
mod slack_incoming;
mod slack_outgoing;
