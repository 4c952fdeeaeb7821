//! One handler per event. A handler updates the thread and enqueues steps, but never starts one.

mod assignment;
mod button;
mod command;
mod delivery_result;
mod forge;
mod job_result;
mod message;
mod progress;
mod restart;
mod timer;
mod turn;

use crate::domain::{Event, JobEvent, JobId, Reply, ReplyTo, Thread, ThreadEvent};
use crate::rules::{
    Context,
    operations::{channels, host_question, task::assign, usage_limit},
    policy::{access, choices::HostChoice},
};

pub fn handle_event(event: Event, thread: &mut Option<Thread>, cx: &mut Context) {
    match event {
        Event::MessageReceived(message) => message::handle_message(*message, thread, cx),
        Event::CommandInvoked(request) => command::handle_command(*request, thread.as_mut(), cx),
        Event::ButtonClicked(click, caller) => button::handle_click(&click, caller, thread.as_mut(), cx),
        Event::IssueLabelled(project, issue) if thread.is_none() => assign::assign_from_label(project, issue, cx),
        Event::IssueLabelled(..) => {}
        Event::AssignmentResolved(assignment, resolution) => {
            assignment::handle_assignment_resolved(*assignment, resolution, thread, cx)
        }
        Event::ReplyReady(reply_to, reply) => cx.send_reply(&reply_to, reply),
        Event::DeliveryFailed(kind, reason) => delivery_result::record_delivery_error(kind, reason, cx),
        Event::Warning(warning) => delivery_result::post_warning(&warning, cx),
        Event::ChannelsReported(workspace, reported) => channels::update_channels(&workspace, reported, cx),
        Event::ScheduleTick => timer::handle_tick(cx),
        Event::BaseHostContacted(project, host, scope) => host_question::learn_host(&project, host, scope, cx),
        Event::BaselineEnded(project) => cx.global_state.get_project_mut(&project).hosts.has_baseline = true,
        Event::InThread(_, event) => {
            if let Some(thread) = thread {
                handle_thread_event(event, thread, cx);
            }
        }
    }
}

fn handle_thread_event(event: ThreadEvent, thread: &mut Thread, cx: &mut Context) {
    match event {
        ThreadEvent::Reevaluate => timer::handle_reevaluation(thread, cx),
        ThreadEvent::Restarted => restart::restart_running_step(thread, cx),
        ThreadEvent::Chat(event) => delivery_result::handle_chat_event(event, thread, cx),
        ThreadEvent::Job(job_id, event) => handle_job_event(job_id, event, thread, cx),
        ThreadEvent::Forge(event) => forge::handle_forge_event(event, thread, cx),
        ThreadEvent::ResourceLimitEnforced(text) => cx.post_and_record_notice(thread, format!("⚠️ {text}")),
        ThreadEvent::HostRefused(host) => host_question::post_host_question(host, thread, cx),
        ThreadEvent::HostAlwaysAllowed(host, user) => {
            host_question::close_host_question(HostChoice::Always, &host, &user, thread, cx)
        }
        ThreadEvent::ChildReported(line) => cx.post_and_record_notice(thread, line),
        ThreadEvent::ChildResponded(response) => cx.record_entry(thread, response),
    }
}

fn handle_job_event(job_id: JobId, event: JobEvent, thread: &mut Thread, cx: &mut Context) {
    if thread.running.as_ref().is_none_or(|running| running.job != job_id) {
        return;
    }
    match event {
        JobEvent::GrantRequested { open_allowance_usd } => {
            turn::usage_report::handle_grant_request(open_allowance_usd, thread, cx)
        }
        JobEvent::Started(handle, session_origin) => {
            turn::start::handle_turn_started(handle, session_origin, thread, cx)
        }
        JobEvent::Progress(line) => progress::post_progress_message(&line, thread, cx),
        JobEvent::PhaseChanged(phase) => thread.running.iter_mut().for_each(|running| running.phase = phase),
        JobEvent::Waiting(reason) => cx.post_notice(thread, format!("Waiting: {reason}")),
        JobEvent::Notice(notice) => cx.post_notice(thread, format!("⚠️ {notice}")),
        JobEvent::BaseChanged(branch) => {
            if let Some(task) = &mut thread.task {
                task.set_base_branch(branch);
            }
        }
        JobEvent::Tool(call) => turn::tools::handle_tool_call(call, thread, cx),
        JobEvent::Permission(request, action, runtime) => {
            turn::permission_request::handle_permission_request(request, &action, &runtime, thread, cx)
        }
        JobEvent::CostTotalDecreased(usd) => turn::usage_report::handle_cost_total_decrease(usd, thread),
        JobEvent::UsageReported(usage) => turn::usage_report::handle_usage_report(usage, thread, cx),
        JobEvent::UsageLimitReached(resets_at) => usage_limit::hold_runtime(resets_at, thread, cx),
        JobEvent::Finished(result) => job_result::handle_job_result(result, thread, cx),
    }
}

/// Returns true, and sends an ephemeral rejection, if `event` is a command or click from an unauthorized user. CLI
/// requests are always authorized.
pub fn reject_unauthorized(event: &Event, cx: &mut Context) -> bool {
    let (user, chat_context, caller) = match event {
        Event::CommandInvoked(request) => (&request.user, request.reply_to.origin.as_ref(), request.reply_to.caller),
        Event::ButtonClicked(click, caller) => (&click.user, Some(&click.origin), Some(*caller)),
        _ => return false,
    };
    let Some(chat_context) =
        chat_context.filter(|chat_context| !access::is_authorized(user, chat_context, cx.global_state, cx.settings))
    else {
        return false;
    };
    let message = if access::is_channel_allowed(chat_context, cx.settings) {
        format!("You are not allowed to use this crew. An owner can grant access with `access allow {}`.", user.id)
    } else {
        "The crew is not enabled in this channel. Use one that is listed in `allowed_channels`.".to_owned()
    };
    cx.send_reply(&ReplyTo { caller, ..ReplyTo::default() }, Reply::from_error(message));
    true
}
