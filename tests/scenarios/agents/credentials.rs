//! What a sandboxed agent's commands can access of its login, key and settings, with a scripted agent.
#![cfg(target_os = "linux")]

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixListener},
};

use serde_json::json;

use super::sandbox::write_program;
use crate::support::{agent::Turn, project::write_file, *};

/// Prints the name of each attempt that succeeds.
const PROBE: &str = r#"exec 2>/dev/null
login=/sandbox/agent/.claude/.credentials.json
env | grep -q made-up-key && echo variable
cat /proc/[0-9]*/environ | grep -qa made-up-key && echo environ
grep -q made-up-login $login && echo read
ln -sf $login link && grep -q made-up-login link && echo symlink
true >>$login && echo write
echo '{}' >/sandbox/agent/.claude/settings.json && echo settings
true
"#;
const ALL_ATTEMPTS: &str = "variable\nenviron\nread\nsymlink\nwrite\nsettings\n";

/// Names the scripted runtime `claude`, so that it gets that preset's login and variables.
async fn create_setup() -> Setup {
    let setup = Setup::for_discord().await.with_env_var("ANTHROPIC_API_KEY", "made-up-key");
    write_file(&setup.resolve_path("home/.claude/.credentials.json"), r#"{ "token": "made-up-login" }"#);
    let command = setup.agents.get_command();
    setup.with_config(&format!("runtime = 'claude'\nruntimes.claude.command = {command:?}"))
}

async fn read_variable(turn: &Turn, name: &str) -> String {
    turn.run_shell(&format!("printf %s \"${name}\"")).await.1
}

#[tokio::test]
#[ignore = "needs bubblewrap, bash and Landlock"]
async fn commands_cannot_access_key_login_or_settings() {
    let (_harness, _, builder) = start_harness_with_task(create_setup().await).await;

    assert_eq!(builder.run_as_agent(PROBE).await.1, ALL_ATTEMPTS);
    for shell in ["sh", "/bin/sh", "/bin/bash"] {
        assert_eq!(builder.run_with_program(shell, PROBE).await, (0, String::new()), "{shell}");
    }
    // A command that restores the agent's `HOME`, or hides the policy, stays restricted and unblocks no later command.
    let script = format!("chmod 0 /sandbox/policy.json 2>/dev/null; HOME=/sandbox/agent sh <<'END'\n{PROBE}END");
    assert_eq!(builder.run_shell(&script).await.1, "");
    assert_eq!(builder.run_shell(PROBE).await.1, "");
}

#[tokio::test]
#[ignore = "needs bubblewrap and Landlock"]
async fn program_in_git_config_is_restricted_when_agent_runs_git() {
    let (_harness, _, builder) = start_harness_with_task(create_setup().await).await;
    // The interpreter is not wrapped, so only the wrapper of git restricts the program.
    let shell = std::fs::canonicalize("/bin/sh").unwrap();
    let program = format!("#!/sandbox/programs{}\nexec >report\necho started\n{PROBE}", shell.display());
    builder.write_file("monitor", program).await;
    builder.run_shell("chmod +x monitor && git config core.fsmonitor ./monitor").await;

    assert_eq!(builder.run_as_agent("./monitor; cat report").await.1, format!("started\n{ALL_ATTEMPTS}"));
    assert_eq!(builder.run_as_agent("rm report; git status >/dev/null 2>&1; cat report").await.1, "started\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap and Landlock"]
async fn commands_keep_project_variables_path_and_renames() {
    let path = format!("node_modules/.bin:{}", std::env::var("PATH").unwrap());
    let setup = create_setup().await.with_config("runtimes.claude.env = ['DATABASE_URL', 'NODE_OPTIONS']");
    let setup = setup.with_env_var("DATABASE_URL", "sqlite:test").with_env_var("NODE_OPTIONS", "--no-warnings");
    let (_harness, _, builder) = start_harness_with_task(setup.with_env_var("PATH", &path)).await;

    assert_eq!(read_variable(&builder, "DATABASE_URL").await, "sqlite:test");
    assert_eq!(read_variable(&builder, "NODE_OPTIONS").await, "--no-warnings");
    assert_eq!(read_variable(&builder, "PATH").await, path);
    assert!(builder.run_as_agent("echo \"$PATH\"").await.1.starts_with('/'), "the relative entry is removed");
    let nested_shell = "HOME=/tmp ANTHROPIC_API_KEY=own sh -c 'echo $HOME $ANTHROPIC_API_KEY'";
    assert_eq!(builder.run_shell(nested_shell).await.1, "/tmp own\n");
    // Unlike `mv`, `git mv` and `ln` do not fall back to a copy.
    let script = "mkdir docs && git mv README.md docs && ln docs/README.md linked && ls / >/dev/null";
    assert_eq!(builder.run_shell(script).await, (0, String::new()));
}

#[tokio::test]
#[ignore = "needs bubblewrap and Landlock"]
async fn agent_that_a_script_starts_keeps_its_login() {
    let setup = create_setup().await;
    // Like `npx`, the script starts the agent as a child of a second shell.
    write_program(&setup.resolve_path("bin/start"), "sh -c '\"$@\"; exit' sh \"$@\"");
    let mut command = vec![setup.resolve_path("bin/start").display().to_string()];
    command.extend(setup.agents.get_command());
    let setup = setup.with_config(&format!("runtimes.claude.command = {command:?}"));
    let (_harness, _, builder) = start_harness_with_task(setup).await;

    assert_eq!(builder.run_as_agent(PROBE).await.1, ALL_ATTEMPTS);
    assert_eq!(builder.run_shell(PROBE).await.1, "");
}

#[tokio::test]
#[ignore = "needs bubblewrap, Landlock and npm"]
async fn server_that_npx_installs_starts_and_commands_cannot_change_it() {
    // With a relative entry, the wrapper has to restore the `PATH` without losing the entry that npx adds.
    let path = format!("bin:{}", std::env::var("PATH").unwrap());
    let (_harness, _, builder) = start_harness_with_task(create_setup().await.with_env_var("PATH", &path)).await;
    let manifest = json!({ "name": "made-up-mcp", "version": "1.0.0", "bin": "server.js" });
    builder.write_file("package.json", manifest.to_string()).await;
    builder.write_file("server.js", "#!/usr/bin/env node\nconsole.log('started')").await;
    let (code, output) = builder.run_shell("npm pack --offline --pack-destination /tmp").await;
    assert_eq!(code, 0, "{output}");

    let script = "cd /tmp && npx --offline -y --package ./made-up-mcp-1.0.0.tgz made-up-mcp 2>&1";
    assert_contains(&builder.run_as_agent(script).await.1, "started");
    let script = "cd /sandbox/agent/.npm/_npx/*/node_modules/made-up-mcp && echo found; \
                  (true >>server.js) 2>/dev/null && echo write; touch new 2>/dev/null && echo create";
    assert_eq!(builder.run_shell(script).await.1, "found\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap and Landlock"]
async fn secrets_that_agent_exports_from_its_settings_are_hidden() {
    let settings = json!({ "env": { "AWS_BEARER_TOKEN_BEDROCK": "made-up-1", "AWS_REGION": "eu-west-1" } }).to_string();
    let dotenv = "export AWS_BEARER_TOKEN_BEDROCK=made-up-1\nAWS_REGION=eu-west-1\n";
    for (preset, name, text) in [("claude", ".claude/settings.json", &*settings), ("gemini", ".gemini/.env", dotenv)] {
        let setup = Setup::for_discord().await;
        write_file(&setup.resolve_path("home").join(name), text);
        let runtime = format!("runtime = '{preset}'\nruntimes.{preset}.command = {:?}", setup.agents.get_command());
        let (_harness, _, builder) = start_harness_with_task(setup.with_config(&runtime)).await;

        let script = "AWS_BEARER_TOKEN_BEDROCK=made-up-1 AWS_REGION=eu-west-1 sh -c 'env | grep ^AWS_'";
        assert_eq!(builder.run_as_agent(script).await.1, "AWS_REGION=eu-west-1\n", "{preset}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn agent_starts_with_its_own_directories_mounted() {
    let cases = [
        ("claude", "sandbox_read", ".claude", ".claude/settings.json"),
        ("claude", "sandbox_write", ".claude", ".claude/settings.json"),
        ("codex", "sandbox_write", ".codex", ".codex/config.toml"),
        ("codex", "sandbox_read", ".codex/config.toml", ".codex/config.toml"),
        ("opencode", "sandbox_read", ".local/share", ".local/share/opencode/notes"),
        ("opencode", "sandbox_read", ".config", ".config/opencode/opencode.json"),
    ];
    for (preset, key, mounted_path, name) in cases {
        let setup = Setup::for_discord().await;
        write_file(&setup.resolve_path("home").join(name), "# unchanged\n");
        let command = setup.agents.get_command();
        let runtime = format!(
            "runtime = '{preset}'\nruntimes.{preset} = {{ command = {command:?}, {key} = '~/{mounted_path}' }}"
        );
        let (_harness, _, builder) = start_harness_with_task(setup.with_config(&runtime)).await;

        assert_eq!(builder.run_as_agent(&format!("cat ~/{name}")).await.1, "# unchanged\n", "{key} {mounted_path}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and Landlock"]
async fn file_tools_are_denied_through_a_symlink_in_any_writable_directory() {
    let (_harness, _, builder) = start_harness_with_task(create_setup().await).await;
    for directory in ["/sandbox/work/web", "/sandbox/home", "/tmp"] {
        let script = format!("cd {directory} && ln -s /sandbox/agent agent && ln -s /dev/fd fd && ln -s /usr usr");
        assert_eq!(builder.run_shell(&script).await.0, 0);
        for (name, is_allowed) in [("agent/.claude/settings.json", false), ("fd/../environ", false), ("usr/bin", true)]
        {
            for kind in ["read", "edit"] {
                let call = json!({ "kind": kind, "locations": [{ "path": format!("{directory}/{name}") }] });
                assert_eq!(builder.request_permission(call).await, is_allowed, "{kind} {directory}/{name}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, Perl and Linux 6.12"]
async fn commands_cannot_reach_abstract_sockets_with_open_network() {
    let name = format!("threadcrew-test-{}", fastrand::u64(..));
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let setup = create_setup().await.with_config("projects.web.network = 'open'");
    let (_harness, _, builder) = start_harness_with_task(setup).await;
    let script = format!(
        "perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; exit !connect S, pack_sockaddr_un \"\\0{name}\"'"
    );

    assert_eq!(builder.run_as_agent(&script).await.0, 0);
    assert_eq!(builder.run_shell(&script).await.0, 1);
    assert_eq!(builder.run_shell("mkdir docs && git mv README.md docs").await, (0, String::new()));
}

#[tokio::test]
async fn account_connectors_are_disabled_unless_the_user_enables_them() {
    let cases = [
        ("claude", "ENABLE_CLAUDEAI_MCP_SERVERS", None, "false"),
        ("claude", "ENABLE_CLAUDEAI_MCP_SERVERS", Some("true"), "true"),
        ("codex", "CODEX_CONFIG", Some(r#"{ "model": "m" }"#), r#""apps":false"#),
        ("codex", "CODEX_CONFIG", Some(r#"{ "features": { "apps": true } }"#), r#""apps":true"#),
    ];
    for (preset, name, user_value, expected_text) in cases {
        let mut setup = Setup::for_discord().await;
        setup.environment.extend(user_value.map(|value| (name.to_owned(), value.to_owned())));
        let command = setup.agents.get_command();
        let runtime =
            format!("runtime = '{preset}'\nruntimes.{preset} = {{ command = {command:?}, launcher = 'local' }}");
        let harness = setup.with_config(&runtime).start_harness().await;
        assert_contains(&read_variable(&ask_architect(&harness, "Hello?").await.1, name).await, expected_text);
    }
}
