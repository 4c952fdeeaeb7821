//! Configures each real agent to use the scripted model, and maps actions to each agent's tool names.

use serde_json::{Value, json};
use threadcrew::config::Preset;

use super::{ScriptedModel, api_formats::ModelOutput};
use crate::support::{project::write_file, setup::Setup};

const FAKE_API_KEY: &str = "made-up-key";

/// Selects `preset` as the runtime and configures it for a custom provider, as a user would, in the test's empty home
/// directory.
pub fn use_real_agent(setup: Setup, preset: Preset, model: &ScriptedModel) -> Setup {
    assert!(preset.is_installed(), "run `npm install -g {}`", preset.get_npm_package());
    let (setup, url) = (setup.with_config(&format!("runtime = '{}'", preset.as_str())), &model.url);
    match preset {
        Preset::Claude => setup
            .with_env_var("ANTHROPIC_BASE_URL", url)
            .with_env_var("ANTHROPIC_API_KEY", FAKE_API_KEY)
            .with_env_var("CLAUDE_CODE_MAX_RETRIES", "0")
            .with_env_var("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        Preset::Codex => {
            let config = format!(
                "model = 'gpt-5.5'\nmodel_provider = 'scripted'\ncheck_for_update_on_startup = false\n\
                 analytics.enabled = false\nfeatures.plugins = false\n\
                 [model_providers.scripted]\nname = 'scripted'\nbase_url = '{url}/v1'\nenv_key = 'OPENAI_API_KEY'\n\
                 wire_api = 'responses'\nrequest_max_retries = 0\nstream_max_retries = 0\n"
            );
            write_file(&setup.resolve_path("home/.codex/config.toml"), &config);
            setup.with_env_var("OPENAI_API_KEY", FAKE_API_KEY)
        }
        Preset::Gemini => {
            let settings = json!({
                "security": { "auth": { "selectedType": "gemini-api-key" } },
                "privacy": { "usageStatisticsEnabled": false },
                "general": { "maxAttempts": 1, "enableAutoUpdate": false },
                "model": { "name": "gemini-2.5-flash" },
            });
            write_file(&setup.resolve_path("home/.gemini/settings.json"), &settings.to_string());
            setup.with_env_var("GOOGLE_GEMINI_BASE_URL", url).with_env_var("GEMINI_API_KEY", FAKE_API_KEY)
        }
        Preset::Opencode => {
            let provider = json!({
                "npm": "@ai-sdk/openai-compatible",
                "options": { "baseURL": format!("{url}/v1"), "apiKey": FAKE_API_KEY },
                "models": { "m": { "limit": { "context": 200_000, "output": 8000 }, "cost": { "input": 100, "output": 0 } } },
            });
            let config = json!({ "model": "scripted/m", "enabled_providers": ["scripted"], "provider": { "scripted": provider } });
            setup
                .with_env_var("OPENCODE_CONFIG_CONTENT", &config.to_string())
                .with_env_var("OPENCODE_DISABLE_MODELS_FETCH", "1")
                .with_env_var("OPENCODE_DISABLE_AUTOUPDATE", "1")
        }
    }
}

/// A tool call that the scripted model makes.
pub enum ModelAction<'a> {
    Read(&'a str),
    /// Replaces one whole line of a file. The agent must have read the file first.
    Edit {
        path: &'a str,
        old: &'a str,
        new: &'a str,
    },
    Shell(&'a str),
    /// Calls one of threadcrew's MCP tools.
    McpTool(&'a str, Value),
}

impl ModelAction<'_> {
    pub(super) fn to_tool_call(&self, preset: Preset) -> ModelOutput {
        let call = |name: &str, arguments| ModelOutput::Call { namespace: None, name: name.to_owned(), arguments };
        match (preset, self) {
            (Preset::Claude, ModelAction::Read(path)) => call("Read", json!({ "file_path": path })),
            (Preset::Claude, ModelAction::Edit { path, old, new }) => {
                call("Edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
            }
            (Preset::Claude, ModelAction::Shell(command)) => {
                call("Bash", json!({ "command": command, "description": "Run it" }))
            }
            (Preset::Claude, ModelAction::McpTool(name, arguments)) => {
                call(&format!("mcp__threadcrew__{name}"), arguments.clone())
            }

            (Preset::Codex, ModelAction::Read(path)) => {
                ModelAction::Shell(&format!("cat '{path}'")).to_tool_call(preset)
            }
            (Preset::Codex, ModelAction::Edit { path, old, new }) => {
                let input = format!("*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n");
                ModelOutput::FreeformCall { name: "apply_patch", input }
            }
            (Preset::Codex, ModelAction::Shell(command)) => {
                call("exec_command", json!({ "cmd": command, "yield_time_ms": 30_000 }))
            }
            (Preset::Codex, ModelAction::McpTool(name, arguments)) => ModelOutput::Call {
                namespace: Some("mcp__threadcrew"),
                name: (*name).to_owned(),
                arguments: arguments.clone(),
            },

            (Preset::Gemini, ModelAction::Read(path)) => call("read_file", json!({ "file_path": path })),
            (Preset::Gemini, ModelAction::Edit { path, old, new }) => call(
                "replace",
                json!({ "file_path": path, "old_string": old, "new_string": new, "instruction": "Fix it" }),
            ),
            (Preset::Gemini, ModelAction::Shell(command)) => {
                call("run_shell_command", json!({ "command": command, "description": "Run it" }))
            }
            (Preset::Gemini, ModelAction::McpTool(name, arguments)) => {
                call(&format!("mcp_threadcrew_{name}"), arguments.clone())
            }

            (Preset::Opencode, ModelAction::Read(path)) => call("read", json!({ "filePath": path })),
            (Preset::Opencode, ModelAction::Edit { path, old, new }) => {
                call("edit", json!({ "filePath": path, "oldString": old, "newString": new }))
            }
            (Preset::Opencode, ModelAction::Shell(command)) => {
                call("bash", json!({ "command": command, "description": "Run it" }))
            }
            (Preset::Opencode, ModelAction::McpTool(name, arguments)) => {
                call(&format!("threadcrew_{name}"), arguments.clone())
            }
        }
    }
}
