//! Reads a command's output with bounded memory.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::Process;

/// Returns the stdout of `process` if it exits with code 0 and prints at most `max_bytes`. Terminates any descendants
/// that are still running.
pub async fn collect_stdout(process: Process, max_bytes: usize) -> Option<Vec<u8>> {
    let Process { mut stdin, stdout, stderr, mut handle } = process;
    let wait_for_exit = async {
        // This fails if the process has already exited.
        let _ = stdin.shutdown().await;
        drop(stdin);
        let code = handle.wait_for_exit().await;
        // A descendant may be keeping the output pipes open.
        handle.terminate_tree().await;
        code
    };
    let ((output, is_truncated), _, code) =
        tokio::join!(read_tail(stdout, max_bytes), read_tail(stderr, 0), wait_for_exit);
    (code == Some(0) && !is_truncated).then_some(output)
}

/// Reads `stream` to EOF. Returns its last `max_bytes` bytes, and whether earlier bytes were discarded.
pub async fn read_tail(mut stream: impl AsyncRead + Unpin, max_bytes: usize) -> (Vec<u8>, bool) {
    let (mut buffer, mut total_bytes) = (Vec::new(), 0);
    while let Ok(byte_count @ 1..) = stream.read_buf(&mut buffer).await {
        total_bytes += byte_count;
        if buffer.len() > max_bytes.saturating_mul(2) {
            buffer.drain(..buffer.len() - max_bytes);
        }
        buffer.reserve(8192);
    }
    buffer.drain(..buffer.len().saturating_sub(max_bytes));
    (buffer, total_bytes > max_bytes)
}
