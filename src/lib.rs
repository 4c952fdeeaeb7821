//! threadcrew runs a team of coding agents from chat.
//!
//! Adapters convert platform input to events, a pure function makes the decisions, and SQLite stores all state. See
//! `docs/architecture.md` for an overview.

pub mod agent;
mod atomic_file;
pub mod chat;
pub mod cli;
pub mod config;
pub mod domain;
pub mod github;
pub mod launcher;
pub mod orchestrator;
pub mod panic_safety;
pub mod ports;
pub mod prompt;
pub mod repo;
pub mod rules;
pub mod secrets;
pub mod store;
