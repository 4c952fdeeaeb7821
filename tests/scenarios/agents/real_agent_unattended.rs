//! A whole task on each real agent with the default settings, and with no permission request.

use std::process::Command;

use axum::{Json, Router, routing::get};
use serde_json::json;
use threadcrew::config::Preset;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::real_agents::with_every_preset;
use crate::support::{
    model::{ModelAction, ScriptedModel, use_real_agent},
    project::write_file,
    *,
};

with_every_preset! {
    task_completes_with_one_question_about_a_new_host,
}

const SERVER_SCRIPT: &str =
    "require('http').createServer((_, response) => response.end(require('shade'))).listen(3000, '127.0.0.1')";
const REQUEST_FROM_SERVER: &str = "node server.js >/dev/null 2>&1 & \
    curl -s --retry 20 --retry-delay 1 --retry-connrefused http://127.0.0.1:3000/ | tr a-z A-Z; kill %1";

/// Serves the npm package `shade`, and selects that registry in the user's `.npmrc`.
async fn start_registry(setup: &Setup) -> AbortOnDropHandle<std::io::Result<()>> {
    write_file(&setup.resolve_path("package/package.json"), r#"{ "name": "shade", "version": "1.0.0" }"#);
    write_file(&setup.resolve_path("package/index.js"), "module.exports = 'midnight blue'");
    let mut tar = Command::new("tar");
    let archive = tar.args(["-cz", "package"]).current_dir(setup.resolve_path("")).output().unwrap().stdout;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let version = json!({ "name": "shade", "version": "1.0.0", "dist": { "tarball": format!("{url}/shade.tgz") } });
    let metadata = json!({ "name": "shade", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    write_file(&setup.resolve_path("home/.npmrc"), &format!("registry={url}/\n"));
    let router = Router::new()
        .route("/shade", get(async move || Json(metadata)))
        .route("/shade.tgz", get(async move || archive));
    AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()))
}

async fn task_completes_with_one_question_about_a_new_host(preset: Preset) {
    let model = ScriptedModel::start(preset).await;
    let setup =
        Setup::for_discord().await.with_config("projects.web = { setup = 'npm install', check = 'node test.js' }");
    setup.project.commit_files(&[
        ("package.json", "{}\n"),
        (".gitignore", "node_modules\npackage-lock.json\n"),
        ("server.js", SERVER_SCRIPT),
        ("test.js", ""),
    ]);
    let _registry = start_registry(&setup).await;
    let harness = use_real_agent(setup, preset, &model).start_harness().await;
    let task = harness.assign_task("142").await;

    let mut builder = model.wait_for_request("builder").await;
    for (command, expected_output) in [
        ("npm install shade 2>&1 | tail -n 3", "added 1 package"),
        (REQUEST_FROM_SERVER, "MIDNIGHT BLUE"),
        ("mkdir build && rm -rf build && git log --oneline | wc -l | sed 's/.*/commits: &/'", "commits: 2"),
        ("curl -s http://fonts.example/a http://fonts.example/b", "fonts.example is not an allowed host"),
        ("echo \"console.log(require('shade'))\" > test.js && node test.js", "midnight blue"),
    ] {
        builder.respond_with_action(ModelAction::Shell(command));
        builder = model.wait_for_request("builder").await;
        assert_contains(&builder.get_latest_input(), expected_output);
    }
    builder.respond_with_action(ModelAction::McpTool("inbox_complete", json!({ "result": "It uses shade." })));
    model.wait_for_request("builder").await.respond_with_text("Done.");

    model.wait_for_request("qa").await.respond_with_action(ModelAction::Shell("node test.js | tr a-z A-Z"));
    let qa = model.wait_for_request("qa").await;
    assert_contains(&qa.get_latest_input(), "MIDNIGHT BLUE");
    qa.respond_with_action(ModelAction::McpTool("review", json!({ "verdict": "approve", "notes": "It runs." })));
    model.wait_for_request("qa").await.respond_with_text("LGTM.");
    harness.expect_summary(&task, "✅ #142 complete").await;

    let question = harness.expect_notice(&task, "fonts.example").await;
    let messages = harness.chat.get_record().read_state(|record| record.messages.clone());
    let requests = messages.iter().filter(|message| message.text.contains("@ana") || !message.buttons.is_empty());
    assert_eq!(Vec::from_iter(requests.map(|message| &message.id)), [&question.id]);
}
