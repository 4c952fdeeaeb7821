//! Questions about hosts that the proxy refused: posting them, applying the answer, and resuming the work.

use super::{input_request, pause};
use crate::domain::{
    AddressScope, AgentId, Host, InputRequestKind, OutgoingMessage, Pause, PauseReason, ProjectId, Reply, Thread,
    ThreadEvent, TranscriptAuthor, TranscriptEntry, TurnReason, TurnRequest, User, make_plain_span,
};
use crate::rules::{
    Context, messages,
    policy::{
        choices::{HOST_CHOICES, HostChoice},
        network,
    },
};
use crate::text;

pub fn learn_host(project: &ProjectId, host: Host, scope: AddressScope, cx: &mut Context) {
    let hosts = &mut cx.global_state.get_project_mut(project).hosts;
    if network::should_learn_host(&host, scope, hosts) {
        hosts.learned.insert(host, scope);
    }
}

pub fn post_host_question(host: Host, thread: &mut Thread, cx: &mut Context) {
    // Another connection or an answer may have come between the refusal and this event.
    let is_always_allowed = cx.global_state.get_project_hosts(&thread.project).always_allowed.contains(&host);
    if is_always_allowed || !network::is_host_question_due(&host, thread) {
        return;
    }
    let is_last = thread.iter_host_questions().count() + 1 == network::MAX_OPEN_HOST_QUESTIONS;
    let message = OutgoingMessage::new(messages::format_host_question(&host, is_last, thread, cx));
    record_notice(messages::format_host_refusal_entry(&host, is_last), thread, cx);
    let buttons = HOST_CHOICES.map(messages::format_host_button).to_vec();
    input_request::post_input_request(InputRequestKind::Host(host), message, buttons, thread, cx);
}

/// Stores the `choice` that `user` made. `Always` also answers the same question in the project's other open tasks.
pub fn apply_host_choice(choice: HostChoice, host: &Host, user: &User, thread: &mut Thread, cx: &mut Context) -> Reply {
    match choice {
        HostChoice::ThisTask => _ = thread.hosts.allowed.insert(host.clone()),
        HostChoice::Deny => _ = thread.hosts.denied.insert(host.clone()),
        HostChoice::Always => {
            cx.global_state.get_project_mut(&thread.project).hosts.always_allowed.insert(host.clone());
            let other_tasks = cx.query_results.tasks.iter().filter(|other| other.id != thread.id);
            for other in other_tasks.filter(|other| other.project == thread.project) {
                if network::has_host_question(host, other) {
                    cx.send_thread_event(other.id, ThreadEvent::HostAlwaysAllowed(host.clone(), user.clone()));
                }
            }
        }
    }
    close_host_question(choice, host, user, thread, cx);
    Reply::ok(format!("{}.", messages::format_host_verdict(choice)))
}

/// Shows the answer to users and agents. An allowed host also ends a pause that its refusal can have caused.
pub fn close_host_question(choice: HostChoice, host: &Host, user: &User, thread: &mut Thread, cx: &mut Context) {
    let outcome = text![messages::format_host_verdict(choice), " by ", make_plain_span(&user.name), "."];
    input_request::close_input_requests(thread, |kind| *kind == InputRequestKind::Host(host.clone()), &outcome);
    record_notice(messages::format_host_answer_entry(host, choice), thread, cx);
    match &thread.pause {
        _ if choice == HostChoice::Deny => {}
        Some(pause @ Pause { reason: PauseReason::Question(_), .. }) => {
            let agent = pause.agent.clone();
            pause::clear_pause("Withdrawn, because a host was allowed. It is repeated if it still applies.", thread);
            withdraw_agent_question(&agent, thread, cx);
        }
        Some(pause) if can_result_from_refusal(&pause.reason) => pause::continue_thread(user, thread, cx),
        Some(_) => {}
        None => thread.hosts.is_retry_due = thread.running.is_some(),
    }
}

/// Replaces `pause` with another attempt, and returns true, if a host was allowed while the step that led to it ran.
pub fn retry_instead_of_pause(pause: &Pause, thread: &mut Thread, cx: &mut Context) -> bool {
    let is_retry_due = std::mem::take(&mut thread.hosts.is_retry_due);
    if !is_retry_due || !can_result_from_refusal(&pause.reason) || !thread.undelivered_messages.is_empty() {
        return false;
    }
    if matches!(pause.reason, PauseReason::Question(_)) {
        withdraw_agent_question(&pause.agent, thread, cx);
    }
    true
}

/// Lets `agent` continue after a host was allowed. Its question may be about something else, so it must not take that
/// as consent.
fn withdraw_agent_question(agent: &AgentId, thread: &mut Thread, cx: &mut Context) {
    let notice = "Nobody has answered your question, and this is no consent to it. It was withdrawn because a host was \
                  allowed. Ask it again if it still applies.";
    record_notice(notice.to_owned(), thread, cx);
    thread.step_queue.enqueue_turn(TurnRequest::new(agent, TurnReason::Continue, thread.get_next_seq()));
}

/// Returns false for the pauses that a user or a limit caused.
fn can_result_from_refusal(reason: &PauseReason) -> bool {
    matches!(reason, PauseReason::Question(_) | PauseReason::Error { .. })
}

/// Removes `host` from what `access list` shows for `thread`, except `allowed_hosts`, and withdraws its denial in
/// `thread`. Returns true if anything changed.
pub fn forget_host(host: &Host, thread: Option<&mut Thread>, cx: &mut Context) -> bool {
    let mut was_known =
        thread.is_some_and(|thread| thread.hosts.allowed.remove(host) | thread.hosts.denied.remove(host));
    for project in cx.global_state.projects.values_mut() {
        was_known |= project.hosts.always_allowed.remove(host) | project.hosts.learned.remove(host).is_some();
    }
    was_known
}

fn record_notice(text: String, thread: &mut Thread, cx: &mut Context) {
    cx.record_entry(thread, TranscriptEntry::new(TranscriptAuthor::Orchestrator, text));
}
