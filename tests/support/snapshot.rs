//! The parts of a snapshot that all fake chat platforms share.

use serde::Deserialize;

use super::platform::{ChatAddress, PlatformRecord, SentMessage};

/// A message of the product, as it was displayed when the snapshot was taken.
#[derive(Deserialize)]
pub struct PostSnapshot {
    author: String,
    text: String,
    buttons: Vec<String>,
}

impl PostSnapshot {
    /// Appends the post to `record` and returns its index.
    pub fn restore(self, id: String, address: ChatAddress, record: &mut PlatformRecord) -> usize {
        let PostSnapshot { author, text, buttons } = self;
        record.messages.push(SentMessage { id, address, author, text, buttons, ..SentMessage::default() });
        record.messages.len() - 1
    }
}
