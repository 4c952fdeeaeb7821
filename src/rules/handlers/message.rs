//! Handles an incoming chat message by applying the route that [`routing`] selects.

use crate::domain::{
    AgentId, Author, ChatThreadStatus, Command, CommandRequest, Effect, Event, IncomingMessage, Invocation,
    MAX_QUEUED_MESSAGES, PauseReason, Reaction, Reply, Role, Thread, TurnReason, TurnRequest, truncate_line,
};
use crate::rules::{
    Context, context, messages,
    operations::{participants, pause, task::assign, transcript},
    policy::{
        hold, lookup,
        routing::{self, Route, RoutingReason},
    },
};

pub fn handle_message(message: IncomingMessage, thread: &mut Option<Thread>, cx: &mut Context) {
    if cx.query_results.is_duplicate {
        return;
    }
    let is_top_level = message.origin.thread.is_none();
    match (routing::route_message(&message, thread.as_ref(), cx.global_state, cx.settings), thread.as_mut()) {
        (Route::Drop(reason), _) => {
            *thread = None;
            if reason != RoutingReason::OwnMessage {
                record_routing_reason(&message, &[], reason, cx);
            }
        }
        (Route::Command(command), _) => handle_command_message(command, &message, cx),
        (_, Some(Thread { chat_status: ChatThreadStatus::LoadingHistory(buffered_messages), .. })) => {
            if buffered_messages.len() < MAX_QUEUED_MESSAGES as usize {
                buffered_messages.push(message);
            }
        }
        (route, Some(thread)) => apply_route(route, &message, thread, cx),
        (_, None) if !is_top_level && !routing::is_single_session_dm(&message.origin, cx.settings) => {
            *thread = Some(import_thread(message, cx));
        }
        (Route::Dispatch(agents, reason), None) => match find_mentioned_builder(&message, &agents, reason, cx) {
            Some(builder) => {
                record_routing_reason(&message, &agents[..1], reason, cx);
                assign::assign_from_message(&message, builder, cx);
            }
            None => {
                let new_thread = thread.insert(open_conversation(&message, cx));
                apply_route(Route::Dispatch(agents, reason), &message, new_thread, cx);
            }
        },
        (Route::RecordOnly(reason), None) => record_routing_reason(&message, &[], reason, cx),
        (Route::Disengage, None) => {}
    }
}

/// Returns the first addressed agent if it is a builder that was mentioned by name outside a DM. That creates a task.
fn find_mentioned_builder(
    message: &IncomingMessage,
    agents: &[AgentId],
    reason: RoutingReason,
    cx: &Context,
) -> Option<AgentId> {
    let first_agent = agents.first().filter(|agent| cx.settings.get_role(agent) == Some(Role::Builder))?;
    (reason == RoutingReason::MentionedAgent && !message.origin.is_direct()).then(|| first_agent.clone())
}

fn handle_command_message(command: Result<Invocation, String>, message: &IncomingMessage, cx: &mut Context) {
    let Author::User(user) = &message.author else { return };
    let reply_to = context::build_reply_to(message);
    // `why` reports on the previous message, so it must not overwrite the stored reason.
    if !command.as_ref().is_ok_and(|invocation| invocation.command == Command::Why) {
        record_routing_reason(message, &[], RoutingReason::Command, cx);
    }
    match command {
        Err(parse_error) => cx.send_reply(&reply_to, Reply::from_error(parse_error)),
        Ok(_) if routing::is_message_stale(message, cx) => {
            cx.send_reply(
                &reply_to,
                Reply::from_error("That command is over a day old, so it was not run. Send it again."),
            );
        }
        Ok(invocation) => {
            let (mentioned_user, context) =
                (message.mentioned_user.clone(), transcript::build_context_entries(message, cx));
            let request = CommandRequest { invocation, user: user.clone(), mentioned_user, context, reply_to };
            cx.decision.follow_up_events.push(Event::CommandInvoked(Box::new(request)));
        }
    }
}

fn apply_route(route: Route, message: &IncomingMessage, thread: &mut Thread, cx: &mut Context) {
    match route {
        Route::Dispatch(agents, reason) => dispatch_message(&agents, reason, message, thread, cx),
        Route::RecordOnly(reason) => {
            transcript::record_message(message, thread, cx);
            record_routing_reason(message, &[], reason, cx);
        }
        Route::Disengage => {
            transcript::record_message(message, thread, cx);
            record_routing_reason(message, &[], RoutingReason::MentionedOtherUser, cx);
            if std::mem::take(&mut thread.engaged) {
                add_reaction(message, Reaction::Muted, cx);
            }
        }
        Route::Drop(_) | Route::Command(_) => {}
    }
}

/// Records `message` and enqueues a turn for each of `agents`.
fn dispatch_message(
    agents: &[AgentId],
    reason: RoutingReason,
    message: &IncomingMessage,
    thread: &mut Thread,
    cx: &mut Context,
) {
    if thread.count_queued_messages() >= MAX_QUEUED_MESSAGES {
        let rejection = format!("{MAX_QUEUED_MESSAGES} messages are already waiting here. Send this one again later.");
        cx.send_reply(&context::build_reply_to(message), Reply::from_error(rejection));
        return record_routing_reason(message, &[], RoutingReason::QueueFull, cx);
    }
    let owner = thread.owner.get_or_insert_with(|| agents[0].clone()).clone();
    let first_seq = thread.get_next_seq();
    transcript::reject_oversized_attachments(message, cx);
    transcript::record_message(message, thread, cx);
    record_routing_reason(message, agents, reason, cx);
    thread.engaged = true;
    thread.active_at = cx.now;

    let user = match &message.author {
        Author::User(user) => Some(user),
        _ => None,
    };
    if let Some(user) = user {
        thread.requester.get_or_insert_with(|| user.clone());
        if !routing::is_message_stale(message, cx) {
            pause::resume_on_user_message(user, thread, cx);
        }
    }
    for agent in agents {
        if participants::add_participant(agent, thread, cx) {
            // A thread's root message is in the parent channel, so a message in the thread cannot reply to it.
            let is_root = thread.address.as_ref().is_some_and(|address| address.thread.as_ref() == Some(&message.id));
            let direct_thread_root =
                message.origin.thread.clone().filter(|_| routing::is_single_session_dm(&message.origin, cx.settings));
            let reply_to_message = (!is_root).then(|| direct_thread_root.unwrap_or_else(|| message.id.clone()));
            let turn_request = TurnRequest::new(agent, TurnReason::Message, first_seq);
            thread.step_queue.enqueue_user_turn(TurnRequest {
                is_exchange: user.is_none(),
                message_count: 1,
                reply_to_message,
                ..turn_request
            });
        }
    }
    if routing::is_message_stale(message, cx) && thread.pause.is_none() {
        thread.step_queue.enqueue_pause(&owner, PauseReason::from_error(messages::STALE_REQUEST_REASON));
    } else if is_turn_delayed(thread, cx) {
        add_reaction(message, Reaction::Queued, cx);
    }
}

fn is_turn_delayed(thread: &Thread, cx: &Context) -> bool {
    let is_queued =
        cx.global_state.projects.get(&thread.project).is_some_and(|project| project.queue.contains(&thread.id));
    let is_blocked = thread.task.as_ref().is_some_and(|task| task.blocked_by.is_some());
    thread.get_foreground_step().is_some()
        || cx.global_state.paused
        || is_queued
        || is_blocked
        || hold::find_thread_hold(thread, cx.global_state, cx.settings, cx.now).is_some()
        || thread.step_queue.get_retry_time().is_some()
}

fn open_conversation(message: &IncomingMessage, cx: &mut Context) -> Thread {
    let address = routing::resolve_session_address(message, cx.settings);
    if address.thread.is_some() {
        let first_line = truncate_line(&message.text, 60);
        let title = if first_line.is_empty() { "Conversation".to_owned() } else { first_line };
        cx.push_effect(Effect::OpenThread { address, title });
    }
    create_conversation_thread(message, cx)
}

fn create_conversation_thread(message: &IncomingMessage, cx: &mut Context) -> Thread {
    let mut tokens = message.text.split(|character: char| !character.is_alphanumeric() && !"-_".contains(character));
    let project = lookup::find_channel_project(&message.origin, cx.settings)
        .or_else(|| tokens.find_map(|token| cx.settings.find_project(token)))
        .unwrap_or(&cx.settings.projects[0]);
    Thread {
        workspace: message.origin.workspace.clone(),
        channel: Some(message.origin.channel.clone()),
        address: Some(routing::resolve_session_address(message, cx.settings)),
        project: project.id.clone(),
        ..cx.create_thread()
    }
}

/// Creates the state for a chat thread that started without the bot, and requests its history.
fn import_thread(message: IncomingMessage, cx: &mut Context) -> Thread {
    cx.push_effect(Effect::ReadHistory { address: message.origin.to_address(), before: message.id.clone() });
    let thread = create_conversation_thread(&message, cx);
    Thread { chat_status: ChatThreadStatus::LoadingHistory(vec![message]), ..thread }
}

/// Records the `history` of an imported thread, then routes the messages that were buffered while it loaded.
pub fn handle_history_loaded(history: &[IncomingMessage], thread: &mut Thread, cx: &mut Context) {
    let ChatThreadStatus::LoadingHistory(buffered_messages) = thread.chat_status.clone() else { return };
    thread.chat_status = ChatThreadStatus::Active;
    let root = history
        .iter()
        .find(|message| thread.address.as_ref().is_some_and(|address| address.thread.as_ref() == Some(&message.id)));
    thread.engaged |=
        root.is_some_and(|root| root.mentions_bot || matches!(root.author, Author::Agent(_) | Author::Orchestrator));
    for message in history {
        transcript::record_history_message(message, root == Some(message), thread, cx);
    }
    for message in &buffered_messages {
        apply_route(routing::route_message(message, Some(thread), cx.global_state, cx.settings), message, thread, cx);
    }
}

fn add_reaction(message_id: &IncomingMessage, reaction: Reaction, cx: &mut Context) {
    cx.push_effect(Effect::React {
        address: message_id.origin.to_address(),
        message_id: message_id.id.clone(),
        reaction,
    });
}

/// Stores why `message` was or was not dispatched, for the `why` command.
fn record_routing_reason(message: &IncomingMessage, recipients: &[AgentId], reason: RoutingReason, cx: &mut Context) {
    let outcome = match recipients {
        [] => "went to no agent".to_owned(),
        agents => format!("went to {}", agents.iter().map(AgentId::as_str).collect::<Vec<_>>().join(" and ")),
    };
    let explanation = format!("The last message here {outcome}: {}.", reason.as_str());
    // A root message and its thread have different addresses, so store the reason under both.
    let session_address = (!recipients.is_empty()).then(|| routing::resolve_session_address(message, cx.settings));
    let address = message.origin.to_address();
    let addresses = session_address.filter(|session_address| *session_address != address).into_iter().chain([address]);
    cx.decision.routing_reasons.extend(addresses.map(|address| (address, explanation.clone())));
}
