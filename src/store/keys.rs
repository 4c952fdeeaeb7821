//! Every key of the `key_values` table, with the type of its value. Both are part of the stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    marker::PhantomData,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::domain::{
    ChannelId, ChatAddress, DiskUsage, GlobalState, MessageId, OutboxPartition, ProjectId, Time, WorkspaceId,
};

/// The key of a value of type `T`. Only this module creates keys.
#[derive(Clone, Debug)]
pub struct Key<T> {
    name: String,
    value_type: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub(super) fn as_str(&self) -> &str {
        &self.name
    }
}

/// Defines a constructor for each key, and lists the keys for the schema test. A key's text is the constructor's name,
/// followed by the space-separated expressions in brackets.
macro_rules! define_keys {
    ($($(#[$doc:meta])* $name:ident($($parameter:ident: $type:ty),*) -> $value:ty [$($part:expr),*];)*) => {
        $(impl Key<$value> {
            $(#[$doc])*
            pub fn $name($($parameter: $type),*) -> Self {
                Key { name: [stringify!($name) $(, $part)*].join(" "), value_type: PhantomData }
            }
        })*

        #[cfg(test)]
        pub(super) fn list_value_schemas(generator: &mut schemars::SchemaGenerator) -> Vec<(&'static str, schemars::Schema)> {
            vec![$((stringify!($name), generator.subschema_for::<$value>())),*]
        }
    };
}

define_keys! {
    global_state() -> GlobalState [];
    /// The last measurement.
    disk_usage() -> DiskUsage [];
    /// The path of every project that has been configured, for detecting renames.
    project_paths() -> BTreeMap<ProjectId, PathBuf> [];
    /// Why the last message at `address` did or did not start a turn.
    routing_reason(address: &ChatAddress) -> String [&address.to_key()];
    /// The last message that the outbox partition of `owner` sent to `address`.
    last_message(partition: OutboxPartition, owner: &str, address: &ChatAddress) -> MessageId
        [partition.as_str(), owner, &address.to_key()];
    /// For a platform whose message ids increase over time: every message up to this id has been received.
    id_cursor(workspace: &WorkspaceId) -> MessageId [workspace.as_str()];
    time_cursor(workspace: &WorkspaceId) -> TimeCursor [workspace.as_str()];
    backfill_channels(workspace: &WorkspaceId) -> BackfillChannels [workspace.as_str()];
    /// The id of the server whose roles grant access, for a bot that is in several servers.
    home_server(workspace: &WorkspaceId) -> String [workspace.as_str()];
    /// The slash command definitions that were last registered for `application`.
    registered_commands(application: &str) -> serde_json::Value [application];
}

/// The backfill position on a platform whose history is read by time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TimeCursor {
    /// Time of the first start in this workspace. Older messages are never backfilled.
    pub first_start: Time,
    /// Every message up to this time has been received.
    pub watermark: Time,
    /// Watermarks that are ahead of `watermark`, keyed by `CHANNEL/ROOT`.
    pub threads: BTreeMap<String, Time>,
}

/// Channels that can contain missed messages although the platform does not list them on connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct BackfillChannels {
    /// DM channels with authorized users.
    pub direct_channels: BTreeSet<ChannelId>,
    /// Channels with a thread in which one of our bots has posted. Such a thread may have been archived since.
    pub thread_parents: BTreeSet<ChannelId>,
}
