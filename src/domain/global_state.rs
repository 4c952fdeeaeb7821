//! State that is not specific to one thread.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::LazyLock,
};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{
    ChatContext, KnownChannels, ProjectHosts, ProjectId, RuntimeId, Schedule, TaskNumber, ThreadId, Time, User, UserId,
    WorkspaceId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct GlobalState {
    pub last_thread: ThreadId,
    pub last_task: TaskNumber,
    pub paused: bool,
    /// Threads whose next step waits for a condition of the whole crew: `paused`, or a hold on turns.
    pub deferred_threads: BTreeSet<ThreadId>,
    /// Users authorized with `access allow`.
    pub allowed_users: BTreeMap<WorkspaceId, BTreeSet<UserId>>,
    pub channels: KnownChannels,
    pub projects: BTreeMap<ProjectId, ProjectState>,
    pub daily_cost: DailyCost,
    /// The unspent part of each running turn's share of the daily budget, in USD.
    pub reservations: BTreeMap<ThreadId, f64>,
    /// The thread that is paused with the notice of the daily limit. Other threads wait without a notice.
    pub daily_limit_thread: Option<ThreadId>,
    /// The reset time of each runtime whose provider has reported a usage limit. Past times have no effect.
    pub usage_limits: BTreeMap<RuntimeId, Time>,
    pub schedules: Vec<ScheduleEntry>,
    /// The most recent delivery errors for messages outside threads, shown by `status`.
    pub delivery_errors: VecDeque<String>,
}

impl GlobalState {
    pub fn get_project_mut(&mut self, id: &ProjectId) -> &mut ProjectState {
        self.projects.entry(id.clone()).or_default()
    }

    pub fn get_project_hosts(&self, id: &ProjectId) -> &ProjectHosts {
        static NO_HOSTS: LazyLock<ProjectHosts> = LazyLock::new(ProjectHosts::default);
        self.projects.get(id).map_or(&NO_HOSTS, |project| &project.hosts)
    }

    /// Returns the cost for `day`. Only the most recent day with a cost is stored; any other day returns zero.
    pub fn get_daily_cost(&self, day: NaiveDate) -> DailyCost {
        if self.daily_cost.day == day { self.daily_cost.clone() } else { DailyCost { day, ..DailyCost::default() } }
    }

    /// Iterates over the runtimes that are at their usage limit at `now`, with their reset times.
    pub fn iter_usage_limits(&self, now: Time) -> impl Iterator<Item = (&RuntimeId, Time)> {
        self.usage_limits.iter().map(|(runtime, resets_at)| (runtime, *resets_at)).filter(move |(_, time)| *time > now)
    }

    pub fn find_next_scheduled_run(&self) -> Option<Time> {
        self.schedules.iter().filter_map(|entry| entry.next_run).min()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ProjectState {
    /// Tasks that occupy one of the project's `max_tasks` slots.
    pub active_tasks: BTreeSet<ThreadId>,
    pub queue: VecDeque<ThreadId>,
    /// Command prefixes that a user approved with the Always button.
    pub always_allowed: BTreeSet<String>,
    pub hosts: ProjectHosts,
    /// Project notes by number. Deleting a note does not renumber the others.
    pub notes: BTreeMap<u32, Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Note {
    pub fact: String,
    /// Where the note was made. Format 1 did not store this, so its notes are visible everywhere.
    pub origin: Option<ChatContext>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DailyCost {
    pub day: NaiveDate,
    pub usd: f64,
    /// The amount that the Continue button has added to this day's cost limit.
    pub extension_usd: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ScheduleEntry {
    /// Stable: removing another schedule does not renumber this one.
    pub number: u32,
    pub schedule: Schedule,
    /// `None` for a schedule from the configuration file.
    pub added_by: Option<User>,
    pub origin: Option<ChatContext>,
    pub last_run: Time,
    pub next_run: Option<Time>,
}
