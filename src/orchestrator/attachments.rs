//! Caches user attachments on disk, because their URLs expire and any later prompt may need them.

use super::Services;
use crate::{
    atomic_file::write_atomically_async,
    domain::{Attachment, WorkspaceId},
    ports::{ChatError, ChatResult},
};

pub(super) fn format_file_name(workspace: &WorkspaceId, attachment: &Attachment) -> String {
    format!("{workspace}-{}", attachment.id).replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}

/// Returns the content of `attachment` from the cache, downloading it on a cache miss.
pub(super) async fn fetch_attachment(
    services: &Services,
    workspace: &WorkspaceId,
    attachment: &Attachment,
) -> ChatResult<Vec<u8>> {
    let path = services.attachments_dir.join(format_file_name(workspace, attachment));
    if let Ok(content) = tokio::fs::read(&path).await {
        return Ok(content);
    }
    let chat =
        services.chats.get(workspace).ok_or_else(|| ChatError::Rejected(format!("{workspace} is not connected")))?;
    let content = chat.download_attachment(attachment).await?;
    write_atomically_async(path, content)
        .await
        .map_err(|error| ChatError::Rejected(format!("cannot write the attachment to disk: {error}")))
}
