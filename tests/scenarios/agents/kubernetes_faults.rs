//! Cluster failures and invalid Kubernetes settings.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{
    in_the_cluster,
    support::{
        binary::ThreadcrewProcess,
        cluster::{Cluster, IMAGE, get_pod_name},
        discord::FakeDiscord,
        processes::{build_unique_sleep_command, is_running, start_daemon, wait_for_command},
        *,
    },
};

in_the_cluster! {
    image_pull_failure_is_retried,
    task_waits_for_rbac_then_node_then_secret,
    cancelling_unscheduled_task_deletes_pod_and_claim,
    repeated_api_disconnects_do_not_count_as_failures,
    pod_deletion_does_not_fail_running_check,
    repeated_pod_failures_pause_task,
    configuration_errors_detected_at_pod_start_pause_task,
}

async fn image_pull_failure_is_retried() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    let mut harness = setup.with_config("kubernetes.image = 'localhost/missing:1'").start_harness().await;
    let (task, conversation) = (harness.assign_task("142").await, harness.start_thread("@crew hello"));
    for thread in [&task, &conversation] {
        harness.expect_notice(thread, "Waiting: the image `localhost/missing:1` cannot be pulled").await;
    }

    harness.merge_config(&format!("kubernetes.image = '{IMAGE}'"));
    harness.restart().await;
    harness.respond_as_agent(&conversation, "lead", "Hello.").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
}

async fn task_waits_for_rbac_then_node_then_secret() {
    let (cluster, setup) = Cluster::create_namespace().await;
    cluster.run_kubectl("delete rolebinding threadcrew").await;
    let label = &cluster.namespace;
    let harness = setup
        .with_config(&format!("[kubernetes]\nsecret = 'keys'\npod.nodeSelector.{label} = 'yes'"))
        .start_harness()
        .await;
    let task = harness.assign_task("142").await;
    assert_contains(
        &harness.expect_notice(&task, "grant the permissions in deploy/kubernetes/rbac.yaml").await.text,
        "Waiting: ",
    );

    cluster.apply_rbac().await;
    assert_contains(
        &harness.expect_notice(&task, "Waiting: cannot schedule the pod").await.text,
        "node affinity/selector",
    );

    cluster.run_kubectl(&format!("label node node-2 {label}=yes")).await;
    harness.expect_notice(&task, "cannot start (`secret \"keys\" not found`)").await;

    cluster.run_kubectl("create secret generic keys").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
}

async fn cancelling_unscheduled_task_deletes_pod_and_claim() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.with_config("kubernetes.cpu = 5000").start_harness().await;
    let task = harness.assign_task("142").await;
    assert_contains(&harness.expect_notice(&task, "Waiting: cannot schedule the pod").await.text, "Insufficient cpu");

    harness.send_message("ana", &task, "!cancel");
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
    cluster.wait_until("the pods and claims to be deleted", "pods,persistentvolumeclaims", <[Value]>::is_empty).await;
}

async fn repeated_api_disconnects_do_not_count_as_failures() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let mut builder = harness.wait_for_builder_turn(&task).await;
    let session = builder.session.clone();

    // If a disconnect counted as a failure, the third would pause the task.
    for round in 1..=3 {
        builder.run_shell(&format!("echo {round} >>rounds")).await;
        let daemon_pid = start_daemon(&builder).await;
        cluster.api_proxy.disconnect();
        harness.expect_notice(&task, "builder was interrupted: the connection to the pod").await;
        harness.expect_notice(&task, "Waiting: the Kubernetes cluster is not responding").await;
        cluster.api_proxy.reconnect();
        builder = harness.wait_for_turn("builder").await;
        assert!(builder.session == session && !is_running(daemon_pid));
    }
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(harness.project.run_git(&["show", "threadcrew/142-dark-mode:rounds"]), "1\n2\n3");
}

async fn pod_deletion_does_not_fail_running_check() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let sleep_command = build_unique_sleep_command();
    let check = format!("[ ! -e half-made ] && touch half-made && {{ {sleep_command} || true; }}");
    let harness = setup.with_config(&format!("projects.web.check = '{check}'")).start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let pod = get_pod_name(&builder).await.replace("-task-", "-check-");
    harness.submit_work(&task, builder, "dark.css").await;
    let first_pid = wait_for_command(&sleep_command).await;

    cluster.run_kubectl(&format!("delete pod {pod} --wait=false")).await;
    wait_until("the first check to end", async || !is_running(first_pid)).await;
    let second_pid = wait_for_command(&sleep_command).await;
    kill_process(Pid::from_raw(second_pid as i32).unwrap(), Signal::TERM).unwrap();
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    assert_eq!(harness.agents.count_prompts(), 2, "the builder received a turn for a failed check");
    assert_eq!(harness.project.list_files("threadcrew/142-dark-mode"), ["README.md", "dark.css", "theme.css"]);
}

async fn repeated_pod_failures_pause_task() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    for _ in 0..3 {
        harness.wait_for_turn("builder").await.run_shell("echo draft >>draft.txt; kill 1; sleep 600").await;
    }
    assert_contains(&harness.expect_summary(&task, "needs you").await.text, "has ended 3 times");

    harness.send_message("ana", &task, "!continue");
    assert_eq!(harness.wait_for_turn("builder").await.run_shell("wc -l <draft.txt").await.1, "3\n");
}

async fn configuration_errors_detected_at_pod_start_pause_task() {
    let (cluster, setup) = Cluster::create_namespace().await;
    cluster.run_kubectl("create secret generic keys --from-literal=GITHUB_TOKEN=made-up-token").await;
    let mut harness = setup.with_config("kubernetes.secret = 'keys'").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.expect_notice(&task, "agents never hold GITHUB_TOKEN; remove it from their Secret").await;

    cluster.run_kubectl("create secret generic other").await;
    for (settings, expected_error) in [
        ("kubernetes.secret = 'other'\nruntimes.scripted.command = ['absent']", "has no `absent`; install it there"),
        ("kubernetes.pod.nodeSelektor.disk = 'fast'", "unknown field \"spec.nodeSelektor\""),
    ] {
        harness.merge_config(settings);
        harness.wait_until_idle(0).await;
        harness.restart().await;
        harness.send_message("ana", &task, "!continue");
        harness.expect_notice(&task, expected_error).await;
    }
    assert_eq!(harness.agents.count_started_processes(), 0);
}

#[tokio::test]
async fn invalid_settings_fail_startup_with_file_line_and_fix() {
    let launcher_setting = "runtimes.scripted.launcher = 'kubernetes'\n";
    let valid_settings = format!("{launcher_setting}kubernetes.image = 'agent'\n");
    for (settings, qa_runtime, line_prefix, fix) in [
        (valid_settings.clone(), "codex", "launcher =", "set `launcher = \"kubernetes\"` under [runtimes.codex] too"),
        (launcher_setting.to_owned(), "scripted", "launcher =", "set `image` under [kubernetes]"),
        ("kubernetes.image = 'agent'".to_owned(), "scripted", "[kubernetes]", "[kubernetes] has no effect"),
        (
            valid_settings.clone() + "kubernetes.tools_host = 'crew:80'",
            "scripted",
            "tools_host",
            "a port in `tools_port`",
        ),
        (
            valid_settings.clone() + "kubernetes.pod.automountServiceAccountToken = true",
            "scripted",
            "automount",
            "remove it",
        ),
    ] {
        let setup = Setup::new(std::sync::Arc::new(FakeDiscord::start().await)).await.with_config(&settings);
        let setup = setup.with_agent("qa", &format!("role: reviewer\nruntime: {qa_runtime}"));

        let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&[])).wait_for_exit().await;

        let file = std::fs::read_to_string(setup.resolve_path("threadcrew.toml")).unwrap();
        let line_number = file.lines().position(|line| line.starts_with(line_prefix)).unwrap() + 1;
        assert!(!status.success());
        assert_contains(&log, &format!("threadcrew.toml:{line_number}: "));
        assert_contains(&log, fix);
    }
}

#[tokio::test]
async fn missing_kubeconfig_fails_startup_with_hint() {
    let setup = Setup::new(std::sync::Arc::new(FakeDiscord::start().await)).await;
    let setup = setup.with_config("runtimes.scripted.launcher = 'kubernetes'\nkubernetes.image = 'agent'");

    let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&[])).wait_for_exit().await;

    assert!(!status.success());
    assert_contains(&log, "set KUBECONFIG, or run threadcrew in a pod");
}
