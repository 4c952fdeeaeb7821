//! Agent processes and the launchers that run them.

mod allowed_hosts;
mod credentials;
mod faults;
mod kubernetes;
mod kubernetes_checks;
mod kubernetes_faults;
mod logins;
mod network;
mod real_agent_credentials;
mod real_agent_hosts;
mod real_agent_unattended;
mod real_agents;
mod resource_limits;
mod sandbox;
mod sessions;
mod unattended;
