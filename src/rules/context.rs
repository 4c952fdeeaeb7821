//! The inputs that a rule can read besides its thread, and the methods that append to the [`Decision`].

use crate::domain::{
    ChatThreadStatus, Decision, Destination, Effect, Event, GlobalState, IncomingMessage, MessageKind, OutgoingMessage,
    Project, QueryResults, Reply, ReplyStatus, ReplyTo, RichText, Settings, Signal, Span, Thread, ThreadEvent,
    ThreadId, Time, TranscriptAuthor, TranscriptEntry,
};

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub global_state: &'a mut GlobalState,
    pub query_results: &'a QueryResults,
    pub now: Time,
    pub decision: Decision,
}

impl<'a> Context<'a> {
    /// Returns the thread's project, or `None` if it is no longer configured.
    pub fn find_project(&self, thread: &Thread) -> Option<&'a Project> {
        self.settings.find_project(thread.project.as_str())
    }

    pub fn create_thread(&mut self) -> Thread {
        self.global_state.last_thread.0 += 1;
        Thread { id: self.global_state.last_thread, opened_at: self.now, active_at: self.now, ..Thread::default() }
    }

    pub fn push_effect(&mut self, effect: Effect) {
        self.decision.effects.push(effect);
    }

    pub fn push_signal(&mut self, signal: Signal) {
        self.decision.signals.push(signal);
    }

    /// Enqueues `event` for another thread. It is handled in the same transaction.
    pub fn send_thread_event(&mut self, thread_id: ThreadId, event: ThreadEvent) {
        self.decision.follow_up_events.push(Event::InThread(thread_id, event));
    }

    /// Appends `entry` to the transcript, from which prompts are built, and downloads its attachments.
    pub fn record_entry(&mut self, thread: &mut Thread, entry: TranscriptEntry) {
        // Skip downloads while the thread has no owner, since no agent is involved yet. Missing attachments are fetched
        // when a prompt is built.
        for attachment in entry.attachments.iter().filter(|_| thread.owner.is_some()).cloned() {
            self.push_effect(Effect::Download { workspace: thread.workspace.clone(), attachment });
        }
        thread.last_entry = thread.get_next_seq();
        self.decision.entries.insert(thread.last_entry, entry);
    }

    /// Posts a message in the thread. Does nothing if the thread has no chat address or has been deleted.
    pub fn post_message(&mut self, thread: &Thread, message: OutgoingMessage, kind: MessageKind) {
        if let Some(address) = thread.address.clone().filter(|_| thread.chat_status != ChatThreadStatus::Deleted) {
            self.push_effect(Effect::Post { destination: Destination::Address(address), message, kind });
        }
    }

    /// Posts `text` in the thread. It is not recorded in the transcript, so agents do not see it.
    pub fn post_notice(&mut self, thread: &Thread, text: impl Into<RichText>) {
        self.post_message(thread, OutgoingMessage::new(text), MessageKind::Thread);
    }

    /// Posts `text` in the thread and records it in the transcript for agents.
    pub fn post_and_record_notice(&mut self, thread: &mut Thread, text: impl Into<RichText>) {
        let text = text.into();
        self.record_entry(
            thread,
            TranscriptEntry::new(TranscriptAuthor::Orchestrator, text.to_plain(|_| "its thread".to_owned())),
        );
        self.post_notice(thread, text);
    }

    /// Sends `reply` to the waiting caller, else to the chat. With neither, a rejection becomes a warning.
    pub fn send_reply(&mut self, reply_to: &ReplyTo, reply: Reply) {
        if reply_to.caller.is_some() {
            self.push_signal(Signal::Reply(reply_to.clone(), Box::new(reply)));
        } else if let Some(chat_context) = &reply_to.origin {
            let message = OutgoingMessage { reply_to: reply_to.message_id.clone(), ..reply.message };
            self.push_effect(Effect::Post {
                destination: Destination::Address(chat_context.to_address()),
                message,
                kind: MessageKind::Reply,
            });
        } else if reply.status == ReplyStatus::Error {
            self.decision.follow_up_events.push(Event::Warning(reply.message.text.to_plain(|_| String::new())));
        }
    }

    /// Signals that workers will send `reply_count` replies later, and returns the `ReplyTo` for those replies.
    pub fn defer_reply(&mut self, reply_to: &ReplyTo, reply_count: usize) -> ReplyTo {
        if let Some(caller) = reply_to.caller {
            self.push_signal(Signal::ExpectReplies(caller, reply_count));
        }
        ReplyTo { is_deferred: reply_to.caller.is_some(), ..reply_to.clone() }
    }

    /// Mentions the thread's requester, else the users in `notify`, else the first of `allowed_users`, else the
    /// workspace owner.
    pub fn mention_requester(&self, thread: &Thread) -> RichText {
        if let Some(requester) = &thread.requester {
            return Span::Mention { user: requester.id.clone(), name: requester.name.clone() }.into();
        }
        let workspace = self.settings.get_workspace(&thread.workspace);
        let user_ids = match workspace.notify.as_slice() {
            [] => workspace.allowed_users.get(..1).unwrap_or_default(),
            notify => notify,
        };
        user_ids
            .iter()
            .map(|user| RichText::from(Span::Mention { user: user.clone(), name: user.to_string() }))
            .reduce(|mentions, mention| mentions.with_suffix(" ").with_suffix(mention))
            .unwrap_or_else(|| Span::OwnerMention.into())
    }
}

pub fn build_reply_to(message: &IncomingMessage) -> ReplyTo {
    ReplyTo { origin: Some(message.origin.clone()), message_id: Some(message.id.clone()), ..ReplyTo::default() }
}
