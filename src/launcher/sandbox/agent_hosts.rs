//! Derives the hosts of an agent's model and login from its preset and from the user's configuration.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{agent_configuration::AgentConfiguration, providers::get_preset_hosts};
use crate::{
    config::Preset,
    domain::{AddressScope, AgentHosts, Host},
    launcher::{proxy::find_base_url_hosts, user_paths::resolve_user_path},
};

/// opencode's copy of its catalog of providers, in the user's home directory.
const OPENCODE_CATALOG: &str = ".cache/opencode/models.json";

#[derive(Deserialize)]
struct CatalogEntry {
    api: Option<String>,
    #[serde(default)]
    env: Vec<String>,
}

/// `services` is the text in which to search for base URLs.
pub fn collect_agent_hosts(preset: Option<Preset>, configuration: &AgentConfiguration, services: &str) -> AgentHosts {
    let mut hosts = AgentHosts::default();
    if let Some(preset) = preset {
        let catalog = (preset == Preset::Opencode).then(read_opencode_catalog).flatten().unwrap_or_default();
        let logins = std::fs::read_to_string(resolve_user_path(preset.get_login_file())).unwrap_or_default();
        hosts = collect_preset_hosts(preset, configuration, &logins, &catalog);
    }
    hosts.allowed.extend(find_base_url_hosts(services).map(|host| (host, AddressScope::Private)));
    hosts
}

fn read_opencode_catalog() -> Option<BTreeMap<String, CatalogEntry>> {
    serde_json::from_slice(&std::fs::read(resolve_user_path(OPENCODE_CATALOG)).ok()?).ok()
}

fn collect_preset_hosts(
    preset: Preset,
    configuration: &AgentConfiguration,
    logins: &str,
    catalog: &BTreeMap<String, CatalogEntry>,
) -> AgentHosts {
    let (logins, configured_providers) =
        (serde_json::from_str::<Value>(logins).unwrap_or_default(), configuration.list_providers());
    let is_selected = |id: &str, variables: &[&str]| {
        configured_providers.contains(id)
            || logins.get(id).is_some()
            || variables.iter().any(|name| configuration.get_variable(name).is_some())
    };
    let preset_hosts = get_preset_hosts(preset);
    let providers = preset_hosts.providers.iter().filter(|provider| is_selected(provider.id, provider.variables));
    let catalog_authorities = catalog
        .iter()
        .filter(|(id, entry)| is_selected(id, &Vec::from_iter(entry.env.iter().map(String::as_str))))
        .filter_map(|(_, entry)| entry.api.as_deref()?.strip_prefix("https://")?.split([':', '/']).next());
    let templates = providers.flat_map(|provider| provider.hosts).chain(preset_hosts.default_hosts).copied();
    let allowed_hosts =
        templates.chain(catalog_authorities).filter_map(|template| expand_host(template, configuration));
    AgentHosts {
        allowed: allowed_hosts.map(|host| (host, AddressScope::Public)).collect(),
        nonessential: preset_hosts.nonessential_hosts.iter().copied().filter_map(Host::parse).collect(),
    }
}

/// Replaces `{NAME}` or `${NAME}` in `template`. Returns `None` if `configuration` does not set that variable.
fn expand_host(template: &str, configuration: &AgentConfiguration) -> Option<Host> {
    let Some((prefix, rest)) = template.split_once('{') else { return Host::parse(template) };
    let (name, suffix) = rest.split_once('}')?;
    Host::parse(&[prefix.trim_end_matches('$'), &configuration.get_variable(name)?, suffix].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_hosts(preset: Preset, variables: &[(&str, &str)], settings: &str, logins: &str) -> Vec<String> {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let configuration = AgentConfiguration::parse(&variables, &[("settings.json", settings.to_owned())]);
        let catalog = r#"{
            "by-key": { "api": "https://key.example/v1", "env": ["MADE_UP_KEY"] },
            "by-login": { "api": "https://login.example" },
            "by-model": { "api": "https://${ACCOUNT}.model.example" },
            "unused": { "api": "https://unused.example", "env": ["UP_KEY"] }
        }"#;
        let catalog = serde_json::from_str(if preset == Preset::Opencode { catalog } else { "{}" }).unwrap();
        collect_preset_hosts(preset, &configuration, logins, &catalog).allowed.keys().map(Host::to_string).collect()
    }

    #[test]
    fn opencode_reaches_only_providers_with_key_login_or_settings() {
        let variables = [
            ("MADE_UP_KEY", "made-up"),
            ("ACCOUNT", "ana"),
            ("OPENCODE_CONFIG_CONTENT", r#"{ "provider": { "groq": {} } }"#),
        ];
        let settings = r#"{
            // "provider": { "xai": {} },
            "model": "by-model/large",
            "mcp": { "google": { "environment": { "MISTRAL_API_KEY": "made-up" } }, "unused": {} },
        }"#;
        let hosts = list_hosts(Preset::Opencode, &variables, settings, r#"{ "by-login": { "key": "made-up" } }"#);
        let expected_hosts =
            ["ana.model.example", "api.groq.com", "key.example", "login.example", "models.opencode.ai", "opencode.ai"];
        assert_eq!(hosts, expected_hosts);
    }

    #[test]
    fn cloud_provider_hosts_need_selection_and_use_configured_region() {
        let host = "bedrock-runtime.eu-west-1.amazonaws.com".to_owned();
        let settings = r#"{ "env": { "CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1" } }"#;
        assert!(list_hosts(Preset::Claude, &[], settings, "").contains(&host));
        assert!(!list_hosts(Preset::Claude, &[("AWS_REGION", "eu-west-1")], "", "").contains(&host));
    }
}
