//! Handles a failed turn: retries it, transfers it to the fallback agent, or pauses the thread. A failure is always
//! reported in the thread, except for a usage limit that holds the runtime, which has one notice for all threads.

use std::time::Duration;

use crate::domain::{Backoff, PauseReason, Thread, TurnError, TurnRequest, format_duration};
use crate::rules::{Context, operations::participants, policy::hold};

const MAX_FAILURES: u32 = 3;
/// With the default initial backoff, the retries span about 90 minutes.
const MAX_RATE_LIMIT_RETRIES: u32 = 8;
const RATE_LIMIT_RETRIES_BEFORE_FALLBACK: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_mins(30);

pub fn handle_turn_error(error: TurnError, turn_request: TurnRequest, thread: &mut Thread, cx: &mut Context) {
    let agent = turn_request.agent.clone();
    let fallback = cx.settings.find_agent(agent.as_str()).and_then(|agent| agent.fallback.clone());
    let fallback = fallback.filter(|_| !turn_request.is_fallback);
    let max_retries = if fallback.is_some() { RATE_LIMIT_RETRIES_BEFORE_FALLBACK } else { MAX_RATE_LIMIT_RETRIES };

    let reason = match error {
        TurnError::Interrupted(description) => {
            cx.post_notice(thread, format!("{agent} {description}. Resuming the turn."));
            return thread.step_queue.requeue_turn(turn_request);
        }
        // The scheduler defers the turn or transfers it to the fallback.
        TurnError::UsageLimit { .. } if hold::is_at_usage_limit(&agent, cx) => {
            return thread.step_queue.requeue_turn(turn_request);
        }
        TurnError::RateLimited(description) | TurnError::UsageLimit { description, .. }
            if turn_request.rate_limit_retries < max_retries =>
        {
            return retry_turn_with_backoff(&description, turn_request, thread, cx);
        }
        TurnError::Retryable(description) if turn_request.failure_count + 1 < MAX_FAILURES => {
            cx.post_notice(thread, format!("{agent} {description}. Trying again."));
            return thread
                .step_queue
                .requeue_turn(TurnRequest { failure_count: turn_request.failure_count + 1, ..turn_request });
        }
        TurnError::Retryable(description) => {
            format!("{agent} failed {MAX_FAILURES} times; the last time it {description}")
        }
        TurnError::RateLimited(description)
        | TurnError::UsageLimit { description, .. }
        | TurnError::Fatal(description)
        | TurnError::Rejected(description) => {
            format!("{agent} {description}")
        }
    };
    match fallback {
        Some(fallback) => {
            cx.post_and_record_notice(thread, format!("{reason}. {fallback} takes over."));
            participants::replace_participant(&agent, &fallback, thread);
            thread.step_queue.requeue_turn(TurnRequest {
                agent: fallback,
                failure_count: 0,
                rate_limit_retries: 0,
                is_fallback: true,
                ..turn_request
            });
        }
        None => {
            thread.step_queue.requeue_turn(turn_request);
            thread.step_queue.enqueue_pause(&agent, PauseReason::from_error(reason));
        }
    }
}

fn retry_turn_with_backoff(description: &str, turn_request: TurnRequest, thread: &mut Thread, cx: &mut Context) {
    let backoff = Backoff { initial: cx.settings.limits.initial_backoff, max: MAX_BACKOFF }
        .get_delay(turn_request.rate_limit_retries);
    if turn_request.rate_limit_retries == 0 {
        let delay = format_duration(backoff.as_secs().max(1));
        cx.post_notice(
            thread,
            format!(
                "{} {description}. Waiting {delay}, then trying again a few times, each after a longer wait.",
                turn_request.agent
            ),
        );
    }
    thread.step_queue.requeue_turn(TurnRequest {
        rate_limit_retries: turn_request.rate_limit_retries + 1,
        not_before: Some(cx.now + backoff),
        ..turn_request
    });
}
