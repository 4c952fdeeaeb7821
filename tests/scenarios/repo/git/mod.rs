//! Tests of the repository layer alone: the effects of agents, users and crashes on a clone and its branch.

mod checks;
mod clones;
mod user_commits;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use threadcrew::{
    config::{Config, GitHubConfig, PathOptions},
    domain::{self, Agent, Checkout, CheckoutUsage, CommitSummary, File, PullRequestDraft, RuntimeId, ThreadId},
    github::GitHubClient,
    launcher::Launchers,
    orchestrator::StatelessHostGate,
    ports::{BaseLookup, Checkouts, CommandControl, Forge, WorkingDirectory},
    repo::RepoService,
    secrets::Redactor,
};

use crate::support::{
    binary::EXECUTABLE,
    github::{FakeGitHub, Remote},
    install_tls_provider,
    observable::WAIT_TIMEOUT,
    project::{Project, write_file},
};

const BRANCH: &str = "threadcrew/7-work";

struct RepoFixture {
    repos: Arc<RepoService>,
    user_repository: Project,
    project: domain::Project,
    agent: Agent,
    checkout: Checkout,
    control: CommandControl,
    directory: TempDir,
}

impl RepoFixture {
    async fn new(settings: &str) -> RepoFixture {
        install_tls_provider();
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let user_repository = Project::create(directory.path());
        let file = directory.path().join("threadcrew.toml");
        let launcher = crate::support::sandbox_probe::select_launcher();
        write_file(
            &file,
            &format!(
                "runtime = 'any'\nruntimes.any = {{ command = ['sh'], launcher = '{launcher}' }}\n\
                 [projects.web]\npath = 'web'\n{settings}"
            ),
        );
        let path_options =
            PathOptions { config_file: Some(file), state_directory: Some(directory.path().join("state")) };
        let config = Config::load(&path_options, &Redactor::default()).unwrap();
        let repos = RepoService::new(
            &config,
            Launchers::start(
                &config,
                &Redactor::default(),
                EXECUTABLE.as_ref(),
                StatelessHostGate::new(&config.settings),
            )
            .await
            .unwrap(),
            Redactor::default(),
        );
        let project = config.settings.projects[0].clone();
        let checkout = Checkout {
            thread: ThreadId(1),
            project: project.id.clone(),
            runtime: RuntimeId::new("any"),
            branch: BRANCH.to_owned(),
            base: None,
            source_pull_request: None,
            open_pull_request: None,
            merged_pull_request: None,
            merged_commit: None,
            can_run_commands: true,
        };
        RepoFixture {
            repos,
            user_repository,
            project,
            agent: config.settings.agents[0].clone(),
            checkout,
            control: CommandControl { timeout: None, cancellation: Default::default(), phase: Default::default() },
            directory,
        }
    }

    async fn with_prepared_checkout(settings: &str) -> RepoFixture {
        let fixture = RepoFixture::new(settings).await;
        fixture.prepare_checkout().await;
        fixture
    }

    async fn prepare_checkout(&self) {
        self.repos.prepare_checkout(&self.project, &self.checkout, use_default_base(), &self.control).await.unwrap();
    }

    fn get_checkout_path(&self) -> PathBuf {
        self.directory.path().join("state/work/web/tasks/1")
    }

    fn run_as_agent(&self, script: &str) -> String {
        run_shell(&self.get_checkout_path(), script)
    }

    /// Runs `script` in the project's own repository.
    fn run_as_user(&self, script: &str) -> String {
        run_shell(&self.user_repository.path, script)
    }

    async fn commit_changes(&self) -> CommitSummary {
        self.repos.commit_changes(&self.project, &self.checkout, "Work").await.unwrap().summary
    }

    async fn sync_branch(&self) {
        self.repos.sync_branch(&self.project, &self.checkout, None, false).await.unwrap();
    }

    /// Commits the changes, validates the commit and runs the check on it.
    async fn commit_and_check(&self) -> Option<domain::CommandRun> {
        let summary = self.commit_changes().await;
        match self.repos.validate_commit(&self.project, &self.checkout, &summary).await.unwrap() {
            None => {
                let outcome = self.repos.run_check(&self.project, &self.checkout, &summary, &self.control).await;
                outcome.unwrap().map(|outcome| outcome.run)
            }
            failed_run => failed_run,
        }
    }

    fn add_submodule(&self) {
        run_shell(self.directory.path(), "git clone -q --bare remote.git lib.git");
        self.user_repository.run_git(&["submodule", "-q", "add", "../lib.git", "my lib"]);
        self.user_repository.commit_files(&[]);
    }

    /// Runs `script` as the user on the task branch, and commits what it stages.
    fn commit_as_user(&self, script: &str) {
        self.run_as_user(&format!("git switch -q {BRANCH}; {script}; git commit -qm Theirs; git switch -q main"));
    }

    async fn open_read_only_directory(&self, thread: i64) -> WorkingDirectory {
        self.repos.prepare_read_only_directory(&self.project, ThreadId(thread), &self.agent, None).await.unwrap()
    }

    async fn open_task_directory(&self, usage: CheckoutUsage) -> WorkingDirectory {
        let RepoFixture { repos, project, checkout, agent, control, .. } = self;
        repos.prepare_task_directory(project, checkout, agent, &usage, control).await.unwrap().0
    }
}

fn use_default_base() -> BaseLookup<'static> {
    Box::pin(async { Ok(None) })
}

fn run_shell(directory: &Path, script: &str) -> String {
    let script =
        format!("set -e; git() {{ command git -c user.name=Ana -c user.email=a@example.com \"$@\"; }}; {script}");
    let mut command = std::process::Command::new("sh");
    let output =
        command.args(["-c", &script]).current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
