//! End-to-end tests of user-visible behaviour: the real binary, adapters, database and git against fake servers.

#[path = "../support/mod.rs"]
pub mod support;

mod agents;
mod architecture;
mod chat;
mod cli;
mod repo;
mod supervision;
mod tasks;
mod upgrade;
