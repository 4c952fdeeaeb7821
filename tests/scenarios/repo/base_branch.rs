//! A task's base branch, and the kinds of repository that a project can be.

use serde_json::{Value, json};

use crate::{
    on_every_platform,
    support::{
        board::BoardHarness,
        project::{run_git, write_file},
        *,
    },
};

on_every_platform! {
    assigned_base_is_used_for_checkout_diff_and_pull_request,
    invalid_or_missing_base_opens_no_task,
    base_is_accepted_in_every_text_form,
}

const RELEASE_BRANCH: &str = "release/7.0";

/// Creates `RELEASE_BRANCH` on origin only, with the file `version`, and then adds `next.css` to `main`.
async fn create_release_setup(setup: impl Future<Output = Setup>) -> Setup {
    let setup = setup.await.with_github_token().with_config("github.poll_seconds = 0.05");
    setup.github.remote.push_commit(RELEASE_BRANCH, "version", "7.0");
    setup.github.remote.push_commit("main", "next.css", "");
    setup
}

async fn wait_for_task_thread(harness: &TestHarness, heading: &str) -> ChatAddress {
    let card = harness.expect_notice(&get_general_channel(), heading).await;
    card.address.with_thread(&card.id)
}

async fn assign_to_release_branch(harness: &TestHarness) -> ChatAddress {
    harness.run_slash_command("assign", &[("task", "142"), ("base", RELEASE_BRANCH)]).await;
    wait_for_task_thread(harness, "Issue #142").await
}

async fn assert_release_files(turn: &agent::Turn) {
    assert_eq!(turn.run_shell("ls").await.1, "README.md\ntheme.css\nversion\n");
}

fn get_pull_request_base(harness: &TestHarness, number: u32) -> String {
    harness.github.state.read_state(|state| state.issues[&number].pull.as_ref().unwrap().base.clone())
}

/// Returns stdout followed by stderr.
async fn run_cli(setup: &Setup, arguments: &[&str]) -> String {
    let output = setup.build_command(arguments).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

async fn assigned_base_is_used_for_checkout_diff_and_pull_request(chat: FakePlatform) {
    let harness = create_release_setup(Setup::new(chat)).await.start_harness().await;
    let task = assign_to_release_branch(&harness).await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_release_files(&builder).await;
    assert_contains(&harness.run_slash_command("status", &[("task", "142")]).await, "base `release/7.0`");
    assert_contains(&harness.complete_task(&task, builder, "dark.css").await.text, "PR #151 · +1 −0");
    assert_eq!(get_pull_request_base(&harness, 151), RELEASE_BRANCH);
    let diff = run_cli(&harness, &["diff", "142"]).await;
    assert!(diff.contains("dark.css") && !diff.contains("version"), "{diff}");

    harness.assign_task("Footer").await;
    assert_not_contains(&harness.run_slash_command("status", &[("task", "T2")]).await, "base `");
}

async fn invalid_or_missing_base_opens_no_task(chat: FakePlatform) {
    let harness = create_release_setup(Setup::new(chat)).await.start_harness().await;
    harness.project.run_git(&["tag", "v7"]);
    harness.github.add_pull_request(130, "A pull request", RELEASE_BRANCH, false);
    for (task, base, expected_text) in [
        ("142", "--all", "is not a valid branch name"),
        ("142", "main:refs/heads/other", "is not a valid branch name"),
        ("142", "main~1", "is not a valid branch name"),
        ("142", "7.0", "there is no branch `7.0` on origin or in "),
        ("142", "v7", "correct `base`, or create the branch"),
        ("142", "origin/main", "omit `origin/`"),
        ("130", "main", "is reviewed against its own base"),
    ] {
        assert_contains(&harness.run_slash_command("assign", &[("task", task), ("base", base)]).await, expected_text);
    }
    assert_eq!(
        serde_json::from_str::<Value>(&run_cli(&harness, &["tasks", "--json"]).await).unwrap()["data"],
        json!([])
    );
}

async fn base_is_accepted_in_every_text_form(chat: FakePlatform) {
    let harness = create_release_setup(Setup::new(chat)).await.start_harness().await;
    let requests = [
        "!assign 1 base:release/7.0",
        "!assign base:release/7.0 2",
        "!assign 3 base: release/7.0",
        "!assign 4 builder web 142 release/7.0",
        "@builder #5 base:release/7.0",
    ];
    for (number, request) in (1..).zip(requests) {
        harness.github.add_issue(number, "Backport", "");
        harness.send_message("ana", &get_general_channel(), request);
        wait_for_task_thread(&harness, &format!("Issue #{number}:")).await;
        assert_contains(&run_cli(&harness, &["status", &number.to_string()]).await, "base `release/7.0`");
    }
}

#[tokio::test]
async fn board_and_terminal_assign_local_base_without_remote() {
    let mut setup = board::create_board_only_setup().await;
    setup.remove_project("web");
    setup.merge_config("projects.web.path = 'web'");
    setup.project.run_git(&["switch", "-qc", RELEASE_BRANCH]);
    setup.project.commit_files(&[("version", "7.0")]);
    setup.project.run_git(&["remote", "remove", "origin"]);
    let harness = BoardHarness::start_with_setup(setup).await;
    harness.board.assign_task("Header base:release/7.0").await;
    run_cli(&harness, &["assign", "Footer", "--base", RELEASE_BRANCH]).await;
    run_cli(&harness, &["assign", "Menu", "base:release/7.0"]).await;
    let mut turns = Vec::new();
    for _ in 0..3 {
        turns.push(harness.agents.wait_for_turn("builder").await);
        assert_release_files(turns.last().unwrap()).await;
    }
    assert_contains(&run_cli(&harness, &["assign", "Logo", "--base", "old"]).await, "there is no branch `old` in ");
}

#[tokio::test]
async fn project_base_serves_conversations_and_is_stored_with_task() {
    let setup = create_release_setup(Setup::for_discord()).await.with_config("projects.web.base = 'release/7.0'");
    assert_contains(&run_cli(&setup, &["doctor", "--no-agents"]).await, "tasks start from `release/7.0`");
    let mut harness = setup.start_harness().await;
    complete_first_turn(&harness).await;
    assert!(harness.resolve_path("state/work/web/files/version").exists());

    harness.github.add_issue(143, "Light mode", "");
    harness.send_message("ana", &get_general_channel(), "!assign 142 after:143");
    let task = wait_for_task_thread(&harness, "Issue #142").await;
    harness.expect_notice(&task, "Waiting until #143").await;
    assert_not_contains(&run_cli(&harness, &["status", "142"]).await, "base `");
    harness.merge_config("projects.web.base = 'main'");
    harness.restart().await;
    assert_contains(&run_cli(&harness, &["status", "142"]).await, "base `release/7.0`");
    harness.github.close_issue(143, "completed");
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_release_files(&builder).await;
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(get_pull_request_base(&harness, 151), RELEASE_BRANCH);
}

#[tokio::test]
async fn invalid_or_missing_project_base_is_reported() {
    let setup = Setup::for_discord().await.with_config("projects.web.base = 'a..b'");
    assert_contains(&setup.expect_startup_failure().await, "`a..b` is not a valid branch name");
    let setup = setup.with_config("projects.web.base = 'mian'");
    assert_contains(&run_cli(&setup, &["doctor", "--no-agents"]).await, "correct `base` under [projects.web]");
}

#[tokio::test]
async fn doctor_checkout_and_pull_request_agree_on_default_branch() {
    for has_origin_head in [true, false] {
        let setup = create_release_setup(Setup::for_discord()).await;
        if has_origin_head {
            std::fs::remove_dir_all(&setup.project.path).unwrap();
            run_git(&setup.resolve_path(""), &["clone", "-q", "-b", RELEASE_BRANCH, "remote.git", "web"]);
            setup.project.run_git(&["remote", "set-head", "origin", RELEASE_BRANCH]);
        } else {
            setup.github.remote.run_git(&["symbolic-ref", "HEAD", "refs/heads/release/7.0"]).unwrap();
        }
        assert_contains(&run_cli(&setup, &["doctor", "--no-agents"]).await, "tasks start from `release/7.0`");
        let (harness, task, builder) = start_harness_with_task(setup).await;
        assert_release_files(&builder).await;
        harness.github.remote.run_git(&["symbolic-ref", "HEAD", "refs/heads/main"]).unwrap();
        harness.complete_task(&task, builder, "dark.css").await;
        let remote = &harness.github.remote;
        assert_eq!(remote.run_git(&["rev-parse", &format!("{TASK_BRANCH}^")]), remote.get_branch_tip(RELEASE_BRANCH));
        assert_eq!(get_pull_request_base(&harness, 151), RELEASE_BRANCH);
    }
}

#[tokio::test]
async fn origin_head_is_ignored_after_default_branch_is_renamed() {
    let setup = Setup::for_discord().await.with_github_token();
    std::fs::remove_dir_all(&setup.project.path).unwrap();
    run_git(&setup.resolve_path(""), &["clone", "-q", "remote.git", "web"]);
    setup.github.remote.run_git(&["branch", "-m", "main", "trunk"]).unwrap();
    let (harness, task, builder) = start_harness_with_task(setup).await;
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(get_pull_request_base(&harness, 151), "trunk");
}

#[tokio::test]
async fn follow_up_after_merge_uses_base_of_retargeted_pull_request() {
    let harness = create_release_setup(Setup::for_discord()).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.update_issue(151, |issue| issue.pull.as_mut().unwrap().base = RELEASE_BRANCH.to_owned());
    harness.github.squash_pull_request(151);
    harness.expect_notice(&task, "PR #151 was merged.").await;
    harness.wait_until_idle(0).await;

    harness.send_message("ana", &task, "add a light one");
    let builder = harness.wait_for_turn("builder").await;
    assert_release_files(&builder).await;
    assert_contains(&harness.complete_task(&task, builder, "light.css").await.text, "PR #152 · +1 −0");
    assert_eq!(get_pull_request_base(&harness, 152), RELEASE_BRANCH);
    assert_contains(&run_cli(&harness, &["status", "142"]).await, "base `release/7.0`");
}

#[tokio::test]
async fn task_spawned_from_task_inherits_base() {
    let harness = create_release_setup(Setup::for_discord()).await.start_harness().await;
    let task = assign_to_release_branch(&harness).await;
    harness.complete_task(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.send_message("ana", &task, "@lead have the footer fixed too");
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "New footer" })).await.unwrap();
    lead.finish_with_text("On it.").await;
    assert_release_files(&harness.wait_for_turn("builder").await).await;
}

#[tokio::test]
async fn base_missing_on_origin_pauses_task_until_pushed() {
    let setup = Setup::for_discord().await.with_github_token();
    setup.project.run_git(&["branch", RELEASE_BRANCH]);
    let harness = setup.start_harness().await;
    let push_base = || harness.project.run_git(&["push", "-q", "origin", RELEASE_BRANCH]);
    let task = assign_to_release_branch(&harness).await;
    harness.expect_summary(&task, "origin has no branch `release/7.0`").await;
    push_base();
    harness.send_message("ana", &task, "!continue");
    let builder = harness.wait_for_builder_turn(&task).await;

    harness.github.remote.run_git(&["branch", "-D", RELEASE_BRANCH]).unwrap();
    harness.submit_work(&task, builder, "dark.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "origin has no branch `release/7.0`").await;
    push_base();
    harness.send_message("ana", &task, "!continue");
    harness.expect_summary(&task, "✅").await;
    assert_eq!(get_pull_request_base(&harness, 151), RELEASE_BRANCH);
}

#[tokio::test]
async fn commits_dropped_from_base_by_force_push_are_not_published() {
    let harness = create_release_setup(Setup::for_discord()).await.start_harness().await;
    let task = assign_to_release_branch(&harness).await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let remote = &harness.github.remote;
    let dropped_commit = remote.get_branch_tip(RELEASE_BRANCH).unwrap();
    remote.run_git(&["branch", "-f", RELEASE_BRANCH, "main"]).unwrap();
    harness.submit_work(&task, builder, "dark.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "`release/7.0` on origin no longer contains").await;
    assert_eq!(remote.get_branch_tip(TASK_BRANCH), None);

    harness.send_message("ana", &task, "!take");
    harness.expect_notice(&task, "has taken the branch").await;
    harness.project.run_git(&["fetch", "-q"]);
    harness.project.run_git(&["rebase", "-q", "--onto", "origin/release/7.0", &dropped_commit, TASK_BRANCH]);
    harness.project.run_git(&["switch", "-q", "main"]);
    harness.send_message("ana", &task, "!continue");
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "light.css").await;
    assert_eq!(remote.run_git(&["merge-base", "--is-ancestor", &dropped_commit, TASK_BRANCH]), None);
    assert_eq!(remote.read_file(TASK_BRANCH, "version"), None);
}

#[tokio::test]
async fn base_force_push_is_detected_while_pull_request_is_open() {
    let harness = create_release_setup(Setup::for_discord()).await.start_harness().await;
    let task = assign_to_release_branch(&harness).await;
    harness.complete_task(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    let (project, remote) = (&harness.project, &harness.github.remote);
    let [dropped_commit, pushed_commit] =
        [RELEASE_BRANCH, TASK_BRANCH].map(|name| remote.get_branch_tip(name).unwrap());
    remote.run_git(&["branch", "-f", RELEASE_BRANCH, "main"]).unwrap();
    let run_during_take = async |commands: &[&[&str]]| {
        harness.send_message("ana", &task, "!take");
        harness.expect_notice(&task, "has taken the branch").await;
        for arguments in commands {
            project.run_git(arguments);
        }
        harness.send_message("ana", &task, "!continue");
    };
    let expect_rejected_push = async |file_name: &str| {
        harness.submit_work(&task, harness.wait_for_turn("builder").await, file_name).await;
        harness.review_as_qa(&task, "approve", "LGTM.").await;
        let pause = harness.expect_notice(&task, "`release/7.0` on origin no longer contains").await;
        assert_contains(&pause.text, "`git push --force-with-lease origin ");
        assert_eq!(remote.get_branch_tip(TASK_BRANCH).unwrap(), pushed_commit);
    };

    // Feedback and `continue` both fetch the rewritten base before the push.
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "Add a light one.");
    expect_rejected_push("light.css").await;
    run_during_take(&[]).await;
    expect_rejected_push("blue.css").await;

    run_during_take(&[
        &["fetch", "-q"],
        &["rebase", "-q", "--onto", "origin/release/7.0", &dropped_commit, TASK_BRANCH],
        &["push", "-q", "--force-with-lease", "origin", TASK_BRANCH],
        &["switch", "-q", "main"],
    ])
    .await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "green.css").await;
    assert_eq!(remote.run_git(&["merge-base", "--is-ancestor", &dropped_commit, TASK_BRANCH]), None);
    let changes = remote.run_git(&["diff", "--name-only", RELEASE_BRANCH, TASK_BRANCH]);
    assert_eq!(changes.unwrap(), "blue.css\ndark.css\ngreen.css\nlight.css");
}

#[tokio::test]
async fn retargeted_pull_request_is_not_treated_as_force_pushed_base() {
    let harness = create_release_setup(Setup::for_discord()).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.update_issue(151, |issue| issue.pull.as_mut().unwrap().base = RELEASE_BRANCH.to_owned());
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "For the release, please.");
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "light.css").await;
    assert!(harness.github.remote.read_file(TASK_BRANCH, "light.css").is_some());
}

#[tokio::test]
async fn sha256_repository_is_supported() {
    let setup = Setup::for_discord().await.with_github_token();
    for (path, option) in [(&setup.project.remote, "--bare"), (&setup.project.path, "--no-bare")] {
        std::fs::remove_dir_all(path).unwrap();
        let arguments = ["init", "-q", "-b", "main", "--object-format=sha256", option, path.to_str().unwrap()];
        run_git(&setup.resolve_path(""), &arguments);
    }
    setup.project.run_git(&["remote", "add", "origin", setup.project.remote.to_str().unwrap()]);
    setup.project.commit_files(&[("README.md", "# Web\n")]);
    let harness = setup.start_harness().await;
    complete_first_turn(&harness).await;
    assert!(harness.resolve_path("state/work/web/files/README.md").exists());
    complete_and_publish_task(&harness).await;
    assert_eq!(harness.github.get_head_commit(151).len(), 64);
}

#[tokio::test]
async fn subdirectory_and_partial_clone_are_rejected_with_cause() {
    let setup = Setup::for_discord().await;
    setup.project.commit_files(&[("apps/shop/index.html", "")]);
    write_file(&setup.project.path.join("untracked/file"), "");
    run_git(&setup.project.remote, &["config", "uploadpack.allowFilter", "true"]);
    let url = format!("file://{}", setup.project.remote.display());
    run_git(&setup.resolve_path(""), &["clone", "-q", "--filter=blob:none", &url, "partial"]);
    let projects = "projects.shop.path = 'web/apps/shop'\nprojects.partial.path = 'partial'\n\
                    projects.untracked.path = 'web/untracked'";
    let harness = setup.with_config(projects).start_harness().await;
    let doctor_output = run_cli(&harness, &["doctor", "--no-agents"]).await;
    for (project, cause) in [
        ("shop", "is a subdirectory of the repository"),
        ("partial", "is a partial clone"),
        ("untracked", "is not a git repository"),
    ] {
        assert_contains(&doctor_output, cause);
        assert_contains(&run_cli(&harness, &["assign", "Footer", "--project", project]).await, cause);
    }
}
