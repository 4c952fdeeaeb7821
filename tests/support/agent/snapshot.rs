//! Restores the sessions of an earlier run, so that they can be resumed.

use serde::Deserialize;

use super::{ScriptedAgents, StoredSession};

#[derive(Deserialize)]
pub struct SessionSnapshot {
    id: String,
    instructions: String,
    prompt_count: usize,
    usd: f64,
}

impl ScriptedAgents {
    pub fn restore_sessions(&self, sessions: Vec<SessionSnapshot>) {
        self.shared.state.update_state(|state| {
            for SessionSnapshot { id, instructions, prompt_count, usd } in sessions {
                state.created_session_count += 1;
                state
                    .sessions
                    .insert(id, StoredSession { instructions, prompt_count, usd, ..StoredSession::default() });
            }
        });
    }
}
