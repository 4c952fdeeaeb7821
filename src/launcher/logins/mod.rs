//! The presets' logins. A refresh token works once, so all agents of a preset use one current login, which is
//! synchronized with the user's. Its tokens, and the keys in the preset's settings, are registered with the redactor.

mod file_watcher;
mod login_watcher;
mod merge;
mod remote;
mod shared_login;
mod token_endpoint;

use std::{
    fs, io,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use serde_json::Value;
pub use shared_login::LOGIN_MOUNT_POINT;
use tokio::{runtime::Handle, sync::OnceCell, time::timeout};
use tokio_util::task::TaskTracker;

use self::{
    login_watcher::LoginWatcher,
    shared_login::{AgentHome, SharedLogin},
    token_endpoint::TokenEndpoint,
};
use super::{
    CommandSpec, LaunchError, Launcher, LoginMount, NoFollowDirectory,
    user_paths::{get_home_directory, resolve_user_path},
};
use crate::{
    config::{Config, LauncherKind, Preset, Runtime},
    domain::ExecutionTarget,
    panic_safety::Mutex,
    secrets::Redactor,
};

/// Moves Claude Code's login file, and the lock that it holds while it refreshes.
const CLAUDE_LOGIN_DIRECTORY_VARIABLE: &str = "CLAUDE_SECURESTORAGE_CONFIG_DIR";
/// How long a refresh in progress is awaited, after a failed turn and at shutdown.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Logins {
    by_preset: Vec<PresetLogin>,
    /// The synchronizations that follow the exit of agent processes.
    final_synchronizations: TaskTracker,
    token_endpoint: OnceCell<TokenEndpoint>,
    redactor: Redactor,
}

struct PresetLogin {
    preset: Preset,
    login: Arc<SharedLogin>,
    /// Alive while an agent process of the preset runs.
    watcher: Mutex<Weak<LoginWatcher>>,
}

impl PresetLogin {
    fn get_or_start_watcher(&self) -> Arc<LoginWatcher> {
        let mut current_watcher = self.watcher.lock();
        let watcher = current_watcher.upgrade().unwrap_or_else(|| Arc::new(LoginWatcher::start(self.login.clone())));
        *current_watcher = Arc::downgrade(&watcher);
        watcher
    }
}

impl Logins {
    pub fn open(config: &Config, redactor: &Redactor) -> Self {
        let open_login = |runtime: &Runtime| {
            let preset = runtime.preset?;
            let mut user_file = resolve_user_path(preset.get_login_file());
            if let Some(directory) = runtime.env.get(CLAUDE_LOGIN_DIRECTORY_VARIABLE).filter(|path| !path.is_empty()) {
                user_file = Path::new(directory).join(user_file.file_name()?);
            }
            let login = Arc::new(SharedLogin::open(preset, user_file, &config.state_directory, redactor));
            Some(PresetLogin { preset, login, watcher: Mutex::default() })
        };
        let used_runtimes = config.settings.agents.iter().filter_map(|agent| config.runtimes.get(&agent.runtime));
        used_runtimes.for_each(|runtime| register_readable_settings(runtime, redactor));
        let by_preset = config.runtimes.values().filter_map(open_login).collect();
        Logins {
            by_preset,
            final_synchronizations: TaskTracker::new(),
            token_endpoint: OnceCell::new(),
            redactor: redactor.clone(),
        }
    }

    /// Adds the login of `runtime` to `spec`, the command of its agent. The login is kept current until the result is
    /// dropped. Returns `None` if `runtime` is not a preset.
    pub async fn attach_login(
        &self,
        runtime: &Runtime,
        launcher: &dyn Launcher,
        target: &ExecutionTarget,
        spec: &mut CommandSpec,
    ) -> Result<Option<AgentLogin>, LaunchError> {
        register_readable_settings(runtime, &self.redactor);
        let Some(entry @ PresetLogin { preset, login, .. }) =
            self.by_preset.iter().find(|entry| runtime.preset == Some(entry.preset))
        else {
            return Ok(None);
        };
        let mut agent_login = AgentLogin { preset: *preset, redactor: self.redactor.clone(), local: None };
        if launcher.is_remote() {
            return Ok(Some(agent_login));
        }
        let to_launch_error = |error| LaunchError::Failed(format!("cannot share the login: {error}"));
        if *preset == Preset::Codex {
            let start_endpoint = || TokenEndpoint::start(login.clone(), runtime.env.clone());
            let endpoint = self.token_endpoint.get_or_try_init(start_endpoint).await.map_err(to_launch_error)?;
            spec.env.insert(token_endpoint::TOKEN_URL_VARIABLE.to_owned(), endpoint.format_url());
            spec.token_endpoint_port = Some(endpoint.port);
        }
        let is_mounted = is_path_mounted(runtime, &get_home_directory().join(login.relative_path));
        let home = target.home.as_deref().filter(|_| runtime.launcher.is_sandbox() && !is_mounted);
        if home.is_some() {
            let variable = (*preset == Preset::Claude).then_some(CLAUDE_LOGIN_DIRECTORY_VARIABLE);
            spec.login_mount = Some(LoginMount { directory: login.shared_directory.clone(), variable });
        }
        agent_login.local =
            Some(LocalLogin::start(entry, home, &self.final_synchronizations).await.map_err(to_launch_error)?);
        Ok(Some(agent_login))
    }

    /// Waits for a refresh in progress, whose tokens would otherwise be lost.
    pub async fn shutdown(&self) {
        if let Some(endpoint) = self.token_endpoint.get() {
            let _ = timeout(REFRESH_TIMEOUT, endpoint.wait_until_idle()).await;
        }
        for watcher in Vec::from_iter(self.by_preset.iter().filter_map(|entry| entry.watcher.lock().upgrade())) {
            watcher.synchronize().await;
        }
        self.final_synchronizations.close();
        self.final_synchronizations.wait().await;
    }
}

/// The login of one agent process.
pub struct AgentLogin {
    preset: Preset,
    redactor: Redactor,
    /// `None` if the agent runs on another machine, with a login of its own.
    local: Option<LocalLogin>,
}

impl AgentLogin {
    /// Registers the tokens that the agent has now, so that they are masked in its output.
    pub async fn register_secrets(&self, launcher: &dyn Launcher, target: &ExecutionTarget) {
        match &self.local {
            Some(local) => local.synchronize().await,
            None => remote::register_remote_secrets(launcher, target, self.preset, &self.redactor).await,
        }
    }

    /// Returns true if the login has changed since the process started, or does so within `REFRESH_TIMEOUT`.
    pub async fn wait_for_change(&self) -> bool {
        let Some(local) = &self.local else { return false };
        local.wait_until_different(&local.initial_content).await
    }

    /// Waits for at most `REFRESH_TIMEOUT` for a refresh that may be in progress.
    pub async fn wait_for_refresh(&self) {
        if let Some(local) = &self.local {
            local.wait_until_different(&local.login.get_content()).await;
        }
    }
}

struct LocalLogin {
    login: Arc<SharedLogin>,
    /// `None` if the agent opens the user's file itself.
    home: Option<Arc<AgentHome>>,
    initial_content: Value,
    _watcher: Arc<LoginWatcher>,
    final_synchronizations: TaskTracker,
    tokio_runtime: Handle,
}

impl LocalLogin {
    /// Waits only if `old_content` can be refreshed. Returns false after a timeout or a logout.
    async fn wait_until_different(&self, old_content: &Value) -> bool {
        self.synchronize().await;
        let duration =
            if merge::list_refresh_tokens(old_content).is_empty() { Duration::ZERO } else { REFRESH_TIMEOUT };
        let mut receiver = self.login.subscribe_to_content();
        let result = timeout(duration, receiver.wait_for(|content| content != old_content)).await;
        result.is_ok_and(|content| content.is_ok_and(|content| !content.is_null()))
    }

    async fn synchronize(&self) {
        self.login.synchronize(Vec::from_iter(self.home.clone())).await;
    }

    async fn start(
        entry: &PresetLogin,
        home_path: Option<&Path>,
        final_synchronizations: &TaskTracker,
    ) -> io::Result<Self> {
        let open_home = |path: &Path| {
            fs::create_dir_all(path)?;
            io::Result::Ok(Arc::new(AgentHome { path: path.to_owned(), directory: NoFollowDirectory::open(path)? }))
        };
        let (login, home) = (entry.login.clone(), home_path.map(open_home).transpose()?);
        login.synchronize(Vec::from_iter(home.clone())).await;
        let watcher = entry.get_or_start_watcher();
        if let Some(home) = &home {
            login.create_symlink(&home.directory)?;
            watcher.add_home(home);
        }
        Ok(LocalLogin {
            initial_content: login.get_content(),
            login,
            home,
            _watcher: watcher,
            final_synchronizations: final_synchronizations.clone(),
            tokio_runtime: Handle::current(),
        })
    }
}

impl Drop for LocalLogin {
    fn drop(&mut self) {
        let (login, home) = (self.login.clone(), self.home.take());
        let synchronize = move || login.synchronize_blocking(home.as_slice());
        self.final_synchronizations.spawn_blocking_on(synchronize, &self.tokio_runtime);
    }
}

fn is_path_mounted(runtime: &Runtime, path: &Path) -> bool {
    runtime.sandbox_read.iter().chain(&runtime.sandbox_write).any(|mounted_path| path.starts_with(mounted_path))
}

/// Registers the keys in the user's settings files that the agents of `runtime` can read. Without a sandbox, these are
/// the files of every preset.
fn register_readable_settings(runtime: &Runtime, redactor: &Redactor) {
    for preset in Preset::ALL {
        for (name, path) in preset.get_settings_files().iter().map(|name| (name, resolve_user_path(name))) {
            let is_readable = runtime.preset == Some(preset)
                || runtime.launcher == LauncherKind::Local
                || is_path_mounted(runtime, &path);
            if is_readable && let Ok(text) = fs::read_to_string(path) {
                redactor.add_settings_file(name, &text);
            }
        }
    }
}
