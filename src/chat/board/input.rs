//! User input on the board: messages, commands and button clicks.

use serde::Deserialize;

use super::{Board, BoardError, Result, build_chat_context, to_message_id};
use crate::{
    domain::{
        Attachment, Author, ButtonClick, ButtonId, IncomingMessage, LeadingMention, Reply, User, UserId, truncate_line,
    },
    rules::parse,
    store::{BoardId, BoardMessage, BoardMessageContent},
};

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 10;
const MAX_KEY_BYTES: usize = 64;

/// A message that the user has submitted and that is not yet stored.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MessageDraft {
    /// The id of the thread's root message, or `None` for #general.
    pub thread: Option<BoardId>,
    pub text: String,
    pub files: Vec<Upload>,
    /// Idempotency key: drafts with the same key are posted once.
    pub key: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Upload {
    id: String,
    name: String,
    media_type: Option<String>,
}

/// Returns the board's only user. It has `owner` set, because anyone who has the token can read the state directory.
pub(super) fn build_local_user() -> User {
    let name = std::env::var("USER").ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "owner".to_owned());
    User { id: UserId::new("owner"), name, roles: Vec::new(), is_owner: true }
}

pub(super) fn generate_random_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(20).collect()
}

pub(super) fn to_incoming_message(message: BoardMessage) -> IncomingMessage {
    IncomingMessage {
        id: to_message_id(message.id),
        origin: build_chat_context(message.thread),
        author: message.content.author,
        sent_at: message.created_at,
        text: message.content.text.to_plain(|_| "its thread".to_owned()),
        // The board has no other user to address, so only `mute` stops agents from responding in a thread.
        mentions_bot: false,
        mentioned_user: None,
        leading_mention: LeadingMention::None,
        reply_to: None,
        attachments: message.content.files,
    }
}

impl Board {
    /// Posts `draft` as the local user. Returns after the engine has processed the message.
    pub async fn post_user_message(&self, draft: MessageDraft) -> Result<BoardId> {
        validate_draft(&draft)?;
        if let Some(root) = draft.thread {
            let root = self.messages.load_message(root).await?.filter(|root| root.thread.is_none());
            root.ok_or(BoardError::NotFound("The board has no such thread."))?;
        }
        let mut files = Vec::new();
        for Upload { id, name, media_type } in draft.files {
            let name = truncate_line(name.rsplit(['/', '\\']).next().unwrap_or_default(), 200);
            files.push(Attachment {
                size_bytes: self.files.get_file_size(&id).await?,
                id,
                name,
                media_type,
                source: String::new(),
            });
        }
        let content = BoardMessageContent {
            author: Author::User(self.user.clone()),
            text: draft.text.trim().replace("\r\n", "\n").into(),
            reply_to: None,
            buttons: Vec::new(),
            files,
            reaction: None,
            thread_title: None,
        };
        // The prefix prevents collisions between client keys and outbox keys. It is stored, so it cannot change.
        let key = format!("person {}", draft.key.unwrap_or_else(generate_random_id));
        let id = self.insert_message(&key, draft.thread, &content).await?;
        self.submit_pending_messages().await?;
        Ok(id)
    }

    /// Executes a command line such as `assign 142` in the context of `thread`, or of #general for `None`.
    pub async fn execute_command(&self, thread: Option<BoardId>, line: &str) -> Reply {
        match parse::parse_command_line(line) {
            Ok(invocation) => {
                self.engine.run_command(invocation, self.user.clone(), None, Some(build_chat_context(thread))).await
            }
            Err(parse_error) => Reply::from_error(parse_error),
        }
    }

    pub async fn click_button(&self, button: ButtonId) -> Reply {
        self.engine
            .submit_click(ButtonClick { button, user: self.user.clone(), origin: build_chat_context(None) })
            .await
    }

    /// Submits stored messages that the engine has not yet received. Messages are stored first, so a crash before
    /// submission only delays them until the next start.
    pub async fn submit_pending_messages(&self) -> Result<()> {
        let _guard = self.submit_lock.lock().await;
        for message in self.messages.list_unprocessed_messages().await? {
            let id = message.id;
            self.engine.submit_message(to_incoming_message(message)).await?;
            self.messages.mark_message_processed(id).await?;
        }
        Ok(())
    }
}

fn validate_draft(draft: &MessageDraft) -> Result<()> {
    if draft.text.len() > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 10;
        Err(BoardError::TooLarge(format!("That message is over {limit} KiB. Attach it as a file instead.")))
    } else if draft.files.len() > MAX_FILES {
        Err(BoardError::TooLarge(format!("A message can have at most {MAX_FILES} files. Split it in two.")))
    } else if draft.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        Err(BoardError::Invalid(format!("`key` must be 1 to {MAX_KEY_BYTES} bytes long.")))
    } else if draft.text.trim().is_empty() && draft.files.is_empty() {
        Err(BoardError::Invalid("Write something, or attach a file.".to_owned()))
    } else {
        Ok(())
    }
}
