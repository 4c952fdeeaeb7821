//! Corrects stored times after the system clock has moved backward, so that no timer waits for the difference.

use super::schedule;
use crate::domain::{InputRequestKind, ScheduleEntry, Thread, Time};

/// Corrects a thread whose `active_at` is later than `now`. Its timers keep the time that they had left at
/// `active_at`.
pub fn rebase_thread_times(thread: &mut Thread, now: Time) {
    if thread.active_at <= now {
        return;
    }
    let offset = thread.active_at - now;
    thread.step_queue.move_retry_times_back(offset);
    for input_request in &mut thread.input_requests {
        if let InputRequestKind::Permission { expires_at: Some(time), .. } = &mut input_request.kind {
            *time -= offset;
        }
    }
    let turn_times = thread.sessions.values_mut().filter_map(|session| session.last_turn_at.as_mut());
    let end_time = thread.task.as_mut().and_then(|task| task.ended_at.as_mut());
    for time in turn_times.chain(end_time).chain([&mut thread.opened_at, &mut thread.active_at]) {
        *time = now.min(*time);
    }
}

/// Corrects a schedule whose `last_run` is later than `now`. It resumes with its first occurrence after `now`, except
/// that the occurrence that ran last is not repeated.
pub fn rebase_schedule_times(entry: &mut ScheduleEntry, now: Time) {
    if entry.last_run <= now {
        return;
    }
    let first_run = schedule::compute_next_run(&entry.schedule, now);
    let second_run = first_run.and_then(|time| schedule::compute_next_run(&entry.schedule, time));
    if second_run.is_some_and(|time| time <= entry.last_run) {
        entry.next_run = first_run;
    }
    entry.last_run = now;
}
