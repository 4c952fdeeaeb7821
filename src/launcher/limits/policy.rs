//! Decides from one sample which command to terminate. It reads nothing.

use std::{collections::BTreeMap, time::Duration};

use super::capacity::MemoryState;
use crate::domain::{ProjectId, ThreadId};

/// The machine is low on memory when less than 1/`LOW_MEMORY_DIVISOR` of it is available.
const LOW_MEMORY_DIVISOR: u64 = 16;
/// Tasks that together use less than 1/`MIN_MEMORY_SHARE_DIVISOR` of the memory are not the cause of a shortage.
const MIN_MEMORY_SHARE_DIVISOR: u64 = 4;
/// A command that has used less of the disk reserve is never terminated, so that edits and commits stay possible.
const MIN_DISK_BYTES: u64 = 32 << 20;
/// The fastest expected growth of memory or disk usage. It determines how soon a limit could be reached.
const MAX_BYTES_PER_SECOND: f64 = 4e9;
pub const MIN_INTERVAL: Duration = Duration::from_millis(100);
pub const MAX_INTERVAL: Duration = Duration::from_millis(500);

/// `None` disables a limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResourceLimits {
    pub task_memory_bytes: Option<u64>,
    pub task_threads: Option<u64>,
    /// For all tasks together. It applies only if `task_threads` is set.
    pub total_threads: u64,
    pub disk_reserve_bytes: Option<u64>,
}

/// The processes of one owner share the per-task limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// Commands that serve no task, such as the baseline, have the default thread id.
    Task(ProjectId, ThreadId),
    Conversations,
}

/// The part of a launch that is measured and terminated as a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    /// An agent with its helper processes.
    Agent,
    /// A command that an agent started, identified by its process group.
    AgentCommand(i32),
    /// All processes of `setup` or `check`.
    ProjectCommand,
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub launch_id: String,
    pub owner: Owner,
    pub role: Role,
    pub memory_bytes: u64,
    pub thread_count: u64,
    /// The disk space that it has used since the free space fell below the reserve.
    pub disk_bytes: u64,
    /// It was running when the free space was at or above the reserve.
    pub has_seen_intact_reserve: bool,
    /// The part of `memory_bytes` that is in the sandbox's in-memory directories. For an agent, this includes the files
    /// of commands that have exited.
    pub temporary_bytes: u64,
}

/// An in-memory directory of a sandbox that has no space or no inodes left.
#[derive(Clone, Debug, PartialEq)]
pub struct FullDirectory {
    pub launch_id: String,
    pub path: &'static str,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub consumers: Vec<Consumer>,
    pub full_directories: Vec<FullDirectory>,
    pub memory: Option<MemoryState>,
    pub free_disk_bytes: Option<u64>,
    /// For each owner, the free bytes when its first command was terminated since the free space fell below the reserve.
    pub disk_floors: BTreeMap<Owner, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    TaskMemory { limit_bytes: u64, temporary_bytes: u64 },
    MachineMemory { available_bytes: u64 },
    TaskThreads { limit: u64 },
    MachineThreads { limit: u64 },
    DiskReserve { reserve_bytes: u64 },
    TemporarySpace(FullDirectory),
}

/// The processes of a launch to terminate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Nothing,
    AgentCommand(i32),
    AllAgentCommands,
    Launch,
}

impl Scope {
    fn from_role(role: Role) -> Self {
        match role {
            Role::AgentCommand(group) => Scope::AgentCommand(group),
            Role::Agent | Role::ProjectCommand => Scope::Launch,
        }
    }

    pub fn contains(self, role: Role) -> bool {
        match self {
            Scope::Nothing => false,
            Scope::AgentCommand(group) => role == Role::AgentCommand(group),
            Scope::AllAgentCommands => role != Role::Agent,
            Scope::Launch => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub cause: Cause,
    pub launch_id: String,
    pub scope: Scope,
}

type Metric = fn(&Consumer) -> u64;
const MEMORY: Metric = |consumer| consumer.memory_bytes;
const PROCESS_MEMORY: Metric = |consumer| consumer.memory_bytes.saturating_sub(consumer.temporary_bytes);
const THREADS: Metric = |consumer| consumer.thread_count;

/// Returns the most urgent violation. The caller takes a new sample after it has acted on it.
pub fn find_violation(sample: &Sample, limits: &ResourceLimits) -> Option<Violation> {
    let groups = group_by_owner(sample, has_task_limits);
    let find_group_over_limit = |metric, limit| {
        groups
            .iter()
            .map(|group| (group, sum_usage(group, metric).saturating_sub(limit)))
            .find(|(_, excess)| *excess > 0)
    };
    let sum_total = |metric: Metric| sample.consumers.iter().map(metric).sum::<u64>();
    let check_task_threads = || {
        let limit = limits.task_threads?;
        let (group, excess) = find_group_over_limit(THREADS, limit)?;
        select_offender(group, THREADS, THREADS, excess, Cause::TaskThreads { limit })
    };
    let check_machine_threads = || {
        let limit = limits.task_threads.and(Some(limits.total_threads))?;
        let excess = sum_total(THREADS).saturating_sub(limit);
        select_machine_offender(sample, THREADS, excess, Cause::MachineThreads { limit })
    };
    let check_task_memory = || {
        let limit_bytes = limits.task_memory_bytes?;
        let (group, excess) = find_group_over_limit(MEMORY, limit_bytes)?;
        let temporary_bytes = sum_usage(group, |consumer| consumer.temporary_bytes);
        select_offender(group, MEMORY, PROCESS_MEMORY, excess, Cause::TaskMemory { limit_bytes, temporary_bytes })
    };
    let check_machine_memory = || {
        let MemoryState { total_bytes, available_bytes } = limits.task_memory_bytes.and(sample.memory)?;
        if sum_total(MEMORY) < total_bytes / MIN_MEMORY_SHARE_DIVISOR {
            return None;
        }
        let excess = (total_bytes / LOW_MEMORY_DIVISOR).saturating_sub(available_bytes);
        select_machine_offender(sample, MEMORY, excess, Cause::MachineMemory { available_bytes })
    };
    check_task_threads()
        .or_else(check_machine_threads)
        .or_else(|| check_temporary_space(sample))
        .or_else(check_task_memory)
        .or_else(check_machine_memory)
        .or_else(|| check_disk_reserve(sample, limits.disk_reserve_bytes?))
}

/// Returns the time until the next sample, which is shorter the closer `sample` is to a limit.
pub fn select_interval(sample: &Sample, limits: &ResourceLimits) -> Duration {
    let groups = group_by_owner(sample, has_task_limits);
    let largest_bytes = groups.iter().map(|group| sum_usage(group, MEMORY)).max().unwrap_or(0);
    let margins = [
        limits.task_memory_bytes.map(|limit| limit.saturating_sub(largest_bytes)),
        limits
            .task_memory_bytes
            .and(sample.memory)
            .map(|memory| memory.available_bytes.saturating_sub(memory.total_bytes / LOW_MEMORY_DIVISOR)),
        sample.free_disk_bytes.zip(limits.disk_reserve_bytes).map(|(free, reserve)| free.saturating_sub(reserve)),
    ];
    let to_interval = |bytes| Duration::from_secs_f64(bytes as f64 / MAX_BYTES_PER_SECOND);
    margins.into_iter().flatten().min().map_or(MAX_INTERVAL, to_interval).clamp(MIN_INTERVAL, MAX_INTERVAL)
}

/// The conversations' agents are exempt, because their size depends on the number of conversations that they serve.
fn has_task_limits(consumer: &&Consumer) -> bool {
    consumer.owner != Owner::Conversations || consumer.role != Role::Agent
}

fn group_by_owner(sample: &Sample, predicate: fn(&&Consumer) -> bool) -> Vec<Vec<&Consumer>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    sample
        .consumers
        .iter()
        .filter(predicate)
        .for_each(|consumer| groups.entry(&consumer.owner).or_default().push(consumer));
    groups.into_values().collect()
}

fn sum_usage(consumers: &[&Consumer], metric: Metric) -> u64 {
    consumers.iter().map(|consumer| metric(consumer)).sum()
}

fn build_violation(consumer: &Consumer, cause: Cause) -> Violation {
    Violation { cause, launch_id: consumer.launch_id.clone(), scope: Scope::from_role(consumer.role) }
}

/// Selects the largest command, or the largest agent if its `agent_metric` exceeds the usage of all commands together.
/// If the command uses less than `excess`, all commands of its agent are selected, because a fork loop can give each
/// process its own process group.
fn select_offender(
    group: &[&Consumer],
    metric: Metric,
    agent_metric: Metric,
    excess: u64,
    cause: Cause,
) -> Option<Violation> {
    let (agents, commands): (Vec<&Consumer>, Vec<&Consumer>) =
        group.iter().partition(|consumer| consumer.role == Role::Agent);
    let agent = agents.into_iter().max_by_key(|agent| metric(agent));
    if let Some(agent) = agent.filter(|agent| agent_metric(agent) > sum_usage(&commands, metric)) {
        return Some(build_violation(agent, cause));
    }
    let command = commands.into_iter().max_by_key(|command| metric(command))?;
    let mut violation = build_violation(command, cause);
    if command.role != Role::ProjectCommand && metric(command) < excess {
        violation.scope = Scope::AllAgentCommands;
    }
    Some(violation)
}

/// Selects the largest command of the owner whose commands use the most. Returns `None` if `excess` is zero, or if
/// terminating every command would not release that much.
fn select_machine_offender(sample: &Sample, metric: Metric, excess: u64, cause: Cause) -> Option<Violation> {
    let groups = group_by_owner(sample, |consumer| consumer.role != Role::Agent);
    if excess == 0 || sum_usage(&groups.concat(), metric) < excess {
        return None;
    }
    let group = groups.into_iter().max_by_key(|group| sum_usage(group, metric))?;
    Some(build_violation(group.into_iter().max_by_key(|command| metric(command))?, cause))
}

/// Selects the command that wrote at least half of a full directory. It may have exited already.
fn check_temporary_space(sample: &Sample) -> Option<Violation> {
    let directory = sample.full_directories.first()?;
    let is_offender = |consumer: &&Consumer| match consumer.role {
        Role::Agent => false,
        Role::AgentCommand(_) => consumer.temporary_bytes >= directory.size_bytes / 2,
        Role::ProjectCommand => true,
    };
    let consumers = sample.consumers.iter().filter(|consumer| consumer.launch_id == directory.launch_id);
    let offender = consumers.filter(is_offender).max_by_key(|consumer| consumer.temporary_bytes);
    Some(Violation {
        cause: Cause::TemporarySpace(directory.clone()),
        launch_id: directory.launch_id.clone(),
        scope: offender.map_or(Scope::Nothing, |consumer| Scope::from_role(consumer.role)),
    })
}

/// Selects the largest writer among those that have used as much as is left, or that are below their owner's floor.
/// While no owner has a floor, a writer that crossed the reserve is a candidate too.
fn check_disk_reserve(sample: &Sample, reserve_bytes: u64) -> Option<Violation> {
    let free_bytes = sample.free_disk_bytes.filter(|free_bytes| *free_bytes < reserve_bytes)?;
    let writers = sample.consumers.iter().filter(|consumer| consumer.disk_bytes >= MIN_DISK_BYTES);
    let is_offender = |writer: &&Consumer| {
        writer.disk_bytes >= free_bytes
            || sample.disk_floors.get(&writer.owner).is_some_and(|floor_bytes| free_bytes < *floor_bytes)
            || (writer.has_seen_intact_reserve && sample.disk_floors.is_empty())
    };
    let offender = writers.filter(is_offender).max_by_key(|writer| writer.disk_bytes)?;
    Some(build_violation(offender, Cause::DiskReserve { reserve_bytes }))
}
