//! Reads an attachment's body, up to `MAX_ATTACHMENT_BYTES`.

use crate::{
    domain::MAX_ATTACHMENT_BYTES,
    ports::{ChatError, ChatResult},
};

/// Reads the body of `response`, and rejects it if it exceeds the limit. `map_error` converts a transport error.
pub async fn read_limited_body(
    mut response: reqwest::Response,
    map_error: impl Fn(reqwest::Error) -> ChatError,
) -> ChatResult<Vec<u8>> {
    let (mut content, content_length) = (Vec::new(), response.content_length().unwrap_or(0));
    while let Some(chunk) = response.chunk().await.map_err(&map_error)? {
        if content_length.max((content.len() + chunk.len()) as u64) > MAX_ATTACHMENT_BYTES {
            let limit_mib = MAX_ATTACHMENT_BYTES >> 20;
            return Err(ChatError::Rejected(format!(
                "the file exceeds the {limit_mib} MiB limit; send a smaller file"
            )));
        }
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}
