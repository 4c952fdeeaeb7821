//! One Socket Mode connection, which receives envelopes and sends acknowledgements.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    net::TcpStream,
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_websockets::{ClientBuilder, Connector, Limits, MaybeTlsStream, Message, WebSocketStream};
use tracing::warn;

use super::{
    client::{ApiClient, REQUEST_TIMEOUT},
    error::{ApiError, ApiResult},
    model::Frame,
};

/// Slack pings every few seconds. After this long without a frame, the client sends a ping.
const IDLE_TIMEOUT: Duration = Duration::from_secs(12);
const PONG_TIMEOUT: Duration = Duration::from_secs(5);
/// Slack may leave the connection open after the close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_FRAME_BYTES: usize = 4 << 20;

pub struct Socket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    ack_channel: (mpsc::UnboundedSender<String>, mpsc::UnboundedReceiver<String>),
    last_frame_at: Instant,
    is_awaiting_pong: bool,
}

pub enum SocketEvent {
    Envelope(Frame, Ack),
    /// Slack is about to close this connection. It delivers envelopes until then.
    Expiring,
    /// Socket Mode was turned off in the app's settings.
    Disabled,
    Disconnected(String),
}

/// The acknowledgement of one envelope. Slack redelivers an event that is not acknowledged within 3 s.
pub struct Ack {
    envelope_id: String,
    sender: mpsc::UnboundedSender<String>,
}

impl Ack {
    pub fn send(self) {
        // If the socket is closed, Slack redelivers the event and it is deduplicated.
        let _ = self.sender.send(self.envelope_id);
    }
}

/// Requests a new WebSocket URL. It contains a single-use ticket and must not be logged.
pub async fn request_socket_url(app: &ApiClient) -> ApiResult<String> {
    #[derive(Deserialize)]
    struct ConnectionsOpenResponse {
        url: String,
    }
    Ok(app.call_method::<ConnectionsOpenResponse>("apps.connections.open", &[]).await?.url)
}

impl Socket {
    /// Connects and waits for the `hello` frame. Returns the socket and the app's current connection count.
    pub async fn open(app: &ApiClient) -> ApiResult<(Socket, usize)> {
        let socket_url = request_socket_url(app).await?;
        let result =
            timeout(REQUEST_TIMEOUT, Self::connect(&socket_url)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        result.map_err(|error| ApiError::from_transient_message(format!("cannot open Slack's socket: {error:#}")))
    }

    async fn connect(socket_url: &str) -> anyhow::Result<(Socket, usize)> {
        let url = Url::parse(socket_url)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, url.port_or_known_default().unwrap_or(443))).await?;
        tcp.set_nodelay(true)?;
        let connector = if url.scheme() == "ws" { Connector::Plain } else { Connector::new()? };
        let client =
            ClientBuilder::new().uri(socket_url)?.limits(Limits::default().max_payload_len(Some(MAX_FRAME_BYTES)));
        let (mut stream, _) = client.connect_on(connector.wrap(host, tcp).await?).await?;
        while let Some(message) = stream.next().await {
            let Some(frame) = parse_frame(&message?) else { continue };
            anyhow::ensure!(
                frame.kind == "hello",
                "expected a `hello` frame, received `{}`",
                frame.reason.unwrap_or(frame.kind)
            );
            let socket = Socket {
                stream,
                ack_channel: mpsc::unbounded_channel(),
                last_frame_at: Instant::now(),
                is_awaiting_pong: false,
            };
            return Ok((socket, frame.num_connections.unwrap_or(1)));
        }
        anyhow::bail!("the connection closed before the `hello` frame")
    }

    /// Sends acknowledgements and pings until the next event arrives. Cancel-safe.
    pub async fn receive_event(&mut self) -> SocketEvent {
        loop {
            let deadline =
                self.last_frame_at + IDLE_TIMEOUT + if self.is_awaiting_pong { PONG_TIMEOUT } else { Duration::ZERO };
            let outgoing = tokio::select! {
                biased;
                Some(envelope_id) = self.ack_channel.1.recv() => build_ack_message(&envelope_id),
                incoming = self.stream.next() => match self.handle_incoming_message(incoming) {
                    Some(event) => return event,
                    None => continue,
                },
                () = sleep_until(deadline) => {
                    if std::mem::replace(&mut self.is_awaiting_pong, true) {
                        return SocketEvent::Disconnected("ping timed out".to_owned());
                    }
                    // Allow the full `PONG_TIMEOUT` even if the timer fired late, for example after a system suspend.
                    self.last_frame_at = Instant::now().checked_sub(IDLE_TIMEOUT).unwrap_or(self.last_frame_at);
                    Message::ping("")
                }
            };
            if !matches!(timeout(PONG_TIMEOUT, self.stream.send(outgoing)).await, Ok(Ok(()))) {
                return SocketEvent::Disconnected("socket write failed or timed out".to_owned());
            }
        }
    }

    fn handle_incoming_message(
        &mut self,
        incoming: Option<Result<Message, tokio_websockets::Error>>,
    ) -> Option<SocketEvent> {
        (self.last_frame_at, self.is_awaiting_pong) = (Instant::now(), false);
        let mut frame = match incoming {
            Some(Ok(message)) if !message.is_close() => parse_frame(&message)?,
            Some(Err(error)) => return Some(SocketEvent::Disconnected(error.to_string())),
            _ => return Some(SocketEvent::Disconnected("Slack closed the socket".to_owned())),
        };
        match (frame.envelope_id.take(), frame.kind.as_str()) {
            (Some(envelope_id), _) => {
                Some(SocketEvent::Envelope(frame, Ack { envelope_id, sender: self.ack_channel.0.clone() }))
            }
            (None, "disconnect") if frame.reason.as_deref() == Some("link_disabled") => Some(SocketEvent::Disabled),
            (None, "disconnect") => Some(SocketEvent::Expiring),
            (None, _) => None,
        }
    }

    /// Sends the queued acknowledgements and a close frame.
    pub async fn close(mut self) {
        let flush_and_close = async {
            while let Ok(envelope_id) = self.ack_channel.1.try_recv() {
                self.stream.feed(build_ack_message(&envelope_id)).await?;
            }
            self.stream.close().await
        };
        let _ = timeout(CLOSE_TIMEOUT, flush_and_close).await;
    }
}

fn build_ack_message(envelope_id: &str) -> Message {
    Message::text(json!({ "envelope_id": envelope_id }).to_string())
}

fn parse_frame(message: &Message) -> Option<Frame> {
    serde_json::from_str(message.as_text()?).inspect_err(|_| warn!("cannot parse a Socket Mode frame")).ok()
}
