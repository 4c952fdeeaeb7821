//! Built-in runtime definitions for coding agents that need no configuration.

use super::environment::matches_pattern;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl Preset {
    /// In detection order: the first installed preset is the default runtime.
    pub const ALL: [Preset; 4] = [Preset::Claude, Preset::Codex, Preset::Gemini, Preset::Opencode];

    pub fn as_str(self) -> &'static str {
        match self {
            Preset::Claude => "claude",
            Preset::Codex => "codex",
            Preset::Gemini => "gemini",
            Preset::Opencode => "opencode",
        }
    }

    pub fn get_command(self) -> &'static [&'static str] {
        match self {
            Preset::Claude => &["claude-agent-acp"],
            Preset::Codex => &["codex-acp"],
            Preset::Gemini => &["gemini", "--acp"],
            Preset::Opencode => &["opencode", "acp"],
        }
    }

    pub fn get_npm_package(self) -> &'static str {
        match self {
            Preset::Claude => "@agentclientprotocol/claude-agent-acp",
            Preset::Codex => "@agentclientprotocol/codex-acp",
            Preset::Gemini => "@google/gemini-cli",
            Preset::Opencode => "opencode-ai",
        }
    }

    pub fn get_login_hint(self) -> &'static str {
        match self {
            Preset::Claude => "run `claude` and log in, or set ANTHROPIC_API_KEY and restart",
            Preset::Codex => "run `codex login`",
            Preset::Gemini => "run `gemini` and choose how to log in",
            Preset::Opencode => "run `opencode auth login`",
        }
    }

    /// Returns the path of the login file, relative to the home directory.
    pub fn get_login_file(self) -> &'static str {
        match self {
            Preset::Claude => ".claude/.credentials.json",
            Preset::Codex => ".codex/auth.json",
            Preset::Gemini => ".gemini/oauth_creds.json",
            Preset::Opencode => ".local/share/opencode/auth.json",
        }
    }

    /// Returns the paths of the settings files, relative to the home directory. They can contain keys.
    pub fn get_settings_files(self) -> &'static [&'static str] {
        match self {
            Preset::Claude => &[".claude/settings.json", ".claude.json"],
            Preset::Codex => &[".codex/config.toml"],
            Preset::Gemini => &[".gemini/settings.json", ".gemini/.env", ".gemini/gemini-credentials.json"],
            Preset::Opencode => &[
                ".config/opencode/opencode.json",
                ".config/opencode/opencode.jsonc",
                ".local/state/opencode/model.json",
            ],
        }
    }

    pub fn is_installed(self) -> bool {
        which::which(self.get_command()[0]).is_ok()
    }

    /// Returns true if any preset reads its settings or API key from the environment variable `name`.
    pub fn is_agent_variable(name: &str) -> bool {
        Preset::ALL.into_iter().flat_map(Preset::get_env_patterns).any(|pattern| matches_pattern(name, pattern))
    }

    /// Returns the environment variables for the agent's settings and API keys. A trailing `*` matches any suffix.
    pub(super) fn get_env_patterns(self) -> &'static [&'static str] {
        match self {
            Preset::Claude => &["ANTHROPIC_*", "CLAUDE_*", "ENABLE_CLAUDEAI_MCP_SERVERS"],
            Preset::Codex => &["OPENAI_*", "CODEX_*"],
            Preset::Gemini => &[
                "GEMINI_*",
                "GOOGLE_API_KEY",
                "GOOGLE_GEMINI_*",
                "GOOGLE_GENAI_*",
                "GOOGLE_CLOUD_PROJECT",
                "GOOGLE_CLOUD_LOCATION",
            ],
            Preset::Opencode => {
                &["OPENCODE_*", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"]
            }
        }
    }
}
