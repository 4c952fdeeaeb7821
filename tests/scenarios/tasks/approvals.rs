//! Permission requests.

use serde_json::json;

use crate::{
    on_every_platform,
    support::{agent::Turn, *},
};

on_every_platform! {
    once_allows_single_request_and_deny_rejects_request,
    this_task_button_auto_approves_only_that_task,
    always_button_allows_prefix_but_not_compound_commands,
    permissions_are_set_per_agent,
    expired_request_is_denied_and_pauses_task,
    restart_invalidates_pending_request,
    turn_ending_with_pending_request_pauses_task,
    pending_request_releases_turn_slot,
    automatic_approval_keeps_turn_slot,
}

/// Requests permission to run `command` and clicks `button` as ana. Returns whether it was allowed, and the request
/// message.
async fn request_and_decide_permission(
    harness: &TestHarness,
    task: &ChatAddress,
    turn: &Turn,
    command: &str,
    button: &str,
) -> (bool, SentMessage) {
    let click_button = async {
        let request = harness.expect_notice(task, &format!("@ana builder asks to run:\n```sh\n{command}\n```")).await;
        assert_contains(&harness.click_button("eve", &request, button).await, "not allowed");
        harness.click_button("ana", &request, button).await;
        request
    };
    tokio::join!(turn.request_command_permission(command), click_button)
}

async fn once_allows_single_request_and_deny_rejects_request(chat: FakePlatform) {
    let (harness, task, builder) = start_harness_with_task(Setup::new(chat).await.with_permission_requests()).await;
    assert!(
        builder.request_command_permission(setup::CHECK_COMMAND).await,
        "the project's check command must not require approval"
    );

    let (is_allowed, request) = request_and_decide_permission(&harness, &task, &builder, "npm test", "Once").await;
    assert!(is_allowed);
    assert_eq!(request.buttons, ["Once", "This task", "Always", "Deny"]);
    harness.expect_buttons_removed(&request, "Allowed once by ana.").await;
    assert_contains(&harness.click_button("ana", &request, "Always").await, "No action was taken");

    assert!(!request_and_decide_permission(&harness, &task, &builder, "npm test", "Deny").await.0);
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn this_task_button_auto_approves_only_that_task(chat: FakePlatform) {
    let (harness, task, builder) = start_harness_with_task(Setup::new(chat).await.with_permission_requests()).await;
    assert!(request_and_decide_permission(&harness, &task, &builder, "make", "This task").await.0);
    assert!(builder.request_command_permission("rm -r build && make").await);

    let other_task = harness.assign_task("Light mode").await;
    assert!(
        !request_and_decide_permission(
            &harness,
            &other_task,
            &harness.wait_for_builder_turn(&other_task).await,
            "make",
            "Deny"
        )
        .await
        .0
    );
}

async fn always_button_allows_prefix_but_not_compound_commands(chat: FakePlatform) {
    let (mut harness, task, builder) = start_harness_with_task(Setup::new(chat).await.with_permission_requests()).await;
    assert!(request_and_decide_permission(&harness, &task, &builder, "pnpm test --watch=false", "Always").await.0);
    harness.restart().await;

    let builder = harness.wait_for_turn("builder").await;
    assert!(builder.request_command_permission("pnpm test src/theme").await);
    for command in ["pnpm test; touch x", "pnpm test $(touch x)", "pnpm test > x"] {
        assert_eq!(
            request_and_decide_permission(&harness, &task, &builder, command, "Deny").await.1.buttons,
            ["Once", "This task", "Deny"]
        );
    }
    assert!(!request_and_decide_permission(&harness, &task, &builder, "pnpm testify", "Deny").await.0);

    assert_contains(&harness.run_slash_command("access list", &[]).await, "Always allowed in web: pnpm test");
    harness.run_slash_command("access remove", &[("what", "pnpm test")]).await;
    assert!(!request_and_decide_permission(&harness, &task, &builder, "pnpm test", "Deny").await.0);
}

async fn permissions_are_set_per_agent(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_agent("builder", "role: builder\npermissions: allow");
    let (harness, task, builder) =
        start_harness_with_task(setup.with_agent("qa", "role: reviewer\npermissions: read-only")).await;
    assert!(builder.request_command_permission("make all && make install").await);
    harness.submit_work(&task, builder, "dark.css").await;
    assert!(!harness.wait_for_turn("qa").await.request_command_permission("make").await);
}

async fn expired_request_is_denied_and_pauses_task(chat: FakePlatform) {
    let (harness, task, builder) = start_harness_with_task(
        Setup::new(chat).await.with_permission_requests().with_config("limits.approval_minutes = 0.01"),
    )
    .await;
    assert!(!builder.request_command_permission("npm publish").await);
    let request = harness.expect_notice(&task, "asks to run").await;
    harness.expect_buttons_removed(&request, "Expired, which counts as denied.").await;
    harness.expect_notice(&task, "Paused: a permission request timed out").await;
    harness.expect_summary(&task, "⏸️ #142 needs you").await;
    assert_contains(&harness.click_button("ana", &request, "Once").await, "expired");
    harness.assert_no_more_messages().await;
}

async fn restart_invalidates_pending_request(chat: FakePlatform) {
    let (mut harness, task, builder) = start_harness_with_task(Setup::new(chat).await.with_permission_requests()).await;
    let request = tokio::select! {
        _ = builder.request_command_permission("npm publish") => unreachable!("the permission request has no decision yet"),
        request = harness.expect_notice(&task, "asks to run") => request,
    };
    harness.restart().await;
    harness.expect_buttons_removed(&request, "ended with a restart").await;
    assert_contains(&harness.click_button("eve", &request, "This task").await, "not allowed");
    assert_contains(&harness.click_button("ana", &request, "This task").await, "No action was taken");
    assert!(
        !request_and_decide_permission(&harness, &task, &harness.wait_for_turn("builder").await, "npm publish", "Deny")
            .await
            .0
    );
}

async fn turn_ending_with_pending_request_pauses_task(chat: FakePlatform) {
    let (harness, task, builder) = start_harness_with_task(Setup::new(chat).await.with_permission_requests()).await;
    tokio::select! {
        _ = builder.request_command_permission("npm ci") => unreachable!("the permission request has no decision yet"),
        _ = harness.expect_notice(&task, "asks to run") => {}
    }
    harness.submit_work(&task, builder, "dark.css").await;
    harness.expect_notice(&task, "while a permission request was unanswered").await;
    harness.expect_summary(&task, "⏸️").await;
    harness.assert_no_more_messages().await;
}

async fn pending_request_releases_turn_slot(chat: FakePlatform) {
    let (harness, task, builder) = start_harness_with_task(
        Setup::new(chat).await.with_permission_requests().with_config("limits.concurrent_turns = 1"),
    )
    .await;
    let user_actions = async {
        let request = harness.expect_notice(&task, "asks to run").await;
        assert_contains(
            &harness.run_slash_command("tasks", &[]).await,
            "⏸️ #142 needs you: a permission request is open",
        );
        assert_contains(&harness.run_slash_command("why", &[("task", "142")]).await, "npm ci");
        harness.respond_as_agent(&harness.start_thread("@crew hello"), "lead", "Hello.").await;
        harness.click_button("ana", &request, "Once").await;
    };
    assert!(tokio::join!(builder.request_command_permission("npm ci"), user_actions).0);
}

async fn automatic_approval_keeps_turn_slot(chat: FakePlatform) {
    let harness = Setup::new(chat)
        .await
        .with_permission_requests()
        .with_config("limits.concurrent_turns = 1")
        .start_harness()
        .await;
    let conversation = harness.start_conversation().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    harness.send_message("ana", &conversation, "@lead are you there?");
    harness.wait_until_idle(2).await;

    let edit =
        json!({ "title": "Edit", "kind": "edit", "locations": [{ "path": builder.session_cwd.join("dark.css") }] });
    tokio::select! {
        is_allowed = builder.request_permission(edit) => assert!(is_allowed),
        _ = harness.wait_for_turn("lead") => panic!("the lead's turn took the builder's slot"),
    }
    harness.submit_work(&task, builder, "dark.css").await;
    harness.respond_as_agent(&conversation, "lead", "Yes.").await;
}
