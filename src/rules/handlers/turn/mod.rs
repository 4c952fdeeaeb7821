//! Handles the events of an agent's turn, from its start to its result.

pub mod end;
mod failure;
pub mod permission_request;
pub mod start;
pub mod tools;
pub mod usage_report;
