//! An open session in an agent process.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::info;

use super::{
    acp::{Connection, SessionOptions, SessionParams},
    presets,
    process::AgentProcess,
    session_events::SessionEventRouter,
    tools::{SERVER_NAME, TokenGuard, ToolServer},
};
use crate::{
    domain::{COST_EPSILON, Role, SessionHandle, SessionOrigin, TurnError, quote_user_input, truncate_line},
    ports::{SessionSpec, WorkingDirectory},
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct OpenSession {
    pub handle: SessionHandle,
    pub working_directory: WorkingDirectory,
    pub process: Arc<AgentProcess>,
    pub connection: Connection,
    pub event_router: Arc<SessionEventRouter>,
    /// Instructions to prepend to the next prompt, if the agent does not support a system prompt.
    pub pending_instructions: Option<String>,
    role: Role,
    /// A closed session stays in the pool only to keep its process running.
    is_closed: bool,
    _token_guard: TokenGuard,
}

impl OpenSession {
    /// Resumes the session `spec.handle` if the agent still has it. Otherwise creates a new session.
    pub async fn open(
        process: Arc<AgentProcess>,
        spec: &SessionSpec,
        tool_server: &ToolServer,
    ) -> Result<(Self, SessionOrigin), TurnError> {
        let connection = process.wait_for_connection().await?;
        if !connection.can_use_http_mcp() {
            let reason = "cannot use MCP servers over HTTP, which its tools need; update it or choose another runtime";
            return Err(TurnError::Fatal(reason.to_owned()));
        }
        let event_router = Arc::new(SessionEventRouter::default());
        let token_guard = tool_server.issue_token(spec.agent.role, event_router.clone());
        let params = SessionParams {
            cwd: &spec.working_directory.cwd,
            additional_directory: presets::get_shared_files_path(spec),
            instructions: &spec.instructions,
            mcp_server_name: SERVER_NAME,
            mcp_url: tool_server.url(),
            mcp_token: token_guard.token(),
            meta: presets::build_session_meta(process.preset, spec),
        };
        let (handle, session_options, origin) =
            match try_restore_session(&process, &connection, spec, &params, &event_router).await? {
                Some((handle, session_options)) => (handle, session_options, SessionOrigin::Resumed),
                None => {
                    let response = process.await_response(connection.create_session(&params)).await?;
                    let (handle, session_options) =
                        response.map_err(|error| process.error_classifier().classify_rpc_error(&error))?;
                    connection.add_listener(&handle, event_router.clone());
                    let origin = if spec.handle.is_some() { SessionOrigin::Recreated } else { SessionOrigin::Created };
                    (handle, session_options, origin)
                }
            };
        let is_resumed = origin == SessionOrigin::Resumed;
        let needs_instructions = (spec.is_first_turn || !is_resumed) && !connection.can_set_system_prompt();
        if is_resumed {
            event_router.set_reported_cost(spec.session_usd);
        }
        event_router.set_allowance(spec.allowance_usd.filter(|_| presets::can_enforce_allowance(process.preset)));
        let mut session = OpenSession {
            handle,
            working_directory: spec.working_directory.clone(),
            process,
            connection,
            event_router,
            pending_instructions: needs_instructions.then(|| spec.instructions.clone()),
            role: spec.agent.role,
            is_closed: false,
            _token_guard: token_guard,
        };
        if let Err(error) = session.set_mode_and_model(spec, &session_options).await {
            session.close().await;
            return Err(error);
        }
        Ok((session, origin))
    }

    pub fn is_open_in(&self, process: &Arc<AgentProcess>) -> bool {
        !self.is_closed && Arc::ptr_eq(&self.process, process)
    }

    pub fn matches_spec(&self, spec: &SessionSpec) -> bool {
        spec.handle.as_ref() == Some(&self.handle)
            && spec.working_directory == self.working_directory
            && spec.agent.role == self.role
            && self.get_allowance().is_none_or(|open_usd| {
                open_usd > COST_EPSILON && spec.allowance_usd.is_none_or(|max_usd| open_usd <= max_usd + COST_EPSILON)
            })
    }

    /// Returns what the agent will spend in this session before it stops by itself, in USD.
    pub fn get_allowance(&self) -> Option<f64> {
        self.event_router.get_allowance().filter(|_| !self.is_closed)
    }

    /// Closes the session in the agent and terminates its commands. Returns false if the session may still be open,
    /// because the agent is running and did not confirm the close.
    pub async fn close(&mut self) -> bool {
        if std::mem::replace(&mut self.is_closed, true) || !self.process.is_alive() {
            return true;
        }
        let is_confirmed = self.connection.can_close()
            && matches!(timeout(CLOSE_TIMEOUT, self.connection.close_session(&self.handle)).await, Ok(Ok(())));
        self.process.terminate_children(&self.working_directory.cwd).await;
        is_confirmed
    }

    /// Terminates the session's commands. Some agents run a helper process per session, so a session that can be
    /// resumed is closed too.
    pub async fn terminate_commands(&mut self) {
        if self.connection.can_restore() {
            self.close().await;
        } else {
            self.process.terminate_children(&self.working_directory.cwd).await;
        }
    }

    async fn set_mode_and_model(&self, spec: &SessionSpec, session_options: &SessionOptions) -> Result<(), TurnError> {
        let (process, classifier) = (&self.process, self.process.error_classifier());
        let mode = presets::get_session_mode(process.preset, spec);
        if let Some(mode) =
            mode.filter(|mode| session_options.get_current_mode().is_some_and(|current| current != *mode))
        {
            process.await_response(self.connection.set_mode(&self.handle, mode)).await?.map_err(|error| {
                let quoted_error = classifier.quote_output(&error.message);
                TurnError::Fatal(format!("rejected the permission mode `{mode}`{quoted_error}; update the agent"))
            })?;
        }

        let model = spec.agent.model.as_deref().filter(|_| !presets::has_model_argument(process.preset));
        let Some(requested_model) = model else { return Ok(()) };
        let models = session_options.list_models();
        let listed_model = models
            .iter()
            .find(|(id, name)| id.eq_ignore_ascii_case(requested_model) || name.eq_ignore_ascii_case(requested_model));
        // An agent may accept model names that it does not list.
        let model = listed_model.map_or(requested_model, |(id, _)| id);
        process.await_response(self.connection.set_model(&self.handle, session_options, model)).await?.map_err(|_| {
            let ids: Vec<&str> = models.iter().map(|(id, _)| *id).collect();
            let alternatives =
                if ids.is_empty() { String::new() } else { format!(", or choose from {}", ids.join(", ")) };
            let fix = truncate_line(&format!("remove `model` from agents/{}.md{alternatives}", spec.agent.id), 400);
            TurnError::Fatal(format!("has no model {}; {fix}", quote_user_input(requested_model)))
        })
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.connection.remove_listener(&self.handle);
    }
}

/// Returns `None` if there is no session to resume, or if the agent no longer has it.
async fn try_restore_session(
    process: &AgentProcess,
    connection: &Connection,
    spec: &SessionSpec,
    params: &SessionParams<'_>,
    event_router: &Arc<SessionEventRouter>,
) -> Result<Option<(SessionHandle, SessionOptions)>, TurnError> {
    let Some(handle) = spec.handle.as_ref().filter(|_| connection.can_restore()) else { return Ok(None) };
    connection.add_listener(handle, event_router.clone());
    let error = match process.await_response(connection.restore_session(handle, params)).await? {
        Ok(session_options) => return Ok(Some((handle.clone(), session_options))),
        Err(error) => error,
    };
    connection.remove_listener(handle);
    match process.error_classifier().classify_rpc_error(&error) {
        TurnError::Retryable(reason) => {
            info!(reason, "the session could not be resumed");
            Ok(None)
        }
        // A login error or rate limit must not discard the session history.
        error => Err(error),
    }
}
