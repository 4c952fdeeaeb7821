//! The user-facing text for a violation.

use std::path::{Path, PathBuf};

use super::{
    policy::{Cause, Scope, Violation},
    process_table::{Launch, Member},
};
use crate::domain::{quote_user_input, truncate_line};

/// Says what was terminated, why, and what to do. Each sentence has its own line, because a chat shows only the start
/// of a long line of output. `largest_output` is the largest file that `members` were writing, with its size.
pub fn explain_violation(
    violation: &Violation,
    launch: &Launch,
    members: &[Member],
    largest_output: Option<(PathBuf, u64)>,
) -> String {
    let program = match violation.cause {
        Cause::TaskMemory { .. } | Cause::MachineMemory { .. } => {
            members.iter().max_by_key(|member| member.resident_bytes)
        }
        Cause::TaskThreads { .. } | Cause::MachineThreads { .. } => {
            members.iter().max_by_key(|member| member.thread_count)
        }
        Cause::DiskReserve { .. } | Cause::TemporarySpace(_) => {
            members.iter().max_by_key(|member| member.read_write_counters().total_bytes)
        }
    };
    let subject = match violation.scope {
        Scope::Launch if launch.is_agent => "the agent",
        Scope::AllAgentCommands => "the agent's commands",
        _ => "a command",
    };
    let action = program.map(|program| format!("Terminated {subject} ({}).", quote_user_input(&program.name)));
    let owner = if launch.target.is_task { "The task" } else { "The conversations" };
    let reason = match &violation.cause {
        Cause::TaskMemory { limit_bytes, temporary_bytes } => format!(
            "{owner} used over {} MiB of memory, the limit in `task_memory_mb`.{}",
            limit_bytes >> 20,
            match temporary_bytes >> 20 {
                0 => String::new(),
                mebibytes => format!("\nThat includes {mebibytes} MiB of files in `/tmp`, `/var/tmp` and `/dev/shm`."),
            }
        ),
        Cause::MachineMemory { available_bytes } => format!(
            "The machine had only {} MiB of memory left.\n{owner} had the largest commands. Use less, or run fewer tasks at once.",
            available_bytes >> 20
        ),
        Cause::TaskThreads { limit } => {
            format!("{owner} had over {limit} processes and threads, the limit in `task_processes`.")
        }
        Cause::MachineThreads { limit } => format!(
            "All tasks together had over {limit} processes and threads, near the machine's limit.\n{owner} had the largest commands."
        ),
        Cause::DiskReserve { reserve_bytes } => format!(
            "It was writing with under {} MiB of disk space left, the limit in `disk_reserve_mb`.\nDelete {}.",
            reserve_bytes >> 20,
            largest_output.map_or("the files that it wrote".to_owned(), |(path, bytes)| format!(
                "{} ({} MiB) and its other output",
                format_path(&path, launch),
                bytes >> 20
            ))
        ),
        Cause::TemporarySpace(directory) => format!(
            "`{}` was full. Its size is half of `task_memory_mb`.{}",
            directory.path,
            if launch.is_agent { "\nIts largest files were deleted." } else { "" }
        ),
    };
    Vec::from_iter(action.into_iter().chain([reason])).join("\n")
}

/// Formats a path inside a mount relative to it, which is valid both inside and outside the sandbox.
fn format_path(path: &Path, launch: &Launch) -> String {
    let relative_path = launch.target.mounts.iter().find_map(|mount| path.strip_prefix(&mount.destination).ok());
    format!("`{}`", truncate_line(&relative_path.unwrap_or(path).to_string_lossy(), 200).replace('`', "'"))
}
