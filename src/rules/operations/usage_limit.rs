//! Holds a runtime at its provider's usage limit, and transfers its agents' work to their fallbacks and back.

use super::{deferral, participants, summary};
use crate::domain::{AgentId, RuntimeId, Thread, Time, TranscriptAuthor, TranscriptEntry};
use crate::rules::{Context, messages, policy::hold};

/// Holds the runtime of the running turn until `resets_at`, unless that time is invalid. Only the thread that starts the
/// hold gets a notice.
pub fn hold_runtime(resets_at: Time, thread: &Thread, cx: &mut Context) {
    let agent = thread.get_running_agent().and_then(|agent| cx.settings.find_agent(agent.as_str()));
    let Some(agent) = agent.filter(|_| hold::is_reset_time_valid(resets_at, cx.now)) else { return };
    let was_held = hold::is_at_usage_limit(&agent.id, cx);
    let held_until = cx.global_state.usage_limits.entry(agent.runtime.clone()).or_insert(resets_at);
    *held_until = if was_held { resets_at.max(*held_until) } else { resets_at };
    if !was_held {
        let notice = messages::format_usage_limit_notice(&agent.runtime, resets_at, cx);
        cx.post_notice(thread, notice.clone());
        summary::announce_private_hold(notice, thread, cx);
    }
}

pub fn release_runtime(runtime: &RuntimeId, cx: &mut Context) {
    cx.global_state.usage_limits.remove(runtime);
    deferral::reevaluate_deferred_threads(cx);
}

/// Before a turn, returns the work of a fallback to an agent whose limit has reset, or transfers the work of an agent
/// that is at its limit to its fallback.
pub fn update_substitutions(thread: &mut Thread, cx: &mut Context) {
    let get_next_agent = |thread: &Thread| Some(thread.step_queue.peek_next_step()?.as_turn_request()?.agent.clone());
    let Some(agent) = get_next_agent(thread) else { return };
    let expired_substitution = thread.substitutions.clone().into_iter().find(|(substitute, original)| {
        [substitute, original].contains(&&agent)
            && cx.settings.get_role(original).is_some()
            && !hold::is_at_usage_limit(original, cx)
    });
    if let Some((substitute, original)) = expired_substitution {
        return transfer_work(&substitute, &original, "The usage limit has reset", thread, cx);
    }

    let Some(substitute) = hold::find_substitute(&agent, cx) else { return };
    let original = thread.substitutions.get(&agent).unwrap_or(&agent).clone();
    match thread.sessions.get(substitute).cloned() {
        None => transfer_work(&agent, substitute, "A usage limit is reached", thread, cx),
        // `agent` was mentioned again, and its fallback continues in the same session.
        Some(session) if thread.substitutions.get(substitute) == Some(&original) => {
            participants::replace_participant(&agent, substitute, thread);
            thread.sessions.insert(substitute.clone(), session);
        }
        // The fallback takes part in its own right, so its work could not be separated again after the reset.
        Some(_) => return,
    }
    thread.substitutions.insert(substitute.clone(), original);
}

fn transfer_work(old_agent: &AgentId, new_agent: &AgentId, reason: &str, thread: &mut Thread, cx: &mut Context) {
    participants::replace_participant(old_agent, new_agent, thread);
    let text = format!("{reason}, so {new_agent} takes over from {old_agent}.");
    cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Orchestrator, text));
}
