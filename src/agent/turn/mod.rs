//! Runs one turn: sends a prompt to an open session and waits until the agent responds, is stopped or stalls.

mod event_loop;
mod outcome;
mod permission;
mod response;
mod stall_detector;
mod tool_calls;

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::timeout;
use tracing::warn;

use self::{
    event_loop::TurnEventLoop,
    outcome::{CancelCause, PromptOutcome},
};
use super::{
    acp::{AcpError, Connection, PromptCompletion, StopReason},
    session::OpenSession,
};
use crate::{
    domain::{SessionHandle, TurnError},
    launcher::Launcher,
    ports::{Prompt, PromptEnd, TurnChannels, TurnOutput},
};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);
const PROMPT_AFTER_DENIAL: &str = "That was denied. Go on without it, or say why you cannot.";
const MAX_PROMPTS_AFTER_DENIAL: usize = 3;

pub async fn run_turn(
    session: &mut OpenSession,
    launcher: &dyn Launcher,
    mut prompt: Prompt,
    channels: TurnChannels,
) -> Result<TurnOutput, TurnError> {
    if channels.cancellation.is_cancelled() {
        return Ok(TurnOutput { response: String::new(), end: PromptEnd::Cancelled, prompt_discarded: true });
    }
    if let Some(instructions) = &session.pending_instructions {
        prompt.text = format!("<instructions>\n{instructions}\n</instructions>\n\n{}", prompt.text);
    }
    // Cloned, because `session` is borrowed mutably while the event loop and the prompt are alive.
    let process = session.process.clone();
    let connection = session.connection.clone();
    let event_router = session.event_router.clone();
    let handle = session.handle.clone();
    let working_directory = session.working_directory.clone();

    let is_denied = AtomicBool::new(false);
    let initial_cost_usd = event_router.get_reported_cost();
    let events = event_router.begin_turn();
    let mut event_loop = TurnEventLoop::new(events, &channels, &working_directory, launcher, &process, &is_denied);
    let prompt_future = process.await_response(send_prompt(&connection, &handle, prompt, &is_denied));
    let mut prompt_future = pin!(prompt_future.map(|response| {
        PromptOutcome::from_response(response, event_router.get_reported_cost() != initial_cost_usd)
    }));

    let outcome = match event_loop.run_until_complete(&mut prompt_future).await {
        Some(outcome) => outcome,
        None => {
            let cause = match channels.stall_timeout {
                Some(stall_timeout) if !channels.cancellation.is_cancelled() => CancelCause::Stall(stall_timeout),
                _ => CancelCause::Stop,
            };
            // Prevents `send_prompt` from mistaking this cancel for a denial and prompting again.
            is_denied.store(false, Ordering::Relaxed);
            connection.cancel_turn(&handle);
            let late_outcome = timeout(CANCEL_TIMEOUT, event_loop.drain_after_cancel(prompt_future)).await.ok();
            Box::pin(clean_up_cancelled_turn(session, late_outcome.is_some())).await;
            PromptOutcome::Cancelled { cause, completion: late_outcome.and_then(|outcome| outcome.get_completion()) }
        }
    };
    if outcome.is_prompt_retained(process.preset) {
        session.pending_instructions = None;
    }
    if let Some(completion) = outcome.get_completion() {
        event_loop.report_token_usage(completion.token_count);
    }
    let output = event_loop.finish_turn().await;
    if matches!(outcome, PromptOutcome::BudgetExhausted) {
        // Claude Code receives a new budget only when the session is reopened.
        session.close().await;
    }
    outcome.into_turn_result(output, process.preset, process.error_classifier())
}

/// Sends `prompt`. Codex treats a denied permission as a cancel and ends its turn with no response, so it is then
/// prompted to continue.
async fn send_prompt(
    connection: &Connection,
    session: &SessionHandle,
    prompt: Prompt,
    is_denied: &AtomicBool,
) -> Result<PromptCompletion, AcpError> {
    let mut completion = connection.send_prompt(session, prompt).await?;
    for _ in 0..MAX_PROMPTS_AFTER_DENIAL {
        if completion.stop_reason != StopReason::Cancelled || !is_denied.swap(false, Ordering::Relaxed) {
            break;
        }
        let next_completion = connection
            .send_prompt(session, Prompt { text: PROMPT_AFTER_DENIAL.to_owned(), images: Vec::new() })
            .await?;
        completion =
            PromptCompletion { token_count: completion.token_count + next_completion.token_count, ..next_completion };
    }
    Ok(completion)
}

/// Terminates the commands of a cancelled turn, because some agents leave them running. If the agent acknowledges
/// neither the cancel nor a close, kills its process.
async fn clean_up_cancelled_turn(session: &mut OpenSession, is_cancel_acknowledged: bool) {
    if is_cancel_acknowledged {
        session.terminate_commands().await;
    } else if !session.close().await {
        warn!("the agent did not acknowledge `session/cancel`; killing its process");
        session.process.kill().await;
    }
}
