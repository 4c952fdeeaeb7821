//! `threadcrew demo`: runs the full server on a sample repository, with scripted agents and no credentials.

pub mod agent;
mod config;
mod sample;
mod script;
mod terminal;
mod walkthrough;

use std::io::IsTerminal;

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
};
use tokio_util::sync::CancellationToken;

use self::walkthrough::Walkthrough;
use super::run;
use crate::{
    config::{CONFIG_FILE_NAME, Config, Environment, PathOptions},
    secrets::Redactor,
};

/// Long enough to read the output, and shorter than the delay before a progress message is posted.
const TURN_MILLISECONDS: u64 = 1600;
const NEXT_STEPS: &str = "To put real agents to work, run `threadcrew init` in your own repository.";

pub async fn run_demo(redactor: &Redactor, interrupt: CancellationToken) -> anyhow::Result<()> {
    let is_interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let mut disconnect_reason = signal(SignalKind::hangup())?;
    let temp_dir = tempfile::Builder::new().prefix("threadcrew-demo-").tempdir();
    let temp_dir = temp_dir.context("cannot create a temporary directory; set TMPDIR to a writable one")?;
    let directory = temp_dir.path().canonicalize()?;
    sample::create_sample_repository(&directory)?;
    config::write_config(&directory, if is_interactive { TURN_MILLISECONDS } else { 0 }, is_interactive)?;
    let paths = PathOptions {
        config_file: Some(directory.join(CONFIG_FILE_NAME)),
        state_directory: Some(directory.join("state")),
    };
    // Read only the demo's `.env`, so that tokens in the process environment are ignored.
    let config = Config::load_with_environment(&paths, &Environment::from_env_file(&directory, redactor)?)?;

    let (shutdown, (board_sender, board_receiver)) = (CancellationToken::new(), oneshot::channel());
    let server = async {
        let _shutdown_guard = shutdown.clone().drop_guard();
        run::run_server(config, redactor, shutdown.clone(), |board| _ = board_sender.send(board.clone())).await
    };
    let supervised_walkthrough = async {
        let _shutdown_guard = shutdown.clone().drop_guard();
        let walkthrough = async {
            Walkthrough::new(board_receiver.await?, is_interactive.then(spawn_stdin_reader)).run_scenarios().await
        };
        tokio::select! {
            result = walkthrough => return result,
            () = shutdown.cancelled() => {},
            () = interrupt.cancelled() => {},
            _ = disconnect_reason.recv() => {},
        }
        anyhow::ensure!(is_interactive, "the demo was interrupted before it finished");
        Ok(())
    };
    let (server_result, walkthrough_result) = tokio::join!(server, supervised_walkthrough);
    temp_dir.close().with_context(|| format!("cannot remove {}", directory.display()))?;
    server_result.and(walkthrough_result)?;
    if is_interactive { terminal::print_section("The sample repository has been removed", NEXT_STEPS) } else { Ok(()) }
}

/// Reads lines on a dedicated thread, because a pending `tokio::io::stdin` read would block the runtime's shutdown.
fn spawn_stdin_reader() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}
