//! A test harness that uses the board as its only chat, and a client for the board's API.

use std::{ops::Deref, sync::Arc};

use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};
use threadcrew::chat::board::BoardAddress;
use tokio::io::AsyncBufReadExt;
use tokio_util::{io::StreamReader, task::AbortOnDropHandle};

use super::{Setup, agent::Turn, binary::ThreadcrewProcess, discord::FakeDiscord, observable::Observable};

/// Returns the default setup without a chat token.
pub async fn create_board_only_setup() -> Setup {
    let mut setup = Setup::new(Arc::new(FakeDiscord::start().await)).await.with_env_var("USER", "ana");
    setup.environment.remove("DISCORD_TOKEN");
    setup
}

pub struct BoardHarness {
    pub process: ThreadcrewProcess,
    pub board: BoardClient,
    pub setup: Setup,
}

impl Deref for BoardHarness {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl BoardHarness {
    pub async fn start() -> BoardHarness {
        BoardHarness::start_with_setup(create_board_only_setup().await).await
    }

    pub async fn start_with_permission_requests() -> BoardHarness {
        BoardHarness::start_with_setup(create_board_only_setup().await.with_permission_requests()).await
    }

    pub async fn start_with_setup(setup: Setup) -> BoardHarness {
        let process = ThreadcrewProcess::start(&mut setup.build_command(&[]));
        BoardHarness { board: BoardClient::connect(&setup, &process).await, process, setup }
    }

    pub async fn kill_process(&mut self) {
        self.process.stop_with_signal(Signal::KILL).await;
    }

    pub async fn restart_process(&mut self) {
        self.process = ThreadcrewProcess::start(&mut self.setup.build_command(&[]));
        self.board = BoardClient::connect(&self.setup, &self.process).await;
    }
}

/// Writes `files`, calls `inbox_complete` and ends `turn` with `response`.
pub async fn submit_work(turn: Turn, files: &[(&str, &str)], response: &str) {
    for (name, content) in files {
        turn.write_file(name, content).await;
    }
    turn.call_tool("inbox_complete", json!({ "result": response })).await.unwrap();
    turn.finish_with_text(response).await;
}

pub async fn submit_review(turn: Turn, verdict: &str, notes: &str) {
    turn.call_tool("review", json!({ "verdict": verdict, "notes": notes })).await.unwrap();
    turn.finish_with_text(notes).await;
}

/// Client state, accumulated from server-sent events.
#[derive(Debug, Default)]
pub struct ClientState {
    pub overview: Value,
    /// The latest version of each message.
    pub messages: Vec<Value>,
}

pub struct BoardClient {
    pub address: BoardAddress,
    pub http: reqwest::Client,
    pub state: Observable<ClientState>,
    _event_reader: AbortOnDropHandle<()>,
}

impl BoardClient {
    pub async fn connect(setup: &Setup, process: &ThreadcrewProcess) -> BoardClient {
        process.wait_for_log("the board is at").await;
        let address = BoardAddress::load_if_running(&setup.resolve_path("state"))
            .unwrap()
            .expect("a running process has locked board.json");
        crate::support::install_tls_provider();
        // Disable pooling: the board closes a connection after rejecting an unread body, and a pool could reuse it
        // before noticing.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap();
        let events =
            http.get(format!("{}/api/events", address.format_base_url())).bearer_auth(&address.token).send().await;
        let state = Observable::default();
        let event_reader = tokio::spawn(read_events(events.unwrap().error_for_status().unwrap(), state.clone()));
        BoardClient { address, http, state, _event_reader: AbortOnDropHandle::new(event_reader) }
    }

    /// Builds a request without the token.
    pub fn build_anonymous_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.address.format_base_url()))
    }

    pub fn build_api_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.build_anonymous_request(method, &format!("/api/{path}")).bearer_auth(&self.address.token)
    }

    pub async fn get_text(&self, path: &str) -> String {
        expect_ok_body(send_request(self.build_api_request(Method::GET, path)).await)
    }

    pub async fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(path).await).unwrap()
    }

    pub async fn post_json(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&expect_ok_body(
            send_request(self.build_api_request(Method::POST, path).json(&body)).await,
        ))
        .unwrap()
    }

    /// `thread` is the id of a root message, or null for #general. Returns the new message's id.
    pub async fn send_message(&self, thread: &Value, text: &str) -> Value {
        self.post_json("messages", json!({ "thread": thread, "text": text })).await["id"].take()
    }

    pub async fn run_command(&self, thread: &Value, line: &str) -> Value {
        self.post_json("commands", json!({ "thread": thread, "line": line })).await
    }

    /// Returns the id of the root message of the task's thread.
    pub async fn assign_task(&self, description: &str) -> Value {
        let reply = self.run_command(&Value::Null, &format!("assign {description}")).await;
        let link = reply["html"].as_str().unwrap().split_once("href=\"#/m").unwrap_or_else(|| panic!("{reply}")).1;
        link.split('"').next().unwrap().parse().unwrap()
    }

    pub async fn click_button(&self, buttons: &Value, label: &str) -> Value {
        let button = buttons.as_array().unwrap().iter().find(|button| button["label"] == label).unwrap();
        self.post_json("clicks", json!({ "button": button["id"] })).await
    }

    /// Waits until the event stream delivers a message by `author` in `thread` that contains `html`.
    pub async fn wait_for_message(&self, thread: &Value, author: &str, html: &str) -> Value {
        let is_match = |message: &&Value| {
            message["thread"] == *thread
                && message["author"] == author
                && message["html"].as_str().unwrap().contains(html)
        };
        self.state
            .wait_until(&format!("a message from {author} containing `{html}`"), |state| {
                state.messages.iter().find(is_match).cloned()
            })
            .await
    }

    /// Waits until the streamed overview has a card called `name` that satisfies `predicate`.
    pub async fn wait_for_card(&self, name: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        let find_card = |state: &ClientState| {
            state.overview["cards"].as_array()?.iter().find(|card| card["name"] == name && predicate(card)).cloned()
        };
        self.state.wait_until(&format!("card {name} to match the predicate"), find_card).await
    }
}

/// Sends `request` and returns the response's status code and body.
pub async fn send_request(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[track_caller]
fn expect_ok_body((status, body): (u16, String)) -> String {
    assert_eq!(status, 200, "{body}");
    body
}

async fn read_events(events: reqwest::Response, state: Observable<ClientState>) {
    let mut lines = StreamReader::new(events.bytes_stream().map(|chunk| chunk.map_err(std::io::Error::other))).lines();
    let mut kind = String::new();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Some(name) = line.strip_prefix("event: ") {
            name.clone_into(&mut kind);
        } else if let Some(data) = line.strip_prefix("data: ") {
            let data: Value = serde_json::from_str(data).unwrap();
            state.update_state(|state| match kind.as_str() {
                "overview" => state.overview = data,
                "deleted" => state.messages.retain(|message| message["id"] != data),
                _ => match state.messages.iter_mut().find(|message| message["id"] == data["id"]) {
                    Some(message) => *message = data,
                    None => state.messages.push(data),
                },
            });
        }
    }
}
