//! Commands that change one thread.

use crate::domain::{
    AgentId, ChatThreadStatus, CommandRequest, Effect, PauseReason, Reply, RichText, Role, Step, TaskKind, TaskOutcome,
    Thread, ThreadCommand, TranscriptAuthor, TranscriptEntry, TurnReason, TurnRequest, User, make_plain_span,
};
use crate::rules::{
    Context,
    operations::{delivery, handoff, interrupt, participants, pause, task::lifecycle, usage, usage_limit},
    policy::{
        checkout,
        hold::{self, Hold},
        lookup, routing,
    },
};
use crate::text;

pub fn execute_thread_command(
    command: &ThreadCommand,
    request: &CommandRequest,
    thread: &mut Thread,
    cx: &mut Context,
) -> Result<Option<Reply>, String> {
    match thread.chat_status {
        ChatThreadStatus::Creating(_) => {
            return Err("That task is still being opened. Try again in a moment.".to_owned());
        }
        ChatThreadStatus::Deleted => return Err("That thread has been deleted. Assign the work again.".to_owned()),
        ChatThreadStatus::LoadingHistory(_) | ChatThreadStatus::Active => {}
    }
    let user = &request.user;
    let confirmation = match command {
        ThreadCommand::Diff => return request_diff(request, thread, cx).map(|()| None),
        ThreadCommand::Mute | ThreadCommand::Unmute => {
            thread.engaged = *command == ThreadCommand::Unmute;
            let muted_notice = "🤐 I'll stay out of this thread until someone mentions me or uses `unmute`.";
            return Ok(Some(Reply::ok(if thread.engaged { "I'll answer plain messages here." } else { muted_notice })));
        }
        ThreadCommand::Stop => stop_thread(user, thread, cx)?,
        ThreadCommand::Steer(text) => &steer_agent(text, request, thread, cx)?,
        ThreadCommand::Continue => execute_continue_command(user, thread, cx)?,
        ThreadCommand::Done => end_task(TaskOutcome::Closed(user.name.clone()), thread, cx)?,
        ThreadCommand::Cancel => end_task(TaskOutcome::Cancelled, thread, cx)?,
        ThreadCommand::Reassign(name) => reassign_thread(name, user, thread, cx)?,
        ThreadCommand::New => reset_thread_sessions(thread, cx),
        ThreadCommand::Take => take_over_branch(user, thread, cx)?,
    };
    thread.active_at = cx.now;
    // A command sent as a message in the thread needs no confirmation, since its effect is visible there.
    let needs_confirmation = request.reply_to.caller.is_some() || request.invocation.task.is_some();
    Ok(needs_confirmation.then(|| Reply::ok(confirmation)))
}

/// Returns the paused agent, else the agent of the running or next step, else the owner.
fn find_active_agent(thread: &Thread) -> Option<AgentId> {
    let step = thread.get_foreground_step().map(|running| &running.step).or(thread.step_queue.peek_next_step());
    let turn_request = step.and_then(Step::as_turn_request);
    routing::get_paused_agent(thread)
        .or(turn_request.map(|turn_request| turn_request.agent.clone()))
        .or(thread.owner.clone())
}

fn stop_thread(user: &User, thread: &mut Thread, cx: &mut Context) -> Result<&'static str, String> {
    let is_busy = thread.pause.is_none() && !thread.is_idle();
    let agent = find_active_agent(thread).filter(|_| is_busy).ok_or("Nothing is running here.")?;
    interrupt::cancel_turn_by_user(thread, cx);
    thread.step_queue.enqueue_pause(&agent, PauseReason::Stopped { by: user.name.clone() });
    Ok("Stopping. The thread will say when the work has ended.")
}

fn steer_agent(text: &str, request: &CommandRequest, thread: &mut Thread, cx: &mut Context) -> Result<String, String> {
    let user = &request.user;
    let agent = find_active_agent(thread).ok_or("This thread has no agent yet. Mention one first.")?;
    interrupt::cancel_turn_by_user(thread, cx);
    pause::resume_on_user_message(user, thread, cx);
    thread.step_queue.enqueue_user_turn(TurnRequest {
        message_count: 1,
        ..TurnRequest::new(&agent, TurnReason::Message, thread.get_next_seq())
    });
    for entry in
        request.context.iter().cloned().chain([TranscriptEntry::new(TranscriptAuthor::User(user.name.clone()), text)])
    {
        cx.record_entry(thread, entry);
    }
    cx.post_notice(thread, text![make_plain_span(&user.name), format!(" steers {agent}: "), make_plain_span(text)]);
    Ok(match thread.pause {
        Some(_) => format!("It will be delivered to {agent}, but only `continue` lifts a money limit."),
        None => format!("Redirected {agent}."),
    })
}

fn execute_continue_command(user: &User, thread: &mut Thread, cx: &mut Context) -> Result<&'static str, String> {
    let hold = hold::find_thread_hold(thread, cx.global_state, cx.settings, cx.now);
    if thread.pause.is_some() {
        pause::continue_thread(user, thread, cx);
    } else if thread.task.as_mut().is_some_and(|task| task.blocked_by.take().is_some()) {
        cx.post_notice(thread, "Starting without waiting any longer.");
    } else if hold == Some(Hold::DailyLimit) {
        usage::extend_cost_budget(&PauseReason::CostLimit { daily: true }, thread, cx);
    } else if let Some(Hold::UsageLimit { runtime, .. }) = &hold {
        usage_limit::release_runtime(runtime, cx);
    } else if thread.step_queue.get_retry_time().is_some() {
        pause::reset_limits_and_resume(RichText::default(), thread, cx);
    } else if thread.task.as_ref().is_some_and(|task| task.outcome == Some(TaskOutcome::Cancelled)) {
        handoff::reset_exchange_count(thread);
        lifecycle::reopen_task(TurnReason::Assignment, thread);
    } else if !thread.undelivered_messages.is_empty() {
        delivery::resend_undelivered_messages(thread, cx);
    } else if thread.iter_open_input_requests().next().is_some() {
        return Err("A permission request is open. Answer it with its buttons; `why` shows it.".to_owned());
    } else {
        return Err("Nothing is paused here. Write a message to give the agents more to do.".to_owned());
    }
    Ok("Continuing.")
}

fn end_task(outcome: TaskOutcome, thread: &mut Thread, cx: &mut Context) -> Result<&'static str, String> {
    thread
        .task
        .as_ref()
        .ok_or("This is a conversation, not a task. Use `stop` to end a turn, or `mute` to disengage.")?;
    if !thread.has_unfinished_task_work() && thread.pause.is_none() {
        return Err("This task has already ended.".to_owned());
    }
    lifecycle::abort_task(outcome, thread, cx);
    Ok("Saving the work so far and closing the task.")
}

fn reassign_thread(
    agent_name: &str,
    user: &User,
    thread: &mut Thread,
    cx: &mut Context,
) -> Result<&'static str, String> {
    let new_owner = lookup::find_agent(agent_name, cx.settings)?;
    let old_owner = thread.owner.clone().ok_or("This thread has no agent yet. Mention one first.")?;
    let kind = thread.task.as_ref().map(|task| task.kind.clone());
    if new_owner.id == old_owner {
        return Err(format!("{old_owner} is already the owner."));
    }
    if matches!(kind, Some(TaskKind::Review { .. })) && new_owner.role != Role::Reviewer {
        return Err(format!("This task is a review, and {} is not a reviewer.", new_owner.id));
    }
    if thread.get_running_agent().as_ref() == Some(&old_owner) {
        interrupt::cancel_turn_by_user(thread, cx);
    }
    participants::replace_participant(&old_owner, &new_owner.id, thread);
    cx.post_and_record_notice(
        thread,
        text![make_plain_span(&user.name), format!(" gave this to {}, in place of {old_owner}.", new_owner.id)],
    );
    pause::resume_on_user_message(user, thread, cx);
    if kind == Some(TaskKind::Build) {
        let reviewer = lookup::select_reviewer(&new_owner.id, cx).map(|reviewer| reviewer.id.clone());
        let reviewer = reviewer.filter(|reviewer| participants::add_participant(reviewer, thread, cx));
        thread.task.iter_mut().for_each(|task| task.reviewer.clone_from(&reviewer));
        if thread.get_open_task().is_some() {
            interrupt::cancel_turn_by_user(thread, cx);
            lifecycle::reopen_task(TurnReason::Assignment, thread);
        }
    }
    Ok("Reassigned.")
}

fn reset_thread_sessions(thread: &mut Thread, cx: &mut Context) -> &'static str {
    if let Some(agent) = thread.get_running_agent() {
        interrupt::cancel_turn_by_user(thread, cx);
        // A task must continue its interrupted turn. In a conversation, drop that turn, since the user asked to start
        // over.
        if thread.get_open_task().is_none() {
            thread.step_queue.remove_turn_without_messages(&agent);
        }
    }
    thread.reset_sessions();
    cx.post_notice(thread, "The next turn here starts a fresh session, with this thread's recent history.");
    "Sessions reset."
}

fn take_over_branch(user: &User, thread: &mut Thread, cx: &mut Context) -> Result<&'static str, String> {
    let has_branch = thread.task.as_ref().is_some_and(|task| task.kind == TaskKind::Build && task.has_started);
    let agent = thread.owner.clone().filter(|_| has_branch).ok_or("This thread has no task branch yet.")?;
    interrupt::cancel_turn_by_user(thread, cx);
    pause::clear_pause(text!["Taken by ", make_plain_span(&user.name), "."], thread);
    thread.step_queue.replace_with_takeover(agent, user.name.clone());
    lifecycle::reopen_task(TurnReason::PickedUp, thread);
    Ok("Saving the work so far. The thread will name the branch.")
}

fn request_diff(request: &CommandRequest, thread: &Thread, cx: &mut Context) -> Result<(), String> {
    let (Some(checkout), Some(task)) = (checkout::get_task_checkout(thread), &thread.task) else {
        return Err("There is no diff, because this thread has no task branch.".to_owned());
    };
    let reply = cx.defer_reply(&request.reply_to, 1);
    cx.push_effect(Effect::ShowDiff { checkout, label: task.format_label(), reply_to: reply });
    Ok(())
}
