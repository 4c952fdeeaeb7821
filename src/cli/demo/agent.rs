//! `threadcrew demo-agent`: an ACP agent and MCP client that executes the demo's script.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use agent_client_protocol::{
    Agent, ByteStreams, Client, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{self, ContentBlock, SessionId, SessionUpdate, StopReason},
    },
};
use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio_util::{
    compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt},
    sync::CancellationToken,
};

use super::script::{self, ScriptStep, TurnContext};
use crate::{cli::output::write_file, panic_safety::Mutex};

#[derive(Clone)]
struct Session {
    cwd: PathBuf,
    mcp_server: schema::McpServerHttp,
    cancellation: CancellationToken,
}

#[derive(Clone, Default)]
struct SessionRegistry(Arc<Mutex<HashMap<SessionId, Session>>>);

impl SessionRegistry {
    /// Handles both new and resumed sessions, because the script is stateless.
    fn register_session(&self, id: &SessionId, cwd: PathBuf, servers: Vec<schema::McpServer>) {
        if let Some(schema::McpServer::Http(mcp_server)) = servers.into_iter().next() {
            let session = Session { cwd, mcp_server, cancellation: CancellationToken::new() };
            self.0.lock().insert(id.clone(), session);
        }
    }

    /// Cancels the running turn of session `id`, and returns the session with a new cancellation token.
    fn cancel_turn(&self, id: &SessionId) -> Option<Session> {
        let mut sessions = self.0.lock();
        let session = sessions.get_mut(id)?;
        std::mem::take(&mut session.cancellation).cancel();
        Some(session.clone())
    }
}

pub async fn run_agent(turn_duration: Duration) -> anyhow::Result<()> {
    let sessions = SessionRegistry::default();
    let [new_sessions, resume_sessions, prompt_sessions, cancel_sessions] = [(); 4].map(|()| sessions.clone());
    let agent = Agent
        .v1()
        .on_receive_request(
            async |_: schema::InitializeRequest, responder, _| responder.respond(build_initialize_response()),
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: schema::NewSessionRequest, responder, _| {
                let id = SessionId::new(fastrand::u64(..).to_string());
                new_sessions.register_session(&id, request.cwd, request.mcp_servers);
                responder.respond(schema::NewSessionResponse::new(id))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: schema::ResumeSessionRequest, responder, _| {
                resume_sessions.register_session(&request.session_id, request.cwd, request.mcp_servers);
                responder.respond(schema::ResumeSessionResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: schema::PromptRequest, responder, client: ConnectionTo<Client>| {
                let session = prompt_sessions.cancel_turn(&request.session_id);
                client.clone().spawn(async move {
                    match handle_prompt(session, &request, &client, turn_duration).await {
                        Ok(reason) => responder.respond(schema::PromptResponse::new(reason)),
                        Err(error) => responder.respond_with_internal_error(format!("{error:#}")),
                    }
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |notification: schema::CancelNotification, _| {
                cancel_sessions.cancel_turn(&notification.session_id);
                Ok(())
            },
            on_receive_notification!(),
        );
    Ok(agent.connect_to(ByteStreams::new(tokio::io::stdout().compat_write(), tokio::io::stdin().compat())).await?)
}

fn build_initialize_response() -> schema::InitializeResponse {
    let capabilities =
        json!({ "mcpCapabilities": { "http": true }, "sessionCapabilities": { "resume": {}, "systemPrompt": {} } });
    schema::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(serde_json::from_value(capabilities).expect("the JSON matches `AgentCapabilities`"))
}

async fn handle_prompt(
    session: Option<Session>,
    request: &schema::PromptRequest,
    client: &ConnectionTo<Client>,
    turn_duration: Duration,
) -> anyhow::Result<StopReason> {
    let session = session.context("unknown session id")?;
    let Some(ContentBlock::Text(prompt)) = request.prompt.first() else { anyhow::bail!("the prompt has no text") };
    let steps = script::plan_turn(&TurnContext::parse(&prompt.text));
    let run_steps = async {
        tokio::time::sleep(turn_duration).await;
        for step in steps {
            match step {
                ScriptStep::WriteFile(path, text) => write_file(&session.cwd.join(path), &text)?,
                ScriptStep::CallTool(tool, arguments) => call_tool(&session.mcp_server, tool, arguments).await?,
                ScriptStep::Respond(text) => {
                    let chunk = SessionUpdate::AgentMessageChunk(schema::ContentChunk::new(text.into()));
                    client.send_notification(schema::SessionNotification::new(request.session_id.clone(), chunk))?;
                }
            }
        }
        Ok(StopReason::EndTurn)
    };
    session.cancellation.run_until_cancelled(run_steps).await.unwrap_or(Ok(StopReason::Cancelled))
}

async fn call_tool(server: &schema::McpServerHttp, tool: &str, arguments: Value) -> anyhow::Result<()> {
    // The server is plain HTTP on loopback, so no proxy or certificates are needed.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let request = http.post(&server.url).header("Accept", "application/json, text/event-stream");
    let request = server.headers.iter().fold(request, |request, header| request.header(&header.name, &header.value));
    let params = json!({ "name": tool, "arguments": arguments });
    let request = request.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }));
    let response: Value = request.send().await?.error_for_status()?.json().await?;
    ensure!(response["result"].is_object() && response["result"]["isError"] != true, "{tool} failed: {response}");
    Ok(())
}
