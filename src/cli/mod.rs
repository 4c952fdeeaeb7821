//! The command-line interface: parses the arguments, runs a subcommand and returns its exit code.

mod backup;
mod chat_registry;
mod client;
mod demo;
mod doctor;
mod env_file;
mod finding;
mod init;
mod logging;
mod moved_state;
mod output;
mod reload;
mod run;
mod subcommands;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::{Config, PathOptions},
    launcher,
    secrets::Redactor,
};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    /// The configuration file [default: threadcrew.toml here or at the repository's root, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where the database and checkouts are kept [default: under ~/.local/state/threadcrew]
    #[arg(long, global = true, value_name = "DIRECTORY")]
    state_dir: Option<PathBuf>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Connect and serve the crew (the default)
    Run,
    /// Watch scripted agents work on a sample repository; needs no account
    Demo,
    #[command(hide = true)]
    DemoAgent { turn_milliseconds: u64 },
    #[command(hide = true)]
    SandboxListeners { ports: Vec<u16> },
    /// Set up this repository: tokens, configuration and agent files
    Init(init::Options),
    /// Check the set-up, and show how to fix each problem
    Doctor(doctor::Options),
    /// Copy the database, also while the crew is running
    Backup {
        /// A new file, or a directory [default: the state directory]
        file: Option<PathBuf>,
    },
    /// Print the link to the running crew's board
    Board,
    #[command(flatten)]
    Remote(subcommands::RemoteCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    if let Some(exit_code) = launcher::exec_wrapped_program() {
        return exit_code;
    }
    let arguments = Arguments::parse();
    let redactor = Redactor::default();
    match execute_command(arguments, &redactor) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            let mut message = format!("threadcrew: {error:#}");
            redactor.redact_text(&mut message);
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

// A single-threaded runtime is sufficient: SQLite runs on its own threads, and CPU-heavy work runs in child processes.
#[tokio::main(flavor = "current_thread")]
async fn execute_command(arguments: Arguments, redactor: &Redactor) -> anyhow::Result<ExitCode> {
    #[expect(deprecated, reason = "the post-quantum provider, aws-lc, is a far larger C build")]
    rustls::crypto::ring::default_provider().install_default().expect("no crypto provider is installed yet");
    let paths = PathOptions { config_file: arguments.config, state_directory: arguments.state_dir };
    match arguments.command.unwrap_or(Command::Run) {
        Command::Backup { file } => backup::back_up_database(&paths, file).await?,
        Command::Board => return client::print_login_url(&paths.resolve_state_directory()?),
        Command::Remote(command) => {
            return client::run_remote_command(&command, &paths.resolve_state_directory()?).await;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "threadcrew", &mut script);
            output::print_text(&String::from_utf8(script)?)?;
        }
        Command::Demo => demo::run_demo(redactor, run::install_shutdown_handler()?).await?,
        Command::DemoAgent { turn_milliseconds } => {
            demo::agent::run_agent(Duration::from_millis(turn_milliseconds)).await?
        }
        Command::SandboxListeners { ports } => launcher::send_listeners(&ports)?,
        Command::Init(options) => init::run_init(options, &paths, redactor).await?,
        Command::Doctor(options) => {
            return doctor::run_doctor(&options, &paths, redactor, run::install_shutdown_handler()?).await;
        }
        Command::Run => {
            logging::init_logging(redactor);
            let config = Config::load(&paths, redactor)?;
            if paths.state_directory.is_none() {
                moved_state::reject_empty_state_after_move(&config).await?;
            }
            run::run_server(config, redactor, run::install_shutdown_handler()?, run::announce_board_url).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
