//! Project notes: the `remember` tool and the `/memory` commands.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    notes_are_announced_included_in_new_sessions_and_deletable,
}

async fn notes_are_announced_included_in_new_sessions_and_deletable(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew remember how we test");
    let lead = harness.wait_for_turn("lead").await;
    for _ in 0..2 {
        lead.call_tool("remember", json!({ "fact": "Tests need\nTZ=UTC." })).await.unwrap();
    }
    assert_contains(
        &lead.call_tool("remember", json!({ "fact": "long ".repeat(100) })).await.unwrap_err(),
        "`fact` has 499 characters; it must have 1 to 300.",
    );
    lead.call_tool("remember", json!({ "fact": "Use pnpm." })).await.unwrap();
    lead.finish_with_text("NO_REPLY").await;
    harness.expect_notice(&thread, "📝 lead noted for web (note 1): Tests need TZ=UTC.").await;
    harness.expect_notice(&thread, "(note 2): Use pnpm.").await;
    harness.assert_no_more_messages().await;
    harness.restart().await;

    harness.start_thread("@qa hello");
    assert_contains(&harness.wait_for_turn("qa").await.instructions, "- Tests need TZ=UTC.");
    assert_eq!(harness.run_slash_command("memory list", &[]).await, "(1) Tests need TZ=UTC.\n(2) Use pnpm.");
    assert_contains(&harness.run_slash_command("memory forget", &[("note", "1")]).await, "Forgotten");
    assert_eq!(harness.run_slash_command("memory list", &[]).await, "(2) Use pnpm.");
    harness.start_thread("@architect hello");
    assert_not_contains(&harness.wait_for_turn("architect").await.instructions, "TZ=UTC");
}
