//! Executes commands, for all chat platforms and the CLI.

mod admin;
mod queries;
mod schedule;
mod thread;

use crate::domain::{Command, CommandRequest, Reply, Thread, TranscriptAuthor, TranscriptEntry};
use crate::rules::{
    Context, messages,
    operations::task::assign::{self, AssignArguments},
    policy::{lookup, privacy},
};

pub fn handle_command(request: CommandRequest, thread: Option<&mut Thread>, cx: &mut Context) {
    if let Some(reply) = execute_command(&request, thread, cx).unwrap_or_else(|error| Some(Reply::from_error(error))) {
        cx.send_reply(&request.reply_to, reply);
    }
}

/// Returns `Ok(None)` if the reply is deferred, or if the effect is already visible in the thread.
fn execute_command(
    request: &CommandRequest,
    thread: Option<&mut Thread>,
    cx: &mut Context,
) -> Result<Option<Reply>, String> {
    let thread = thread.filter(|thread| {
        privacy::can_access_thread(thread, request.reply_to.origin.as_ref(), &cx.global_state.channels)
    });
    if request.invocation.task.is_some() && thread.is_none() {
        return Err("There is no such task. `tasks` lists them.".to_owned());
    }
    reject_ambiguous_issue(request, cx)?;
    let reply = match &request.invocation.command {
        Command::Assign { task, agent, project, blocked_by, base } => {
            let description = TranscriptEntry::new(TranscriptAuthor::User(request.user.name.clone()), task);
            let arguments = AssignArguments { description, agent: agent.as_deref(), project: project.as_deref() };
            assign::assign_from_command(arguments, *blocked_by, base.clone(), request, thread.as_deref(), cx);
            return Ok(None);
        }
        Command::InThread(command) => {
            let thread = thread.ok_or("Use this command in a crew thread, or specify a task such as 142 or T7.")?;
            return thread::execute_thread_command(command, request, thread, cx);
        }
        Command::Tasks => queries::list_tasks(cx),
        Command::Status => match thread.as_deref().filter(|thread| thread.owner.is_some()) {
            Some(thread) => queries::report_thread_status(thread, cx),
            None => queries::report_crew_status(cx),
        },
        Command::Agents => queries::list_agents(cx),
        Command::Usage => queries::report_usage(thread.as_deref(), cx),
        Command::Why => queries::explain_thread_state(thread.as_deref(), request.invocation.task.is_none(), cx),
        Command::Help => Reply::ok(messages::format_help()),
        Command::Pause => admin::pause_crew(cx),
        Command::Resume => admin::resume_crew(cx),
        Command::Access(command) => admin::execute_access_command(command, request, thread, cx)?,
        Command::Memory { note_to_delete, project } => {
            let fallback = thread.map(|thread| thread.project.clone());
            let chat_context = request.reply_to.origin.as_ref();
            let project = lookup::select_project(project.as_deref(), chat_context, fallback.as_ref(), cx.settings)?;
            admin::execute_memory_command(note_to_delete.as_deref(), &project.id, chat_context, cx)?
        }
        Command::Schedule(command) => schedule::execute_schedule_command(command, thread.as_deref(), request, cx)?,
    };
    Ok(Some(reply))
}

/// Returns an error if the issue number matches tasks in several projects. An open task takes precedence over a
/// finished one, except in a thread, which may belong to the finished task.
fn reject_ambiguous_issue(request: &CommandRequest, cx: &Context) -> Result<(), String> {
    let chat_context = request.reply_to.origin.as_ref();
    let implied_project = lookup::find_implied_project(chat_context, cx.settings);
    if cx.query_results.tasks_with_same_issue.iter().any(|thread| Some(&thread.project) == implied_project) {
        return Ok(());
    }
    let is_in_thread = chat_context.is_some_and(|chat_context| chat_context.thread.is_some());
    let accessible_threads = cx
        .query_results
        .tasks_with_same_issue
        .iter()
        .filter(|thread| privacy::can_access_thread(thread, chat_context, &cx.global_state.channels));
    let (open_threads, finished_threads): (Vec<_>, Vec<_>) =
        accessible_threads.partition(|thread| is_in_thread || thread.has_open_task_state());
    let format_name = |thread: &&Thread| Some(format!("T{} ({})", thread.task.as_ref()?.number, thread.project));
    match if open_threads.is_empty() { finished_threads } else { open_threads }
        .iter()
        .filter_map(format_name)
        .collect::<Vec<_>>()
    {
        names if names.len() > 1 => {
            Err(format!("The issue number matches several projects. Specify {}.", names.join(" or ")))
        }
        _ => Ok(()),
    }
}
