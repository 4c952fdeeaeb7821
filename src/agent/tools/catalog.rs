//! Defines threadcrew's MCP tools and parses their arguments.

use rmcp::model::{self, JsonObject};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    domain::{Role, Tool, ToolCall, ToolOutcome},
    ports::AgentEvent,
};

const TOOL_NAMES: [(&str, Tool); 7] = [
    ("sessions_spawn", Tool::SessionsSpawn),
    ("tasks_list", Tool::TasksList),
    ("inbox_complete", Tool::InboxComplete),
    ("review", Tool::Review),
    ("ask_human", Tool::AskHuman),
    ("share_file", Tool::ShareFile),
    ("remember", Tool::Remember),
];

fn find_tool(name: &str) -> Option<Tool> {
    TOOL_NAMES.into_iter().find_map(|(tool_name, tool)| (tool_name == name).then_some(tool))
}

pub fn is_tool_name(name: &str) -> bool {
    find_tool(name).is_some()
}

pub fn list_tools_for_role(role: Role) -> Vec<model::Tool> {
    let build_definition = |(name, tool)| {
        let (description, properties, required) = describe_tool(tool);
        let schema = json!({ "type": "object", "properties": properties, "required": required });
        model::Tool::new(name, description, model::object(schema))
    };
    TOOL_NAMES.into_iter().filter(|(_, tool)| tool.is_available_to(role)).map(build_definition).collect()
}

/// Returns the description, argument schemas and required argument names of `tool`. Keep them short: they cost tokens
/// in every turn.
fn describe_tool(tool: Tool) -> (&'static str, Value, &'static [&'static str]) {
    let string_schema = |description: &str| json!({ "type": "string", "description": description });
    match tool {
        Tool::SessionsSpawn => (
            "Give one piece of work to another agent. It starts when your turn ends, and its outcome is posted here.",
            json!({
                "agentId": string_schema("The agent's name."),
                "task": string_schema("An issue number, or a brief that stands alone: the agent does not see this thread."),
                "thread": { "type": "boolean", "description": "true (default): a new task thread. false: this one." },
                "mode": { "type": "string", "enum": ["session", "run"], "description": "run: one read-only turn. Default: session." },
                "runtime": { "type": "string", "enum": ["acp"] },
                "project": string_schema("Only if there are several."),
            }),
            &["agentId", "task"],
        ),
        Tool::TasksList => ("List the crew's tasks, with their owners and states.", json!({}), &[]),
        Tool::InboxComplete => (
            "Close the inbox item that you hold, once all of it is done. Then end your turn.",
            json!({ "result": string_schema("What you did and how you tested it, in a few lines.") }),
            &["result"],
        ),
        Tool::Review => (
            "Give your verdict on the commit under review. Then end your turn.",
            json!({
                "verdict": { "type": "string", "enum": ["approve", "changes"] },
                "notes": string_schema("What you checked, or exactly what has to change."),
            }),
            &["verdict", "notes"],
        ),
        Tool::AskHuman => (
            "Ask a person for a decision that you cannot make. Then end your turn: the answer is your next prompt.",
            json!({
                "question": { "type": "string" },
                "choices": { "type": "array", "items": { "type": "string" }, "description": "Short labels for buttons." },
            }),
            &["question"],
        ),
        Tool::ShareFile => {
            ("Post a file in the thread.", json!({ "path": string_schema("Inside the project's files.") }), &["path"])
        }
        Tool::Remember => (
            "Keep a lasting fact about this project for all later sessions. Not for progress or secrets.",
            json!({ "fact": string_schema("One sentence.") }),
            &["fact"],
        ),
    }
}

/// Parses a tool call. The error is a message for the model that describes the invalid argument.
pub fn parse_tool_call(
    name: &str,
    arguments: JsonObject,
    outcome_sender: oneshot::Sender<ToolOutcome>,
) -> Result<AgentEvent, String> {
    let tool = find_tool(name).ok_or_else(|| format!("There is no tool `{name}`."))?;
    let mut arguments = Arguments(arguments);
    let call = match tool {
        Tool::SessionsSpawn => {
            arguments.take_enum("runtime", &["acp"])?;
            // Models often pass an issue number as a JSON number.
            arguments
                .0
                .entry("task")
                .and_modify(|task| *task = task.as_u64().map_or(task.take(), |number| json!(number.to_string())));
            ToolCall::Spawn {
                agent: arguments.take_required("agentId")?,
                task: arguments.take_required("task")?,
                new_thread: arguments.take_optional("thread")?.unwrap_or(true),
                single_turn: arguments.take_enum("mode", &["session", "run"])? == Some("run"),
                project: arguments.take_optional("project")?.filter(|project: &String| !project.trim().is_empty()),
            }
        }
        Tool::TasksList => ToolCall::TasksList,
        Tool::InboxComplete => ToolCall::InboxComplete { result: arguments.take_required("result")? },
        Tool::Review => ToolCall::Review {
            verdict: arguments.take_required("verdict")?,
            notes: arguments.take_optional("notes")?.unwrap_or_default(),
        },
        Tool::AskHuman => ToolCall::AskHuman {
            question: arguments.take_required("question")?,
            choices: arguments.take_optional("choices")?.unwrap_or_default(),
        },
        Tool::ShareFile => return Ok(AgentEvent::ShareFile(arguments.take_required("path")?, outcome_sender)),
        Tool::Remember => ToolCall::Remember { fact: arguments.take_required("fact")? },
    };
    Ok(AgentEvent::Tool(Box::new(call), outcome_sender))
}

struct Arguments(JsonObject);

impl Arguments {
    fn take_optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, String> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default()).map_err(|error| format!("`{name}`: {error}."))
    }

    fn take_required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, String> {
        self.take_optional(name)?.ok_or_else(|| format!("`{name}` is required."))
    }

    fn take_enum(&mut self, name: &str, allowed_values: &[&'static str]) -> Result<Option<&'static str>, String> {
        let Some(value) = self.take_optional::<String>(name)? else { return Ok(None) };
        let matched_value =
            allowed_values.iter().find(|allowed_value| allowed_value.eq_ignore_ascii_case(value.trim()));
        matched_value
            .map(|value| Some(*value))
            .ok_or_else(|| format!("`{name}` must be {}.", allowed_values.join(" or ")))
    }
}
