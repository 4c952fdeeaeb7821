//! Parsing and validation of the configuration file, agent files and `.env`.

use std::{path::PathBuf, sync::Arc};

use threadcrew::{
    config::Config,
    domain::{NetworkMode, Permissions, RuntimeId},
};

use crate::support::{
    binary::{ThreadcrewProcess, build_threadcrew_command},
    config_directory::{AGENT_FILE, CONFIG_FILE, create_config_directory, load_from_directory},
    discord::FakeDiscord,
    project::{Project, write_file},
    *,
};

const TOKEN: &str = "MTIz.made-up.token";

fn load_config(files: &[(&str, &str)]) -> Config {
    load_from_directory(create_config_directory(files).path()).unwrap()
}

#[track_caller]
fn assert_rejected(files: &[(&str, &str)], line: usize, expected_message: &str) -> String {
    let (name, text) = files[0];
    let error = load_from_directory(create_config_directory(files).path())
        .err()
        .unwrap_or_else(|| panic!("expected {name} to be rejected:\n{text}"));
    assert_contains(&error, &format!("{name}:{line}: "));
    assert_contains(&error, expected_message);
    error
}

#[test]
fn parsing_tolerates_line_endings_bom_and_whitespace() {
    let files = [
        (CONFIG_FILE, "[limits]\nexchanges = 5\n".to_owned()),
        (AGENT_FILE, "---\nrole: builder\npermissions: allow\n---\nYou build.\n".to_owned()),
        (".env", format!("# Ours\nDISCORD_TOKEN={TOKEN}\nPORT=3000\n")),
    ];
    let transforms: [fn(&str) -> String; 5] = [
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| format!("\u{feff}{text}"),
        |text| format!("\n{}", text.replace('\n', " \n")),
        |text| text.trim_end().to_owned(),
    ];
    for transform in transforms {
        let transformed_files = files.each_ref().map(|(name, text)| (*name, transform(text)));
        let config = load_config(&transformed_files.each_ref().map(|(name, text)| (*name, text.as_str())));
        let agent = &config.settings.agents[0];
        assert_eq!((config.settings.limits.exchanges, config.discord.unwrap().token.expose_secret()), (5, TOKEN));
        assert_eq!((agent.persona.as_str(), agent.permissions), ("You build.", Permissions::Allow));
    }
}

#[test]
fn values_accept_alternative_formats() {
    let toml = r##"
        runtime = " Mine "
        runtimes.mine.command = "my-agent --name 'the crew'"
        limits = { exchanges = "5", task_usd = "OFF", daily_usd = 20 }
        board.listen = "localhost:8080"
        github.api_url = " https://git.example.com/api/v3/ "
        discord = { allowed_users = "<@12>, 34,", summary_channel = "#Général", allow_bots = "Mentions" }
    "##;
    let config = load_config(&[(CONFIG_FILE, toml), (".env", "DISCORD_TOKEN=made-up")]);
    let (limits, discord) =
        (&config.settings.limits, config.settings.get_workspace(&config.settings.default_workspace));

    assert_eq!(config.runtimes[&config.settings.get_lead().runtime].command, ["my-agent", "--name", "the crew"]);
    assert_eq!((limits.exchanges, limits.task_usd, limits.daily_usd), (5, None, Some(20.0)));
    assert_eq!(config.board_listen_address, "127.0.0.1:8080".parse().ok());
    assert_eq!(config.github.api_url, "https://git.example.com/api/v3");
    assert_eq!(discord.allowed_users.iter().map(|id| id.as_str()).collect::<Vec<_>>(), ["12", "34"]);
    assert_eq!(discord.summary_channel.as_ref().unwrap().as_str(), "Général");
}

#[test]
fn pasted_token_is_normalized() {
    let lines = [
        "DISCORD_TOKEN=\"@\"",
        "export DISCORD_TOKEN = '@' ",
        "discord_token=@",
        "DISCORD_TOKEN=“@”",
        "DISCORD_TOKEN=\"Bot @\"",
        "DISCORD_TOKEN=Bot @ # from the portal",
        "# OLD_TOKEN=Bot @\nOTHER=Bot @\nDISCORD_TOKEN=Bot @",
        "NAME=Ana's shop\nDISCORD_TOKEN=@\nSIZE=5\" # Bo's\nKEY=\"one\ntwo==\"",
        "DISCORD_TOKEN=old\nNAME=My App\nDISCORD_TOKEN=@",
    ];
    for line in lines {
        let discord = load_config(&[(".env", &line.replace('@', TOKEN))]).discord;
        assert_eq!(discord.as_ref().map(|discord| discord.token.expose_secret()), Some(TOKEN), "{line}");
    }
}

#[test]
fn config_error_reports_line_and_fix() {
    let cases = [
        ("[limits]\nexchange = 3", 2, "there is no key `exchange` here; did you mean `exchanges`?"),
        ("[discord]\nAllowed-Users = 1", 2, "did you mean `allowed_users`?"),
        ("[project.web]", 1, "did you mean `projects`?"),
        ("[board]\n\nruntime = 'codex'", 3, "move it to where it belongs"),
        ("[discord]\ntoken = 'abc'", 2, "secrets go in .env"),
        ("```toml\nruntime = 'codex'\n```", 1, "remove this line"),
        ("\nruntime\u{a0}= 'codex'", 2, "no-break space"),
        ("runtime = “codex”", 1, "curly quotes"),
        ("runtime = 'cursor'", 1, "choose one of claude, codex, gemini, opencode"),
        ("[limits]\nexchanges = 0", 2, "a whole number from 1"),
        ("[limits]\ntask_usd = '2,50'", 2, "a number above 0"),
        ("[limits]\nstall_minutes = nan", 2, "a number above 0"),
        ("[board]\nlisten = 'everywhere'", 2, "an address and a port"),
        ("[github]\napi_url = 'git.example.com'", 2, "starts with https://"),
        ("[discord]\nallowed_users = ['ana']", 2, "`ana` is not a user id"),
        ("[projects.web]\ncopy = '../secrets'", 2, "paths inside the project"),
        ("timezone = 'London'", 1, "Europe/London"),
        ("agents_dir = 'crew'", 1, "is not a directory"),
    ];
    for (toml, line, expected_message) in cases {
        assert_rejected(&[(CONFIG_FILE, toml)], line, expected_message);
    }
}

#[test]
fn conflicting_settings_are_rejected() {
    let cases = [
        ("[slack.dm]\nreply_to_mode = 'off'", 2, "set thread_session = false"),
        ("[discord]\nfree_response_channels = 'dev'\nrequire_mention_channels = '#Dev'", 3, "one of the two"),
        ("[discord]\nallowed_channels = 'ops'\nfree_response_channels = 'dev'", 3, "nobody would answer"),
        ("[sessions]\nidle_hours = 4", 2, "set `reset = \"idle\"`"),
        ("[sessions]\nreset = 'idle'", 2, "needs `idle_hours`"),
        ("[projects.web]\nlabel = 'agent'", 2, "needs a GitHub repository"),
        ("[projects.api]\nchannels = 'dev'\n[projects.web]\nchannels = '#dev'", 4, "belongs to `api` too"),
        ("[projects.web]\nhost_ports = [5432, 80]", 2, "the privileged port 80 cannot be forwarded"),
        ("[projects.Web]\n[projects.web]", 2, "rename one"),
        ("[[schedules]]\ncron = '@daily'\ndigest = true\ntask = 'Triage'", 2, "either"),
        ("[[schedules]]\ncron = '@daily'\ndigest = true\nagent = 'qa'", 4, "a digest has no"),
    ];
    for (toml, line, expected_message) in cases {
        assert_rejected(&[(CONFIG_FILE, toml)], line, expected_message);
    }
    // Accepted, because id 1234 may refer to #dev.
    load_config(&[(CONFIG_FILE, "[discord]\nallowed_channels = 1234\nfree_response_channels = 'dev'")]);
}

#[test]
fn allowed_hosts_errors_name_cause_and_fix() {
    let cases = [
        ("*", "set network = \"open\""),
        ("*.com", "a whole top-level domain"),
        ("api.*.example.com", "only as the first label"),
        ("*.192.0.2.1", "list each address"),
        ("https://api.example.com", "write only a host"),
        ("ana@api.example.com", "write only a host"),
        ("api.example.com:443", "has a port"),
        ("2001:db8::1", "put it in brackets"),
        ("bücher.example", "Punycode"),
        ("localhost", "`host_ports`"),
        ("0x7f.1", "is not a host name"),
    ];
    for (pattern, expected_message) in cases {
        let toml = format!("[projects.web]\nallowed_hosts = ['example.com', '{pattern}']");
        assert_rejected(&[(CONFIG_FILE, &toml)], 2, expected_message);
    }
}

#[test]
fn cache_paths_and_host_ports_are_validated() {
    let toml = "[projects.web]\ncache = ['./build/', 'a/.cache']\nhost_ports = '80, 5432'\nnetwork = 'Open'";
    let config = load_config(&[(CONFIG_FILE, toml)]);
    let project = &config.settings.projects[0];
    assert_eq!(project.cache, ["build", "a/.cache"].map(PathBuf::from));
    assert_eq!((&project.host_ports[..], project.network), (&[80, 5432][..], NetworkMode::Open));

    for path in [".", "./", ".git", "lib/.git/objects", "../build", "/build", "~/.cache/pip", "**/__pycache__"] {
        assert_rejected(&[(CONFIG_FILE, &format!("[projects.web]\ncache = ['{path}']"))], 2, "inside the project");
    }
    for port in ["0", "65536", "'localhost:5432'"] {
        assert_rejected(&[(CONFIG_FILE, &format!("[projects.web]\nhost_ports = [{port}]"))], 2, "takes port numbers");
    }
}

#[test]
fn command_paths_resolve_against_config_directory() {
    let config =
        load_config(&[(CONFIG_FILE, "runtimes.a.command = 'tools/agent x/y'\nruntimes.b.command = 'node ./agent.js'")]);
    let get_command =
        |name: &str| config.runtimes[&RuntimeId::new(name)].command.iter().map(PathBuf::from).collect::<Vec<_>>();
    assert_eq!(get_command("a"), [config.directory.join("tools/agent"), "x/y".into()]);
    assert_eq!(get_command("b"), ["node".into(), config.directory.join("agent.js")]);
}

#[test]
fn settings_that_expose_tokens_to_agents_are_rejected() {
    let tokens = (".env", "DISCORD_TOKEN=made-up\nQA_BOT_TOKEN=made-up-too");
    let agent_with_bot = (AGENT_FILE, "---\nrole: reviewer\ndiscord_token_env: QA_BOT_TOKEN\n---");

    assert_rejected(
        &[(CONFIG_FILE, "[runtimes.claude]\nenv = 'DISCORD_*'"), tokens],
        2,
        "agents must not receive DISCORD_TOKEN",
    );
    assert_rejected(
        &[(CONFIG_FILE, "[runtimes.claude]\nenv = 'SLACK_APP_TOKEN'")],
        2,
        "agents must not receive SLACK_APP_TOKEN",
    );
    assert_rejected(
        &[(CONFIG_FILE, "[runtimes.claude]\nenv = 'QA_*'"), tokens, agent_with_bot],
        2,
        "agents must not receive QA_BOT_TOKEN",
    );
    assert_rejected(
        &[(CONFIG_FILE, "[projects.web]\ncopy = '.env'"), tokens],
        2,
        "would give agents the DISCORD_TOKEN",
    );
    load_config(&[(CONFIG_FILE, "[projects.web]\ncopy = '.env'"), (".env", "PORT=3000")]);
}

#[test]
fn agent_file_error_reports_line_and_fix() {
    let cases = [
        ("You build.", 1, "starts with `role: builder`"),
        ("---\nrole: builder\nYou build.", 1, "between two lines of ---"),
        ("---\nrole: builder\npermission: allow\n---", 3, "did you mean `permissions`?"),
        ("---\nrole: tester\n---", 2, "reviewer"),
        ("---\ndescription: Builds.\n---", 2, "role"),
        ("---\nrole: builder\ndescription: Careful: tests first\n---", 3, "in quotes"),
        ("---\nrole: builder\nruntime: cursor\n---", 3, "there is no runtime `cursor`"),
        ("---\nrole: builder\nfallback: dev\n---", 3, "another agent"),
    ];
    for (text, line, expected_message) in cases {
        assert_rejected(&[(AGENT_FILE, text)], line, expected_message);
    }
    assert_rejected(&[("agents/everyone.md", "---\nrole: builder\n---")], 1, "rename the file");
    assert_rejected(&[("prompts/turn.md", "Hello\n{{ nmae }}")], 2, "there is no variable `nmae`");
}

#[test]
fn errors_never_contain_token() {
    let agent_text = format!("---\nrole: builder\ndiscord_token_env: {TOKEN}\n---");
    assert_not_contains(
        &assert_rejected(&[(AGENT_FILE, &agent_text), (".env", "DISCORD_TOKEN=x")], 3, "a variable's name"),
        TOKEN,
    );
    assert_not_contains(&assert_rejected(&[(".env", &format!("A=1\n{TOKEN}\n"))], 2, "expected NAME=value"), TOKEN);
    assert_not_contains(&assert_rejected(&[(".env", &format!("A=1\nB=\"{TOKEN}\nC=2\n"))], 2, "quotes closed"), TOKEN);
}

#[test]
fn oversized_or_non_utf8_file_is_rejected() {
    let max_size_text = format!("#{}", " ".repeat((1 << 20) - 1));
    load_config(&[(CONFIG_FILE, &max_size_text)]);
    for name in [CONFIG_FILE, AGENT_FILE, ".env"] {
        let directory = create_config_directory(&[(name, &format!("{max_size_text}\n"))]);
        assert_contains(
            &load_from_directory(directory.path()).unwrap_err(),
            &format!("{name} is over the limit of 1 MiB"),
        );
        std::fs::write(directory.path().join(name), b"\xff\xfeA\0=\0").unwrap();
        assert_contains(&load_from_directory(directory.path()).unwrap_err(), "save it as UTF-8");
    }
}

#[tokio::test]
async fn config_error_aborts_startup_before_creating_state() {
    let setup = Setup::new(Arc::new(FakeDiscord::start().await)).await.with_config("limits.exchange = 3");
    let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&["run"])).wait_for_exit().await;
    assert_eq!(status.code(), Some(1));
    assert_contains(&log, "did you mean `exchanges`?");
    assert!(!setup.resolve_path("state").exists());
}

#[tokio::test]
async fn startup_outside_repository_reports_fix() {
    let directory = tempfile::tempdir().unwrap();
    let (status, log) = ThreadcrewProcess::start(&mut build_threadcrew_command(directory.path(), directory.path()))
        .wait_for_exit()
        .await;
    assert_eq!(status.code(), Some(1));
    assert_contains(&log, "is not in a git repository; start threadcrew inside one");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn missing_config_defaults_to_repository_and_built_in_agents() {
    let directory = tempfile::tempdir().unwrap();
    let project = Project::create(directory.path());
    project.commit_files(&[("agents/notes.md", "The project's own.\n"), ("src/main.js", "")]);

    let process = ThreadcrewProcess::start(&mut build_threadcrew_command(&project.path.join("src"), directory.path()));

    assert_contains(&process.wait_for_log("working on web with lead").await, "qa (");
    assert_contains(&process.wait_for_log("state is in").await, ".local/state/threadcrew/");
    assert_eq!(project.run_git(&["status", "--porcelain", "--ignored"]), "");
}

#[tokio::test]
async fn discord_requires_only_token() {
    let setup = Setup::new(Arc::new(FakeDiscord::start().await)).await;
    let api_url =
        setup.chat.build_config_section().lines().find(|line| line.starts_with("api_url")).unwrap().to_owned();
    let launcher = sandbox_probe::select_launcher();
    let config = format!("discord.{api_url}\nruntimes.claude.launcher = '{launcher}'");
    write_file(&setup.project.path.join(CONFIG_FILE), &config);

    let _process = ThreadcrewProcess::start(
        build_threadcrew_command(&setup.project.path, &setup.resolve_path("home")).envs(&setup.environment),
    );

    setup.chat.get_record().wait_until("the connection", |record| record.connected.then_some(())).await;
    assert_contains(&setup.chat.run_slash_command("ana", &get_general_channel(), "agents", &[]).await, "builder");
}
