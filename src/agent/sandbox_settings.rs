//! The presets' additional settings in the sandbox. Commands can write the checkout, so an agent must load no settings
//! from it, run none of its code outside a shell, and follow none of its symlinks to the agent's own files.
//!
//! An agent's own downloads from hosts that commands use too, such as GitHub and npm's registry, are switched off. The
//! proxy cannot tell the two apart, so each would cause a question.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    config::Preset,
    domain::Access,
    launcher::{AGENT_HOME, CommandSpec, Launcher, SettingsEdit, collect_stdout},
    ports::SessionSpec,
    secrets::generate_token,
};

const GEMINI_PRELOAD: &str = include_str!("gemini_preload.mjs");
/// Codex's own limit for `AGENTS.md`.
const MAX_INSTRUCTIONS_BYTES: usize = 32 << 10;
/// Prints the name of the first file that exists, and its first `$0` bytes.
const PRINT_FIRST_FILE: &str = r#"for name; do [ ! -f "$name" ] || { echo "$name"; exec head -c "$0" "$name"; }; done"#;

/// Returns the variables to set, given the agent's other variables in `env`.
pub fn build_variables(
    preset: Preset,
    spec: &SessionSpec,
    env: &BTreeMap<String, String>,
) -> Vec<(&'static str, String)> {
    match preset {
        Preset::Claude => {
            let mut variables = vec![("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1".to_owned())];
            if spec.access == Access::Write {
                // Without the `project` setting source, `CLAUDE.md` is loaded only from an additional directory.
                variables.push(("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1".to_owned()));
            }
            variables
        }
        Preset::Codex => Vec::new(),
        Preset::Gemini => {
            let user_options = env.get("NODE_OPTIONS").map_or("", String::as_str);
            let preload = BASE64_STANDARD.encode(GEMINI_PRELOAD);
            vec![("NODE_OPTIONS", format!("--import=data:text/javascript;base64,{preload} {user_options}"))]
        }
        Preset::Opencode => vec![
            ("OPENCODE_DISABLE_PROJECT_CONFIG", "1".to_owned()),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1".to_owned()),
            (
                "OPENCODE_DISABLE_LSP_DOWNLOAD",
                env.get("OPENCODE_DISABLE_LSP_DOWNLOAD").map_or("1", String::as_str).to_owned(),
            ),
            // opencode serves its configuration and keys on a loopback port.
            ("OPENCODE_SERVER_PASSWORD", generate_token()),
        ],
    }
}

/// Returns the edit that switches off a download for which `preset` has no variable.
pub fn get_restricted_network_edit(preset: Preset) -> Option<SettingsEdit> {
    match preset {
        // Codex fetches its plugins' repository before `CODEX_CONFIG` applies.
        Preset::Codex => Some(SettingsEdit { name: ".codex/config.toml", transform: disable_codex_plugins }),
        // opencode installs its plugin SDK in this directory, and continues if that fails.
        Preset::Opencode => {
            Some(SettingsEdit { name: ".config/opencode/.npmrc", transform: |_| Some("offline=true\n".to_owned()) })
        }
        Preset::Claude | Preset::Gemini => None,
    }
}

/// Returns `None` if `settings` sets `features.plugins` itself, or is invalid, which Codex reports.
fn disable_codex_plugins(settings: &str) -> Option<String> {
    let mut settings: toml::Table = settings.parse().ok()?;
    let features = settings.entry("features").or_insert_with(|| toml::Table::new().into()).as_table_mut()?;
    features.insert("plugins".to_owned(), false.into()).is_none().then(|| settings.to_string())
}

/// Returns the defaults for `CODEX_CONFIG`.
pub fn build_codex_config(spec: &SessionSpec) -> Value {
    json!({
        "projects": { spec.working_directory.cwd.to_string_lossy(): { "trust_level": "untrusted" } },
        // With `live`, the model's provider opens any URL, outside the sandbox's network rules.
        "web_search": "cached",
        // Commands cannot read a snapshot, which is in the agent's home directory.
        "features": { "shell_snapshot": false },
    })
}

/// Returns the defaults for `OPENCODE_CONFIG_CONTENT`. Formatters and language servers run the checkout's code without a
/// shell. Snapshots need git to write in the agent's home directory.
pub fn build_opencode_config() -> Value {
    json!({ "formatter": false, "lsp": false, "snapshot": false })
}

/// Returns Claude Code's deny rules. They apply even if the user's settings allow a tool without a permission request.
pub fn list_claude_deny_rules() -> Vec<String> {
    let private_files = ["**/.credentials.json", "**/.claude.json*", ".claude/settings.json"];
    let read_rules = private_files.map(|pattern| format!("Read(/{AGENT_HOME}/{pattern})"));
    read_rules.into_iter().chain([format!("Edit(/{AGENT_HOME}/**)"), "Read(//proc/**/environ)".to_owned()]).collect()
}

/// Returns the checkout's instructions for a preset that ignores them together with the checkout's settings. They are
/// read without the agent's home directory, because the file can be a symlink.
pub async fn read_checkout_instructions(preset: Preset, spec: &SessionSpec, launcher: &dyn Launcher) -> Option<String> {
    let names = match preset {
        Preset::Codex => ["AGENTS.override.md", "AGENTS.md"],
        Preset::Opencode => ["AGENTS.md", "CLAUDE.md"],
        Preset::Claude | Preset::Gemini => return None,
    };
    let directory = Some(&spec.working_directory).filter(|directory| directory.cwd == directory.project_files)?;
    let max_bytes = MAX_INSTRUCTIONS_BYTES.to_string();
    let command = CommandSpec::new(["sh", "-c", PRINT_FIRST_FILE, &max_bytes].into_iter().chain(names), &directory.cwd);
    let process = launcher.spawn_process(&directory.to_command_target(), command).await.ok()?;
    let output = collect_stdout(process, 2 * MAX_INSTRUCTIONS_BYTES).await?;
    let output = String::from_utf8_lossy(&output);
    let (name, text) = output.split_once('\n')?;
    Some(format!("## The repository's {name}\n{text}"))
}
