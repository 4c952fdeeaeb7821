//! Detects that a `pod.sh` subcommand has exited, and with which code.
//!
//! The exec status is unreliable: if a connection between cluster components breaks, even as a command exits, the
//! cluster truncates the output and reports success. Each subcommand therefore ends stdout and stderr with a sentinel
//! that contains its exit code.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::generate_random_name;

/// Precedes the token, so that the token alone, for example in a process list, does not match.
const PREFIX_BYTE: u8 = 1;
const EXIT_CODE_DIGITS: usize = 3;
const CHUNK_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct ExitSentinel {
    pub token: String,
}

impl ExitSentinel {
    pub fn new() -> Self {
        ExitSentinel { token: generate_random_name(16) }
    }

    /// Copies `stream` to `output` up to the sentinel, and returns the exit code. Returns `None` if the stream ends
    /// with no sentinel.
    pub async fn copy_until_exit_code(
        &self,
        mut stream: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> Option<i32> {
        let sentinel = [&[PREFIX_BYTE], self.token.as_bytes()].concat();
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        while let Ok(1..) = stream.read_buf(&mut buffer).await {
            let may_start_sentinel =
                |index: &usize| buffer[*index..].iter().zip(&sentinel).all(|(actual, expected)| actual == expected);
            let output_length = (0..buffer.len()).find(may_start_sentinel).unwrap_or(buffer.len());
            // The reader of `output` may have been dropped.
            let _ = output.write_all(&buffer[..output_length]).await;
            buffer.drain(..output_length);
            if let Some(code) = buffer.get(sentinel.len()..sentinel.len() + EXIT_CODE_DIGITS) {
                return str::from_utf8(code).ok()?.parse().ok();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the exit code and output when `stream` arrives in two chunks, split at `split_index`.
    async fn parse_split_stream(stream: &[u8], split_index: usize) -> (Option<i32>, Vec<u8>) {
        let (sentinel, mut output) = (ExitSentinel { token: "abc".to_owned() }, Vec::new());
        (sentinel.copy_until_exit_code(stream[..split_index].chain(&stream[split_index..]), &mut output).await, output)
    }

    #[tokio::test]
    async fn sentinel_is_detected_at_every_chunk_boundary() {
        let output = b"abc \x01\x01ab\0\x01";
        let stream = [output, &b"\x01abc090"[..]].concat();
        for split_index in 0..stream.len() {
            assert_eq!(parse_split_stream(&stream, split_index).await, (Some(90), output.to_vec()));
        }
    }

    #[tokio::test]
    async fn truncated_stream_has_no_exit_code() {
        let stream = b"1 failed\n\x01abc001";
        for end in 0..stream.len() {
            assert_eq!(parse_split_stream(&stream[..end], 0).await.0, None);
        }
    }
}
