//! Frames an agent's stdin and stdout as newline-delimited JSON-RPC.

use std::{future::ready, io};

use agent_client_protocol::Lines;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, FramedWrite, LinesCodec},
    sync::CancellationToken,
};

pub const MAX_LINE_BYTES: usize = 32 << 20;

/// Returns the transport and an overflow token. A line longer than `MAX_LINE_BYTES` ends the stream and cancels the
/// token.
pub fn create_line_transport(
    stdin: impl AsyncWrite + Send + Unpin + 'static,
    stdout: impl AsyncRead + Send + Unpin + 'static,
) -> (Lines<impl Sink<String, Error = io::Error>, impl Stream<Item = io::Result<String>>>, CancellationToken) {
    let overflow = CancellationToken::new();
    let overflow_signal = overflow.clone();
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_LINE_BYTES);
    let incoming = FramedRead::new(stdout, codec).filter_map(move |line| {
        if matches!(line, Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) {
            overflow_signal.cancel();
        }
        ready(line.ok().and_then(|line| extract_message(&line)).map(Ok))
    });
    let outgoing = SinkExt::<String>::sink_map_err(FramedWrite::new(stdin, LinesCodec::new()), io::Error::other);
    (Lines::new(outgoing, incoming), overflow)
}

/// Returns `line` if it looks like a JSON-RPC message. Agents and their wrappers also print banners and logs to stdout.
fn extract_message(line: &[u8]) -> Option<String> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_start_matches('\u{feff}').trim();
    (line.starts_with('{') && line.contains("\"jsonrpc\"")).then(|| line.to_owned())
}
