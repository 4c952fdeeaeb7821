//! The `data` of each reply in `--json` output, and the result of the `tasks_list` tool.
//!
//! The field names are a public interface. These types contain no stored type, so that the two can change
//! independently.

use std::collections::BTreeMap;

use serde::Serialize;

use super::activity;
use crate::domain::{
    AgentId, BranchName, DirectoryUsage, Schedule, ScheduleEntry, ScheduledAction, Task, TaskState, Thread, Time, Usage,
};
use crate::rules::Context;

/// One element of `tasks` and `tasks_list`, and `status` for one thread.
#[derive(Serialize)]
pub struct ThreadJson<'a> {
    task: Option<String>,
    title: Option<&'a str>,
    state: Option<&'static str>,
    doing: String,
    owner: Option<&'a str>,
    project: &'a str,
    branch: Option<&'a str>,
    base: Option<&'a str>,
    pull_request: Option<&'a str>,
    exchanges: u32,
    spent: UsageJson,
}

impl<'a> ThreadJson<'a> {
    pub fn new(thread: &'a Thread, cx: &Context) -> Self {
        let task = thread.task.as_ref();
        ThreadJson {
            task: task.map(Task::format_label),
            title: task.map(|task| task.title.as_str()),
            state: thread.get_task_state().map(TaskState::as_str),
            doing: activity::describe_activity(thread, cx.global_state, cx.settings, cx.now).to_string(),
            owner: thread.owner.as_ref().map(AgentId::as_str),
            project: thread.project.as_str(),
            branch: task.map(|task| task.branch.as_str()),
            base: task.and_then(Task::get_base_branch).map(BranchName::as_str),
            pull_request: task.and_then(|task| task.pull_request.as_ref()).map(|pull| pull.url.as_str()),
            exchanges: thread.exchanges,
            spent: thread.total_usage.into(),
        }
    }
}

/// `status` outside a thread.
#[derive(Serialize)]
pub struct CrewStatusJson<'a> {
    pub paused: bool,
    /// The number of tasks in each open state.
    pub tasks: BTreeMap<&'static str, usize>,
    pub spent_today_usd: f64,
    /// The reset time of each runtime that is at its usage limit, in RFC 3339 format.
    pub usage_limits: BTreeMap<&'a str, String>,
    pub disk_bytes: Option<u64>,
    pub snapshots: Option<DirectoryUsageJson>,
    pub check_copies: Option<DirectoryUsageJson>,
    pub undelivered: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct DirectoryUsageJson {
    count: u32,
    bytes: u64,
}

impl From<DirectoryUsage> for DirectoryUsageJson {
    fn from(DirectoryUsage { count, bytes }: DirectoryUsage) -> Self {
        DirectoryUsageJson { count, bytes }
    }
}

/// One element of `agents`.
#[derive(Serialize)]
pub struct AgentJson<'a> {
    pub name: &'a str,
    pub role: &'static str,
    pub runtime: &'a str,
    pub open_tasks: u32,
}

/// `usage`.
#[derive(Serialize)]
pub struct UsageReportJson<'a> {
    pub thread: Option<UsageJson>,
    pub last_turn: Option<UsageJson>,
    pub days: BTreeMap<&'a str, UsageJson>,
    pub agents: BTreeMap<&'a str, UsageJson>,
}

#[derive(Serialize)]
pub struct UsageJson {
    usd: Option<f64>,
    tokens: u64,
    seconds: f64,
}

impl From<Usage> for UsageJson {
    fn from(usage: Usage) -> Self {
        UsageJson { usd: usage.usd, tokens: usage.tokens, seconds: usage.seconds }
    }
}

/// `why`.
#[derive(Serialize)]
pub struct ExplanationJson<'a> {
    pub last_message: Option<&'a str>,
    pub doing: Option<&'a str>,
    pub asked: Option<String>,
}

/// `assign`, if it created a task.
#[derive(Serialize)]
pub struct CreatedTaskJson<'a> {
    pub task: String,
    pub owner: &'a str,
    pub branch: &'a str,
}

/// `assign`, if the issue already has a task.
#[derive(Serialize)]
pub struct ExistingTaskJson {
    pub task: String,
    pub state: &'static str,
}

/// `diff`.
#[derive(Serialize)]
pub struct DiffJson {
    pub patch: String,
}

/// `access list`.
#[derive(Serialize)]
pub struct AccessListJson<'a> {
    /// User ids.
    pub people: Vec<String>,
    /// `(project, command prefix)` pairs.
    pub always: Vec<(&'a str, &'a str)>,
    pub hosts: Vec<AllowedHostJson>,
}

#[derive(Serialize)]
pub struct AllowedHostJson {
    pub project: String,
    /// A host, or a pattern from `allowed_hosts`.
    pub host: String,
    /// `allowed_hosts`, `base`, `always` or `thread`.
    pub source: &'static str,
}

/// `memory list`.
#[derive(Serialize)]
pub struct NoteListJson<'a> {
    pub project: &'a str,
    pub notes: Vec<NoteJson<'a>>,
}

#[derive(Serialize)]
pub struct NoteJson<'a> {
    pub number: u32,
    pub fact: &'a str,
}

/// One element of `schedule list`.
#[derive(Serialize)]
pub struct ScheduleEntryJson<'a> {
    number: u32,
    schedule: ScheduleJson<'a>,
    next_run: Option<Time>,
}

#[derive(Serialize)]
struct ScheduleJson<'a> {
    cron: &'a str,
    timezone: String,
    action: ScheduledActionJson<'a>,
}

#[derive(Serialize)]
enum ScheduledActionJson<'a> {
    Digest,
    Task { task: &'a str, agent: Option<&'a str>, project: &'a str },
}

impl<'a> From<&'a ScheduleEntry> for ScheduleEntryJson<'a> {
    fn from(entry: &'a ScheduleEntry) -> Self {
        let Schedule { cron, timezone, action } = &entry.schedule;
        let action = match action {
            ScheduledAction::Digest => ScheduledActionJson::Digest,
            ScheduledAction::Task { task, agent, project } => ScheduledActionJson::Task {
                task,
                agent: agent.as_ref().map(AgentId::as_str),
                project: project.as_str(),
            },
        };
        let schedule = ScheduleJson { cron, timezone: timezone.to_string(), action };
        ScheduleEntryJson { number: entry.number, schedule, next_run: entry.next_run }
    }
}
