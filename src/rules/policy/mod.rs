//! Decisions that read the state and the settings, and change nothing.

pub mod access;
pub mod budget;
pub mod checkout;
pub mod choices;
pub mod forge;
pub mod hold;
pub mod job;
pub mod lookup;
pub mod network;
pub mod permission;
pub mod privacy;
pub mod routing;
