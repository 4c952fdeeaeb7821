//! Domain model: plain data types that all other layers share. This module depends on no other layer.

mod backoff;
mod branch_name;
mod chat;
mod command;
mod crontab;
mod decision;
mod effect;
mod event;
mod execution_target;
mod forge;
mod global_state;
mod host;
mod ids;
mod job;
mod known_channels;
mod network;
mod outgoing_message;
mod rich_text;
mod settings;
mod step;
mod step_queue;
mod task;
mod thread;
mod time_zone;
mod tool;
mod transcript;

pub use backoff::*;
pub use branch_name::*;
pub use chat::*;
pub use command::*;
pub use crontab::*;
pub use decision::*;
pub use effect::*;
pub use event::*;
pub use execution_target::*;
pub use forge::*;
pub use global_state::*;
pub use host::*;
pub use ids::*;
pub use job::*;
pub use known_channels::*;
pub use network::*;
pub use outgoing_message::*;
pub use rich_text::*;
pub use settings::*;
pub use step::*;
pub use step_queue::*;
pub use task::*;
pub use thread::*;
pub use time_zone::*;
pub use tool::*;
pub use transcript::*;

pub type Time = chrono::DateTime<chrono::Utc>;

/// The tolerance for rounding errors in sums of costs, in US dollars.
pub const COST_EPSILON: f64 = 1e-7;
pub const MAX_ATTACHMENT_BYTES: u64 = 25 << 20;
pub const MAX_RESPONSE_BYTES: usize = 1 << 20;
pub const MAX_QUEUED_MESSAGES: u32 = 200;
/// A response that needs more chunks than this is truncated, and the full text is attached as a file.
pub const MAX_RESPONSE_CHUNKS: usize = 5;
