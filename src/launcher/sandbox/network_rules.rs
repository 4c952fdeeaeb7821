//! Derives what one sandbox may reach from the user's configuration. A command's own arguments and variables are not
//! searched, because they can contain text that an agent wrote.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    agent_configuration::AgentConfiguration,
    agent_hosts::collect_agent_hosts,
    requirements::{PACKAGE_SETTINGS, Requirements},
};
use crate::{
    config::Runtime,
    domain::{AgentHosts, ExecutionTarget, Project},
    launcher::{
        CommandSpec,
        proxy::{self, ActiveThreads, ProxyClient},
    },
};

/// Returns the ports of this machine's loopback interface that the command may connect to, and its proxy's client.
pub fn derive_network_rules(
    target: &ExecutionTarget,
    spec: &CommandSpec,
    runtime: Option<&Runtime>,
    project: Option<&Project>,
    requirements: &Requirements,
) -> (BTreeSet<u16>, ProxyClient) {
    let (package_settings, agent_settings): (Vec<_>, Vec<_>) =
        requirements.read_settings().partition(|(name, _)| PACKAGE_SETTINGS.contains(name));
    let mut texts = Vec::from_iter(package_settings.into_iter().map(|(_, text)| text));
    let mut agent_hosts = AgentHosts::default();
    if let Some(runtime) = runtime.filter(|_| spec.is_agent) {
        let configuration = AgentConfiguration::parse(&runtime.env, &agent_settings);
        let services = configuration.format_services() + &runtime.command.join(" ");
        agent_hosts = collect_agent_hosts(runtime.preset, &configuration, &services);
        texts.push(services);
    } else {
        texts.extend(
            runtime.iter().flat_map(|runtime| &runtime.command_env).map(|(name, value)| format!("{name}={value}")),
        );
    }
    let mut ports = proxy::find_loopback_ports(&texts);
    ports.extend(
        project
            .iter()
            .flat_map(|project| &project.host_ports)
            .chain(&spec.tool_server_port)
            .chain(&spec.token_endpoint_port),
    );

    let client = ProxyClient {
        target: ExecutionTarget { is_base_code: target.is_base_code && !spec.is_agent, ..target.clone() },
        agent_hosts: Arc::new(agent_hosts),
        active_threads: spec.active_threads.clone().unwrap_or_else(|| ActiveThreads::from_thread(target.thread)),
    };
    (ports, client)
}
