//! The memory and idle CPU usage of the threadcrew process. Agent processes are not counted.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::{
    report::{Report, format_millis},
    support::*,
};

const ACTIVE_THREADS: usize = 200;
const IDLE_PERIOD: Duration = Duration::from_secs(20);
const TURN_COUNT: usize = 100_000;

/// Returns the proportional set size of `pid` in MiB, or zero if the process has exited.
pub fn read_pss_mib(pid: u32) -> f64 {
    read_smaps_mib(pid, "Pss:")
}

fn read_smaps_mib(pid: u32, field: &str) -> f64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let kib = rollup.split(field).nth(1).and_then(|rest| rest.split_whitespace().next());
    kib.map_or(0.0, |kib| kib.parse::<f64>().unwrap() / 1024.0)
}

fn format_pss(harness: &TestHarness) -> String {
    let pid = harness.process.get_pid();
    format!("{:.1} MiB ({:.1} of it data)", read_pss_mib(pid), read_smaps_mib(pid, "Pss_Anon:"))
}

/// Returns the CPU time of the threadcrew process, excluding its child processes.
pub fn read_cpu_time(harness: &TestHarness) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{}/task", harness.process.get_pid())).unwrap();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).ok());
    Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
}

pub async fn measure_idle_and_busy_usage(chat: FakePlatform, report: &mut Report) {
    let mut harness = Setup::new(chat)
        .await
        .with_config(&format!("limits.concurrent_turns = {ACTIVE_THREADS}"))
        .start_harness()
        .await;
    tokio::time::sleep(IDLE_PERIOD).await;
    let cpu_time_before = read_cpu_time(&harness);
    tokio::time::sleep(IDLE_PERIOD).await;
    let cpu_fraction =
        read_cpu_time(&harness).saturating_sub(cpu_time_before).as_secs_f64() / IDLE_PERIOD.as_secs_f64();
    report.add_row(
        format!("{}: CPU when idle", harness.chat.get_name()),
        format!("{:.3}% of a core", cpu_fraction * 100.0),
    );
    let idle_pss = format_pss(&harness);

    let mut turns = Vec::new();
    for _ in 0..ACTIVE_THREADS {
        harness.start_thread("@crew think it over");
        turns.push(harness.wait_for_turn("lead").await);
    }
    join_all(turns.iter().map(|turn| turn.send_text("Half an answer. "))).await;
    harness.wait_until_idle(ACTIVE_THREADS as u32).await;
    report.add_row(
        format!("{}: own memory (PSS), idle / {ACTIVE_THREADS} threads in mid-turn", harness.chat.get_name()),
        format!("{idle_pss} / {}", format_pss(&harness)),
    );
    let signalled_at = Instant::now();
    harness.process.stop_with_signal(Signal::TERM).await;
    report.add_row(
        format!("{}: SIGTERM to the end, with those turns running", harness.chat.get_name()),
        format_millis(signalled_at.elapsed()),
    );
}

/// The agent responds with `NO_REPLY`, because Discord would take over half an hour to accept `TURN_COUNT` messages.
pub async fn measure_memory_growth(chat: FakePlatform, report: &mut Report) {
    let harness = TestHarness::start(chat).await;
    let mut threads = Vec::new();
    for _ in 0..8 {
        threads.push(harness.start_thread("@crew hello"));
        harness.respond_as_agent(threads.last().unwrap(), "lead", "Hello.").await;
    }
    let (started_at, mut readings) = (Instant::now(), Vec::new());
    for completed_turns in (1..=TURN_COUNT / threads.len()).map(|round| round * threads.len()) {
        // Wait for the previous turns to end. A message that arrives earlier is queued, which adds a reaction request.
        let running_count_sql = "SELECT count(*) FROM threads WHERE running";
        let mut database = harness.open_database().await;
        while sqlx::query_scalar::<_, u32>(running_count_sql).fetch_one(&mut database).await.unwrap() > 0 {}
        for thread in &threads {
            harness.chat.send_user_message(
                "ana",
                thread,
                UserMessage { text: "and then?".into(), ..UserMessage::default() },
            );
        }
        for _ in &threads {
            harness.wait_for_turn("lead").await.finish_with_text("NO_REPLY").await;
        }
        readings.extend([10_000, 50_000, TURN_COUNT].contains(&completed_turns).then(|| format_pss(&harness)));
    }
    report.add_row("Own memory after 10,000 / 50,000 / 100,000 turns", readings.join(" / "));
    report.add_row(
        "Turns a second, eight at a time",
        format!("{:.0}", TURN_COUNT as f64 / started_at.elapsed().as_secs_f64()),
    );
}
