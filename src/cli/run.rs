//! `threadcrew run`: constructs all components and serves until shutdown.

use std::{collections::BTreeSet, io::IsTerminal, sync::Arc};

use futures_util::{FutureExt, TryFutureExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{chat_registry::ChatRegistry, moved_state, reload::Reloader};
use crate::{
    agent::AcpAgents,
    chat::board::{Board, BoardServices},
    config::{BOARD_WORKSPACE_ID, Config},
    domain::{Event, ThreadEvent, WorkspaceId},
    github::GitHubClient,
    launcher::{Launchers, LimitNotice, OWN_EXECUTABLE, Placement, is_landlock_available},
    orchestrator::{
        Autocompleter, Engine, ForgePoller, Services, enforce_retention, run_critical_task, run_until_cancelled,
        spawn_worker, track_disk_usage,
    },
    repo::RepoService,
    secrets::Redactor,
    store::{BoardMessageStore, Store, StoreReader},
};

/// Returns a token that is cancelled on SIGTERM or SIGINT.
pub fn install_shutdown_handler() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let guard = shutdown.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("stopping; unfinished work resumes at the next start");
        drop(guard);
    });
    Ok(shutdown)
}

/// The login URL contains the token, so it is printed only to a terminal and never logged.
pub fn announce_board_url(board: &Arc<Board>) {
    if std::io::stderr().is_terminal() {
        eprintln!("\n  Open the board: {}\n", board.address().format_login_url());
    } else {
        info!(
            "the board is at {}; `threadcrew board` prints the link that signs you in",
            board.address().format_base_url()
        );
    }
}

/// Runs until `shutdown` is cancelled. `on_board_ready` is called before the engine processes any event, so a
/// subscriber that it creates misses no message.
pub async fn run_server(
    mut config: Config,
    redactor: &Redactor,
    shutdown: CancellationToken,
    on_board_ready: impl FnOnce(&Arc<Board>),
) -> anyhow::Result<()> {
    if !config.state_directory.join(Store::FILE_NAME).exists() {
        info!("starting with an empty state");
    }
    // Acquire the store's lock first: only the lock holder may terminate processes left by an earlier run.
    let store = Store::open(&config.state_directory).await?;
    moved_state::verify_and_record_projects(&config, &store).await?;
    let sandboxed_runtimes = config.runtimes.values().filter(|runtime| runtime.launcher.is_sandbox());
    config.settings.confined_runtimes =
        sandboxed_runtimes.filter(|_| is_landlock_available()).map(|runtime| runtime.id.clone()).collect();
    let (reloader, settings) = Reloader::new(&config);
    let (engine, engine_handle) = Engine::new(store.clone(), settings).await?;
    let launchers =
        Launchers::start(&config, redactor, OWN_EXECUTABLE.as_ref(), Arc::new(engine_handle.clone())).await?;
    let repo_service = RepoService::new(&config, launchers.clone(), redactor.clone());
    repo_service.start_snapshot_builds();
    let forge = Arc::new(GitHubClient::new(config.github.clone()));
    let agents = AcpAgents::start(&config, launchers.clone(), redactor.clone()).await?;
    log_startup_summary(&config, &launchers);

    let autocompleter = Autocompleter::new(engine_handle.clone(), forge.clone());
    let mut chats = ChatRegistry::connect_workspaces(&config, &engine_handle, &autocompleter, &shutdown);
    let board_services = BoardServices {
        engine: engine_handle.clone(),
        autocompleter,
        checkouts: repo_service.clone(),
        messages: BoardMessageStore::new(&store),
        reader: StoreReader::new(&store),
        other_chats: chats.by_workspace.clone(),
        redactor: redactor.clone(),
    };
    let (board, board_server) =
        Board::open(config.board_listen_address, &config.state_directory, board_services).await?;
    on_board_ready(&board);
    // The board has no listener, because one that never fails would keep the process alive after all other chats have
    // failed.
    chats.by_workspace.insert(WorkspaceId::new(BOARD_WORKSPACE_ID), board.clone());
    let attachments_dir = config.state_directory.join("attachments");

    spawn_worker("the board's backlog", &shutdown, board, async |board| Ok(board.submit_pending_messages().await?));
    spawn_worker("the pod cleanup", &shutdown, launchers.clone(), |launchers| launchers.delete_orphaned_pods().map(Ok));
    let state = (reloader, engine_handle.clone(), redactor.clone());
    spawn_worker("the reloader", &shutdown, state, |(reloader, engine, redactor)| {
        reloader.poll_for_changes(engine, redactor)
    });
    let interval = config.github.poll_interval;
    let state = (engine_handle.clone(), forge.clone());
    spawn_worker("the GitHub poller", &shutdown, state, move |(engine, forge)| {
        ForgePoller::new(engine, forge).run_poll_loop(interval)
    });
    let state = (engine_handle.clone(), repo_service.clone());
    spawn_worker("the disk usage tracker", &shutdown, state, move |(engine, checkouts)| {
        track_disk_usage(engine, checkouts, interval)
    });
    let state = (launchers.monitor.clone(), engine_handle.clone(), redactor.clone());
    spawn_worker("the resource limit notices", &shutdown, state, async |(monitor, engine, redactor)| {
        let mut notices = monitor.subscribe_to_notices();
        loop {
            let LimitNotice { thread, mut text } = notices.recv().await?;
            redactor.redact_text(&mut text);
            engine.submit_event(Event::InThread(thread, ThreadEvent::ResourceLimitEnforced(text))).await?;
        }
    });
    if let Some(period) = config.transcript_retention {
        let state = (store.clone(), attachments_dir.clone());
        spawn_worker("the retention worker", &shutdown, state, move |(store, directory)| {
            enforce_retention(store, directory, period).err_into()
        });
    }

    let services = Services {
        chats: std::mem::take(&mut chats.by_workspace),
        agents: agents.clone(),
        checkouts: repo_service,
        forge,
        redactor: redactor.clone(),
        attachments_dir,
    };
    let event_loop = engine.run_event_loop(services, shutdown.clone()).err_into();
    let board_server = run_until_cancelled(board_server, &shutdown).map(|result| Ok(result.unwrap_or(Ok(()))?));
    let (engine_result, board_result, listener_result) = tokio::join!(
        run_critical_task("the engine", &shutdown, event_loop),
        run_critical_task("the board's server", &shutdown, board_server),
        chats.wait_for_listeners(),
    );
    agents.shutdown().await;
    launchers.shutdown().await;
    store.close().await;
    engine_result.and(board_result).and(listener_result)
}

fn log_startup_summary(config: &Config, launchers: &Launchers) {
    let projects = config.settings.projects.iter().map(|project| project.id.as_str()).collect::<Vec<_>>().join(", ");
    let agents = config.settings.agents.iter().map(|agent| format!("{} ({})", agent.id, agent.runtime));
    info!("working on {projects} with {}", agents.collect::<Vec<_>>().join(", "));
    for runtime in config.settings.agents.iter().map(|agent| &agent.runtime).collect::<BTreeSet<_>>() {
        let (program, placement) = (&config.runtimes[runtime].command[0], launchers.get_placement(runtime));
        if !matches!(placement, Placement::Kubernetes { .. }) && which::which(program).is_err() {
            warn!(
                "`{program}` is not on the PATH, so {runtime} cannot start; `threadcrew doctor` says what to install"
            );
        }
        match placement {
            placement if placement.should_warn() => warn!("{runtime} runs {placement}"),
            placement => info!("{runtime} runs {placement}"),
        }
    }
    info!("state is in {}", config.state_directory.display());
}
