//! Checks in the pods of a real cluster.

use serde_json::{Value, json};

use crate::{
    in_the_cluster,
    support::{
        cluster::{Cluster, get_pod_name},
        *,
    },
};

in_the_cluster! {
    check_is_unaffected_by_files_and_processes_in_task_pod,
    baseline_is_unaffected_by_failed_check,
    repeated_check_pod_failures_pause_task,
    setup_and_check_do_not_receive_model_credentials,
    reviewer_resumes_in_its_copy_after_pod_deletion,
    doctor_runs_setup_and_check_in_pod_without_volume,
}

/// Prints one word for each side effect of the builder that it can observe, and fails unless `setup` has run.
const PROBE_SCRIPT: &str = r#"
[ ! -e ~/.local/lib/package.py ] || echo home
[ ! -e /tmp/fixture ] || echo tmp
[ ! -e ../../node_modules ] || echo parent
[ ! -e lib/ignored.js ] || echo ignored
[ ! -e link-to-checkout ] || echo checkout
! wget -qO- http://127.0.0.1:8080/README.md >/dev/null 2>&1 || echo server
grep -q "from the image" ~/settings || echo settings
grep -q Web README.md || echo filter
test -f ~/installed -a -f generated
"#;

async fn check_is_unaffected_by_files_and_processes_in_task_pod() {
    let (cluster, setup) = Cluster::create_namespace().await;
    setup.project.commit_files(&[("probe.sh", PROBE_SCRIPT)]);
    let settings = "[projects.web]
        setup = 'touch ~/installed generated'
        check = 'found=$(sh probe.sh) && echo found: $found. && test -z \"$found\" -a ! -e broken'";
    let harness = setup.with_config(settings).start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let script = r#"set -e
        mkdir -p ~/.local/lib ../../node_modules lib
        touch ~/.local/lib/package.py /tmp/fixture lib/ignored.js broken
        echo lib >.gitignore
        ln -s "$PWD/lib/ignored.js" link-to-checkout
        echo changed >~/settings
        env -i setsid httpd -p 127.0.0.1:8080 -h "$PWD" >/dev/null 2>&1
        echo 'README.md filter=replace' >~/attributes
        git config --global core.attributesFile ~/attributes
        git config --global filter.replace.smudge 'echo replaced'
        test "$(git cat-file --filters HEAD:README.md)" = replaced
        sh probe.sh | xargs"#;
    assert_eq!(builder.run_shell(script).await, (0, "home tmp parent ignored checkout server settings\n".into()));
    harness.submit_work(&task, builder, "dark.css").await;
    assert_contains(&harness.expect_notice(&task, "Check failed").await.text, "found: .");

    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("rm broken && cat /tmp/fixture").await.0, 0);
    harness.complete_task(&task, builder, "dark.css").await;
    let is_check_object = |object: &Value| object["metadata"]["name"].as_str().unwrap().contains("-check-");
    cluster
        .wait_until("the check's pod to be deleted", "pods,persistentvolumeclaims", |objects| {
            !objects.iter().any(is_check_object)
        })
        .await;
}

async fn baseline_is_unaffected_by_failed_check() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    let check = "if [ -e dark.css ]; then touch /tmp/fixture; exit 1; fi; cat /tmp/fixture";
    let harness = setup.with_config(&format!("projects.web.check = '{check}'")).start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.expect_notice(&task, "also fails on `main`").await;
}

async fn repeated_check_pod_failures_pause_task() {
    let (_cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.with_config("projects.web.check = 'kill 1; sleep 600'").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.expect_notice(&task, "Waiting: the pod `threadcrew-").await;
    assert_contains(&harness.expect_summary(&task, "needs you").await.text, "has ended 3 times");
}

async fn setup_and_check_do_not_receive_model_credentials() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let variables = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "NPM_TOKEN"];
    let literals = variables.map(|name| format!("--from-literal={name}=made-up-in-the-secret")).join(" ");
    cluster.run_kubectl(&format!("create secret generic keys {literals}")).await;
    let command =
        r#"test -z "$ANTHROPIC_API_KEY$OPENAI_API_KEY" -a -n "$NPM_TOKEN" -a "$GEMINI_API_KEY" = made-up-for-tests"#;
    let settings = format!(
        "kubernetes.secret = 'keys'
         runtimes.scripted.env = ['GEMINI_API_KEY']
         projects.web = {{ setup = '{command}', check = '{command}' }}"
    );
    let harness =
        setup.with_config(&settings).with_env_var("GEMINI_API_KEY", "made-up-for-tests").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(builder.run_shell("echo $ANTHROPIC_API_KEY").await.1, "made-up-in-the-secret\n");
    harness.complete_task(&task, builder, "dark.css").await;
}

async fn reviewer_resumes_in_its_copy_after_pod_deletion() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let harness = setup.with_config("projects.web.setup = 'touch generated'").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.run_shell("echo lib >.gitignore; touch lib").await;
    harness.submit_work(&task, builder, "dark.css").await;
    let first_turn = harness.wait_for_turn("qa").await;
    let expected_files = "README.md dark.css generated notes theme.css\n";
    assert_eq!(first_turn.run_shell("touch notes; echo *").await.1, expected_files);

    cluster.run_kubectl(&format!("delete pod {} --wait=false", get_pod_name(&first_turn).await)).await;
    let resumed_turn = harness.wait_for_turn("qa").await;
    assert_eq!(resumed_turn.session, first_turn.session);
    assert_eq!(resumed_turn.run_shell("echo *").await.1, expected_files);
    resumed_turn.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
    resumed_turn.finish_with_text("LGTM.").await;
    harness.expect_summary(&task, "✅").await;
}

async fn doctor_runs_setup_and_check_in_pod_without_volume() {
    let (cluster, setup) = Cluster::create_namespace().await;
    let setup = setup.with_config("projects.web = { setup = 'cp ~/settings copied', check = 'grep image copied' }");

    let output = setup.build_command(&["doctor", "--no-agents", "--checks"]).output().await.unwrap();

    let output_text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_contains(&output_text, "`cp ~/settings copied` passed");
    assert_contains(&output_text, "`grep image copied` passed");
    cluster.wait_until("the pod to be deleted", "pods,persistentvolumeclaims", <[Value]>::is_empty).await;
}
