//! The document edits from format 1 to format 2. Each constant converts the type that it is named after.

use serde_json::{Value, json};

use super::{
    documents::Rows,
    edit::Edit::{self, Convert, CopyFrom, Each, Insert, InsertEmptyMap, Parse, Rename, Within},
};

pub const EDITS: &[(Rows, &[Edit])] = &[
    (Rows::from_table("threads"), THREAD),
    (Rows::from_table("entries"), TRANSCRIPT_ENTRY),
    (Rows::from_table("effects"), EFFECT),
    (Rows::from_table("board_messages"), BOARD_MESSAGE),
    (Rows { table: "key_values", id: "1", filter: "key = 'global_state'" }, GLOBAL_STATE),
    (Rows { table: "key_values", id: "1", filter: "key = 'disk_usage'" }, &[Convert(convert_disk_usage)]),
];

fn convert_note(fact: &Value) -> Value {
    json!({ "fact": fact, "origin": null })
}

fn convert_disk_usage(total_bytes: &Value) -> Value {
    let no_usage = json!({ "count": 0, "bytes": 0 });
    json!({ "total_bytes": total_bytes, "snapshots": no_usage, "check_copies": no_usage })
}

const THREAD: &[Edit] = &[
    Rename("place", "address"),
    Rename("presence", "chat_status"),
    Rename("contact", "requester"),
    Rename("exchange_notes", "exchange_summaries"),
    Rename("agenda", "step_queue"),
    Rename("asks", "input_requests"),
    Rename("trusted", "auto_approve"),
    Rename("spent", "total_usage"),
    Rename("last_turn", "last_turn_usage"),
    Rename("extra", "budget_extension"),
    Rename("undelivered", "undelivered_messages"),
    Rename("last_number", "last_local_id"),
    InsertEmptyMap("substitutions"),
    InsertEmptyMap("hosts"),
    Within("hosts", &[Convert(|_| json!({ "allowed": [], "denied": [], "is_retry_due": false }))]),
    Within("chat_status", CHAT_THREAD_STATUS),
    // Format 1 has the request's channel only until the thread is created.
    CopyFrom("/chat_status/Creating/origin/channel", "request_channel"),
    Within("requester", USER),
    Within("task", TASK),
    Within("sessions", &[Each(&[Rename("seen", "watermark")])]),
    Within("running", RUNNING_STEP),
    Within("step_queue", &[Each(STEP)]),
    Within("pause", PAUSE),
    Within("input_requests", &[Each(INPUT_REQUEST)]),
    Within("undelivered_messages", &[Each(&[Within("0", MESSAGE_KIND), Within("1", OUTGOING_MESSAGE)])]),
];

const CHAT_THREAD_STATUS: &[Edit] = &[
    Rename("Opening", "Creating"),
    Rename("Adopting", "LoadingHistory"),
    Rename("Open", "Active"),
    Rename("Gone", "Deleted"),
    Within("Creating", REPLY_TO),
    Within("LoadingHistory", &[Each(INCOMING_MESSAGE)]),
];

const TASK: &[Edit] = &[
    Rename("outlives_issue", "ignores_issue_close"),
    Rename("after", "blocked_by"),
    Rename("candidate", "submission"),
    Rename("pull", "pull_request"),
    Rename("ending", "outcome"),
    Insert("has_failed_baseline", Value::Bool(false)),
    Within("kind", &[Rename("Run", "SingleTurn"), Within("Review", &[Rename("may_run", "can_run_commands")])]),
    Within("items", &[Each(&[Rename("holder", "assignee")])]),
    Within("submission", &[Rename("saved", "commit_summary"), Within("review", REVIEW)]),
    Within("pull_request", PULL_REQUEST),
];

const PULL_REQUEST: &[Edit] = &[
    Rename("feedback_seen", "handled_feedback_keys"),
    Within("handled_feedback_keys", &[Each(&[Parse(parse_feedback_key)])]),
];

/// Parses `check NAME SHA`, `conflict SHA`, `reviews ID` or `comments ID`. `NAME` may be empty or contain spaces.
fn parse_feedback_key(key: &str) -> Option<Value> {
    Some(match key.split_once(' ')? {
        ("check", name_and_commit) => {
            let (name, commit) = name_and_commit.rsplit_once(' ')?;
            json!({ "FailedCheck": { "name": name, "commit": commit } })
        }
        ("conflict", commit) => json!({ "Conflict": { "commit": commit } }),
        ("reviews", id) => json!({ "Review": { "id": id.parse::<u64>().ok()? } }),
        ("comments", id) => json!({ "ReviewComment": { "id": id.parse::<u64>().ok()? } }),
        _ => return None,
    })
}

const REVIEW: &[Edit] = &[Rename("by", "reviewer")];

const RUNNING_STEP: &[Edit] = &[
    Rename("through", "last_prompt_seq"),
    Rename("intents", "pending_actions"),
    Rename("halted", "cancel_requested"),
    Within("step", STEP),
    Within("pending_actions", PENDING_ACTIONS),
    Within("progress", PROGRESS),
];

const PROGRESS: &[Edit] = &[Rename("Shown", "Posted")];

const STEP: &[Edit] = &[
    Rename("Save", "Commit"),
    Rename("PickUp", "SyncBranch"),
    Rename("Deliver", "Publish"),
    Rename("Hold", "Pause"),
    Rename("End", "Finish"),
    Within("Turn", TURN_REQUEST),
    Within("Pause", PAUSE),
];

const TURN_REQUEST: &[Edit] = &[
    Rename("cause", "reason"),
    Rename("messages", "message_count"),
    Rename("trigger", "reply_to_message"),
    Rename("since", "first_required_seq"),
    Rename("kept", "pending_actions"),
    Rename("failures", "failure_count"),
    Rename("waits", "rate_limit_retries"),
    Rename("fell_back", "is_fallback"),
    Within("pending_actions", PENDING_ACTIONS),
];

const PENDING_ACTIONS: &[Edit] =
    &[Within("review", REVIEW), Within("spawns", &[Each(&[Rename("one_run", "single_turn")])])];

const PAUSE: &[Edit] = &[Within("reason", PAUSE_REASON)];

const PAUSE_REASON: &[Edit] = &[
    Rename("Taken", "ManualTakeover"),
    Rename("Money", "CostLimit"),
    Rename("Time", "TimeLimit"),
    Rename("Trouble", "Error"),
    Within("Error", &[Rename("why", "message")]),
];

const INPUT_REQUEST: &[Edit] = &[
    Rename("message", "message_id"),
    Rename("post", "message"),
    Within("message", OUTGOING_MESSAGE),
    Within("outcome", RICH_TEXT),
    Within("kind", &[Within("Permission", &[Rename("always", "command_prefix")])]),
];

const EFFECT: &[Edit] = &[
    Rename("LookUp", "ResolveAssignment"),
    Within(
        "Post",
        &[
            Rename("to", "destination"),
            Rename("post", "message"),
            Rename("purpose", "kind"),
            Within("destination", DESTINATION),
            Within("message", OUTGOING_MESSAGE),
            Within("kind", MESSAGE_KIND),
        ],
    ),
    Within(
        "Edit",
        &[
            Rename("place", "address"),
            Rename("message", "message_id"),
            Rename("post", "message"),
            Within("message", OUTGOING_MESSAGE),
        ],
    ),
    Within("Delete", &[Rename("place", "address"), Rename("message", "message_id")]),
    Within("React", &[Rename("place", "address"), Rename("message", "message_id")]),
    Within("OpenThread", &[Rename("place", "address")]),
    Within("Rename", &[Rename("place", "address")]),
    Within("ReadHistory", &[Rename("place", "address")]),
    Within("Download", &[Within("attachment", ATTACHMENT)]),
    Within("ResolveAssignment", ASSIGNMENT),
    Within("ShowDiff", &[Rename("reply", "reply_to"), Within("reply_to", REPLY_TO), Within("checkout", CHECKOUT)]),
];

const DESTINATION: &[Edit] = &[Rename("At", "Address"), Within("Named", &[Rename("near", "context_channel")])];

const MESSAGE_KIND: &[Edit] = &[Rename("Talk", "Thread"), Rename("Ask", "InputRequest")];

const ASSIGNMENT: &[Edit] = &[
    Rename("work", "source"),
    Rename("after", "blocked_by"),
    Rename("one_run", "single_turn"),
    Rename("by", "requester"),
    Rename("reply", "reply_to"),
    Within(
        "source",
        &[
            Rename("Words", "Description"),
            Within(
                "Description",
                &[Rename("words", "entry"), Rename("about", "referenced_issue"), Within("entry", TRANSCRIPT_ENTRY)],
            ),
        ],
    ),
    Within("requester", USER),
    Within("reply_to", REPLY_TO),
    Within("context", &[Each(TRANSCRIPT_ENTRY)]),
];

const CHECKOUT: &[Edit] = &[
    Rename("pull", "source_pull_request"),
    Rename("delivered_in", "open_pull_request"),
    Rename("merged", "merged_commit"),
    Rename("may_run", "can_run_commands"),
];

const REPLY_TO: &[Edit] = &[Rename("message", "message_id"), Rename("awaited", "is_deferred")];

const OUTGOING_MESSAGE: &[Edit] = &[
    Rename("threaded", "threading"),
    Rename("parts_delivered", "delivered_chunk_count"),
    Within("text", RICH_TEXT),
    Within("threading", &[Rename("first_part_only", "first_chunk_only")]),
    Within("buttons", &[Each(BUTTON)]),
];

const BUTTON: &[Edit] = &[Within("id", &[Rename("ask", "input_request")])];

const RICH_TEXT: &[Edit] =
    &[Each(&[Rename("Block", "CodeBlock"), Rename("Ping", "Mention"), Rename("PingOwner", "OwnerMention")])];

const INCOMING_MESSAGE: &[Edit] = &[
    Rename("mentioned", "mentioned_user"),
    Rename("opening", "leading_mention"),
    Within("author", AUTHOR),
    Within(
        "leading_mention",
        &[Rename("Words", "None"), Rename("MentionOfBot", "Bot"), Rename("MentionOfSomeoneElse", "OtherUser")],
    ),
    Within("reply_to", &[Within("author", AUTHOR), Within("attachments", &[Each(ATTACHMENT)])]),
    Within("attachments", &[Each(ATTACHMENT)]),
];

const AUTHOR: &[Edit] = &[Rename("Person", "User"), Within("User", USER)];

const USER: &[Edit] = &[Rename("owner", "is_owner")];

const ATTACHMENT: &[Edit] = &[Rename("bytes", "size_bytes")];

const TRANSCRIPT_ENTRY: &[Edit] = &[
    Rename("speaker", "author"),
    Rename("message", "message_id"),
    Within("author", &[Rename("Person", "User")]),
    Within("attachments", &[Each(ATTACHMENT)]),
];

const BOARD_MESSAGE: &[Edit] = &[
    Within("author", AUTHOR),
    Within("text", RICH_TEXT),
    Within("buttons", &[Each(BUTTON)]),
    Within("files", &[Each(ATTACHMENT)]),
];

const PROJECT_STATE: &[Edit] = &[
    Rename("working", "active_tasks"),
    Within("notes", &[Each(&[Convert(convert_note)])]),
    InsertEmptyMap("hosts"),
    Within("hosts", &[Convert(|_| json!({ "learned": {}, "always_allowed": [], "has_baseline": false }))]),
];

const GLOBAL_STATE: &[Edit] = &[
    Rename("held", "deferred_threads"),
    Rename("allowed", "allowed_users"),
    Rename("today", "daily_cost"),
    Rename("undelivered", "delivery_errors"),
    InsertEmptyMap("reservations"),
    InsertEmptyMap("usage_limits"),
    Within("projects", &[Each(PROJECT_STATE)]),
    Within("daily_cost", &[Rename("extra_usd", "extension_usd")]),
    Within("schedules", &[Each(&[Within("added_by", USER)])]),
];
