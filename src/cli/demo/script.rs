//! The scripted turns of the demo's agents. The script replaces only the model; all other components are real.

use serde_json::{Value, json};

use super::sample::TILL_SCRIPT;
use crate::domain::truncate_line;

pub const CENTS_TASK: &str = "Show cents with two digits";
pub const SPLIT_TASK: &str = "Split a bill between people";
pub const CURRENCIES_TASK: &str = "Support other currencies";

/// Replaces `prompts/turn.md` with one field per line, the format that [`TurnContext::parse`] expects.
pub const TURN_TEMPLATE: &str = "\
{{ name }}
{{ 'closing' if closing else cause.kind }}
{{ exchanges_left }}
{{ task.item_kind if task and task.item_kind is string else '-' }}
{{ task.heading if task else '-' }}
{% for message in messages if message.kind == 'person' %}{{ message.text if loop.last else '' }}{% endfor %}";

pub struct TurnContext<'a> {
    agent: &'a str,
    reason: &'a str,
    exchanges_left: &'a str,
    /// `Work`, `Review` or `-`.
    item_kind: &'a str,
    /// The task's title, or `None` in a conversation.
    title: Option<&'a str>,
    /// The text of the last user message.
    user_message: &'a str,
}

impl<'a> TurnContext<'a> {
    pub fn parse(prompt: &'a str) -> Self {
        let mut lines = prompt.splitn(6, '\n');
        let [agent, reason, exchanges_left, item_kind, heading, user_message] =
            [(); 6].map(|()| lines.next().unwrap_or_default());
        TurnContext {
            agent,
            reason,
            exchanges_left,
            item_kind,
            title: heading.split_once(": ").map(|parts| parts.1),
            user_message: user_message.trim(),
        }
    }
}

pub enum ScriptStep {
    WriteFile(&'static str, String),
    CallTool(&'static str, Value),
    Respond(String),
}

fn build_response_step(text: impl Into<String>) -> ScriptStep {
    ScriptStep::Respond(text.into())
}

pub fn plan_turn(context: &TurnContext) -> Vec<ScriptStep> {
    match (context.agent, context.item_kind, context.title) {
        (_, _, Some(CURRENCIES_TASK)) if context.reason == "closing" => vec![build_response_step(
            "Builder wants an argument and I want a setting. It depends on whether a shop takes two currencies.",
        )],
        _ if context.reason == "closing" => {
            vec![build_response_step("We are scripts, so we have nothing to add to what was said.")]
        }
        (_, "Review", title) => plan_review(title, context.exchanges_left),
        (_, "Work", Some(CENTS_TASK)) => plan_cents_fix(),
        (_, "Work", Some(SPLIT_TASK)) => plan_bill_split(context.reason == "changes"),
        (_, "Work", Some(CURRENCIES_TASK)) => plan_currencies_turn(context),
        (_, "Work", title) => plan_todo_entry(title.unwrap_or(context.user_message)),
        ("architect", _, Some(CURRENCIES_TASK)) if context.reason == "hand_off" => {
            vec![build_response_step(
                "Use one setting for the whole till. An argument on every call is easy to forget.",
            )]
        }
        ("architect", _, Some(CURRENCIES_TASK)) if context.exchanges_left == "3" && context.reason == "message" => {
            vec![build_response_step(
                "Thanks. A script cannot weigh that up, so we will cover both: one setting, and an argument that \
             overrides it.",
            )]
        }
        ("lead", _, None) if is_work_request(context.user_message) => vec![
            ScriptStep::CallTool("sessions_spawn", json!({ "agentId": "builder", "task": context.user_message })),
            build_response_step(
                "[[reply_to_current]] That is work for builder, so it gets a task and a thread of its own.",
            ),
        ],
        _ => vec![build_response_step(format_fallback_response(context.agent))],
    }
}

fn plan_submission(files: impl IntoIterator<Item = (&'static str, String)>, result: &str) -> Vec<ScriptStep> {
    let writes = files.into_iter().map(|(path, text)| ScriptStep::WriteFile(path, text));
    writes
        .chain([ScriptStep::CallTool("inbox_complete", json!({ "result": result })), build_response_step(result)])
        .collect()
}

fn plan_cents_fix() -> Vec<ScriptStep> {
    let files = [
        ("till.sh", TILL_SCRIPT.replace("%d.%d", "%d.%02d")),
        ("tests/money.sh", "expect '$3.05' money 305\nexpect '$12.00' money 1200\n".to_owned()),
    ];
    plan_submission(files, "`money 305` printed $3.5. The cents are padded now, and two tests cover it.")
}

fn plan_bill_split(distributes_remainder: bool) -> Vec<ScriptStep> {
    let with_share =
        |share: &str| format!("{TILL_SCRIPT}\n# What person $3 of $2 pays.\nshare() {{\n  echo $(({share}))\n}}\n");
    let tests = "expect 300 share 900 3 1\n";
    if distributes_remainder {
        let tests = format!("{tests}expect 334 share 1000 3 1\nexpect 333 share 1000 3 2\n");
        let files = [("till.sh", with_share("$1 / $2 + ($3 <= $1 % $2)")), ("tests/share.sh", tests)];
        return plan_submission(
            files,
            "Good catch. The first people pay the odd cents now: 334, 333, 333. That case is tested.",
        );
    }
    let files = [("till.sh", with_share("$1 / $2")), ("tests/share.sh", tests.to_owned())];
    plan_submission(files, "Added `share`, which divides a bill evenly, with a test.")
}

fn plan_currencies_turn(context: &TurnContext) -> Vec<ScriptStep> {
    match (context.reason, context.exchanges_left) {
        ("assignment", _) => {
            vec![build_response_step("@architect should the currency be an argument of `money`, or a setting?")]
        }
        ("answer", "1") => {
            vec![build_response_step("@architect a shop near a border takes two, and one setting cannot say that.")]
        }
        _ => {
            let till = TILL_SCRIPT.replace("'$%d.%d\\n'", "'%s%d.%d\\n' \"${2:-${CURRENCY:-\\$}}\"");
            let tests = "expect '€2.50' money 250 €\nexpect '$2.50' money 250\n".to_owned();
            let result = "`CURRENCY` sets the till's currency, and a second argument to `money` overrides it.";
            plan_submission([("till.sh", till), ("tests/currency.sh", tests)], result)
        }
    }
}

fn plan_todo_entry(description: &str) -> Vec<ScriptStep> {
    let result =
        "I am a script and cannot build that, so I wrote it down in `TODO.md`. A real agent would do the work.";
    plan_submission([("TODO.md", format!("- {}\n", truncate_line(description, 200)))], result)
}

fn plan_review(title: Option<&str>, exchanges_left: &str) -> Vec<ScriptStep> {
    let (verdict, notes) = match title {
        Some(CENTS_TASK) => ("approve", "LGTM. The new tests fail without the change."),
        // Each review round consumes an exchange, so 3 remaining exchanges means the first review.
        Some(SPLIT_TASK) if exchanges_left == "3" => {
            ("changes", "1000 cents between three people comes to 999. Someone has to pay the odd cent.")
        }
        Some(SPLIT_TASK) => ("approve", "LGTM. The shares add up to the bill."),
        Some(CURRENCIES_TASK) => ("approve", "LGTM. Dollars are still the default."),
        _ => ("approve", "It only adds a note, which breaks nothing."),
    };
    vec![ScriptStep::CallTool("review", json!({ "verdict": verdict, "notes": notes })), build_response_step(notes)]
}

fn is_work_request(text: &str) -> bool {
    const VERBS: [&str; 12] = [
        "add",
        "fix",
        "make",
        "build",
        "write",
        "change",
        "remove",
        "rename",
        "create",
        "update",
        "support",
        "implement",
    ];
    text.split_whitespace().take(4).any(|token| VERBS.contains(&token.to_lowercase().as_str()))
}

fn format_fallback_response(agent: &str) -> String {
    let capability = match agent {
        "lead" => "answer from the code, or split the work into tasks. Ask me for some, such as \"add a tip\"",
        "builder" => "pick this up on the same branch, and the work would be checked and reviewed again",
        "architect" => "read the code and recommend one design",
        _ => "look at the diff again and tell you what I find",
    };
    format!(
        "[[reply_to_current]] I heard you, but here I am only a script. With a model behind me I would {capability}."
    )
}
