//! The test's side of the connection to one relay process.

use std::{
    collections::HashMap,
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::tcp::OwnedWriteHalf,
    sync::{mpsc, oneshot},
};
use tokio_util::sync::CancellationToken;

/// The path of the relay executable, which is compiled once and cached across test runs.
pub static RELAY_PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, mut hasher) = (include_str!("relay.rs"), DefaultHasher::new());
    source.hash(&mut hasher);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("relay-{:x}", hasher.finish()));
    std::fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();
    let program = directory.join("scripted-agent");
    if !program.exists() {
        std::fs::write(directory.join("relay.rs"), source).unwrap();
        let mut rustc = Command::new("rustc");
        rustc
            .args(["--edition=2024", "-O", "-Cstrip=symbols"])
            .arg(directory.join("relay.rs"))
            .arg("--out-dir")
            .arg(&directory);
        assert!(rustc.status().expect("rustc is on the PATH").success(), "the relay does not compile");
        std::fs::rename(directory.join("relay"), &program).unwrap();
    }
    program
});

/// After the relay disconnects, outgoing lines are dropped and pending requests resolve to `None`.
#[derive(Debug)]
pub struct RelayConnection {
    pub pid: u32,
    pub disconnected: CancellationToken,
    lines: mpsc::UnboundedSender<String>,
    pending_requests: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
    next_id: AtomicU64,
}

impl RelayConnection {
    pub fn new(pid: u32, mut socket: OwnedWriteHalf) -> RelayConnection {
        let (lines, mut receiver) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while receiver.recv_many(&mut batch, 256).await > 0 {
                let text = std::mem::take(&mut batch).join("\n") + "\n";
                if socket.write_all(text.as_bytes()).await.is_err() {
                    return;
                }
            }
        });
        RelayConnection {
            pid,
            disconnected: CancellationToken::new(),
            lines,
            pending_requests: Mutex::default(),
            next_id: AtomicU64::new(0),
        }
    }

    fn send_line(&self, line: String) {
        let _ = self.lines.send(line);
    }

    pub fn print_line(&self, line: &str) {
        self.send_line(format!("out {line}"));
    }

    pub fn exit_process(&self, code: i32, stderr: &str) {
        self.send_line(format!("err {}", encode_hex(stderr)));
        self.send_line(format!("exit {code}"));
    }

    pub fn send_update(&self, session: &str, payload: Value) {
        let params = json!({ "sessionId": session, "update": payload });
        self.print_line(&json!({ "jsonrpc": "2.0", "method": "session/update", "params": params }).to_string());
    }

    pub fn send_response(&self, id: &Value, outcome: Result<Value, Value>) {
        let message = match outcome {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        };
        self.print_line(&message.to_string());
    }

    pub fn allocate_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn send_request(&self, method: &str, params: Value) -> impl Future<Output = Option<Value>> + use<> {
        self.send_with_id(|id| {
            format!("out {}", json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
        })
    }

    /// Runs `command` in the relay process. The result is the JSON array `[exit_code, output]`.
    pub fn run_command(&self, directory: &Path, command: &str) -> impl Future<Output = Option<Value>> + use<> {
        self.run_in_shell("sh", directory, command)
    }

    pub fn run_in_shell(&self, shell: &str, directory: &Path, command: &str) -> ResponseFuture {
        let fields = [&directory.to_string_lossy(), command, shell].map(encode_hex).join(" ");
        self.send_with_id(|id| format!("run {id} {fields}"))
    }

    fn send_with_id<L: FnOnce(u64) -> String>(&self, build_line: L) -> ResponseFuture {
        let (id, (sender, response)) = (self.allocate_id(), oneshot::channel());
        self.pending_requests.lock().unwrap().insert(id, sender);
        self.send_line(build_line(id));
        let disconnected = self.disconnected.clone();
        Box::pin(async move {
            tokio::select! { biased; response = response => response.ok(), () = disconnected.cancelled() => None }
        })
    }

    pub fn resolve_request(&self, id: u64, response: Value) {
        if let Some(sender) = self.pending_requests.lock().unwrap().remove(&id) {
            let _ = sender.send(response);
        }
    }

    /// Handles a `ran` line. `fields` is the text after the message type.
    pub fn handle_command_result(&self, fields: &str) {
        let [id, code, output] = fields.split(' ').collect::<Vec<_>>()[..] else { return };
        let bytes =
            output.as_bytes().chunks(2).filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let outcome = json!([code.parse::<i32>().unwrap(), String::from_utf8_lossy(&bytes.collect::<Vec<_>>())]);
        self.resolve_request(id.parse().unwrap(), outcome);
    }
}

type ResponseFuture = futures_util::future::BoxFuture<'static, Option<Value>>;

fn encode_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}
