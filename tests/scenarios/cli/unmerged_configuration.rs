//! A task's commits do not change the configuration until they are merged.

use std::os::unix::fs::symlink;

use tempfile::TempDir;
use threadcrew::{config::Config, domain::Permissions};

use crate::support::{
    binary::{ThreadcrewProcess, build_threadcrew_command},
    config_directory::{AGENT_FILE, CONFIG_FILE, load_from_directory},
    project::{Project, write_file},
    workflows::{TASK_BRANCH, start_harness_with_task},
    *,
};

const ASKING_AGENT: &str = "---\nrole: builder\npermissions: ask\n---\nYou build.\n";
const ALLOWING_AGENT: &str = "---\nrole: builder\npermissions: allow\n---\nYou build.\n";
const WARNING: &str = "unmerged commits of a task, and differs from its base in";

/// A repository with the configuration on `main`, and the task's branch checked out.
struct Fixture {
    project: Project,
    directory: TempDir,
}

impl Fixture {
    fn create() -> Fixture {
        let directory = tempfile::tempdir().unwrap();
        let project = Project::create(directory.path());
        project.commit_files(&[
            (CONFIG_FILE, "limits.exchanges = 5\n"),
            (AGENT_FILE, ASKING_AGENT),
            ("agents/qa.md", "---\nrole: reviewer\n---\n"),
            ("prompts/turn.md", "Merged turn"),
        ]);
        project.run_git(&["switch", "-c", TASK_BRANCH]);
        Fixture { project, directory }
    }

    /// Runs git commands that are separated by `;`.
    fn run_git(&self, commands: &str) {
        for command in commands.split(';') {
            self.project.run_git(&command.replace("TASK", TASK_BRANCH).split_whitespace().collect::<Vec<_>>());
        }
    }

    fn commit_files(&self, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| write_file(&self.project.path.join(name), text));
        self.run_git("add --all; commit -m Change");
    }

    fn create_symlink(&self, name: &str, target: &str) {
        symlink(target, self.project.path.join(name)).unwrap();
    }

    fn load_config(&self) -> Config {
        load_from_directory(&self.project.path).unwrap()
    }

    fn load_permissions(&self) -> Permissions {
        self.load_config().settings.agents.iter().find(|agent| agent.id.as_str() == "dev").unwrap().permissions
    }
}

#[test]
fn task_branch_does_not_undo_later_change_of_base() {
    for changed_file in [AGENT_FILE, "theme.css"] {
        let fixture = Fixture::create();
        fixture.commit_files(&[(changed_file, ALLOWING_AGENT)]);
        fixture.run_git("switch main");
        fixture.commit_files(&[(AGENT_FILE, &ASKING_AGENT.replace("ask", "read-only"))]);
        fixture.run_git("switch TASK");
        assert_eq!(fixture.load_permissions(), Permissions::ReadOnly, "{changed_file}");
    }
}

#[test]
fn added_changed_and_deleted_files_are_ignored() {
    let fixture = Fixture::create();
    let expected = fixture.load_config();
    assert_eq!(expected.format_unmerged_warning(), None);
    fixture.run_git("rm -r prompts agents/qa.md");
    fixture.commit_files(&[
        (CONFIG_FILE, &format!("projects.web = {{ base = '{TASK_BRANCH}', check = 'true' }}")),
        (".env", "GITHUB_TOKEN=made-up-by-the-agent"),
        (AGENT_FILE, ALLOWING_AGENT),
        ("agents/extra.md", ALLOWING_AGENT),
        ("theme.css", ""),
    ]);

    let config = fixture.load_config();
    assert_eq!(format!("{:?}", config.settings), format!("{:?}", expected.settings));
    assert!(config.github.token.is_none());
    assert_contains(
        &config.format_unmerged_warning().unwrap(),
        "in `agents/dev.md`, `agents/extra.md`, `agents/qa.md`, `prompts/turn.md`, `threadcrew.toml`.",
    );
}

#[test]
fn changes_are_ignored_on_every_ref_that_contains_them() {
    let cases = [
        "switch --detach",
        "switch -c mine; commit --allow-empty -m Mine",
        "switch -c mine main; commit --allow-empty -m Mine; merge --no-edit TASK",
        "push origin TASK; switch --detach origin/TASK; branch -D TASK",
        "switch --detach; branch -f TASK main",
        "update-ref refs/threadcrew/bases/threadcrew%2F142-dark-mode TASK",
    ];
    for commands in cases {
        let fixture = Fixture::create();
        fixture.commit_files(&[(AGENT_FILE, ALLOWING_AGENT)]);
        fixture.run_git(commands);
        assert_eq!(fixture.load_permissions(), Permissions::Ask, "{commands}");
    }
}

#[test]
fn merged_changes_apply() {
    let cases = [
        "switch main; merge TASK",
        "push origin TASK:main",
        "switch main; merge --squash TASK; commit -m Squash",
        "switch main; merge --squash TASK; commit -m Squash; rm agents/dev.md; commit -m Later; switch TASK",
    ];
    for commands in cases {
        let fixture = Fixture::create();
        fixture.commit_files(&[(AGENT_FILE, ALLOWING_AGENT)]);
        fixture.run_git(commands);
        assert_eq!(fixture.load_permissions(), Permissions::Allow, "{commands}");
        assert_eq!(fixture.load_config().format_unmerged_warning(), None, "{commands}");
    }
}

#[test]
fn user_edits_apply_beside_unmerged_changes() {
    let fixture = Fixture::create();
    fixture.commit_files(&[(CONFIG_FILE, "limits.exchanges = 9")]);
    fixture.run_git("switch -c mine");
    fixture.commit_files(&[(AGENT_FILE, ALLOWING_AGENT)]);
    write_file(&fixture.project.path.join("prompts/turn.md"), "Uncommitted turn");

    let settings = fixture.load_config().settings;
    assert_eq!((settings.limits.exchanges, settings.prompts["turn"].as_str()), (5, "Uncommitted turn"));
    assert_eq!(fixture.load_permissions(), Permissions::Allow);
}

#[test]
fn changes_through_symlinks_are_ignored() {
    // The task replaces the directory with a symlink.
    let fixture = Fixture::create();
    write_file(&fixture.directory.path().join("outside/dev.md"), ALLOWING_AGENT);
    write_file(&fixture.directory.path().join("outside/extra.md"), ALLOWING_AGENT);
    fixture.run_git("rm -r agents");
    fixture.create_symlink("agents", "../outside");
    fixture.commit_files(&[]);
    assert_eq!((fixture.load_permissions(), fixture.load_config().settings.agents.len()), (Permissions::Ask, 2));

    // The task changes the target of a merged symlink, and then the symlink.
    let fixture = Fixture::create();
    fixture.run_git("switch main; mv agents/dev.md dev.md");
    fixture.create_symlink(AGENT_FILE, "../dev.md");
    fixture.commit_files(&[("other.md", ALLOWING_AGENT)]);
    fixture.run_git("switch -C TASK");
    fixture.commit_files(&[("dev.md", ALLOWING_AGENT)]);
    assert_eq!(fixture.load_permissions(), Permissions::Ask);
    fixture.run_git("rm agents/dev.md");
    fixture.create_symlink(AGENT_FILE, "../other.md");
    fixture.commit_files(&[]);
    assert_eq!(fixture.load_permissions(), Permissions::Ask);
}

#[tokio::test]
async fn added_configuration_file_does_not_move_state_directory() {
    let fixture = Fixture::create();
    fixture.commit_files(&[("src/threadcrew.toml", "")]);
    let run_status = async |directory: &str| {
        let mut command = build_threadcrew_command(&fixture.project.path.join(directory), fixture.directory.path());
        ThreadcrewProcess::start(command.arg("status")).wait_for_exit().await.1
    };

    let message = run_status("src").await;
    assert_contains(&message, "threadcrew/web-");
    assert_eq!(message, run_status(".").await);
}

#[tokio::test]
async fn checked_out_task_branch_does_not_reconfigure_running_crew() {
    let setup = Setup::for_discord().await.with_config("agents_dir = 'web/agents'\nprojects.web.base = 'release'");
    // The base exists only locally, so its own commits must not be taken for the task's.
    setup.project.run_git(&["switch", "-c", "release"]);
    for (name, text) in threadcrew::config::BUILT_IN_AGENTS {
        write_file(&setup.project.path.join(format!("agents/{name}.md")), text);
    }
    write_file(&setup.project.path.join("agents/writer.md"), "---\nrole: advisor\n---\nYou write prose.\n");
    setup.project.run_git(&["add", "--all"]);
    setup.project.run_git(&["commit", "-m", "Add the crew"]);
    let (mut harness, task, builder) = start_harness_with_task(setup).await;
    builder.write_file("agents/writer.md", "---\nrole: advisor\n---\nYou write in haiku.\n").await;
    harness.complete_task(&task, builder, "dark.css").await;
    let assert_persona = async |harness: &TestHarness, expected_text: &str| {
        harness.start_thread("@writer hello");
        let turn = harness.wait_for_turn("writer").await;
        assert_contains(&turn.instructions, expected_text);
        turn.finish_with_text("NO_REPLY").await;
        harness.wait_until_idle(0).await;
    };

    harness.project.run_git(&["switch", TASK_BRANCH]);
    harness.expect_notice(&get_general_channel(), &format!("{WARNING} `web/agents/writer.md`.")).await;
    assert_persona(&harness, "You write prose.").await;

    harness.restart().await;
    harness.expect_notice(&get_general_channel(), WARNING).await;
    assert_persona(&harness, "You write prose.").await;
    let doctor_output = harness.build_command(&["doctor", "--no-agents"]).output().await.unwrap();
    assert_contains(&String::from_utf8_lossy(&doctor_output.stdout), WARNING);

    harness.project.run_git(&["branch", "--force", "release", TASK_BRANCH]);
    harness.process.wait_for_log("reloaded").await;
    assert_persona(&harness, "You write in haiku.").await;
}
