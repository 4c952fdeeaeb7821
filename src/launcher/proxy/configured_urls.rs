//! Finds the hosts and loopback ports that configuration text refers to. The text can have any format.

use std::collections::BTreeSet;

use serde_json::Value;

use super::destination::Destination;
use crate::domain::Host;

/// A key with one of these suffixes names a service, unlike `$schema` or the text of a permission rule.
const BASE_URL_SUFFIXES: [&str; 6] = ["url", "uri", "endpoint", "base", "api", "host"];
/// The keys under which the presets' settings define MCP servers.
const MCP_SERVER_KEYS: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];

struct ConfiguredUrl<'a> {
    /// The lowercase key, variable or option that precedes the URL.
    key: String,
    scheme: &'a str,
    /// Without user information.
    authority: &'a str,
}

impl ConfiguredUrl<'_> {
    fn is_proxy(&self) -> bool {
        // Despite its name, `GOPROXY` is a package mirror.
        self.scheme.starts_with("socks") || (self.key.contains("proxy") && !self.key.ends_with("goproxy"))
    }

    fn is_base_url(&self) -> bool {
        // In a permission rule or a hook, `curl` precedes a URL.
        !self.is_proxy() && self.key != "curl" && BASE_URL_SUFFIXES.iter().any(|suffix| self.key.ends_with(suffix))
    }

    fn get_loopback_port(&self) -> Option<u16> {
        Destination::parse(self.authority, None).filter(Destination::is_loopback).map(|destination| destination.port)
    }
}

/// Returns the explicit ports of the loopback URLs in `texts`. A port that any of them gives as a proxy's is excluded,
/// because a forwarded proxy would lead to every host.
pub fn find_loopback_ports(texts: &[String]) -> BTreeSet<u16> {
    let collect_ports = |is_proxy| -> BTreeSet<_> {
        let urls = texts.iter().flat_map(|text| find_urls(text));
        urls.filter(|url| url.is_proxy() == is_proxy).filter_map(|url| url.get_loopback_port()).collect()
    };
    &collect_ports(false) - &collect_ports(true)
}

/// Returns the hosts of the base URLs in `text`.
pub fn find_base_url_hosts(text: &str) -> impl Iterator<Item = Host> {
    find_urls(text)
        .filter(|url| url.is_base_url())
        .filter_map(|url| Some(Destination::parse(url.authority, Some(443))?.host))
}

/// Returns the lines of text for the entries of an agent's `settings` that name a service: base URLs, proxies and MCP
/// servers. Other URLs, such as those in permission rules and hooks, are omitted.
pub fn extract_service_settings(key: &str, settings: &Value) -> String {
    match settings {
        Value::Object(_) if MCP_SERVER_KEYS.contains(&key) => format!("{settings}\n"),
        Value::Object(entries) => entries.iter().map(|(key, value)| extract_service_settings(key, value)).collect(),
        Value::Array(items) => items.iter().map(|item| extract_service_settings(key, item)).collect(),
        Value::String(value) => {
            let line = format!("{key}={value}\n");
            let is_service =
                |url: ConfiguredUrl| value.starts_with(url.scheme) && (url.is_base_url() || url.is_proxy());
            let has_service = find_urls(&line).next().is_some_and(is_service);
            if has_service { line } else { String::new() }
        }
        _ => String::new(),
    }
}

/// Comment lines are skipped.
fn find_urls(text: &str) -> impl Iterator<Item = ConfiguredUrl<'_>> {
    let is_comment = |line: &str| ["#", ";", "//"].iter().any(|marker| line.trim_start().starts_with(marker));
    let lines = text.lines().filter(move |line| !is_comment(line));
    lines.flat_map(|line| line.match_indices("://").filter_map(|(index, _)| parse_url(line, index)))
}

/// Parses the URL whose `://` is at `index` in `line`.
fn parse_url(line: &str, index: usize) -> Option<ConfiguredUrl<'_>> {
    let is_outside = |symbols: &'static str| {
        move |character: char| !character.is_ascii_alphanumeric() && !symbols.contains(character)
    };
    let scheme = line[..index].rsplit(is_outside("+")).next()?;
    let key = line[..index - scheme.len()].trim_end_matches(is_outside("")).rsplit(is_outside("._-")).next()?;
    let is_terminator = |character: char| character.is_whitespace() || "/?#\"'`\\".contains(character);
    let authority = line[index + "://".len()..].split(is_terminator).next()?;
    let authority = authority.rsplit('@').next()?.split(is_outside(".-_:[]")).next()?;
    Some(ConfiguredUrl { key: key.to_ascii_lowercase(), scheme, authority })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_of_loopback_urls_are_found_in_any_format() {
        let text = r#"
            {"baseURL":"http://localhost:11434/v1","other":"http://[::1]:8080"}
            index = 'sparse+http://127.0.0.1:8081'
            GOPROXY=http://LOCALHOST:3000,direct
            postgres://ana:made-up@localhost:5432/shop
        "#;
        assert_eq!(find_loopback_ports(&[text.to_owned()]), [11434, 8080, 8081, 3000, 5432].into());
    }

    #[test]
    fn comments_and_other_hosts_are_ignored() {
        let text = "# registry=http://localhost:4873\nhttp://localhost.example:81 http://localhost:82@a.example:83\n\
                    http://192.168.0.2:84 localhost:85 http://a.example/localhost:86";
        assert_eq!(find_loopback_ports(&[text.to_owned()]), [].into());
    }

    #[test]
    fn ports_of_proxies_are_excluded_under_any_key() {
        let texts = [
            r#"{"env":{"HTTPS_PROXY": "http://ana:made-up@localhost:3128"},"tunnel":"socks5://127.0.0.1:1080"}"#,
            "https-proxy=http://127.0.0.1:3129\nagent --proxy-server http://[::1]:3130",
            "SHOP_URL=http://localhost:3128",
        ];
        assert_eq!(find_loopback_ports(&texts.map(str::to_owned)), [].into());
    }

    #[test]
    fn only_base_urls_and_mcp_servers_in_settings_yield_ports() {
        let settings = serde_json::json!({
            "env": { "BASE_URL": "http://localhost:2001", "HTTPS_PROXY": "http://localhost:3128" },
            "mcpServers": { "a": { "url": "http://localhost:2002" }, "b": { "args": ["remote", "http://localhost:2003"] } },
            "permissions": { "deny": ["Bash(curl http://localhost:3000/*)", "Bash(gh api http://localhost:3001)"] },
            "hooks": [{ "command": "notify --url http://localhost:3002" }],
        });
        let texts = [extract_service_settings("", &settings), "SHOP_URL=http://localhost:3128".to_owned()];
        assert_eq!(find_loopback_ports(&texts), [2001, 2002, 2003].into());
    }

    #[test]
    fn only_base_urls_yield_hosts() {
        let text = r#"
            {"$schema":"https://schema.example/a.json","baseURL":"https://A.example/v1","allow":["curl https://x.example"]}
            base_url = 'https://ana:made-up@b.example:8443'
            agent --api-base https://c.example --proxy-url https://y.example
        "#;
        let hosts = Vec::from_iter(find_base_url_hosts(text).map(|host| host.to_string()));
        assert_eq!(hosts, ["a.example", "b.example", "c.example"]);
    }
}
