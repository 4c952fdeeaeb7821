//! Working directories for read-only sessions: an empty directory per session, and one shared tree of the project's
//! tracked files.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use tracing::warn;

use super::{
    RepoService,
    remote::Remote,
    script_runner::{Script, ScriptError, ScriptRunner},
    transfer,
};
use crate::{
    config::hash_path,
    domain::{Agent, Commit, ExecutionTarget, Mount, Project, RuntimeId, ThreadId},
    launcher::NoFollowDirectory,
    panic_safety::Mutex,
    ports::{RepoResult, WorkingDirectory},
};

const CACHE_TTL: Duration = Duration::from_mins(1);
/// A refresh deletes the working directories that have been unused for this many days.
const IDLE_DAYS: u32 = 7;
/// Creates the working directory `$1` and prints the commit of the shared tree.
const CREATE_WORKING_DIRECTORY: Script = Script {
    purpose: "create the working directory",
    source: r#"mkdir -p "$1"; touch "${1%/*}"; cat "$directory.ready" || exit $EXIT_MISSING_PATH"#,
};
const REFRESH_TREE: Script =
    Script { purpose: "copy the project's files", source: include_str!("scripts/refresh_read_only_tree.sh") };

#[derive(Default)]
pub struct ReadOnlyTrees {
    /// When each working directory was last created, and when each shared tree's last refresh started.
    refresh_times: Mutex<HashMap<PathBuf, Instant>>,
    refresh_lock: tokio::sync::Mutex<()>,
}

impl ReadOnlyTrees {
    /// Locks `refresh_times` and removes the entries older than `CACHE_TTL`.
    fn lock_refresh_times(&self) -> MutexGuard<'_, HashMap<PathBuf, Instant>> {
        let mut refresh_times = self.refresh_times.lock();
        refresh_times.retain(|_, refreshed_at| refreshed_at.elapsed() < CACHE_TTL);
        refresh_times
    }
}

/// Returns the target of a conversation. In a sandbox, it sees only the attachments and sessions of conversations with the
/// same `audience`.
fn build_target(
    service: &RepoService,
    project: &Project,
    thread: ThreadId,
    runtime: &RuntimeId,
    audience: Option<&str>,
) -> ExecutionTarget {
    let launcher = service.launchers.get_launcher(runtime);
    let work_directory = launcher.get_work_directory(&project.id);
    let add_suffix = |name: &str, key: Option<&str>| match key {
        Some(key) => format!("{name}-{}", hash_path(key.as_ref())),
        None => name.to_owned(),
    };
    let desks_name = add_suffix("desks", audience.filter(|_| launcher.get_mount_point(&project.id).is_some()));
    let desks = Mount { source: work_directory.join(desks_name), destination: work_directory.join("desks") };
    let home_key = (audience.is_some() || *runtime != service.check_runtime)
        .then(|| format!("{runtime} {}", audience.unwrap_or_default()));
    ExecutionTarget {
        is_task: false,
        mounts: vec![Mount::from_path(work_directory.join("files")), desks],
        home: Some(service.homes_directory.join(project.id.as_str()).join(add_suffix("read", home_key.as_deref()))),
        ..ExecutionTarget::new(&project.id, runtime, thread)
    }
}

/// Returns the runner for the shared tree. It can write the whole work directory, so it runs no agent's files.
fn create_tree_runner<'a>(service: &'a RepoService, working_directory: &WorkingDirectory) -> ScriptRunner<'a> {
    let mounts = vec![Mount::from_path(service.get_work_directory(&working_directory.target))];
    let target = ExecutionTarget { mounts, ..working_directory.to_command_target() };
    service.create_script_runner(&target, &working_directory.project_files)
}

/// Creates the working directory of `agent` and refreshes the shared tree in the background. Only the first call for a
/// project waits for the tree, and it waits for the network only if the base has never been fetched.
pub async fn open_working_directory(
    service: &Arc<RepoService>,
    project: &Project,
    thread: ThreadId,
    agent: &Agent,
    audience: Option<&str>,
) -> RepoResult<WorkingDirectory> {
    let execution_target = build_target(service, project, thread, &agent.runtime, audience);
    let work_directory = service.get_work_directory(&execution_target);
    let cwd = work_directory.join("desks").join(thread.to_string()).join(agent.id.as_str());
    let source = execution_target.to_source_path(&cwd);
    let working_directory =
        WorkingDirectory { target: execution_target, cwd, project_files: work_directory.join("files") };
    let runner = create_tree_runner(service, &working_directory);
    // Remote launchers bypass the cache: a pod can be deleted at any time, and a turn waits here for its replacement.
    if !runner.launcher.is_remote() && service.read_only_trees.lock_refresh_times().contains_key(&working_directory.cwd)
    {
        return Ok(working_directory);
    }
    let output = match (!runner.launcher.is_remote()).then(|| create_local_working_directory(&work_directory, &source))
    {
        Some(Ok(output)) => Ok(output),
        _ => runner.run_script(CREATE_WORKING_DIRECTORY, &[&source.to_string_lossy()]).await,
    };
    let previous_commit = match output {
        Err(ScriptError::MissingDirectory) => refresh_tree(service, project, &working_directory, None).await?,
        output => Commit(output?.into_iter().take_while(u8::is_ascii_hexdigit).map(char::from).collect()),
    };
    let mut refresh_times = service.read_only_trees.lock_refresh_times();
    refresh_times.insert(working_directory.cwd.clone(), Instant::now());
    if !refresh_times.contains_key(&working_directory.project_files) {
        refresh_times.insert(working_directory.project_files.clone(), Instant::now());
        let (service, project, working_directory) = (service.clone(), project.clone(), working_directory.clone());
        tokio::spawn(async move {
            if let Err(error) = refresh_tree(&service, &project, &working_directory, Some(previous_commit)).await {
                warn!(project = %project.id, "{error}");
            }
        });
    }
    Ok(working_directory)
}

/// Equivalent of [`CREATE_WORKING_DIRECTORY`] for a local file system. Spawning a process would take a tenth of the
/// response time.
fn create_local_working_directory(work_directory: &Path, path: &Path) -> io::Result<Vec<u8>> {
    let relative_path = path.strip_prefix(work_directory).map_err(io::Error::other)?;
    let work_directory = NoFollowDirectory::open(work_directory)?;
    let commit = work_directory.read_file("files.ready")?;
    work_directory.create_directory(relative_path)?;
    let thread_directory = work_directory.create_directory(relative_path.parent().unwrap_or(relative_path))?;
    thread_directory.update_modified_time().map(|()| commit.into_bytes())
}

/// Updates the shared tree and returns its new commit. The initial checkout, where `previous_commit` is `None`,
/// fetches only if the repository lacks the base.
async fn refresh_tree(
    service: &RepoService,
    project: &Project,
    working_directory: &WorkingDirectory,
    previous_commit: Option<Commit>,
) -> RepoResult<Commit> {
    let repository = service.get_repository(project).await?;
    let remote = Remote::from_repository(&repository, project, &service.github_config).await?;
    let local_base = match previous_commit {
        Some(_) => None,
        None => remote.read_local_base(project.base.as_ref()).await.ok(),
    };
    let tip = match local_base {
        Some(base) => base.tip,
        None => remote.fetch_project_base().await?.tip,
    };
    let previous_commit = match previous_commit {
        Some(previous_commit) if repository.has_ancestor(&tip, &previous_commit).await => Some(previous_commit),
        _ => None,
    };
    let runner = create_tree_runner(service, working_directory);
    let [git_directory, shallow_commits] = transfer::build_alternates_arguments(&repository, &runner);
    let _refresh_guard = service.read_only_trees.refresh_lock.lock().await;
    transfer::run_script_with_commits(
        &repository,
        &runner,
        REFRESH_TREE,
        &[&git_directory, &shallow_commits, tip.as_str(), &IDLE_DAYS.to_string()],
        &[&tip],
        previous_commit.as_ref(),
    )
    .await?;
    Ok(tip)
}
