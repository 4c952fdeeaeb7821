//! Chaos test: runs many tasks and conversations under random kills, dropped sockets, duplicate events and failing API
//! calls, and verifies the result on the fake servers. `FAULT_KILLS` sets the kill count and `FAULT_SEED` the random
//! seed.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    on_every_platform,
    support::{agent::Turn, binary::ThreadcrewProcess, platform::PlatformRecord, *},
};

on_every_platform!(faults_cause_no_lost_duplicated_or_stalled_work);

const MAX_OPEN_TASKS: usize = 6;
const MAX_UNANSWERED_MESSAGES: usize = 30;

fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The issues assigned and the messages sent so far.
#[derive(Default)]
struct Workload {
    issues: Vec<u32>,
    /// Each message's id and the thread in which its response is expected. The index is the number in the message text.
    messages: Vec<(String, ChatAddress)>,
}

async fn faults_cause_no_lost_duplicated_or_stalled_work(chat: FakePlatform) {
    let (kill_count, seed) = (read_env_number("FAULT_KILLS", 15), read_env_number("FAULT_SEED", 142));
    let setup = Setup::new(chat).await.with_config("projects.web.max_tasks = 4\ngithub.poll_seconds = 3600");
    let mut harness = setup.with_github_token().start_harness().await;
    let (mut rng, mut workload) = (Rng::with_seed(seed), Workload::default());
    harness.chat.set_latency(Duration::from_millis(2));

    let (agents, mut agent_rng) = (harness.agents.clone(), rng.fork());
    let _agent_task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::spawn(simulate_agent_turn(agents.wait_for_any_turn().await, agent_rng.fork()));
        }
    }));

    // These sleeps randomize the timing of the faults. They do not wait for a condition.
    for _ in 0..kill_count {
        for _ in 0..rng.usize(1..6) {
            perform_random_action(&harness, &mut workload, &mut rng);
            sleep(Duration::from_millis(rng.u64(0..150))).await;
        }
        harness.kill_process().await;
        perform_random_action(&harness, &mut workload, &mut rng);
        if rng.u8(0..8) == 0 {
            harness.process = ThreadcrewProcess::start(&mut harness.build_command(&[]));
            sleep(Duration::from_millis(rng.u64(0..100))).await;
            harness.kill_process().await;
        }
        harness.start_process().await;
    }

    harness.chat.clear_faults();
    // The timeout restarts after each progress. After a long run, Slack's rate limits make the backfill take minutes.
    let timeout = observable::WAIT_TIMEOUT * (1 + kill_count as u32 / 50);
    while let unfinished_count @ 1.. =
        harness.chat.get_record().read_state(|record| count_unfinished(record, &workload))
    {
        let has_progressed =
            |record: &PlatformRecord| (count_unfinished(record, &workload) < unfinished_count).then_some(());
        harness.chat.get_record().wait_with_timeout(timeout, "the unfinished count to decrease", has_progressed).await;
    }
    harness.wait_until_idle(0).await;
    assert_invariants(&harness, &workload).await;
    println!(
        "{kill_count} kills, seed {seed}: {} tasks and {} messages",
        workload.issues.len(),
        workload.messages.len()
    );
}

/// Performs one random user action or injects one platform fault.
fn perform_random_action(harness: &TestHarness, workload: &mut Workload, rng: &mut Rng) {
    let (responses, completed_count) = harness
        .chat
        .get_record()
        .read_state(|record| (collect_responses(record), collect_completed_issues(record).len()));
    let number = workload.messages.len();
    let can_send_message = number - responses.len() < MAX_UNANSWERED_MESSAGES;
    let channel = ChatAddress::from_channel(rng.choice(["general", "dev"]).unwrap());
    match rng.u8(0..12) {
        0..2 if workload.issues.len() - completed_count.min(workload.issues.len()) < MAX_OPEN_TASKS => {
            let issue = 1000 + 1000 * workload.issues.len() as u32;
            harness.github.add_issue(issue, &format!("Job {issue}"), "");
            harness.send_message("ana", &channel, &format!("!assign {issue}"));
            workload.issues.push(issue);
        }
        2..4 if can_send_message => {
            let id = harness.send_message("ana", &channel, &format!("@crew message-{number}."));
            workload.messages.push((id.clone(), channel.with_thread(&id)));
        }
        4..8 if can_send_message => {
            // Reply only in threads that already have a response, preferring recent ones, as real users do.
            let Some((_, threads)) = responses.iter().rev().nth(rng.usize(0..8)) else { return };
            let id = harness.send_message("bo", &threads[0], &format!("message-{number}."));
            workload.messages.push((id, threads[0].clone()));
        }
        8 => rng.choice(&workload.messages).into_iter().for_each(|(id, _)| harness.chat.redeliver_message(id)),
        9 => harness.chat.drop_connection(rng.bool()),
        _ => {
            let faults =
                [Fault::ServerError, Fault::ResponseLost, Fault::Hang, Fault::RateLimit(Duration::from_millis(50))];
            harness.chat.inject_send_fault(None, rng.choice(faults).unwrap(), rng.u32(1..3));
        }
    }
}

async fn simulate_agent_turn(turn: Turn, mut rng: Rng) {
    sleep(Duration::from_millis(rng.u64(0..60))).await;
    let response = match turn.agent.as_str() {
        "builder" => {
            turn.write_file("work.txt", "done\n").await;
            let _ = turn.call_tool("inbox_complete", json!({ "result": "Built." })).await;
            "Built.".to_owned()
        }
        "qa" => {
            let _ = turn.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await;
            "LGTM.".to_owned()
        }
        _ => {
            // Occasionally pads the response so that it needs a separate message on every platform.
            let padding = if rng.u8(0..6) == 0 { "and so on ".repeat(150) } else { String::new() };
            let replies =
                parse_numbers_after("message-", &turn.prompt).map(|number| format!("answer-{number}. {padding}"));
            let replies: Vec<_> = replies.collect();
            if replies.len() > 4 { replies.concat().replace(&padding, "") } else { replies.join("\n") }
        }
    };
    turn.finish_with_text(&response).await;
}

fn parse_numbers_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.split(prefix).skip(1).filter_map(|rest| rest.split(['.', ' ']).next()?.parse().ok())
}

/// Maps each message number to the addresses at which its response was posted.
fn collect_responses(record: &PlatformRecord) -> BTreeMap<usize, Vec<ChatAddress>> {
    let mut responses = BTreeMap::<_, Vec<_>>::new();
    for message in &record.messages {
        parse_numbers_after("answer-", &message.text)
            .for_each(|number| responses.entry(number).or_default().push(message.address.clone()));
    }
    responses
}

fn collect_completed_issues(record: &PlatformRecord) -> Vec<usize> {
    record.messages.iter().flat_map(|message| parse_numbers_after("✅ #", &message.text)).collect()
}

fn count_unfinished(record: &PlatformRecord, workload: &Workload) -> usize {
    (workload.messages.len() + workload.issues.len())
        .saturating_sub(collect_responses(record).len() + collect_completed_issues(record).len())
}

async fn assert_invariants(harness: &TestHarness, workload: &Workload) {
    let (posts, responses, violations) = harness
        .chat
        .get_record()
        .read_state(|record| (record.messages.clone(), collect_responses(record), record.violations.clone()));
    assert_eq!(violations, Vec::<String>::new());
    let mut threads = BTreeMap::<String, Vec<&SentMessage>>::new();
    for message in posts.iter().filter(|message| !message.deleted && !message.text.starts_with("I was restarted")) {
        threads.entry(message.address.format_link()).or_default().push(message);
    }

    for (number, (_, thread)) in workload.messages.iter().enumerate() {
        assert_eq!(
            responses.get(&number),
            Some(&vec![thread.clone()]),
            "expected exactly one response to message {number}, in its thread"
        );
        let thread_messages = &threads[&thread.format_link()];
        assert!(
            thread_messages.iter().all(|message| message.text.starts_with("answer-")),
            "unexpected non-response messages: {thread_messages:#?}"
        );
        assert!(
            thread_messages.iter().flat_map(|message| parse_numbers_after("answer-", &message.text)).is_sorted(),
            "responses are out of order: {thread_messages:#?}"
        );
    }

    let top_level: Vec<_> = posts.iter().filter(|message| message.address.thread.is_none()).collect();
    assert_eq!(
        top_level.len(),
        2 * workload.issues.len(),
        "expected one card and one summary per task: {top_level:#?}"
    );
    for issue in &workload.issues {
        let card = top_level.iter().find(|message| message.text.starts_with(&format!("Issue #{issue}:"))).unwrap();
        let (pull_request_number, _) = harness.github.wait_for_pull_request(&format!("Closes #{issue}\n")).await;
        assert!(card.text.ends_with(&format!("complete · PR #{pull_request_number}")), "{card:?}");
        let expected_prefixes = ["On it.", "Built.", "Check passed", "LGTM.", "Opened PR"];
        let thread_messages = &threads[&card.address.with_thread(&card.id).format_link()];
        let matches_expected = thread_messages.len() == expected_prefixes.len()
            && thread_messages.iter().zip(expected_prefixes).all(|(message, prefix)| message.text.starts_with(prefix));
        assert!(matches_expected, "#{issue}: {thread_messages:#?}");
    }
    for repository in [&harness.project.path, &harness.project.remote] {
        assert_eq!(
            project::run_git(repository, &["branch", "--list", "threadcrew/*"]).lines().count(),
            workload.issues.len()
        );
    }
    assert!(harness.agents.list_running_pids().len() <= 3, "agent processes from a killed instance are still running");
}
