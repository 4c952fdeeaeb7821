//! Tests of the choice of the command to terminate. Sizes are in MiB.

use super::{
    capacity::MemoryState,
    policy::{Cause, Consumer, FullDirectory, Owner, ResourceLimits, Role, Sample, Scope, find_violation},
};
use crate::domain::{ProjectId, ThreadId};

const LIMITS: ResourceLimits = ResourceLimits {
    task_memory_bytes: Some(1000 << 20),
    task_threads: Some(100),
    total_threads: 150,
    disk_reserve_bytes: Some(2000 << 20),
};

fn build_owner(task: u8) -> Owner {
    Owner::Task(ProjectId::new("web"), ThreadId(task.into()))
}

fn build_consumer(task: u8, role: Role, memory_mib: u64, thread_count: u64) -> Consumer {
    let (launch_id, owner, memory_bytes) = (task.to_string(), build_owner(task), memory_mib << 20);
    Consumer {
        launch_id,
        owner,
        role,
        memory_bytes,
        thread_count,
        disk_bytes: 0,
        has_seen_intact_reserve: false,
        temporary_bytes: 0,
    }
}

fn build_sample(consumers: impl IntoIterator<Item = Consumer>) -> Sample {
    Sample { consumers: Vec::from_iter(consumers), ..Sample::default() }
}

fn find_offender(sample: &Sample) -> Option<(u8, Scope)> {
    find_violation(sample, &LIMITS).map(|violation| (violation.launch_id.parse().unwrap(), violation.scope))
}

#[test]
fn largest_command_of_task_over_limit_is_selected() {
    let sample = build_sample([
        build_consumer(1, Role::ProjectCommand, 999, 1),
        build_consumer(2, Role::Agent, 450, 1),
        build_consumer(2, Role::AgentCommand(7), 400, 1),
        build_consumer(2, Role::AgentCommand(8), 200, 1),
    ]);
    assert_eq!(find_offender(&sample), Some((2, Scope::AgentCommand(7))));
    assert_eq!(find_violation(&sample, &ResourceLimits::default()), None);
}

#[test]
fn agent_is_selected_if_it_uses_more_than_all_commands() {
    let sample =
        build_sample([build_consumer(1, Role::Agent, 900, 1), build_consumer(1, Role::AgentCommand(7), 200, 1)]);
    assert_eq!(find_offender(&sample), Some((1, Scope::Launch)));
}

#[test]
fn fork_loop_with_separate_process_groups_selects_all_commands() {
    let commands = (0..90).map(|group| build_consumer(1, Role::AgentCommand(group), 1, 1));
    let sample = build_sample(commands.chain([build_consumer(1, Role::Agent, 1, 30)]));
    assert_eq!(find_offender(&sample), Some((1, Scope::AllAgentCommands)));
}

#[test]
fn largest_task_is_selected_when_all_tasks_have_too_many_threads() {
    let sample =
        build_sample([(1, 70), (2, 90)].map(|(task, count)| build_consumer(task, Role::ProjectCommand, 1, count)));
    assert_eq!(find_offender(&sample), Some((2, Scope::Launch)));
    assert_eq!(find_violation(&sample, &LIMITS).unwrap().cause, Cause::MachineThreads { limit: 150 });
}

#[test]
fn low_memory_selects_largest_task_unless_other_programs_caused_it() {
    let find = |total_mib: u64, available_mib: u64| {
        let consumers = [(1, 900), (2, 800)].map(|(task, size)| build_consumer(task, Role::AgentCommand(7), size, 1));
        let memory = MemoryState { total_bytes: total_mib << 20, available_bytes: available_mib << 20 };
        find_offender(&Sample { memory: Some(memory), ..build_sample(consumers) })
    };
    assert_eq!(find(2000, 100), Some((1, Scope::AgentCommand(7))));
    assert_eq!(find(2000, 200), None);
    assert_eq!(find(16_000, 100), None);
}

#[test]
fn disabled_task_limit_disables_machine_limit() {
    let memory = Some(MemoryState { total_bytes: 2000 << 20, available_bytes: 0 });
    let consumers = [1, 2].map(|task| build_consumer(task, Role::ProjectCommand, 900, 90));
    let sample = Sample { memory, ..build_sample(consumers) };
    let find_cause = |task_memory_bytes, task_threads| {
        find_violation(&sample, &ResourceLimits { task_memory_bytes, task_threads, ..LIMITS })
            .map(|violation| violation.cause)
    };
    assert_eq!(find_cause(None, LIMITS.task_threads), Some(Cause::MachineThreads { limit: 150 }));
    assert_eq!(find_cause(LIMITS.task_memory_bytes, None), Some(Cause::MachineMemory { available_bytes: 0 }));
    assert_eq!(find_cause(None, None), None);
}

#[test]
fn machine_shortage_selects_only_commands_that_can_end_it() {
    let find = |agent_thread_count, available_mib: u64, command_size| {
        let agents = [1, 2].map(|task| build_consumer(task, Role::Agent, 900 / u64::from(task), agent_thread_count));
        let command = build_consumer(2, Role::AgentCommand(7), command_size, command_size);
        let memory = Some(MemoryState { total_bytes: 1600 << 20, available_bytes: available_mib << 20 });
        find_offender(&Sample { memory, ..build_sample(agents.into_iter().chain([command])) })
    };
    assert_eq!(find(1, 90, 20), Some((2, Scope::AgentCommand(7))));
    assert_eq!(find(1, 90, 1), None);
    assert_eq!(find(70, 200, 20), Some((2, Scope::AgentCommand(7))));
    assert_eq!(find(80, 200, 1), None);
}

#[test]
fn task_limits_apply_to_commands_of_conversations_and_not_to_their_agents() {
    let find = |command_mib| {
        let consumers =
            [build_consumer(1, Role::Agent, 1100, 110), build_consumer(1, Role::AgentCommand(7), command_mib, 1)];
        find_offender(&build_sample(consumers.map(|consumer| Consumer { owner: Owner::Conversations, ..consumer })))
    };
    assert_eq!(find(1000), None);
    assert_eq!(find(1001), Some((1, Scope::AgentCommand(7))));
}

#[test]
fn temporary_files_of_exited_commands_do_not_select_agent() {
    let agent = Consumer { temporary_bytes: 450 << 20, ..build_consumer(1, Role::Agent, 650, 1) };
    let sample = build_sample([agent, build_consumer(1, Role::AgentCommand(7), 400, 1)]);
    let violation = find_violation(&sample, &LIMITS).unwrap();
    assert_eq!(violation.scope, Scope::AgentCommand(7));
    assert_eq!(violation.cause, Cause::TaskMemory { limit_bytes: 1000 << 20, temporary_bytes: 450 << 20 });
}

/// Returns the selected task, if the commands of tasks 1 and 2 started with `initial_mib` free and task 2 has `floor_mib`.
fn find_disk_offender(initial_mib: u64, free_mib: u64, written_mib: [u64; 2], floor_mib: Option<u64>) -> Option<u8> {
    let consumers = [1, 2].into_iter().zip(written_mib).map(|(task, size)| Consumer {
        disk_bytes: size << 20,
        has_seen_intact_reserve: Some(initial_mib << 20) >= LIMITS.disk_reserve_bytes,
        ..build_consumer(task, Role::AgentCommand(7), 1, 1)
    });
    let disk_floors = floor_mib.map(|floor| (build_owner(2), floor << 20)).into_iter().collect();
    let sample = Sample { free_disk_bytes: Some(free_mib << 20), disk_floors, ..build_sample(consumers) };
    find_offender(&sample).map(|(task, _)| task)
}

#[test]
fn writer_that_crosses_disk_reserve_is_selected() {
    assert_eq!(find_disk_offender(2500, 2000, [500, 0], None), None, "the reserve is intact");
    assert_eq!(find_disk_offender(2500, 1900, [40, 60], None), Some(2));
    assert_eq!(find_disk_offender(2500, 1990, [10, 0], None), None, "a small write crossed the reserve");
    assert_eq!(find_disk_offender(2500, 1500, [400, 0], Some(1900)), None, "another task crossed the reserve");
}

#[test]
fn writer_that_starts_below_disk_reserve_may_use_half_of_free_space() {
    assert_eq!(find_disk_offender(1900, 951, [949, 0], None), None);
    assert_eq!(find_disk_offender(1900, 950, [950, 0], None), Some(1));
}

#[test]
fn disk_floor_applies_only_to_its_owner_and_below_it() {
    assert_eq!(find_disk_offender(950, 710, [200, 40], Some(950)), Some(2));
    assert_eq!(find_disk_offender(950, 750, [200, 0], Some(950)), None, "task 1 has no floor");
    assert_eq!(find_disk_offender(1900, 1000, [0, 900], Some(950)), None, "the earlier output was deleted");
}

#[test]
fn full_temporary_directory_selects_its_writer_and_never_the_agent() {
    let find = |command_mib: u64| {
        let consumers = [(Role::Agent, 100), (Role::AgentCommand(7), command_mib)]
            .map(|(role, size)| Consumer { temporary_bytes: size << 20, ..build_consumer(1, role, 1, 1) });
        let directory = FullDirectory { launch_id: "1".to_owned(), path: "/tmp", size_bytes: 100 << 20 };
        find_offender(&Sample { full_directories: vec![directory], ..build_sample(consumers) })
    };
    assert_eq!(find(90), Some((1, Scope::AgentCommand(7))));
    assert_eq!(find(1), Some((1, Scope::Nothing)));
}
