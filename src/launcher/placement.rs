//! Describes where the commands of a runtime run.

use std::fmt;

/// Where a runtime's commands run. The `Display` text completes "claude runs …" in the startup log and in `doctor`.
#[derive(Clone, Debug)]
pub enum Placement {
    Sandbox {
        /// False if a project shares this machine's network namespace and Landlock cannot block them.
        blocks_abstract_sockets: bool,
        /// False if Landlock cannot keep an agent's login from its commands.
        protects_credentials: bool,
    },
    /// `launcher = "local"`.
    Local,
    Kubernetes {
        namespace: String,
        cluster: String,
    },
}

impl Placement {
    /// Returns true if agents are less isolated than the user configured.
    pub fn should_warn(&self) -> bool {
        matches!(
            self,
            Placement::Sandbox { blocks_abstract_sockets: false, .. }
                | Placement::Sandbox { protects_credentials: false, .. }
        )
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Placement::Sandbox { protects_credentials: false, .. } => write!(
                f,
                "in a bubblewrap sandbox in which its commands can still read its key and login, and change its \
                 settings, so it asks before them; to prevent that, use Linux 5.19 or newer with Landlock"
            ),
            Placement::Sandbox { blocks_abstract_sockets: true, .. } => write!(f, "in a bubblewrap sandbox"),
            Placement::Sandbox { blocks_abstract_sockets: false, .. } => write!(
                f,
                "in a bubblewrap sandbox that can still reach abstract sockets, such as X11's, \
                 in projects with network = \"open\"; to block them, use Linux 6.12 or newer with Landlock"
            ),
            Placement::Local => write!(f, "without a sandbox, because its launcher is \"local\""),
            Placement::Kubernetes { namespace, cluster } => {
                write!(f, "in pods of the namespace {namespace} at {cluster}")
            }
        }
    }
}
