//! Benchmarks for long responses, a large repository, prompt overhead and the binary size.

use std::time::Instant;

use crate::{
    report::{Durations, Report, format_millis},
    support::*,
};

const FILE_COUNT: usize = 50_000;

pub async fn measure_long_responses(chat: FakePlatform, report: &mut Report) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_conversation().await;
    let mut durations = Vec::new();
    for chunk_count in [25_000, 50_000, 100_000] {
        harness.send_message("ana", &thread, "more");
        let turn = harness.wait_for_turn("lead").await;
        let started_at = Instant::now();
        for chunk in 0..chunk_count {
            turn.send_text(if chunk % 8 == 7 { "one line.\n" } else { "ten bytes " }).await;
        }
        turn.finish().await;
        durations.push(format_millis(
            harness.expect_message(&thread, "lead", "attached file").await.received_at.unwrap() - started_at,
        ));
    }
    report.add_row("An answer in 25,000 / 50,000 / 100,000 chunks of 10 bytes", durations.join(" / "));
}

pub async fn measure_large_repository(chat: FakePlatform, report: &mut Report) {
    let setup = Setup::new(chat).await.with_config("projects.web.max_tasks = 10");
    for number in 0..FILE_COUNT {
        let path = setup.project.path.join(format!("src/{}/{number}.txt", number / 100));
        project::write_file(&path, &format!("File {number}\n").repeat(20));
    }
    setup.project.run_git(&["add", "-A"]);
    setup.project.run_git(&["-c", "gc.auto=0", "commit", "-qm", "Many files"]);
    setup.project.run_git(&["gc", "-q"]);
    setup.project.run_git(&["push", "-q"]);
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;

    let (mut assign_durations, mut worktree_durations, mut follow_up_durations, mut turns) =
        (Durations::default(), Durations::default(), Durations::default(), Vec::new());
    for round in 0..5 {
        rustix::fs::sync();
        let started_at = Instant::now();
        harness.project.run_git(&[
            "worktree",
            "add",
            "-q",
            "--detach",
            harness.resolve_path(&format!("tree{round}")).to_str().unwrap(),
        ]);
        worktree_durations.0.push(started_at.elapsed());

        rustix::fs::sync();
        let started_at = Instant::now();
        harness.assign_task(&format!("Task {round}")).await;
        tokio::time::sleep(worktree_durations.compute_median() / 3).await;
        let sent_at = Instant::now();
        harness.send_message("ana", &thread, "still there?");
        harness.respond_as_agent(&thread, "lead", "Yes.").await;
        follow_up_durations.0.push(sent_at.elapsed());
        turns.push(harness.wait_for_turn("builder").await);
        assign_durations.0.push(turns[round].received_at - started_at);
    }
    let ratio = assign_durations.compute_median().as_secs_f64() / worktree_durations.compute_median().as_secs_f64();
    report.add_row(
        "50,000 files: `assign` to the builder's prompt / `git worktree add`",
        format!(
            "{} / {} ({ratio:.2} times)",
            format_millis(assign_durations.compute_median()),
            format_millis(worktree_durations.compute_median())
        ),
    );
    report.add_row(
        "A follow-up's answer in another thread meanwhile",
        format_millis(follow_up_durations.compute_median()),
    );
}

/// Counts tokens with OpenAI's o200k_base, because other vendors do not publish a tokenizer.
pub async fn measure_prompt_tokens(chat: FakePlatform, report: &mut Report) {
    let tokenizer = tiktoken_rs::o200k_base().unwrap();
    let count_tokens = |text: &str| tokenizer.encode_ordinary(text).len();
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("x").await;
    let first_turn = harness.wait_for_builder_turn(&task).await;
    // An agent without a system prompt receives its instructions at the start of its first prompt.
    let instruction_tokens =
        if first_turn.prompt.contains(&first_turn.instructions) { 0 } else { count_tokens(&first_turn.instructions) };
    let (first_prompt_tokens, tool_tokens) = (
        instruction_tokens + count_tokens(&first_turn.prompt),
        count_tokens(&first_turn.list_tool_definitions().await.to_string()),
    );
    harness.expect_reaction(&harness.send_message("ana", &task, "x"), "👀").await;
    first_turn.finish().await;
    let later_prompt_tokens = count_tokens(&harness.wait_for_turn("builder").await.prompt);
    report.add_row(
        "Tokens that we add to a builder's first / later prompt",
        format!("{first_prompt_tokens} / {later_prompt_tokens}"),
    );
    report.add_row("Tokens in the definitions of a builder's tools", tool_tokens);
}

pub fn measure_binary_size(report: &mut Report) {
    let bytes = std::fs::metadata(env!("CARGO_BIN_EXE_threadcrew")).unwrap().len();
    report.add_row("Size of the binary", format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)));
}
