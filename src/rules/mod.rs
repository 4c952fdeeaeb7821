//! All business rules, as one pure function: [`decide`] maps the state, an event and the current time to a
//! [`Decision`].
//!
//! A handler updates the thread and enqueues steps. The scheduler then starts the next step, so handlers do not depend
//! on what else the thread is doing.
//!
//! The modules form tiers, and each imports only the tiers below it:
//!
//! 1. `handlers`: one per event. `query_plan` lists what must be loaded for each.
//! 2. `scheduler`: starts the next step. Only [`decide`] calls it.
//! 3. `operations`: state changes.
//! 4. `messages`: user-facing text.
//! 5. `policy`: routing, access, budgets and permissions.
//! 6. [`parse`]: parsers for text from users and agents.
//! 7. `context`: the inputs and outputs of every rule.

mod context;
mod handlers;
mod messages;
mod operations;
pub mod parse;
mod policy;
mod query_plan;
mod scheduler;
#[cfg(test)]
mod tests;

use context::Context;
pub use messages::{
    Activity, OutcomeText, build_diff_reply, describe_activity, describe_job_progress, describe_task_outcome,
    format_progress_line, should_include_binary_files,
};
use operations::{channels, clock, reconcile_config};
pub use policy::{
    access::is_authorized,
    checkout::get_task_checkout,
    forge::{PollRequest, PollResponses, find_forge_event, select_issues_to_assign},
    job::{
        AttachmentFormat, CommitValidation, is_new_session, select_attachment_format, select_checkout_usage,
        select_commit_validation, should_report_turn_start, should_run_check,
    },
    lookup::select_task_thread,
    network::{decide_connection, is_host_question_due, should_learn_host},
};
pub use query_plan::{omit_unused_queries, plan_queries};

use crate::domain::{Decision, Event, GlobalState, QueryResults, Settings, Thread, Time};

/// Handles `event` and returns the resulting writes and effects. `thread` and `query_results` must have been loaded
/// according to [`plan_queries`].
pub fn decide(
    event: Event,
    thread: Option<Thread>,
    global_state: &mut GlobalState,
    query_results: &QueryResults,
    settings: &Settings,
    now: Time,
) -> Decision {
    let mut cx = Context { settings, global_state, query_results, now, decision: Decision::default() };
    if handlers::reject_unauthorized(&event, &mut cx) {
        return cx.decision;
    }
    let mut thread = thread;
    if let Some(thread) = &mut thread {
        clock::rebase_thread_times(thread, now);
        reconcile_config::reconcile_with_config(thread, &cx);
    }
    handlers::handle_event(event, &mut thread, &mut cx);
    if let Some(thread) = &mut thread {
        channels::track_thread_channels(thread, &mut cx);
        scheduler::schedule_next_step(thread, &mut cx);
    }
    Decision { thread, ..cx.decision }
}
