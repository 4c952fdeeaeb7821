//! The fake's only guild, with its users and roles.

use serde_json::{Value, json};

pub const GUILD: u64 = 900;
pub const APPLICATION: u64 = 901;
pub const JOINED_AT: &str = "2024-01-01T00:00:00.000000+00:00";

pub mod permission {
    pub const ADD_REACTIONS: u64 = 1 << 6;
    pub const VIEW_CHANNEL: u64 = 1 << 10;
    pub const SEND_MESSAGES: u64 = 1 << 11;
    pub const ATTACH_FILES: u64 = 1 << 15;
    pub const READ_MESSAGE_HISTORY: u64 = 1 << 16;
    pub const MANAGE_THREADS: u64 = 1 << 34;
    pub const CREATE_PUBLIC_THREADS: u64 = 1 << 35;
    pub const SEND_MESSAGES_IN_THREADS: u64 = 1 << 38;
}

const EVERYONE_PERMISSIONS: u64 = 309_237_763_136;

pub struct User {
    pub id: u64,
    pub name: &'static str,
    pub bot: bool,
    pub role: Option<u64>,
}

pub const CREW: User = User { id: 101, name: "crew", bot: true, role: Some(201) };
/// Scenarios mention this bot as `@@qa`, because `@qa` is the plain-text mention of the agent.
pub const QA: User = User { id: 102, name: "@qa", bot: true, role: Some(202) };
pub const USERS: [&User; 6] = [
    &CREW,
    &QA,
    &User { id: 103, name: "ci", bot: true, role: None },
    &User { id: 111, name: "ana", bot: false, role: None },
    &User { id: 112, name: "bo", bot: false, role: None },
    &User { id: 113, name: "eve", bot: false, role: Some(203) },
];

/// Each role's id, name and, for a managed role, the id of its bot.
pub const ROLES: [(u64, &str, Option<u64>); 5] = [
    (GUILD, "@everyone", None),
    (201, "crew", Some(CREW.id)),
    (202, "qa bot", Some(QA.id)),
    (203, "Testers", None),
    (204, "QA", None),
];

pub fn get_user(name: &str) -> &'static User {
    USERS
        .into_iter()
        .find(|user| user.name.trim_start_matches('@') == name)
        .unwrap_or_else(|| panic!("unknown user `{name}`"))
}

impl User {
    pub fn to_json(&self) -> Value {
        json!({
            "id": self.id.to_string(), "username": self.name.trim_start_matches('@'), "global_name": null,
            "discriminator": "0", "avatar": null, "public_flags": 0, "bot": self.bot,
        })
    }

    /// Returns the member object without `user`, as embedded in a message.
    pub fn to_partial_member_json(&self) -> Value {
        let roles: Vec<_> = self.role.iter().map(u64::to_string).collect();
        json!({ "roles": roles, "nick": null, "joined_at": JOINED_AT, "deaf": false, "mute": false, "flags": 0 })
    }

    pub fn to_member_json(&self) -> Value {
        let mut member = self.to_partial_member_json();
        member["user"] = self.to_json();
        member
    }
}

pub fn serialize_roles() -> Value {
    let role = |(id, name, bot): (u64, &str, Option<u64>)| {
        let permissions =
            if bot.is_some() { EVERYONE_PERMISSIONS | permission::MANAGE_THREADS } else { EVERYONE_PERMISSIONS };
        let mut role = json!({
            "id": id.to_string(), "name": name, "permissions": permissions.to_string(), "managed": bot.is_some(),
            "color": 0, "colors": { "primary_color": 0 }, "hoist": false, "mentionable": true, "position": 0, "flags": 0,
        });
        if let Some(bot) = bot {
            role["tags"] = json!({ "bot_id": bot.to_string() });
        }
        role
    };
    ROLES.into_iter().map(role).collect()
}

pub fn serialize_application(has_message_content_intent: bool) -> Value {
    json!({
        "id": APPLICATION.to_string(), "name": "crew", "description": "", "icon": null, "verify_key": "0",
        "bot_public": false, "bot_require_code_grant": false, "owner": get_user("ana").to_json(), "team": null,
        "flags": if has_message_content_intent { 1 << 19 } else { 0 },
    })
}
