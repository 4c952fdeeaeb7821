//! Handoffs between agents, and the exchange limit.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    exchange_count_persists_across_restart,
    exchange_count_is_shared_by_all_agents_in_thread,
    empty_closing_turn_is_summarized_from_handoffs,
    quoted_mentions_and_self_mentions_start_no_turn,
    only_messages_to_agents_reset_exchange_count,
    handoff_in_task_returns_response_to_sender,
    third_review_round_pauses_task,
    max_thread_agents_limits_participants,
    external_bot_mentions_count_as_exchanges,
}

async fn exchange_count_persists_across_restart(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@lead plan dark mode");
    let lead = harness.wait_for_turn("lead").await;
    lead.send_text("Here is a plan.").await;
    lead.finish_with_text(" @architect is a CSS variable enough?").await;
    harness.expect_message(&thread, "lead", "Here is a plan. @architect").await;
    assert_contains(
        &harness.respond_as_agent(&thread, "architect", "@lead use a class").await,
        "Here is a plan. @architect is a CSS",
    );
    harness.wait_for_turn("lead").await;
    harness.restart().await;
    harness.expect_notice(&thread, "I was restarted. lead goes on in the same session.").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "@architect why?").await, "Exchanges left: 1.");

    assert_contains(
        &harness.respond_as_agent(&thread, "architect", "We chose a theme class. @lead agreed?").await,
        "Sum up",
    );
    let text =
        "We've reached 3 agent exchanges. Summary: We chose a theme class. @ana — input needed before we proceed.";
    let notice = harness.expect_notice(&thread, text).await;
    assert_eq!(
        (&notice.pinged_names[..], &notice.buttons[..]),
        (&["ana".to_owned()][..], &["Continue".to_owned()][..])
    );
    harness.restart().await;
    harness.assert_no_more_messages().await;

    // The handoff in the closing turn was deferred until Continue.
    harness.click_button("ana", &notice, "Continue").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Agreed.").await, "Exchanges left: 2.");
    harness.assert_no_more_messages().await;
}

async fn exchange_count_is_shared_by_all_agents_in_thread(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_agent("writer", "role: advisor").start_harness().await;
    let thread = harness.start_thread("@lead start");
    for (agent, next_agent) in [("lead", "architect"), ("architect", "qa"), ("qa", "lead")] {
        harness.respond_as_agent(&thread, agent, &format!("@{next_agent} your turn")).await;
    }
    harness.respond_as_agent(&thread, "lead", "Nothing is decided.").await;
    harness.expect_notice(&thread, "Summary: Nothing is decided. @ana").await;
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &thread, "go on");
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Decided.").await, "Exchanges left: 3.");
    harness.assert_no_more_messages().await;
}

async fn empty_closing_turn_is_summarized_from_handoffs(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("limits.exchanges = 1").start_harness().await;
    let thread = harness.start_thread("@lead start");
    harness.respond_as_agent(&thread, "lead", "@architect class or variable?").await;
    harness.wait_for_turn("architect").await.finish_with_text("NO_REPLY").await;
    harness.expect_notice(&thread, "Summary: lead to architect: @architect class or variable?").await;
    harness.assert_no_more_messages().await;
}

async fn quoted_mentions_and_self_mentions_start_no_turn(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@lead start");
    harness.respond_as_agent(&thread, "lead", "@architect thoughts?").await;
    harness
        .wait_for_turn("architect")
        .await
        .finish_with_text("[[reply_to_current]] ok, see `@lead` or qa@example.com\n> @qa said so")
        .await;
    harness.expect_message(&thread, "architect", "ok, see").await;
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &thread, "@architect rerun the numbers");
    harness.respond_as_agent(&thread, "architect", "Done, says @architect.").await;
    harness.assert_no_more_messages().await;
}

async fn only_messages_to_agents_reset_exchange_count(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("limits.exchanges = 2").start_harness().await;
    let thread = harness.start_thread("@lead start");
    harness.respond_as_agent(&thread, "lead", "@architect thoughts?").await;
    let architect = harness.wait_for_turn("architect").await;
    harness.send_message("eve", &thread, "@crew keep going");
    harness.send_message("ana", &thread, "!status");
    harness.expect_notice(&thread, "1 of 2 exchanges used").await;
    harness.expect_reaction(&harness.send_message("ana", &thread, "@bo are you following this?"), "🤐").await;
    architect.finish_with_text("@lead a class").await;
    harness.expect_message(&thread, "architect", "a class").await;
    harness.respond_as_agent(&thread, "lead", "A class it is.").await;
    harness.expect_notice(&thread, "We've reached 2 agent exchanges.").await;
    harness.assert_no_more_messages().await;
}

async fn handoff_in_task_returns_response_to_sender(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("draft.css", "draft\n").await;
    builder.finish_with_text("@architect is draft.css the right place?").await;
    harness.expect_message(&task, "builder", "@architect").await;

    let architect = harness.wait_for_turn("architect").await;
    harness.expect_message(&task, "architect", "On it. [inbox:").await;
    // Only a sandbox, which mounts the checkout at another path, stops an agent that ignores its read-only access.
    if architect.cwd != architect.session_cwd {
        assert_contains(&architect.run_shell("echo meddling >> draft.css").await.1, "Read-only file system");
    }
    architect.finish_with_text("Yes, keep it there.").await;
    harness.expect_message(&task, "architect", "Yes, keep it there.").await;

    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Yes, keep it there.");
    assert_contains(&builder.prompt, "Exchanges left: 1.");
    assert_eq!(builder.run_shell("cat draft.css").await.1, "draft\n");
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn third_review_round_pauses_task(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let mut builder = harness.wait_for_builder_turn(&task).await;
    for round in 1..=3 {
        harness.submit_work(&task, builder, &format!("try{round}.css")).await;
        harness.review_as_qa(&task, "changes", "Not yet.").await;
        harness.expect_notice(&task, "Back to builder.").await;
        builder = harness.wait_for_turn("builder").await;
    }
    builder.call_tool("inbox_complete", json!({ "result": "As it is." })).await.unwrap();
    builder.finish_with_text("We disagree on contrast.").await;
    harness.expect_message(&task, "builder", "We disagree").await;
    let notice = harness.expect_notice(&task, "Summary: We disagree on contrast. @ana").await;
    assert_not_contains(
        &harness.expect_summary(&task, "⏸️ #142 needs you: 3 agent exchanges reached").await.text,
        "contrast",
    );
    harness.assert_no_more_messages().await;

    harness.click_button("bo", &notice, "Continue").await;
    harness.review_as_qa(&task, "approve", "Fine.").await;
    harness.expect_summary(&task, "✅").await;
}

async fn max_thread_agents_limits_participants(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("limits.max_thread_agents = 2").start_harness().await;
    let thread = harness.start_thread("@lead start");
    harness.respond_as_agent(&thread, "lead", "@architect and @qa, thoughts?").await;
    harness.expect_notice(&thread, "qa cannot join").await;
    harness.respond_as_agent(&thread, "architect", "None.").await;
    harness.send_message("ana", &thread, "@builder and you?");
    harness.expect_notice(&thread, "builder cannot join").await;
    harness.assert_no_more_messages().await;
}

async fn external_bot_mentions_count_as_exchanges(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("chat.allow_bots = 'mentions'").start_harness().await;
    let thread = harness.start_thread("@lead watch the build");
    harness.respond_as_agent(&thread, "lead", "Watching.").await;
    harness.send_message("ci", &thread, "Build 1 passed");
    for build in 2..=4 {
        harness.send_message("ci", &thread, &format!("@crew build {build} failed"));
        assert_contains(
            &harness.respond_as_agent(&thread, "lead", &format!("Saw {build}.")).await,
            "kind=\"unverified\"",
        );
    }
    harness.expect_notice(&thread, "We've reached 3 agent exchanges.").await;
    harness.send_message("ci", &thread, "@crew build 5 failed");
    harness.send_message("ci", &thread, "@crew !continue");
    harness.assert_no_more_messages().await;
}
