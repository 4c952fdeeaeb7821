//! Selects the launcher of each runtime.

use std::{collections::BTreeMap, net::Ipv4Addr, path::Path, sync::Arc};

use super::{
    CallbackAddress, LaunchError, Launcher, NetworkAccess, Placement, ResourceMonitor, kubernetes::KubernetesLauncher,
    local::LocalLauncher, sandbox::SandboxLauncher, unavailable::UnavailableLauncher,
};
use crate::{
    config::{Config, LauncherKind},
    domain::RuntimeId,
    ports::HostGate,
    secrets::Redactor,
};

/// The running executable on Linux, even after its file has been replaced.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

type LauncherEntry = (Arc<dyn Launcher>, Placement);

/// Maps each runtime to its launcher.
#[derive(Clone)]
pub struct Launchers {
    pub network: Arc<NetworkAccess>,
    pub monitor: ResourceMonitor,
    by_runtime: Arc<BTreeMap<RuntimeId, LauncherEntry>>,
    /// For a runtime that has been removed from the configuration: the sandbox, or else the lead's launcher.
    fallback: LauncherEntry,
    local: Arc<LocalLauncher>,
    kubernetes: Option<Arc<KubernetesLauncher>>,
}

impl Launchers {
    /// Creates the launchers, and kills local processes left by a previous threadcrew process with the same state
    /// directory. `executable` is the path of the threadcrew binary, which each sandbox runs before its command.
    pub async fn start(
        config: &Config,
        redactor: &Redactor,
        executable: &Path,
        host_gate: Arc<dyn HostGate>,
    ) -> Result<Self, LaunchError> {
        let local = Arc::new(LocalLauncher::start(&config.state_directory).await);
        let network = NetworkAccess::new(host_gate);
        let sandbox = SandboxLauncher::start(config, local.clone(), network.clone(), executable).await.map(|sandbox| {
            let blocks_abstract_sockets = sandbox.are_abstract_sockets_blocked();
            let protects_credentials = sandbox.are_credentials_protected();
            (
                Arc::new(sandbox) as Arc<dyn Launcher>,
                Placement::Sandbox { blocks_abstract_sockets, protects_credentials },
            )
        });
        if let Err(reason) = &sandbox
            && let Some(agent) = config.settings.agents.iter().find(|agent| agent.is_sandboxed)
        {
            return Err(UnavailableLauncher::build_error(&agent.runtime, reason));
        }
        let kubernetes = match &config.kubernetes {
            Some(settings) => Some(Arc::new(Box::pin(KubernetesLauncher::start(config, settings, redactor)).await?)),
            None => None,
        };
        let mut by_runtime = BTreeMap::new();
        for runtime in config.runtimes.values() {
            let entry: LauncherEntry = match (runtime.launcher, &sandbox) {
                (LauncherKind::Auto | LauncherKind::Sandbox, Ok(entry)) => entry.clone(),
                // No agent uses this runtime yet, but a reloaded agent file can select it.
                (LauncherKind::Auto | LauncherKind::Sandbox, Err(reason)) => {
                    let error = UnavailableLauncher::build_error(&runtime.id, reason);
                    let launcher = UnavailableLauncher { error, local: local.clone() };
                    (
                        Arc::new(launcher),
                        Placement::Sandbox { blocks_abstract_sockets: true, protects_credentials: true },
                    )
                }
                (LauncherKind::Local, _) => (local.clone(), Placement::Local),
                (LauncherKind::Kubernetes, _) => {
                    let kubernetes = kubernetes.as_ref().expect("a Kubernetes runtime implies a [kubernetes] table");
                    (kubernetes.clone(), kubernetes.placement.clone())
                }
            };
            by_runtime.insert(runtime.id.clone(), entry);
        }
        let fallback = sandbox.unwrap_or_else(|_| by_runtime[&config.settings.get_lead().runtime].clone());
        let monitor = ResourceMonitor::start(config)
            .map_err(|error| LaunchError::Failed(format!("cannot start the resource monitor's thread: {error}")))?;
        Ok(Launchers { network, monitor, by_runtime: Arc::new(by_runtime), fallback, local, kubernetes })
    }

    /// Deletes the pods of previous threadcrew processes. The caller must hold the state directory's lock.
    pub async fn delete_orphaned_pods(self) {
        if let Some(kubernetes) = &self.kubernetes {
            kubernetes.delete_orphaned_pods().await;
        }
    }

    /// Deletes the pods that this process created. Their volumes are kept.
    pub async fn shutdown(&self) {
        if let Some(kubernetes) = &self.kubernetes {
            kubernetes.delete_own_pods().await;
        }
    }

    pub fn get_callback_address(&self) -> CallbackAddress {
        let loopback = CallbackAddress { listen: (Ipv4Addr::LOCALHOST, 0).into(), host: None };
        self.kubernetes.as_ref().map_or(loopback, |kubernetes| kubernetes.callback_address.clone())
    }

    pub fn get_launcher(&self, runtime: &RuntimeId) -> &dyn Launcher {
        self.get_entry(runtime).0.as_ref()
    }

    /// Returns the launcher that can copy, move and delete anything in the work directories of `runtime`. It is not
    /// sandboxed, so its commands must never execute a checkout's content, as git does with `.git/config`.
    pub fn get_storage_launcher(&self, runtime: &RuntimeId) -> &dyn Launcher {
        Some(self.get_launcher(runtime)).filter(|launcher| launcher.is_remote()).unwrap_or(self.local.as_ref())
    }

    pub fn is_sandboxed(&self, runtime: &RuntimeId) -> bool {
        matches!(self.get_placement(runtime), Placement::Sandbox { .. })
    }

    pub fn get_placement(&self, runtime: &RuntimeId) -> &Placement {
        &self.get_entry(runtime).1
    }

    fn get_entry(&self, runtime: &RuntimeId) -> &LauncherEntry {
        self.by_runtime.get(runtime).unwrap_or(&self.fallback)
    }
}
