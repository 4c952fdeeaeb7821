//! The proxy's allow-list, and the question about a refused host. An upstream proxy serves the made-up hosts.
#![cfg(target_os = "linux")]

use std::process::Command;

use serde_json::json;

use crate::support::{
    agent::Turn,
    board::{BoardHarness, create_board_only_setup},
    http_server::TestServer,
    project::write_file,
    *,
};

const QUESTION: &str = "tried to connect to a host that is not allowed";
const NOT_ALLOWED: &str = "is not an allowed host";

/// Returns `setup` with a sandbox, `settings` and an upstream proxy, and that proxy.
async fn add_upstream(setup: Setup, settings: &str) -> (Setup, TestServer) {
    let upstream = TestServer::start("127.0.0.1").await;
    let setup = setup.with_config("runtimes.scripted.launcher = 'sandbox'").with_config(settings);
    let url = upstream.format_url();
    let setup = setup.with_env_var("HTTP_PROXY", &url).with_env_var("HTTPS_PROXY", &url);
    (setup.with_env_var("NO_PROXY", "127.0.0.1"), upstream)
}

async fn start_harness(settings: &str) -> (TestHarness, TestServer) {
    let (setup, upstream) = add_upstream(Setup::for_discord().await, settings).await;
    (setup.start_harness().await, upstream)
}

async fn start_task(harness: &TestHarness, task: &str) -> (ChatAddress, Turn) {
    let thread = harness.assign_task(task).await;
    let turn = harness.wait_for_builder_turn(&thread).await;
    (thread, turn)
}

/// Returns the response's body, which is `ok` if `host` is allowed.
async fn fetch_host(turn: &Turn, host: &str) -> String {
    turn.run_shell(&format!("curl -s http://{host}/")).await.1
}

async fn expect_question(harness: &TestHarness, thread: &ChatAddress, host: &str) -> SentMessage {
    let is_question = |message: &SentMessage| {
        message.address == *thread && message.text.contains(QUESTION) && message.text.contains(host)
    };
    harness.expect_message_matching(&format!("the question about {host}"), is_question).await
}

fn count_questions(harness: &TestHarness) -> usize {
    let is_question = |message: &&SentMessage| message.text.contains(QUESTION);
    harness.chat.get_record().read_state(|record| record.messages.iter().filter(is_question).count())
}

async fn ask_human(turn: Turn, question: &str) {
    turn.call_tool("ask_human", json!({ "question": question })).await.unwrap();
    turn.finish().await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn host_is_asked_about_once_on_discord() {
    assert_host_is_asked_about_once(create_discord_setup().await.1).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn host_is_asked_about_once_on_slack() {
    assert_host_is_asked_about_once(create_slack_setup().await.1).await;
}

async fn assert_host_is_asked_about_once(setup: Setup) {
    let (setup, upstream) = add_upstream(setup, "").await;
    let mut harness = setup.start_harness().await;
    let (task, builder) = start_task(&harness, "142").await;

    assert_contains(&fetch_host(&builder, "api.shop.test").await, "a person has been asked in the thread");
    let trace = builder.run_shell("curl -sv https://API.shop.test./ 2>&1").await.1;
    assert_contains(&trace, "403 threadcrew's proxy: api.shop.test is not an allowed host");
    let question = expect_question(&harness, &task, "api.shop.test").await;
    assert_eq!(upstream.list_requests(), [""; 0]);
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "working");
    assert_contains(&harness.click_button("eve", &question, "Always").await, "not allowed to use this crew");

    harness.wait_until_idle(1).await;
    harness.restart().await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&fetch_host(&builder, "api.shop.test").await, NOT_ALLOWED);
    ask_human(builder, "I need that host.").await;
    harness.expect_summary(&task, "needs you").await;
    harness.click_button("ana", &question, "This task").await;
    harness.expect_buttons_removed(&question, "Allowed for this task by ana").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "A person allowed `api.shop.test`.");
    assert_eq!(fetch_host(&builder, "api.shop.test").await, "ok");
    assert_eq!(count_questions(&harness), 1);

    let (other_task, other_builder) = start_task(&harness, "add a footer").await;
    assert_contains(&fetch_host(&other_builder, "api.shop.test").await, NOT_ALLOWED);
    let question = expect_question(&harness, &other_task, "api.shop.test").await;
    harness.click_button("ana", &question, "Deny").await;
    harness.expect_buttons_removed(&question, "Denied by ana").await;
    assert_contains(&fetch_host(&other_builder, "api.shop.test").await, "a person denied it");
    other_builder.finish().await;
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "A person denied `api.shop.test`.");
    assert_eq!((count_questions(&harness), upstream.list_requests().len()), (2, 1));
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn host_is_allowed_from_board_without_link() {
    let (setup, _upstream) = add_upstream(create_board_only_setup().await, "").await;
    let harness = BoardHarness::start_with_setup(setup).await;
    let task = harness.board.assign_task("tidy up").await;
    let builder = harness.agents.wait_for_turn("builder").await;

    assert_contains(&fetch_host(&builder, "www.shop.test").await, NOT_ALLOWED);
    let question = harness.board.wait_for_message(&task, ORCHESTRATOR, "www.shop.test").await;
    assert_not_contains(&question.to_string(), "href");
    assert_eq!(harness.board.click_button(&question["buttons"], "This task").await["ok"], true);
    assert_eq!(fetch_host(&builder, "www.shop.test").await, "ok");
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn always_answers_every_task_and_can_be_withdrawn() {
    let (harness, _upstream) = start_harness("projects.web.allowed_hosts = ['*.cdn.test']").await;
    let (first_task, first) = start_task(&harness, "142").await;
    let (second_task, second) = start_task(&harness, "add a footer").await;
    let mut questions = Vec::new();
    for (task, turn) in [(&first_task, &first), (&second_task, &second)] {
        assert_contains(&fetch_host(turn, "shop.test").await, NOT_ALLOWED);
        questions.push(expect_question(&harness, task, "shop.test").await);
    }

    harness.click_button("ana", &questions[0], "Always").await;
    harness.expect_buttons_removed(&questions[1], "Always allowed by ana").await;
    // The answer came during the turn, so the agent's question about it pauses nothing.
    ask_human(second, "I need that host.").await;
    let second = harness.wait_for_turn("builder").await;
    assert_contains(&second.prompt, "A person allowed `shop.test`.");
    assert_contains(&second.prompt, "Nobody has answered your question");
    assert_eq!(fetch_host(&second, "shop.test").await, "ok");

    let list = harness.run_slash_command("access list", &[]).await;
    ["shop.test", "*.cdn.test"].iter().for_each(|host| assert_contains(&list, host));
    assert_contains(&harness.run_slash_command("access remove", &[("what", "*.cdn.test")]).await, "configuration file");
    harness.run_slash_command("access remove", &[("what", "Shop.test")]).await;
    assert_not_contains(&harness.run_slash_command("access list", &[]).await, "shop.test");
    assert_contains(&fetch_host(&first, "shop.test").await, NOT_ALLOWED);
    expect_question(&harness, &first_task, "shop.test").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn allowing_host_does_not_resume_stopped_task() {
    let (harness, _upstream) = start_harness("").await;
    let (task, builder) = start_task(&harness, "142").await;
    fetch_host(&builder, "shop.test").await;
    let question = expect_question(&harness, &task, "shop.test").await;
    harness.run_slash_command("stop", &[("task", "142")]).await;
    harness.wait_until_idle(0).await;
    assert_contains(&harness.run_slash_command("why", &[("task", "142")]).await, "shop.test");

    harness.click_button("ana", &question, "This task").await;

    assert_contains(&harness.run_slash_command("why", &[("task", "142")]).await, "for a person");
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn open_questions_are_bounded_and_allowed_connections_commit_nothing() {
    let (harness, upstream) = start_harness("projects.web.allowed_hosts = ['*.cdn.test', 'Shop.test.']").await;
    let (task, builder) = start_task(&harness, "142").await;
    builder.run_shell("curl -s --parallel 'http://random-[1-30].test/'").await;
    assert_contains(&fetch_host(&builder, "cdn.test").await, "after a person has answered the questions");
    let last_question = harness.expect_notice(&task, "While 5 such questions are open").await;
    harness.wait_until_idle(1).await;
    assert_eq!((count_questions(&harness), upstream.list_requests().len()), (5, 0));

    // Every commit appends at least one page.
    let get_log_size = || harness.resolve_path("state/threadcrew.db-wal").metadata().unwrap().len();
    let initial_size = get_log_size();
    let output = builder.run_shell("curl -s 'http://a.b[1-99].cdn.test/' http://shop.test:8080/").await.1;
    assert_eq!(output, "ok".repeat(100));
    assert!(get_log_size() - initial_size < 100 * 4096);

    harness.click_button("ana", &last_question, "Deny").await;
    assert_contains(&fetch_host(&builder, "cdn.test").await, "a person has been asked");
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn hosts_of_base_branch_are_learned_and_survive_rebuild() {
    let settings = "projects.web = { setup = 'curl -fs http://registry.test', check = 'sh test.sh' }";
    let (setup, upstream) = add_upstream(Setup::for_discord().await, settings).await;
    setup.project.commit_files(&[("test.sh", "curl -fs http://fixtures.test\n")]);
    let mut harness = setup.start_harness().await;
    harness.process.wait_for_log("ran the baseline").await;
    harness.kill_process().await;
    harness.project.commit_files(&[("test.sh", "true\n")]);
    harness.merge_config("projects.web.setup = 'true'");
    harness.start_process().await;

    let (task, builder) = start_task(&harness, "142").await;
    assert_eq!([fetch_host(&builder, "registry.test").await, fetch_host(&builder, "fixtures.test").await], ["ok"; 2]);
    assert_contains(&harness.run_slash_command("access list", &[]).await, "fixtures.test");

    // The same command on a task's commit reaches no new host.
    builder.write_file("test.sh", "curl -fs http://upload.test\n").await;
    harness.submit_work(&task, builder, "dark.css").await;
    let question = expect_question(&harness, &task, "upload.test").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "refused a connection to `upload.test`");
    assert_not_contains(&upstream.list_requests().join("\n"), "upload.test");
    harness.click_button("ana", &question, "This task").await;
    harness.complete_task(&task, builder, "dark.css").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn unknown_host_waits_for_first_baseline_without_blocking_check_slot() {
    let observer = TestServer::start("127.0.0.1").await;
    let (setup, _upstream) = add_upstream(Setup::for_discord().await, "limits.concurrent_checks = 1").await;
    let signals = setup.resolve_path("signals");
    std::fs::create_dir(&signals).unwrap();
    let check = format!("until [ -e {}/go ]; do sleep 0.05; done; curl -fs http://fixtures.test", signals.display());
    let settings = format!(
        "projects.web = {{ check = '{check}', host_ports = {} }}\nruntimes.scripted.sandbox_read = {signals:?}",
        observer.address.port()
    );
    let mut harness = setup.with_config(&settings).start_harness().await;
    let (checked_task, builder) = start_task(&harness, "142").await;
    harness.submit_work(&checked_task, builder, "dark.css").await;
    // After a restart, the queued check and the baseline compete for the only slot.
    harness.restart().await;
    let (task, builder) = start_task(&harness, "add a footer").await;

    // Each trace shows when its request has been sent.
    let script = format!(
        "for host in fixtures other; do curl -sv http://$host.test >/tmp/$host 2>/tmp/$host.log & \
         until grep -qs '^> Host' /tmp/$host.log; do sleep 0.05; done; done; \
         curl -so /dev/null {}; wait; cat /tmp/fixtures /tmp/other",
        observer.format_url()
    );
    let output = tokio::spawn(builder.run_shell(&script));
    wait_until("both requests", async || !observer.list_requests().is_empty()).await;
    write_file(&signals.join("go"), "");

    assert_contains(&output.await.unwrap().1, "okthreadcrew's proxy: other.test is not an allowed host");
    expect_question(&harness, &task, "other.test").await;
    harness.expect_notice(&checked_task, "Check passed").await;
    assert_eq!(count_questions(&harness), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn project_without_commands_fetches_submodule_and_refuses_other_hosts() {
    let (setup, upstream) = add_upstream(Setup::for_discord().await, "projects.web.check = ''").await;
    let commit = setup.project.run_git(&["rev-parse", "HEAD"]);
    setup.project.run_git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},library")]);
    setup
        .project
        .commit_files(&[(".gitmodules", "[submodule \"library\"]\npath = library\nurl = http://git.test/a\n")]);
    let harness = setup.start_harness().await;

    // The upstream proxy serves no repository, so the fetch fails after it has passed threadcrew's proxy.
    let task = harness.assign_task("142").await;
    harness.expect_notice(&task, "cannot fetch the submodules").await;
    assert_contains(&upstream.list_requests()[0], "http://git.test/a/info/refs");

    harness.project.run_git(&["update-index", "--force-remove", "library"]);
    harness.project.commit_files(&[(".gitmodules", "")]);
    let (task, builder) = start_task(&harness, "add a footer").await;
    assert_contains(&fetch_host(&builder, "shop.test").await, NOT_ALLOWED);
    expect_question(&harness, &task, "shop.test").await;
    assert_eq!(count_questions(&harness), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn shared_process_asks_only_in_conversation_whose_turn_is_running() {
    let (harness, _upstream) = start_harness("").await;
    harness.start_conversation().await;
    let thread = harness.start_thread("@lead what does the shop say?");
    let lead = harness.wait_for_turn("lead").await;

    assert_contains(&fetch_host(&lead, "shop.test").await, NOT_ALLOWED);

    let question = expect_question(&harness, &thread, "shop.test").await;
    harness.click_button("ana", &question, "This task").await;
    assert_eq!(fetch_host(&lead, "shop.test").await, "ok");
    assert_eq!((harness.agents.count_started_processes(), count_questions(&harness)), (1, 1));
    lead.finish_with_text("It says ok.").await;
    harness.expect_message(&thread, "lead", "It says ok.").await;

    harness.start_thread("@lead and now?");
    assert_contains(&fetch_host(&harness.wait_for_turn("lead").await, "shop.test").await, NOT_ALLOWED);
}

#[tokio::test]
#[ignore = "needs bubblewrap and curl"]
async fn model_hosts_are_allowed_only_to_agent() {
    let (setup, _upstream) = add_upstream(Setup::for_discord().await, "projects.web.check = 'sh test.sh'").await;
    setup.project.commit_files(&[("test.sh", "true\n")]);
    let runtime = format!("runtime = 'claude'\nruntimes.claude.command = {:?}", setup.agents.get_command());
    let settings =
        json!({ "$schema": "https://schema.test/a", "env": { "ANTHROPIC_BEDROCK_BASE_URL": "https://second.test" } });
    write_file(&setup.resolve_path("home/.claude/settings.json"), &settings.to_string());
    let setup = setup.with_config(&runtime).with_env_var("ANTHROPIC_BASE_URL", "https://gateway.test/v1");
    let harness = setup.start_harness().await;
    let (task, builder) = start_task(&harness, "142").await;

    assert_eq!([fetch_host(&builder, "gateway.test").await, fetch_host(&builder, "second.test").await], ["ok"; 2]);
    assert_contains(&fetch_host(&builder, "schema.test").await, "a person has been asked");
    builder.write_file("test.sh", "curl -fs http://gateway.test\n").await;
    harness.submit_work(&task, builder, "dark.css").await;

    expect_question(&harness, &task, "gateway.test").await;
    assert_eq!(count_questions(&harness), 2);
}

#[tokio::test]
#[ignore = "needs bubblewrap, curl and a host name that resolves to this machine"]
async fn name_with_private_address_needs_configuration_or_base_branch() {
    let server = TestServer::start("0.0.0.0").await;
    let name = String::from_utf8(Command::new("hostname").output().unwrap().stdout).unwrap().trim().to_lowercase();
    let authority = format!("{name}:{}", server.address.port());
    let start_with_settings = async |settings: &str| {
        let setup = Setup::for_discord().await.with_config("runtimes.scripted.launcher = 'sandbox'");
        let setup = setup.with_config(&format!("projects.web.host_ports = {}", server.address.port()));
        let harness = setup.with_config(settings).start_harness().await;
        let (task, builder) = start_task(&harness, "142").await;
        (harness, task, builder)
    };

    let (harness, task, builder) = start_with_settings("").await;
    fetch_host(&builder, &authority).await;
    harness.click_button("ana", &expect_question(&harness, &task, &name).await, "Always").await;
    assert_contains(&fetch_host(&builder, &authority).await, "add the exact name to its `allowed_hosts`");
    assert_eq!(server.list_requests(), [""; 0]);

    for settings in [format!("allowed_hosts = '{name}'"), format!("setup = 'curl -fs http://{authority}'")] {
        let (_harness, _, builder) = start_with_settings(&format!("projects.web.{settings}")).await;
        assert_eq!(fetch_host(&builder, &authority).await, "ok", "{settings}");
    }
}
