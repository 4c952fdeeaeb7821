//! Processes Socket Mode envelopes. Each runs in a separate task, so a slow one delays only its own channel.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use tokio::{sync::oneshot, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use super::{
    Slack,
    backfill::Backfill,
    cursor::Cursor,
    interactions,
    model::{Frame, Message},
    socket::Ack,
};
use crate::{
    domain::{Channel, ChannelId},
    orchestrator::{WorkspaceHandle, run_until_cancelled},
    panic_safety::Mutex,
};

/// How long a live message waits for the backfill of its channel and thread.
const BACKFILL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Ingestor {
    slack: Arc<Slack>,
    handle: WorkspaceHandle,
    cursor: Arc<Cursor>,
    state: Arc<Mutex<State>>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Per channel, a receiver that closes when the channel's latest message has been enqueued in the engine.
    last_enqueued: HashMap<ChannelId, oneshot::Receiver<()>>,
    backfill: Option<Arc<Backfill>>,
}

impl Ingestor {
    pub fn new(slack: Arc<Slack>, handle: WorkspaceHandle, cursor: Arc<Cursor>) -> Self {
        let (tasks, shutdown) = (TaskTracker::new(), CancellationToken::new());
        Ingestor { slack, handle, cursor, state: Arc::default(), tasks, shutdown }
    }

    pub fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(run_until_cancelled(task, &self.shutdown));
    }

    pub async fn stop_tasks(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Starts a backfill of missed messages, and cancels any backfill that is still running.
    pub fn start_backfill(&self) {
        let backfill = Arc::new(Backfill::new(self.slack.clone(), self.handle.clone(), self.cursor.clone()));
        let (ingestor, watermark) = (self.clone(), self.cursor.get_watermark());
        self.cursor.add_pending(watermark);
        if let Some(previous_backfill) = self.state.lock().backfill.replace(backfill.clone()) {
            previous_backfill.superseded.cancel();
        }
        self.spawn_task(async move {
            backfill.superseded.run_until_cancelled(backfill.backfill_all_channels()).await;
            ingestor.state.lock().backfill.take_if(|current| Arc::ptr_eq(current, &backfill));
            ingestor.cursor.remove_pending(watermark);
        });
    }

    pub async fn handle_envelope(&self, mut frame: Frame, ack: Ack) {
        match frame.kind.as_str() {
            "events_api" => {
                self.handle_event(frame.payload.get_mut("event").map(Value::take).unwrap_or_default(), ack).await
            }
            "slash_commands" => self.spawn_task(interactions::handle_slash_command(
                self.slack.clone(),
                self.handle.clone(),
                frame.payload,
                ack,
            )),
            "interactive" => {
                self.spawn_task(interactions::handle_click(self.slack.clone(), self.handle.clone(), frame.payload, ack))
            }
            _ => ack.send(),
        }
    }

    async fn handle_event(&self, event: Value, ack: Ack) {
        match event["type"].as_str().unwrap_or_default() {
            // Edits are skipped: one that adds a mention is also delivered as `app_mention`.
            "message" | "app_mention" if event["edited"].is_null() => match Message::deserialize(event) {
                Ok(message) => {
                    self.report_channel_update(&message).await;
                    return self.handle_message(message, ack);
                }
                Err(_) => warn!("cannot parse a Slack message event"),
            },
            // These events may concern another token. If the bot token is affected, `auth.test` fails and stops the
            // workspace.
            "tokens_revoked" | "app_uninstalled" => {
                let slack = self.slack.clone();
                self.spawn_task(async move { drop(slack.bot.call_method::<IgnoredAny>("auth.test", &[]).await) });
            }
            _ => {}
        }
        ack.send();
    }

    /// A channel that is not cached has not been used since the last connection reported all channels.
    async fn report_channel_update(&self, message: &Message) {
        let update_channel = |channel: &mut Channel| message.apply_channel_update(channel).then(|| channel.clone());
        let updated_channel = self.slack.cache.lock_channels().get_mut(&message.channel).and_then(update_channel);
        if let Some(channel) = updated_channel {
            self.handle.report_channels(vec![channel]).await;
        }
    }

    fn handle_message(&self, message: Message, ack: Ack) {
        if !self.slack.should_ingest(&message) {
            self.cursor.record_message_time(message.get_sent_time());
            return ack.send();
        }
        let (enqueued_sender, enqueued_receiver) = oneshot::channel();
        let mut state = self.state.lock();
        let (previous_enqueued, backfill) =
            (state.last_enqueued.insert(message.channel.clone(), enqueued_receiver), state.backfill.clone());
        self.cursor.add_pending(message.get_sent_time());
        let ingestor = self.clone();
        self.spawn_task(async move {
            if let Some(backfill) = backfill {
                let _ = timeout(BACKFILL_TIMEOUT, Box::pin(backfill.backfill_before_message(&message))).await;
            }
            let settings = ingestor.handle.get_settings();
            let Ok(incoming) = ingestor.slack.convert_new_message(&message, &message.channel, &settings).await else {
                return;
            };
            if let Some(previous_enqueued) = previous_enqueued {
                let _ = previous_enqueued.await;
            }
            let Ok(commit) = ingestor.handle.enqueue_message(incoming).await else { return };
            drop(enqueued_sender);
            if commit.await.is_ok() {
                ack.send();
                ingestor.cursor.remove_pending(message.get_sent_time());
            }
        });
    }
}
