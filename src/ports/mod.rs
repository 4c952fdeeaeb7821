//! The traits through which the orchestrator accesses chat platforms, agents, repositories and the forge.

mod agent;
mod chat;
mod checkouts;
mod forge;
mod network;

pub use agent::*;
pub use chat::*;
pub use checkouts::*;
pub use forge::*;
pub use network::*;
