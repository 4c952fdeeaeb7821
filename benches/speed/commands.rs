//! Times every command through a given interface. The terminal and board callers also assert that none is rejected.

use std::time::{Duration, Instant};

use threadcrew::domain::{ArgumentKind, COMMANDS};

use crate::report::{Durations, format_millis};

pub const RUN_COUNT: usize = 9;
/// `memory forget` deletes one note per run, through at most two interfaces.
pub const NOTE_COUNT: usize = RUN_COUNT * 2;
/// A placeholder for the task that the latest `assign` created.
const NEWEST_TASK: &str = "newest";
const NEXT_NOTE: &str = "next";

pub type Arguments<'a> = [(&'a str, &'a str)];

/// Ordered so that each run restores the initial state: task T2 is paused with a change in its checkout, and the crew
/// is paused.
const INVOCATIONS: &[(&str, &Arguments)] = &[
    ("tasks", &[]),
    ("status", &[]),
    ("agents", &[]),
    ("usage", &[]),
    ("help", &[]),
    ("why", &[("task", "T2")]),
    ("diff", &[("task", "T2")]),
    ("assign", &[("task", "Footer")]),
    ("done", &[("task", NEWEST_TASK)]),
    ("assign", &[("task", "Header")]),
    ("cancel", &[("task", NEWEST_TASK)]),
    ("mute", &[("task", "T2")]),
    ("unmute", &[("task", "T2")]),
    ("new", &[("task", "T2")]),
    ("continue", &[("task", "T2")]),
    ("reassign", &[("task", "T2"), ("agent", "architect")]),
    ("reassign", &[("task", "T2"), ("agent", "builder")]),
    ("steer", &[("task", "T2"), ("text", "elsewhere")]),
    ("stop", &[("task", "T2")]),
    ("resume", &[]),
    ("pause", &[]),
    ("access allow", &[("who", "4242")]),
    ("access list", &[]),
    ("access remove", &[("what", "4242")]),
    ("memory list", &[]),
    ("memory forget", &[("note", NEXT_NOTE)]),
    ("schedule add", &[("cron", "@daily"), ("task", "digest")]),
    ("schedule list", &[]),
    ("schedule remove", &[("number", "1")]),
    ("take", &[("task", "T2")]),
];

/// Runs every command `RUN_COUNT` times with `run`, and formats the timings. `last_task` is the highest task number so
/// far.
pub async fn measure_commands(last_task: &mut u32, run: impl AsyncFn(&str, &Arguments)) -> String {
    assert!(COMMANDS.iter().all(|command| INVOCATIONS.iter().any(|(name, _)| *name == command.name)));
    let mut durations: Vec<_> = INVOCATIONS.iter().map(|(command, _)| (*command, Durations::default())).collect();
    for _ in 0..RUN_COUNT {
        for ((command, arguments), (_, durations)) in INVOCATIONS.iter().zip(&mut durations) {
            *last_task += u32::from(*command == "assign");
            let newest_task = format!("T{last_task}");
            // Each run assigns two tasks, so `last_task / 2` counts the runs.
            let next_note = (*last_task as usize / 2 % NOTE_COUNT + 1).to_string();
            let substitute_placeholder = |&(name, value): &(&'static str, &'static str)| match value {
                NEWEST_TASK => (name, &*newest_task),
                NEXT_NOTE => (name, &*next_note),
                value => (name, value),
            };
            let arguments: Vec<_> = arguments.iter().map(substitute_placeholder).collect();
            let started_at = Instant::now();
            run(command, &arguments).await;
            durations.0.push(started_at.elapsed());
            // Lets the work that the command triggered finish, and stays below Discord's 50 requests per second.
            tokio::time::sleep(Duration::from_millis(if *command == "take" { 300 } else { 80 })).await;
        }
    }
    durations.sort_by_key(|(_, durations)| std::cmp::Reverse(durations.compute_median()));
    let typical = format_millis(durations[durations.len() / 2].1.compute_median());
    durations.dedup_by_key(|(command, _)| *command);
    let slowest = durations[..3]
        .iter()
        .map(|(command, durations)| format!("`{command}` {}", format_millis(durations.compute_median())));
    format!("typical {typical}; slowest {}", slowest.collect::<Vec<_>>().join(", "))
}

/// Formats the command as it is typed in a chat, where the task argument comes last.
pub fn format_command_line(command: &str, arguments: &Arguments) -> String {
    let argument_specs = COMMANDS.iter().filter(|spec| spec.name == command).flat_map(|spec| spec.arguments);
    let has_task_argument = argument_specs.into_iter().any(|argument| argument.kind == ArgumentKind::Task);
    let (task, rest) = arguments.split_at(usize::from(has_task_argument).min(arguments.len()));
    let tokens =
        rest.iter().map(|(_, value)| (*value).to_owned()).chain(task.iter().map(|(_, task)| format!("task:{task}")));
    [command.to_owned()].into_iter().chain(tokens).collect::<Vec<_>>().join(" ")
}
