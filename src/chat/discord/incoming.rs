//! Converts Discord messages and members to domain types.

use std::collections::HashMap;

use twilight_model::channel::message::{MessageReferenceType, MessageType};

use super::{
    cache::{Cache, Location},
    files,
    identity::Identity,
    model::{self, DiscordUser, Embed, Member, Message, MessageBody, Role},
    outgoing::split_label,
};
use crate::domain::{Attachment, Author, IncomingMessage, MessageId, ReferencedMessage, Settings, User, UserId};

/// Guild members by user id. Messages fetched from history do not include their authors' roles.
pub type Members = HashMap<model::UserId, Member>;

/// The context needed to convert the messages of one channel or thread.
pub struct MessageConverter<'a> {
    pub identity: &'a Identity,
    pub cache: &'a Cache,
    pub settings: Option<&'a Settings>,
    pub location: &'a Location,
    pub members: &'a Members,
}

impl MessageConverter<'_> {
    /// Returns `None` for a system message, and for a message with no text, attachment or mention of the bot.
    pub fn convert_message(&self, message: &Message) -> Option<IncomingMessage> {
        if !matches!(message.kind, MessageType::Regular | MessageType::Reply) {
            return None;
        }
        let resolved = self.resolve_text(&message.body);
        let ReferencedMessage { author, text, attachments } = self.extract_content(message, resolved.text);
        let is_reply =
            message.message_reference.as_ref().is_some_and(|reference| reference.kind == MessageReferenceType::Default);
        let referenced_message = message.referenced_message.as_ref().filter(|_| is_reply);

        (resolved.mentions_bot || !text.is_empty() || !attachments.is_empty()).then(|| IncomingMessage {
            id: MessageId::new(message.id),
            origin: self.location.context.clone(),
            author,
            sent_at: message.timestamp,
            text,
            mentions_bot: resolved.mentions_bot,
            mentioned_user: resolved.mentioned_user,
            leading_mention: resolved.leading_mention,
            reply_to: referenced_message
                .map(|referenced| self.extract_content(referenced, self.resolve_text(&referenced.body).text)),
            attachments,
        })
    }

    pub fn convert_user(&self, user: &DiscordUser, member: Option<&Member>) -> User {
        let member = member.or(self.members.get(&user.id));
        let role_ids = member.map_or(&[][..], |member| &member.roles);
        // Role names grant access, so only those of the home guild are used. A numeric name is excluded, because it
        // could match another role's id.
        let trusted_roles =
            self.cache.get_roles(self.location.guild.filter(|guild| self.cache.get_home_guild() == Some(*guild)));
        let names =
            trusted_roles.iter().filter(|role| role_ids.contains(&role.id) && role.name.parse::<u64>().is_err());
        User {
            id: UserId::new(user.id),
            name: user.get_display_name(member).to_owned(),
            roles: role_ids.iter().map(ToString::to_string).chain(names.map(|role| role.name.clone())).collect(),
            is_owner: self.identity.owners.contains(&user.id),
        }
    }

    pub fn get_guild_roles(&self) -> &[Role] {
        self.cache.get_roles(self.location.guild)
    }

    /// Returns the author and attachments of `message`, with `content` followed by its embeds and forwarded messages.
    fn extract_content(&self, message: &Message, content: String) -> ReferencedMessage {
        let (user, attachments) =
            (&message.author, message.iter_attachments().map(|file| convert_attachment(file, message)).collect());
        if user.id == self.identity.bot_id {
            let (agent, text) = split_label(&content);
            return ReferencedMessage {
                author: agent.map_or(Author::Orchestrator, Author::Agent),
                text: text.to_owned(),
                attachments,
            };
        }
        let author = match self.identity.agent_bots.get(&user.id) {
            Some(agent) => Author::Agent(agent.clone()),
            None if user.bot => Author::Bot(user.username.clone()),
            None => Author::User(self.convert_user(user, message.member.as_ref())),
        };
        // In a user's message, embeds are only link previews.
        let embeds = message.body.embeds.iter().filter(|_| user.bot).map(format_embed);
        let forwards =
            message.message_snapshots.iter().map(|snapshot| self.format_forwarded_message(&snapshot.message));
        ReferencedMessage {
            author,
            text: join_paragraphs([content].into_iter().chain(embeds).chain(forwards)),
            attachments,
        }
    }

    /// Formats a forwarded message as a block quote, so that its mentions and commands are not attributed to the
    /// sender.
    fn format_forwarded_message(&self, body: &MessageBody) -> String {
        let text =
            join_paragraphs([self.resolve_text(body).text].into_iter().chain(body.embeds.iter().map(format_embed)));
        let lines = ["Forwarded:"].into_iter().chain(text.split(['\n', '\r']));
        lines.map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
    }
}

fn join_paragraphs(paragraphs: impl Iterator<Item = String>) -> String {
    paragraphs.filter(|paragraph| !paragraph.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn format_embed(embed: &Embed) -> String {
    let fields = embed.fields.iter().map(|field| format!("{}: {}", field.name, field.value));
    let header_lines = [&embed.title, &embed.url, &embed.description].into_iter().flatten().cloned();
    header_lines.chain(fields).collect::<Vec<_>>().join("\n")
}

fn convert_attachment(file: &model::Attachment, message: &Message) -> Attachment {
    // Discord converts a long paste to `message.txt`, which may have no content type.
    let fallback_type = || file.filename.ends_with(".txt").then(|| "text/plain".to_owned());
    let declared_type =
        file.content_type.as_deref().and_then(|content_type| content_type.split(';').next()).map(str::to_owned);
    Attachment {
        id: file.id.clone(),
        name: file.filename.clone(),
        media_type: declared_type.or_else(fallback_type),
        size_bytes: file.size,
        source: files::format_attachment_source(file, message),
    }
}
