//! The workspace's members and channels.

#[derive(Clone, Copy, PartialEq)]
pub struct Member {
    pub name: &'static str,
    /// Empty for an app without a user.
    pub id: &'static str,
    /// Empty for a human user.
    pub bot_id: &'static str,
}

pub const CREW: Member = Member { name: "crew", id: "U0CREW", bot_id: "B0CREW" };
pub const QA: Member = Member { name: "@qa", id: "U0QA", bot_id: "B0QA" };

pub const MEMBERS: [Member; 7] = [
    CREW,
    QA,
    Member { name: "ana", id: "U0ANA", bot_id: "" },
    Member { name: "bo", id: "U0BO", bot_id: "" },
    Member { name: "eve", id: "U0EVE", bot_id: "" },
    Member { name: "ci", id: "U0CI", bot_id: "B0CI" },
    Member { name: "alerts", id: "", bot_id: "B0ALERTS" },
];

pub const CHANNELS: [&str; 8] = ["general", "dev", "tasks", "secret", "lobby", "dm:ana", "dm:bo", "dm:eve"];

pub fn get_member(name: &str) -> Member {
    *MEMBERS.iter().find(|member| member.name == name).unwrap_or_else(|| panic!("unknown member `{name}`"))
}

pub fn find_member_by_id(id: &str) -> Option<Member> {
    MEMBERS.into_iter().find(|member| member.id == id && !id.is_empty())
}

pub fn get_channel_id(name: &str) -> String {
    assert!(CHANNELS.contains(&name), "unknown channel `{name}`");
    name.strip_prefix("dm:").map_or(format!("C0{name}"), |user_name| format!("D0{user_name}")).to_uppercase()
}

pub fn find_channel_name(id: &str) -> Option<&'static str> {
    CHANNELS.into_iter().find(|name| get_channel_id(name) == id)
}

/// Returns the value of an event's `channel_type` field.
pub fn get_channel_type(name: &str) -> &'static str {
    match name {
        "secret" => "group",
        name if name.starts_with("dm:") => "im",
        _ => "channel",
    }
}

/// Returns the scope required for `action` (`read` or `history`) on the channel `name`.
pub fn get_required_scope(name: &str, action: &str) -> String {
    match get_channel_type(name) {
        "im" => format!("im:{action}"),
        kind => format!("{kind}s:{action}"),
    }
}

pub fn is_channel_member(bot: &Member, channel: &str) -> bool {
    channel != "lobby" && (*bot == CREW || get_channel_type(channel) == "channel")
}
