//! Handles timers. A schedule's `next_run` is updated in the transaction that runs it, so an overdue schedule runs
//! exactly once.

use crate::domain::{Destination, Effect, MessageKind, OutgoingMessage, ScheduleEntry, ScheduledAction, Thread};
use crate::rules::{
    Context, messages,
    operations::{clock, deferral, permission_request, schedule, task::assign},
    policy::privacy,
};

/// Handles a thread's due time, or a change outside the thread that may unblock it. The scheduler runs afterwards.
pub fn handle_reevaluation(thread: &mut Thread, cx: &mut Context) {
    permission_request::expire_permission_requests(thread, cx);
}

pub fn handle_tick(cx: &mut Context) {
    // A change of the settings or the clock may have ended a hold.
    deferral::reevaluate_deferred_threads(cx);
    run_due_schedules(cx);
}

fn run_due_schedules(cx: &mut Context) {
    sync_configured_schedules(cx);
    for entry in &mut cx.global_state.schedules {
        clock::rebase_schedule_times(entry, cx.now);
    }
    for index in 0..cx.global_state.schedules.len() {
        let entry = cx.global_state.schedules[index].clone();
        if schedule::is_schedule_due(&entry, cx.now) {
            run_schedule(&entry, cx);
            cx.global_state.schedules[index] = ScheduleEntry {
                last_run: cx.now,
                next_run: schedule::compute_next_run(&entry.schedule, cx.now),
                ..entry
            };
        }
    }
}

/// Adds and removes entries to match the configuration file. An unchanged schedule keeps its run times.
fn sync_configured_schedules(cx: &mut Context) {
    let configured_schedules = &cx.settings.schedules;
    cx.global_state
        .schedules
        .retain(|entry| entry.added_by.is_some() || configured_schedules.contains(&entry.schedule));
    for schedule in configured_schedules {
        if !cx.global_state.schedules.iter().any(|entry| entry.added_by.is_none() && entry.schedule == *schedule) {
            schedule::add_schedule(schedule.clone(), None, None, cx);
        }
    }
}

fn run_schedule(entry: &ScheduleEntry, cx: &mut Context) {
    match &entry.schedule.action {
        ScheduledAction::Digest => {
            let destination = match &entry.origin {
                Some(chat_context) => Destination::Address(chat_context.to_address()),
                None => privacy::select_summary_destination(&cx.settings.default_workspace, None, cx),
            };
            let message = OutgoingMessage::new(messages::format_digest(entry.last_run, &destination, cx));
            cx.push_effect(Effect::Post { destination, message, kind: MessageKind::Digest });
        }
        ScheduledAction::Task { task, agent, project } => {
            assign::assign_from_schedule(task, agent.as_ref(), project, entry, cx);
        }
    }
}
