//! The state that all proxies share: the gate that decides on hosts, and the baselines that connections can wait for.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::sync::watch;

use crate::{
    domain::{
        AddressScope, AgentHosts, ConnectionRequest, ExecutionTarget, Host, HostRefusal, HostVerdict, ProjectId,
        ThreadId,
    },
    panic_safety::Mutex,
    ports::HostGate,
};

pub struct NetworkAccess {
    gate: Arc<dyn HostGate>,
    /// Its receivers are also notified when a host is learned.
    baselines: watch::Sender<HashMap<ProjectId, BaselineCounts>>,
    port_probe: Mutex<PortProbe>,
}

#[derive(Clone, Copy, Default)]
struct BaselineCounts {
    total: usize,
    /// The baselines that hold a check slot.
    running: usize,
}

#[derive(Default)]
struct PortProbe {
    ports: BTreeSet<u16>,
    contacted_ports: BTreeSet<u16>,
}

/// The sandbox that a proxy serves.
pub struct ProxyClient {
    pub target: ExecutionTarget,
    pub agent_hosts: Arc<AgentHosts>,
    pub active_threads: ActiveThreads,
}

impl NetworkAccess {
    pub fn new(gate: Arc<dyn HostGate>) -> Arc<Self> {
        Arc::new(NetworkAccess { gate, baselines: Default::default(), port_probe: Mutex::default() })
    }

    pub(super) async fn authorize_host(&self, client: &ProxyClient, host: &Host) -> Result<AddressScope, HostRefusal> {
        let (target, mut baselines) = (&client.target, self.baselines.subscribe());
        loop {
            let counts = baselines.borrow_and_update().get(&target.project).copied().unwrap_or_default();
            let request = ConnectionRequest {
                project: target.project.clone(),
                host: host.clone(),
                is_base_code: target.is_base_code,
                threads: client.active_threads.list_threads(),
                agent_hosts: client.agent_hosts.clone(),
                // A check holds a slot, which a baseline without one may be waiting for.
                can_await_baseline: if target.is_check { counts.running > 0 } else { counts.total > 0 },
            };
            match self.gate.authorize_connection(&request).await {
                HostVerdict::Allow(scope) => return Ok(scope),
                HostVerdict::Refuse(refusal) => return Err(refusal),
                HostVerdict::WaitForBaseline => baselines.changed().await.expect("`self` owns the sender"),
            }
        }
    }

    pub(super) async fn record_base_host(&self, project: &ProjectId, host: &Host, scope: AddressScope) {
        self.gate.record_base_host(project, host, scope).await;
        self.baselines.send_modify(|_| {});
    }

    /// Announces a baseline of `project`, until the returned value is dropped.
    pub fn register_baseline(self: &Arc<Self>, project: &ProjectId) -> PendingBaseline {
        let baseline = PendingBaseline { access: self.clone(), project: project.clone(), is_running: false };
        baseline.update_counts(|counts| counts.total += 1);
        baseline
    }

    /// Waits until every announced baseline of `project` holds a check slot or has ended.
    pub async fn wait_for_queued_baselines(&self, project: &ProjectId) {
        let is_done = |counts: &BaselineCounts| counts.running == counts.total;
        let _ = self.baselines.subscribe().wait_for(|baselines| baselines.get(project).is_none_or(is_done)).await;
    }

    /// Runs `future`, and returns those of the loopback `ports` that its sandboxes tried to connect to. The connections
    /// are closed, and never reach this machine's ports. Calls must not overlap.
    pub async fn detect_contacted_ports(&self, ports: BTreeSet<u16>, future: impl Future) -> BTreeSet<u16> {
        *self.port_probe.lock() = PortProbe { ports, contacted_ports: BTreeSet::new() };
        future.await;
        std::mem::take(&mut *self.port_probe.lock()).contacted_ports
    }

    pub(in crate::launcher) fn list_probed_ports(&self) -> BTreeSet<u16> {
        self.port_probe.lock().ports.clone()
    }

    pub(in crate::launcher) fn record_closed_port(&self, port: u16) {
        let probe = &mut *self.port_probe.lock();
        probe.contacted_ports.extend(probe.ports.get(&port));
    }
}

pub struct PendingBaseline {
    access: Arc<NetworkAccess>,
    project: ProjectId,
    is_running: bool,
}

impl PendingBaseline {
    /// Call this once, when the baseline holds a check slot.
    pub fn mark_as_running(&mut self) {
        self.is_running = true;
        self.update_counts(|counts| counts.running += 1);
    }

    /// Records that the project has had a baseline.
    pub async fn finish(self) {
        self.access.gate.record_baseline(&self.project).await;
    }

    fn update_counts(&self, update: impl FnOnce(&mut BaselineCounts)) {
        self.access.baselines.send_modify(|baselines| update(baselines.entry(self.project.clone()).or_default()));
    }
}

impl Drop for PendingBaseline {
    fn drop(&mut self) {
        self.update_counts(|counts| {
            counts.total -= 1;
            counts.running -= usize::from(self.is_running);
        });
    }
}

/// The threads that a process is working for. Clones share one list.
#[derive(Clone, Default)]
pub struct ActiveThreads(Arc<Mutex<Vec<ThreadId>>>);

impl ActiveThreads {
    pub fn from_thread(thread: ThreadId) -> Self {
        ActiveThreads(Arc::new(Mutex::new(vec![thread])))
    }

    /// Adds `thread` until the returned guard is dropped.
    pub fn add_thread(&self, thread: ThreadId) -> ActiveThreadGuard {
        self.0.lock().push(thread);
        ActiveThreadGuard { threads: self.clone(), thread }
    }

    fn list_threads(&self) -> Vec<ThreadId> {
        BTreeSet::from_iter(self.0.lock().iter().copied()).into_iter().collect()
    }
}

pub struct ActiveThreadGuard {
    threads: ActiveThreads,
    thread: ThreadId,
}

impl Drop for ActiveThreadGuard {
    fn drop(&mut self) {
        let mut threads = self.threads.0.lock();
        if let Some(index) = threads.iter().position(|thread| *thread == self.thread) {
            threads.swap_remove(index);
        }
    }
}
