//! Synchronizes the user's login file with the one copy that all sandboxed agents of a preset share.
//!
//! The user's file is not mounted itself: agents replace it by renaming, and its directory has the user's history.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde_json::Value;
use tokio::sync::watch;
use tracing::{info, warn};

use super::merge::{list_refresh_tokens, merge_refreshed_entries, restore_cleared_entries};
use crate::{
    atomic_file::write_atomically,
    config::Preset,
    launcher::{NoFollowDirectory, process_tree::run_blocking},
    panic_safety::Mutex,
    secrets::Redactor,
};

/// Where the shared directory is mounted, relative to an agent's home directory.
pub const LOGIN_MOUNT_POINT: &str = ".login";
/// A file that is still invalid JSON after this time is treated as corrupt rather than partially written.
const PARTIAL_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// The home directory of a sandboxed agent.
pub struct AgentHome {
    pub path: PathBuf,
    pub directory: NoFollowDirectory,
}

pub struct SharedLogin {
    pub user_file: PathBuf,
    /// Contains the copy, and the agents' lock files.
    pub shared_directory: PathBuf,
    /// The path of the login file in a home directory.
    pub relative_path: &'static str,
    /// The content as of the last synchronization. It tells which side has changed since, also after a crash.
    base_file: PathBuf,
    /// The user's file as it was before the last write.
    backup_file: PathBuf,
    /// `Value::Null` if the user is logged out.
    content: watch::Sender<Value>,
    known_refresh_tokens: Mutex<BTreeSet<String>>,
    /// Locked during every change to the files, so only on the blocking pool.
    last_error: Mutex<Option<String>>,
    redactor: Redactor,
}

impl SharedLogin {
    /// Registers the login's secrets, and completes a synchronization that a crash interrupted.
    pub fn open(preset: Preset, user_file: PathBuf, state_directory: &Path, redactor: &Redactor) -> Self {
        let directory = state_directory.join("logins").join(preset.as_str());
        let login = SharedLogin {
            user_file,
            shared_directory: directory.join("shared"),
            relative_path: preset.get_login_file(),
            base_file: directory.join("synchronized.json"),
            backup_file: directory.join("backup.json"),
            content: watch::Sender::default(),
            known_refresh_tokens: Mutex::default(),
            last_error: Mutex::default(),
            redactor: redactor.clone(),
        };
        [&login.backup_file, &login.user_file].iter().for_each(|path| login.register_tokens(&read_json(path)));
        if login.base_file.exists() {
            login.synchronize_blocking(&[]);
        }
        login
    }

    pub fn get_file_name(&self) -> &'static str {
        self.relative_path.rsplit('/').next().unwrap_or_default()
    }

    pub fn subscribe_to_content(&self) -> watch::Receiver<Value> {
        self.content.subscribe()
    }

    pub fn get_content(&self) -> Value {
        self.content.borrow().clone()
    }

    /// Returns true if the login has, or once had, `refresh_token`.
    pub fn has_known_token(&self, refresh_token: &str) -> bool {
        self.known_refresh_tokens.lock().contains(refresh_token)
    }

    /// Runs [`Self::synchronize_blocking`] on the blocking pool.
    pub async fn synchronize(self: &Arc<Self>, homes: Vec<Arc<AgentHome>>) -> bool {
        let login = self.clone();
        run_blocking(move || login.synchronize_blocking(&homes)).await
    }

    /// Synchronizes both files, and links the login file in each of `homes` to the copy. Returns false if it has to be
    /// repeated even without another change: after an error, or while the copy is partially written.
    pub fn synchronize_blocking(&self, homes: &[Arc<AgentHome>]) -> bool {
        let is_successful = self.update_files(|| {
            self.synchronize_files()?;
            // An error in one home directory must not skip the others.
            Vec::from_iter(homes.iter().map(|home| self.link_home(&home.directory))).into_iter().collect()
        });
        let copy_text = self.open_shared_directory().and_then(|directory| directory.read_file(self.get_file_name()));
        is_successful && copy_text.ok().is_none_or(|text| serde_json::from_str::<Value>(&text).is_ok())
    }

    /// Stores `content` as an agent's refresh would.
    pub async fn store_refresh(self: &Arc<Self>, content: Value) {
        self.redactor.add_settings(&content);
        let login = self.clone();
        let write_files = move || {
            login.update_files(|| login.write_copy(&format!("{content:#}\n")).and_then(|()| login.synchronize_files()))
        };
        run_blocking(write_files).await;
    }

    /// Creates the symlink in `home`. It does not depend on the user's file, so an error with that does not prevent it.
    pub fn create_symlink(&self, home: &NoFollowDirectory) -> io::Result<()> {
        let parents = Path::new(self.relative_path).iter().skip(1).map(|_| "..");
        let target: PathBuf = parents.chain([LOGIN_MOUNT_POINT, self.get_file_name()]).collect();
        home.create_symlink(self.relative_path.as_ref(), &target)
    }

    /// An agent that saves by renaming replaces the symlink with a file, whose content is then moved to the copy.
    fn link_home(&self, home: &NoFollowDirectory) -> io::Result<()> {
        let Some(modified_time) = home.get_modified_time(self.relative_path) else { return Ok(()) };
        let copy_time = self.open_shared_directory()?.get_modified_time(self.get_file_name());
        if copy_time.is_some_and(|copy_time| modified_time >= copy_time) {
            self.write_copy(&home.read_file(self.relative_path)?)?;
        }
        self.create_symlink(home)?;
        self.synchronize_files()
    }

    /// The user's file is written before the copy and the base, so a crash at any point loses no refresh.
    fn synchronize_files(&self) -> io::Result<()> {
        let (directory, name) = (self.open_shared_directory()?, self.get_file_name());
        let user_text = match fs::read_to_string(&self.user_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return self.remove_copies(&directory),
            result => result?,
        };
        let copy_text = directory.read_file(name).ok();
        let copy = copy_text.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
        self.redactor.add_settings(copy.as_ref().unwrap_or(&Value::Null));
        let is_recent = |time: SystemTime| time.elapsed().is_ok_and(|age| age < PARTIAL_WRITE_TIMEOUT);
        let Ok(mut login) = serde_json::from_str::<Value>(&user_text) else { return Ok(()) };
        if copy.is_none() && directory.get_modified_time(name).is_some_and(is_recent) {
            return Ok(());
        }
        let (base, copy) = (read_json(&self.base_file), copy.unwrap_or_default());
        restore_cleared_entries(&mut login, &base);
        let is_refreshed = merge_refreshed_entries(&mut login, &base, &copy, &self.known_refresh_tokens.lock());
        let text = format!("{login:#}\n");
        self.content.send_if_modified(|content| std::mem::replace(content, login.clone()) != login);
        if is_refreshed {
            write_atomically(&self.backup_file, user_text.as_bytes())?;
            // Another process may have written a file during the backup. Its write causes another synchronization.
            if fs::read_to_string(&self.user_file)? != user_text {
                return Ok(());
            }
            write_atomically(&self.user_file.canonicalize()?, text.as_bytes())?;
            info!("saved a refreshed login to {}", self.user_file.display());
        }
        self.register_tokens(&login);
        // If an agent has written the copy meanwhile, its content derives from `copy`, not from `login`.
        let is_copy_unchanged = directory.read_file(name).ok() == copy_text;
        if copy != login && is_copy_unchanged {
            self.write_copy(&text)?;
        }
        if base != login && (is_copy_unchanged || is_refreshed) {
            write_atomically(&self.base_file, text.as_bytes())?;
        }
        Ok(())
    }

    /// Deletes the tokens of a user who has logged out.
    fn remove_copies(&self, directory: &NoFollowDirectory) -> io::Result<()> {
        self.content.send_if_modified(|content| !content.take().is_null());
        let results = [
            directory.remove_file(self.get_file_name()),
            fs::remove_file(&self.backup_file),
            fs::remove_file(&self.base_file),
        ];
        results
            .into_iter()
            .filter_map(Result::err)
            .find(|error| error.kind() != io::ErrorKind::NotFound)
            .map_or(Ok(()), Err)
    }

    fn write_copy(&self, text: &str) -> io::Result<()> {
        write_atomically(&self.shared_directory.join(self.get_file_name()), text.as_bytes()).map(drop)
    }

    fn open_shared_directory(&self) -> io::Result<NoFollowDirectory> {
        fs::create_dir_all(&self.shared_directory)?;
        NoFollowDirectory::open(&self.shared_directory)
    }

    fn register_tokens(&self, login: &Value) {
        self.redactor.add_settings(login);
        self.known_refresh_tokens.lock().extend(list_refresh_tokens(login).into_iter().map(str::to_owned));
    }

    /// Runs `update` while no other update runs, and returns true if it succeeds. A repeated error is logged once.
    fn update_files(&self, update: impl FnOnce() -> io::Result<()>) -> bool {
        let mut last_error = self.last_error.lock();
        let message = update().err().map(|error| error.to_string());
        if std::mem::replace(&mut *last_error, message.clone()) != message
            && let Some(message) = message
        {
            let (user_file, directory) = (self.user_file.display(), self.shared_directory.display());
            warn!("cannot synchronize the login {user_file} with {directory}: {message}; make both writable");
        }
        last_error.is_none()
    }
}

/// Returns `Value::Null` if the file is missing or invalid.
fn read_json(path: &Path) -> Value {
    fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn corrupt_copy_is_replaced_and_logout_deletes_copies() {
        let directory = tempfile::tempdir().unwrap();
        let user_file = directory.path().join("auth.json");
        fs::write(&user_file, r#"{"refresh":"old"}"#).unwrap();
        let login = SharedLogin::open(Preset::Opencode, user_file.clone(), directory.path(), &Redactor::default());
        let login = Arc::new(login);
        let (shared, copy_file) = (login.open_shared_directory().unwrap(), login.shared_directory.join("auth.json"));

        shared.write_file("auth.json", "{", SystemTime::now() - PARTIAL_WRITE_TIMEOUT).unwrap();
        assert!(login.synchronize(Vec::new()).await);
        assert_eq!(read_json(&copy_file)["refresh"], "old");

        login.store_refresh(serde_json::json!({ "refresh": "new" })).await;
        assert_eq!(read_json(&login.backup_file)["refresh"], "old");
        fs::remove_file(&user_file).unwrap();
        login.synchronize(Vec::new()).await;
        assert_eq!([&copy_file, &login.backup_file, &login.base_file].map(|path| path.exists()), [false; 3]);
    }
}
