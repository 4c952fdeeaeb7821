//! Detects which values in environment variables and configuration files are secrets.

use std::path::Path;

use super::Redactor;

/// Files that are larger or nested more deeply than these limits are treated as data and are not scanned.
const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_SCAN_DEPTH: u32 = 2;
/// Default development passwords. They protect nothing and occur as ordinary words in code and responses.
const PLACEHOLDERS: [&str; 9] =
    ["password", "postgres", "changeme", "secret", "example", "root", "development", "localhost", "disabled"];
const SECRET_NAME_PATTERNS: [&str; 8] = ["KEY", "TOKEN", "SECRET", "PASS", "_PWD", "CREDENTIAL", "AUTH", "PRIVATE"];
/// Substrings ignored in variable names. A false positive blocks every push that contains the value, and every commit
/// contains its author's name.
const IGNORED_NAME_PATTERNS: [&str; 3] = ["AUTHOR", "KEYCLOAK", "KEYWORD"];
const NON_SECRET_SUFFIXES: [&str; 13] = [
    "_URL",
    "_URI",
    "_PATH",
    "_FILE",
    "_DIR",
    "_HOST",
    "_TYPE",
    "_CLIENT_ID",
    "_DOMAIN",
    "_PROVIDER",
    "_ISSUER",
    "_AUDIENCE",
    "_USERNAME",
];

impl Redactor {
    /// Registers `value` if `name` or a password in a URL identifies it as a secret. Ignores settings such as a port.
    pub fn add_variable(&self, name: &str, value: &str) {
        let credentials =
            value.split_once("://").and_then(|(_, rest)| rest.split_once('@')).map(|(credentials, _)| credentials);
        let credentials = credentials.and_then(|credentials| credentials.split_once(':'));
        let password = credentials.map_or(value, |(_, password)| password);
        if PLACEHOLDERS.contains(&password.to_lowercase().as_str())
            || credentials.is_some_and(|(user, _)| user == password)
        {
            return;
        }
        if credentials.is_some() {
            self.add_secret(value);
            self.add_secret(password);
        } else if is_secret_url(&name.to_uppercase(), value) || is_secret_variable_name(name) {
            self.add_secret(value);
        }
    }

    /// Registers each line of the PEM private keys in `text`.
    pub(super) fn add_private_keys(&self, text: &str) {
        let mut in_private_key = false;
        for line in text.lines().map(str::trim) {
            if line.contains("PRIVATE KEY-----") {
                in_private_key = !line.contains("-----END");
            } else if in_private_key {
                self.add_secret(line);
            }
        }
    }

    /// Registers the secrets in `path`, which is a configuration file or a directory of configuration files.
    pub fn add_files(&self, path: &Path) {
        scan_path(path, MAX_SCAN_DEPTH, self);
    }
}

pub(super) fn is_secret_variable_name(name: &str) -> bool {
    let name = name.to_uppercase().replace("AUTHORIZ", "AUTH");
    let name = IGNORED_NAME_PATTERNS.iter().fold(name, |name, pattern| name.replace(pattern, ""));
    SECRET_NAME_PATTERNS.iter().any(|pattern| name.contains(pattern))
        && !NON_SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Returns true for a webhook or DSN URL, which grants write access without further authentication.
fn is_secret_url(name: &str, value: &str) -> bool {
    value.starts_with("https://") && (name.contains("WEBHOOK") || name.ends_with("DSN"))
}

fn scan_path(path: &Path, depth: u32, redactor: &Redactor) {
    let Ok(metadata) = path.metadata() else { return };
    if metadata.is_dir() && depth > 0 {
        path.read_dir().into_iter().flatten().flatten().for_each(|entry| scan_path(&entry.path(), depth - 1, redactor));
    } else if metadata.is_file()
        && metadata.len() <= MAX_FILE_BYTES
        && let Ok(content) = std::fs::read(path)
    {
        scan_text(
            &path.file_name().unwrap_or_default().to_string_lossy(),
            &String::from_utf8_lossy(&content),
            redactor,
        );
    }
}

/// Scans `text` line by line as `.env`, INI, TOML, YAML or JSON. Also handles a file that consists of a single key.
fn scan_text(file_name: &str, text: &str, redactor: &Redactor) {
    let text = text.trim_start_matches('\u{feff}').trim();
    if !text.contains(char::is_whitespace) {
        redactor.add_variable(file_name, text);
    }
    redactor.add_private_keys(text);
    text.lines().filter_map(parse_assignment).for_each(|(name, value)| redactor.add_variable(name, value));
}

/// Returns the unquoted name and value in `NAME=VALUE` or `NAME: VALUE`.
pub(super) fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=').filter(|(name, _)| !name.contains(": ")).or(line.split_once(':'))?;
    let value = value.trim();
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => value[1..].split(quote).next(),
        _ => value.split(" #").next(),
    };
    Some((name.trim().trim_matches(['"', '\'']), value?.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scan_detects_secrets_in_common_formats_and_ignores_settings() {
        let redactor = Redactor::default();
        let dotenv =
            "\u{feff}export API_KEY=\"first-secret\" # ours\r\nPORT=30003000\r\nDB=postgres://u:second-secret@db/x\r\n";
        scan_text(".env", dotenv, &redactor);
        scan_text("a.json", "{\n  \"token\": \"third-secret==\",\n  \"name\": \"ordinary-name\"\n}", &redactor);
        scan_text("master.key", "fourth-secret\n", &redactor);
        scan_text("a.pem", "-----BEGIN PRIVATE KEY-----\nfifthsecret\n-----END PRIVATE KEY-----", &redactor);
        for secret in ["first-secret", "second-secret", "third-secret==", "fourth-secret", "fifthsecret"] {
            assert!(redactor.contains_secret(secret.as_bytes()), "{secret}");
        }
        assert!(!redactor.contains_secret(b"30003000 ordinary-name"));
    }

    #[test]
    fn scan_detects_webhook_url_and_ignores_client_id() {
        let redactor = Redactor::default();
        let dotenv = "SLACK_WEBHOOK_URL=https://hooks.example/made-up\nDB_PWD=made-up-too\n\
                      KEYCLOAK_REALM=customers\nAUTH0_CLIENT_ID=frontend\nWEBHOOK_URL=http://localhost/hook";
        scan_text(".env", dotenv, &redactor);
        assert!(redactor.contains_secret(b"https://hooks.example/made-up") && redactor.contains_secret(b"made-up-too"));
        assert!(!redactor.contains_secret(b"customers frontend http://localhost/hook"));
    }

    #[test]
    fn add_variable_detects_authorization_and_ignores_author_name() {
        let redactor = Redactor::default();
        redactor.add_variable("GIT_AUTHOR_NAME", "Ana Example");
        redactor.add_variable("token_uri", "https://example.com/token");
        redactor.add_variable("Authorization", "made-up-bearer");
        assert!(
            !redactor.contains_secret(b"Ana Example https://example.com/token")
                && redactor.contains_secret(b"made-up-bearer")
        );
    }
}
