//! Maintains the Socket Mode connection, and reconnects for as long as the tokens are valid.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    ConnectError, Slack,
    cursor::Cursor,
    error::{ApiError, ApiResult},
    ingest::Ingestor,
    socket::{Socket, SocketEvent},
};
use crate::{domain::Backoff, orchestrator::WorkspaceHandle, store::StoreError};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(250), max: Duration::from_secs(30) };
/// A connection that lasts at least this long resets `failure_count`.
const MIN_STABLE_DURATION: Duration = Duration::from_secs(10);
/// Slack closes an expiring socket about 10 s after its `disconnect` frame.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(12);

const SOCKET_MODE_DISABLED_MESSAGE: &str =
    "Socket Mode is turned off for the Slack app; turn it on under Settings, Socket Mode, and restart";

impl Slack {
    /// Receives events until `shutdown` is cancelled or a fatal error occurs. Stops all spawned tasks before returning.
    /// The outer error is recoverable: this can be called again.
    pub async fn receive_events(
        self: Arc<Self>,
        handle: WorkspaceHandle,
        shutdown: CancellationToken,
    ) -> Result<Result<(), ConnectError>, StoreError> {
        handle.report_disconnected("connecting to Slack");
        let cursor = Arc::new(Cursor::load(handle.open_time_cursor()).await?);
        let mut listener = Listener {
            ingestor: Ingestor::new(self.clone(), handle.clone(), cursor.clone()),
            socket: None,
            failure_count: 0,
            slack: &self,
            handle: &handle,
        };
        let fatal_error = tokio::select! {
            biased;
            () = shutdown.cancelled() => None,
            reason = self.bot.wait_for_token_error() => Some(ConnectError(reason)),
            Err(error) = listener.run_reconnect_loop() => Some(error),
            never = cursor.save_periodically() => match never {},
        };
        listener.ingestor.stop_tasks().await;
        if let Some(socket) = listener.socket {
            socket.close().await;
        }
        cursor.save_if_advanced().await;
        handle.report_disconnected(fatal_error.as_ref().map_or("stopped".to_owned(), ToString::to_string));
        Ok(fatal_error.map_or(Ok(()), Err))
    }

    /// Caches the bot identities, channels and owner names that the first events need, and reports the channels.
    async fn warm_cache(&self, handle: &WorkspaceHandle) -> ApiResult<()> {
        self.get_identity().await?;
        let owner_names = join_all(self.owners.iter().take(20).map(|owner| self.get_user_name(owner)));
        match tokio::join!(self.fetch_joined_channels(), owner_names).0 {
            Err(error @ ApiError::Rejected { .. }) => warn!("cannot list the bot's channels: {error}"),
            result => handle.report_channels(result?).await,
        }
        Ok(())
    }
}

/// A lost connection, after which the listener reconnects. A [`ConnectError`] stops it instead.
struct Disconnect {
    reason: String,
}

enum ServeOutcome {
    /// The socket delivers envelopes for a few more seconds.
    Expiring,
    Disconnected(Disconnect),
}

struct Listener<'a> {
    slack: &'a Slack,
    handle: &'a WorkspaceHandle,
    ingestor: Ingestor,
    socket: Option<Socket>,
    failure_count: u32,
}

impl Listener<'_> {
    async fn run_reconnect_loop(&mut self) -> Result<Infallible, ConnectError> {
        let (slack, handle, mut is_first_connection) = (self.slack, self.handle, true);
        loop {
            let open_socket = async {
                slack.warm_cache(handle).await?;
                Socket::open(&slack.app).await
            };
            let reason = match open_socket.await {
                Ok((socket, connection_count)) => {
                    if std::mem::take(&mut is_first_connection) && connection_count > 1 {
                        warn!("another client is connected as this Slack app and receives some of its events; stop it");
                    }
                    let Disconnect { reason } = self.maintain_connection(socket).await?;
                    format!("lost the connection to Slack: {reason}")
                }
                Err(ApiError::Transient { message: reason, .. }) => reason,
                Err(fatal_error) => return Err(ConnectError(fatal_error.to_string())),
            };
            warn!("{}: {reason}; reconnecting", slack.workspace);
            self.handle.report_disconnected(reason);
            // The first reconnect is immediate.
            let backoff = self.failure_count.checked_sub(1).map_or(Duration::ZERO, |index| BACKOFF.get_delay(index));
            self.failure_count += 1;
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Serves `socket`, and opens a replacement before each socket expires, until one is disconnected.
    async fn maintain_connection(&mut self, socket: Socket) -> Result<Disconnect, ConnectError> {
        info!("{}: connected", self.slack.workspace);
        self.handle.report_connected();
        self.ingestor.start_backfill();
        let (socket, connected_at) = (self.socket.insert(socket), Instant::now());
        let disconnect = loop {
            if let ServeOutcome::Disconnected(disconnect) = serve_until_expiring(socket, &self.ingestor).await? {
                break disconnect;
            }
            let new_socket = tokio::select! {
                disconnect = serve_until_closed(socket, &self.ingestor) => break disconnect?,
                open_result = Socket::open(&self.slack.app) => open_result,
            };
            match new_socket {
                Ok((new_socket, _)) => {
                    let (mut old_socket, ingestor) = (std::mem::replace(socket, new_socket), self.ingestor.clone());
                    self.ingestor.spawn_task(async move {
                        let _ = timeout(DRAIN_TIMEOUT, serve_until_closed(&mut old_socket, &ingestor)).await;
                        old_socket.close().await;
                    });
                }
                Err(error) => warn!("cannot replace the expiring socket: {error}"),
            }
        };
        self.socket = None;
        if connected_at.elapsed() >= MIN_STABLE_DURATION {
            self.failure_count = 0;
        }
        Ok(disconnect)
    }
}

/// Serves `socket` until Slack announces that it is about to expire, or until it is disconnected.
async fn serve_until_expiring(socket: &mut Socket, ingestor: &Ingestor) -> Result<ServeOutcome, ConnectError> {
    loop {
        match socket.receive_event().await {
            SocketEvent::Envelope(frame, ack) => ingestor.handle_envelope(frame, ack).await,
            SocketEvent::Expiring => return Ok(ServeOutcome::Expiring),
            SocketEvent::Disconnected(reason) => return Ok(ServeOutcome::Disconnected(Disconnect { reason })),
            SocketEvent::Disabled => return Err(ConnectError(SOCKET_MODE_DISABLED_MESSAGE.to_owned())),
        }
    }
}

async fn serve_until_closed(socket: &mut Socket, ingestor: &Ingestor) -> Result<Disconnect, ConnectError> {
    loop {
        if let ServeOutcome::Disconnected(disconnect) = serve_until_expiring(socket, ingestor).await? {
            return Ok(disconnect);
        }
    }
}
