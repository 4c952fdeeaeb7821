//! Authorization. A user who may message an agent can run code on this machine.

use crate::domain::{ChatContext, GlobalState, Settings, User, WorkspaceId};

/// Returns true if `user` may run commands and click buttons in `chat_context`.
pub fn is_authorized(user: &User, chat_context: &ChatContext, global_state: &GlobalState, settings: &Settings) -> bool {
    is_channel_allowed(chat_context, settings) && is_user_allowed(user, &chat_context.workspace, global_state, settings)
}

pub fn is_channel_allowed(chat_context: &ChatContext, settings: &Settings) -> bool {
    let workspace = settings.get_workspace(&chat_context.workspace);
    // `tasks_channel` is implicitly allowed: task threads are created there even if it is not in `allowed_channels`.
    let mut allowed_channels = workspace.allowed_channels.iter().chain(&workspace.tasks_channel);
    chat_context.is_direct()
        || workspace.allowed_channels.is_empty()
        || allowed_channels.any(|name| name.matches_channel(&chat_context.channel))
}

pub fn is_user_allowed(user: &User, workspace: &WorkspaceId, global_state: &GlobalState, settings: &Settings) -> bool {
    let workspace_settings = settings.get_workspace(workspace);
    let has_role = |role: &String| user.roles.iter().any(|user_role| user_role.eq_ignore_ascii_case(role));
    user.is_owner
        || workspace_settings.allowed_users.contains(&user.id)
        || workspace_settings.allowed_roles.iter().any(has_role)
        || global_state.allowed_users.get(workspace).is_some_and(|user_ids| user_ids.contains(&user.id))
}
