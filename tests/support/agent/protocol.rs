//! The agent side of ACP for one process. Any message that a real agent might reject is recorded as a protocol
//! violation.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};

use super::{
    AgentBehavior, SharedState, StoredSession,
    relay_connection::RelayConnection,
    schema,
    turn::{McpClient, PendingPrompt, Turn, TurnInfo},
};

const MODELS: [&str; 2] = ["small", "large"];

pub async fn serve_connection(socket: TcpStream, shared: Arc<SharedState>) {
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.into_split();
    let mut lines = BufReader::new(reader).lines();
    let first_line = lines.next_line().await.ok().flatten();
    let Some(pid) = first_line.and_then(|line| crate::support::processes::resolve_host_pid(line.strip_prefix("pid ")?))
    else {
        return;
    };
    let behavior = shared.state.update_state(|state| {
        state.process_count += 1;
        state.running_pids.push(pid);
        state.behavior
    });
    let connection = Arc::new(RelayConnection::new(pid, writer));
    let mut agent = AgentProcess { shared, connection, behavior, is_initialized: false, open_sessions: HashMap::new() };
    while let Ok(Some(line)) = lines.next_line().await {
        match line.split_once(' ') {
            Some(("ran", fields)) => agent.connection.handle_command_result(fields),
            // The last line may be truncated if the process was killed.
            Some(("in", line)) => serde_json::from_str(line).iter().for_each(|message| agent.handle_message(message)),
            _ => {}
        }
    }
    agent.connection.disconnected.cancel();
    agent.shared.state.update_state(|state| {
        state.running_pids.retain(|running_pid| *running_pid != pid);
        state.open_session_count -= agent.open_sessions.len();
    });
}

struct AgentProcess {
    shared: Arc<SharedState>,
    connection: Arc<RelayConnection>,
    behavior: AgentBehavior,
    is_initialized: bool,
    open_sessions: HashMap<String, OpenSession>,
}

struct OpenSession {
    stored: StoredSession,
    mcp_client: McpClient,
    model: String,
    /// The cumulative cost at which the session has spent its `maxBudgetUsd`.
    max_total_usd: Option<f64>,
    pending_prompt: Option<Arc<PendingPrompt>>,
}

enum RequestError {
    /// A protocol violation by threadcrew.
    Violation(String),
    Rpc(i32, &'static str),
}

fn ensure_protocol_rule(condition: bool, message: &str) -> Result<(), RequestError> {
    if condition { Ok(()) } else { Err(RequestError::Violation(message.to_owned())) }
}

fn concatenate_text(blocks: &Value) -> String {
    blocks.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str()).collect()
}

fn build_config_options(model: &str) -> Value {
    let options = MODELS.map(|model| json!({ "value": model, "name": model }));
    json!([{ "id": "model", "name": "Model", "type": "select", "currentValue": model, "options": options }])
}

impl AgentProcess {
    fn handle_message(&mut self, message: &Value) {
        let (id, method) = (&message["id"], message["method"].as_str());
        let body = &message[if method.is_some() { "params" } else { "result" }];
        let outcome = match method {
            Some(method) => schema::validate_message(Some(method), body)
                .map_err(RequestError::Violation)
                .and_then(|()| self.handle_request(method, id, body)),
            None if body.is_null() => Ok(None),
            None => {
                self.connection.resolve_request(id.as_u64().unwrap_or(u64::MAX), body.clone());
                schema::validate_message(None, body).map(|()| None).map_err(RequestError::Violation)
            }
        };
        let outcome = outcome.map_err(|error| match error {
            RequestError::Rpc(code, text) => json!({ "code": code, "message": text }),
            RequestError::Violation(violation) => {
                self.shared.state.update_state(|state| state.violations.push(format!("{violation}: {message}")));
                json!({ "code": -32602, "message": violation })
            }
        });
        if let Some(outcome) = outcome.transpose().filter(|_| method.is_some() && !id.is_null()) {
            self.connection.send_response(id, outcome);
        }
    }

    /// Returns `None` if the response is deferred or never sent.
    fn handle_request(&mut self, method: &str, id: &Value, params: &Value) -> Result<Option<Value>, RequestError> {
        let was_initialized = std::mem::replace(&mut self.is_initialized, true);
        ensure_protocol_rule(
            was_initialized != (method == "initialize"),
            "`initialize` must be sent first and only once",
        )?;
        let session = params["sessionId"].as_str().unwrap_or_default();
        match method {
            "initialize" => Ok(Some(self.build_initialize_response())),
            "session/new" | "session/resume" | "session/load" => self.open_session(method, session, params).map(Some),
            "session/prompt" => self.handle_prompt(session, id, params).map(|()| None),
            "session/cancel" => {
                self.get_session(session)?
                    .pending_prompt
                    .iter()
                    .for_each(|pending_prompt| pending_prompt.handle_cancel());
                Ok(None)
            }
            "session/close" => {
                ensure_protocol_rule(self.behavior.close, "`close` was not offered")?;
                if self
                    .get_session(session)?
                    .pending_prompt
                    .as_ref()
                    .is_some_and(|pending_prompt| !pending_prompt.handle_close())
                {
                    return Ok(None);
                }
                self.open_sessions.remove(session);
                self.shared.state.update_state(|state| state.open_session_count -= 1);
                Ok(Some(json!({})))
            }
            "session/set_config_option" => {
                let model = MODELS.into_iter().find(|model| params["value"] == *model);
                let model = model.ok_or(RequestError::Rpc(-32602, "unknown model"))?;
                self.get_session(session)?.model = model.to_owned();
                Ok(Some(json!({ "configOptions": build_config_options(model) })))
            }
            _ => Ok(None),
        }
    }

    fn get_session(&mut self, id: &str) -> Result<&mut OpenSession, RequestError> {
        self.open_sessions
            .get_mut(id)
            .ok_or_else(|| RequestError::Violation("the session is not open in this process".to_owned()))
    }

    fn build_initialize_response(&self) -> Value {
        let capability = |is_offered: bool| is_offered.then(|| json!({}));
        json!({
            "protocolVersion": 1,
            "agentCapabilities": {
                "loadSession": self.behavior.load,
                "promptCapabilities": { "image": true },
                "mcpCapabilities": { "http": true },
                "sessionCapabilities": {
                    "resume": capability(self.behavior.resume),
                    "close": capability(self.behavior.close),
                    "systemPrompt": capability(self.behavior.system_prompt),
                },
            },
        })
    }

    fn open_session(&mut self, method: &str, id: &str, params: &Value) -> Result<Value, RequestError> {
        let cwd = PathBuf::from(params["cwd"].as_str().unwrap_or_default());
        ensure_protocol_rule(cwd.is_absolute(), "`cwd` must be absolute")?;
        ensure_protocol_rule(method != "session/resume" || self.behavior.resume, "`resume` was not offered")?;
        ensure_protocol_rule(method != "session/load" || self.behavior.load, "`load` was not offered")?;
        ensure_protocol_rule(
            self.behavior.system_prompt || params["systemPrompt"].is_null(),
            "`systemPrompt` was not offered",
        )?;
        let mcp_client = McpClient::from_servers(&params["mcpServers"])
            .ok_or(RequestError::Violation("no `threadcrew` server".to_owned()))?;
        let (id, stored) = self.shared.state.update_state(|state| {
            if !state.behavior.logged_in {
                return Err(RequestError::Rpc(-32000, "Authentication required"));
            }
            if method != "session/new" {
                let stored = state.sessions.get(id).ok_or(RequestError::Rpc(-32002, "Resource not found"))?;
                return Ok((id.to_owned(), StoredSession { cwd, ..stored.clone() }));
            }
            state.created_session_count += 1;
            let id = format!("session-{}", state.created_session_count);
            let stored = StoredSession {
                instructions: concatenate_text(&params["systemPrompt"]["content"]),
                cwd,
                ..StoredSession::default()
            };
            state.sessions.insert(id.clone(), stored.clone());
            Ok((id, stored))
        })?;
        if method == "session/load" {
            let content = json!({ "type": "text", "text": "Replayed history." });
            self.connection.send_update(&id, json!({ "sessionUpdate": "agent_message_chunk", "content": content }));
        }
        let max_total_usd =
            params["_meta"]["claudeCode"]["options"]["maxBudgetUsd"].as_f64().map(|budget_usd| stored.usd + budget_usd);
        let open_session =
            OpenSession { stored, mcp_client, model: MODELS[0].to_owned(), max_total_usd, pending_prompt: None };
        if self.open_sessions.insert(id.clone(), open_session).is_none() {
            self.shared.state.update_state(|state| state.open_session_count += 1);
        }
        Ok(json!({ "sessionId": id, "configOptions": build_config_options(MODELS[0]) }))
    }

    fn handle_prompt(&mut self, session: &str, id: &Value, params: &Value) -> Result<(), RequestError> {
        let (received_at, shared, connection) = (Instant::now(), self.shared.clone(), self.connection.clone());
        let open_session = self.get_session(session)?;
        ensure_protocol_rule(
            !open_session.pending_prompt.as_ref().is_some_and(|pending_prompt| pending_prompt.is_running()),
            "a turn is already running",
        )?;
        let mut prompt = concatenate_text(&params["prompt"]);
        let with_instructions =
            prompt.strip_prefix("<instructions>\n").and_then(|rest| rest.split_once("\n</instructions>\n\n"));
        if let Some((instructions, rest)) = with_instructions {
            (open_session.stored.instructions, prompt) = (instructions.to_owned(), rest.to_owned());
        }
        let decode_image = |block: &Value| {
            Some((block["mimeType"].as_str()?.to_owned(), BASE64_STANDARD.decode(block["data"].as_str()?).ok()?))
        };
        let name = open_session.stored.instructions.split_once("You are ").map_or("", |(_, rest)| rest);
        let total_usd = shared.state.read_state(|state| state.sessions.get(session).map_or(0.0, |stored| stored.usd));
        let info = TurnInfo {
            agent: name.split([',', '.', ' ', '\n']).next().unwrap_or_default().to_owned(),
            prompt,
            instructions: open_session.stored.instructions.clone(),
            session: session.to_owned(),
            previous_prompt_count: open_session.stored.prompt_count,
            cwd: crate::support::processes::resolve_host_path(connection.pid, &open_session.stored.cwd),
            session_cwd: open_session.stored.cwd.clone(),
            images: params["prompt"].as_array().into_iter().flatten().filter_map(decode_image).collect(),
            model: open_session.model.clone(),
            allowance_usd: open_session.max_total_usd.map(|max_total_usd| max_total_usd - total_usd),
            pid: connection.pid,
            received_at,
        };
        open_session.stored.prompt_count += 1;
        shared.state.update_state(|state| {
            state.prompt_count += 1;
            if let Some(stored) = state.sessions.get_mut(session) {
                *stored = StoredSession { usd: stored.usd, ..open_session.stored.clone() };
            }
        });
        let pending_prompt = Arc::new(PendingPrompt::new(connection, id.clone()));
        open_session.pending_prompt = Some(pending_prompt.clone());
        shared.pending_turns.lock().unwrap().push(Turn::new(
            info,
            pending_prompt,
            open_session.mcp_client.clone(),
            shared.state.clone(),
        ));
        shared.turn_added.notify_waiters();
        Ok(())
    }
}
