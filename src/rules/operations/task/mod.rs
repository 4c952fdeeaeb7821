//! A task, from its assignment to its outcome.

pub mod assign;
pub mod concurrency;
pub mod create;
pub mod lifecycle;
