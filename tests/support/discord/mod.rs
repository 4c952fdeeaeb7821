//! A fake of Discord's REST API and gateway on loopback, which validates requests as strictly as the real ones.
//!
//! In addition to the fixtures of every platform, it has the forum `ideas`, and eve has the role `Testers`.

mod controls;
mod gateway;
mod guild;
mod interactions;
mod limits;
mod markup;
mod messages;
mod rest;
mod schema;
mod snapshot;
mod state;
mod threads;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use axum::{Router, routing::get, serve::ListenerExt};
pub use guild::permission;
use serde_json::{Value, json};
use state::DiscordState;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{
    observable::Observable,
    platform::{ChatAddress, Fault, Platform, PlatformRecord, UserMessage},
};

const TOKEN: &str = "MTAx.made-up.token-of-the-shared-bot";
const QA_TOKEN: &str = "MTAy.made-up.token-of-the-qa-bot";

// Routes, in the form in which the fake records API calls.
pub const CREATE_MESSAGE_ROUTE: &str = "POST /channels/{id}/messages";
pub const LIST_MESSAGES_ROUTE: &str = "GET /channels/{id}/messages";
pub const REGISTER_COMMANDS_ROUTE: &str = "PUT /applications/{id}/commands";

#[derive(Clone)]
struct SharedState(Arc<Mutex<DiscordState>>);

impl SharedState {
    fn lock_state(&self) -> MutexGuard<'_, DiscordState> {
        self.0.lock().unwrap()
    }
}

pub struct FakeDiscord {
    shared: SharedState,
    record: Observable<PlatformRecord>,
    _server: AbortOnDropHandle<()>,
}

impl FakeDiscord {
    pub async fn start() -> FakeDiscord {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let record = Observable::<PlatformRecord>::default();
        let shared =
            SharedState(Arc::new(Mutex::new(DiscordState::new(listener.local_addr().unwrap(), record.clone()))));
        let routes = Router::new()
            .route("/gateway/", get(gateway::handle_upgrade))
            .route("/attachments/{id}", get(rest::serve_attachment))
            .fallback(rest::handle_request)
            .layer(axum::extract::DefaultBodyLimit::max(32 << 20))
            .with_state(shared.clone());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        FakeDiscord { shared, record, _server: AbortOnDropHandle::new(server) }
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.lock_state().listen_address)
    }

    fn lock_state(&self) -> MutexGuard<'_, DiscordState> {
        self.shared.lock_state()
    }
}

#[async_trait]
impl Platform for FakeDiscord {
    fn get_name(&self) -> &'static str {
        "discord"
    }

    fn build_config_section(&self) -> String {
        format!(
            "api_url = '{}'\nallowed_users = [{}, {}]\n",
            self.get_url(),
            self.get_user_id("ana"),
            self.get_user_id("bo")
        )
    }

    fn build_environment(&self) -> Vec<(String, String)> {
        vec![("DISCORD_TOKEN".into(), TOKEN.into()), ("QA_BOT_TOKEN".into(), QA_TOKEN.into())]
    }

    fn get_record(&self) -> &Observable<PlatformRecord> {
        &self.record
    }

    fn get_user_id(&self, name: &str) -> String {
        guild::get_user(name).id.to_string()
    }

    fn send_user_message(&self, user_name: &str, address: &ChatAddress, message: UserMessage) -> String {
        self.send_message_with_fields(user_name, address, message, Value::Null)
    }

    fn create_thread(&self, root: &ChatAddress) {
        self.lock_state().get_or_create_channel(root);
    }

    fn delete_thread(&self, thread: &ChatAddress) {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(thread);
        let thread_json = state.serialize_channel(id);
        state.channels.remove(&id);
        state.dispatch_event("THREAD_DELETE", &thread_json);
    }

    fn set_channel_private(&self, channel: &'static str, is_private: bool) {
        let mut state = self.lock_state();
        let id = state.get_or_create_channel(&ChatAddress::from_channel(channel));
        state.channels.get_mut(&id).unwrap().hidden_from_everyone = is_private;
        let channel_json = state.serialize_channel(id);
        state.dispatch_event("CHANNEL_UPDATE", &channel_json);
    }

    fn redeliver_message(&self, message_id: &str) {
        self.lock_state().dispatch_message_event("MESSAGE_CREATE", message_id.parse().unwrap());
    }

    async fn run_slash_command(
        &self,
        user_name: &str,
        address: &ChatAddress,
        command_name: &str,
        arguments: &[(&str, &str)],
    ) -> String {
        let command = self.build_command_data(command_name, arguments, false).await;
        self.collect_ephemeral_reply(interactions::COMMAND, user_name, address, command).await
    }

    async fn click_button(&self, user_name: &str, message_id: &str, label: &str) -> String {
        let (address, custom_id) = {
            let state = self.lock_state();
            let message = &state.messages[&message_id.parse().unwrap()];
            assert_eq!(message.author.id, guild::CREW.id, "a click reaches only the bot that sent the button");
            let custom_id =
                message.buttons.get(label).unwrap_or_else(|| panic!("no `{label}` in {:?}", message.buttons));
            (state.get_address(message.channel), custom_id.clone())
        };
        self.collect_ephemeral_reply(
            interactions::CLICK,
            user_name,
            &address,
            json!({ "component_type": 2, "custom_id": custom_id }),
        )
        .await
    }

    fn inject_send_fault(&self, address: Option<&ChatAddress>, fault: Fault, count: u32) {
        self.lock_state().faults.push((address.cloned(), fault, count));
    }

    fn deny_file_uploads(&self) {
        self.deny_permissions(&ChatAddress::from_channel("general"), guild::permission::ATTACH_FILES);
    }

    fn clear_faults(&self) {
        let mut state = self.lock_state();
        state.faults.clear();
        state.limits.blocked_routes.clear();
    }

    fn drop_connection(&self, resumable: bool) {
        self.lock_state().disconnect_gateway(resumable);
    }

    fn set_latency(&self, one_way_latency: Duration) {
        self.lock_state().latency = one_way_latency;
    }

    fn enforce_rate_limits(&self) {
        self.lock_state().limits.enforced = true;
    }
}
