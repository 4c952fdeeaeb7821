//! The text of a question about a host, and of the lists of allowed hosts. Users see a host only in a code block, which
//! no platform turns into a link.

use super::json::AllowedHostJson;
use crate::domain::{ButtonStyle, Host, RichText, Thread, make_code_block};
use crate::rules::{
    Context,
    policy::{choices::HostChoice, network::MAX_OPEN_HOST_QUESTIONS},
};
use crate::text;

/// `is_last` is set if the question brings the thread to its limit of open ones.
pub fn format_host_question(host: &Host, is_last: bool, thread: &Thread, cx: &Context) -> RichText {
    let subject = thread.get_running_agent().map_or("A command".to_owned(), |agent| agent.to_string());
    text![
        cx.mention_requester(thread),
        format!(" {subject} tried to connect to a host that is not allowed:"),
        make_code_block("", host),
        "If you allow it, commands can send the project's files there.",
        is_last.then(|| format!(" {}", describe_question_limit()))
    ]
}

/// Formats the transcript entry that tells agents about the question.
pub fn format_host_refusal_entry(host: &Host, is_last: bool) -> String {
    let suffix = if is_last { describe_question_limit() } else { String::new() };
    let entry =
        format!("The sandbox's proxy refused a connection to `{host}`, and a person is asked about it. {suffix}");
    entry.trim_end().to_owned()
}

fn describe_question_limit() -> String {
    format!("While {MAX_OPEN_HOST_QUESTIONS} such questions are open, other hosts are refused without one.")
}

pub fn format_host_answer_entry(host: &Host, choice: HostChoice) -> String {
    match choice {
        HostChoice::ThisTask | HostChoice::Always => format!("A person allowed `{host}`. Retry what it blocked."),
        HostChoice::Deny => format!("A person denied `{host}`. Do without it, and do not work around that."),
    }
}

pub fn format_host_button(choice: HostChoice) -> (String, ButtonStyle) {
    let (label, style) = match choice {
        HostChoice::ThisTask => ("This task", ButtonStyle::Primary),
        HostChoice::Always => ("Always", ButtonStyle::Ordinary),
        HostChoice::Deny => ("Deny", ButtonStyle::Danger),
    };
    (label.to_owned(), style)
}

pub fn format_host_verdict(choice: HostChoice) -> &'static str {
    match choice {
        HostChoice::ThisTask => "Allowed for this task",
        HostChoice::Always => "Always allowed",
        HostChoice::Deny => "Denied",
    }
}

/// Lists the allowed hosts of every project, and those of `thread`, for `access list`.
pub fn list_allowed_hosts(thread: Option<&Thread>, cx: &Context) -> (Vec<RichText>, Vec<AllowedHostJson>) {
    fn to_strings(hosts: impl IntoIterator<Item: ToString>) -> Vec<String> {
        hosts.into_iter().map(|host| host.to_string()).collect()
    }
    let project_groups = cx.settings.projects.iter().flat_map(|project| {
        let (id, hosts) = (&project.id, cx.global_state.get_project_hosts(&project.id));
        [
            (id, "allowed_hosts", "in `allowed_hosts`", to_strings(&project.allowed_hosts)),
            (id, "base", "contacted by the base branch", to_strings(hosts.learned.keys())),
            (id, "always", "always allowed", to_strings(&hosts.always_allowed)),
        ]
    });
    let thread_group =
        thread.map(|thread| (&thread.project, "thread", "allowed in this thread", to_strings(&thread.hosts.allowed)));
    let (mut sections, mut entries) = (Vec::new(), Vec::new());
    for (project, source, description, hosts) in project_groups.chain(thread_group).filter(|group| !group.3.is_empty())
    {
        sections.push(text![format!("Hosts of {project}, {description}:"), make_code_block("", hosts.join("\n"))]);
        entries.extend(hosts.into_iter().map(|host| AllowedHostJson { project: project.to_string(), host, source }));
    }
    (sections, entries)
}
