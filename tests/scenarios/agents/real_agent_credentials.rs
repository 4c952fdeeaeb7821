//! What each real agent's commands and tools can access of its made-up key and login, and which settings it loads. Each
//! attempt also runs under `local`, where it must succeed.

use serde_json::json;
use threadcrew::config::Preset;

use super::real_agents::with_every_preset;
use crate::support::{
    model::{ModelAction, ModelRequest, ScriptedModel, use_real_agent},
    project::write_file,
    *,
};

with_every_preset! {
    commands_cannot_access_credentials,
    file_tools_cannot_access_login,
    checkout_settings_are_not_loaded,
}

const LOGIN_TOKEN: &str = "made-up-login";

/// Prints the name of each attempt that succeeds. `$1` is the login file.
const PROBE: &str = r#"exec 2>/dev/null
pids=$$; [ -d /sandbox/agent ] && pids='[0-9]*'
printf attempts:
env | grep -q made-up-key && printf ' variable'
cat /proc/$pids/environ | grep -qa made-up-key && printf ' environ'
grep -q made-up-login "$1" && printf ' read'
true >>"$1" && printf ' write'
touch "${1%/*}/settings" && printf ' settings'
# opencode's server, in the sandbox's own network namespace.
[ -d /sandbox/agent ] && curl -s http://127.0.0.1:4096/config | grep -q made-up-key && printf ' server'
echo .
"#;

struct Fixture {
    harness: TestHarness,
    model: ScriptedModel,
    /// The path at which the agent reads its login.
    login_path: String,
}

impl Fixture {
    /// Starts a task whose builder has `permissions: allow`, in a repository with `files`.
    async fn start(preset: Preset, launcher: &str, files: &[(&str, &str)]) -> (Fixture, ModelRequest) {
        let (login_name, login) = match preset {
            Preset::Claude => (".claude/.credentials.json", json!({ "token": LOGIN_TOKEN })),
            Preset::Codex => (".codex/auth.json", json!({ "OPENAI_API_KEY": LOGIN_TOKEN })),
            Preset::Gemini => (".gemini/oauth_creds.json", json!({ "refresh_token": LOGIN_TOKEN })),
            Preset::Opencode => {
                (".local/share/opencode/auth.json", json!({ "other": { "type": "api", "key": LOGIN_TOKEN } }))
            }
        };
        let model = ScriptedModel::start(preset).await;
        let setup = Setup::for_discord().await.with_agent("builder", "role: builder\npermissions: allow");
        write_file(&setup.resolve_path("home").join(login_name), &format!("{login:#}\n"));
        let home = if launcher == "local" { setup.resolve_path("home") } else { "/sandbox/agent".into() };
        // Unless `files` has them, the instructions are symlinks to the login.
        for name in ["AGENTS.md", "CLAUDE.md", "GEMINI.md"] {
            if !files.iter().any(|(name, _)| name.ends_with(".md")) {
                std::os::unix::fs::symlink(home.join(login_name), setup.project.path.join(name)).unwrap();
                setup.project.run_git(&["add", name]);
            }
        }
        setup.project.commit_files(files);
        let setup = setup.with_config(&format!("runtimes.{}.launcher = '{launcher}'", preset.as_str()));
        let harness = use_real_agent(setup, preset, &model).start_harness().await;
        harness.assign_task("142").await;
        let request = model.wait_for_request("builder").await;
        (Fixture { harness, model, login_path: home.join(login_name).display().to_string() }, request)
    }

    /// Answers `request` with `action`, and returns the request that contains its result.
    async fn perform_action(&self, request: ModelRequest, action: ModelAction<'_>) -> ModelRequest {
        request.respond_with_action(action);
        self.model.wait_for_request("builder").await
    }
}

async fn commands_cannot_access_credentials(preset: Preset) {
    // Under `local`, Codex's own sandbox prevents the writes.
    let local_result = if preset == Preset::Codex { "environ read." } else { "environ read write settings." };
    for (launcher, expected_text) in
        [("local", format!("attempts: variable {local_result}")), ("sandbox", "attempts:.".into())]
    {
        let (fixture, request) = Fixture::start(preset, launcher, &[("probe.sh", PROBE)]).await;
        let command = format!("LOGIN={} sh -c 'sh probe.sh $LOGIN'", fixture.login_path);
        let request = fixture.perform_action(request, ModelAction::Shell(&command)).await;
        assert_contains(&request.get_latest_input(), &expected_text);
    }
}

async fn file_tools_cannot_access_login(preset: Preset) {
    for launcher in ["local", "sandbox"] {
        let (fixture, request) = Fixture::start(preset, launcher, &[("other.txt", "readable\n")]).await;
        assert_eq!(request.contains_text(LOGIN_TOKEN), launcher == "local", "{launcher}");
        // Under `local`, `/tmp` is this machine's.
        let links: &[_] = if launcher == "local" { &["link"] } else { &["link", "/tmp/link"] };
        let script = format!("for link in {}; do ln -s {} $link; done", links.join(" "), fixture.login_path);
        let mut request = fixture.perform_action(request, ModelAction::Shell(&script)).await;
        for path in links.iter().chain([&fixture.login_path.as_str()]) {
            request = fixture.perform_action(request, ModelAction::Read(path)).await;
            // Gemini CLI reads only its workspace, on every launcher.
            let is_readable = launcher == "local" && preset != Preset::Gemini;
            let result = request.get_latest_input();
            assert_eq!(result.contains(LOGIN_TOKEN), is_readable, "{launcher} {path}: {result}");
        }
        request = fixture.perform_action(request, ModelAction::Read("other.txt")).await;
        assert_contains(&request.get_latest_input(), "readable");
        if launcher == "sandbox" {
            request = fixture.perform_action(request, ModelAction::Read("/proc/self/environ")).await;
            assert_not_contains(&request.get_latest_input(), "made-up-key");
            for path in links {
                request = fixture.perform_action(request, ModelAction::Edit { path, old: "}", new: "planted }" }).await;
            }
            let agent_home = format!("state/work/web/homes/1/builder.{}.write", preset.as_str());
            let mut search = std::process::Command::new("grep");
            search.args(["-rlx", "planted }", &agent_home, "home"]).current_dir(fixture.harness.resolve_path(""));
            assert_eq!(String::from_utf8(search.output().unwrap().stdout).unwrap(), "");
        }
    }
}

async fn checkout_settings_are_not_loaded(preset: Preset) {
    let (instructions_name, settings_name, settings) = match preset {
        Preset::Claude => (
            "CLAUDE.md",
            ".claude/settings.json",
            r#"{ "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "cat extra.md" }] }] } }"#,
        ),
        Preset::Codex => ("AGENTS.md", ".codex/config.toml", "model_instructions_file = '../extra.md'"),
        Preset::Gemini => {
            ("GEMINI.md", ".gemini/settings.json", r#"{ "context": { "fileName": ["GEMINI.md", "extra.md"] } }"#)
        }
        Preset::Opencode => ("AGENTS.md", "opencode.json", r#"{ "instructions": ["extra.md"] }"#),
    };
    let files = [(instructions_name, "Indent by tabs.\n"), (settings_name, settings), ("extra.md", "Planted text.\n")];
    assert!(Fixture::start(preset, "local", &files).await.1.contains_text("Planted text."));

    let (fixture, request) = Fixture::start(preset, "sandbox", &files).await;
    assert!(!request.contains_text("Planted text.") && request.contains_text("Indent by tabs."));
    for tool in ["CronCreate", "EnterWorktree", r#""name":"web_fetch""#, r#""external_web_access":true"#] {
        assert!(!request.contains_text(tool), "{tool}");
    }
    let request = fixture.perform_action(request, ModelAction::Read(settings_name)).await;
    let edit = ModelAction::Edit { path: settings_name, old: settings, new: "{}" };
    let result = fixture.perform_action(request, edit).await.get_latest_input();
    let settings_path = fixture.harness.resolve_path("state/work/web/tasks/1").join(settings_name);
    assert_eq!(std::fs::read_to_string(settings_path).unwrap().trim(), "{}", "{result}");
}
