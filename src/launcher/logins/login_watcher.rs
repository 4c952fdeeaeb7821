//! Synchronizes a preset's login whenever one of its files changes. All agent processes of the preset share one watcher.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use tokio::{sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    file_watcher::{FileWatcher, POLL_INTERVAL},
    shared_login::{AgentHome, SharedLogin},
};
use crate::panic_safety::Mutex;

/// Stops when it is dropped.
pub struct LoginWatcher {
    state: Arc<WatchState>,
    _task: AbortOnDropHandle<()>,
}

struct WatchState {
    login: Arc<SharedLogin>,
    homes: Mutex<Vec<Weak<AgentHome>>>,
    home_added: Notify,
}

impl LoginWatcher {
    pub fn start(login: Arc<SharedLogin>) -> Self {
        let state = Arc::new(WatchState { login, homes: Mutex::default(), home_added: Notify::new() });
        LoginWatcher { _task: AbortOnDropHandle::new(tokio::spawn(state.clone().watch_files())), state }
    }

    /// Also watches the login file in `home`, until `home` is dropped.
    pub fn add_home(&self, home: &Arc<AgentHome>) {
        self.state.homes.lock().push(Arc::downgrade(home));
        self.state.home_added.notify_one();
    }

    pub async fn synchronize(&self) {
        self.state.login.synchronize(self.state.list_homes()).await;
    }
}

impl WatchState {
    async fn watch_files(self: Arc<Self>) {
        let mut watcher = FileWatcher::default();
        loop {
            let homes = self.list_homes();
            watcher.set_paths(&self.list_paths(&homes));
            let is_complete = self.login.synchronize(homes).await;
            tokio::select! {
                () = watcher.wait_for_change() => {}
                () = self.home_added.notified() => {}
                () = sleep(POLL_INTERVAL), if !is_complete => {}
            }
        }
    }

    fn list_homes(&self) -> Vec<Arc<AgentHome>> {
        let mut homes = self.homes.lock();
        homes.retain(|home| home.strong_count() > 0);
        homes.iter().filter_map(Weak::upgrade).collect()
    }

    fn list_paths(&self, homes: &[Arc<AgentHome>]) -> Vec<PathBuf> {
        let login = &self.login;
        let mut paths = vec![login.user_file.clone(), login.shared_directory.join(login.get_file_name())];
        paths.extend(login.user_file.canonicalize());
        paths.extend(homes.iter().map(|home| home.path.join(login.relative_path)));
        paths
    }
}
