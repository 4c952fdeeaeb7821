//! Runs commands in bubblewrap with access to system directories, toolchains, their target's mounts and a private home
//! directory.

mod agent_configuration;
mod agent_hosts;
mod agent_isolation;
mod command_wrapper;
mod git_objects;
mod home;
mod listeners;
mod mounts;
mod network;
mod network_rules;
mod paths;
mod process;
mod providers;
mod requirements;
mod spawner;
mod unavailable;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use agent_isolation::get_command_home;
use async_trait::async_trait;
pub use command_wrapper::{AGENT_HOME, exec_wrapped_program, is_landlock_available};
pub use listeners::send_listeners;
use tokio::process::Command;
pub use unavailable::SandboxUnavailable;

use self::{
    agent_isolation::AgentIsolation, git_objects::Repository, home::PrivateHome, mounts::MountTable,
    network::NetworkNamespace, paths::PathResolver, process::SandboxedProcess, requirements::Requirements,
    spawner::Spawner,
};
use super::{
    CommandSpec, LaunchError, Launcher, NetworkAccess, Process, limits::SandboxLimits, local::LocalLauncher,
    user_paths::RELOCATION_VARIABLES,
};
use crate::{
    config::{Config, Runtime},
    domain::{ExecutionTarget, NetworkMode, Project, ProjectId, RuntimeId},
    panic_safety::Mutex,
};

/// The home directory of commands in every sandbox. It is short because tools create Unix sockets in it.
const SANDBOX_HOME: &str = "/sandbox/home";
/// The parent of each project's mount point.
const SANDBOX_WORK_DIRECTORY: &str = "/sandbox/work";
const INIT_SCRIPT: &str = include_str!("init.sh");
const INIT_ARGUMENTS: [&str; 6] = ["--as-pid-1", "--", "sh", "-c", INIT_SCRIPT, "sandbox"];
/// The wrapper processes are bwrap, outside the sandbox, and [`INIT_SCRIPT`], inside it.
const WRAPPER_COUNT: usize = 2;

pub struct SandboxLauncher {
    config: Arc<SandboxConfig>,
    spawner: Spawner,
    /// Has no Landlock rules, because an agent's commands get theirs from the wrapper.
    agent_spawner: Spawner,
    path_resolver: PathResolver,
}

/// The inputs that determine a sandbox's mounts and network.
struct SandboxConfig {
    bwrap: PathBuf,
    executable: File,
    agent_isolation: AgentIsolation,
    limits: SandboxLimits,
    local: Arc<LocalLauncher>,
    network_access: Arc<NetworkAccess>,
    /// Paths that stay hidden even inside a mounted directory.
    private_paths: Vec<PathBuf>,
    runtimes: BTreeMap<RuntimeId, Runtime>,
    projects: HashMap<ProjectId, Project>,
    repositories: Mutex<HashMap<ProjectId, Arc<Repository>>>,
}

impl SandboxLauncher {
    /// Runs a no-op command, which is the only reliable test of whether this machine permits the sandbox.
    pub async fn start(
        config: &Config,
        local: Arc<LocalLauncher>,
        network_access: Arc<NetworkAccess>,
        executable: &Path,
    ) -> Result<Self, SandboxUnavailable> {
        if !cfg!(target_os = "linux") {
            return Err(SandboxUnavailable::NotLinux);
        }
        let bwrap = which::which("bwrap").map_err(|_| SandboxUnavailable::NotInstalled)?;
        let to_start_error = |reason: &dyn ToString| SandboxUnavailable::from_start_error(&reason.to_string());
        let projects: HashMap<_, _> =
            config.settings.projects.iter().map(|project| (project.id.clone(), project.clone())).collect();
        network::raise_open_file_limit().map_err(|error| to_start_error(&error))?;
        let mut private_paths =
            vec![config.state_directory.clone(), config.directory.clone(), config.directory.join(".env")];
        private_paths.extend(projects.values().map(|project| project.path.clone()).chain(std::env::home_dir()));
        private_paths.extend(mounts::find_restricted_paths(Path::new("/etc")));
        let open_executable = || File::open(executable).map_err(|error| to_start_error(&error));
        let sandbox_config = SandboxConfig {
            limits: SandboxLimits::new(config, &bwrap).await,
            bwrap,
            executable: open_executable()?,
            agent_isolation: AgentIsolation::new(
                &config.state_directory,
                open_executable()?,
                SANDBOX_HOME,
                INIT_SCRIPT,
            ),
            local,
            network_access,
            private_paths,
            runtimes: config.runtimes.clone(),
            projects,
            repositories: Mutex::default(),
        };
        let sandbox = SandboxLauncher {
            config: Arc::new(sandbox_config),
            path_resolver: PathResolver::default(),
            spawner: Spawner::start_with_scope().await.map_err(|error| to_start_error(&error))?,
            agent_spawner: Spawner::start().await.map_err(|error| to_start_error(&error))?,
        };

        let sandbox_config = sandbox.config.clone();
        let probe = sandbox.spawner.run_job(move || {
            let mut command = sandbox_config.build_bwrap_command(
                &MountTable::new(&Requirements::collect_defaults(), &sandbox_config.private_paths),
                &CommandSpec::default(),
            );
            let is_needed = sandbox_config.has_project_with_network(NetworkMode::Restricted);
            let configure_namespace = || {
                NetworkNamespace::configure(&mut command, &sandbox_config.executable, BTreeSet::new(), &BTreeSet::new())
            };
            let namespace = is_needed.then(configure_namespace).transpose()?;
            io::Result::Ok((command.args(INIT_ARGUMENTS).args(["sh", "-c", ":"]).spawn()?, namespace))
        });
        let (child, _namespace) = probe.await.map_err(|error| to_start_error(&error))?;
        let output = child.wait_with_output().await.map_err(|error| to_start_error(&error))?;
        if output.status.success() {
            Ok(sandbox)
        } else {
            Err(to_start_error(&String::from_utf8_lossy(&output.stderr)))
        }
    }

    /// Returns false if the kernel cannot keep an agent's login from its commands.
    pub fn are_credentials_protected(&self) -> bool {
        self.config.agent_isolation.uses_landlock
    }

    pub fn are_abstract_sockets_blocked(&self) -> bool {
        // Abstract sockets belong to a network namespace.
        self.spawner.blocks_abstract_sockets || !self.config.has_project_with_network(NetworkMode::Open)
    }
}

#[async_trait]
impl Launcher for SandboxLauncher {
    fn get_work_directory(&self, project: &ProjectId) -> PathBuf {
        self.config.local.get_work_directory(project)
    }

    fn get_mount_point(&self, project: &ProjectId) -> Option<PathBuf> {
        Some(Path::new(SANDBOX_WORK_DIRECTORY).join(project.as_str()))
    }

    async fn spawn_process(&self, target: &ExecutionTarget, spec: CommandSpec) -> Result<Process, LaunchError> {
        let (sandbox_config, target) = (self.config.clone(), target.clone());
        let agent_home = target.home.clone().filter(|_| spec.is_agent);
        let spawner = if spec.is_agent { &self.agent_spawner } else { &self.spawner };
        let process = spawner.run_job(move || sandbox_config.spawn_process(&target, &spec)).await?;
        if let Some((home, tree)) = agent_home.zip(process.handle.get_children().get_local_tree()) {
            self.path_resolver.add_agent(home, tree.root_pid);
        }
        Ok(process)
    }

    async fn resolve_path(&self, target: &ExecutionTarget, path: &Path) -> Option<PathBuf> {
        self.path_resolver.resolve_path(target, path)
    }

    fn overlaps_credentials(&self, path: &Path) -> bool {
        paths::overlaps_private_path(path)
    }
}

impl SandboxConfig {
    fn spawn_process(&self, target: &ExecutionTarget, spec: &CommandSpec) -> Result<Process, LaunchError> {
        let to_launch_error = |error: io::Error| LaunchError::Failed(format!("cannot set up the sandbox: {error}"));
        // Look up the program here, because bwrap reports a missing program only as an exit code.
        let name = spec.command.first().map_or("", String::as_str);
        let program = which::which_in(name, std::env::var_os("PATH"), &spec.cwd)
            .map_err(|_| LaunchError::NotInstalled(name.to_owned()))?;
        let runtime = self.runtimes.get(&target.runtime);
        let is_network_open =
            self.projects.get(&target.project).is_some_and(|project| project.network == NetworkMode::Open);
        let collect_requirements = |spec: &CommandSpec| {
            let mut requirements = Requirements::collect_defaults();
            if let Some(runtime) = runtime {
                requirements.add_runtime(runtime, spec);
            }
            if !is_network_open {
                requirements.remove_proxy_settings();
            }
            requirements
        };
        let mut requirements = collect_requirements(spec);
        let home = target.home.as_deref().map(PrivateHome::open).transpose().map_err(to_launch_error)?;
        home.iter().for_each(|home| home.populate_files(&requirements));

        let repository = self.get_repository(&target.project);
        requirements.discovered.extend(repository.iter().flat_map(|repository| repository.list_visible_paths()));
        let mut private_paths = self.private_paths.clone();
        private_paths.extend(repository.iter().flat_map(|repository| repository.list_hidden_paths()));
        std::fs::create_dir_all(self.local.get_work_directory(&target.project)).map_err(to_launch_error)?;
        let mut mount_table = MountTable::new(&requirements, &private_paths);
        mount_table.add_target_mounts(&target.mounts, spec.read_only, &spec.cwd);

        let mut command = self.build_bwrap_command(&mount_table, spec);
        match (runtime.filter(|_| spec.is_agent), &home) {
            (Some(runtime), _) => {
                let (launch, requirements) = ((target, runtime, spec), collect_requirements(&CommandSpec::default()));
                let result = self.agent_isolation.configure_sandbox(
                    &mut command,
                    launch,
                    &requirements,
                    &mount_table,
                    is_network_open,
                );
                result.map_err(to_launch_error)?;
            }
            (None, Some(home)) => _ = command.arg("--bind").arg(&home.path).arg(SANDBOX_HOME),
            (None, None) => self.limits.add_temporary_directory(&mut command, SANDBOX_HOME),
        }
        command.args(["--remount-ro", "/", "--chdir"]).arg(&spec.cwd);
        let isolate_network = || {
            if let Some((home, edit)) = home.as_ref().zip(spec.restricted_network_edit.as_ref()) {
                home.edit_settings(edit)?;
            }
            let project = self.projects.get(&target.project);
            let (ports, client) = network_rules::derive_network_rules(target, spec, runtime, project, &requirements);
            NetworkNamespace::configure(
                &mut command,
                &self.executable,
                ports,
                &self.network_access.list_probed_ports(),
            )?
            .start_forwarder(self.network_access.clone(), client)
        };
        let forwarder = (!is_network_open).then(isolate_network).transpose().map_err(to_launch_error)?;
        command.args(INIT_ARGUMENTS).arg(program).args(&spec.command[1..]);
        let process = self.local.spawn_tracked(&mut command, WRAPPER_COUNT).map_err(to_launch_error)?;
        Ok(Process { handle: Box::new(SandboxedProcess::new(process.handle, forwarder)), ..process })
    }

    fn has_project_with_network(&self, mode: NetworkMode) -> bool {
        self.projects.values().any(|project| project.network == mode)
    }

    fn build_bwrap_command(&self, mount_table: &MountTable, spec: &CommandSpec) -> Command {
        let mut command = LocalLauncher::build_command(&self.bwrap, spec);
        command.current_dir("/").env("HOME", SANDBOX_HOME).env("TMPDIR", "/tmp");
        // With these variables unset, tools use the private home directory.
        RELOCATION_VARIABLES.iter().for_each(|(variable, _)| _ = command.env_remove(variable));
        command.args(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]);
        // `--new-session` prevents the command from injecting input into threadcrew's terminal.
        command.args(["--die-with-parent", "--new-session", "--proc", "/proc"]);
        self.limits.configure_sandbox(&mut command);
        if rustix::process::geteuid().is_root() {
            // Tools that see uid 0 assume root's capabilities, and uid 0 can write kernel settings even with no
            // capabilities.
            command.args(["--uid", "65534", "--gid", "65534", "--ro-bind", "/proc/sys", "/proc/sys"]);
        }
        command.args(mount_table.to_bwrap_arguments());
        command
    }

    fn get_repository(&self, project: &ProjectId) -> Option<Arc<Repository>> {
        let mut cache = self.repositories.lock();
        if !cache.contains_key(project) {
            cache.insert(project.clone(), Arc::new(Repository::discover(&self.projects.get(project)?.path)?));
        }
        cache.get(project).cloned()
    }
}
