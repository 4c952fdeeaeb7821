//! User-visible latency, with an agent that responds immediately and 25 ms added to each API request and response.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    report::{Durations, Report},
    support::{slack::FakeSlack, *},
};

const CONVERSATION_COUNT: usize = 100;
const FOLLOW_UP_COUNT: usize = 300;
/// Separates the samples, and keeps them below Discord's 50 requests per second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Default)]
struct Samples {
    prompt_latencies: Durations,
    response_latencies: Durations,
    api_call_count: usize,
}

pub async fn measure_response_latency(chat: FakePlatform, report: &mut Report) {
    let harness = TestHarness::start(chat).await;
    // Warm-up: the agent process is started once and then reused.
    harness.respond_as_agent(&harness.start_thread("@crew hello"), "lead", "Hello.").await;
    harness.chat.set_latency(Duration::from_millis(25));

    let (mut new_conversations, mut follow_ups, mut threads) = (Samples::default(), Samples::default(), Vec::new());
    for _ in 0..CONVERSATION_COUNT {
        threads.push(get_general_channel().with_thread(
            &record_sample(&harness, &get_general_channel(), "@crew hello", &mut new_conversations).await,
        ));
    }
    for thread in threads.iter().cycle().take(FOLLOW_UP_COUNT) {
        record_sample(&harness, thread, "and then?", &mut follow_ups).await;
    }

    let name = harness.chat.get_name();
    report.add_row(
        format!("{name}: follow-up to visible answer, median / p99"),
        follow_ups.response_latencies.format_median_and_p99(),
    );
    report.add_row(
        format!("{name}: new conversation to visible answer, median / p99"),
        new_conversations.response_latencies.format_median_and_p99(),
    );
    report.add_row(
        format!("{name}: follow-up to the agent's prompt, median / p99"),
        follow_ups.prompt_latencies.format_median_and_p99(),
    );
    report.add_row(
        format!("{name}: new conversation to the agent's prompt, median / p99"),
        new_conversations.prompt_latencies.format_median_and_p99(),
    );
    let calls_per_message = (
        follow_ups.api_call_count as f64 / FOLLOW_UP_COUNT as f64,
        new_conversations.api_call_count as f64 / CONVERSATION_COUNT as f64,
    );
    report.add_row(
        format!("{name}: API calls for a follow-up / a new conversation"),
        format!("{:.1} / {:.1}", calls_per_message.0, calls_per_message.1),
    );
}

/// Sends `text`, adds its latencies to `samples`, and returns the message id.
async fn record_sample(harness: &TestHarness, address: &ChatAddress, text: &str, samples: &mut Samples) -> String {
    let (calls_before, messages_before) =
        harness.chat.get_record().read_state(|record| (record.api_calls.len(), record.messages.len()));
    let sent_at = Instant::now();
    let message_id = harness.send_message("ana", address, text);
    let turn = harness.wait_for_turn("lead").await;
    samples.prompt_latencies.0.push(turn.received_at - sent_at);
    turn.finish_with_text("Yes.").await;
    let received_at = harness
        .chat
        .get_record()
        .wait_until("the answer", |record| record.messages.get(messages_before)?.received_at)
        .await;
    samples.response_latencies.0.push(received_at - sent_at);
    tokio::time::sleep(SAMPLE_INTERVAL).await;
    samples.api_call_count += harness.chat.get_record().read_state(|record| record.api_calls.len()) - calls_before;
    message_id
}

pub async fn measure_slack_ack_latency(report: &mut Report) {
    let slack = Arc::new(FakeSlack::start().await);
    let harness = TestHarness::start(slack.clone()).await;
    harness.respond_as_agent(&harness.start_thread("@crew hello"), "lead", "Hello.").await;
    harness.chat.set_latency(Duration::from_millis(25));
    let mut samples = Samples::default();
    for _ in 0..FOLLOW_UP_COUNT {
        record_sample(&harness, &get_general_channel(), "@crew hello", &mut samples).await;
    }
    report.add_row(
        "slack: event stored and acknowledged, median / p99",
        Durations(slack.get_socket_stats().read_state(|traffic| traffic.ack_latencies.clone())).format_median_and_p99(),
    );
}
