//! Manages a pod and its volume. The volume persists while pods are deleted and recreated.
//!
//! A pod is used only if this process created it and never lost a connection to it. Any other pod is deleted, which
//! terminates all its processes.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::duplex,
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};
use tracing::{debug, info};

use super::{
    Cluster,
    api::{PIPE_BUFFER_BYTES, ResourceKind, quote_message},
    exec::Exec,
    script,
    status::{self, PodPhase},
};
use crate::{
    config::{Preset, RESERVED_TOKEN_VARIABLES},
    launcher::{LaunchError, read_tail},
};

/// After this time, `ensure_ready` returns `Unavailable`, and the thread is notified that the pod is still starting.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// A pod can be blocked briefly, for example until its volume is bound, so this state is reported only after a delay.
const BLOCKED_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// How long to wait for the cluster to report why an abandoned pod terminated.
const TERMINATION_STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const DELETE_RETRY_INTERVAL: Duration = Duration::from_secs(5);
const CLAIM_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SUBCOMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STDOUT_BYTES: usize = 2 << 20;
const MAX_STDERR_BYTES: usize = 1000;
/// Without this limit, a pod that repeatedly runs out of memory or disk would be replaced forever.
const MAX_FAILURES: u32 = 3;

pub struct ManagedPod {
    pub name: String,
    pub cluster: Arc<Cluster>,
    pub state: watch::Sender<PodState>,
    is_persistent: bool,
    /// Held while the pod is being started or deleted.
    pub lifecycle_lock: Mutex<()>,
}

#[derive(Default)]
pub struct PodState {
    /// The number of commands that are running or waiting to run.
    pub lease_count: usize,
    /// The uid of the pod that this process created.
    pub uid: Option<String>,
    /// Whether the pod with `uid` has executed a command successfully.
    pub is_ready: bool,
    /// The uid of the pod in which the current check has run commands. `None` for any other pod.
    pub pinned_uid: Option<String>,
    /// The names of the variables in the pod's environment that belong to a preset, such as `ANTHROPIC_API_KEY`.
    pub agent_variables: Vec<String>,
    failure_count: u32,
}

/// The result of one reconciliation step.
enum Readiness {
    /// The pod with this uid accepts commands.
    Ready(String),
    /// The pod is expected to make progress without intervention. Contains a status message.
    Pending(String),
    /// The pod probably needs intervention.
    Blocked(LaunchError),
}

impl ManagedPod {
    pub fn new(name: String, is_persistent: bool, cluster: Arc<Cluster>) -> Self {
        ManagedPod { name, cluster, is_persistent, state: watch::Sender::default(), lifecycle_lock: Mutex::default() }
    }

    pub fn get_ready_uid(&self) -> Option<String> {
        let state = self.state.borrow();
        state.uid.clone().filter(|_| state.is_ready)
    }

    /// Creates or replaces the pod as necessary, waits until it accepts commands, and returns its uid.
    pub async fn ensure_ready(&self) -> Result<String, LaunchError> {
        let (started_at, mut blocked_since) = (Instant::now(), None);
        let _lifecycle_guard = self.lifecycle_lock.lock().await;
        if let Some(uid) = self.get_ready_uid() {
            return Ok(uid);
        }
        loop {
            let snapshot = self.cluster.api.get_pod(&self.name).await?;
            let (error, deadline) = match self.reconcile_pod(&snapshot.object).await? {
                Readiness::Ready(uid) => return Ok(uid),
                Readiness::Pending(reason) => {
                    blocked_since = None;
                    (LaunchError::Unavailable(reason), started_at + STARTUP_TIMEOUT)
                }
                Readiness::Blocked(error) => {
                    (error, *blocked_since.get_or_insert_with(Instant::now) + BLOCKED_GRACE_PERIOD)
                }
            };
            let Some(remaining) = deadline.checked_duration_since(Instant::now()) else { return Err(error) };
            // With no pod, the wait is for the claim. threadcrew has no `watch` permission on claims, so it polls.
            let wait_timeout = if snapshot.object.is_null() { CLAIM_POLL_INTERVAL } else { remaining };
            timeout(wait_timeout, self.cluster.api.wait_for_pod_change(&self.name, &snapshot))
                .await
                .unwrap_or(Ok(()))?;
        }
    }

    async fn reconcile_pod(&self, pod: &serde_json::Value) -> Result<Readiness, LaunchError> {
        let (name, uid) = (&self.name, status::get_uid(pod));
        let is_owned = self.state.borrow().uid.as_deref() == uid;
        let terminating =
            || Readiness::Pending(format!("the pod `{name}` is still terminating; check whether its node is down"));
        let starting = || Readiness::Pending(format!("the pod `{name}` is still starting"));
        match status::get_phase(pod) {
            PodPhase::Absent if self.create_resources().await? => Ok(starting()),
            PodPhase::Absent => Ok(Readiness::Pending(format!("the old volume `{name}` is still being removed"))),
            PodPhase::Terminating => Ok(terminating()),
            _ if !is_owned => {
                self.cluster.api.delete_object(ResourceKind::Pod, name, uid).await.map(|()| terminating())
            }
            PodPhase::Failed(reason) => {
                self.cluster.api.delete_object(ResourceKind::Pod, name, uid).await?;
                match self.record_failure(&reason) {
                    LaunchError::Unavailable(reason) => Ok(Readiness::Pending(reason)),
                    error => Err(error),
                }
            }
            PodPhase::Starting => Ok(starting()),
            PodPhase::Blocked(reason) => Ok(Readiness::Blocked(LaunchError::Unavailable(reason))),
            PodPhase::Running => match self.run_subcommand(&["initialize"]).await {
                Ok(environment) => self.mark_ready(uid.unwrap_or_default(), &environment).await,
                // The pod may have terminated since the snapshot.
                Err(error) => Ok(Readiness::Blocked(error)),
            },
        }
    }

    /// Creates the pod and, if necessary, its claim. Returns false if an earlier claim with this name is still
    /// terminating.
    async fn create_resources(&self) -> Result<bool, LaunchError> {
        let Cluster { api, manifests, .. } = &*self.cluster;
        if self.is_persistent {
            match api.get_claim(&self.name).await? {
                claim if claim.is_null() => {
                    drop(api.create_object(ResourceKind::Claim, &manifests.build_claim(&self.name)).await?)
                }
                claim if status::is_terminating(&claim) => return Ok(false),
                _ => {}
            }
        }
        let pod = api.create_object(ResourceKind::Pod, &manifests.build_pod(&self.name, self.is_persistent)).await?;
        info!(pod = self.name, "pod requested");
        self.state.send_modify(|state| state.uid = status::get_uid(&pod).map(str::to_owned));
        Ok(true)
    }

    /// Validates the pod's `environment` and marks the pod ready. threadcrew has no permission to read the Secret, so
    /// the values to redact are taken from `environment`.
    async fn mark_ready(&self, uid: &str, environment: &str) -> Result<Readiness, LaunchError> {
        let variables = environment.split('\0').filter_map(|pair| pair.split_once('='));
        let variables = variables.filter(|(name, _)| *name != script::SOURCE_VARIABLE);
        variables.clone().for_each(|(name, value)| self.cluster.redactor.add_variable(name, value.trim()));
        if let Some((token, _)) = variables.clone().find(|(name, _)| RESERVED_TOKEN_VARIABLES.contains(name)) {
            self.cluster.api.delete_object(ResourceKind::Pod, &self.name, Some(uid)).await?;
            return Err(LaunchError::Failed(format!(
                "agents never hold {token}; remove it from their Secret or image"
            )));
        }
        let names = variables.map(|(name, _)| name.to_owned());
        let agent_variables = names.filter(|name| Preset::is_agent_variable(name)).collect();
        self.state.send_modify(|state| (state.is_ready, state.agent_variables) = (true, agent_variables));
        Ok(Readiness::Ready(uid.to_owned()))
    }

    /// Returns a transient error, except for every `MAX_FAILURES`th failure, which is permanent and resets the count.
    fn record_failure(&self, reason: &str) -> LaunchError {
        let (name, failure_count) = (&self.name, (self.state.borrow().failure_count + 1) % MAX_FAILURES);
        self.state.send_modify(|state| state.failure_count = failure_count);
        if failure_count > 0 {
            return LaunchError::Unavailable(format!("the pod `{name}` has ended ({reason})"));
        }
        let fix = "check the image, and the memory and storage under [kubernetes]";
        LaunchError::Failed(format!("the pod `{name}` has ended {MAX_FAILURES} times ({reason}); {fix}"))
    }

    /// Runs a subcommand of `pod.sh` and returns its stdout.
    pub async fn run_subcommand(&self, arguments: &[&str]) -> Result<String, LaunchError> {
        let mut exec = Exec::start(&self.cluster.api, &self.name, &[], arguments).await?;
        let (stdout, stdout_reader) = duplex(PIPE_BUFFER_BYTES);
        let (stderr, stderr_reader) = duplex(PIPE_BUFFER_BYTES);
        let completion = async {
            tokio::join!(
                exec.forward_until_exit(stdout, stderr),
                read_tail(stdout_reader, MAX_STDOUT_BYTES),
                read_tail(stderr_reader, MAX_STDERR_BYTES)
            )
        };
        let error_message = match timeout(SUBCOMMAND_TIMEOUT, completion).await {
            Ok((Ok(0), (output, _), _)) => return Ok(String::from_utf8_lossy(&output).into_owned()),
            Ok((Ok(code), _, (stderr, _))) => format!("exit code {code} {}", String::from_utf8_lossy(&stderr)),
            Ok((Err(reason), ..)) => reason,
            Err(_) => "timed out".to_owned(),
        };
        Err(LaunchError::Unavailable(format!(
            "the pod `{}` is not accepting commands ({})",
            self.name,
            quote_message(&error_message)
        )))
    }

    /// Makes the next command check the status of the pod `uid` before using it.
    pub fn invalidate_readiness(&self, uid: &str) {
        self.state.send_modify(|state| state.is_ready &= state.uid.as_deref() != Some(uid));
    }

    /// Stops using the pod `uid` and deletes it, because it may contain processes that cannot be terminated otherwise.
    /// Returns an error that describes what happened to the pod.
    pub async fn abandon_pod(&self, uid: &str) -> LaunchError {
        let mut was_owned = false;
        self.state.send_modify(|state| {
            was_owned = state.uid.take_if(|owned_uid| owned_uid == uid).is_some();
            state.is_ready &= !was_owned;
        });
        let name = &self.name;
        let error = match timeout(TERMINATION_STATUS_TIMEOUT, self.wait_for_termination(uid)).await {
            Ok(Ok(Some(reason))) if was_owned => self.record_failure(&reason),
            Ok(Ok(_)) => LaunchError::Unavailable(format!("the pod `{name}` was removed")),
            Ok(Err(_)) | Err(_) => LaunchError::Unavailable(format!("the connection to the pod `{name}` was lost")),
        };
        if was_owned {
            self.delete_in_background(uid.to_owned());
        }
        error
    }

    pub fn delete_in_background(&self, uid: String) {
        let (api, name) = (self.cluster.api.clone(), self.name.clone());
        tokio::spawn(async move { retry_delete(|| api.delete_object(ResourceKind::Pod, &name, Some(&uid))).await });
    }

    /// Waits until the cluster reports that the pod `uid` has terminated. Returns the reason, or `None` if the pod was
    /// deleted.
    async fn wait_for_termination(&self, uid: &str) -> Result<Option<String>, LaunchError> {
        loop {
            let snapshot = self.cluster.api.get_pod(&self.name).await?;
            match status::get_phase(&snapshot.object) {
                _ if status::get_uid(&snapshot.object) != Some(uid) => return Ok(None),
                PodPhase::Terminating => return Ok(None),
                PodPhase::Failed(reason) => return Ok(Some(reason)),
                _ => self.cluster.api.wait_for_pod_change(&self.name, &snapshot).await?,
            }
        }
    }

    /// The caller must hold `lifecycle_lock`.
    pub async fn delete_pod(&self) -> Result<(), LaunchError> {
        self.state.send_modify(|state| (state.uid, state.is_ready) = (None, false));
        self.cluster.api.delete_object(ResourceKind::Pod, &self.name, None).await
    }
}

/// Retries `delete` until the cluster accepts the request.
pub async fn retry_delete<F: Future<Output = Result<(), LaunchError>>>(delete: impl Fn() -> F) {
    while let Err(error) = delete().await {
        debug!("cannot delete a pod yet: {error}");
        sleep(DELETE_RETRY_INTERVAL).await;
    }
}
