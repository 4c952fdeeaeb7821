//! `threadcrew init`: detects what it can, prompts for the remaining settings, and then writes the files.

mod credentials;
mod detect_commands;
mod interactive;
mod plan;
mod sandbox;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::ValueEnum;

use self::{
    credentials::CredentialCollector,
    detect_commands::ProjectCommands,
    interactive::Prompter,
    plan::{AgentsDirectory, InitPlan},
};
use super::{
    env_file::EnvFile,
    finding::{Severity, print_heading},
    output::print_text,
};
use crate::{
    config::{
        self, CONFIG_FILE_NAME, Config, DISCORD_API_URL, Environment, GITHUB_API_URL, PathOptions, Preset,
        SLACK_API_URL, Token, parse_slack_user_id,
    },
    domain::UserId,
    secrets::Redactor,
};

#[derive(clap::Args)]
#[command(after_help = "Tokens come from the environment, from .env or from a prompt: DISCORD_TOKEN, \
                        SLACK_BOT_TOKEN, SLACK_APP_TOKEN and GITHUB_TOKEN.")]
pub struct Options {
    /// Use the detected values without prompting. Implied without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Replace an existing configuration file. Agent files are always kept
    #[arg(long)]
    force: bool,
    /// Where users talk to the crew [default: those whose tokens are set, else the board]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    chat: Vec<Platform>,
    /// The member id of a user who may use the crew in Slack
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = parse_slack_user_id)]
    slack_user: Vec<UserId>,
    /// claude, codex, gemini or opencode [default: the first one found]
    #[arg(long, value_name = "NAME", value_parser = parse_preset)]
    runtime: Option<Preset>,
    /// Prepares each fresh checkout; "" for none
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Has to pass before a review; "" for none
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Run agents without a sandbox, with access to all your files. They then ask before commands
    #[arg(long)]
    no_sandbox: bool,
    /// Let the builder and the reviewer do anything without asking, even without a sandbox
    #[arg(long)]
    unattended: bool,
    /// For GitHub Enterprise
    #[arg(long, value_name = "URL", value_parser = config::parse_api_url)]
    github_api_url: Option<String>,
    /// For a proxy in front of Discord
    #[arg(long, value_name = "URL", value_parser = config::parse_api_url, hide_short_help = true)]
    discord_api_url: Option<String>,
    /// For GovSlack, or a proxy
    #[arg(long, value_name = "URL", value_parser = config::parse_api_url, hide_short_help = true)]
    slack_api_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Platform {
    Discord,
    Slack,
    Board,
}

fn parse_preset(name: &str) -> Result<Preset, &'static str> {
    let preset = Preset::ALL.into_iter().find(|preset| preset.as_str().eq_ignore_ascii_case(name.trim()));
    preset.ok_or("choose claude, codex, gemini or opencode")
}

pub async fn run_init(options: Options, paths: &PathOptions, redactor: &Redactor) -> anyhow::Result<()> {
    let prompter = Prompter::new(options.yes);
    let (repository, config_dir, file) = resolve_paths(paths)?;
    if file.exists() && !options.force && !prompter.prompt_for_confirmation(&format!("Replace {}?", file.display()))? {
        bail!("{} already exists; edit it, or pass --force to replace it", file.display());
    }
    let env_file = EnvFile::new(&config_dir);
    if env_file.is_tracked() {
        bail!(
            "git tracks {}, so tokens cannot go there; run `git rm --cached .env`, or keep threadcrew's files apart \
             with --config .threadcrew/threadcrew.toml",
            env_file.path.display()
        );
    }
    let (agents_directory, environment) =
        (AgentsDirectory::from_config_dir(&config_dir)?, Environment::read(&config_dir, redactor)?);
    print_text(&format!("Setting up threadcrew for {}\n", repository.display()))?;

    let mut plan = InitPlan { repository, ..InitPlan::default() };
    let mut credentials =
        CredentialCollector { prompter: &prompter, environment: &environment, redactor, valid_tokens: Vec::new() };
    collect_credentials(&options, &mut credentials, &mut plan).await?;
    plan.commands = select_commands(&options, &plan.repository, &prompter, redactor)?;
    print_heading("Agents")?;
    plan.runtime = select_runtime(options.runtime, &prompter, redactor)?;
    plan.unattended = options.unattended;
    if options.unattended && agents_directory.has_agents {
        let message =
            format!("the files in {} stay as they are; add `permissions: allow` yourself", agents_directory.name);
        Severity::Warning.with_message(message).print_line(redactor)?;
    }
    plan.is_local = options.no_sandbox;

    print_heading("Files")?;
    save_tokens(&credentials.valid_tokens, &env_file, &config_dir, redactor)?;
    plan.write_files(&file, &config_dir, &agents_directory)?;
    Severity::Success.with_message(format!("wrote {}", file.display())).print_line(redactor)?;
    let action = if agents_directory.has_agents { "kept" } else { "wrote" };
    Severity::Success
        .with_message(format!("{action} the agents in {}", config_dir.join(agents_directory.name).display()))
        .print_line(redactor)?;
    let config = Config::load(&PathOptions { config_file: Some(file.clone()), ..paths.clone() }, redactor)?;

    print_heading("Sandbox")?;
    if !plan.is_local && sandbox::should_disable_sandbox(&config, &prompter, redactor).await? {
        plan.is_local = true;
        plan.write_files(&file, &config_dir, &agents_directory)?;
    }
    if plan.is_local {
        let message = "agents run without a sandbox, with access to all your files";
        Severity::Warning.with_message(message).print_line(redactor)?;
    }

    let config_path = paths.config_file.as_ref().map(|file| file.to_string_lossy());
    let program =
        shlex::try_join(["threadcrew"].into_iter().chain(config_path.iter().flat_map(|file| ["--config", file])))?;
    print_heading("Next")?;
    print_text(&format!("  `{program} doctor --checks` tries everything out.\n  `{program}` starts the crew.\n"))
}

/// Returns the enclosing repository's root, the configuration directory and the configuration file's path.
fn resolve_paths(paths: &PathOptions) -> anyhow::Result<(PathBuf, PathBuf, PathBuf)> {
    let (existing_file, default_dir) = PathOptions::default().find_config()?;
    let repository = config::find_repository_root(&default_dir).map(Path::to_owned).with_context(|| {
        format!(
            "{} is not in a git repository; run this in the project that agents are to work on",
            default_dir.display()
        )
    })?;
    let Some(config_path) = &paths.config_file else {
        return Ok((
            repository,
            default_dir.clone(),
            existing_file.unwrap_or_else(|| default_dir.join(CONFIG_FILE_NAME)),
        ));
    };
    let config_path = std::path::absolute(config_path)?;
    let (directory, name) =
        config_path.parent().zip(config_path.file_name()).filter(|_| !config_path.is_dir()).with_context(|| {
            format!("{} is a directory; give --config a file such as {CONFIG_FILE_NAME} in it", config_path.display())
        })?;
    let config_dir = std::fs::create_dir_all(directory).and_then(|()| directory.canonicalize());
    let config_dir = config_dir.with_context(|| format!("cannot use {}", directory.display()))?;
    Ok((repository, config_dir.clone(), config_dir.join(name)))
}

async fn collect_credentials(
    options: &Options,
    credentials: &mut CredentialCollector<'_>,
    plan: &mut InitPlan,
) -> anyhow::Result<()> {
    let platforms = select_platforms(options, credentials)?;
    if platforms.contains(&Platform::Discord) {
        credentials.set_up_discord(options.discord_api_url.as_deref().unwrap_or(DISCORD_API_URL)).await?;
    }
    // The server uses a Slack token whenever one is set, so Slack must be configured even if it was not selected.
    if platforms.contains(&Platform::Slack) || credentials.environment.get_token("SLACK_BOT_TOKEN").is_some() {
        let api_url = options.slack_api_url.as_deref().unwrap_or(SLACK_API_URL);
        plan.slack_users = credentials.set_up_slack(api_url, &options.slack_user).await?;
    }
    let api_url = options.github_api_url.as_deref().unwrap_or(GITHUB_API_URL);
    if let Some(repository) = config::detect_github_repository(&plan.repository, api_url) {
        credentials.set_up_github(&repository, api_url).await?;
    }
    let urls =
        [("discord", &options.discord_api_url), ("slack", &options.slack_api_url), ("github", &options.github_api_url)];
    plan.api_urls = urls.into_iter().filter_map(|(section, url)| Some((section, url.clone()?))).collect();
    Ok(())
}

fn select_platforms(options: &Options, credentials: &CredentialCollector) -> anyhow::Result<Vec<Platform>> {
    if !options.chat.is_empty() {
        return Ok(options.chat.clone());
    }
    let tokens = [(Platform::Discord, "DISCORD_TOKEN"), (Platform::Slack, "SLACK_BOT_TOKEN")].into_iter();
    let detected_platforms: Vec<_> =
        tokens.filter(|(_, name)| credentials.environment.get_token(name).is_some()).map(|entry| entry.0).collect();
    if !detected_platforms.is_empty() || !credentials.prompter.is_interactive {
        return Ok(detected_platforms);
    }
    print_heading("Chat")?;
    print_text("  The board is a page on this machine, and needs no account.\n")?;
    let choice =
        credentials.prompter.prompt_for_choice("Where will you talk to the crew?", &["discord", "slack", "board"])?;
    Ok(vec![Platform::value_variants()[choice]])
}

fn select_commands(
    options: &Options,
    repository: &Path,
    prompter: &Prompter,
    redactor: &Redactor,
) -> anyhow::Result<ProjectCommands> {
    print_heading("Project")?;
    let resolve_command = |flag_value: &Option<String>, question, suggestion| match flag_value {
        Some(command) => Ok(Some(command.trim().to_owned()).filter(|command| !command.is_empty())),
        None => prompter.prompt_for_text(question, suggestion),
    };
    let detected_commands = detect_commands::detect_project_commands(repository);
    let commands = ProjectCommands {
        setup: resolve_command(
            &options.setup,
            "Command that prepares a fresh checkout, if any",
            detected_commands.setup,
        )?,
        check: resolve_command(&options.check, "Command that has to pass before a review", detected_commands.check)?,
    };
    if let Some(setup) = &commands.setup {
        Severity::Success.with_message(format!("each checkout is set up with `{setup}`")).print_line(redactor)?;
    }
    match &commands.check {
        Some(check) => {
            Severity::Success.with_message(format!("work is checked with `{check}`")).print_line(redactor)?
        }
        None => Severity::Warning
            .with_message("no task can complete with ✅ until the project has a `check`")
            .print_line(redactor)?,
    }
    Ok(commands)
}

/// Returns `None` if no runtime is requested or installed. The server then selects one at startup, once one is
/// installed.
fn select_runtime(
    requested_runtime: Option<Preset>,
    prompter: &Prompter,
    redactor: &Redactor,
) -> anyhow::Result<Option<Preset>> {
    let installed: Vec<_> = Preset::ALL.into_iter().filter(|preset| preset.is_installed()).collect();
    let names: Vec<_> = installed.iter().map(|preset| preset.as_str()).collect();
    let selected_runtime = match requested_runtime {
        None if installed.len() > 1 => Some(installed[prompter.prompt_for_choice("Which coding agent?", &names)?]),
        _ => requested_runtime.or(installed.first().copied()),
    };
    let format_install_command = |preset: Preset| format!("npm install -g {}", preset.get_npm_package());
    let finding = match selected_runtime {
        Some(preset) if installed.contains(&preset) => {
            Severity::Success.with_message(format!("the agents run on {}", preset.as_str()))
        }
        Some(preset) => Severity::Warning.with_message(format!(
            "{} is not installed; run `{}`",
            preset.as_str(),
            format_install_command(preset)
        )),
        None => Severity::Warning.with_message(format!(
            "no coding agent was found; install one of these:\n{}",
            Preset::ALL.map(format_install_command).join("\n")
        )),
    };
    finding.print_line(redactor).map(|()| selected_runtime)
}

/// Adds `.env` to `.gitignore` before writing `tokens` to it. Creates the file even if `tokens` is empty, so that
/// tokens added later are protected.
fn save_tokens(tokens: &[Token], env_file: &EnvFile, config_dir: &Path, redactor: &Redactor) -> anyhow::Result<()> {
    if env_file.can_be_committed() {
        env_file.add_to_gitignore()?;
        Severity::Success.with_message("added .env to .gitignore").print_line(redactor)?;
    }
    if tokens.is_empty() && env_file.path.exists() {
        return Ok(());
    }
    env_file.store_tokens(tokens)?;
    Severity::Success
        .with_message(format!("wrote {}, which only you can read", env_file.path.display()))
        .print_line(redactor)?;
    let environment = Environment::read(config_dir, redactor)?;
    let is_overridden = |token: &&Token| {
        environment
            .get_token(&token.variable)
            .is_some_and(|effective_token| effective_token.expose_secret() != token.expose_secret())
    };
    for token in tokens.iter().filter(is_overridden) {
        let variable = &token.variable;
        Severity::Warning
            .with_message(format!("your shell's {variable} overrides .env; run `unset {variable}`"))
            .print_line(redactor)?;
    }
    Ok(())
}
