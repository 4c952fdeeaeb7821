//! Selects the agents that receive a message. One function serves all platforms, and its first matching rule applies.

use chrono::TimeDelta;

use super::access;
use super::privacy;
use crate::domain::{
    AgentId, AllowBots, Author, ChannelName, ChatAddress, ChatContext, GlobalState, IncomingMessage, Invocation,
    LeadingMention, PauseReason, Settings, Thread,
};
use crate::rules::{Context, parse};

#[derive(Debug, PartialEq)]
pub enum Route {
    /// Discard the message. No state changes, and no agent sees it.
    Drop(RoutingReason),
    /// Record the message in the transcript without starting a turn. Agents see it in their next prompt.
    RecordOnly(RoutingReason),
    Command(Result<Invocation, String>),
    /// Record the message and enqueue a turn for each of these agents.
    Dispatch(Vec<AgentId>, RoutingReason),
    /// Record the message and stop responding to messages without a mention in this thread.
    Disengage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoutingReason {
    OwnMessage,
    ChannelNotAllowed,
    UserNotAllowed,
    BotNotAllowed,
    Command,
    MentionedAgent,
    RepliedToAgent,
    MentionedBot,
    MentionedOtherUser,
    EngagedThread,
    DisengagedThread,
    StrictMention,
    DirectMessage,
    FreeResponse,
    MentionRequired,
    QueueFull,
}

impl RoutingReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OwnMessage => "the bot sent it",
            Self::ChannelNotAllowed => "this channel is not in `allowed_channels`",
            Self::UserNotAllowed => "its author is not allowed; an owner can change that with `access allow`",
            Self::BotNotAllowed => "it came from a bot, and `allow_bots` excludes it",
            Self::Command => "it was a command",
            Self::MentionedAgent => "it named the agent",
            Self::RepliedToAgent => "it replied to the agent",
            Self::MentionedBot => "it mentioned the bot",
            Self::MentionedOtherUser => "it began with a mention of someone else; mention the bot or use `unmute`",
            Self::EngagedThread => "the thread is engaged",
            Self::DisengagedThread => "the thread is not engaged; mention the bot or use `unmute`",
            Self::StrictMention => "`strict_mention` is on, so every message has to mention the bot or an agent",
            Self::DirectMessage => "it was a direct message",
            Self::FreeResponse => "this channel needs no mention",
            Self::MentionRequired => "it mentioned neither the bot nor an agent",
            Self::QueueFull => "too many messages were already waiting here",
        }
    }
}

pub fn route_message(
    message: &IncomingMessage,
    thread: Option<&Thread>,
    global_state: &GlobalState,
    settings: &Settings,
) -> Route {
    let chat_context = &message.origin;
    let workspace = settings.get_workspace(&chat_context.workspace);
    let addressed_agents = parse::find_addressed_agents(&message.text, settings);

    // 1. Duplicates are filtered before routing, and adapters drop system messages and edits.
    //
    // 2. Drop messages from unauthorized authors and channels.
    match &message.author {
        Author::Agent(_) | Author::Orchestrator => return Route::Drop(RoutingReason::OwnMessage),
        _ if !access::is_channel_allowed(chat_context, settings) => {
            return Route::Drop(RoutingReason::ChannelNotAllowed);
        }
        Author::User(user) if !access::is_user_allowed(user, &chat_context.workspace, global_state, settings) => {
            return Route::Drop(RoutingReason::UserNotAllowed);
        }
        Author::Bot(_) => match workspace.allow_bots {
            AllowBots::All => {}
            AllowBots::Mentions if message.mentions_bot || !addressed_agents.is_empty() => {}
            AllowBots::Mentions | AllowBots::None => return Route::Drop(RoutingReason::BotNotAllowed),
        },
        // 3. A command from a user.
        Author::User(_) => {
            if let Some(command) =
                parse::parse_message_command(&message.text, message.leading_mention == LeadingMention::Bot)
            {
                return Route::Command(command);
            }
        }
    }

    // 4. The message is addressed to the bot or an agent.
    let owner = thread.and_then(|thread| thread.owner.clone()).unwrap_or_else(|| settings.get_lead().id.clone());
    if !addressed_agents.is_empty() {
        return Route::Dispatch(addressed_agents, RoutingReason::MentionedAgent);
    }
    if let Some(Author::Agent(agent)) = message.reply_to.as_ref().map(|referenced| &referenced.author)
        && settings.get_role(agent).is_some()
    {
        return Route::Dispatch(vec![agent.clone()], RoutingReason::RepliedToAgent);
    }
    let default_recipients = vec![thread.and_then(get_paused_agent).unwrap_or(owner)];
    if message.mentions_bot {
        return Route::Dispatch(default_recipients, RoutingReason::MentionedBot);
    }
    if chat_context.is_direct() {
        return Route::Dispatch(default_recipients, RoutingReason::DirectMessage);
    }

    // 5. The message is addressed to another user.
    let is_in_thread = chat_context.thread.is_some();
    if message.leading_mention == LeadingMention::OtherUser && workspace.ignore_other_user_mentions {
        return if is_in_thread { Route::Disengage } else { Route::RecordOnly(RoutingReason::MentionedOtherUser) };
    }

    // 6. A message without a mention, in a thread.
    if is_in_thread {
        return match thread.is_some_and(|thread| thread.engaged) {
            true if workspace.strict_mention => Route::RecordOnly(RoutingReason::StrictMention),
            true => Route::Dispatch(default_recipients, RoutingReason::EngagedThread),
            false => Route::RecordOnly(RoutingReason::DisengagedThread),
        };
    }

    // 7. A message without a mention, at the top level of a channel.
    let is_listed = |channels: &[ChannelName]| channels.iter().any(|name| name.matches_channel(&chat_context.channel));
    let is_free_response = !workspace.require_mention || is_listed(&workspace.free_response_channels);
    if is_free_response && !is_listed(&workspace.require_mention_channels) {
        Route::Dispatch(default_recipients, RoutingReason::FreeResponse)
    } else {
        Route::RecordOnly(RoutingReason::MentionRequired)
    }
}

pub fn get_paused_agent(thread: &Thread) -> Option<AgentId> {
    // A user's reply goes to the agent that was stopped or wrote the summary. After `take`, it goes to the owner
    // instead.
    let pause = thread.pause.as_ref().filter(|pause| !matches!(pause.reason, PauseReason::ManualTakeover { .. }))?;
    Some(pause.agent.clone())
}

/// Returns the address that identifies the session of `message` and that receives the response.
pub fn resolve_session_address(message: &IncomingMessage, settings: &Settings) -> ChatAddress {
    let root_id = message.origin.thread.clone().unwrap_or_else(|| message.id.clone());
    resolve_chat_address(&ChatContext { thread: Some(root_id), ..message.origin.clone() }, settings)
}

/// Returns the address of `chat_context`, without the thread if it is a single-session DM.
pub fn resolve_chat_address(chat_context: &ChatContext, settings: &Settings) -> ChatAddress {
    if is_single_session_dm(chat_context, settings) {
        chat_context.to_address().without_thread()
    } else {
        chat_context.to_address()
    }
}

pub fn is_single_session_dm(chat_context: &ChatContext, settings: &Settings) -> bool {
    chat_context.is_direct() && !settings.get_workspace(&chat_context.workspace).dm_thread_session
}

pub fn is_message_stale(message: &IncomingMessage, cx: &Context) -> bool {
    cx.now - message.sent_at > TimeDelta::days(1)
}

/// Returns `tasks_channel`, unless a request from `chat_context` must not be copied there. `has_own_text` is false for a
/// request that only names issues.
pub fn find_tasks_channel<'a>(
    chat_context: &ChatContext,
    has_own_text: bool,
    cx: &Context<'a>,
) -> Option<&'a ChannelName> {
    let ChatContext { workspace, channel, .. } = chat_context;
    let tasks_channel = cx.settings.get_workspace(workspace).tasks_channel.as_ref();
    tasks_channel.filter(|name| !has_own_text || privacy::can_forward_text(workspace, channel, name, cx))
}

/// Returns an error if `chat_context` is a single-session DM, and the task's thread cannot be in `tasks_channel`.
pub fn require_thread_support(chat_context: &ChatContext, has_own_text: bool, cx: &Context) -> Result<(), String> {
    if !is_single_session_dm(chat_context, cx.settings) || find_tasks_channel(chat_context, has_own_text, cx).is_some()
    {
        return Ok(());
    }
    let fix = match cx.settings.get_workspace(&chat_context.workspace).tasks_channel {
        Some(_) => {
            "A thread in `tasks_channel` would show it to others, so assign it in a channel, or give an issue number."
        }
        None => "Assign it in a channel, or set `tasks_channel`.",
    };
    Err(format!("A task needs a thread, and this DM has none. {fix}"))
}
