//! The environment variables that configure proxies.

use std::{collections::BTreeMap, net::SocketAddr};

use hyper_util::client::proxy::matcher::Matcher;

/// Tools read each of these in uppercase or lowercase.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// The sandbox's own loopback interface, which has its servers and the forwarded ports.
const DIRECT_HOSTS: &str = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,::";
/// Makes the built-in HTTP clients of Node.js use the proxy.
const NODE_PROXY_VARIABLE: &str = "NODE_USE_ENV_PROXY";
const JAVA_OPTIONS_VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// Returns the proxies that a command with the environment `env` would use outside the sandbox.
pub fn parse_upstream_proxies(env: &BTreeMap<String, String>) -> Matcher {
    let [http, https, all, excluded_hosts] = PROXY_VARIABLES.map(|name| {
        let values = [env.get(&name.to_lowercase()), env.get(name)];
        values.into_iter().flatten().find(|value| !value.is_empty()).cloned().unwrap_or_default()
    });
    Matcher::builder().http(http).https(https).all(all).no(excluded_hosts).build_lossy()
}

/// Returns the variables that direct tools to the proxy at `address`. They override every proxy variable in `env`, so
/// the credentials of an upstream proxy stay outside the sandbox.
pub fn build_proxy_variables(address: SocketAddr, env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for name in PROXY_VARIABLES {
        let value = if name == "NO_PROXY" { DIRECT_HOSTS.to_owned() } else { format!("http://{address}") };
        variables.extend([(name.to_lowercase(), value.clone()), (name.to_owned(), value)]);
    }
    variables
        .insert(NODE_PROXY_VARIABLE.to_owned(), env.get(NODE_PROXY_VARIABLE).map_or("1", String::as_str).to_owned());
    // Java ignores the variables above. For a repeated property, the last value applies.
    let (host, port) = (address.ip(), address.port());
    let properties = ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}"));
    let java_options = Vec::from_iter(env.get(JAVA_OPTIONS_VARIABLE).cloned().into_iter().chain(properties));
    variables.insert(JAVA_OPTIONS_VARIABLE.to_owned(), java_options.join(" "));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstream_proxy_is_selected_by_scheme_and_no_proxy() {
        let env =
            [("https_proxy", ""), ("HTTPS_PROXY", "proxy.example:3128"), ("no_proxy", ".corp.example,10.0.0.0/8")];
        let proxies = parse_upstream_proxies(&env.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        let urls = ["https://a.example", "http://a.example", "https://git.corp.example", "https://10.1.2.3"];
        assert_eq!(urls.map(|url| proxies.intercept(&url.parse().unwrap()).is_some()), [true, false, false, false]);
    }

    #[test]
    fn configured_java_options_are_kept() {
        let env = BTreeMap::from([(JAVA_OPTIONS_VARIABLE.to_owned(), "-Xmx1g".to_owned())]);
        let variables = build_proxy_variables("127.0.0.1:3128".parse().unwrap(), &env);
        assert!(
            variables[JAVA_OPTIONS_VARIABLE].starts_with("-Xmx1g -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=3128")
        );
    }
}
