//! Deserializers that accept the common ways of writing each configuration value.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IntoDeserializer},
};

/// The number of minutes in a year. For a larger limit, use "off".
const MAX_LIMIT: f64 = 525_600.0;

/// A name or an id, written as a string or a number.
#[derive(Deserialize)]
#[serde(from = "NumberOrText")]
pub struct Identifier(pub String);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or an id")]
enum NumberOrText {
    Number(u64),
    Text(String),
}

impl From<NumberOrText> for Identifier {
    fn from(value: NumberOrText) -> Self {
        match value {
            NumberOrText::Number(number) => Identifier(number.to_string()),
            NumberOrText::Text(text) => Identifier(text.trim().to_owned()),
        }
    }
}

/// An array, or a comma-separated string.
#[derive(Default, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct StringList(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an array, or a comma-separated string")]
enum OneOrMany {
    One(Identifier),
    Many(Vec<Identifier>),
}

impl From<OneOrMany> for StringList {
    fn from(value: OneOrMany) -> Self {
        let items: Vec<String> = match value {
            OneOrMany::One(Identifier(text)) => text.split(',').map(|item| item.trim().to_owned()).collect(),
            OneOrMany::Many(identifiers) => identifiers.into_iter().map(|Identifier(text)| text).collect(),
        };
        StringList(items.into_iter().filter(|item| !item.is_empty()).collect())
    }
}

/// A program and its arguments: an array, or one string that is split with shell quoting rules.
#[derive(Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct CommandLine(pub Vec<String>);

impl TryFrom<OneOrMany> for CommandLine {
    type Error = &'static str;

    fn try_from(value: OneOrMany) -> Result<Self, Self::Error> {
        match value {
            OneOrMany::One(Identifier(line)) => shlex::split(&line).map(CommandLine).ok_or("unclosed quote; close it"),
            OneOrMany::Many(identifiers) => {
                Ok(CommandLine(identifiers.into_iter().map(|Identifier(text)| text).collect()))
            }
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct PositiveCount(u16);

impl TryFrom<toml::Value> for PositiveCount {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = value.as_integer().or_else(|| value.as_str()?.trim().parse().ok());
        let number = number.and_then(|number| u16::try_from(number).ok()).filter(|number| *number > 0);
        number.map(PositiveCount).ok_or("expected a whole number from 1 to 65535")
    }
}

impl PositiveCount {
    pub fn to_u16(self) -> u16 {
        self.0
    }
}

/// A socket address. A bare port, or `localhost:PORT`, binds to the loopback address.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Identifier")]
pub struct ListenAddress(pub SocketAddr);

impl TryFrom<Identifier> for ListenAddress {
    type Error = &'static str;

    fn try_from(Identifier(input): Identifier) -> Result<Self, Self::Error> {
        let input = input.to_lowercase();
        let port = input.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| input.parse());
        address.map(ListenAddress).map_err(|_| "expected an address and a port, such as \"127.0.0.1:7878\"")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct ApiUrl(pub String);

impl TryFrom<String> for ApiUrl {
    type Error = &'static str;

    fn try_from(input: String) -> Result<Self, Self::Error> {
        parse_api_url(&input).map(ApiUrl)
    }
}

/// Validates an HTTP or HTTPS URL and removes trailing slashes.
pub fn parse_api_url(input: &str) -> Result<String, &'static str> {
    let url = reqwest::Url::parse(input.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(|url| url.as_str().trim_end_matches('/').to_owned()).ok_or("expected a URL that starts with https://")
}

/// The name of an environment variable. The error omits an invalid value, because that is probably the token itself.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(pub String);

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(input: String) -> Result<Self, Self::Error> {
        let name = input.trim().trim_start_matches('$');
        let message = "expected a variable's name, such as QA_BOT_TOKEN; put the token itself in .env under that name";
        is_variable_name(name).then(|| VariableName(name.to_owned())).ok_or(message)
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// A positive number, or "off".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Limit(pub Option<f64>);

impl TryFrom<toml::Value> for Limit {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = match value {
            toml::Value::String(text) if text.trim().eq_ignore_ascii_case("off") => return Ok(Limit(None)),
            toml::Value::String(digits) => digits.trim().parse().ok(),
            other => other.as_float().or(other.as_integer().map(|integer| integer as f64)),
        };
        let number = number.filter(|number| *number > 0.0 && *number <= MAX_LIMIT);
        number.map(|number| Limit(Some(number))).ok_or("expected a number above 0 and up to 525600, or \"off\"")
    }
}

impl Limit {
    /// Interprets the number as a multiple of `unit`. Returns `None` for "off".
    pub fn to_duration(self, unit: Duration) -> Option<Duration> {
        self.0.map(|unit_count| unit.mul_f64(unit_count))
    }
}

/// A positive whole number, or "off".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct WholeLimit(pub Option<u32>);

impl TryFrom<toml::Value> for WholeLimit {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("off")) {
            return Ok(WholeLimit(None));
        }
        let number = value.as_integer().or_else(|| value.as_str()?.trim().parse().ok());
        let number = number.and_then(|number| u32::try_from(number).ok()).filter(|number| *number > 0);
        number.map(|number| WholeLimit(Some(number))).ok_or("expected a whole number from 1 to 4294967295, or \"off\"")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Limit")]
pub struct Seconds(pub Duration);

impl TryFrom<Limit> for Seconds {
    type Error = &'static str;

    fn try_from(limit: Limit) -> Result<Self, Self::Error> {
        limit.to_duration(Duration::from_secs(1)).map(Seconds).ok_or("expected a number, not \"off\"")
    }
}

/// An enum variant name, matched case-insensitively.
#[derive(Clone, Copy)]
pub struct AnyCase<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_any_case(deserializer).map(AnyCase)
    }
}

/// Deserializes an enum variant name, ignoring case and treating `_` and spaces as `-`.
pub fn deserialize_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let variant_name = String::deserialize(deserializer)?.trim().to_lowercase().replace(['_', ' '], "-");
    T::deserialize(variant_name.into_deserializer()).map_err(|error: serde::de::value::Error| D::Error::custom(error))
}
