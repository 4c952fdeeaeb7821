//! Files that users attach to messages and commands.

use crate::{on_every_platform, support::*};

on_every_platform! {
    image_text_and_binary_attachments_are_delivered_to_agent,
    oversized_attachment_is_rejected_and_text_is_delivered,
    command_attachments_are_delivered_to_agent,
}

fn create_message_with_files(text: &str, files: &[(&str, &str, &[u8])]) -> UserMessage {
    let files = files
        .iter()
        .map(|(name, media_type, content)| (name.to_string(), media_type.to_string(), content.to_vec()))
        .collect();
    UserMessage { text: text.to_owned(), files, ..UserMessage::default() }
}

async fn image_text_and_binary_attachments_are_delivered_to_agent(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let files: [(&str, &str, &[u8]); 3] = [
        ("shot.png", "image/png", b"\x89PNG\r\n\x1a\n"),
        ("error.log", "text/plain", b"panic at theme.rs:7"),
        ("core.bin", "application/octet-stream", b"\xff\xfe\x00dump"),
    ];
    harness.send_user_message(
        "ana",
        &get_general_channel(),
        create_message_with_files("@builder Fix this crash", &files),
    );
    let task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "T1: Fix this crash").await.id);
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(builder.images.len(), 1);
    assert_contains(&builder.prompt, "from=\"ana: error.log\" kind=\"file\">\npanic at theme.rs:7");
    let saved_path = builder.prompt.split("(saved at ").nth(1).unwrap().split(')').next().unwrap();
    assert_eq!(builder.run_shell(&format!("tail -c 4 '{saved_path}'")).await.1, "dump");

    harness.complete_task(&task, builder, "fix.rs").await;
    assert_eq!(harness.project.list_files("threadcrew/t1-fix-this-crash"), ["README.md", "fix.rs", "theme.css"]);
}

async fn oversized_attachment_is_rejected_and_text_is_delivered(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew hello");
    harness.respond_as_agent(&thread, "lead", "Hello.").await;
    harness.send_user_message(
        "ana",
        &thread,
        create_message_with_files("see the video", &[("demo.mp4", "video/mp4", &vec![0; (25 << 20) + 1])]),
    );
    harness.expect_notice(&thread, "demo.mp4 is over the 25 MiB limit").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "I cannot.").await, "see the video");
    harness.assert_no_more_messages().await;
}

async fn command_attachments_are_delivered_to_agent(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.send_user_message(
        "ana",
        &get_general_channel(),
        create_message_with_files("!assign Fix this crash", &[("a.log", "text/plain", b"first panic")]),
    );
    let task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "T1: Fix this crash").await.id);
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&builder.prompt, "first panic");

    harness.send_user_message(
        "ana",
        &task,
        create_message_with_files("!steer this one first", &[("b.log", "text/plain", b"second panic")]),
    );
    builder.wait_for_cancel().await;
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "second panic");
}
