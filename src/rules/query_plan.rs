//! Determines what must be loaded from the store before an event can be handled.

use chrono::TimeDelta;

use crate::domain::{
    ChatContext, Command, CommandRequest, Event, GlobalState, JobEvent, QueryPlan, Settings, TaskQuery, TaskSource,
    Thread, ThreadEvent, ThreadSelector, Time, ToolCall, Viewer,
};
use crate::rules::{
    operations::schedule,
    policy::{lookup, privacy, routing},
};

/// The maximum number of ended tasks in a task list. Open tasks are not limited.
const MAX_ENDED_TASKS: usize = 100;

/// Returns the queries whose results [`decide`](super::decide) requires for `event`.
pub fn plan_queries(event: &Event, global_state: &GlobalState, settings: &Settings, now: Time) -> QueryPlan {
    let plan_for = |selector| QueryPlan {
        selector,
        workload: false,
        disk_usage: false,
        tasks: None,
        usage_since: None,
        routing_reason_address: None,
    };
    let query_tasks =
        |viewer, max_ended_count| Some(TaskQuery { viewer, ended_after: now - TimeDelta::days(1), max_ended_count });
    match event {
        Event::MessageReceived(message) => {
            plan_for(ThreadSelector::Address(routing::resolve_session_address(message, settings)))
        }
        Event::CommandInvoked(request) => {
            let plan = plan_for(select_request_thread(request, settings));
            let address = request.reply_to.origin.as_ref().map(ChatContext::to_address);
            let viewer = address.clone().map_or(Viewer::Unrestricted, Viewer::Address);
            match request.invocation.command {
                Command::Tasks => QueryPlan { tasks: query_tasks(viewer, MAX_ENDED_TASKS), ..plan },
                Command::Status => QueryPlan { disk_usage: true, tasks: query_tasks(viewer, 0), ..plan },
                Command::Agents => QueryPlan { workload: true, ..plan },
                Command::Usage => QueryPlan { usage_since: Some(now - TimeDelta::days(6)), ..plan },
                Command::Why => QueryPlan { routing_reason_address: address, ..plan },
                _ => plan,
            }
        }
        Event::ButtonClicked(click, _) => QueryPlan {
            tasks: query_tasks(Viewer::Unrestricted, 0),
            ..plan_for(ThreadSelector::Thread(click.button.thread))
        },
        Event::IssueLabelled(project, issue) => plan_for(ThreadSelector::Issue(project.clone(), *issue)),
        Event::AssignmentResolved(assignment, _) => {
            let selector = match assignment.source {
                TaskSource::Issue(issue) => ThreadSelector::Issue(assignment.project.clone(), issue),
                TaskSource::Description { .. } => ThreadSelector::None,
            };
            QueryPlan { workload: assignment.agent.is_none(), ..plan_for(selector) }
        }
        Event::ScheduleTick => {
            let since = schedule::find_digest_start_time(global_state, now);
            QueryPlan {
                // Each digest filters the tasks for its own destination, and counts all that remain.
                tasks: since.map(|ended_after| TaskQuery {
                    viewer: Viewer::Unrestricted,
                    ended_after,
                    max_ended_count: usize::MAX,
                }),
                usage_since: since,
                ..plan_for(ThreadSelector::None)
            }
        }
        Event::InThread(id, ThreadEvent::Job(_, JobEvent::Tool(ToolCall::TasksList))) => QueryPlan {
            tasks: query_tasks(Viewer::SelectedThread, MAX_ENDED_TASKS),
            ..plan_for(ThreadSelector::Thread(*id))
        },
        Event::InThread(id, _) => plan_for(ThreadSelector::Thread(*id)),
        Event::ChannelsReported(..)
        | Event::ReplyReady(..)
        | Event::DeliveryFailed(..)
        | Event::Warning(_)
        | Event::BaseHostContacted(..)
        | Event::BaselineEnded(_) => plan_for(ThreadSelector::None),
    }
}

/// Removes the queries of `plan` that are unnecessary for `thread`, which `plan.selector` selected.
pub fn omit_unused_queries(
    plan: QueryPlan,
    event: &Event,
    thread: Option<&Thread>,
    global_state: &GlobalState,
) -> QueryPlan {
    match (event, thread) {
        // `status` describes a thread that has an owner, instead of the crew.
        (Event::CommandInvoked(request), Some(thread @ Thread { owner: Some(_), .. }))
            if request.invocation.command == Command::Status
                && privacy::can_access_thread(thread, request.reply_to.origin.as_ref(), &global_state.channels) =>
        {
            QueryPlan { disk_usage: false, tasks: None, ..plan }
        }
        // Only the answer to a question about a host can concern other tasks.
        (Event::ButtonClicked(click, _), _)
            if !thread
                .into_iter()
                .flat_map(Thread::iter_host_questions)
                .any(|(id, _)| id == click.button.input_request) =>
        {
            QueryPlan { tasks: None, ..plan }
        }
        _ => plan,
    }
}

fn select_request_thread(request: &CommandRequest, settings: &Settings) -> ThreadSelector {
    match (&request.invocation.task, &request.reply_to.origin) {
        (Some(name), chat_context) => lookup::select_task_thread(name, chat_context.as_ref(), settings),
        (None, Some(chat_context)) => ThreadSelector::Address(routing::resolve_chat_address(chat_context, settings)),
        (None, None) => ThreadSelector::None,
    }
}
