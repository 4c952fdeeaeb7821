//! Validates and normalizes `[kubernetes]`, the settings for the pods in which agents run.

use std::collections::BTreeMap;

use super::{ConfigError, ConfigSource, KubernetesConfig, LauncherKind, Runtime, file::ConfigFile};
use crate::domain::{Agent, RuntimeId};

/// Pod and container fields that the launcher sets and that the configuration must not override.
const RESERVED_FIELDS: [(&str, &str); 6] = [
    ("pod", "automountServiceAccountToken"),
    ("pod", "restartPolicy"),
    ("container", "name"),
    ("container", "image"),
    ("container", "command"),
    ("container", "args"),
];

/// Returns `None` unless a runtime uses the Kubernetes launcher.
pub fn resolve_kubernetes(
    file: &ConfigFile,
    source: &ConfigSource,
    runtimes: &BTreeMap<RuntimeId, Runtime>,
    agents: &[Agent],
) -> Result<Option<KubernetesConfig>, ConfigError> {
    let Some((name, _)) = file.runtimes.iter().find(|(_, runtime)| runtime.launcher == LauncherKind::Kubernetes) else {
        let message = "[kubernetes] has no effect; set `launcher = \"kubernetes\"` under your [runtimes.NAME]";
        return if file.kubernetes.is_some() {
            Err(source.build_error_at_key("kubernetes", message))
        } else {
            Ok(None)
        };
    };
    let error_at_launcher = |message: &str| source.build_error_at_key(&format!("runtimes.{name}.launcher"), message);
    let error_at = |key: &str, message: &str| source.build_error_at_key(&format!("kubernetes.{key}"), message);

    let uses_kubernetes = |agent: &&Agent| runtimes[&agent.runtime].launcher == LauncherKind::Kubernetes;
    let Some(kubernetes_agent) = agents.iter().find(uses_kubernetes) else {
        return Err(error_at_launcher(&format!("no agent runs on `{name}`; put `runtime = \"{name}\"` at the top")));
    };
    if let Some(Agent { id, runtime, .. }) = agents.iter().find(|agent| !uses_kubernetes(agent)) {
        return Err(error_at_launcher(&format!(
            "{} runs on Kubernetes and {id} does not, but agents share a task's checkout; \
             set `launcher = \"kubernetes\"` under [runtimes.{runtime}] too",
            kubernetes_agent.id
        )));
    }

    let mut config = file.kubernetes.clone().unwrap_or_default();
    config.image = config.image.trim().to_owned();
    if config.image.is_empty() {
        return Err(error_at_launcher("pods need an image that contains the agents; set `image` under [kubernetes]"));
    }
    for (key, name) in [("namespace", &mut config.namespace), ("secret", &mut config.secret)] {
        let Some(name) = name else { continue };
        *name = name.trim().to_lowercase();
        if name.is_empty()
            || !name.chars().all(|character| character.is_ascii_alphanumeric() || "-.".contains(character))
        {
            return Err(error_at(key, &format!("`{key}` takes a name of letters, digits, - and .; correct it")));
        }
    }
    if let Some(host) = &mut config.tools_host {
        *host = host.trim().to_owned();
        if host.parse::<std::net::Ipv6Addr>().is_ok() {
            *host = format!("[{host}]");
        } else if host.is_empty() || host.contains([':', '/', ' ']) {
            return Err(error_at(
                "tools_host",
                "`tools_host` takes only a name or an address; put a port in `tools_port`",
            ));
        }
    }
    let get_table = |name| if name == "pod" { &config.pod } else { &config.container };
    if let Some((name, key)) = RESERVED_FIELDS.into_iter().find(|(name, key)| get_table(*name).contains_key(*key)) {
        return Err(error_at(&format!("{name}.{key}"), &format!("threadcrew sets `{key}` itself; remove it")));
    }
    Ok(Some(config))
}
