//! Redacts known secret values from outgoing messages and logs.

mod agent_settings;
mod detect;

use std::sync::Arc;

pub use agent_settings::{list_secret_variables, parse_settings_file};
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::{domain::OutgoingMessage, panic_safety::RwLock};

pub const TOKEN_DIGITS: usize = 48;
const REDACTED: &str = "[secret]";
/// Redacting shorter values would also match ordinary words and numbers.
const MIN_SECRET_BYTES: usize = 8;
/// The number of characters that an excerpt has on each side of the start of a secret.
const EXCERPT_RADIUS: usize = 80;

/// Generates a random authentication token of [`TOKEN_DIGITS`] hexadecimal digits.
pub fn generate_token() -> String {
    let mut random_bytes = [0; TOKEN_DIGITS / 2];
    getrandom::fill(&mut random_bytes).expect("system random number generator is available");
    random_bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Replaces registered secrets with a placeholder. Clones share the same set of secrets.
#[derive(Clone, Default)]
pub struct Redactor(Arc<RwLock<SecretSet>>);

#[derive(Default)]
struct SecretSet {
    values: Vec<String>,
    matcher: Option<AhoCorasick>,
}

impl Redactor {
    pub fn add_secret(&self, secret: &str) {
        let mut secrets = self.0.write();
        if secret.len() >= MIN_SECRET_BYTES && !secrets.values.iter().any(|value| value == secret) {
            secrets.values.push(secret.to_owned());
            let mut builder = AhoCorasick::builder();
            // The default automaton, a DFA with a full transition table, uses many times more memory.
            builder.kind(Some(AhoCorasickKind::ContiguousNFA)).match_kind(MatchKind::LeftmostLongest);
            secrets.matcher = builder.build(&secrets.values).ok();
        }
    }

    pub fn contains_secret(&self, bytes: &[u8]) -> bool {
        self.0.read().matcher.as_ref().is_some_and(|matcher| matcher.is_match(bytes))
    }

    pub fn redact_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let secrets = self.0.read();
        let replace = |matcher: &AhoCorasick| matcher.replace_all_bytes(bytes, &vec![REDACTED; secrets.values.len()]);
        secrets.matcher.as_ref().map_or_else(|| bytes.to_vec(), replace)
    }

    /// Returns the part of `line` around its first secret, redacted and without control characters.
    pub fn format_excerpt(&self, line: &[u8]) -> String {
        let line = String::from_utf8_lossy(&self.redact_bytes(line)).replace(char::is_control, " ");
        let secret_index = line[..line.find(REDACTED).unwrap_or(0)].chars().count();
        let excerpt =
            line.chars().take(secret_index + EXCERPT_RADIUS).skip(secret_index.saturating_sub(EXCERPT_RADIUS));
        String::from_iter(excerpt).trim().to_owned()
    }

    pub fn redact_text(&self, text: &mut String) {
        if self.contains_secret(text.as_bytes()) {
            *text = String::from_utf8_lossy(&self.redact_bytes(text.as_bytes())).into_owned();
        }
    }

    pub fn redact_message(&self, message: &mut OutgoingMessage) {
        message.text.iter_text_mut().for_each(|text| self.redact_text(text));
        message.buttons.iter_mut().for_each(|button| self.redact_text(&mut button.label));
        if let Some(file) = message.file.as_mut().filter(|file| self.contains_secret(&file.content)) {
            file.content = self.redact_bytes(&file.content);
        }
    }
}
