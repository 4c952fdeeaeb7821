//! Runs agents in the pods of a real cluster.

use std::{collections::BTreeSet, path::Path};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    in_the_cluster,
    support::{
        cluster::{Cluster, MANIFEST_DIRECTORY, get_pod_name},
        processes::{build_unique_sleep_command, is_running, start_daemon, wait_for_command},
        *,
    },
};

in_the_cluster! {
    main_scenario_completes,
    twenty_tasks_survive_pod_deletion_and_restart,
    pod_accesses_only_its_credentials_and_mcp_tools,
    stop_and_restart_terminate_running_commands,
    idle_pod_is_recreated_and_cancel_deletes_pod_and_claim,
    conversations_share_pod_and_read_project_files,
    files_transfer_both_ways_and_escaping_symlinks_are_detected,
    deployment_manifests_pass_server_validation,
}

async fn main_scenario_completes() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    run_task_lifecycle_scenario(setup).await;
}

async fn twenty_tasks_survive_pod_deletion_and_restart() {
    const TASK_COUNT: usize = 20;
    let (cluster, setup) = Cluster::create_exclusive_namespace().await;
    let mut harness = setup
        .with_config(&format!("projects.web.max_tasks = {TASK_COUNT}\nlimits.concurrent_turns = {TASK_COUNT}"))
        .start_harness()
        .await;
    let mut threads = Vec::new();
    for index in 0..TASK_COUNT {
        threads.push(harness.assign_task(&format!("Write part {index:02}")).await);
    }
    let mut turns = Vec::new();
    for index in 0..TASK_COUNT {
        let turn =
            harness.agents.wait_for_matching_turn(|turn| turn.prompt.contains(&format!("part {index:02}"))).await;
        turn.write_file(format!("part-{index}"), "draft\n").await;
        turns.push(turn);
    }
    let pods = cluster.list_objects("pods").await;
    let nodes: BTreeSet<_> = pods.iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap()).collect();
    assert_eq!((pods.len(), nodes), (TASK_COUNT, ["node-1", "node-2"].into()));

    cluster.run_kubectl(&format!("delete pod {} --wait=false", get_pod_name(&turns[7]).await)).await;
    harness.expect_notice(&threads[7], "builder was interrupted: the pod `threadcrew-").await;
    let resumed_turn = harness.agents.wait_for_matching_turn(|turn| turn.session == turns[7].session).await;
    assert_eq!(resumed_turn.run_shell("cat part-7").await, (0, "draft\n".into()));

    harness.wait_until_idle(TASK_COUNT as u32).await;
    harness.restart().await;
    for (thread, first_turn) in threads.iter().zip(&turns) {
        let turn = harness.agents.wait_for_matching_turn(|turn| turn.session == first_turn.session).await;
        harness.submit_work(thread, turn, "dark.css").await;
    }
    for (thread, first_turn) in threads.iter().zip(&turns) {
        let is_review = |cwd: &Path| cwd.file_name() == first_turn.cwd.file_name();
        let qa = harness.agents.wait_for_matching_turn(|turn| turn.agent == "qa" && is_review(&turn.cwd)).await;
        qa.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
        qa.finish_with_text("LGTM.").await;
        harness.expect_summary(thread, "✅").await;
    }
    for index in 0..TASK_COUNT {
        let branch =
            harness.project.run_git(&["branch", "--format=%(refname)", "--list", &format!("*-part-{index:02}")]);
        assert_eq!(
            harness.project.list_files(&branch),
            ["README.md", "dark.css", &format!("part-{index}"), "theme.css"]
        );
    }
}

async fn pod_accesses_only_its_credentials_and_mcp_tools() {
    let (cluster, setup) = Cluster::create_namespace().await;
    cluster.run_kubectl("create secret generic keys --from-literal=MODEL_KEY=made-up-in-the-secret").await;
    let setup =
        setup.with_config("kubernetes.secret = 'keys'\nruntimes.scripted.env = ['OTHER_KEY']").with_github_token();
    let harness = setup.with_env_var("OTHER_KEY", "made-up-and-passed-on").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;

    let (_, keys) = builder.run_shell("echo $MODEL_KEY $OTHER_KEY").await;
    assert_eq!(keys, "made-up-in-the-secret made-up-and-passed-on\n");
    let (_, environment) = builder.run_shell("env").await;
    for (_, token) in harness.environment.iter().filter(|(name, _)| name.ends_with("TOKEN")) {
        assert_not_contains(&environment, token);
    }
    assert_eq!(builder.run_shell("id -u; ls /var/run/secrets /run/secrets 2>/dev/null").await.1, "1000\n");
    assert_not_contains(&cluster.run_kubectl("get pods -o json").await, "made-up");
    let audit = std::fs::read_to_string(std::env::var("TEST_CLUSTER").unwrap() + "/audit.json").unwrap();
    assert_contains(&audit, &format!("{}/pods/{}/exec?", cluster.namespace, get_pod_name(&builder).await));
    assert!(!audit.contains("made-up"), "a secret is in an exec's URL");

    let (url, authorization) = builder.get_mcp_endpoint();
    let list_tools = |authorization: &str| {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
        let headers =
            "--header 'Accept: application/json, text/event-stream' --header 'Content-Type: application/json'";
        builder.run_shell(&format!(
            "wget -qO- {headers} --header 'Authorization: {authorization}' --post-data '{body}' {url}"
        ))
    };
    assert_contains(&list_tools(authorization).await.1, "inbox_complete");
    assert_contains(&list_tools("Bearer guessed").await.1, "403");

    let board_log_line = harness.process.wait_for_log("the board is at").await;
    let port: String =
        board_log_line.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
    let (tools_host, _) = url.rsplit_once(':').unwrap();
    assert_contains(
        &builder.run_shell(&format!("wget -qO- {tools_host}:{port}/healthz")).await.1,
        "Connection refused",
    );

    builder.write_file("leak.txt", "made-up-in-the-secret\n").await;
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    builder.finish_with_text(&format!("The keys are {keys}")).await;
    harness.expect_message(&task, "builder", "The keys are [secret] [secret]").await;
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "adds a secret to leak.txt");
}

async fn stop_and_restart_terminate_running_commands() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let check = build_unique_sleep_command();
    let mut harness = setup.with_config(&format!("projects.web.check = '{check}'")).start_harness().await;
    let wait_for_check = async || wait_for_command(&check).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let (daemon_pid, agent_pid) = (start_daemon(&builder).await, builder.pid);

    harness.send_message("ana", &task, "!stop");
    builder.wait_for_cancel().await;
    harness.wait_until_idle(0).await;
    assert!(!is_running(daemon_pid) && is_running(agent_pid));

    harness.send_message("ana", &task, "!continue");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "dark.css").await;
    let check_pid = wait_for_check().await;
    harness.send_message("ana", &task, "!stop");
    harness.wait_until_idle(0).await;
    assert!(!is_running(check_pid));

    harness.send_message("ana", &task, "!continue");
    let check_pid = wait_for_check().await;
    harness.wait_until_idle(1).await;
    harness.kill_process().await;
    assert!(is_running(check_pid), "the check exited before the restart, so cleanup is not tested");
    harness.start_process().await;
    wait_until("the old check to end", async || !is_running(check_pid)).await;

    wait_for_check().await;
    harness.stop_with_signal(Signal::TERM).await;
    cluster.wait_until("the pods to be deleted", "pods", <[Value]>::is_empty).await;
}

async fn idle_pod_is_recreated_and_cancel_deletes_pod_and_claim() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.with_config("limits.hibernate_minutes = 0.03").start_harness().await;
    let task = harness.assign_task("142").await;
    let first_turn = harness.wait_for_builder_turn(&task).await;
    first_turn.run_shell("echo draft >draft.txt; echo history >~/session").await;
    let session = first_turn.session.clone();
    first_turn.call_tool("ask_human", json!({ "question": "Which shade?" })).await.unwrap();
    first_turn.finish().await;
    cluster.wait_until("the idle pod to be deleted", "pods", <[Value]>::is_empty).await;

    harness.send_message("ana", &task, "Black.");
    let second_turn = harness.wait_for_turn("builder").await;
    assert_eq!(second_turn.session, session);
    assert_eq!(second_turn.run_shell("cat draft.txt ~/session ~/settings").await.1, "draft\nhistory\nfrom the image\n");

    harness.send_message("ana", &task, "!cancel");
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
    cluster.wait_until("the pods and claims to be deleted", "pods,persistentvolumeclaims", <[Value]>::is_empty).await;
    assert!(harness.project.list_files("threadcrew/142-dark-mode").contains(&"draft.txt".to_owned()));
    harness.send_message("ana", &task, "!diff");
    let contains_draft = |text: &[u8]| String::from_utf8_lossy(text).contains("draft.txt");
    let is_diff = |post: &SentMessage| {
        contains_draft(post.text.as_bytes()) || post.files.iter().any(|(_, content)| contains_draft(content))
    };
    harness.expect_message_matching("the diff", is_diff).await;
    assert_eq!(cluster.list_objects("pods,persistentvolumeclaims").await, Vec::<Value>::new());
}

async fn conversations_share_pod_and_read_project_files() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let mut harness = setup.start_harness().await;
    for question in ["@crew what is this?", "@crew and what else?"] {
        let thread = harness.start_thread(question);
        let lead = harness.wait_for_turn("lead").await;
        assert_eq!(lead.run_shell("cat ../../../files/README.md").await, (0, "# Web\n".into()));
        lead.finish_with_text("A web site.").await;
        harness.expect_message(&thread, "lead", "A web site.").await;
    }
    assert_eq!((cluster.list_objects("pods").await.len(), harness.agents.count_started_processes()), (1, 1));

    harness.project.commit_files(&[("NEWS.md", "Dark mode is coming.\n")]);
    harness.restart().await;
    harness.start_thread("@crew any news?");
    let lead = harness.wait_for_turn("lead").await;
    let poll_script = "until cat ../../../files/NEWS.md 2>/dev/null; do sleep 0.1; done";
    assert_eq!(lead.run_shell(&format!("timeout 60 sh -c '{poll_script}'")).await.1, "Dark mode is coming.\n");
}

async fn files_transfer_both_ways_and_escaping_symlinks_are_detected() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    // Much larger than any pipe buffer in the transfer, and random so that compression barely shrinks it.
    let large_content: String = std::iter::repeat_with(fastrand::alphanumeric).take(3 << 20).collect();
    setup.project.commit_files(&[("large.txt", &large_content)]);
    project::write_file(&setup.project.path.join(".env.local"), "PORT=3000\n");
    let harness = setup
        .with_config("projects.web = { copy = ['.env.local'], setup = 'cp .env.local ~/copied' }")
        .start_harness()
        .await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(
        builder.run_shell("cat ~/copied && tr a-z A-Z <large.txt >upper.txt && ln -s ~ out").await.1,
        "PORT=3000\n"
    );

    builder.call_tool("share_file", json!({ "path": "upper.txt" })).await.unwrap();
    let file_message = harness.expect_message_matching("the file", |post| !post.files.is_empty()).await;
    assert!(file_message.files[0].1 == large_content.to_uppercase().as_bytes());

    let request_edit = |path: &str| {
        builder
            .request_permission(json!({ "kind": "edit", "locations": [{ "path": builder.cwd.join(Path::new(path)) }] }))
    };
    assert!(request_edit("new/folder/file.css").await);
    let decision = request_edit("out/settings");
    let request =
        harness.expect_message_matching("the request", |post| post.buttons.contains(&"Deny".to_owned())).await;
    assert_contains(&request.text, "/threadcrew/home/settings");
    harness.click_button("ana", &request, "Deny").await;
    assert!(!decision.await);

    harness.complete_task(&task, builder, "dark.css").await;
    assert!(harness.project.run_git(&["show", "threadcrew/142-dark-mode:upper.txt"]) == large_content.to_uppercase());
}

async fn deployment_manifests_pass_server_validation() {
    let (mut cluster, _) = Cluster::create_namespace().await;
    cluster.namespace = "threadcrew".to_owned();
    cluster.run_kubectl(&format!("apply -f {MANIFEST_DIRECTORY}/namespace.yaml")).await;
    // A pod template that violates the namespace's Pod Security level causes only a warning, hence
    // `--warnings-as-errors`.
    let output =
        cluster.run_kubectl(&format!("apply -k {MANIFEST_DIRECTORY} --dry-run=server --warnings-as-errors")).await;
    assert_contains(&output, "deployment.apps/threadcrew created");
}
