//! The replies to read-only commands, and the digest.

use std::collections::BTreeMap;

use super::{activity, hold, pause, task};
use crate::domain::{
    COMMANDS, ChatAddress, Destination, DirectoryUsage, DiskUsage, RichText, Task, TaskState, Thread, Time, Usage,
    format_duration, make_plain_span, quote_user_input,
};
use crate::rules::{
    Context,
    policy::{budget, checkout},
};
use crate::text;

const MAX_LISTED_TASKS: usize = 25;

fn format_task_line(thread: &Thread, cx: &Context) -> RichText {
    let (Some(task), Some(state), Some(owner)) = (&thread.task, thread.get_task_state(), &thread.owner) else {
        return RichText::default();
    };
    let heading = match (&thread.pause, state) {
        (Some(pause), TaskState::NeedsHuman) => {
            task::format_pause_summary(task, &pause::describe_pause(pause, cx.settings))
        }
        (None, TaskState::NeedsHuman) => task::format_pause_summary(task, "a permission request is open"),
        _ if task.outcome.is_some() => task::format_task_outcome(task),
        (_, TaskState::Queued) => format!("⏳ {} queued", task.format_label()).into(),
        (_, state) => {
            let phase = activity::describe_thread_phase(thread).map(|phase| format!(" ({phase})"));
            text![format!("🔨 {} {}", task.format_label(), state.as_str()), phase]
        }
    };
    let project = (cx.settings.projects.len() > 1).then(|| format!(" · {}", thread.project));
    text![
        heading,
        " · ",
        make_plain_span(&task.title),
        project,
        format!(" · {owner}"),
        task::format_thread_link(thread)
    ]
}

/// Counts the tasks in `state` that are visible to the caller.
pub fn count_open_tasks(cx: &Context, state: TaskState) -> usize {
    cx.query_results.tasks.iter().filter(|thread| thread.get_task_state() == Some(state)).count()
}

fn format_task_counts(cx: &Context) -> String {
    TaskState::OPEN.map(|state| format!("{} {}", count_open_tasks(cx, state), state.as_str())).join(" · ")
}

fn format_usage(usage: &Usage) -> String {
    let time = format_duration(usage.seconds as u64);
    usage.format_cost().map_or(time.clone(), |cost| format!("{cost} in {time}"))
}

pub fn format_help() -> String {
    let lines =
        COMMANDS.iter().map(|spec| format!("\n`{}` {}", spec.format_usage().replace(" [task]", ""), spec.description));
    let intro = "Mention me or an agent to talk. Commands work as slash commands, as `!verb`, or after a mention of me. \
                 Outside a task's thread, add its name: `stop 142`.";
    format!("{intro}{}", lines.collect::<String>())
}

/// Lists the tasks that finished after `since`, the tasks that need user input, and the total cost.
pub fn format_digest(since: Time, destination: &Destination, cx: &Context) -> RichText {
    let address = match destination {
        Destination::Address(address) => address.clone(),
        Destination::Named { workspace, .. } => {
            ChatAddress { workspace: workspace.clone(), channel: Default::default(), thread: None }
        }
    };
    let format_section = |title: &str, predicate: &dyn Fn(&Thread) -> bool| {
        let threads: Vec<_> = cx
            .query_results
            .tasks
            .iter()
            .filter(|thread| thread.is_visible_from(&address, &cx.global_state.channels) && predicate(thread))
            .collect();
        let heading = format!("**{title}**: {}", threads.len());
        RichText::from_lines(
            [heading.into()]
                .into_iter()
                .chain(threads.iter().take(MAX_LISTED_TASKS).map(|thread| format_task_line(thread, cx))),
        )
    };
    let is_finished =
        |thread: &Thread| thread.task.as_ref().and_then(|task| task.ended_at).is_some_and(|ended_at| ended_at > since);
    let mut total = Usage::default();
    cx.query_results.usage.iter().for_each(|row| total += row.usage);
    RichText::from_lines([
        format!("📋 Digest since {}", cx.settings.timezone.format_time(since)).into(),
        format_section("Finished", &is_finished),
        format_section("Waiting for you", &|thread| thread.get_task_state() == Some(TaskState::NeedsHuman)),
        format!("**Spent**: {}", format_usage(&total)).into(),
    ])
}

pub fn format_task_list(cx: &Context) -> RichText {
    let threads = &cx.query_results.tasks;
    if threads.is_empty() {
        return "No open tasks. Start one with `assign`.".into();
    }
    let overflow_line = (threads.len() > MAX_LISTED_TASKS).then(|| {
        format!("…and {} more. Open in all: {}.", threads.len() - MAX_LISTED_TASKS, format_task_counts(cx)).into()
    });
    let lines = threads.iter().take(MAX_LISTED_TASKS).map(|thread| format_task_line(thread, cx));
    RichText::from_lines(lines.chain(overflow_line))
}

pub fn format_thread_status(thread: &Thread, cx: &Context) -> RichText {
    let owner = thread.owner.clone().unwrap_or_default();
    let heading = match &thread.task {
        Some(task) => make_plain_span(&task.card).into(),
        None => RichText::from(format!("Conversation with {owner} about {}", thread.project)),
    };
    let statistics = [
        Some(format!("{} of {} exchanges used", thread.exchanges, cx.settings.limits.exchanges)),
        checkout::get_task_checkout(thread).map(|checkout| format!("`{}`", checkout.branch)),
        format_custom_base(thread, cx),
        thread.total_usage.format_cost(),
        (!thread.engaged).then(|| "muted".to_owned()),
    ];
    let statistics = statistics.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    text![
        heading,
        format!("\nNow: {}.\n{statistics}", activity::describe_activity(thread, cx.global_state, cx.settings, cx.now))
    ]
}

/// Returns `None` if the task's base is the project's.
fn format_custom_base(thread: &Thread, cx: &Context) -> Option<String> {
    let base = thread.task.as_ref()?.base.as_ref()?;
    let project_base =
        cx.find_project(thread).and_then(|project| project.base.as_ref()).or(base.default_branch.as_ref());
    (project_base != Some(&base.branch)).then(|| format!("base {}", quote_user_input(base.branch.as_str())))
}

pub fn format_crew_status(cx: &Context) -> RichText {
    let daily_usd = budget::get_daily_cost(cx).usd;
    let lines = [
        cx.global_state.paused.then(|| "The crew is paused. `resume` lets it work again.".to_owned()),
        Some(format!("Tasks: {}", format_task_counts(cx))),
        (daily_usd > 0.0).then(|| format!("Spent today: ${daily_usd:.2}")),
        budget::is_daily_budget_spent(cx)
            .then(|| "Today's money limit is reached. `continue` in a waiting thread extends it.".to_owned()),
        cx.query_results.disk_usage.map(format_disk_usage),
    ];
    let usage_limits = cx
        .global_state
        .iter_usage_limits(cx.now)
        .map(|(runtime, resets_at)| format!("{}.", hold::describe_usage_limit(runtime, resets_at, cx.settings)));
    let delivery_errors = cx.global_state.delivery_errors.iter().map(|error| format!("⚠️ {error}"));
    RichText::from_lines(lines.into_iter().flatten().chain(usage_limits).chain(delivery_errors).map(RichText::from))
}

/// Returns a line such as `Checkouts on disk: 900 MiB, including 1 snapshot (300 MiB) and 2 check copies (410 MiB)`.
fn format_disk_usage(usage: DiskUsage) -> String {
    let format_size = |bytes: u64| format!("{} MiB", bytes.div_ceil(1 << 20));
    let format_part = |DirectoryUsage { count, bytes }, singular: &str, plural: &str| {
        (count > 0).then(|| format!("{count} {} ({})", if count == 1 { singular } else { plural }, format_size(bytes)))
    };
    let parts = [
        format_part(usage.snapshots, "snapshot", "snapshots"),
        format_part(usage.check_copies, "check copy", "check copies"),
    ];
    let parts = parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let separator = if parts.is_empty() { "" } else { ", including " };
    format!("Checkouts on disk: {}{separator}{parts}", format_size(usage.total_bytes))
}

pub fn format_agent_list(cx: &Context) -> RichText {
    RichText::from_lines(cx.settings.agents.iter().map(|agent| {
        let open_task_count = cx.query_results.count_open_tasks(&agent.id);
        let workload_text = (open_task_count > 0).then(|| format!(" · {open_task_count} open"));
        let heading = format!("**{}** · {} on {}", agent.id, agent.role.as_str(), agent.runtime);
        text![heading, workload_text, " — ", make_plain_span(&agent.description)]
    }))
}

pub fn format_usage_report(
    thread: Option<&Thread>,
    usage_by_day: &BTreeMap<&str, Usage>,
    usage_by_agent: &BTreeMap<&str, Usage>,
) -> RichText {
    let thread_usage = thread.map(|thread| {
        let name = thread.task.as_ref().map_or("This conversation".to_owned(), Task::format_label);
        format!(
            "**{name}**: {}, of which the last turn {}",
            format_usage(&thread.total_usage),
            format_usage(&thread.last_turn_usage)
        )
    });
    let format_section = |title: &str, rows: &BTreeMap<&str, Usage>| {
        let rows = rows.iter().map(|(name, usage)| format!("\n- {name}: {}", format_usage(usage)));
        format!("**{title}**{}", rows.collect::<String>())
    };
    let weekly_usage = match usage_by_day.is_empty() {
        true => "Nothing was spent in the last 7 days.".to_owned(),
        false => {
            format!("{}\n\n{}", format_section("Last 7 days", usage_by_day), format_section("By agent", usage_by_agent))
        }
    };
    text![thread_usage.map(|line| line + "\n\n"), weekly_usage]
}
