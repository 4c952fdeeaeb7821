//! The reply to `diff`.

use super::json::DiffJson;
use crate::domain::{File, Reply, ReplyTo, make_code_block};
use crate::text;

/// A longer patch is sent as a file.
const MAX_INLINE_DIFF_BYTES: usize = 1500;

/// Returns true if the reply is for the CLI, whose output may be piped to `git apply`.
pub fn should_include_binary_files(reply_to: &ReplyTo) -> bool {
    reply_to.origin.is_none()
}

/// `label` is the task's label, such as `#142`. The CLI receives `patch` as data, so that it can print it unchanged.
pub fn build_diff_reply(label: &str, patch: String, reply_to: &ReplyTo) -> Reply {
    let heading =
        if patch.is_empty() { format!("{label} has changed nothing yet.") } else { format!("Changes in {label}:") };
    if reply_to.origin.is_none() {
        Reply::ok(heading).with_data(DiffJson { patch })
    } else if patch.len() <= MAX_INLINE_DIFF_BYTES {
        Reply::ok(text![heading, (!patch.is_empty()).then(|| make_code_block("diff", patch))])
    } else {
        let mut reply = Reply::ok(heading);
        let name = format!("{}.diff", label.trim_start_matches('#'));
        reply.message.file = Some(File { name, content: patch.into_bytes() });
        reply
    }
}
