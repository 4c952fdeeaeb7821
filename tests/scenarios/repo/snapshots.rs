//! What carries over from a snapshot, and when a snapshot is reused, refreshed or deleted.

use std::time::{Duration, SystemTime};

use super::fixture::*;
use crate::support::{project::write_file, *};

const GENERATE: &str = "cat api/schema >generated";
const SCHEMA_FILES: [(&str, &str); 3] = [("api/schema", "v1\n"), ("src/main", ""), (".gitignore", "generated\n")];

async fn create_schema_setup() -> Setup {
    create_setup(GENERATE, "cmp api/schema generated", &SCHEMA_FILES).await
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn only_setup_output_and_caches_carry_over_into_check() {
    // Each script lists the directories that exist, and then creates its own.
    let setup_script =
        "cat api/schema; mkdir -p generated ~/installed; cp .git/HEAD generated; cp .git/HEAD ~/installed";
    let check = "{ grep -l snapshot generated/HEAD ~/installed/HEAD || true
                   ls -d tagged listed dist ~/.cache/tool ~/other 2>/dev/null || true
                 } | sed 's|.*home|~|' | LC_ALL=C sort | xargs >\"$SHARED/found\"
                 mkdir -p tagged listed dist ~/.cache/tool ~/other; touch tagged/CACHEDIR.TAG";
    let setup = create_setup(setup_script, check, &SCHEMA_FILES).await.with_config("projects.web.cache = ['listed']");
    let harness = start_with_baseline(setup).await;
    let (in_copy, in_new_clone) =
        ("generated/HEAD listed tagged ~/.cache/tool ~/installed/HEAD", "listed ~/.cache/tool");
    for (change, expected_paths) in [
        ("echo edited >src/main; touch src/new", in_copy),
        ("echo v2 >api/schema", in_new_clone),
        ("touch src/package.json", in_new_clone),
        ("touch src/yarn.lock", in_new_clone),
        ("echo >>check.sh", in_new_clone),
    ] {
        let (task, builder) = start_task(&harness, "Change").await;
        submit_changes(builder, change).await;
        expect_pass(&harness, &task).await;
        assert_eq!(read_shared_file(&harness, "found").trim(), expected_paths, "after `{change}`");
        cancel_task(&harness, &task).await;
    }
}

/// A baseline can finish while a clone is created. Its output must not be newer than the sources, or a build tool would
/// skip a changed file.
#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn tracked_files_of_new_clone_are_modified_after_cache_is_copied() {
    let check =
        "[ ! -d build ] || find build/output -cnewer theme.css >\"$SHARED/newer\"; mkdir -p build; touch build/output";
    let setup = create_setup("", check, &[]).await.with_config("projects.web.cache = ['build']");
    let harness = start_with_baseline(setup).await;
    let (task, builder) = start_task(&harness, "Change").await;
    submit_changes(builder, "touch Makefile").await;
    expect_pass(&harness, &task).await;
    assert_eq!(std::fs::read_to_string(harness.resolve_path("shared/newer")).unwrap(), "");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn setup_runs_once_for_two_tasks_and_their_checks() {
    let harness = create_schema_setup().await.start_harness().await;
    for (task, builder) in [start_task(&harness, "First").await, start_task(&harness, "Second").await] {
        submit_changes(builder, "grep v1 generated; echo edited >src/main").await;
        expect_pass(&harness, &task).await;
    }
    assert_eq!(count_runs(&harness, "setup"), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn moved_base_runs_setup_only_if_input_changed() {
    let harness = start_with_baseline(create_schema_setup().await).await;
    harness.project.commit_files(&[("src/main", "moved\n")]);
    let (old_task, old_builder) = start_task(&harness, "First").await;
    assert_eq!(run_script(&old_builder, "cat src/main generated").await, "moved\nv1\n");
    wait_for_baselines(&harness, 2).await;
    assert_eq!(count_runs(&harness, "setup"), 1);

    harness.project.commit_files(&[("api/schema", "v2\n")]);
    for title in ["Second", "Third"] {
        assert_eq!(run_script(&start_task(&harness, title).await.1, "cat generated").await, "v2\n");
    }
    assert_eq!(count_runs(&harness, "setup"), 2);

    // The snapshot is now newer than this task's commit.
    submit_changes(old_builder, "echo edited >src/main").await;
    expect_pass(&harness, &old_task).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn snapshot_is_reused_after_restart_unless_settings_changed() {
    let setup = create_setup("echo $MODE $1 $(cat .env) >generated", "true", &SCHEMA_FILES).await;
    let setup = setup.with_config("projects.web.copy = ['.env']\nruntimes.scripted.env = ['SHARED', 'MODE']");
    write_file(&setup.project.path.join(".env"), "A=1");
    let mut harness = start_with_baseline(setup.with_env_var("MODE", "light")).await;
    let assert_output = async |harness: &TestHarness, expected_output: &str, expected_run_count: usize| {
        let (task, builder) = start_task(harness, "Look").await;
        assert_eq!(run_script(&builder, "cat generated").await.trim(), expected_output);
        assert_eq!(count_runs(harness, "setup"), expected_run_count);
        cancel_task(harness, &task).await;
    };

    harness.restart().await;
    assert_output(&harness, "light A=1", 1).await;
    assert_eq!(count_runs(&harness, "check"), 1, "the baseline is stored");

    write_file(&harness.project.path.join(".env"), "A=2");
    assert_output(&harness, "light A=2", 2).await;

    harness.environment.insert("MODE".into(), "dark".into());
    harness.restart().await;
    assert_output(&harness, "dark A=2", 3).await;

    harness.merge_config("projects.web.setup = 'sh -e setup.sh fast'");
    harness.restart().await;
    assert_output(&harness, "dark fast A=2", 4).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn snapshot_follows_force_pushed_and_pruned_base() {
    let harness = start_with_baseline(create_schema_setup().await).await;
    for (index, (content, should_prune_first)) in [("first\n", true), ("second\n", false)].into_iter().enumerate() {
        let (project, old_tip) = (&harness.project, harness.project.run_git(&["rev-parse", "main"]));
        wait_until("the spare copy", async || get_snapshot_path(&harness, "main/spare.state/ready").exists()).await;
        write_file(&project.path.join("src/main"), content);
        project.run_git(&["commit", "-qa", "--amend", "-m", content]);
        project.run_git(&["push", "-qf", "origin", "main"]);
        let prune_old_tip = || {
            for name in project.run_git(&["for-each-ref", "--format=%(refname)", "--contains", &old_tip]).lines() {
                project.run_git(&["update-ref", "-d", name]);
            }
            project.run_git(&["reflog", "expire", "--expire=now", "--all"]);
            project.run_git(&["gc", "-q", "--prune=now"]);
        };
        should_prune_first.then(prune_old_tip);
        let (task, builder) = start_task(&harness, "Change").await;
        wait_for_baselines(&harness, index + 2).await;
        (!should_prune_first).then(prune_old_tip);
        assert_eq!(run_script(&builder, "git fsck --no-dangling; cat src/main").await, content);
        submit_changes(builder, "echo edited >src/main").await;
        expect_pass(&harness, &task).await;
        cancel_task(&harness, &task).await;
        harness.wait_until_idle(0).await;
    }
}

const WRITE_CACHES: &str =
    "mkdir -p ~/.cache tagged; touch tagged/CACHEDIR.TAG; cat theme.css | tee tagged/theme >~/.cache/theme";

/// Asserts that `main` has the only snapshot, and that no file in it contains `unapproved`.
fn assert_no_unapproved_content(harness: &TestHarness) {
    let directory = get_snapshot_path(harness, "");
    let names: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, ["main"]);
    let output = std::process::Command::new("grep").args(["-rlx", "unapproved"]).arg(&directory).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    assert!(directory.join("main/current.home/.cache/theme").exists());
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn task_branch_as_base_never_writes_to_snapshot() {
    let harness = start_with_baseline(create_setup(WRITE_CACHES, WRITE_CACHES, &[]).await).await;
    harness.github.remote.push_commit("threadcrew/p1-plan", "theme.css", "unapproved\n");
    harness.run_slash_command("assign", &[("task", "142"), ("base", "threadcrew/p1-plan")]).await;
    submit_changes(harness.wait_for_turn("builder").await, "grep unapproved ~/.cache/theme; touch work").await;
    harness.wait_for_turn("qa").await;
    assert_no_unapproved_content(&harness);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn fork_never_writes_to_snapshot() {
    let setup = create_setup(WRITE_CACHES, WRITE_CACHES, &[]).await.with_github_token();
    setup.github.remote.push_commit("feature", "theme.css", "unapproved\n");
    setup.github.add_pull_request(150, "New colours", "feature", true);
    let harness = start_with_baseline(setup).await;
    let task = harness.assign_task("150").await;
    harness.submit_review(&task, harness.wait_for_turn("qa").await, "approve", "Harmless.").await;
    let question = harness.expect_notice(&task, "comes from a fork").await;
    assert_eq!([count_runs(&harness, "setup"), count_runs(&harness, "check")], [1, 1]);

    harness.click_button("ana", &question, "Continue").await;
    expect_pass(&harness, &task).await;
    run_script(&harness.wait_for_turn("qa").await, "grep unapproved ~/.cache/theme").await;
    assert_no_unapproved_content(&harness);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn waiting_tasks_share_one_setup_failure_and_continue_after_fix() {
    let setup = create_setup(&format!("{WAIT_FOR_LOCK}; cat lockfile"), "true", &[]).await;
    let lock = acquire_lock(&setup);
    let harness = setup.start_harness().await;
    wait_for_runs(&harness, "setup", 1).await;
    let tasks = [harness.assign_task("First").await, harness.assign_task("Second").await];
    for task_name in ["T1", "T2"] {
        wait_for_activity(&harness, task_name, "running `setup`").await;
    }
    drop(lock);
    let mut pause_notices = Vec::new();
    for task in &tasks {
        pause_notices.push(harness.expect_notice(task, "`setup` failed on `main`").await);
    }
    assert_contains(&pause_notices[1].text, "lockfile: No such file");
    assert_eq!(count_runs(&harness, "setup"), 1);

    harness.project.commit_files(&[("lockfile", "")]);
    for (task, pause_notice) in tasks.iter().zip(&pause_notices) {
        harness.click_button("ana", pause_notice, "Continue").await;
        run_script(&harness.wait_for_builder_turn(task).await, "cat lockfile").await;
    }
    assert_eq!(count_runs(&harness, "setup"), 2);
}

#[tokio::test]
async fn hanging_setup_times_out_and_pauses_task() {
    let setup = create_setup("exec sleep 600", "true", &[]).await.with_config("limits.check_minutes = 0.005");
    let harness = setup.start_harness().await;
    let task = harness.assign_task("Wait").await;
    assert_contains(&harness.expect_notice(&task, "`setup` failed").await.text, "the limit in `check_minutes`");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sigkill_during_setup_or_baseline_leaves_no_partial_output() {
    let write_in_two_steps =
        |path: &str| format!("echo begin >>{path}; echo >>\"$SHARED/begun\"; {WAIT_FOR_LOCK}; echo end >>{path}");
    for (setup_script, check, expected_setup_count) in [
        (format!("mkdir -p ~/.cache; {}", write_in_two_steps("~/.cache/log")), "true".to_owned(), 2),
        ("mkdir -p ~/.cache".to_owned(), write_in_two_steps("~/.cache/log"), 1),
    ] {
        let setup = create_setup(&setup_script, &check, &[]).await;
        let lock = acquire_lock(&setup);
        let mut harness = setup.start_harness().await;
        wait_for_runs(&harness, "begun", 1).await;
        harness.kill_process().await;
        drop(lock);
        harness.start_process().await;
        wait_for_baselines(&harness, 1).await;
        assert_eq!(run_script(&start_task(&harness, "Look").await.1, "cat ~/.cache/log").await, "begin\nend\n");
        assert_eq!(count_runs(&harness, "setup"), expected_setup_count);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn symlinks_in_cache_paths_are_not_followed() {
    // `setup` creates the symlinks. The check replaces some with directories, which then move into the snapshot.
    let setup_script = "for path in ~/.cache ~/.cargo ~/.npm build out nested; do ln -sfn \"$OUTSIDE\" $path; done";
    let check = "rm ~/.cargo build nested; mkdir -p ~/.cargo/registry build nested/registry; touch nested/registry/new";
    let setup = create_setup(setup_script, check, &[(".gitignore", "build\nout\nnested\n")]).await.with_config(
        "projects.web.cache = ['build/', 'out/', 'nested/registry']\nruntimes.scripted.env = ['SHARED', 'OUTSIDE']",
    );
    let outside = setup.resolve_path("outside");
    let names = ["private.txt", "registry/private.txt", "_cacache/private.txt", "pypoetry/virtualenvs/private.txt"];
    names.iter().for_each(|name| write_file(&outside.join(name), ""));
    let list_files = |directory: &std::path::Path| {
        let output = std::process::Command::new("find").arg(directory).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let expected_listing = list_files(&outside);
    let harness = start_with_baseline(setup.with_env_var("OUTSIDE", outside.to_str().unwrap())).await;

    let (task, builder) = start_task(&harness, "Change").await;
    submit_changes(builder, "touch Makefile").await;
    expect_pass(&harness, &task).await;
    assert_not_contains(&list_files(&harness.resolve_path("state")), "private.txt");
    harness.submit_review(&task, harness.wait_for_turn("qa").await, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    harness.wait_until_idle(0).await;
    assert_eq!(list_files(&outside), expected_listing);
}

#[tokio::test]
#[ignore = "needs bubblewrap and a file system without reflinks"]
async fn copy_that_does_not_fit_waits_and_reports_it() {
    let harness = start_with_baseline(create_schema_setup().await).await;
    let spare_marker = get_snapshot_path(&harness, "main/spare.state/ready");
    wait_until("the spare copy", async || std::fs::remove_dir(&spare_marker).is_ok()).await;
    let manifest_path = get_snapshot_path(&harness, "main/current.state/manifest.json");
    let original_manifest = std::fs::read_to_string(&manifest_path).unwrap();
    let mut manifest: serde_json::Value = original_manifest.parse().unwrap();
    manifest["bytes"] = (1u64 << 60).into();
    write_file(&manifest_path, &manifest.to_string());

    let task = harness.assign_task("Wait").await;
    harness.expect_notice(&task, "free disk space for").await;
    wait_for_activity(&harness, "T1", "waiting for free disk space").await;
    write_file(&manifest_path, &original_manifest);
    run_script(&harness.wait_for_builder_turn(&task).await, "grep v1 generated").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn unused_snapshot_expires_unless_it_is_of_project_base() {
    let mut harness = start_with_baseline(create_schema_setup().await).await;
    for (index, branch) in ["old", "recent"].into_iter().enumerate() {
        harness.project.run_git(&["push", "-q", "origin", &format!("main:{branch}")]);
        harness.run_slash_command("assign", &[("task", "Backport"), ("base", branch)]).await;
        wait_for_baselines(&harness, index + 2).await;
    }
    harness.kill_process().await;
    for (branch, idle_days) in [("main", 8), ("old", 8), ("recent", 6)] {
        let manifest = std::fs::File::open(get_snapshot_path(&harness, branch).join("current.state/manifest.json"));
        manifest.unwrap().set_modified(SystemTime::now() - Duration::from_hours(24 * idle_days)).unwrap();
    }
    // The spare copy is created after the expired snapshots are deleted.
    let spare_marker = get_snapshot_path(&harness, "main/spare.state/ready");
    let _ = std::fs::remove_dir(&spare_marker);
    harness.start_process().await;
    wait_until("the spare copy", async || spare_marker.exists()).await;
    let has_snapshot = |branch| get_snapshot_path(&harness, branch).exists();
    assert_eq!(["main", "old", "recent"].map(has_snapshot), [true, false, true]);
    assert_eq!(count_runs(&harness, "setup"), 3);
}
