//! User commits on a task branch.

use super::*;

#[tokio::test]
async fn user_commits_persist_when_agent_rewrites_history() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_agent("echo agent >theme.css");
    fixture.commit_changes().await;
    let amend = "echo person >theme.css; git commit -qa --amend -m Better; git rev-parse HEAD; git switch -q main";
    let user_commit = fixture.run_as_user(&format!("git switch -q {BRANCH}; {amend}"));
    fixture.sync_branch().await;
    assert_eq!(fixture.run_as_agent("git rev-parse HEAD; touch work"), user_commit);
    fixture.commit_changes().await;

    fixture.run_as_agent("git reset -q --soft main; git commit -qm Squashed");
    fixture.commit_changes().await;
    fixture.user_repository.run_git(&["merge-base", "--is-ancestor", &user_commit, BRANCH]);
}

#[tokio::test]
async fn conflict_with_user_commit_is_left_for_agent() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.run_as_agent("echo agent >theme.css");
    let commit = "echo person >theme.css; git commit -qam Theirs; git rev-parse HEAD; git switch -q main";
    let user_commit = fixture.run_as_user(&format!("git switch -q {BRANCH}; {commit}"));
    let error = fixture.repos.commit_changes(&fixture.project, &fixture.checkout, "Work").await.unwrap_err();
    assert!(error.message.contains("use `take`, then `continue`"), "{error}");
    assert_eq!(fixture.user_repository.run_git(&["rev-parse", BRANCH]), user_commit);

    for _ in 0..2 {
        fixture.sync_branch().await;
    }
    assert_eq!(fixture.run_as_agent("git status --porcelain; echo both >theme.css"), "UU theme.css");
    fixture.commit_changes().await;
    assert_eq!(
        fixture
            .run_as_user(&format!("git merge-base --is-ancestor {user_commit} {BRANCH}; git show {BRANCH}:theme.css")),
        "both"
    );
}

#[tokio::test]
async fn checked_out_branch_is_not_treated_as_user_commits() {
    for should_publish in [false, true] {
        let mut fixture = RepoFixture::with_prepared_checkout("").await;
        fixture.project.can_publish = should_publish;
        fixture.run_as_agent("echo first >theme.css");
        fixture.commit_changes().await;
        fixture.run_as_user(&format!("git switch -q {BRANCH}"));
        fixture.run_as_agent("echo second >theme.css; git commit -qa --amend -m Better");
        assert_eq!(
            fixture.repos.commit_changes(&fixture.project, &fixture.checkout, "Work").await.is_ok(),
            should_publish
        );

        fixture.run_as_user("git switch -q main");
        fixture.sync_branch().await;
        fixture.commit_changes().await;
        assert_eq!(
            fixture.run_as_user(&format!("git log --format=%s main..{BRANCH}; git show {BRANCH}:theme.css")),
            "Better\nsecond"
        );
    }
}

#[tokio::test]
async fn user_commit_on_stale_branch_preserves_agent_commits() {
    let mut fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.project.can_publish = true;
    fixture.run_as_user(&format!("git switch -q {BRANCH}"));
    fixture.run_as_agent("touch work");
    fixture.commit_changes().await;
    fixture.commit_as_user("touch theirs; git add .");
    fixture.sync_branch().await;
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.list_files(BRANCH), ["README.md", "theirs", "theme.css", "work"]);
}

#[tokio::test]
async fn submodule_updates_by_user_or_agent_are_preserved() {
    let fixture = RepoFixture::new("").await;
    fixture.add_submodule();
    fixture.prepare_checkout().await;
    let bump = "git -C 'my lib' commit -q --allow-empty -m";
    let read_gitlink = || fixture.user_repository.run_git(&["rev-parse", &format!("{BRANCH}:my lib")]);
    for should_sync in [true, false] {
        fixture.commit_as_user(&format!("{bump} Newer; git add ."));
        let user_commit = read_gitlink();
        if should_sync {
            fixture.sync_branch().await;
        }
        fixture.commit_changes().await;
        assert_eq!(fixture.run_as_agent("git -C 'my lib' rev-parse HEAD"), user_commit);
        fixture.commit_changes().await;
        assert_eq!(read_gitlink(), user_commit);
    }
    let agent_commit = fixture.run_as_agent(&format!("{bump} Mine; git -C 'my lib' rev-parse HEAD"));
    fixture.commit_changes().await;
    assert_eq!(read_gitlink(), agent_commit);
}

#[tokio::test]
async fn user_files_persist_when_agent_resets_branch() {
    let fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.commit_as_user("echo person >theirs; git add .");
    fixture.sync_branch().await;
    fixture.commit_changes().await;
    fixture.run_as_agent("git reset -q --hard origin/main; touch redone");
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.list_files(BRANCH), ["README.md", "redone", "theirs", "theme.css"]);

    fixture.run_as_agent("git reset -q --hard origin/main; echo agent >theirs");
    let error = fixture.repos.commit_changes(&fixture.project, &fixture.checkout, "Work").await.unwrap_err();
    assert!(error.message.contains("use `take`, then `continue`"), "{error}");
    fixture.sync_branch().await;
    assert_eq!(fixture.run_as_agent("git status --porcelain; echo both >theirs"), "AA theirs");
    fixture.commit_changes().await;
    assert_eq!(fixture.user_repository.run_git(&["show", &format!("{BRANCH}:theirs")]), "both");
}

#[tokio::test]
async fn branch_at_merged_commit_is_not_treated_as_reset() {
    for is_format_1 in [false, true] {
        let mut fixture = RepoFixture::with_prepared_checkout("").await;
        fixture.run_as_agent("touch work");
        fixture.checkout.merged_commit = Some(fixture.commit_changes().await.commit);
        fixture.repos.remove_checkout(&fixture.project, &fixture.checkout, "Work").await.unwrap();
        fixture.user_repository.commit_files(&[("work", ""), ("later", "")]);
        fixture.prepare_checkout().await;
        if is_format_1 {
            fixture.run_as_user(&format!("git update-ref -d refs/{BRANCH}/left"));
        }
        fixture.run_as_agent("touch follow-up");
        assert_eq!(fixture.commit_changes().await.files, 1);
        assert_eq!(
            fixture.user_repository.list_files(BRANCH),
            ["README.md", "follow-up", "later", "theme.css", "work"]
        );
    }
}

#[tokio::test]
async fn update_of_checked_out_branch_to_pushed_commit_is_not_treated_as_reset() {
    let mut fixture = RepoFixture::with_prepared_checkout("").await;
    fixture.project.can_publish = true;
    fixture.run_as_agent("echo first >theme.css");
    fixture.commit_changes().await;
    fixture.run_as_user(&format!("git switch -q {BRANCH}"));
    fixture.run_as_agent("echo second >theme.css; git commit -qa --amend -m Better");
    let pushed_commit = fixture.commit_changes().await.commit;
    fixture.repos.push_commit(&fixture.project, &fixture.checkout, &pushed_commit).await.unwrap();
    fixture.run_as_agent("echo third >theme.css");
    let last_commit = fixture.commit_changes().await.commit;

    fixture.run_as_user(&format!("git reset -q --hard {pushed_commit}"));
    assert_eq!(fixture.commit_changes().await.commit, last_commit);
}
