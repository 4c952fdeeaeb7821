//! Parses an agent's login and settings files, and detects the tokens and keys in them.
//!
//! The names that identify a secret are stricter than for variables, because these files have many other settings about
//! authentication, and a false positive blocks every commit that contains the value.

use serde_json::{Map, Value, json};

use super::{
    Redactor,
    detect::{is_secret_variable_name, parse_assignment},
};

const SECRET_NAME_SUFFIXES: [&str; 5] = ["token", "key", "secret", "password", "authorization"];
/// opencode's names for its tokens.
const SECRET_NAMES: [&str; 2] = ["access", "refresh"];
/// A value that starts with one of these, such as `$API_KEY`, `{env:API_KEY}` or a path, only refers to a secret.
const REFERENCE_PREFIXES: [char; 4] = ['$', '{', '/', '~'];

/// The keys of objects that contain environment variables.
const ENVIRONMENT_KEYS: [&str; 2] = ["env", "environment"];

/// Parses `text`, the content of the file `name`: TOML, JSON with optional comments, or `.env`, whose variables are
/// returned under the key `env`. Returns `Value::Null` if `text` is invalid.
pub fn parse_settings_file(name: &str, text: &str) -> Value {
    let text = text.trim_start_matches('\u{feff}');
    if name.ends_with(".env") {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let variables = lines.filter_map(|line| parse_assignment(line.trim_start_matches("export ")));
        json!({ "env": Map::from_iter(variables.map(|(name, value)| (name.to_owned(), value.into()))) })
    } else if name.ends_with(".toml") {
        toml::from_str(text).unwrap_or_default()
    } else {
        jsonc_parser::parse_to_serde_value(text, &jsonc_parser::ParseOptions::default()).unwrap_or_default()
    }
}

/// Returns the names of the secrets in the `env` of `settings`, which an agent exports to its child processes.
pub fn list_secret_variables(settings: &Value) -> impl Iterator<Item = String> {
    let is_secret = |name: &str, value: &Value| {
        let redactor = Redactor::default();
        redactor.add_variable(name, value.as_str().unwrap_or_default());
        is_secret_variable_name(name) || redactor.contains_secret(value.as_str().unwrap_or_default().as_bytes())
    };
    let variables = settings["env"].as_object().into_iter().flatten();
    variables.filter(move |(name, value)| is_secret(name, value)).map(|(name, _)| name.clone())
}

/// Returns true if `value` has only separators and letters of one case, as `lm-studio` and `PLATFORM` do. A generated
/// key has digits or mixed case.
fn is_plain_words(value: &str) -> bool {
    let has_only =
        |is_letter: fn(char) -> bool| value.chars().all(|character| is_letter(character) || "-_. ".contains(character));
    has_only(char::is_lowercase) || has_only(char::is_uppercase)
}

impl Redactor {
    /// Registers the secrets in `text`, the content of the file `name`.
    pub fn add_settings_file(&self, name: &str, text: &str) {
        let settings = parse_settings_file(name, text);
        self.add_private_keys(text);
        match name {
            // The other keys are caches and statistics.
            ".claude.json" => {
                ["primaryApiKey", "mcpServers"].iter().for_each(|key| self.add_setting(key, &settings[key]))
            }
            _ => self.add_settings(&settings),
        }
    }

    pub fn add_settings(&self, settings: &Value) {
        self.add_setting("", settings);
    }

    fn add_setting(&self, name: &str, value: &Value) {
        match value {
            Value::String(value) => self.add_named_value(name, value),
            Value::Object(variables) if ENVIRONMENT_KEYS.contains(&name) => {
                for (name, value) in variables {
                    self.add_literal_value(name, value.as_str().unwrap_or_default(), name);
                }
            }
            Value::Object(entries) => entries.iter().for_each(|(name, value)| self.add_setting(name, value)),
            Value::Array(items) => {
                // In a command line, the name of a value is the option before it.
                let mut option = "";
                for item in items {
                    match item.as_str().and_then(|argument| argument.split_once('=')) {
                        Some((name, value)) if option.is_empty() => self.add_named_value(name, value),
                        _ => self.add_setting(option, item),
                    }
                    option =
                        item.as_str().filter(|text| text.starts_with('-') && !text.contains('=')).unwrap_or_default();
                }
            }
            _ => {}
        }
    }

    fn add_named_value(&self, name: &str, value: &str) {
        let name = name.to_lowercase();
        let is_secret_name =
            SECRET_NAMES.contains(&name.as_str()) || SECRET_NAME_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        if name != "env_key" {
            // Under any name, the password in a URL is a secret.
            self.add_literal_value(&name, value, if is_secret_name { "SECRET" } else { "" });
        }
    }

    /// Registers the setting `name` like a variable named `variable_name`, unless `value` is a reference or plain words.
    fn add_literal_value(&self, name: &str, value: &str, variable_name: &str) {
        let (name, value) = (name.to_lowercase(), value.strip_prefix("Bearer ").unwrap_or(value).trim());
        // The values of Codex's `env_http_headers` are names of variables.
        let is_variable_name =
            value.contains('_') && value.chars().all(|character| character == '_' || character.is_ascii_uppercase());
        let is_reference = value.starts_with(REFERENCE_PREFIXES) || is_variable_name;
        // Unlike a key, a password is chosen by a person.
        let is_password = name.contains("pass") || name.contains("secret") || name.ends_with("pwd");
        if !is_reference && (is_password || !is_plain_words(value)) {
            self.add_variable(variable_name, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_registered_and_other_settings_are_not() {
        let files = [
            ("auth.json", r#"{"a":{"access":"made-up-1","type":"ordinary"},"last_refresh":"ordinary-date"}"#),
            ("settings.json", r#"{"env":{"ANTHROPIC_AUTH_TOKEN":"made-up-2"},"apiKeyHelper":"ordinary-script"}"#),
            (
                "config.toml",
                "env_key = 'ORDINARY_KEY'\nh = { Authorization = 'Bearer made-up-3' }\nauth_mode = 'ordinary'",
            ),
            ("opencode.jsonc", "// A comment\n{\"apiKey\": \"made-up-4\", \"token\": \"{env:ordinary}\",}"),
            (".claude.json", r#"{"primaryApiKey":"made-up-5","cache":{"key":"ordinary"}}"#),
            ("mcp.json", r#"{"args":["--api-key","made-up-6","ordinary","--token=made-up-7","db://a:made-up-8@b"]}"#),
            (".gemini/.env", "GEMINI_API_KEY=made-up-9\nGEMINI_MODEL=ordinary"),
        ];
        let redactor = Redactor::default();
        files.iter().for_each(|(name, text)| redactor.add_settings_file(name, text));
        for number in 1..=9 {
            assert!(redactor.contains_secret(format!("made-up-{number}").as_bytes()), "{number}");
        }
        assert!(!redactor.contains_secret(b"ordinary-date ordinary-script ORDINARY_KEY {env:ordinary}"));
    }

    #[test]
    fn plain_words_are_secrets_only_as_passwords() {
        let settings = r#"{
            "apiKey": "lm-studio",
            "env": { "AWS_BEARER_TOKEN_BEDROCK": "made-up-1", "DB_PASSWORD": "correct-horse" },
            "mcpServers": { "jira": { "env": { "JIRA_PROJECT_KEY": "PLATFORM", "JIRA_KEY": "madeUpKey" } } }
        }"#;
        let redactor = Redactor::default();
        redactor.add_settings_file("settings.json", settings);
        redactor.add_settings_file(".gemini/.env", "export PROJECT_KEY=FRONTEND");
        for secret in ["made-up-1", "correct-horse", "madeUpKey"] {
            assert!(redactor.contains_secret(secret.as_bytes()), "{secret}");
        }
        assert!(!redactor.contains_secret(b"lm-studio PLATFORM FRONTEND"));
    }

    #[test]
    fn secret_variables_are_listed_by_name_or_url_password() {
        let text = "export AWS_SECRET_ACCESS_KEY='a'\nAWS_REGION=eu-west-1\n# OLD_KEY=a\nDB=db://ana:made-up-1@db";
        let settings = parse_settings_file(".gemini/.env", text);
        assert_eq!(Vec::from_iter(list_secret_variables(&settings)), ["AWS_SECRET_ACCESS_KEY", "DB"]);
    }
}
