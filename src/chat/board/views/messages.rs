//! Views of messages, built from the board's own chat or from the transcript of a thread in another workspace.

use serde::Serialize;

use crate::{
    chat::board::{Board, Result, find_root_id, format_route, parse_board_id},
    domain::{Attachment, Author, Button, ButtonStyle, Reaction, Seq, Thread, Time, TranscriptAuthor, TranscriptEntry},
    store::{BoardId, BoardMessage},
};

const PAGE_SIZE: u32 = 50;

#[derive(Default, Serialize)]
pub struct MessagePage {
    /// The pinned transcript entries that started the thread. Set only on the oldest page.
    pinned_messages: Vec<MessageView>,
    /// In chronological order.
    messages: Vec<MessageView>,
    has_earlier: bool,
}

#[derive(Default, Serialize)]
pub struct MessageView {
    id: i64,
    thread: Option<BoardId>,
    at: Time,
    author: String,
    author_kind: AuthorKind,
    html: String,
    reply_to: Option<BoardId>,
    buttons: Vec<ButtonView>,
    files: Vec<FileView>,
    reaction: Option<Reaction>,
    /// The route of the thread that has this message as its root.
    thread_route: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "snake_case")]
enum AuthorKind {
    User,
    Agent,
    Orchestrator,
    #[default]
    Unverified,
}

#[derive(Serialize)]
pub struct ButtonView {
    id: String,
    label: String,
    style: ButtonStyle,
}

#[derive(Serialize)]
struct FileView {
    /// `None` for an attachment in another workspace, which the board cannot serve.
    id: Option<String>,
    name: String,
    bytes: u64,
}

impl Board {
    pub(in crate::chat::board) fn build_message_view(&self, message: BoardMessage) -> MessageView {
        let BoardMessage { id, thread, created_at: at, content } = message;
        let (author, author_kind) = describe_author(match content.author {
            Author::User(user) => TranscriptAuthor::User(user.name),
            Author::Agent(agent) => TranscriptAuthor::Agent(agent),
            Author::Bot(name) => TranscriptAuthor::Unverified(name),
            Author::Orchestrator => TranscriptAuthor::Orchestrator,
        });
        MessageView {
            id: id.0,
            thread,
            at,
            author,
            author_kind,
            html: self.render_redacted_html(content.text),
            reply_to: content.reply_to.as_ref().and_then(parse_board_id),
            buttons: self.build_button_views(&content.buttons),
            files: build_file_views(content.files, true),
            reaction: content.reaction,
            thread_route: content.thread_title.map(|_| format_route(Some(id))),
        }
    }

    pub(super) fn build_button_views(&self, buttons: &[Button]) -> Vec<ButtonView> {
        let to_view = |button: &Button| ButtonView {
            id: button.id.to_string(),
            label: self.redact_text(&button.label),
            style: button.style,
        };
        buttons.iter().map(to_view).collect()
    }

    fn build_entry_view(&self, seq: Seq, at: Time, entry: TranscriptEntry, is_on_board: bool) -> MessageView {
        let (author, author_kind) = describe_author(entry.author);
        let (html, files) =
            (self.render_redacted_html(entry.text.into()), build_file_views(entry.attachments, is_on_board));
        MessageView {
            id: seq.0.into(),
            at,
            author: self.redact_text(author),
            author_kind,
            html,
            files,
            ..MessageView::default()
        }
    }

    /// Returns the last `PAGE_SIZE` messages with an id below `before` in `thread`, or in #general for `None`.
    pub(in crate::chat::board) async fn load_message_page(
        &self,
        thread: Option<&Thread>,
        before: Option<i64>,
    ) -> Result<MessagePage> {
        let before = before.unwrap_or(i64::MAX);
        let root = thread.and_then(|thread| find_root_id(thread.address.as_ref()?));
        // Fetch one extra message to determine `has_earlier`.
        let mut messages: Vec<_> = match thread.filter(|_| root.is_none()) {
            Some(external_thread) => {
                let entries = self.reader.list_unpinned_entries(external_thread.id, before, PAGE_SIZE + 1).await?;
                entries.into_iter().map(|(seq, at, entry)| self.build_entry_view(seq, at, entry, false)).collect()
            }
            None => {
                let messages = self.messages.list_messages(root, BoardId(before), PAGE_SIZE + 1).await?;
                messages.into_iter().map(|message| self.build_message_view(message)).collect()
            }
        };
        if messages.len() > PAGE_SIZE as usize {
            messages.remove(0);
            return Ok(MessagePage { messages, has_earlier: true, ..MessagePage::default() });
        }
        let mut pinned_messages = Vec::new();
        if let Some(thread) = thread {
            let pinned_entries = self.reader.list_pinned_entries(thread).await?;
            pinned_messages.extend(
                pinned_entries
                    .into_iter()
                    .map(|(seq, entry)| self.build_entry_view(seq, thread.opened_at, entry, root.is_some())),
            );
        }
        Ok(MessagePage { pinned_messages, messages, has_earlier: false })
    }
}

/// Returns the display name and the kind of `author`.
fn describe_author(author: TranscriptAuthor) -> (String, AuthorKind) {
    match author {
        TranscriptAuthor::User(name) => (name, AuthorKind::User),
        TranscriptAuthor::Agent(agent) => (agent.0, AuthorKind::Agent),
        TranscriptAuthor::Orchestrator => ("threadcrew".to_owned(), AuthorKind::Orchestrator),
        TranscriptAuthor::Unverified(source) => (source, AuthorKind::Unverified),
    }
}

fn build_file_views(files: Vec<Attachment>, is_on_board: bool) -> Vec<FileView> {
    files
        .into_iter()
        .map(|file| FileView { id: is_on_board.then_some(file.id), name: file.name, bytes: file.size_bytes })
        .collect()
}
