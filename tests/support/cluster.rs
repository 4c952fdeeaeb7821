//! A per-test namespace in the cluster started by `tests/cluster/run.sh`, with the RBAC rules from `deploy/kubernetes`.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{Semaphore, SemaphorePermit, watch},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Setup, agent::Turn, discord::FakeDiscord, observable::WAIT_TIMEOUT, project::write_file};

pub const IMAGE: &str = "localhost/agent:test";
pub const MANIFEST_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/kubernetes");
/// These addresses exist only in the cluster's network namespace, in which the test runs.
const API_ADDRESS: &str = "10.96.0.1:443";
const NODE_ADDRESS: &str = "10.200.0.1";
const MAX_CONCURRENT_TESTS: u32 = 4;

/// Limits the number of concurrent scenarios, because both nodes run on this machine.
static TEST_PERMITS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_TESTS as usize);

pub struct Cluster {
    pub namespace: String,
    /// The proxy for all of threadcrew's requests to the Kubernetes API.
    pub api_proxy: TcpProxy,
    _agent_proxy: TcpProxy,
    _permit: SemaphorePermit<'static>,
}

impl Cluster {
    /// Creates a namespace, and returns it with the default setup configured to run agents in pods.
    pub async fn create_namespace() -> (Cluster, Setup) {
        Cluster::create_namespace_with_permits(1).await
    }

    /// Like `create_namespace`, but no other scenario uses the cluster concurrently.
    pub async fn create_exclusive_namespace() -> (Cluster, Setup) {
        Cluster::create_namespace_with_permits(MAX_CONCURRENT_TESTS).await
    }

    async fn create_namespace_with_permits(permit_count: u32) -> (Cluster, Setup) {
        let cluster_directory = std::env::var("TEST_CLUSTER").expect("run this test through tests/cluster/run.sh");
        let _permit = TEST_PERMITS.acquire_many(permit_count).await.unwrap();
        let setup = Setup::new(std::sync::Arc::new(FakeDiscord::start().await)).await;
        let (api_proxy, agent_proxy) =
            (TcpProxy::start(API_ADDRESS).await, TcpProxy::start(&setup.agents.get_address().to_string()).await);
        let settings = format!(
            "runtimes.scripted = {{ launcher = 'kubernetes', command = ['scripted-agent', 'tcp://{}'] }}\n\
             kubernetes = {{ image = '{IMAGE}', cpu = 0.05, memory = '32Mi' }}",
            agent_proxy.address
        );
        let cluster =
            Cluster { namespace: format!("test-{}", fastrand::u32(..)), api_proxy, _agent_proxy: agent_proxy, _permit };

        let namespace_manifest = std::fs::read_to_string(format!("{MANIFEST_DIRECTORY}/namespace.yaml")).unwrap();
        cluster
            .apply_manifests(&namespace_manifest.replace("name: threadcrew", &format!("name: {}", cluster.namespace)))
            .await;
        cluster.apply_rbac().await;
        cluster.wait_until("the default account", "serviceaccounts", |accounts| accounts.len() == 2).await;
        let context = json!({ "cluster": "test", "user": "test", "namespace": cluster.namespace });
        let server = format!("https://{}", cluster.api_proxy.address);
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": context }],
            "clusters": [{ "name": "test", "cluster": { "server": server, "certificate-authority": cluster_directory + "/ca.crt" } }],
            "users": [{ "name": "test", "user": { "token": cluster.run_kubectl("create token threadcrew").await } }],
        });
        write_file(&setup.resolve_path("home/.kube/config"), &kubeconfig.to_string());
        (cluster, setup.with_config(&settings))
    }

    pub async fn apply_rbac(&self) {
        self.apply_manifests(&std::fs::read_to_string(format!("{MANIFEST_DIRECTORY}/rbac.yaml")).unwrap()).await;
    }

    pub async fn apply_manifests(&self, manifests: &str) {
        self.run_kubectl_with_input("apply --server-side --validate=false -f -", manifests).await;
    }

    /// Runs `kubectl` as the cluster administrator, and returns its stdout.
    pub async fn run_kubectl(&self, arguments: &str) -> String {
        self.run_kubectl_with_input(arguments, "").await
    }

    async fn run_kubectl_with_input(&self, arguments: &str, input: &str) -> String {
        let mut command = self.build_kubectl_command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    fn build_kubectl_command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.env("HOME", std::env::var_os("TEST_CLUSTER").unwrap());
        command.args(["--namespace", &self.namespace]).args(shlex::split(arguments).unwrap());
        command
    }

    pub async fn list_objects(&self, kinds: &str) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.run_kubectl(&format!("get {kinds} -o json")).await).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    pub async fn wait_until(&self, description: &str, kinds: &str, predicate: impl Fn(&[Value]) -> bool) {
        let mut poll_interval = tokio::time::interval(Duration::from_millis(500));
        poll_interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let started_at = poll_interval.tick().await;
        while !predicate(&self.list_objects(kinds).await) {
            if poll_interval.tick().await > started_at + WAIT_TIMEOUT {
                panic!("timed out waiting for {description}:\n{}", self.run_kubectl(&format!("get {kinds}")).await);
            }
        }
    }
}

/// Deletes the pods to free resources for other scenarios.
impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for arguments in ["get pods -o wide", "get events --field-selector type=Warning"] {
                let stdout = self
                    .build_kubectl_command(arguments)
                    .into_std()
                    .output()
                    .map(|output| output.stdout)
                    .unwrap_or_default();
                eprintln!("{}", String::from_utf8_lossy(&stdout));
            }
        }
        let _ = self.build_kubectl_command("delete pods --all --wait=false").into_std().output();
    }
}

/// A TCP proxy on an address that pods can reach. While disconnected, it closes every connection.
pub struct TcpProxy {
    pub address: SocketAddr,
    is_disconnected: watch::Sender<bool>,
    _accept_task: AbortOnDropHandle<()>,
}

impl TcpProxy {
    async fn start(target: &str) -> TcpProxy {
        let (listener, target) =
            (TcpListener::bind((NODE_ADDRESS, 0)).await.unwrap(), target.parse::<SocketAddr>().unwrap());
        let (address, (is_disconnected, receiver)) = (listener.local_addr().unwrap(), watch::channel(false));
        let accept_task = tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut receiver = receiver.clone();
                let forward = async move {
                    let mut upstream = TcpStream::connect(target).await?;
                    client.set_nodelay(true).and(upstream.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut client, &mut upstream).await
                };
                tokio::spawn(async move {
                    tokio::select! { biased; _ = receiver.wait_for(|is_disconnected| *is_disconnected) => {}, _ = forward => {} }
                });
            }
        });
        TcpProxy { address, is_disconnected, _accept_task: AbortOnDropHandle::new(accept_task) }
    }

    pub fn disconnect(&self) {
        self.is_disconnected.send_replace(true);
    }

    pub fn reconnect(&self) {
        self.is_disconnected.send_replace(false);
    }
}

pub async fn get_pod_name(turn: &Turn) -> String {
    turn.run_shell("hostname").await.1.trim().to_owned()
}

/// Generates an ignored test in the module `in_cluster` for each listed `async fn()`.
#[macro_export]
macro_rules! in_the_cluster {
    ($($scenario:ident,)*) => {
        mod in_cluster {$(
            #[tokio::test]
            #[ignore = "needs the cluster from tests/cluster/run.sh"]
            async fn $scenario() {
                super::$scenario().await;
            }
        )*}
    };
}
