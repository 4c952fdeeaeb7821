//! The ways in which a prompt can end, and the turn result of each.

use std::time::Duration;

use super::response::ResponseBuffer;
use crate::{
    agent::{
        acp::{PromptCompletion, RpcError, StopReason},
        error::ErrorClassifier,
        presets,
    },
    config::Preset,
    domain::{TurnError, format_duration},
    ports::{PromptEnd, TurnOutput},
};

pub enum PromptOutcome {
    Completed(PromptCompletion),
    /// The agent spent the budget with which its session was opened.
    BudgetExhausted,
    Failed(RpcError),
    ProcessExited(TurnError),
    /// threadcrew cancelled the prompt. `completion` is the agent's response, if one arrived in time.
    Cancelled {
        cause: CancelCause,
        completion: Option<PromptCompletion>,
    },
}

pub enum CancelCause {
    /// The orchestrator stopped the turn.
    Stop,
    /// The agent showed no activity for this duration.
    Stall(Duration),
}

/// What the agent sent as session updates during a turn.
pub struct StreamedOutput {
    pub response: ResponseBuffer,
    /// Whether the agent reported a failed model request.
    pub has_model_failed: bool,
}

impl PromptOutcome {
    /// `response` is the result of `AgentProcess::await_response`. A budget error without `has_reported_cost` is a
    /// failure, because renewing the allowance would repeat it indefinitely.
    pub fn from_response(
        response: Result<Result<PromptCompletion, RpcError>, TurnError>,
        has_reported_cost: bool,
    ) -> Self {
        match response {
            Ok(Ok(completion)) => PromptOutcome::Completed(completion),
            Ok(Err(error)) if has_reported_cost && presets::is_out_of_budget(&error) => PromptOutcome::BudgetExhausted,
            Ok(Err(error)) => PromptOutcome::Failed(error),
            Err(error) => PromptOutcome::ProcessExited(error),
        }
    }

    pub fn get_completion(&self) -> Option<PromptCompletion> {
        match self {
            PromptOutcome::Completed(completion) => Some(*completion),
            PromptOutcome::Cancelled { completion, .. } => *completion,
            PromptOutcome::BudgetExhausted | PromptOutcome::Failed(_) | PromptOutcome::ProcessExited(_) => None,
        }
    }

    /// Returns whether a cancel took effect. The turn may have completed before the agent received the cancel.
    fn is_cancel_effective(&self) -> bool {
        matches!(self, PromptOutcome::Cancelled { completion, .. }
            if completion.is_none_or(|completion| completion.stop_reason == StopReason::Cancelled))
    }

    fn is_prompt_discarded(&self, preset: Option<Preset>) -> bool {
        self.is_cancel_effective() && presets::is_cancelled_turn_discarded(preset)
    }

    /// Returns whether the prompt is known to be in the session's history.
    pub fn is_prompt_retained(&self, preset: Option<Preset>) -> bool {
        self.get_completion().is_some_and(|completion| completion.stop_reason != StopReason::Refusal)
            && !self.is_prompt_discarded(preset)
    }

    pub fn into_turn_result(
        self,
        StreamedOutput { response, has_model_failed }: StreamedOutput,
        preset: Option<Preset>,
        classifier: &ErrorClassifier,
    ) -> Result<TurnOutput, TurnError> {
        let end = match self {
            PromptOutcome::BudgetExhausted => PromptEnd::AllowanceSpent,
            _ if self.is_cancel_effective() => PromptEnd::Cancelled,
            _ => PromptEnd::Completed,
        };
        let prompt_discarded = self.is_prompt_discarded(preset);
        let response = match self {
            PromptOutcome::ProcessExited(error) => return Err(error),
            PromptOutcome::Cancelled { cause: CancelCause::Stall(timeout), .. } => {
                let timeout = format_duration(timeout.as_secs());
                return Err(TurnError::Retryable(format!("stalled with no activity for {timeout}")));
            }
            PromptOutcome::Cancelled { cause: CancelCause::Stop, .. } | PromptOutcome::BudgetExhausted => {
                response.into_text()
            }
            PromptOutcome::Failed(error) if !(has_model_failed && error.is_internal()) => {
                return Err(classifier.classify_rpc_error(&error));
            }
            // Codex sends the provider's error as message text, then a generic error or a normal response.
            PromptOutcome::Failed(_) => return Err(classifier.classify_provider_error(response.get_last_segment())),
            PromptOutcome::Completed(_) if has_model_failed => {
                return Err(classifier.classify_provider_error(response.get_last_segment()));
            }
            PromptOutcome::Completed(completion) => match completion.stop_reason {
                StopReason::Refusal => {
                    let quoted_output = classifier.quote_output(response.get_last_segment());
                    return Err(TurnError::Rejected(format!(
                        "was refused by its model{quoted_output}; rephrase the whole request and send it again"
                    )));
                }
                StopReason::LimitReached => response.into_text_with_limit_notice(),
                StopReason::EndTurn | StopReason::Cancelled => response.into_text(),
            },
        };
        Ok(TurnOutput { response, end, prompt_discarded })
    }
}
