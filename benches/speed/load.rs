//! 1,000 open threads with 200 concurrent turns, under the platform's real rate limits.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::{
    report::{Durations, Report, format_millis},
    support::*,
};

const THREAD_COUNT: usize = 1000;
const CONCURRENT_TURNS: usize = 200;
/// Long enough for every turn to post a progress message and edit it.
const TURN_DURATION: Duration = Duration::from_secs(12);
const MISSED_MESSAGE_COUNT: usize = 10;
/// After this long without an API call, the backfill has finished and the cursor has been stored.
const IDLE_PERIOD: Duration = Duration::from_secs(12);

pub async fn measure_concurrent_turns(chat: FakePlatform, report: &mut Report) {
    let mut harness = Setup::new(chat)
        .await
        .with_config(&format!("limits.concurrent_turns = {CONCURRENT_TURNS}"))
        .start_harness()
        .await;
    let mut threads = Vec::new();
    for channel in
        ["general", "dev", "tasks", "secret"].map(ChatAddress::from_channel).iter().cycle().take(THREAD_COUNT)
    {
        threads.push(channel.with_thread(&harness.send_message("ana", channel, "@crew hello")));
        harness.wait_for_turn("lead").await.finish_with_text("NO_REPLY").await;
    }
    harness.wait_until_idle(0).await;
    measure_backfill(&mut harness, &threads, report).await;
    harness.chat.enforce_rate_limits();
    let calls_before = harness.chat.get_record().read_state(|record| record.api_calls.len());

    let mut turns = Vec::new();
    for thread in &threads[..CONCURRENT_TURNS] {
        harness.send_message("ana", thread, "look into it");
        turns.push(harness.wait_for_turn("lead").await);
    }
    for step in 0..TURN_DURATION.as_secs() {
        let title = format!("Step {step}");
        join_all(turns.iter().map(|turn| turn.start_tool_call(&title))).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let finished_at = Instant::now();
    join_all(turns.into_iter().map(|turn| turn.finish_with_text("Found it."))).await;

    let mut latencies = Durations::default();
    let is_response = |message: &&SentMessage| message.text == "Found it.";
    while latencies.0.len() < CONCURRENT_TURNS {
        let next_response_time = |record: &platform::PlatformRecord| {
            record.messages.iter().filter(is_response).nth(latencies.0.len())?.received_at
        };
        let received_at = harness.chat.get_record().wait_until("the next answer", next_response_time).await;
        latencies.0.push(received_at - finished_at);
    }
    let (call_count, rate_limited_count, answered_count) = harness.chat.get_record().read_state(|record| {
        let answered_threads: std::collections::HashSet<_> =
            record.messages.iter().filter(is_response).map(|message| &message.address).collect();
        (record.api_calls.len() - calls_before, record.rate_limited_count, answered_threads.len())
    });
    let (median, maximum) = (latencies.compute_median().as_secs_f64(), latencies.compute_percentile(100).as_secs_f64());
    report.add_row(
        format!("{}: {CONCURRENT_TURNS} turns end at once among {THREAD_COUNT} threads in 4 channels", harness.chat.get_name()),
        format!("{answered_count} answered, median {median:.1} s, last {maximum:.1} s; {rate_limited_count} of {call_count} calls got a 429"),
    );
}

/// Measures the backfill of messages that users send to a few of `threads` while the process is stopped.
async fn measure_backfill(harness: &mut TestHarness, threads: &[ChatAddress], report: &mut Report) {
    // The cursor lags behind the last received message, so two more messages advance it past the threads' root
    // messages.
    for _ in 0..2 {
        tokio::time::sleep(IDLE_PERIOD).await;
        harness.send_message("ana", &get_general_channel(), "Back soon.");
        harness.wait_until_idle(0).await;
    }
    harness.stop_with_signal(Signal::TERM).await;
    for thread in threads.iter().step_by(threads.len() / MISSED_MESSAGE_COUNT) {
        harness.send_message("ana", thread, "missed");
    }
    let (started_at, calls_before) =
        (Instant::now(), harness.chat.get_record().read_state(|record| record.api_calls.len()));
    harness.start_process().await;
    for _ in 0..MISSED_MESSAGE_COUNT {
        harness.wait_for_turn("lead").await.finish_with_text("NO_REPLY").await;
    }
    let elapsed = format_millis(started_at.elapsed());
    tokio::time::sleep(IDLE_PERIOD).await;
    let call_count = harness.chat.get_record().read_state(|record| record.api_calls.len()) - calls_before;
    report.add_row(
        format!(
            "{}: start to the last of {MISSED_MESSAGE_COUNT} missed messages' turns, among {THREAD_COUNT} threads",
            harness.chat.get_name()
        ),
        format!("{elapsed}, with {call_count} calls in all"),
    );
}
