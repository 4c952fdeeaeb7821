//! A fake of Slack's Web API and Socket Mode on loopback, which validates requests as strictly as Slack does.
//!
//! The app has the scopes in the manifest. In addition to the fixtures common to all platforms, there are the channel
//! `lobby`, which no bot has joined, and `alerts`, an app without a user id. qa's dedicated bot is not in `secret`.

mod adapter;
mod api;
mod block_kit;
mod composer;
mod controls;
mod history;
mod limits;
mod posting;
mod rendering;
mod snapshot;
mod socket;
mod state;
mod team;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub use adapter::create_adapter;
use async_trait::async_trait;
use axum::{
    Router,
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::{Value, json};
pub use state::MethodFault;
use state::SlackState;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{
    observable::Observable,
    platform::{ChatAddress, Fault, Platform, PlatformRecord, UserMessage},
};

#[derive(Clone)]
struct SharedState(Arc<Mutex<SlackState>>);

impl SharedState {
    fn lock_state(&self) -> MutexGuard<'_, SlackState> {
        self.0.lock().unwrap()
    }
}

pub struct FakeSlack {
    shared_state: SharedState,
    record: Observable<PlatformRecord>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl FakeSlack {
    pub async fn start() -> FakeSlack {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let record = Observable::<PlatformRecord>::default();
        let shared_state =
            SharedState(Arc::new(Mutex::new(SlackState::new(listener.local_addr().unwrap(), record.clone()))));
        let routes = Router::new()
            .route("/api/{method}", post(api::handle_api_request))
            .route("/link/{ticket}", get(socket::handle_upgrade))
            .route("/respond/{id}", post(api::handle_response_url))
            .route("/upload/{id}", post(api::handle_upload))
            .route("/files/{id}", get(api::handle_download))
            .layer(axum::extract::DefaultBodyLimit::max(32 << 20))
            .with_state(shared_state.clone());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        let tasks =
            [server, tokio::spawn(socket::retry_unacknowledged(shared_state.clone()))].map(AbortOnDropHandle::new);
        FakeSlack { shared_state, record, _tasks: tasks }
    }

    pub fn get_api_url(&self) -> String {
        format!("http://{}/api", self.lock_state().address)
    }

    fn lock_state(&self) -> MutexGuard<'_, SlackState> {
        self.shared_state.lock_state()
    }
}

#[async_trait]
impl Platform for FakeSlack {
    fn get_name(&self) -> &'static str {
        "slack"
    }

    fn build_config_section(&self) -> String {
        format!(
            "api_url = '{}'\nallowed_users = ['{}', '{}']\n",
            self.get_api_url(),
            self.get_user_id("ana"),
            self.get_user_id("bo")
        )
    }

    fn build_environment(&self) -> Vec<(String, String)> {
        let state = self.lock_state();
        vec![
            ("SLACK_BOT_TOKEN".into(), state.get_bot_token(&team::CREW)),
            ("SLACK_APP_TOKEN".into(), state.get_app_token()),
            ("QA_BOT_TOKEN".into(), state.get_bot_token(&team::QA)),
        ]
    }

    fn get_record(&self) -> &Observable<PlatformRecord> {
        &self.record
    }

    fn get_user_id(&self, name: &str) -> String {
        team::get_member(name).id.to_owned()
    }

    fn send_user_message(&self, user_name: &str, address: &ChatAddress, message: UserMessage) -> String {
        self.send_message_with_fields(user_name, address, message, Value::Null)
    }

    /// No-op: Slack creates a thread implicitly with its first reply.
    fn create_thread(&self, _: &ChatAddress) {}

    fn delete_thread(&self, thread: &ChatAddress) {
        let (mut state, root) = (self.lock_state(), thread.thread.as_ref().unwrap());
        let replies =
            state.get_timeline(&team::get_channel_id(&thread.channel), Some(root)).cloned().unwrap_or_default();
        replies.iter().chain([root]).for_each(|ts| state.remove_message(ts));
    }

    fn set_channel_private(&self, channel: &'static str, is_private: bool) {
        self.lock_state().converted_channels.insert(channel, is_private);
        let subtype = if is_private { "channel_convert_to_private" } else { "channel_convert_to_public" };
        let fields = serde_json::json!({ "subtype": subtype });
        self.send_message_with_fields("ana", &ChatAddress::from_channel(channel), UserMessage::default(), fields);
    }

    fn redeliver_message(&self, message: &str) {
        self.lock_state().send_message_events(message, 1);
    }

    async fn run_slash_command(
        &self,
        user_name: &str,
        address: &ChatAddress,
        command: &str,
        arguments: &[(&str, &str)],
    ) -> String {
        assert_eq!(address.thread, None, "Slack has no slash commands in threads; send `!{command}` instead");
        self.run_command_line(user_name, address, &composer::format_command_line(command, arguments)).await
    }

    async fn click_button(&self, user_name: &str, message: &str, label: &str) -> String {
        let payload = {
            let state = self.lock_state();
            let stored_message = &state.messages[message];
            assert_eq!(
                stored_message.json["bot_id"],
                team::CREW.bot_id,
                "Slack delivers a click only to the app that posted the button"
            );
            let action_id = stored_message
                .buttons
                .get(label)
                .unwrap_or_else(|| panic!("no button `{label}` in {:?}", stored_message.buttons));
            json!({
                "type": "block_actions",
                "user": { "id": team::get_member(user_name).id },
                "channel": { "id": stored_message.channel },
                "container": { "type": "message", "message_ts": message, "thread_ts": stored_message.json["thread_ts"] },
                "actions": [{ "type": "button", "action_id": action_id }],
            })
        };
        self.send_interaction("interactive", payload).await
    }

    fn inject_send_fault(&self, address: Option<&ChatAddress>, fault: Fault, count: u32) {
        self.lock_state().faults.push((address.cloned(), fault, count));
    }

    fn deny_file_uploads(&self) {
        self.fail_method("files.getUploadURLExternal", MethodFault::Error("file_uploads_disabled"));
    }

    fn clear_faults(&self) {
        let mut state = self.lock_state();
        state.faults.clear();
        state.method_faults.clear();
    }

    /// Slack redelivers only unacknowledged events.
    fn drop_connection(&self, resumable: bool) {
        self.lock_state().drop_connections(resumable);
    }

    fn set_latency(&self, one_way_latency: Duration) {
        self.lock_state().latency = one_way_latency;
    }

    fn enforce_rate_limits(&self) {
        self.lock_state().rate_limits.is_enforced = true;
    }
}
