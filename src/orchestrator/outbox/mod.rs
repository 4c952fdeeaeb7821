//! Executes stored effects in order within each partition. Each effect is retried until it succeeds or fails
//! permanently.

mod error;
mod execute;
mod lookups;
mod retries;
mod send_message;

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    sync::{Arc, atomic::AtomicUsize},
};

use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use self::error::EffectError;
use super::{EngineHandle, Services, handle::CompletedEffect, supervisor::spawn_cancellable};
use crate::{
    domain::{
        ChatAddress, ChatEvent, Destination, Effect, Event, MessageId, OutboxPartition, ProjectId, TaskSource,
        ThreadEvent, ThreadId,
    },
    panic_safety::Mutex,
    secrets::Redactor,
    store::{Key, StoredEffect},
};

#[derive(Clone)]
pub(super) struct Outbox {
    engine: EngineHandle,
    services: Arc<Services>,
    partitions: Arc<Mutex<HashMap<PartitionId, Partition>>>,
    shutdown: CancellationToken,
}

type PartitionId = (OutboxPartition, PartitionOwner);

/// What a partition belongs to: the effect's thread or, for an effect without a thread, its target.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PartitionOwner {
    Thread(ThreadId),
    Address(ChatAddress),
    /// Free-text assignments have a separate queue, so that issue lookups on GitHub do not block them.
    Assignments {
        project: ProjectId,
        are_issues: bool,
    },
    Global,
}

impl PartitionOwner {
    /// Returns the owner's part of [`Key::last_message`].
    fn to_key(&self) -> String {
        match self {
            Self::Thread(thread) => thread.to_string(),
            Self::Address(address) => address.to_key(),
            Self::Assignments { .. } | Self::Global => String::new(),
        }
    }
}

struct Partition {
    queue: VecDeque<PendingEffect>,
    /// Set while the retries of the running effect noticeably delay the whole queue.
    delay_cause: Option<EffectError>,
}

struct PendingEffect {
    stored_effect: StoredEffect,
    /// A previous attempt may have succeeded without confirmation.
    may_be_delivered: bool,
    /// The number of the message's chunks that were delivered across all attempts.
    delivered_chunk_count: AtomicUsize,
}

impl PendingEffect {
    fn new(stored_effect: StoredEffect, may_be_delivered: bool) -> Self {
        PendingEffect { stored_effect, may_be_delivered, delivered_chunk_count: AtomicUsize::default() }
    }
}

/// The result of executing an effect.
#[derive(Default)]
struct EffectOutcome {
    event: Option<Event>,
    last_sent_message: Option<(Key<MessageId>, MessageId)>,
}

impl Outbox {
    pub fn new(engine: EngineHandle, services: Arc<Services>, shutdown: CancellationToken) -> Self {
        Outbox { engine, services, partitions: Arc::default(), shutdown }
    }

    pub fn get_redactor(&self) -> &Redactor {
        &self.services.redactor
    }

    /// Enqueues the `effects` left by a previous process. Any of them may have been partially executed.
    pub fn resume_effects(&self, effects: Vec<StoredEffect>) {
        effects.into_iter().for_each(|stored_effect| self.enqueue_effect(PendingEffect::new(stored_effect, true)));
    }

    pub fn enqueue_effects(&self, effects: Vec<StoredEffect>) {
        effects.into_iter().for_each(|stored_effect| self.enqueue_effect(PendingEffect::new(stored_effect, false)));
    }

    fn enqueue_effect(&self, mut pending: PendingEffect) {
        match &mut pending.stored_effect.effect {
            Effect::Post { message, .. } | Effect::Edit { message, .. } => self.get_redactor().redact_message(message),
            Effect::OpenThread { title, .. } | Effect::Rename { title, .. } => self.get_redactor().redact_text(title),
            _ => {}
        }
        let span = info_span!("outbox", thread = pending.stored_effect.thread.map(|thread| thread.0));
        match self.partitions.lock().entry(get_partition_id(&pending.stored_effect)) {
            Entry::Occupied(partition) => {
                let partition = partition.into_mut();
                if let (Some(cause), Effect::ResolveAssignment(_)) =
                    (&partition.delay_cause, &pending.stored_effect.effect)
                {
                    let (outbox, effect, cause) = (self.clone(), pending.stored_effect.effect.clone(), cause.clone());
                    spawn_cancellable(
                        async move { lookups::report_delay(&outbox, &effect, &cause).await },
                        &self.shutdown,
                    );
                }
                partition.queue.push_back(pending);
            }
            Entry::Vacant(partition) => {
                let drain_future = self.clone().drain_partition(partition.key().clone());
                partition.insert(Partition { queue: [pending].into(), delay_cause: None });
                spawn_cancellable(drain_future.instrument(span), &self.shutdown);
            }
        }
    }

    async fn drain_partition(self, partition: PartitionId) {
        while let Some((pending, superseded)) = self.dequeue_effect(&partition) {
            let effect = pending.stored_effect.id;
            let outcome =
                if superseded { EffectOutcome::default() } else { Box::pin(self.execute_with_retry(pending)).await };
            // The next effect waits for this commit, so at most one effect per partition is in flight at a crash.
            if self
                .engine
                .submit_request(
                    outcome.event,
                    Some(CompletedEffect { effect, last_sent_message: outcome.last_sent_message }),
                )
                .await
                .is_err()
            {
                return;
            }
        }
    }

    /// Returns the next effect, and whether a later edit of the same message supersedes it. Removes an empty partition.
    fn dequeue_effect(&self, partition: &PartitionId) -> Option<(PendingEffect, bool)> {
        let mut partitions = self.partitions.lock();
        let Partition { queue, delay_cause } = partitions.get_mut(partition)?;
        *delay_cause = None;
        let Some(next) = queue.pop_front() else {
            partitions.remove(partition);
            return None;
        };
        let get_edit_target = |pending: &PendingEffect| match &pending.stored_effect.effect {
            Effect::Edit { message_id, .. } => Some(message_id.clone()),
            _ => None,
        };
        let superseded = get_edit_target(&next)
            .is_some_and(|message_id| queue.iter().any(|other| get_edit_target(other) == Some(message_id.clone())));
        Some((next, superseded))
    }
}

fn get_partition_id(stored_effect: &StoredEffect) -> PartitionId {
    let owner = match (stored_effect.thread, &stored_effect.effect) {
        (_, Effect::ResolveAssignment(assignment)) => PartitionOwner::Assignments {
            project: assignment.project.clone(),
            are_issues: matches!(assignment.source, TaskSource::Issue(_)),
        },
        (Some(thread), _) => PartitionOwner::Thread(thread),
        (None, Effect::Post { destination: Destination::Address(address), .. }) => {
            PartitionOwner::Address(address.clone())
        }
        (None, _) => PartitionOwner::Global,
    };
    (stored_effect.effect.get_partition(), owner)
}

fn make_thread_event(stored_effect: &StoredEffect, event: ChatEvent) -> Option<Event> {
    Some(Event::InThread(stored_effect.thread?, ThreadEvent::Chat(event)))
}
