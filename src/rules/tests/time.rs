//! Tests of time-dependent rules.

use super::world::{THREAD, TestState, build_chat_context, build_user, start_task};
use crate::domain::*;

const HOUR: i64 = 3600;

#[test]
fn exchange_limit_applies_regardless_of_turn_duration() {
    for seconds in [0, 90] {
        let mut state = TestState::new();
        state.send_owner_message(None, "@lead start");
        for recipient in ["architect", "lead", "architect", "lead"] {
            state.advance_clock(seconds);
            state.respond_as_agent(THREAD, &format!("@{recipient} and you?"));
        }
        state.advance_clock(24 * HOUR);
        assert_eq!((state.list_turns().len(), state.count_messages_containing("We've reached 3")), (4, 1));
    }
}

#[test]
fn idle_thread_starts_no_turn_and_posts_question_once() {
    let mut state = start_task();
    state.send_job_event(
        THREAD,
        JobEvent::Tool(ToolCall::AskHuman { question: "Which shade?".into(), choices: Vec::new() }),
    );
    state.respond_as_agent(THREAD, "");
    (0..7 * 24).for_each(|_| state.advance_clock(HOUR));
    assert_eq!(
        (
            state.list_turns().len(),
            state.count_messages_containing("Which shade?"),
            state.count_messages_containing("needs you")
        ),
        (1, 1, 1)
    );
}

#[test]
fn permission_request_is_allowed_only_before_timeout() {
    for (elapsed_minutes, expected_allowed) in [(10, true), (31, false)] {
        let mut state = start_task();
        state.settings.limits.approval_timeout = Some(std::time::Duration::from_mins(30));
        state.send_job_event(
            THREAD,
            JobEvent::Permission(RequestId(1), Action::Run { command: "make".into() }, RuntimeId::new("any")),
        );
        let thread = &state.threads[&THREAD];
        let click = ButtonClick {
            button: thread.input_requests[0].message.buttons[0].id,
            user: build_user("ana"),
            origin: build_chat_context(Some(thread)),
        };
        // Advance the clock without firing the timer, so that the click arrives first.
        state.now += chrono::TimeDelta::minutes(elapsed_minutes);
        state.apply_event(Event::ButtonClicked(click, CallerId(1)));
        let permit = Signal::ResolvePermission { thread: THREAD, request: RequestId(1), allow: true };
        assert_eq!(state.decisions.last().unwrap().signals.contains(&permit), expected_allowed);
    }
}

#[test]
fn daily_reset_creates_new_session_after_midnight() {
    let mut state = TestState::new();
    state.settings.reset = SessionResetPolicy::Daily;
    state.send_owner_message(None, "@lead hello");
    for hours in [15, 2] {
        state.respond_as_agent(THREAD, "Hello.");
        state.advance_clock(hours * HOUR);
        state.send_owner_message(Some(THREAD), "again");
    }
    assert_eq!(state.list_turns().iter().map(|turn| turn.handle.is_some()).collect::<Vec<_>>(), [false, true, false]);
}

#[test]
fn restart_does_not_repeat_scheduled_run() {
    let mut state = TestState::new();
    let schedule = Schedule { cron: "0 9 * * *".into(), timezone: TimeZone::UTC, action: ScheduledAction::Digest };
    state.settings.schedules.push(schedule);
    state.simulate_restart();
    for (seconds, expected_digest_count) in [(HOUR - 1, 0), (1, 1), (20 * 60, 1), (72 * HOUR, 2)] {
        state.advance_clock(seconds);
        state.simulate_restart();
        assert_eq!(state.count_messages_containing("Digest"), expected_digest_count);
    }
}

#[test]
fn schedule_resumes_without_repeating_run_after_clock_moves_back() {
    let mut state = TestState::new();
    let schedule = Schedule { cron: "0 9 * * *".into(), timezone: TimeZone::UTC, action: ScheduledAction::Digest };
    state.settings.schedules.push(schedule);
    state.simulate_restart();
    let small_correction = [(HOUR, 1), (-2, 1), (2, 1), (HOUR, 1)];
    let large_correction = [(30 * 24 * HOUR, 2), (-30 * 24 * HOUR, 2), (23 * HOUR - 1, 2), (1, 3)];
    for (seconds, expected_digest_count) in small_correction.into_iter().chain(large_correction) {
        state.advance_clock(seconds);
        assert_eq!(state.count_messages_containing("Digest"), expected_digest_count, "after {seconds} s");
    }
}

#[test]
fn thread_timers_keep_their_duration_after_clock_moves_back() {
    let rate_limit = TurnResult { error: Some(TurnError::RateLimited("is limited".into())), ..TurnResult::default() };
    let permission_request =
        JobEvent::Permission(RequestId(1), Action::Run { command: "make".into() }, RuntimeId::new("any"));
    for event in [JobEvent::Finished(JobResult::Turn(rate_limit)), permission_request] {
        let mut state = start_task();
        state.settings.limits.approval_timeout = Some(std::time::Duration::from_mins(30));
        state.advance_clock(30 * 24 * HOUR);
        state.send_job_event(THREAD, event);
        let expected_delay = state.threads[&THREAD].due_at.unwrap() - state.now;
        state.advance_clock(-30 * 24 * HOUR);
        assert_eq!(state.threads[&THREAD].due_at, Some(state.now + expected_delay));
    }
}

fn list_run_times(expression: &str, time_zone: &str, after: &str, count: usize) -> Vec<String> {
    let (crontab, time_zone) = (Crontab::parse(expression).unwrap(), TimeZone::from_name(time_zone).unwrap());
    let times = std::iter::successors(Some(after.parse().unwrap()), |time| crontab.find_next_run(*time, &time_zone));
    times
        .skip(1)
        .take(count)
        .map(|time| time_zone.to_local_time(time).format("%a %d %H:%M %:::z").to_string())
        .collect()
}

#[test]
fn cron_fields_follow_crontab_semantics() {
    let friday = "2027-01-08T12:00:00Z";
    assert_eq!(list_run_times("0 9 * * 1-5", "UTC", friday, 1), ["Mon 11 09:00 +00"]);
    assert_eq!(list_run_times("0 9 * * 0", "UTC", friday, 1), list_run_times("0 9 * * 7", "utc", friday, 1));
    assert_eq!(
        list_run_times("0 9 * * SAT-mon", "UTC", friday, 4),
        ["Sat 09 09:00 +00", "Sun 10 09:00 +00", "Mon 11 09:00 +00", "Sat 16 09:00 +00"]
    );
    assert_eq!(list_run_times("0 9 13 * fri", "UTC", friday, 2), ["Wed 13 09:00 +00", "Fri 15 09:00 +00"]);
    assert_eq!(
        list_run_times("0 23-1 * * *", "UTC", friday, 3),
        ["Fri 08 23:00 +00", "Sat 09 00:00 +00", "Sat 09 01:00 +00"]
    );
    assert_eq!(list_run_times(" @Midnight ", "UTC", friday, 1), ["Sat 09 00:00 +00"]);
    for invalid_expression in ["0 0 9 * * *", "*/90 * * * *", "0 9 30 2 *", "0 9 L * *", "@reboot", "*/0 * * * *"] {
        assert!(Crontab::parse(invalid_expression).is_err(), "{invalid_expression}");
    }
}

#[test]
fn dst_transition_neither_skips_nor_duplicates_run() {
    let time_zone = "America/New_York";
    assert_eq!(
        list_run_times("30 2 * * *", time_zone, "2027-03-13T12:00:00Z", 2),
        ["Sun 14 03:00 -04", "Mon 15 02:30 -04"]
    );
    assert_eq!(
        list_run_times("30 1 * * *", time_zone, "2027-11-06T12:00:00Z", 2),
        ["Sun 07 01:30 -04", "Mon 08 01:30 -05"]
    );
    assert_eq!(list_run_times("30 1 * * *", time_zone, "2027-11-07T06:10:00Z", 1), ["Mon 08 01:30 -05"]);
    assert_eq!(
        list_run_times("30 * * * *", time_zone, "2027-11-07T05:00:00Z", 3),
        ["Sun 07 01:30 -04", "Sun 07 01:30 -05", "Sun 07 02:30 -05"]
    );
    assert_eq!(
        list_run_times("30 * * * *", time_zone, "2027-03-14T06:00:00Z", 2),
        ["Sun 14 01:30 -05", "Sun 14 03:30 -04"]
    );
}

#[test]
fn stale_messages_cause_single_confirmation_request() {
    let mut state = TestState::new();
    state.send_owner_message(None, "@lead hello");
    state.respond_as_agent(THREAD, "Hello.");
    state.message_delay = chrono::TimeDelta::days(2);
    (0..5).for_each(|_| state.send_owner_message(Some(THREAD), "and another thing"));
    assert_eq!((state.list_turns().len(), state.count_messages_containing("over a day old")), (1, 1));
}

#[test]
fn usage_limit_counts_as_neither_working_time_nor_retry() {
    let mut state = start_task();
    state.settings.limits.task_time = Some(std::time::Duration::from_mins(1));
    state.settings.agents.iter_mut().for_each(|agent| agent.fallback = None);
    for _ in 0..20 {
        let resets_at = state.now + chrono::TimeDelta::hours(4);
        state.send_job_event(THREAD, JobEvent::UsageLimitReached(resets_at));
        let error = Some(TurnError::UsageLimit { description: "is limited".into(), resets_at });
        state.send_job_event(THREAD, JobEvent::Finished(JobResult::Turn(TurnResult { error, ..Default::default() })));
        state.advance_clock(4 * HOUR - 1);
        assert!(state.jobs.is_empty());
        state.advance_clock(1);
    }
    assert_eq!((state.list_turns().len(), state.count_messages_containing("usage limit")), (21, 20));
}
