//! Starts a thread's next step. Only [`decide`](super::decide) calls it, after the handler of each event.

use chrono::TimeDelta;

use crate::domain::{
    ChatThreadStatus, InputRequestKind, JobId, Pause, PauseReason, PendingActions, Progress, RunningStep,
    SessionResetPolicy, Step, Thread, Time, TurnRequest,
};
use crate::rules::{
    Context,
    operations::{
        deferral, handoff, host_question, input_request, job, pause, summary,
        task::{concurrency, lifecycle},
        usage_limit, work_items,
    },
    policy::{
        budget, checkout,
        hold::{self, Hold},
    },
};

/// Matches the inactivity period after which chat platforms archive a thread.
const CHECKOUT_IDLE_TIMEOUT: TimeDelta = TimeDelta::days(7);

/// Starts the next step and updates `thread.due_at`. Runs after every event.
///
/// Postcondition: an unfinished task is running, queued, waiting or paused.
pub fn schedule_next_step(thread: &mut Thread, cx: &mut Context) {
    cx.global_state.deferred_threads.remove(&thread.id);
    if deferral::has_daily_limit_pause(thread) && !budget::is_daily_budget_spent(cx) {
        pause::clear_pause("The limit no longer applies.", thread);
    }
    while thread.running.is_none() && thread.pause.is_none() {
        match dequeue_next_step(thread, cx) {
            Some(Step::Pause(pause)) if host_question::retry_instead_of_pause(&pause, thread, cx) => {}
            Some(Step::Pause(pause)) => pause::pause_thread(pause, thread, cx),
            Some(Step::Finish(outcome)) => lifecycle::finish_task(outcome, thread, cx),
            Some(step) => start_step(step, thread, cx),
            None => break,
        }
    }
    if get_checkout_expiry(thread).is_some_and(|time| time <= cx.now) {
        start_step(Step::CleanUp, thread, cx);
    }
    deferral::track_daily_limit_notice(thread, cx);
    concurrency::release_slot_if_idle(thread, cx);
    summary::refresh_card(thread, cx);
    input_request::remove_closed_request_buttons(thread, cx);

    let expiry_times = thread.iter_open_input_requests().filter_map(|input_request| match input_request.kind {
        InputRequestKind::Permission { expires_at, .. } => expires_at,
        InputRequestKind::Pause | InputRequestKind::Host(_) => None,
    });
    let retry_time = thread.step_queue.get_retry_time().filter(|time| *time > cx.now);
    let hold_expiry = cx.global_state.deferred_threads.get(&thread.id).and_then(|_| hold::find_next_expiry(cx));
    thread.due_at = expiry_times.chain(retry_time).chain(hold_expiry).chain(get_checkout_expiry(thread)).min();
}

/// Returns the time at which the checkout of a finished or paused task is removed. It is restored on demand.
fn get_checkout_expiry(thread: &Thread) -> Option<Time> {
    let has_checkout = thread.task.as_ref().is_some_and(|task| task.checkout_ready);
    (has_checkout && thread.running.is_none() && thread.is_idle()).then(|| thread.active_at + CHECKOUT_IDLE_TIMEOUT)
}

/// Returns the front of the step queue, or a `Pause` or `Prepare` step that must precede it. Returns `None` if no step
/// can start now.
fn dequeue_next_step(thread: &mut Thread, cx: &mut Context) -> Option<Step> {
    match thread.chat_status {
        ChatThreadStatus::Creating(_) | ChatThreadStatus::LoadingHistory(_) => return None,
        ChatThreadStatus::Deleted => thread.step_queue.remove_steps_requiring_chat(),
        ChatThreadStatus::Active => {}
    }
    let has_checkout = thread.task.as_ref().is_some_and(|task| task.checkout_ready);
    if !has_checkout {
        thread.step_queue.remove_steps_for_existing_checkout();
    }
    if !thread.step_queue.has_foreground_steps() {
        work_items::remind_or_pause(thread);
    }
    if matches!(
        thread.step_queue.peek_next_step()?,
        Step::Pause(_) | Step::Finish(_) | Step::Commit | Step::CleanUp | Step::ReleaseResources
    ) {
        return thread.step_queue.dequeue_next_step();
    }

    if cx.global_state.paused {
        deferral::defer_thread(thread, cx);
        return None;
    }
    usage_limit::update_substitutions(thread, cx);
    if hold::is_waiting_for_usage_limit(thread, cx) {
        deferral::defer_thread(thread, cx);
        return None;
    }
    if thread.get_open_task().is_some() && !concurrency::try_acquire_slot(thread, cx) {
        return None;
    }
    if thread.step_queue.get_retry_time().is_some_and(|time| time > cx.now) {
        return None;
    }
    if let Some(pause) = find_blocking_pause(thread, cx) {
        return Some(Step::Pause(pause));
    }
    if hold::find_thread_hold(thread, cx.global_state, cx.settings, cx.now).is_some() {
        deferral::defer_thread(thread, cx);
        return None;
    }
    if !has_checkout && checkout::get_task_checkout(thread).is_some() {
        return Some(Step::Prepare);
    }
    thread.step_queue.dequeue_next_step()
}

/// Returns the pause that is required if the first queued step cannot run without user action.
fn find_blocking_pause(thread: &Thread, cx: &Context) -> Option<Pause> {
    let turn_request = thread.step_queue.peek_next_step()?.as_turn_request();
    let agent = turn_request.map(|turn_request| &turn_request.agent).or(thread.owner.as_ref())?;
    let reason = if let Err(error) = cx.settings.require_project(&thread.project) {
        PauseReason::from_error(error)
    } else if cx.settings.get_role(agent).is_none() {
        PauseReason::from_error(format!("agent `{agent}` is not configured; restore it or use `reassign`"))
    } else if turn_request?.is_exchange && handoff::is_exchange_limit_reached(thread, cx) {
        handoff::build_exchange_limit_reason("", thread, cx)
    } else if let Some(reason) = budget::find_reached_thread_limit(thread, cx) {
        reason
    } else if hold::find_thread_hold(thread, cx.global_state, cx.settings, cx.now) == Some(Hold::DailyLimit)
        && cx.global_state.daily_limit_thread.is_none_or(|thread_id| thread_id == thread.id)
    {
        PauseReason::CostLimit { daily: true }
    } else {
        return None;
    };
    Some(Pause { agent: agent.clone(), reason })
}

fn start_step(mut step: Step, thread: &mut Thread, cx: &mut Context) {
    thread.hosts.is_retry_due = false;
    let mut pending_actions = PendingActions::default();
    if let Some(turn_request) = step.as_turn_request_mut() {
        prepare_turn(turn_request, thread, cx);
        pending_actions = std::mem::take(&mut turn_request.pending_actions);
    }
    if let (Step::CleanUp, Some(task)) = (&step, &mut thread.task) {
        // The checkout may be partly removed even if the job fails, so treat it as missing from now on.
        task.checkout_ready = false;
    }
    thread.running = Some(RunningStep {
        job: JobId(thread.allocate_local_id()),
        step,
        last_prompt_seq: thread.last_entry,
        pending_actions,
        cancel_requested: false,
        restarted: false,
        progress: Progress::None,
        phase: None,
    });
    job::dispatch_running_step(thread, cx);
}

/// Counts the exchange (once, regardless of retries) and resets the agent's session if the reset policy requires it.
fn prepare_turn(turn_request: &mut TurnRequest, thread: &mut Thread, cx: &Context) {
    if std::mem::take(&mut turn_request.is_exchange) {
        thread.exchanges += 1;
    }
    turn_request.not_before = None;
    thread.last_turn_usage = Default::default();
    let session = thread.sessions.entry(turn_request.agent.clone()).or_default();
    if session.last_turn_at.is_some_and(|last_turn_at| should_reset_session(last_turn_at, cx)) {
        session.handle = None;
    }
}

fn should_reset_session(last_turn_at: Time, cx: &Context) -> bool {
    match cx.settings.reset {
        SessionResetPolicy::Never => false,
        SessionResetPolicy::Idle(idle_timeout) => {
            (cx.now - last_turn_at).to_std().is_ok_and(|idle_time| idle_time >= idle_timeout)
        }
        SessionResetPolicy::Daily => cx.settings.to_local_date(last_turn_at) < cx.settings.to_local_date(cx.now),
    }
}
