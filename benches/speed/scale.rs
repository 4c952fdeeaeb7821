//! Command, startup and backfill latency with a small and a large database.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    commands::{self, Arguments, NOTE_COUNT, RUN_COUNT},
    memory::read_cpu_time,
    report::{Durations, Report, format_millis},
    support::{agent::Turn, board::BoardHarness, *},
};

const MESSAGES_PER_TASK: u32 = 10;

pub async fn measure_chat_at_scale(chat: FakePlatform, task_count: u32, report: &mut Report) {
    let mut harness = TestHarness::start(chat).await;
    let finished_task = harness.assign_task("142").await;
    harness.complete_task(&finished_task, harness.wait_for_builder_turn(&finished_task).await, "dark.css").await;
    let paused_task = harness.assign_task("Light mode").await;
    let _turn = add_change_and_notes(harness.wait_for_builder_turn(&paused_task).await).await;
    harness.run_slash_command("pause", &[]).await;
    harness.run_slash_command("stop", &[("task", "T2")]).await;
    harness.wait_until_idle(0).await;
    harness.stop_with_signal(Signal::TERM).await;
    populate_database(&harness, task_count).await;
    let label = format!("{}, {task_count} tasks", harness.chat.get_name());

    let mut startup_durations = Durations::default();
    for _ in 0..RUN_COUNT {
        let started_at = Instant::now();
        harness.start_process().await;
        startup_durations.0.push(started_at.elapsed());
        harness.stop_with_signal(Signal::TERM).await;
    }
    harness.send_message("ana", &finished_task, "!status");
    let started_at = Instant::now();
    harness.start_process().await;
    harness.expect_notice(&finished_task, "exchanges used").await;
    report.add_row(
        format!("{label}: start to connected / to a missed command's answer"),
        format!("{} / {}", format_millis(startup_durations.compute_median()), format_millis(started_at.elapsed())),
    );

    let mut last_task = task_count;
    let run_slash_command =
        async |command: &str, arguments: &Arguments| drop(harness.run_slash_command(command, arguments).await);
    report.add_row(
        format!("{label}: slash commands"),
        commands::measure_commands(&mut last_task, run_slash_command).await,
    );
    if harness.chat.get_name() == "discord" {
        let cpu_time_before = read_cpu_time(&harness);
        for _ in 0..RUN_COUNT {
            harness.run_slash_command("diff", &[("task", "T2")]).await;
        }
        let cpu_time_per_run =
            format_millis(read_cpu_time(&harness).saturating_sub(cpu_time_before) / RUN_COUNT as u32);
        report.add_row(format!("{label}: our own processor time for `diff`"), cpu_time_per_run);

        let run_cli_command = async |command: &str, arguments: &Arguments| {
            let argv: Vec<_> = command.split(' ').chain(arguments.iter().map(|(_, value)| *value)).collect();
            let output = harness.build_command(&argv).output().await.unwrap();
            assert!(output.status.success(), "{argv:?}: {output:?}");
        };
        let summary = commands::measure_commands(&mut last_task, run_cli_command).await;
        report.add_row(format!("terminal, {task_count} tasks: commands, with the process's start"), summary);
    }
}

pub async fn measure_board_at_scale(task_count: u32, report: &mut Report) {
    let mut harness = BoardHarness::start().await;
    harness.board.assign_task("142").await;
    board::submit_work(harness.agents.wait_for_turn("builder").await, &[("dark.css", "dark\n")], "Done.").await;
    board::submit_review(harness.agents.wait_for_turn("qa").await, "approve", "LGTM.").await;
    harness.board.wait_for_message(&Value::Null, ORCHESTRATOR, "✅").await;
    let paused_task = harness.board.assign_task("Light mode").await;
    let _turn = add_change_and_notes(harness.agents.wait_for_turn("builder").await).await;
    harness.board.run_command(&Value::Null, "pause").await;
    harness.board.run_command(&paused_task, "stop").await;
    harness.board.wait_for_message(&paused_task, ORCHESTRATOR, "Stopped by").await;
    harness.process.stop_with_signal(Signal::TERM).await;
    populate_database(&harness, task_count).await;
    harness.restart_process().await;

    let run_board_command = async |command: &str, arguments: &Arguments| {
        let reply = harness.board.run_command(&Value::Null, &commands::format_command_line(command, arguments)).await;
        assert_eq!(reply["ok"], true, "{command}: {reply}");
    };
    report.add_row(
        format!("board, {task_count} tasks: commands"),
        commands::measure_commands(&mut { task_count }, run_board_command).await,
    );
    let mut medians = Vec::new();
    for path in ["overview", "messages", "threads/T2", "threads/T2/messages"] {
        let mut durations = Durations::default();
        for _ in 0..RUN_COUNT {
            let started_at = Instant::now();
            harness.board.get_text(path).await;
            durations.0.push(started_at.elapsed());
        }
        medians.push(format_millis(durations.compute_median()));
    }
    report
        .add_row(format!("board, {task_count} tasks: overview / #general / a task / its thread"), medians.join(" / "));
}

/// Makes a change for `diff` to show, and stores notes for `memory forget` to delete.
async fn add_change_and_notes(turn: Turn) -> Turn {
    turn.write_file("light.css", "light\n").await;
    for note in 0..NOTE_COUNT {
        turn.call_tool("remember", json!({ "fact": format!("Note {note}.") })).await.unwrap();
    }
    turn
}

/// Copies the finished task, with its messages and turns, until there are `task_count` tasks spread over the past year.
async fn populate_database(setup: &Setup, task_count: u32) {
    let sql = format!(
        "BEGIN;
         WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < {task_count}),
              old(i, age) AS (SELECT i, i * 31536000000 / {task_count} FROM n)
         INSERT INTO threads (id, workspace, address, project, owner, task_number, issue, state, ended_at, running, watched, active_at, data)
         SELECT i, workspace, address || i, project, owner, i, 1000 + i, state, ended_at - age, 0, 0, active_at - age,
                json_set(data, '$.id', i, '$.task.number', i, '$.task.issue', 1000 + i, '$.task.checkout_ready', json('false'),
                         '$.due_at', json('null'), '$.address.thread', printf('1%09d.000000', i))
         FROM old, threads WHERE threads.id = 1;
         WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n WHERE seq < {MESSAGES_PER_TASK})
         INSERT INTO entries (thread, seq, pinned, at, data)
         SELECT id, n.seq, n.seq = 1, active_at, (SELECT data FROM entries WHERE thread = 1 AND seq = 1) FROM threads, n WHERE id > 2;
         INSERT INTO board_messages (key, thread, pending, at, data)
         SELECT 'old/' || entries.thread || '/' || seq, iif(seq = 1, NULL, -entries.thread), 0, entries.at, card.data
         FROM entries, (SELECT data FROM board_messages LIMIT 1) AS card WHERE entries.thread > 2;
         INSERT INTO received_messages SELECT 'old/' || thread || '/' || seq, at FROM entries WHERE thread > 2;
         INSERT INTO turns (thread, job, day, agent, at, usd, tokens, seconds)
         SELECT thread, seq, date(at / 1000, 'unixepoch'), 'builder', at, 0.1, 1000, 10 FROM entries WHERE thread > 2 AND seq <= 3;
         UPDATE key_values SET data = json_set(data, '$.last_thread', {task_count}, '$.last_task', {task_count}) WHERE key = 'global_state';
         COMMIT;
         PRAGMA wal_checkpoint(TRUNCATE);"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut setup.open_database().await).await.unwrap();
}
