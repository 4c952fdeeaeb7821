//! Converts a Slack message to an [`IncomingMessage`].

use futures_util::future::join_all;

use super::{Slack, blocks, error::ApiResult, identity::Identity, model::Message};
use crate::{
    chat::{mentions::ResolvedText, retry::retry_with_backoff},
    domain::{Author, Channel, ChannelId, ChatContext, IncomingMessage, Settings},
};

impl Slack {
    /// Returns false for non-content events and for threadcrew's own messages, which Slack echoes and which need no
    /// commit.
    pub(super) fn should_ingest(&self, message: &Message) -> bool {
        let identity = self.cache.identity.get();
        message.is_content_message() && identity.is_none_or(|identity| identity.get_own_author(message).is_none())
    }

    /// Converts `message`. The channel lookup is retried without a time limit, because routing rules match on its name.
    pub(super) async fn convert_new_message(
        &self,
        message: &Message,
        channel: &ChannelId,
        settings: &Settings,
    ) -> ApiResult<IncomingMessage> {
        let channel = retry_with_backoff("to look up a channel", || self.get_channel(channel)).await?;
        self.convert_message(message, channel, Some(settings)).await
    }

    pub(super) async fn convert_message(
        &self,
        message: &Message,
        channel: Channel,
        settings: Option<&Settings>,
    ) -> ApiResult<IncomingMessage> {
        let identity = self.get_identity().await?;
        let author = self.resolve_author(message, identity).await;
        let content = blocks::render_message(message, matches!(author, Author::Bot(_)));
        let ResolvedText { text, mentions_bot, mentioned_user, leading_mention } =
            self.resolve_mentions(&content, identity, settings).await;
        let attachments = join_all(message.get_files().iter().map(|file| self.resolve_attachment(file))).await;
        Ok(IncomingMessage {
            id: message.ts.clone(),
            origin: ChatContext {
                workspace: self.workspace.clone(),
                channel,
                thread: message.get_thread_root().cloned(),
            },
            author,
            sent_at: message.get_sent_time(),
            text,
            mentions_bot,
            mentioned_user,
            leading_mention,
            reply_to: None,
            attachments,
        })
    }

    async fn resolve_author(&self, message: &Message, identity: &Identity) -> Author {
        if let Some(own_author) = identity.get_own_author(message) {
            return own_author;
        }
        // A message that an app posts on behalf of a user has both `user` and `bot_id`, and is attributed to the app.
        let Some(user) = message.user.as_ref().filter(|_| message.bot_id.is_none()) else {
            let app_name = message.bot_profile.as_ref().and_then(|profile| profile.get_display_name());
            return Author::Bot(message.username.as_deref().or(app_name).unwrap_or("app").to_owned());
        };
        if let Some(name) = message.user_profile.as_ref().and_then(|profile| profile.get_display_name()) {
            self.cache.insert_user_name(user, name);
        }
        Author::User(self.resolve_user(user).await)
    }
}
