//! Converts chat messages to transcript entries: which content agents see, and the author it is attributed to.

use crate::domain::{
    Attachment, Author, IncomingMessage, MAX_ATTACHMENT_BYTES, Reply, Thread, TranscriptAuthor, TranscriptEntry,
    make_plain_span, truncate_line,
};
use crate::rules::{
    Context, context,
    policy::{access, routing},
};
use crate::text;

/// Long enough to identify the referenced message.
const MAX_QUOTE_CHARS: usize = 120;

pub fn record_message(message: &IncomingMessage, thread: &mut Thread, cx: &mut Context) {
    let is_first = thread.last_entry.0 == 0;
    // A message that an authorized user replies to is recorded in full if agents would not otherwise see it.
    let needs_own_entry =
        |referenced: &TranscriptEntry| is_first || matches!(referenced.author, TranscriptAuthor::Unverified(_));
    let mut entry = build_message_entry(message, cx);
    match build_referenced_entry(message, cx) {
        Some(referenced) if needs_own_entry(&referenced) => cx.record_entry(thread, referenced),
        Some(referenced) => {
            entry.text = format!("> {}\n\n{}", truncate_line(&referenced.text, MAX_QUOTE_CHARS), entry.text);
            // A user's attachments were already recorded with the referenced message.
            entry.attachments.extend(
                referenced.attachments.into_iter().filter(|_| !matches!(referenced.author, TranscriptAuthor::User(_))),
            );
        }
        None => {}
    }
    let is_pinned =
        is_first && message.origin.thread.is_none() && !routing::is_single_session_dm(&message.origin, cx.settings);
    cx.record_entry(thread, TranscriptEntry { pinned: is_pinned, ..entry });
}

/// Records a message from the history of an imported thread. Skips an unauthorized user's message unless it is the
/// root.
pub fn record_history_message(message: &IncomingMessage, is_root: bool, thread: &mut Thread, cx: &mut Context) {
    let entry = TranscriptEntry { pinned: is_root, ..build_message_entry(message, cx) };
    if is_root || !is_unauthorized_user(&message.author, &entry.author) {
        cx.record_entry(thread, entry);
    }
}

pub fn reject_oversized_attachments(message: &IncomingMessage, cx: &mut Context) {
    for file in message.attachments.iter().filter(|file| file.size_bytes > MAX_ATTACHMENT_BYTES) {
        let limit_text =
            format!(" is over the {} MiB limit, so the agents will not get it.", MAX_ATTACHMENT_BYTES >> 20);
        cx.send_reply(
            &context::build_reply_to(message),
            Reply::from_error(text![make_plain_span(&file.name), limit_text, " Send a smaller part of it."]),
        );
    }
}

pub fn build_message_entry(message: &IncomingMessage, cx: &Context) -> TranscriptEntry {
    let entry = build_entry(&message.author, &message.text, &message.attachments, message, cx);
    TranscriptEntry { message_id: Some(message.id.clone()), ..entry }
}

/// Returns the entries that accompany a request's text: the referenced message and the attachments.
pub fn build_context_entries(message: &IncomingMessage, cx: &mut Context) -> Vec<TranscriptEntry> {
    reject_oversized_attachments(message, cx);
    let attachment_entry = Some(TranscriptEntry { text: String::new(), ..build_message_entry(message, cx) })
        .filter(|entry| !entry.attachments.is_empty());
    build_referenced_entry(message, cx).into_iter().chain(attachment_entry).collect()
}

fn build_referenced_entry(message: &IncomingMessage, cx: &Context) -> Option<TranscriptEntry> {
    let referenced = message.reply_to.as_ref()?;
    Some(build_entry(&referenced.author, &referenced.text, &referenced.attachments, message, cx))
}

/// Omits oversized attachments, and all attachments from unauthorized users.
fn build_entry(
    author: &Author,
    text: &str,
    attachments: &[Attachment],
    message: &IncomingMessage,
    cx: &Context,
) -> TranscriptEntry {
    let transcript_author = resolve_transcript_author(author, message, cx);
    let allowed_attachments = attachments
        .iter()
        .filter(|file| file.size_bytes <= MAX_ATTACHMENT_BYTES && !is_unauthorized_user(author, &transcript_author));
    TranscriptEntry {
        attachments: allowed_attachments.cloned().collect(),
        ..TranscriptEntry::new(transcript_author, text)
    }
}

fn is_unauthorized_user(author: &Author, transcript_author: &TranscriptAuthor) -> bool {
    matches!((author, transcript_author), (Author::User(_), TranscriptAuthor::Unverified(_)))
}

fn resolve_transcript_author(author: &Author, message: &IncomingMessage, cx: &Context) -> TranscriptAuthor {
    match author {
        Author::User(user)
            if access::is_user_allowed(user, &message.origin.workspace, cx.global_state, cx.settings) =>
        {
            TranscriptAuthor::User(user.name.clone())
        }
        Author::User(user) => TranscriptAuthor::Unverified(user.name.clone()),
        Author::Bot(name) => TranscriptAuthor::Unverified(format!("the bot {name}")),
        Author::Agent(agent) => TranscriptAuthor::Agent(agent.clone()),
        Author::Orchestrator => TranscriptAuthor::Orchestrator,
    }
}
