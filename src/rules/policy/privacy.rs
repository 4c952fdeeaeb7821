//! Keeps what was said in a DM or private channel from a wider audience. Each rule uses a channel's current kind.

use crate::domain::{
    Channel, ChannelKind, ChannelName, ChatAddress, ChatContext, Destination, KnownChannels, Note, ProjectId, Thread,
    WorkspaceId,
};
use crate::rules::Context;

/// Returns true if `thread` is visible from `chat_context`. The CLI has no chat context and can access every thread.
pub fn can_access_thread(thread: &Thread, chat_context: Option<&ChatContext>, channels: &KnownChannels) -> bool {
    chat_context.is_none_or(|chat_context| thread.is_visible_from(&chat_context.to_address(), channels))
}

/// Returns a key that two threads share only if the same users can read them. Returns `None` for a thread in a public
/// channel of the default workspace.
pub fn identify_audience(thread: &Thread, cx: &Context) -> Option<String> {
    match keep_if_private(thread.channel.as_ref(), thread, cx) {
        Some(channel) => Some(format!("{}/{}", thread.workspace, channel.id)),
        None => (thread.workspace != cx.settings.default_workspace).then(|| thread.workspace.to_string()),
    }
}

/// Returns the thread's channel if it is private, else the channel of the request if that is private.
pub fn find_private_channel<'a>(thread: &'a Thread, cx: &Context) -> Option<&'a Channel> {
    keep_if_private(thread.channel.as_ref(), thread, cx).or(keep_if_private(
        thread.request_channel.as_ref(),
        thread,
        cx,
    ))
}

/// Returns true if the task's thread is private, and its request came from a public channel.
pub fn is_hidden_from_request_channel(thread: &Thread, cx: &Context) -> bool {
    keep_if_private(thread.channel.as_ref(), thread, cx).is_some()
        && keep_if_private(thread.request_channel.as_ref(), thread, cx).is_none()
}

fn keep_if_private<'a>(channel: Option<&'a Channel>, thread: &Thread, cx: &Context) -> Option<&'a Channel> {
    channel.filter(|channel| !cx.global_state.channels.is_public(&thread.workspace, channel))
}

/// Returns true if text from `source` may be posted in `destination`, a channel that the configuration names.
///
/// A private channel's text may go to another private one, because many servers have no public channel.
pub fn can_forward_text(workspace: &WorkspaceId, source: &Channel, destination: &ChannelName, cx: &Context) -> bool {
    let channels = &cx.global_state.channels;
    match channels.get_kind(workspace, source) {
        ChannelKind::Public => true,
        ChannelKind::Private => channels.is_private_name(workspace, destination),
        ChannelKind::Direct => false,
    }
}

/// Returns the destination for the summaries of `thread`, or for a message about no thread if it is `None`.
pub fn select_summary_destination(workspace: &WorkspaceId, thread: Option<&Thread>, cx: &Context) -> Destination {
    let private_channel = thread.and_then(|thread| find_private_channel(thread, cx));
    let configured_channel = (cx.settings.get_workspace(workspace).summary_channel.clone())
        .filter(|name| private_channel.is_none_or(|source| can_forward_text(workspace, source, name, cx)));
    match private_channel {
        Some(private_channel) if configured_channel.is_none() => Destination::Address(ChatAddress {
            workspace: workspace.clone(),
            channel: private_channel.id.clone(),
            thread: None,
        }),
        _ => Destination::Named {
            workspace: workspace.clone(),
            context_channel: thread.and_then(|thread| thread.channel.as_ref()).map(|channel| channel.id.clone()),
            optional: configured_channel.is_none(),
            name: configured_channel.unwrap_or_else(|| ChannelName::new("general")),
        },
    }
}

/// Returns the notes of `project` that may be shown at `address`, by number. The CLI has no address and sees them all.
pub fn list_visible_notes<'a>(
    project: &ProjectId,
    address: Option<&ChatAddress>,
    cx: &'a Context,
) -> Vec<(u32, &'a str)> {
    let is_visible = |note: &Note| {
        note.origin.as_ref().zip(address).is_none_or(|(origin, address)| {
            cx.global_state.channels.is_visible_from(&origin.workspace, &origin.channel, address)
        })
    };
    let notes = cx.global_state.projects.get(project).into_iter().flat_map(|project| &project.notes);
    notes.filter(|(_, note)| is_visible(note)).map(|(number, note)| (*number, note.fact.as_str())).collect()
}
