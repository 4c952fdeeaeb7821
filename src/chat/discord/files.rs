//! Attachment downloads.

use std::time::Duration;

use reqwest::Response;
use twilight_http::routing::Route;

use super::{Discord, error::DiscordError, model, unauthenticated::convert_transport_error};
use crate::{
    chat::download,
    domain::Attachment,
    ports::{ChatError, ChatResult},
};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(2);

fn to_transient_error(error: DiscordError) -> ChatError {
    ChatError::Transient { message: error.to_string(), retry_after: error.get_retry_after() }
}

/// Formats `Attachment.source` as `CHANNEL MESSAGE URL`. The URL expires, and fetching the message again returns a new
/// one.
pub fn format_attachment_source(file: &model::Attachment, message: &model::Message) -> String {
    format!("{} {} {}", message.channel_id, message.id, file.url)
}

fn parse_attachment_source(source: &str) -> Option<(Route<'static>, &str)> {
    let mut fields = source.splitn(3, ' ');
    let message_route =
        Route::GetMessage { channel_id: fields.next()?.parse().ok()?, message_id: fields.next()?.parse().ok()? };
    Some((message_route, fields.next()?))
}

impl Discord {
    pub(super) async fn fetch_attachment_content(&self, attachment: &Attachment) -> ChatResult<Vec<u8>> {
        let not_found = || ChatError::NotFound("Discord no longer has the file. Attach it again.".to_owned());
        let (message_route, url) = parse_attachment_source(&attachment.source).ok_or_else(not_found)?;
        let mut response = self.request_file(url).await?;
        if response.is_none() {
            let message: model::Message = match self.shared_bot.get_json(message_route).await {
                Err(DiscordError::Api { .. }) => return Err(not_found()),
                message => message.map_err(to_transient_error)?,
            };
            let file = message.iter_attachments().find(|file| file.id == attachment.id).ok_or_else(not_found)?;
            response = self.request_file(&file.url).await?;
        }
        download::read_limited_body(response.ok_or_else(not_found)?, |error| {
            to_transient_error(convert_transport_error(error))
        })
        .await
    }

    /// Returns `None` if the server rejects `url`, such as after it has expired.
    async fn request_file(&self, url: &str) -> ChatResult<Option<Response>> {
        let builder =
            self.get_unauthenticated_client().await.map_err(to_transient_error)?.get(url).timeout(DOWNLOAD_TIMEOUT);
        match builder.send().await.map_err(|error| to_transient_error(convert_transport_error(error)))? {
            response if response.status().is_server_error() => {
                Err(to_transient_error(DiscordError::from_status(response.status().as_u16())))
            }
            response => Ok(response.status().is_success().then_some(response)),
        }
    }
}
