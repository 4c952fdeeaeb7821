//! The JSON types of the board's API. `assets/types.js` declares the same types for the client.
//!
//! Transcripts, titles and user messages bypass the outbox, so secrets in them are redacted here.

mod messages;
mod threads;

use std::time::Duration;

pub(super) use messages::{ButtonView, MessagePage};
pub(super) use threads::{Overview, ThreadDetails};

use super::{Board, html};
use crate::{
    domain::{ChatAddress, RichText},
    ports::Chat,
};

/// Keeps an unavailable platform from blocking the board's responses.
const LINK_TIMEOUT: Duration = Duration::from_secs(2);

impl Board {
    fn redact_text(&self, content: impl Into<String>) -> String {
        let mut content = content.into();
        self.redactor.redact_text(&mut content);
        content
    }

    pub(super) fn render_redacted_html(&self, mut text: RichText) -> String {
        text.iter_text_mut().for_each(|content| self.redactor.redact_text(content));
        html::render_html(&text)
    }

    /// Returns the HTTP URL of `address` in any workspace, or `None` if the lookup fails or exceeds `LINK_TIMEOUT`.
    pub(super) async fn resolve_url(&self, address: &ChatAddress) -> Option<String> {
        let chat: &dyn Chat = match self.other_chats.get(&address.workspace) {
            Some(chat) => chat.as_ref(),
            None => super::find_root_id(address).map(|_| self)?,
        };
        tokio::time::timeout(LINK_TIMEOUT, chat.get_permalink(address))
            .await
            .ok()?
            .ok()
            .filter(|url| html::is_http_url(url))
    }
}
