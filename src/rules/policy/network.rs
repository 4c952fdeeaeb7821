//! Decides which hosts a sandbox may connect to.

use crate::domain::{
    AddressScope, ChatThreadStatus, ConnectionRequest, GlobalState, Host, HostPattern, HostRefusal, HostVerdict,
    ProjectHosts, Settings, Thread,
};

/// Per thread. Bounds the messages that a loop over random names can cause.
pub const MAX_OPEN_HOST_QUESTIONS: usize = 5;
/// Per project. Bounds the stored state if the base branch's tests contact random names.
const MAX_LEARNED_HOSTS: usize = 1000;

/// `threads` are those that `request` names. They share a process, so a host that one of them may reach is allowed.
pub fn decide_connection(
    request: &ConnectionRequest,
    threads: &[Thread],
    global_state: &GlobalState,
    settings: &Settings,
) -> HostVerdict {
    let (host, project_hosts) = (&request.host, global_state.get_project_hosts(&request.project));
    let patterns =
        settings.find_project(request.project.as_str()).into_iter().flat_map(|project| &project.allowed_hosts);
    // A wildcard also matches names that the user does not control, and a user who is asked does not see the address.
    let configured_scopes = patterns.filter(|pattern| pattern.matches_host(host)).map(|pattern| match pattern {
        HostPattern::Exact(_) => AddressScope::Private,
        HostPattern::Subdomains(_) => AddressScope::Public,
    });
    let is_approved =
        project_hosts.always_allowed.contains(host) || threads.iter().any(|thread| thread.hosts.allowed.contains(host));
    let widest_scope = configured_scopes
        .chain(request.is_base_code.then_some(AddressScope::Private))
        .chain(request.agent_hosts.allowed.get(host).copied())
        .chain(project_hosts.learned.get(host).copied())
        .chain(is_approved.then_some(AddressScope::Public))
        .max();

    let is_awaiting_answer = |thread| is_host_question_due(host, thread) || has_host_question(host, thread);
    if let Some(scope) = widest_scope {
        HostVerdict::Allow(scope)
    } else if request.agent_hosts.nonessential.contains(host) {
        HostVerdict::Refuse(HostRefusal::NotListed)
    } else if request.can_await_baseline && !project_hosts.has_baseline {
        HostVerdict::WaitForBaseline
    } else if threads.iter().any(is_awaiting_answer) {
        HostVerdict::Refuse(HostRefusal::AwaitingAnswer)
    } else if threads.iter().any(|thread| thread.hosts.denied.contains(host)) {
        HostVerdict::Refuse(HostRefusal::Denied)
    } else if threads.iter().any(has_max_host_questions) {
        HostVerdict::Refuse(HostRefusal::TooManyQuestions)
    } else {
        HostVerdict::Refuse(HostRefusal::NotListed)
    }
}

/// Returns true if a refused connection to `host` causes a new question in `thread`.
pub fn is_host_question_due(host: &Host, thread: &Thread) -> bool {
    thread.chat_status == ChatThreadStatus::Active
        && !thread.hosts.allowed.contains(host)
        && !thread.hosts.denied.contains(host)
        && !has_host_question(host, thread)
        && !has_max_host_questions(thread)
}

pub fn has_host_question(host: &Host, thread: &Thread) -> bool {
    thread.iter_host_questions().any(|(_, asked_host)| asked_host == host)
}

pub fn has_max_host_questions(thread: &Thread) -> bool {
    thread.iter_host_questions().count() >= MAX_OPEN_HOST_QUESTIONS
}

/// Returns true if a contact from the base branch adds `host` to `hosts`, or widens its scope.
pub fn should_learn_host(host: &Host, scope: AddressScope, hosts: &ProjectHosts) -> bool {
    hosts.learned.get(host).map_or(hosts.learned.len() < MAX_LEARNED_HOSTS, |known_scope| *known_scope < scope)
}
