//! Which files a check and a reviewer see, and which files are committed.

use super::*;

#[tokio::test]
async fn reviewer_of_unsubmitted_work_gets_copy_of_checkout() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    let status_script = "git status --porcelain --branch; git rev-parse HEAD; cat theme.css draft built";
    let expected_status = fixture.run_as_agent(&format!(
        "echo built | tee built >.gitignore; echo edited >theme.css; echo draft >draft; {status_script}"
    ));
    let directory = fixture.open_task_directory(CheckoutUsage::ReviewWorkingTree).await;
    let copy = directory.target.to_source_path(&directory.cwd);
    assert_eq!(run_shell(&copy, status_script), expected_status);
    run_shell(&copy, "git switch -qc review; echo x >theme.css; rm draft; git add .; git commit -qm X; touch notes");
    assert_eq!(fixture.run_as_agent(status_script), expected_status);

    assert!(fixture.repos.has_changes(&fixture.checkout, None).await.unwrap());
    let summary = fixture.commit_changes().await;
    assert!(!fixture.repos.has_changes(&fixture.checkout, Some(&summary.commit)).await.unwrap());
}

#[tokio::test]
async fn check_that_times_out_fails_and_leaves_checkout_unchanged() {
    let check = "check = 'echo x >theme.css; touch junk; [ ! -f work ] || sleep 600'";
    let mut fixture = RepoFixture::with_prepared_checkout(check).await;
    fixture.run_as_agent("touch work");
    fixture.control.timeout = Some(Duration::from_millis(200));
    let run = fixture.commit_and_check().await.unwrap();
    assert!(!run.passed && run.output.contains("the limit in `check_minutes`"), "{run:?}");
    assert_eq!(fixture.run_as_agent("git status --porcelain"), "");
}

#[tokio::test]
async fn check_copy_with_read_only_directory_is_removed() {
    let fixture =
        RepoFixture::with_prepared_checkout("check = 'mkdir -p cache/pkg; touch cache/pkg/file; chmod -R a-w .'").await;
    assert!(fixture.commit_and_check().await.unwrap().passed);
    fixture.repos.release_files(&fixture.project, &fixture.checkout).await.unwrap();
    fixture.repos.wait_for_background_tasks().await;
    assert_eq!(run_shell(fixture.directory.path(), "find state/work/web/checks state/work/web/trash -mindepth 1"), "");
}

#[tokio::test]
async fn conflict_markers_fail_validation_without_check_command() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_agent("echo agent >theme.css; printf 'Heading\\n=======\\n' >README.md");
    fixture.commit_as_user("echo person >theme.css; git add .");
    fixture.sync_branch().await;
    for _ in 0..2 {
        let run = fixture.commit_and_check().await.unwrap();
        assert!(!run.passed && run.output.starts_with("theme.css:1: leftover conflict marker"), "{run:?}");
    }
    fixture.run_as_agent("echo 'theme.css conflict-marker-size=32' >.gitattributes");
    assert_eq!(fixture.commit_and_check().await, None);
    fixture.run_as_agent("rm .gitattributes; echo both >theme.css");
    assert_eq!(fixture.commit_and_check().await, None);
}

#[tokio::test]
async fn uncommitted_nested_repository_files_fail_validation() {
    let fixture = RepoFixture::new("check = 'true'").await;
    fixture.add_submodule();
    fixture.prepare_checkout().await;
    let nested_repository_script =
        "git init -q 'my app'; cd 'my app'; touch main.js; git add .; git commit -qm Scaffold";
    for (script, expected_finding, fix) in [
        ("echo x >'my lib/theme.css'", "my lib\nChanges inside a submodule", "git -C 'my lib' checkout -q ."),
        (
            nested_repository_script,
            "my app\nA directory with a .git",
            "rm -rf 'my app/.git'; git rm -q --cached 'my app'",
        ),
    ] {
        fixture.run_as_agent(script);
        let run = fixture.commit_and_check().await.unwrap();
        assert!(!run.passed && run.output.starts_with(expected_finding), "{run:?}");
        fixture.run_as_agent(fix);
        assert!(fixture.commit_and_check().await.unwrap().passed);
    }
    assert!(fixture.user_repository.list_files(BRANCH).contains(&"my app/main.js".to_owned()));
}

#[tokio::test]
async fn setup_output_is_excluded_and_sibling_files_are_committed() {
    let setup =
        "mkdir db node_modules env; touch db/lock node_modules/a env/pyvenv.cfg; echo patched >\"my lib/theme.css\"";
    let fixture = RepoFixture::new(&format!("setup = '{setup}'\ncheck = 'true'")).await;
    fixture.add_submodule();
    fixture.prepare_checkout().await;
    fixture.run_as_agent("touch db/001.sql node_modules/installed-later env/installed-later");
    assert!(fixture.commit_and_check().await.unwrap().passed);
    assert_eq!(fixture.user_repository.run_git(&["diff", "--name-only", "main", BRANCH]), "db/001.sql");

    let commit = fixture.commit_changes().await.commit;
    fixture.run_as_agent("echo newer >db/lock");
    assert!(fixture.repos.has_changes(&fixture.checkout, Some(&commit)).await.unwrap());
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.run_git(&["show", &format!("{BRANCH}:db/lock")]), "newer");
}

#[tokio::test]
async fn setup_edits_reach_check_but_not_commit() {
    let setup = "echo newer >theme.css; rm README.md; echo deps >.gitignore; mkdir -p deps log/test; touch deps/one";
    let fixture = RepoFixture::with_prepared_checkout(&format!(
        "setup = '{setup}'\ncheck = 'test -f deps/one -a -d log/test && grep newer theme.css'"
    ))
    .await;
    assert!(!fixture.repos.has_changes(&fixture.checkout, None).await.unwrap());
    fixture.run_as_agent("touch work");
    for _ in 0..2 {
        assert!(fixture.commit_and_check().await.unwrap().passed);
    }
    assert_eq!(fixture.user_repository.run_git(&["diff", "--name-only", "main", BRANCH]), "work");
}

#[tokio::test]
async fn setup_files_with_special_names_or_negated_ignore_rules_persist() {
    let fixture = RepoFixture::new(r#"setup = "touch a.jar wrapper.jar 'b\\c' 'd\"e'""#).await;
    fixture.user_repository.commit_files(&[(".gitignore", "*.jar\n!wrapper.jar\n")]);
    fixture.prepare_checkout().await;
    assert_eq!(fixture.run_as_agent("ls | wc -l; git status --porcelain").trim(), "6\n?? wrapper.jar");
}

#[tokio::test]
async fn check_fails_if_it_depends_on_ignored_files() {
    let fixture = RepoFixture::new("copy = ['.env']\ncheck = 'cat \"my lib/util.js\" && ! grep SKIP .env'").await;
    fixture.run_as_user("echo PORT=1 >.env");
    fixture.prepare_checkout().await;
    fixture.run_as_agent("echo '*lib/' >.gitignore; mkdir 'my lib'; touch -t 200001010000 'my lib/util.js'");
    for _ in 0..2 {
        let run = fixture.commit_and_check().await.unwrap();
        assert!(!run.passed && run.output.contains("No such file"), "{run:?}");
    }
    fixture.run_as_agent("git add -f 'my lib'");
    assert!(fixture.commit_and_check().await.unwrap().passed);
}

#[tokio::test]
async fn check_fails_if_it_depends_on_modified_copied_file() {
    let fixture = RepoFixture::new("copy = ['.env']\ncheck = 'grep FLAG .env'").await;
    fixture.run_as_user("echo PORT=1 >.env");
    fixture.prepare_checkout().await;
    fixture.run_as_agent("touch work; git add work; git commit -qm Work");
    fixture.commit_changes().await;
    fixture.run_as_agent("echo FLAG=on >>.env");
    let run = fixture.commit_and_check().await.unwrap();
    assert!(!run.passed, "{run:?}");
    fixture.run_as_user("echo FLAG=on >>.env");
    assert!(fixture.commit_and_check().await.unwrap().passed);
}

#[tokio::test]
async fn check_fails_if_it_depends_on_undeclared_package() {
    let setup =
        "mkdir -p .venv/lib; cd .venv; touch pyvenv.cfg CACHEDIR.TAG; cd lib; touch $(seq 101) $(cat ../../needs)";
    let fixture = RepoFixture::new(&format!("setup = '{setup}'\ncheck = 'cat $(cat imports)'")).await;
    fixture.user_repository.commit_files(&[("needs", ""), ("imports", ".venv/lib/1"), (".gitignore", ".venv\n")]);
    fixture.prepare_checkout().await;
    fixture.commit_changes().await;
    fixture.run_as_agent("mkdir .venv/lib/__pycache__; touch work .venv/lib/__pycache__/1.pyc");
    assert!(fixture.commit_and_check().await.unwrap().passed);

    fixture.commit_changes().await;
    fixture.run_as_agent("touch .venv/lib/inflection; echo .venv/lib/inflection >imports");
    let run = fixture.commit_and_check().await.unwrap();
    assert!(!run.passed && run.output.contains("inflection: No such file"), "{run:?}");
    fixture.run_as_agent("echo inflection >needs");
    assert!(fixture.commit_and_check().await.unwrap().passed);
}
