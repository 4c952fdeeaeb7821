//! The progress of jobs that operate on a task's checkout.

use crate::{on_every_platform, support::*};

on_every_platform! {
    long_check_posts_one_progress_message,
}

async fn long_check_posts_one_progress_message(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.check = '! test -e dark.css || sleep 600'");
    let (harness, task, builder) = start_harness_with_task(setup).await;
    harness.submit_work(&task, builder, "dark.css").await;
    let progress = harness.expect_notice(&task, "Running the check · ").await;

    harness.send_message("ana", &task, "!stop");
    harness.expect_notice(&task, "Stopped by ana").await;
    harness.expect_message_update(&progress.id, "the progress message to be deleted", |message| message.deleted).await;
}
