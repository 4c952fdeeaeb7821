//! Runs commands in pods: one per task, one per running check, and one shared by all conversations.
//!
//! A pod's main process only sleeps. Each command is an exec into the pod, so it has standard streams like a local
//! process.

mod api;
mod check_pod;
mod connect;
mod exec;
mod exit_sentinel;
mod manifests;
mod pod;
mod pod_pool;
mod process;
mod script;
mod status;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tracing::warn;

use self::{
    api::{Api, ResourceKind},
    check_pod::CheckPodGuard,
    manifests::{CREW_LABEL, Manifests, RUN_LABEL, VOLUME_PATH},
    pod_pool::{IDLE_TIMEOUT, PodLease, PodPool},
};
use super::{CallbackAddress, CommandSpec, LaunchError, Launcher, Placement, Process, output::collect_stdout};
use crate::{
    config::{Config, KubernetesConfig},
    domain::{ExecutionTarget, ProjectId, ThreadId},
    secrets::Redactor,
};

const REAL_PATH_SCRIPT: &str = include_str!("real_path.sh");
const MAX_PATH_BYTES: usize = 16_000;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct KubernetesLauncher {
    cluster: Arc<Cluster>,
    pods: Arc<PodPool>,
    pub callback_address: CallbackAddress,
    pub placement: Placement,
}

/// The state that all pods share.
struct Cluster {
    api: Api,
    manifests: Manifests,
    redactor: Redactor,
}

impl KubernetesLauncher {
    /// Makes no API request, so threadcrew can start while the cluster is unreachable.
    pub async fn start(config: &Config, settings: &KubernetesConfig, redactor: &Redactor) -> Result<Self, LaunchError> {
        let client_config = connect::load_client_config(settings).await?;
        let callback_address = connect::resolve_callback_address(settings, &client_config).await?;
        let url = client_config.cluster_url.clone();
        let api = Api::new(client_config).map_err(|error| {
            LaunchError::Failed(format!("cannot use the cluster at {url}: {error}; check KUBECONFIG"))
        })?;
        let placement = Placement::Kubernetes { namespace: api.get_namespace().to_owned(), cluster: url.to_string() };
        let crew_id = connect::load_or_create_crew_id(&config.state_directory)?;
        let run_id = generate_random_name(8);
        let manifests = Manifests { config: settings.clone(), crew_id, run_id };
        let cluster = Arc::new(Cluster { api, manifests, redactor: redactor.clone() });
        let idle_timeout = config.settings.limits.idle_timeout.unwrap_or(IDLE_TIMEOUT).min(IDLE_TIMEOUT);
        Ok(KubernetesLauncher {
            pods: PodPool::new(cluster.clone(), idle_timeout),
            cluster,
            callback_address,
            placement,
        })
    }

    /// Deletes the pods of previous runs. Retries until the cluster accepts the request.
    pub async fn delete_orphaned_pods(&self) {
        let Manifests { crew_id, run_id, .. } = &self.cluster.manifests;
        let label_selector = format!("{CREW_LABEL}={crew_id},{RUN_LABEL}!={run_id}");
        pod::retry_delete(|| self.cluster.api.delete_pods(&label_selector)).await;
    }

    pub async fn delete_own_pods(&self) {
        let label_selector = format!("{RUN_LABEL}={}", self.cluster.manifests.run_id);
        if !matches!(
            tokio::time::timeout(SHUTDOWN_TIMEOUT, self.cluster.api.delete_pods(&label_selector)).await,
            Ok(Ok(()))
        ) {
            warn!("could not delete the agent pods; they will be deleted at the next start");
        }
    }

    fn lease_pod(&self, target: &ExecutionTarget) -> PodLease {
        let Manifests { crew_id, run_id, .. } = &self.cluster.manifests;
        // `doctor` has no thread and may run concurrently with the service, so it gets its own pod.
        let is_diagnostic = target.thread == ThreadId::default();
        let name_suffix = match (is_diagnostic, target.is_task) {
            (true, _) => format!("trial-{run_id}"),
            (false, true) if target.is_check => format!("check-{}", target.thread),
            (false, true) => format!("task-{}", target.thread),
            (false, false) => "talk".to_owned(),
        };
        self.pods.acquire_lease(format!("threadcrew-{crew_id}-{name_suffix}"), !is_diagnostic && !target.is_check)
    }

    async fn try_spawn_process(&self, target: &ExecutionTarget, spec: &CommandSpec) -> Result<Process, LaunchError> {
        let lease = self.lease_pod(target);
        let pod = lease.clone_pod();
        let uid = lease.ensure_ready().await?;
        if target.is_check {
            pod.pin_uid(&uid)?;
        }
        let result = process::spawn_in_pod(lease, uid.clone(), spec, &self.get_work_directory(&target.project)).await;
        result.inspect_err(|_| pod.invalidate_readiness(&uid))
    }
}

#[async_trait]
impl Launcher for KubernetesLauncher {
    fn get_work_directory(&self, project: &ProjectId) -> PathBuf {
        Path::new(VOLUME_PATH).join("projects").join(project.as_str())
    }

    async fn spawn_process(&self, target: &ExecutionTarget, spec: CommandSpec) -> Result<Process, LaunchError> {
        let was_ready = self.lease_pod(target).get_ready_uid().is_some();
        match self.try_spawn_process(target, &spec).await {
            // The pod was lost between two commands. Retry once, which replaces it without a notice.
            Err(LaunchError::Unavailable(_)) if was_ready => self.try_spawn_process(target, &spec).await,
            spawned => spawned,
        }
    }

    async fn resolve_path(&self, target: &ExecutionTarget, path: &Path) -> Option<PathBuf> {
        let path = path.to_str().filter(|_| path.is_absolute())?;
        let spec = CommandSpec::new(["sh", "-c", REAL_PATH_SCRIPT, "threadcrew", path], Path::new("/"));
        let stdout = collect_stdout(self.spawn_process(target, spec).await.ok()?, MAX_PATH_BYTES).await?;
        let (existing_prefix, missing_suffix) = str::from_utf8(&stdout).ok()?.split_once("\n\0")?;
        Some(Path::new(existing_prefix).join(missing_suffix.trim_start_matches('/')))
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn has_files(&self, target: &ExecutionTarget) -> Result<bool, LaunchError> {
        let pod = self.lease_pod(target);
        if target.is_check {
            return Ok(pod.state.borrow().pinned_uid.is_some());
        } else if pod.get_ready_uid().is_some() {
            return Ok(true);
        }
        let claim = self.cluster.api.get_claim(&pod.name).await?;
        Ok(claim["status"]["phase"] == "Bound" && !status::is_terminating(&claim))
    }

    fn reserve_check_environment(&self, target: &ExecutionTarget) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(CheckPodGuard(self.lease_pod(target))))
    }

    async fn release_resources(&self, target: &ExecutionTarget) -> Result<(), LaunchError> {
        let pod = self.lease_pod(target);
        let _lifecycle_guard = pod.lifecycle_lock.lock().await;
        pod.delete_pod().await?;
        self.cluster.api.delete_object(ResourceKind::Claim, &pod.name, None).await
    }
}

fn generate_random_name(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}
