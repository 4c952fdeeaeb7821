//! The last reported name and kind of each channel in use. A channel can become private or public at any time, so the
//! copy in a thread, note or schedule never decides who may see it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Channel, ChannelId, ChannelKind, ChannelName, ChatAddress, WorkspaceId};

/// Unused channels are omitted, because a server can create any number of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct KnownChannels(BTreeMap<WorkspaceId, BTreeMap<ChannelId, Channel>>);

impl KnownChannels {
    pub fn contains_channel(&self, workspace: &WorkspaceId, channel: &Channel) -> bool {
        self.find_channel(workspace, channel).is_some()
    }

    /// Adds `channel` unless it is known. A DM is omitted, because its kind never changes.
    pub fn track_channel(&mut self, workspace: &WorkspaceId, channel: &Channel) {
        if channel.kind != ChannelKind::Direct && !self.contains_channel(workspace, channel) {
            self.set_channel(workspace, channel.clone());
        }
    }

    pub fn set_channel(&mut self, workspace: &WorkspaceId, channel: Channel) {
        self.0.entry(workspace.clone()).or_default().insert(channel.id.clone(), channel);
    }

    /// Returns the current kind of `channel`.
    pub fn get_kind(&self, workspace: &WorkspaceId, channel: &Channel) -> ChannelKind {
        self.find_channel(workspace, channel).unwrap_or(channel).kind
    }

    pub fn is_public(&self, workspace: &WorkspaceId, channel: &Channel) -> bool {
        self.get_kind(workspace, channel) == ChannelKind::Public
    }

    /// Returns true if the content of `channel` may be shown at `address`. Private content stays in its own channel.
    pub fn is_visible_from(&self, workspace: &WorkspaceId, channel: &Channel, address: &ChatAddress) -> bool {
        self.is_public(workspace, channel) || (*workspace == address.workspace && channel.id == address.channel)
    }

    /// Returns true if `name` matches a known channel, and only private ones.
    pub fn is_private_name(&self, workspace: &WorkspaceId, name: &ChannelName) -> bool {
        let channels = self.0.get(workspace).into_iter().flat_map(BTreeMap::values);
        let mut matches = channels.filter(|channel| name.matches_channel(channel)).peekable();
        matches.peek().is_some() && matches.all(|channel| channel.kind == ChannelKind::Private)
    }

    fn find_channel(&self, workspace: &WorkspaceId, channel: &Channel) -> Option<&Channel> {
        self.0.get(workspace)?.get(&channel.id)
    }
}
