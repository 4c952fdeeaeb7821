//! The inputs and results of the decision whether a sandbox may connect to a host.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Host, ProjectId, ThreadId};

/// The addresses that an allowed name may resolve to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum AddressScope {
    Public,
    /// Private and loopback addresses too.
    Private,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ProjectHosts {
    /// The hosts that code from the base branch contacted.
    pub learned: BTreeMap<Host, AddressScope>,
    /// The hosts that a user approved with the Always button.
    pub always_allowed: BTreeSet<Host>,
    /// The project's first baseline has ended, so `learned` has the hosts of its check.
    pub has_baseline: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ThreadHosts {
    pub allowed: BTreeSet<Host>,
    pub denied: BTreeSet<Host>,
    /// A host was allowed since the latest step started, so that step may have failed for want of it.
    pub is_retry_due: bool,
}

/// The hosts that an agent itself contacts. Empty for other commands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentHosts {
    /// The hosts of its model and its login.
    pub allowed: BTreeMap<Host, AddressScope>,
    /// The hosts of its telemetry and other traffic that no turn needs.
    pub nonessential: BTreeSet<Host>,
}

#[derive(Clone, Debug)]
pub struct ConnectionRequest {
    pub project: ProjectId,
    pub host: Host,
    /// The sandbox runs only code from the base branch.
    pub is_base_code: bool,
    /// The threads that the sandbox is working for. A process that conversations share can have any number.
    pub threads: Vec<ThreadId>,
    pub agent_hosts: Arc<AgentHosts>,
    /// A baseline of the project is under way, and can end while this connection waits.
    pub can_await_baseline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostVerdict {
    Allow(AddressScope),
    WaitForBaseline,
    Refuse(HostRefusal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostRefusal {
    /// The thread has an open question about the host, or gets one now.
    AwaitingAnswer,
    Denied,
    TooManyQuestions,
    /// The host is nonessential, or there is no thread to ask in.
    NotListed,
}
