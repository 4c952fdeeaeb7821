//! Builds a turn's prompt from the transcript entries that the session has not received, and their attachments.

use super::{JobContext, make_start_error};
use crate::{
    domain::{Attachment, File, Seq, TurnError, TurnSpec},
    orchestrator::attachments,
    ports::{Image, Prompt, WorkingDirectory},
    prompt::{self, Message, Templates},
    rules::{self, AttachmentFormat},
};

/// Must be well above `MAX_QUEUED_MESSAGES`.
const MAX_ENTRIES: u32 = 500;
const MAX_FILES: usize = 10;

pub(super) async fn build_prompt(
    context: &JobContext,
    templates: &Templates<'_>,
    working_directory: &WorkingDirectory,
    is_new_session: bool,
) -> Result<Prompt, TurnError> {
    let spec = templates.spec;
    let after = if is_new_session { Seq(0) } else { spec.watermark };
    let entries = context.engine.store.load_transcript(context.thread, after, spec.last_prompt_seq, MAX_ENTRIES).await;
    let entries = entries.map_err(|error| TurnError::Retryable(format!("could not load its transcript: {error}")))?;
    let entries = prompt::select_entries(entries, spec, is_new_session);

    let mut files_to_skip =
        entries.iter().map(|entry| entry.attachments.len()).sum::<usize>().saturating_sub(MAX_FILES);
    let (mut messages, mut images) = (Vec::new(), Vec::new());
    for entry in &entries {
        if !entry.text.is_empty() || entry.attachments.is_empty() {
            messages.push(Message::new(entry, templates.agent));
        }
        for attachment in &entry.attachments {
            let text = match files_to_skip.checked_sub(1) {
                Some(remaining_count) => {
                    files_to_skip = remaining_count;
                    format!("(left out: only the latest {MAX_FILES} files are passed on)")
                }
                None => embed_attachment(context, spec, working_directory, attachment, &mut images)
                    .await
                    .unwrap_or_else(|reason| format!("(unavailable: {reason})")),
            };
            let from = Message::new(entry, templates.agent).from;
            messages.push(Message::from_parts("file", &format!("{from}: {}", attachment.name), None, &text));
        }
    }
    let text = templates.render_turn_prompt(is_new_session, &messages).map_err(make_start_error)?;
    Ok(Prompt { text, images })
}

/// Returns the text that represents `attachment` in the prompt: an image reference, its content or its path.
async fn embed_attachment(
    context: &JobContext,
    spec: &TurnSpec,
    working_directory: &WorkingDirectory,
    attachment: &Attachment,
    images: &mut Vec<Image>,
) -> Result<String, String> {
    let workspace = spec.address.as_ref().map(|address| address.workspace.clone()).unwrap_or_default();
    let content = attachments::fetch_attachment(&context.services, &workspace, attachment)
        .await
        .map_err(|error| error.to_string())?;
    match rules::select_attachment_format(attachment, &content) {
        AttachmentFormat::Image { media_type } => {
            images.push(Image { media_type: media_type.to_owned(), bytes: content });
            Ok(format!("(image {} of this prompt)", images.len()))
        }
        AttachmentFormat::Text(text) => Ok(text.to_owned()),
        AttachmentFormat::File => {
            let file = File { name: format!("{}-{}", attachment.id, attachment.name), content };
            let path = context.services.checkouts.write_attachment(working_directory, file).await;
            Ok(format!("(saved at {})", path.map_err(|error| error.message)?.display()))
        }
    }
}
