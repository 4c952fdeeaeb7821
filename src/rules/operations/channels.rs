//! Keeps the known channels current.

use crate::domain::{Channel, Thread, WorkspaceId};
use crate::rules::Context;

pub fn track_thread_channels(thread: &Thread, cx: &mut Context) {
    for channel in thread.channel.iter().chain(&thread.request_channel) {
        cx.global_state.channels.track_channel(&thread.workspace, channel);
    }
}

/// Stores each of `channels` that is in use, or that the configuration names as a destination.
pub fn update_channels(workspace: &WorkspaceId, channels: Vec<Channel>, cx: &mut Context) {
    let settings = cx.settings.get_workspace(workspace);
    for channel in channels {
        let mut destinations = settings.summary_channel.iter().chain(&settings.tasks_channel);
        if cx.global_state.channels.contains_channel(workspace, &channel)
            || destinations.any(|name| name.matches_channel(&channel))
        {
            cx.global_state.channels.set_channel(workspace, channel);
        }
    }
}
