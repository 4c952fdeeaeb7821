//! Tracks the callers in this process that are awaiting a private reply.

use std::{
    collections::HashMap,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use tokio::sync::mpsc;

use super::Stopped;
use crate::{
    domain::{CallerId, Reply, ReplyStatus},
    panic_safety::Mutex,
};

/// After this timeout, the caller gets a pending reply, and the result is posted in the channel where the command was
/// invoked, if there is one.
const REPLY_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Default)]
pub(super) struct PendingReplies(Arc<Mutex<HashMap<CallerId, mpsc::UnboundedSender<ReplyMessage>>>>);

pub(super) enum ReplyMessage {
    Reply(Box<Reply>),
    /// Sets the number of replies to await. The default is 1.
    ExpectReplies(usize),
}

pub(super) struct Caller {
    pub id: CallerId,
    receiver: mpsc::UnboundedReceiver<ReplyMessage>,
    pending_replies: PendingReplies,
}

impl PendingReplies {
    fn lock_senders(&self) -> MutexGuard<'_, HashMap<CallerId, mpsc::UnboundedSender<ReplyMessage>>> {
        self.0.lock()
    }

    pub fn register_caller(&self) -> Caller {
        // The id is random, so that an id stored by a previous process does not match a different caller.
        let id = CallerId(fastrand::u64(..1 << 52));
        let (sender, receiver) = mpsc::unbounded_channel();
        self.lock_senders().insert(id, sender);
        Caller { id, receiver, pending_replies: self.clone() }
    }

    /// Sends `message` to `caller`. Returns false if `caller` is no longer waiting.
    pub fn send_to_caller(&self, caller: CallerId, message: ReplyMessage) -> bool {
        self.lock_senders().get(&caller).is_some_and(|sender| sender.send(message).is_ok())
    }
}

impl Caller {
    /// Awaits all replies to the request and merges them into one. A pending reply ends the wait, because it is not a
    /// result and the remaining results are delayed too.
    pub async fn wait_for_reply(mut self, submit_result: Result<(), Stopped>) -> Reply {
        if submit_result.is_err() {
            return Reply::from_error("threadcrew is stopping, so the request was not run. Retry after it restarts.");
        }
        let (mut replies, mut expected_count) = (Vec::new(), 1);
        let deadline = tokio::time::Instant::now() + REPLY_TIMEOUT;
        while replies.len() < expected_count {
            match tokio::time::timeout_at(deadline, self.receiver.recv()).await {
                Ok(Some(ReplyMessage::Reply(reply))) if reply.status == ReplyStatus::Pending => {
                    replies.push(*reply);
                    break;
                }
                Ok(Some(ReplyMessage::Reply(reply))) => replies.push(*reply),
                Ok(Some(ReplyMessage::ExpectReplies(count))) => expected_count = count,
                Ok(None) | Err(_) => {
                    replies.push(Reply::pending(format!(
                        "No result after {} s. The request is still queued, so do not repeat it.",
                        REPLY_TIMEOUT.as_secs()
                    )));
                    break;
                }
            }
        }
        Reply::from_replies(replies)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.pending_replies.lock_senders().remove(&self.id);
    }
}
