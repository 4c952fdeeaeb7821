//! The choices that an input request offers.
//!
//! A posted button identifies its choice by its index in these lists, so their order must not change.

use crate::domain::PauseReason;

#[derive(Debug, PartialEq)]
pub enum PermissionChoice {
    Once,
    /// Allow this request and all others in the thread.
    ThisTask,
    /// Allow this request, and all commands in the project that start with `command_prefix`.
    Always {
        command_prefix: String,
    },
    Deny,
}

impl PermissionChoice {
    pub fn grants_permission(&self) -> bool {
        match self {
            Self::Once | Self::ThisTask | Self::Always { .. } => true,
            Self::Deny => false,
        }
    }
}

/// Lists the choices of a permission request. `Always` is offered only if there is a `command_prefix`.
pub fn list_permission_choices(command_prefix: Option<&str>) -> Vec<PermissionChoice> {
    let always = command_prefix.map(|prefix| PermissionChoice::Always { command_prefix: prefix.to_owned() });
    [PermissionChoice::Once, PermissionChoice::ThisTask]
        .into_iter()
        .chain(always)
        .chain([PermissionChoice::Deny])
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostChoice {
    ThisTask,
    /// Allow the host in the whole project.
    Always,
    Deny,
}

pub const HOST_CHOICES: [HostChoice; 3] = [HostChoice::ThisTask, HostChoice::Always, HostChoice::Deny];

#[derive(Debug, PartialEq)]
pub enum PauseChoice {
    Continue,
    /// One of the answers that the agent suggested for its question.
    Answer(String),
    /// The user will write an answer instead.
    Other,
}

/// Lists the choices of a pause. A question without suggested answers has none.
pub fn list_pause_choices(reason: &PauseReason) -> Vec<PauseChoice> {
    match reason {
        PauseReason::Question(question) if question.choices.is_empty() => Vec::new(),
        PauseReason::Question(question) => {
            question.choices.iter().cloned().map(PauseChoice::Answer).chain([PauseChoice::Other]).collect()
        }
        _ => vec![PauseChoice::Continue],
    }
}
