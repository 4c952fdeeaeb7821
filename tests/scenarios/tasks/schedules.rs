//! Cron schedules that start a task or post a digest.

use crate::{on_every_platform, support::*};

on_every_platform! {
    missed_runs_execute_once,
    daily_schedule_runs_next_day_after_clock_is_corrected,
    digest_lists_completed_tasks_paused_tasks_and_cost,
    undeliverable_digest_is_retried_then_reported,
    schedules_are_added_listed_and_removed,
}

/// Restarts the process with the first schedule's `next_run` far in the past, to simulate many missed runs.
pub async fn simulate_missed_runs(harness: &mut TestHarness) {
    assert_contains(&harness.run_slash_command("schedule list", &[]).await, " · next ");
    harness.wait_until_idle(0).await;
    harness.kill_process().await;
    let sql = "UPDATE key_values SET data = json_set(data, '$.schedules[0].next_run', '2020-01-01T09:00:00Z') WHERE key = 'global_state'";
    sqlx::query(sql).execute(&mut harness.open_database().await).await.unwrap();
    harness.start_process().await;
}

async fn missed_runs_execute_once(chat: FakePlatform) {
    let schedule =
        "schedules = [{ cron = '0 9 29 2 *', timezone = 'Europe/London', task = 'Triage issues', agent = 'lead' }]";
    let mut harness = Setup::new(chat).await.with_config(schedule).start_harness().await;
    harness.assert_no_more_messages().await;
    assert_eq!(harness.agents.count_started_processes(), 0, "no agent process may start while idle");
    simulate_missed_runs(&mut harness).await;

    let task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "T1: Triage issues · lead").await.id);
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("inbox_complete", serde_json::json!({ "result": "Nothing new." })).await.unwrap();
    lead.finish_with_text("NO_REPLY").await;
    harness.expect_message(&task, "lead", "On it.").await;
    harness.expect_summary(&task, "nothing changed").await;
    harness.restart().await;
    harness.assert_no_more_messages().await;
}

async fn daily_schedule_runs_next_day_after_clock_is_corrected(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("schedules = [{ cron = '0 9 * * *', digest = true }]");
    let mut harness = setup.start_harness().await;
    let expected_list = harness.run_slash_command("schedule list", &[]).await;
    harness.wait_until_idle(0).await;
    harness.kill_process().await;
    // These are the times that a run stores while the clock is 30 days ahead.
    let sql = "UPDATE key_values SET data = json_set(data,
                   '$.schedules[0].last_run', strftime('%FT%TZ', 'now', '+30 days'),
                   '$.schedules[0].next_run', strftime('%FT%TZ', data ->> '$.schedules[0].next_run', '+30 days'))
               WHERE key = 'global_state'";
    let result = sqlx::query(sql).execute(&mut harness.open_database().await).await.unwrap();
    assert_eq!(result.rows_affected(), 1);
    harness.start_process().await;
    assert_eq!(harness.run_slash_command("schedule list", &[]).await, expected_list);
}

async fn digest_lists_completed_tasks_paused_tasks_and_cost(chat: FakePlatform) {
    let mut harness = Setup::new(chat)
        .await
        .with_config("schedules = [{ cron = '0 9 29 2 *', digest = true }]")
        .start_harness()
        .await;
    let completed_task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&completed_task).await;
    builder.report_cost(0.25).await;
    harness.complete_task(&completed_task, builder, "dark.css").await;
    let paused_task = harness.assign_task("Light mode").await;
    let _stopped_turn = harness.wait_for_builder_turn(&paused_task).await;
    harness.send_message("ana", &paused_task, "!stop");
    harness.expect_notice(&paused_task, "Stopped").await;
    simulate_missed_runs(&mut harness).await;

    let digest = harness.expect_notice(&get_general_channel(), "📋 Digest").await.text;
    assert_contains(
        &digest,
        &format!(": 1\n✅ #142 complete · Dark mode · builder → {}", completed_task.format_link()),
    );
    assert_contains(&digest, ": 1\n⏸️ T2 needs you: stopped by ana");
    assert_contains(&digest, ": $0.25 in ");
    harness.assert_no_more_messages().await;
}

async fn undeliverable_digest_is_retried_then_reported(chat: FakePlatform) {
    let mut harness = Setup::new(chat)
        .await
        .with_config("schedules = [{ cron = '0 9 29 2 *', digest = true }]")
        .start_harness()
        .await;
    harness.chat.inject_send_fault(Some(&get_general_channel()), Fault::Forbidden, 1);
    simulate_missed_runs(&mut harness).await;
    harness.expect_notice(&get_general_channel(), "📋 Digest").await;

    harness.wait_until_idle(0).await;
    harness.chat.inject_send_fault(Some(&get_general_channel()), Fault::Forbidden, 100);
    simulate_missed_runs(&mut harness).await;
    harness.process.wait_for_log("giving up on a post").await;
    harness.assert_no_more_messages().await;
    assert_contains(&harness.run_slash_command("status", &[]).await, "A digest was undelivered");
}

async fn schedules_are_added_listed_and_removed(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let dev = ChatAddress::from_channel("dev");
    harness.send_message("ana", &dev, "!schedule add \"0 9 29 2 *\" Europe/London digest");
    harness.expect_notice(&dev, "Scheduled: `0 9 29 2 *` Europe/London · digest · next ").await;
    harness.send_message("ana", &dev, "!schedule add \"0 25 * * *\" digest");
    harness.expect_notice(&dev, "`25` is not a crontab hour").await;
    simulate_missed_runs(&mut harness).await;
    harness.expect_notice(&dev, "📋 Digest").await;

    assert_contains(&harness.run_slash_command("schedule list", &[]).await, "(1) `0 9 29 2 *`");
    assert_contains(&harness.run_slash_command("schedule remove", &[("number", "2")]).await, "no such schedule");
    assert_contains(&harness.run_slash_command("schedule remove", &[("number", "1")]).await, "Removed");
    assert_contains(&harness.run_slash_command("schedule list", &[]).await, "Nothing is scheduled");

    let secret = ChatAddress::from_channel("secret");
    harness.send_message("ana", &secret, "!schedule add @daily Plan the merger");
    harness.expect_notice(&secret, "Scheduled").await;
    assert_contains(&harness.run_slash_command("schedule list", &[]).await, "Nothing is scheduled");
    assert_contains(&harness.chat.run_slash_command("ana", &secret, "schedule list", &[]).await, "Plan the merger");
}
