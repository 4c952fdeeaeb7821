//! The chat adapters. Each converts platform events to domain events and renders outgoing messages. Routing is decided
//! in `rules`.

pub mod board;
pub mod discord;
mod download;
pub mod markdown;
mod mentions;
mod retry;
pub mod slack;
