//! Adds schedules and computes when they are due.

use crate::domain::{ChatContext, Crontab, GlobalState, Schedule, ScheduleEntry, ScheduledAction, Time, User};
use crate::rules::Context;

pub fn add_schedule<'a>(
    schedule: Schedule,
    added_by: Option<User>,
    chat_context: Option<ChatContext>,
    cx: &'a mut Context,
) -> &'a ScheduleEntry {
    let number = cx.global_state.schedules.last().map_or(1, |last_entry| last_entry.number + 1);
    let next_run = compute_next_run(&schedule, cx.now);
    cx.global_state.schedules.push_mut(ScheduleEntry {
        number,
        schedule,
        added_by,
        origin: chat_context,
        last_run: cx.now,
        next_run,
    })
}

pub fn compute_next_run(schedule: &Schedule, after: Time) -> Option<Time> {
    Crontab::parse(&schedule.cron).ok()?.find_next_run(after, &schedule.timezone)
}

pub fn is_schedule_due(entry: &ScheduleEntry, now: Time) -> bool {
    entry.next_run.is_some_and(|time| time <= now)
}

/// Returns the earliest `last_run` of the digests that are due at `now`.
pub fn find_digest_start_time(global_state: &GlobalState, now: Time) -> Option<Time> {
    let due_entries = global_state.schedules.iter().filter(|entry| is_schedule_due(entry, now));
    due_entries.filter(|entry| entry.schedule.action == ScheduledAction::Digest).map(|entry| entry.last_run).min()
}
