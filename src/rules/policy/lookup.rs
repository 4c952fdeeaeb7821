//! Resolves the agent, project or task that a request names or implies.

use crate::domain::{
    Agent, AgentId, ChatContext, Project, ProjectId, Role, Settings, TaskName, Thread, ThreadSelector, quote_user_input,
};
use crate::rules::{Context, parse};

pub fn find_agent<'a>(name: &str, settings: &'a Settings) -> Result<&'a Agent, String> {
    settings.find_agent(name).ok_or_else(|| {
        let agent_names: Vec<_> = settings.agents.iter().map(|agent| agent.id.as_str()).collect();
        format!("There is no agent named {}. Choose one of: {}.", quote_user_input(name), agent_names.join(", "))
    })
}

/// Returns the first reviewer other than `owner`, or `None` if there is none or `max_thread_agents` is 1.
pub fn select_reviewer<'a>(owner: &AgentId, cx: &Context<'a>) -> Option<&'a Agent> {
    let has_capacity = cx.settings.limits.max_thread_agents > 1;
    cx.settings.filter_agents_by_role(Role::Reviewer).find(|reviewer| has_capacity && reviewer.id != *owner)
}

/// Returns the project called `name`, else the channel's project, else `fallback_project`, else the only project.
pub fn select_project<'a>(
    name: Option<&str>,
    chat_context: Option<&ChatContext>,
    fallback_project: Option<&ProjectId>,
    settings: &'a Settings,
) -> Result<&'a Project, String> {
    let list_project_names =
        || settings.projects.iter().map(|project| project.id.as_str()).collect::<Vec<_>>().join(", ");
    if let Some(name) = name {
        let format_error = || {
            format!("There is no project named {}. Choose one of: {}.", quote_user_input(name), list_project_names())
        };
        return settings.find_project(name).ok_or_else(format_error);
    }
    chat_context
        .and_then(|chat_context| find_channel_project(chat_context, settings))
        .or_else(|| settings.find_project(fallback_project?.as_str()))
        .or(settings.projects.first().filter(|_| settings.projects.len() == 1))
        .ok_or_else(|| format!("Specify a project with `project:` and one of: {}.", list_project_names()))
}

/// Returns the project only if `thread` is a task. A conversation's project may be a guess, so new tasks do not inherit
/// it.
pub fn get_task_project(thread: &Thread) -> Option<&ProjectId> {
    thread.task.as_ref().map(|_| &thread.project)
}

/// Like [`select_project`], but falls back to the project of an issue in `description`, as in `Fix the crash in
/// acme/web#150`.
pub fn select_project_for_description<'a>(
    description: &str,
    name: Option<&str>,
    chat_context: Option<&ChatContext>,
    fallback_project: Option<&ProjectId>,
    settings: &'a Settings,
) -> Result<&'a Project, String> {
    let find_referenced_project = || {
        find_repository_project(parse::find_issue_reference(description)?.repository?, settings)
            .ok()
            .filter(|_| name.is_none())
    };
    select_project(name, chat_context, fallback_project, settings)
        .or_else(|error| find_referenced_project().ok_or(error))
}

/// Returns the channel's project for a top-level request only, since a thread may belong to a different project than
/// its channel.
pub fn find_implied_project<'a>(chat_context: Option<&ChatContext>, settings: &'a Settings) -> Option<&'a ProjectId> {
    Some(&find_channel_project(chat_context.filter(|chat_context| chat_context.thread.is_none())?, settings)?.id)
}

pub fn find_channel_project<'a>(chat_context: &ChatContext, settings: &'a Settings) -> Option<&'a Project> {
    settings
        .projects
        .iter()
        .find(|project| project.channels.iter().any(|name| name.matches_channel(&chat_context.channel)))
}

pub fn find_repository_project<'a>(repository: &str, settings: &'a Settings) -> Result<&'a Project, String> {
    let format_error = || {
        format!("No project is configured for {}. Add one with that `github` setting.", quote_user_input(repository))
    };
    settings.projects.iter().find(|project| is_project_repository(repository, project)).ok_or_else(format_error)
}

pub fn is_project_repository(repository: &str, project: &Project) -> bool {
    project.github.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(repository))
}

/// Returns the selector for the thread of the task that `name` identifies.
pub fn select_task_thread(name: &TaskName, chat_context: Option<&ChatContext>, settings: &Settings) -> ThreadSelector {
    match name {
        TaskName::Number(number) => ThreadSelector::Task(*number),
        TaskName::Issue { repository: Some(repository), number } => find_repository_project(repository, settings)
            .map_or(ThreadSelector::None, |project| ThreadSelector::Issue(project.id.clone(), *number)),
        TaskName::Issue { repository: None, number } => {
            ThreadSelector::IssueInAnyProject(find_implied_project(chat_context, settings).cloned(), *number)
        }
    }
}
