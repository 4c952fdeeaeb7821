//! Tests an agent's installation and login for `doctor`.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::AcpAgents;
use crate::{
    domain::{Access, Agent, ExecutionTarget, ProjectId, ThreadId, TurnError},
    ports::{Agents, Prompt, SessionSpec, TurnChannels, WorkingDirectory},
};

const STALL_TIMEOUT: Duration = Duration::from_secs(45);

impl AcpAgents {
    /// Starts `agent` with its model and sends one short prompt, because some agents detect a missing login only then.
    /// The error is a user-facing message that continues a sentence starting with the agent's name.
    pub async fn check_agent(&self, agent: &Agent, project: &ProjectId) -> Result<(), String> {
        let directory = self.launchers.get_launcher(&agent.runtime).get_work_directory(project);
        let home = directory.join("homes/doctor").join(agent.runtime.as_str().replace('/', "-"));
        let target = ExecutionTarget {
            is_task: false,
            home: Some(home),
            ..ExecutionTarget::new(project, &agent.runtime, ThreadId::default())
        };
        let spec = SessionSpec {
            agent: agent.clone(),
            working_directory: WorkingDirectory { target, cwd: directory.clone(), project_files: directory },
            access: Access::ReadOnly,
            handle: None,
            instructions: format!("You are {}, and this is a test of your connection.", agent.id),
            is_first_turn: true,
            session_usd: 0.0,
            allowance_usd: None,
        };
        let channels = TurnChannels {
            // The receiver is dropped, so every permission request is denied.
            events: mpsc::channel(1).0,
            activity: watch::Sender::default(),
            cancellation: CancellationToken::new(),
            stall_timeout: Some(STALL_TIMEOUT),
        };
        let prompt = Prompt { text: "Answer only OK.".to_owned(), images: Vec::new() };
        match async { self.open_session(spec).await?.run_turn(prompt, channels).await }.await {
            Ok(_) => Ok(()),
            Err(
                TurnError::Fatal(reason)
                | TurnError::Rejected(reason)
                | TurnError::RateLimited(reason)
                | TurnError::UsageLimit { description: reason, .. }
                | TurnError::Retryable(reason)
                | TurnError::Interrupted(reason),
            ) => Err(reason),
        }
    }
}
