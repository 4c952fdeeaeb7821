//! Variables from the process environment and from `.env`. Those from `.env` are never added to the process
//! environment, so child processes do not inherit them.

use std::{collections::BTreeMap, path::Path};

use secrecy::{ExposeSecret, SecretString};

use super::{
    ConfigError,
    env_syntax::parse_env_variables,
    files::ConfigFiles,
    source::{is_file, read_text},
};
use crate::secrets::Redactor;

pub const ENV_FILE: &str = ".env";

/// A secret and the name of its environment variable, which error messages cite.
#[derive(Clone, Debug)]
pub struct Token {
    pub variable: String,
    secret: SecretString,
}

impl Token {
    pub fn new(variable: &str, raw_value: &str) -> Self {
        Token { variable: variable.to_owned(), secret: normalize_token(raw_value).into() }
    }

    pub fn expose_secret(&self) -> &str {
        self.secret.expose_secret()
    }
}

/// Strips surrounding whitespace, quotes and an `Authorization` scheme such as `Bot` from a pasted token.
fn normalize_token(raw_value: &str) -> &str {
    let is_padding = |character: char| character.is_whitespace() || "\"'`“”‘’\u{200b}".contains(character);
    let token = raw_value.trim_matches(is_padding);
    match token.split_once(' ') {
        Some((prefix, rest)) if ["bot", "bearer", "token"].contains(&prefix.to_lowercase().as_str()) => {
            rest.trim_matches(is_padding)
        }
        _ => token,
    }
}

pub struct Environment {
    variables: BTreeMap<String, String>,
    redactor: Redactor,
}

impl Environment {
    /// Reads `.env` and the process environment. A non-empty process variable takes precedence.
    pub fn read(directory: &Path, redactor: &Redactor) -> Result<Self, ConfigError> {
        Environment::read_in(&ConfigFiles::default(), directory, redactor)
    }

    pub(super) fn read_in(files: &ConfigFiles, directory: &Path, redactor: &Redactor) -> Result<Self, ConfigError> {
        let mut environment = Environment::from_env_file_in(files, directory, redactor)?;
        let process_variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        environment.variables.extend(process_variables.filter(|(_, value)| !value.trim().is_empty()));
        Ok(environment)
    }

    /// Reads only `.env`.
    pub fn from_env_file(directory: &Path, redactor: &Redactor) -> Result<Self, ConfigError> {
        Environment::from_env_file_in(&ConfigFiles::default(), directory, redactor)
    }

    fn from_env_file_in(files: &ConfigFiles, directory: &Path, redactor: &Redactor) -> Result<Self, ConfigError> {
        let path = directory.join(ENV_FILE);
        let variables = if is_file(files, &path)? { parse_env_file(files, &path)? } else { BTreeMap::new() };
        Ok(Environment { variables, redactor: redactor.clone() })
    }

    /// Returns the non-empty token in `variable`, matched case-insensitively, and registers it with the redactor.
    pub fn get_token(&self, variable: &str) -> Option<Token> {
        let (_, raw_value) = self.variables.iter().find(|(name, _)| name.eq_ignore_ascii_case(variable))?;
        let token = Some(Token::new(variable, raw_value)).filter(|token| !token.expose_secret().is_empty())?;
        self.redactor.add_secret(token.expose_secret());
        Some(token)
    }

    /// Returns the variables that match `patterns`, and registers them with the redactor.
    pub fn select_variables<'a>(&self, patterns: impl Iterator<Item = &'a str> + Clone) -> BTreeMap<String, String> {
        let is_match = |name: &str| patterns.clone().any(|pattern| matches_pattern(name, pattern));
        let selected_variables: BTreeMap<_, _> =
            self.variables.clone().into_iter().filter(|(name, _)| is_match(name)).collect();
        selected_variables.iter().for_each(|(name, value)| self.redactor.add_variable(name, value));
        selected_variables
    }
}

/// A trailing `*` in `pattern` matches any suffix.
pub(super) fn matches_pattern(name: &str, pattern: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

fn parse_env_file(files: &ConfigFiles, path: &Path) -> Result<BTreeMap<String, String>, ConfigError> {
    parse_env_variables(&read_text(files, path)?).map_err(|error| error.to_config_error(path))
}
