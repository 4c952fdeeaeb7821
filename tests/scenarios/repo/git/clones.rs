//! Creating, committing and removing a clone, and the shared tree of conversations.

use super::*;

#[tokio::test]
async fn clone_starts_from_latest_default_branch_and_preserves_user_worktree() {
    let fixture = RepoFixture::new("").await;
    Remote(fixture.user_repository.remote.clone()).push_commit("main", "pushed.txt", "new");
    let status_script = "git status --porcelain --branch; git for-each-ref refs/remotes refs/heads/main; cat theme.css";
    let expected_status = fixture
        .run_as_user(&format!("git switch -qc mine; echo staged >theme.css; git add .; echo x >new; {status_script}"));
    fixture.prepare_checkout().await;
    assert_eq!(
        fixture.run_as_agent("ls; git branch --show-current"),
        format!("README.md\npushed.txt\ntheme.css\n{BRANCH}")
    );

    fixture.run_as_agent("printf 'a\\nb\\n' >theme.css");
    let summary = fixture.commit_changes().await;
    assert_eq!((summary.files, summary.added, summary.removed), (1, 2, 1));
    assert_eq!(fixture.commit_changes().await, summary);
    assert_eq!(fixture.user_repository.run_git(&["rev-parse", BRANCH]), summary.commit.0);
    assert_eq!(fixture.run_as_user(status_script), expected_status);
}

#[tokio::test]
async fn unpushed_commits_are_included_only_without_publishing() {
    for should_publish in [false, true] {
        let mut fixture = RepoFixture::new("").await;
        fixture.project.can_publish = should_publish;
        fixture.run_as_user("touch unpushed; git add .; git commit -qm Local");
        fixture.prepare_checkout().await;
        assert_eq!(fixture.get_checkout_path().join("unpushed").exists(), !should_publish);
    }
}

#[tokio::test]
async fn unreachable_or_missing_origin_does_not_block_clone() {
    for change in ["git remote set-url origin ../moved.git", "git remote remove origin; git branch -m trunk"] {
        let fixture = RepoFixture::new("").await;
        fixture.run_as_user(change);
        let notice = fixture
            .repos
            .prepare_checkout(&fixture.project, &fixture.checkout, use_default_base(), &fixture.control)
            .await
            .unwrap();
        assert_eq!(notice.is_some_and(|notice| notice.contains("may be out of date")), change.contains("moved"));
        assert_eq!(fixture.run_as_agent("ls"), "README.md\ntheme.css");
    }
}

#[tokio::test]
async fn default_branch_without_origin_ignores_current_branch() {
    for branches in ["git branch -m develop; git switch -qc wip", "git branch -m live; git switch -qc threadcrew/1-old"]
    {
        let fixture = RepoFixture::new("").await;
        fixture.run_as_user(&format!(
            "git remote remove origin; {branches}; touch other; git add .; git commit -qm Other"
        ));
        fixture.prepare_checkout().await;
        assert_eq!(fixture.run_as_agent("ls"), "README.md\ntheme.css");
    }
}

#[tokio::test]
async fn shallow_repository_is_supported() {
    let fixture = RepoFixture::new("").await;
    fixture.user_repository.commit_files(&[("second", "")]);
    run_shell(fixture.directory.path(), "rm -rf web; git clone -q --depth 1 \"file://$PWD/remote.git\" web");
    fixture.prepare_checkout().await;
    assert_eq!(fixture.run_as_agent("touch work; git rev-list --count HEAD"), "1");
    assert_eq!(fixture.commit_changes().await.files, 1);
}

#[tokio::test]
async fn commit_recovers_from_incomplete_git_operations() {
    let diverge_script = "git switch -qc side; echo side >theme.css; git commit -qam Side; git switch -q -
                     echo ours >theme.css; git commit -qam Ours; touch work; git add work; git commit -qm Work";
    for script in [
        "git switch -qc other; touch work",
        "touch work; git add .; git commit -qm Mine; git switch -q main",
        "git switch -q --detach; touch work; git add .; git commit -qm Detached",
        "touch work .git/index.lock .git/HEAD.lock .git/refs/heads/threadcrew/7-work.lock",
        &format!("{diverge_script}; git merge side || true"),
        &format!("{diverge_script}; git rebase side || true"),
        &format!("{diverge_script}; git cherry-pick side || true"),
    ] {
        let fixture = RepoFixture::with_prepared_checkout("").await;
        fixture.run_as_agent(script);
        fixture.commit_changes().await;
        assert_eq!(fixture.user_repository.list_files(BRANCH), ["README.md", "theme.css", "work"], "{script}");
        assert_eq!(fixture.run_as_agent("git status --porcelain --branch"), format!("## {BRANCH}"), "{script}");
    }
}

#[tokio::test]
async fn git_hooks_are_disabled_in_clone_and_project() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    let hooks = "mkdir -p .git/hooks; for hook in pre-commit reference-transaction; do
                   printf '#!/bin/sh\\nexit 1' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done";
    fixture.run_as_agent(&format!("{hooks}; touch work"));
    fixture.run_as_user(hooks);
    assert_eq!(fixture.commit_changes().await.files, 1);
}

#[tokio::test]
async fn prepare_replaces_interrupted_clone_and_keeps_existing_clone() {
    let fixture = RepoFixture::new("").await;
    fixture.run_as_user("mkdir -p .git/refs/heads/threadcrew; touch .git/refs/heads/threadcrew/7-work.lock");
    for leftover_file in [".git/index.lock", ".git/config.lock", "README.md"] {
        write_file(&fixture.get_checkout_path().with_extension("new").join(leftover_file), "half");
    }
    fixture.prepare_checkout().await;
    assert_eq!(fixture.run_as_agent("cat README.md; touch work"), "# Web");
    fixture.prepare_checkout().await;
    assert_eq!(fixture.run_as_agent("git status --porcelain"), "?? work");
}

#[tokio::test]
async fn task_refs_protect_clone_objects_from_gc() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_user(&format!(
        "git switch -q --orphan fresh; git commit -q --allow-empty -m Fresh; git branch -D main {BRANCH}
         git remote remove origin; git update-ref -d refs/threadcrew/upstreams/main
         git reflog expire --expire=now --all; git gc -q --prune=now"
    ));
    fixture.run_as_agent("git fsck; touch work");
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.list_files(BRANCH), ["README.md", "theme.css", "work"]);
}

#[tokio::test]
async fn commits_are_sent_to_clone_without_alternates() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_agent("git repack -qad; rm .git/objects/info/alternates; touch work");
    fixture.run_as_user(&format!(
        "git switch -q {BRANCH}; touch theirs; git add .; git commit -qm Theirs; git switch -q main"
    ));
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.list_files(BRANCH), ["README.md", "theirs", "theme.css", "work"]);
}

#[tokio::test]
async fn force_added_copied_file_is_removed_from_history() {
    let fixture = RepoFixture::new("copy = ['./my keys/[dev].env']").await;
    write_file(&fixture.user_repository.path.join("my keys/[dev].env"), "PORT=1");
    fixture.prepare_checkout().await;
    assert_eq!(fixture.run_as_agent("git status --porcelain; cat my*/*"), "PORT=1");
    fixture.run_as_agent("touch work; git add -f .; git commit -qm All");
    fixture.commit_changes().await;
    assert_eq!(
        fixture.user_repository.run_git(&["log", "--format=", "--name-only", &format!("main..{BRANCH}")]),
        "work"
    );
    assert_eq!(fixture.run_as_agent("cat my*/*"), "PORT=1");
}

#[tokio::test]
async fn clone_is_removed_only_when_all_work_is_committed() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_agent("echo stashed >theme.css; git stash -q; touch work");
    let remove = || fixture.repos.remove_checkout(&fixture.project, &fixture.checkout, "Work");
    assert!(remove().await.unwrap_err().message.contains("contains a stash"));
    fixture.run_as_agent("git stash pop");
    remove().await.unwrap();
    remove().await.unwrap();
    assert!(!fixture.get_checkout_path().exists());
    assert_eq!(fixture.user_repository.run_git(&["for-each-ref", &format!("refs/{BRANCH}")]), "");
    assert!(fixture.repos.create_diff(&fixture.project, &fixture.checkout, false).await.unwrap().contains("+stashed"));

    let notice = fixture
        .repos
        .prepare_checkout(&fixture.project, &fixture.checkout, use_default_base(), &fixture.control)
        .await
        .unwrap();
    assert!(notice.unwrap().contains("exists already, so this builds on its commits"));
    assert_eq!(fixture.run_as_agent("cat theme.css work"), "stashed");
}

#[tokio::test]
async fn attachment_is_confined_to_its_directory_and_not_committed() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    let file = File { name: "../../$(x) log.txt".to_owned(), content: vec![0; 100_000] };
    let directory = fixture.open_task_directory(CheckoutUsage::Build).await;
    let path = directory.target.to_source_path(&fixture.repos.write_attachment(&directory, file).await.unwrap());
    assert_eq!(path.parent().unwrap(), fixture.get_checkout_path().join(".threadcrew-attachments"));
    assert_eq!(path.metadata().unwrap().len(), 100_000);
    assert_eq!(fixture.commit_changes().await.files, 0);
}

#[tokio::test]
async fn read_only_sessions_share_tree_that_refreshes_in_background() {
    let fixture = RepoFixture::new("").await;
    write_file(&fixture.user_repository.path.join(".env"), "untracked");
    Remote(fixture.user_repository.remote.clone()).push_commit("main", "pushed.txt", "new");
    let idle_directory = fixture.directory.path().join("state/work/web/desks/9");
    write_file(&idle_directory.join("attachment"), "");
    run_shell(&idle_directory, "touch -t 202001010000 .");

    let (first, second) = (fixture.open_read_only_directory(1).await, fixture.open_read_only_directory(2).await);
    assert!(first.cwd != second.cwd && first.project_files == second.project_files);
    assert_eq!(run_shell(&first.cwd, "ls -A"), "");
    assert!(!idle_directory.exists());
    let started_at = Instant::now();
    while run_shell(&first.project_files, "ls -A") != "README.md\npushed.txt\ntheme.css" {
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "timed out waiting for the shared tree to refresh");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn partial_clone_is_rejected_with_fix() {
    let fixture = RepoFixture::new("").await;
    let clone = "git clone -q --filter=blob:none \"file://$PWD/remote.git\" web";
    run_shell(
        fixture.directory.path(),
        &format!("rm -rf web; git -C remote.git config uploadpack.allowFilter true; {clone}"),
    );
    let error = fixture.repos.resolve_base(&fixture.project, None).await.unwrap_err();
    assert!(error.message.contains("clone it again without `--filter`"), "{error}");
}

#[tokio::test]
async fn unpushed_lfs_object_blocks_publish_and_removal() {
    let github_directory = tempfile::tempdir().unwrap();
    let github = FakeGitHub::start(&Project::create(github_directory.path()).remote).await;
    let fixture =
        RepoFixture::with_prepared_checkout(&format!("github = 'acme/web'\n[github]\napi_url = '{}'", github.url()))
            .await;
    // Simulates adding a Git LFS file: a pointer in the working tree and an object in `.git/lfs`.
    let id = "ab".repeat(32);
    write_file(
        &fixture.get_checkout_path().join("logo.psd"),
        &format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 5\n"),
    );
    write_file(&fixture.get_checkout_path().join(".git/lfs/objects/ab/ab").join(id), "large");
    let (commit, title, result) = (fixture.commit_changes().await.commit, "A logo".to_owned(), String::new());
    let draft = PullRequestDraft { commit, title, result, check: None, review: None, closes: None, thread: None };
    let push = || fixture.repos.push_commit(&fixture.project, &fixture.checkout, &draft.commit);
    let remove = || fixture.repos.remove_checkout(&fixture.project, &fixture.checkout, "Work");
    assert!(push().await.unwrap_err().message.contains("changes Git LFS files"));
    assert_eq!(fixture.user_repository.run_git(&["ls-remote", "origin", BRANCH]), "");
    assert!(remove().await.unwrap_err().message.contains("contains the branch's Git LFS files"));

    fixture.run_as_user(&format!(
        "mv '{}/.git/lfs' .git; git push -q origin {BRANCH}",
        fixture.get_checkout_path().display()
    ));
    // The push now succeeds, and creating the pull request fails because there is no token.
    push().await.unwrap();
    let forge = GitHubClient::new(GitHubConfig::new(&github.url(), None));
    let error =
        forge.create_or_update_pull_request(&fixture.project, &fixture.checkout, &draft, None).await.unwrap_err();
    assert!(error.message.contains("GITHUB_TOKEN"));
    remove().await.unwrap();
}
