//! The task lifecycle, with its limits, failures and recovery.

mod approvals;
mod assignment;
mod budget;
mod chaos;
mod failures;
mod follow_ups;
mod lead;
mod lifecycle;
mod limits;
mod listing;
mod progress;
mod projects;
mod questions;
mod recovery;
mod schedules;
mod summaries;
mod usage_limits;
