//! Decisions that depend on an intermediate result of a job, so the job's spec cannot contain them.

use crate::domain::{
    Access, Attachment, Checkout, CheckoutUsage, CommandRun, CommitSummary, Seq, SessionOrigin, TurnSpec,
};

const MAX_INLINE_TEXT_BYTES: usize = 50_000;
/// Fits the lowest image size limit among model providers after base64 encoding.
const MAX_INLINE_IMAGE_BYTES: usize = 3_700_000;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// How a commit is validated before the project's check runs on it.
pub enum CommitValidation {
    Skip,
    Run,
    Fail(CommandRun),
}

/// `restore_notice` is set if the checkout had been deleted and was restored for this check. `oversized_notice` is
/// set if files were left out of the commit for their size.
pub fn select_commit_validation(
    checkout: &Checkout,
    restore_notice: Option<&str>,
    oversized_notice: Option<&str>,
) -> CommitValidation {
    match restore_notice {
        // A pull request under review contains no changes by an agent.
        _ if checkout.source_pull_request.is_some() => CommitValidation::Skip,
        // Some of the submitted changes may be lost.
        Some(notice) => CommitValidation::Fail(CommandRun::from_failure("git status", notice)),
        None if let Some(notice) = oversized_notice => {
            let advice =
                "Delete any that are still in the checkout, or ask a person if the work needs them. Then submit again.";
            CommitValidation::Fail(CommandRun::from_failure("git status", &format!("{notice}\n{advice}")))
        }
        None => CommitValidation::Run,
    }
}

/// Returns true if the project's check runs on a commit that passed validation.
pub fn should_run_check(commit_summary: &CommitSummary) -> bool {
    commit_summary.files > 0
}

/// Selects the files of a turn in a task. An agent whose changes are discarded never gets write access to the checkout.
pub fn select_checkout_usage(spec: &TurnSpec) -> CheckoutUsage {
    match spec.prompt_context.task.as_ref().and_then(|task| task.submission.as_ref()) {
        _ if spec.access == Access::ReadOnly => CheckoutUsage::Read,
        _ if !spec.discard_changes => CheckoutUsage::Build,
        Some(submission) => CheckoutUsage::ReviewCommit(submission.commit.clone()),
        None => CheckoutUsage::ReviewWorkingTree,
    }
}

/// Returns true if the session has received no transcript entry, so its prompt must include the thread's history.
pub fn is_new_session(spec: &TurnSpec, session_origin: SessionOrigin) -> bool {
    session_origin != SessionOrigin::Resumed || spec.watermark == Seq(0)
}

/// Returns true if the rules need [`JobEvent::Started`](crate::domain::JobEvent::Started). Omitting it saves a commit.
pub fn should_report_turn_start(spec: &TurnSpec, session_origin: SessionOrigin) -> bool {
    spec.report_start || session_origin != SessionOrigin::Resumed
}

/// How a prompt includes an attachment.
pub enum AttachmentFormat<'a> {
    Image {
        media_type: &'a str,
    },
    Text(&'a str),
    /// The content is written to a file, and the prompt includes its path.
    File,
}

pub fn select_attachment_format<'a>(attachment: &'a Attachment, content: &'a [u8]) -> AttachmentFormat<'a> {
    if let Some(media_type) = attachment.media_type.as_deref()
        && IMAGE_TYPES.contains(&media_type)
        && content.len() <= MAX_INLINE_IMAGE_BYTES
    {
        AttachmentFormat::Image { media_type }
    } else if content.len() <= MAX_INLINE_TEXT_BYTES
        && let Ok(text) = str::from_utf8(content)
    {
        AttachmentFormat::Text(text)
    } else {
        AttachmentFormat::File
    }
}
