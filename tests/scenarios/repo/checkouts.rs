//! Task checkouts from the user's perspective: contents, manual takeover and removal.

use serde_json::json;

use crate::{
    on_every_platform,
    support::{project::write_file, *},
};

on_every_platform! {
    continue_after_take_builds_on_user_commits,
    diff_shows_committed_and_uncommitted_changes,
    share_file_accepts_only_checkout_files,
    checkout_contains_submodules_copied_files_and_setup_output,
    copied_secrets_are_redacted_after_restart,
    non_repository_path_reports_one_error_and_allows_retry,
    interrupted_setup_runs_again_after_crash,
    idle_checkout_is_removed_and_restored,
    ignored_source_file_returns_task_to_builder,
    checkout_deleted_before_check_returns_task_to_builder,
    deleted_checkout_is_restored,
    failed_setup_is_retried_when_restoring_checkout,
    status_shows_checkout_disk_usage,
    status_counts_snapshots_and_check_copies_after_startup,
}

async fn continue_after_take_builds_on_user_commits(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("half.css", "").await;
    harness.send_message("ana", &task, "!take");
    let takeover_notice = harness.expect_notice(&task, &format!("ana has taken the branch `{TASK_BRANCH}`")).await;
    harness.project.run_git(&["switch", "-q", TASK_BRANCH]);
    assert!(harness.project.path.join("half.css").exists());
    write_file(&harness.project.path.join("half.css"), "whole\n");
    harness.project.run_git(&["commit", "-qam", "Finish it"]);

    harness.click_button("ana", &takeover_notice, "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "A person had the branch");
    assert_eq!(builder.run_shell("cat half.css").await.1, "whole\n");
    harness.submit_work(&task, builder, "dark.css").await;

    let pause_notice = harness.expect_notice(&task, "switch to another branch there").await;
    assert_eq!(
        harness.project.run_git(&["status", "--porcelain"]),
        "",
        "the branch must not move while ana has it checked out"
    );
    harness.project.run_git(&["switch", "-q", "main"]);
    harness.click_button("ana", &pause_notice, "Continue").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    assert_eq!(
        harness.project.run_git(&["log", "--format=%an", &format!("main..{TASK_BRANCH}")]),
        "threadcrew\nAna\nthreadcrew"
    );
}

async fn diff_shows_committed_and_uncommitted_changes(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&harness.run_slash_command("diff", &[("task", "142")]).await, "#142 has changed nothing yet.");
    builder.run_shell("echo committed >theme.css && git commit -qam Mine && echo untracked >new.css").await;
    let diff_output = harness.run_slash_command("diff", &[("task", "142")]).await;
    assert!(diff_output.contains("+committed") && diff_output.contains("+untracked"), "{diff_output}");
    assert_eq!(builder.run_shell("git status --porcelain").await.1, "?? new.css\n");

    builder.write_file("long.css", "a { color: red }\n".repeat(500)).await;
    harness.send_message("ana", &task, "!cancel");
    harness.expect_summary(&task, "🚫").await;
    harness.wait_until_idle(0).await;
    assert!(!builder.cwd.exists());
    harness.send_message("ana", &task, "!diff");
    let message = harness.expect_message_matching("the patch", |message| !message.files.is_empty()).await;
    assert_eq!(message.files[0].0, "142.diff");
    assert_contains(str::from_utf8(&message.files[0].1).unwrap(), "+untracked");
}

async fn share_file_accepts_only_checkout_files(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.copy = ['.env.local']");
    write_file(&setup.project.path.join(".env.local"), "PORT=1");
    write_file(&setup.resolve_path("private.txt"), "made up");
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let outside_path = harness.resolve_path("private.txt").display().to_string();
    builder
        .run_shell(&format!(
            "ln -s '{outside_path}' out; ln -s .env.local in; mkdir docs; head -c 26214401 /dev/zero >big"
        ))
        .await;
    for (path, expected_error) in [
        (outside_path.as_str(), "outside the project's files"),
        ("../../../../../private.txt", "outside the project's files"),
        ("out", "outside the project's files"),
        ("docs/../.env.local", "never shared"),
        ("in", "never shared"),
        (".git/config", "never shared"),
        ("missing/file", "no such file"),
        ("docs", "no such file"),
        ("big", "over 25 MiB"),
    ] {
        assert_contains(
            &builder.call_tool("share_file", json!({ "path": path })).await.expect_err(path),
            expected_error,
        );
    }

    builder.write_file("docs/-my shot.png", [0, 159, 146, 150]).await;
    builder.call_tool("share_file", json!({ "path": builder.session_cwd.join("docs/-my shot.png") })).await.unwrap();
    let message = harness.expect_message_matching("the file", |message| !message.files.is_empty()).await;
    assert_eq!((&message.address, message.files[0].1.as_slice()), (&task, [0, 159, 146, 150].as_slice()));
}

async fn checkout_contains_submodules_copied_files_and_setup_output(chat: FakePlatform) {
    let settings = "projects.web = { copy = ['config/local'], setup = 'cat config/local/port vendor/lib/README.md >\"seen [1]\"' }";
    let setup = Setup::new(chat).await.with_config(settings);
    project::run_git(&setup.resolve_path(""), &["clone", "-q", "--bare", "remote.git", "lib.git"]);
    setup.project.run_git(&["submodule", "-q", "add", "../lib.git", "vendor/lib"]);
    setup.project.commit_files(&[]);
    std::fs::remove_dir_all(setup.resolve_path("lib.git")).unwrap();
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let pause_notice = harness.expect_notice(&task, "`copy` names `config/local`, which is not in").await;
    write_file(&harness.project.path.join("config/local/port"), "3000\n");
    harness.click_button("ana", &pause_notice, "Continue").await;

    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(builder.run_shell("cat seen*").await.1, "3000\n# Web\n");
    assert_contains(&harness.complete_task(&task, builder, "dark.css").await.text, "+1 −0");
    assert_eq!(
        harness.project.list_files(TASK_BRANCH),
        [".gitmodules", "README.md", "dark.css", "theme.css", "vendor/lib"]
    );
}

async fn copied_secrets_are_redacted_after_restart(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.copy = ['.env.local']");
    write_file(&setup.project.path.join(".env.local"), "API_KEY=made-up-key-123\r\nHOST=example.test\r\n");
    let mut harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let _interrupted_turn = harness.wait_for_builder_turn(&task).await;
    harness.restart().await;
    harness.wait_for_turn("builder").await.finish_with_text("I used made-up-key-123 on example.test").await;
    harness.expect_message(&task, "builder", "I used [secret] on example.test").await;
}

async fn non_repository_path_reports_one_error_and_allows_retry(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.path = 'web/plain'");
    write_file(&setup.resolve_path("web/plain/notes.txt"), "");
    let harness = setup.start_harness().await;
    assert_contains(
        &harness.run_slash_command("assign", &[("task", "142")]).await,
        "plain is not a git repository; run `git init`",
    );
    project::run_git(&harness.resolve_path("web/plain"), &["init", "-q"]);
    assert_contains(&harness.run_slash_command("assign", &[("task", "142")]).await, "has no commit");
    harness.assert_no_more_messages().await;

    project::run_git(&harness.resolve_path("web/plain"), &["commit", "-q", "--allow-empty", "-m", "Start"]);
    harness.wait_for_builder_turn(&harness.assign_task("142").await).await;
}

async fn interrupted_setup_runs_again_after_crash(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_shared_directory();
    let marker_path = setup.resolve_path("shared/begun");
    let command = format!("test -e {0} || {{ touch {0}; sleep 600; }}", marker_path.display());
    let mut harness = setup.with_config(&format!("projects.web.setup = '{command}'")).start_harness().await;
    let task = harness.assign_task("142").await;
    wait_until("setup to begin", async || marker_path.exists()).await;
    harness.restart().await;
    assert_contains(&harness.run_slash_command("assign", &[("task", "142")]).await, "#142 already has a task");
    harness.wait_for_builder_turn(&task).await;
    assert_eq!(count_task_cards(&harness), 1);
}

async fn idle_checkout_is_removed_and_restored(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("half.css", "").await;
    harness.send_message("ana", &task, "!stop");
    let stop_notice = harness.expect_notice(&task, "Stopped by ana").await;
    harness.restart_after_idle_week().await;
    wait_until("the checkout to be removed", async || !builder.cwd.exists()).await;
    assert!(harness.project.list_files(TASK_BRANCH).contains(&"half.css".to_owned()));

    harness.click_button("ana", &stop_notice, "Continue").await;
    assert_eq!(harness.wait_for_turn("builder").await.run_shell("ls half.css").await.0, 0);
}

async fn ignored_source_file_returns_task_to_builder(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.check = 'cat $(cat imports) </dev/null'");
    setup.project.commit_files(&[(".gitignore", "lib/\n"), ("imports", "")]);
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.run_shell("echo lib/dark.css >imports").await;
    harness.submit_work(&task, builder, "lib/dark.css").await;

    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "lib/dark.css: No such file");
    assert_contains(&builder.prompt, "clean clone");
    builder.run_shell("git add -f lib").await;
    harness.complete_task(&task, builder, "lib/dark.css").await;
    assert!(harness.project.list_files(TASK_BRANCH).contains(&"lib/dark.css".to_owned()));
}

async fn checkout_deleted_before_check_returns_task_to_builder(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    std::fs::remove_dir_all(&builder.cwd).unwrap();
    builder.finish_with_text("Done.").await;

    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "The checkout had been deleted");
    harness.complete_task(&task, builder, "dark.css").await;
}

async fn complete_and_delete_checkout(harness: &TestHarness) -> ChatAddress {
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let checkout = builder.cwd.clone();
    harness.complete_task(&task, builder, "dark.css").await;
    harness.wait_until_idle(0).await;
    std::fs::remove_dir_all(checkout).unwrap();
    task
}

async fn deleted_checkout_is_restored(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = complete_and_delete_checkout(&harness).await;
    harness.send_message("ana", &task, "one more thing");
    assert_eq!(harness.wait_for_turn("builder").await.run_shell("cat dark.css").await, (0, "dark\n".into()));
    harness.expect_notice(&task, "The checkout had been deleted.").await;
}

async fn failed_setup_is_retried_when_restoring_checkout(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_shared_directory();
    let outage_path = setup.resolve_path("shared/outage");
    // The task adds a file to the root directory, so `setup` runs again for its commit.
    let command = format!("projects.web.setup = 'test ! -e {} && echo yes >installed'", outage_path.display());
    let harness = setup.with_config(&command).start_harness().await;
    let task = complete_and_delete_checkout(&harness).await;
    write_file(&outage_path, "");
    harness.send_message("ana", &task, "one more thing");
    let pause_notice = harness.expect_notice(&task, "failed in the checkout").await;
    std::fs::remove_file(outage_path).unwrap();
    harness.click_button("ana", &pause_notice, "Continue").await;
    assert_eq!(harness.wait_for_turn("builder").await.run_shell("cat installed").await, (0, "yes\n".into()));
}

async fn status_shows_checkout_disk_usage(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("github.poll_seconds = 0.05").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.run_shell("head -c 3200000 /dev/urandom >.git/build").await;
    harness.complete_task(&task, builder, "dark.css").await;
    wait_until("the disk usage", async || {
        harness.run_slash_command("status", &[]).await.contains("Checkouts on disk: 4 MiB")
    })
    .await;
}

async fn status_counts_snapshots_and_check_copies_after_startup(chat: FakePlatform) {
    // The project is not a repository, so threadcrew neither builds a snapshot nor removes one.
    let setup = Setup::new(chat).await.with_config("github.poll_seconds = 0.05\nprojects.web.path = 'home'");
    let work_directory = setup.resolve_path("state/work/web");
    let mut random_bytes = vec![0; 5 << 19];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom").unwrap(), &mut random_bytes).unwrap();
    for directory in ["snapshots/main", "checks/1", "checks/1.home", "checks/2", "tasks/1"] {
        std::fs::create_dir_all(work_directory.join(directory)).unwrap();
    }
    for file in ["snapshots/main/cache", "checks/1.home/cache", "tasks/1/build"] {
        std::fs::write(work_directory.join(file), &random_bytes).unwrap();
    }
    for link in ["checks/1/cache", "tasks/1/cache"] {
        std::fs::hard_link(work_directory.join("snapshots/main/cache"), work_directory.join(link)).unwrap();
    }
    let harness = setup.start_harness().await;

    let expected_line = "Checkouts on disk: 8 MiB, including 1 snapshot (3 MiB) and 2 check copies (3 MiB)";
    wait_until("the disk usage", async || harness.run_slash_command("status", &[]).await.contains(expected_line)).await;
}
