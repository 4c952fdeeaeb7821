//! Agent-to-agent messages: handoffs and the exchange counter.

use super::{participants, work_items};
use crate::domain::{AgentId, PauseReason, Seq, Thread, TurnReason, TurnRequest, WorkItemKind, truncate_line};
use crate::rules::{Context, parse};

pub fn is_exchange_limit_reached(thread: &Thread, cx: &Context) -> bool {
    thread.exchanges >= cx.settings.limits.exchanges
}

pub fn reset_exchange_count(thread: &mut Thread) {
    thread.exchanges = 0;
    thread.exchange_summaries.clear();
}

/// Enqueues a turn for `recipient`. In a task, completes the handoff item that `sender` has from `recipient`, or else
/// assigns a new one to `recipient`.
pub fn dispatch_handoff(
    sender: &AgentId,
    recipient: &AgentId,
    text: &str,
    first_seq: Seq,
    thread: &mut Thread,
    cx: &mut Context,
) {
    if !participants::add_participant(recipient, thread, cx) {
        return;
    }
    let is_answer = work_items::complete_item(sender, &WorkItemKind::HandOff { from: recipient.clone() }, thread);
    let reason = if is_answer {
        TurnReason::Answer { from: sender.clone() }
    } else {
        work_items::assign_item(recipient, WorkItemKind::HandOff { from: sender.clone() }, thread);
        TurnReason::HandOff { from: sender.clone() }
    };
    enqueue_exchange(TurnRequest::new(recipient, reason, first_seq), sender, text, thread);
}

/// Enqueues an agent-initiated turn and logs `text` for the summary. The exchange is counted when the turn starts.
pub fn enqueue_exchange(turn_request: TurnRequest, sender: &AgentId, text: &str, thread: &mut Thread) {
    thread.exchange_summaries.push(format!("{sender} to {}: {}", turn_request.agent, truncate_line(text, 80)));
    thread.step_queue.enqueue_turn(turn_request);
}

/// Builds the pause reason for the exchange limit. The summary is `response_text` without its handoffs, or else the log
/// of exchanges.
pub fn build_exchange_limit_reason(response_text: &str, thread: &Thread, cx: &Context) -> PauseReason {
    let agent_summary = parse::strip_handoff_sentences(response_text, cx.settings);
    let summary = match (agent_summary.is_empty(), thread.exchange_summaries.is_empty()) {
        (false, _) => agent_summary,
        (true, false) => thread.exchange_summaries.join("; "),
        (true, true) => "the agents were answering another bot".to_owned(),
    };
    PauseReason::ExchangeLimit { summary: truncate_line(&summary, 600).trim_end_matches('.').to_owned() }
}
