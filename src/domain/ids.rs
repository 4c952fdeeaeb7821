//! Newtypes for ids, so that the compiler rejects an id of the wrong kind.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$attribute:meta])* $name:ident($inner:ty)) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! text_ids {
    ($($(#[$attribute:meta])* $name:ident,)*) => {$(
        id!($(#[$attribute])* $name(String));

        impl $name {
            pub fn new(id: impl ToString) -> Self {
                Self(id.to_string())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
    )*};
}

text_ids! {
    /// Identifies a chat connection: Discord, a Slack workspace or the board.
    WorkspaceId,
    /// An opaque platform id that only its adapter parses, like `MessageId` and `UserId`.
    ChannelId,
    MessageId,
    UserId,
    /// An agent's name, in lower case.
    AgentId,
    ProjectId,
    RuntimeId,
    Commit,
    /// The session id assigned by the agent, used to resume the session.
    SessionHandle,
    /// The short id of an inbox item.
    ItemId,
}

id!(
    /// The internal id of a thread, allocated before the platform thread is created.
    #[derive(Copy)]
    ThreadId(i64)
);
id!(
    /// Unique within a thread. An event whose `JobId` differs from that of the running job is stale.
    #[derive(Copy)]
    JobId(u32)
);
id!(
    /// Identifies an input request (a message with buttons). Unique within a thread.
    #[derive(Copy)]
    InputRequestId(u32)
);
id!(
    /// Identifies a permission request. Unique within a job.
    #[derive(Copy)]
    RequestId(u32)
);
id!(
    /// The 1-based sequence number of an entry in a thread's transcript.
    #[derive(Copy)]
    Seq(u32)
);
id!(
    /// Identifies a caller in this process that is awaiting a private reply.
    #[derive(Copy)]
    CallerId(u64)
);
id!(
    #[derive(Copy)]
    EffectId(i64)
);
id!(
    #[derive(Copy)]
    IssueNumber(u32)
);
id!(
    #[derive(Copy)]
    TaskNumber(u32)
);

impl Commit {
    pub fn to_short_sha(&self) -> &str {
        self.0.get(..7).unwrap_or(&self.0)
    }
}
