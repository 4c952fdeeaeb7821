//! Computes effective permissions from roles and channel overwrites.

use twilight_model::{channel::permission_overwrite::PermissionOverwrite, guild::Permissions};

use super::model::{GuildId, Role, RoleId, UserId};

/// The permissions that the invite link requests, with their names in Discord's settings.
pub const REQUESTED_PERMISSIONS: [(Permissions, &str); 8] = [
    (Permissions::VIEW_CHANNEL, "View Channel"),
    (Permissions::SEND_MESSAGES, "Send Messages"),
    (Permissions::SEND_MESSAGES_IN_THREADS, "Send Messages in Threads"),
    (Permissions::CREATE_PUBLIC_THREADS, "Create Public Threads"),
    (Permissions::READ_MESSAGE_HISTORY, "Read Message History"),
    (Permissions::ATTACH_FILES, "Attach Files"),
    (Permissions::ADD_REACTIONS, "Add Reactions"),
    (Permissions::MANAGE_THREADS, "Manage Threads"),
];

/// A guild member, or `@everyone`, whose permissions are computed.
pub struct PermissionSubject<'a> {
    pub guild: GuildId,
    pub guild_roles: &'a [Role],
    /// `None` with empty `roles` represents `@everyone`.
    pub user: Option<UserId>,
    pub roles: &'a [RoleId],
}

impl PermissionSubject<'_> {
    pub fn compute_permissions(&self, overwrites: &[PermissionOverwrite]) -> Permissions {
        // The id of the `@everyone` role equals the guild id.
        let is_everyone = |id: u64| id == self.guild.get();
        let has_role = |id: u64| self.roles.iter().any(|role| role.get() == id);
        let is_user = |id: u64| self.user.is_some_and(|user| user.get() == id);

        let roles = self.guild_roles.iter().filter(|role| is_everyone(role.id.get()) || has_role(role.id.get()));
        let base: Permissions = roles.map(|role| role.permissions).collect();
        if base.contains(Permissions::ADMINISTRATOR) {
            return Permissions::all();
        }
        let layers: [&dyn Fn(u64) -> bool; 3] = [&is_everyone, &has_role, &is_user];
        layers.into_iter().fold(base, |permissions, is_applicable| {
            let layer = overwrites.iter().filter(|overwrite| is_applicable(overwrite.id.get()));
            (permissions - layer.clone().map(|overwrite| overwrite.deny).collect())
                | layer.map(|overwrite| overwrite.allow).collect()
        })
    }

    pub fn can_view(&self, overwrites: &[PermissionOverwrite]) -> bool {
        self.compute_permissions(overwrites).contains(Permissions::VIEW_CHANNEL)
    }
}
