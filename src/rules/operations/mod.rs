//! State changes that handlers and the scheduler share.

pub mod channels;
pub mod clock;
pub mod deferral;
pub mod delivery;
pub mod handoff;
pub mod host_question;
pub mod input_request;
pub mod interrupt;
pub mod job;
pub mod participants;
pub mod pause;
pub mod permission_request;
pub mod reconcile_config;
pub mod reservation;
pub mod schedule;
pub mod summary;
pub mod task;
pub mod transcript;
pub mod usage;
pub mod usage_limit;
pub mod work_items;
