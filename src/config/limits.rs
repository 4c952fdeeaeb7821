//! Resolves `[limits]` and `[sessions]`.

use std::{num::NonZero, thread::available_parallelism, time::Duration};

use super::{ConfigError, ConfigSource, file, values};
use crate::domain::{Limits, SessionResetPolicy};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// Several times what a fast disk writes between two samples of the resource monitor.
const DEFAULT_DISK_RESERVE_BYTES: u64 = 2 << 30;

pub fn resolve_limits(section: &file::LimitsSection) -> Limits {
    let default = Limits::default();
    let minutes_or_default =
        |limit: Option<values::Limit>, default| limit.map_or(default, |limit| limit.to_duration(MINUTE));
    Limits {
        exchanges: section.exchanges.map_or(default.exchanges, |count| count.to_u16().into()),
        max_thread_agents: section.max_thread_agents.map_or(default.max_thread_agents, |count| count.to_u16().into()),
        concurrent_turns: section.concurrent_turns.map_or(default.concurrent_turns, |count| count.to_u16().into()),
        concurrent_checks: section.concurrent_checks.map_or_else(
            || available_parallelism().map_or(1, NonZero::get).min(default.concurrent_checks),
            |count| count.to_u16().into(),
        ),
        stall_timeout: minutes_or_default(section.stall_minutes, default.stall_timeout),
        check_timeout: minutes_or_default(section.check_minutes, default.check_timeout),
        idle_timeout: minutes_or_default(section.hibernate_minutes, default.idle_timeout),
        task_usd: section.task_usd.map_or(default.task_usd, |limit| limit.0),
        daily_usd: section.daily_usd.map_or(default.daily_usd, |limit| limit.0),
        task_time: minutes_or_default(section.task_minutes, default.task_time),
        approval_timeout: minutes_or_default(section.approval_minutes, default.approval_timeout),
        initial_backoff: section.retry_seconds.map_or(default.initial_backoff, |seconds| seconds.0),
    }
}

/// An outer `None` selects a default that depends on the machine. An inner `None` disables the limit.
#[derive(Clone, Debug)]
pub struct ResourceLimitsConfig {
    pub task_memory_bytes: Option<Option<u64>>,
    pub task_processes: Option<Option<u64>>,
    /// `None` disables the reserve.
    pub disk_reserve_bytes: Option<u64>,
}

pub fn resolve_resource_limits(section: &file::LimitsSection) -> ResourceLimitsConfig {
    let to_bytes = |limit: values::WholeLimit| limit.0.map(|mebibytes| u64::from(mebibytes) << 20);
    ResourceLimitsConfig {
        task_memory_bytes: section.task_memory_mb.map(to_bytes),
        task_processes: section.task_processes.map(|limit| limit.0.map(u64::from)),
        disk_reserve_bytes: section.disk_reserve_mb.map_or(Some(DEFAULT_DISK_RESERVE_BYTES), to_bytes),
    }
}

pub fn resolve_reset_policy(
    sessions: &file::SessionsSection,
    source: &ConfigSource,
) -> Result<SessionResetPolicy, ConfigError> {
    match (sessions.reset, sessions.idle_hours.and_then(|limit| limit.to_duration(HOUR))) {
        (file::ResetMode::Idle, Some(idle_timeout)) => Ok(SessionResetPolicy::Idle(idle_timeout)),
        (file::ResetMode::Idle, None) => {
            Err(source.build_error_at_key("sessions.reset", "`reset = \"idle\"` needs `idle_hours`; add it"))
        }
        (_, Some(_)) => {
            Err(source.build_error_at_key("sessions.idle_hours", "`idle_hours` has no effect; set `reset = \"idle\"`"))
        }
        (file::ResetMode::Never, None) => Ok(SessionResetPolicy::Never),
        (file::ResetMode::Daily, None) => Ok(SessionResetPolicy::Daily),
    }
}

/// Returns `None` if transcripts are kept indefinitely.
pub fn resolve_transcript_retention(sessions: &file::SessionsSection) -> Option<Duration> {
    sessions.keep_days?.to_duration(DAY)
}
