//! Per-agent settings that make each supported agent request permission before it runs a command, and that block writes
//! in read-only sessions.
//!
//! These settings never override the user's provider, login or model.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Map, Value, json};

use super::{acp::RpcError, sandbox_settings, tools::SERVER_NAME};
use crate::{
    config::{Preset, Runtime},
    domain::Access,
    ports::SessionSpec,
};

/// Codex asks before a command, and starts no sandbox of its own, which would block the proxy and loopback.
const CODEX_EXTERNAL_SANDBOX_MODE: &str = "external-sandbox";

const CLAUDE_DISALLOWED_TOOLS: &[&str] = &[
    // These wait for a user to approve a plan.
    "EnterPlanMode",
    "ExitPlanMode",
    // These act after the turn has ended.
    "CronCreate",
    "CronDelete",
    "CronList",
    "Monitor",
    "ProposeGoal",
    "ScheduleWakeup",
    "Workflow",
    // These move the work out of the checkout.
    "EnterWorktree",
    "ExitWorktree",
    // These reach the user's account or other sessions.
    "Artifact",
    "ListAgents",
    "Projects",
    "PushNotification",
    "ReadNotifications",
    "RemoteTrigger",
    "SendMessage",
];

/// Returns the shared read-only project tree of a conversation, or `None` if the files are inside the session's `cwd`.
pub fn get_shared_files_path(spec: &SessionSpec) -> Option<&Path> {
    Some(spec.working_directory.project_files.as_path()).filter(|files| !files.starts_with(&spec.working_directory.cwd))
}

/// Returns the extra command-line arguments. Gemini CLI accepts the model and additional directories only as arguments.
pub fn build_arguments(preset: Option<Preset>, spec: &SessionSpec) -> Vec<String> {
    if preset != Some(Preset::Gemini) {
        return Vec::new();
    }
    let model = spec.agent.model.as_ref().map(|model| format!("--model={model}"));
    let files = get_shared_files_path(spec).map(|files| format!("--include-directories={}", files.display()));
    model.into_iter().chain(files).collect()
}

/// Returns whether a search without a path covers only the session's `cwd`. With other agents it can be a web search.
pub fn is_search_local(preset: Option<Preset>) -> bool {
    preset == Some(Preset::Opencode)
}

pub fn has_model_argument(preset: Option<Preset>) -> bool {
    preset == Some(Preset::Gemini)
}

/// Returns whether a shell tool call's title is its command. Gemini CLI sends no arguments with a shell call. With
/// other agents, the model may control the title.
pub fn is_title_command(preset: Option<Preset>) -> bool {
    preset == Some(Preset::Gemini)
}

pub fn build_environment(runtime: &Runtime, spec: &SessionSpec) -> BTreeMap<String, String> {
    let (mut env, is_sandboxed) = (runtime.env.clone(), spec.agent.is_sandboxed);
    let mut set_variable = |name: &str, value: &str| env.insert(name.to_owned(), value.to_owned());
    match runtime.preset {
        Some(Preset::Codex) => {
            let mode = get_codex_mode(is_sandboxed, spec.access);
            set_variable("INITIAL_AGENT_MODE", mode);
            if mode == CODEX_EXTERNAL_SANDBOX_MODE {
                set_variable("CODEX_ACP_EXTERNAL_SANDBOX", "true");
            }
            // `apps` are the connectors of the user's ChatGPT account, such as mail. A goal starts turns by itself.
            add_json_defaults(&mut env, "CODEX_CONFIG", json!({ "features": { "apps": false, "goals": false } }));
            if is_sandboxed {
                add_json_defaults(&mut env, "CODEX_CONFIG", sandbox_settings::build_codex_config(spec));
            }
        }
        Some(Preset::Gemini) => {
            // In an untrusted directory, Gemini CLI silently ignores MCP servers.
            set_variable("GEMINI_CLI_TRUST_WORKSPACE", "true");
            // Avoids a wrapper process.
            set_variable("GEMINI_CLI_NO_RELAUNCH", "true");
        }
        Some(Preset::Opencode) => {
            set_variable("OPENCODE_PERMISSION", &build_opencode_permissions(is_sandboxed, spec.access).to_string());
            if spec.access == Access::ReadOnly {
                // A repository's settings can start programs, and this repository may be untrusted.
                set_variable("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
            }
            // Otherwise a denied request ends the turn with no response.
            let defaults = json!({ "experimental": { "continue_loop_on_deny": true } });
            add_json_defaults(&mut env, "OPENCODE_CONFIG_CONTENT", defaults);
            if is_sandboxed {
                add_json_defaults(&mut env, "OPENCODE_CONFIG_CONTENT", sandbox_settings::build_opencode_config());
            }
        }
        Some(Preset::Claude) => {
            // With background tasks, Claude Code ends its turn while the command runs and then responds outside any
            // turn.
            set_variable("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
            // The connectors of the user's claude.ai account, such as mail.
            env.entry("ENABLE_CLAUDEAI_MCP_SERVERS".to_owned()).or_insert("false".to_owned());
        }
        None => {}
    }
    if let Some(preset) = runtime.preset.filter(|_| is_sandboxed) {
        let variables = sandbox_settings::build_variables(preset, spec, &env);
        env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }
    env
}

/// Returns the ACP session mode. It is set whenever a session opens, because some agents reset it on resume.
pub fn get_session_mode(preset: Option<Preset>, spec: &SessionSpec) -> Option<&'static str> {
    match preset? {
        Preset::Claude | Preset::Gemini => Some("default"),
        Preset::Codex => Some(get_codex_mode(spec.agent.is_sandboxed, spec.access)),
        Preset::Opencode => None,
    }
}

/// Returns whether a cancelled turn is removed from the session history. Gemini CLI removes the turn, including its
/// prompt, if it is cancelled during a model request.
pub fn is_cancelled_turn_discarded(preset: Option<Preset>) -> bool {
    preset == Some(Preset::Gemini)
}

/// Returns whether the agent stops by itself at `SessionSpec::allowance_usd`.
pub fn can_enforce_allowance(preset: Option<Preset>) -> bool {
    preset == Some(Preset::Claude)
}

/// Matches the error that Claude Code returns after it has spent `maxBudgetUsd`, counted from when the session was last
/// opened.
pub fn is_out_of_budget(error: &RpcError) -> bool {
    error.message.contains("Reached maximum budget")
}

/// Returns the `_meta` object of the requests that open a session. Only Claude Code has one.
pub fn build_session_meta(preset: Option<Preset>, spec: &SessionSpec) -> Option<Map<String, Value>> {
    let mut disallowed_tools = Vec::from_iter(CLAUDE_DISALLOWED_TOOLS.iter().map(ToString::to_string));
    let mut options = json!({ "allowedTools": [format!("mcp__{SERVER_NAME}")] });
    if let Some(allowance_usd) = spec.allowance_usd {
        options["maxBudgetUsd"] = json!(allowance_usd);
    }
    if spec.access == Access::ReadOnly {
        disallowed_tools.extend(["Edit", "Write", "NotebookEdit"].map(str::to_owned));
        // A repository's settings can start programs, and this repository may be untrusted.
        options["settingSources"] = json!(["user"]);
    }
    if spec.agent.is_sandboxed {
        disallowed_tools.extend(sandbox_settings::list_claude_deny_rules());
        options["settingSources"] = json!(["user"]);
        if spec.access == Access::Write {
            options["additionalDirectories"] = json!([spec.working_directory.cwd]);
        }
    }
    options["disallowedTools"] = disallowed_tools.into();
    (preset? == Preset::Claude).then(|| Map::from_iter([("claudeCode".to_owned(), json!({ "options": options }))]))
}

fn get_codex_mode(is_sandboxed: bool, access: Access) -> &'static str {
    match access {
        Access::ReadOnly => "read-only",
        Access::Write if is_sandboxed => CODEX_EXTERNAL_SANDBOX_MODE,
        Access::Write => "workspace-write",
    }
}

/// threadcrew's tools are allowed up front, because a permission request would identify them only by its title, which
/// cannot be trusted.
fn build_opencode_permissions(is_sandboxed: bool, access: Access) -> Value {
    let write_policy = if access == Access::Write { "ask" } else { "deny" };
    let mut rules = json!({ "*": "ask", "bash": write_policy, "edit": write_policy, "external_directory": "ask", "question": "deny",
        // opencode does not forward a subagent's permission requests, so the subagent would block forever.
        "task": "deny" });
    // opencode follows a symlink out of its `cwd` without asking, so in the sandbox threadcrew resolves each path.
    for file_tool in ["read", "glob", "grep", "list"] {
        rules[file_tool] = json!(if is_sandboxed { "ask" } else { "allow" });
    }
    for safe_tool in ["lsp", "skill", "todowrite", &format!("{SERVER_NAME}_*")] {
        rules[safe_tool] = json!("allow");
    }
    rules
}

/// Adds the keys of `defaults` that the JSON object in the variable `name` lacks. A value that is not plain JSON is left
/// unchanged.
fn add_json_defaults(env: &mut BTreeMap<String, String>, name: &str, defaults: Value) {
    if let Ok(mut config) = serde_json::from_str(env.get(name).map_or("{}", String::as_str)) {
        merge_defaults(&mut config, defaults);
        env.insert(name.to_owned(), config.to_string());
    }
}

fn merge_defaults(config: &mut Value, defaults: Value) {
    if let (Some(config), Value::Object(defaults)) = (config.as_object_mut(), defaults) {
        for (key, default) in defaults {
            match config.get_mut(&key) {
                Some(value) => merge_defaults(value, default),
                None => _ = config.insert(key, default),
            }
        }
    }
}
