//! Transfers commits between a project's repository and a clone, which may be on another machine.

use std::{fs::File, io::Seek};

use super::{
    git_command::{build_temp_file_error, create_temp_file},
    repository::Repository,
    script_runner::{Script, ScriptError, ScriptRunner},
};
use crate::{domain::Commit, ports::RepoResult};

const RECEIVE_PACK: Script = Script {
    purpose: "send commits to the checkout",
    source: r#"export GIT_DIR="$directory/.git"; [ -d "$GIT_DIR" ] || GIT_DIR=$directory.git
             git index-pack --stdin"#,
};
const CREATE_PACK: Script = Script {
    purpose: "fetch commits from the checkout",
    source: r#"enter_directory; printf '%s\n' "$@" | git pack-objects -q --revs --stdout"#,
};

/// Returns the git directory and the shallow commits for `configure_alternates` in `prelude.sh`. No other git operation
/// assumes a shared file system.
pub fn build_alternates_arguments(repository: &Repository, runner: &ScriptRunner<'_>) -> [String; 2] {
    let shallow_commits = std::fs::read_to_string(repository.git_directory.join("shallow")).unwrap_or_default();
    // On another machine the same path may refer to a different repository, so `/dev/null` is passed instead.
    let git_directory =
        if runner.launcher.is_remote() { "/dev/null".into() } else { repository.git_directory.to_string_lossy() };
    [git_directory.into_owned(), shallow_commits]
}

/// Runs `script`. If it reports missing commits, sends `commits` as a pack and runs it again. The pack omits the
/// history of `common_commit`, which the clone already has.
pub async fn run_script_with_commits(
    repository: &Repository,
    runner: &ScriptRunner<'_>,
    script: Script,
    arguments: &[&str],
    commits: &[&Commit],
    common_commit: Option<&Commit>,
) -> Result<Vec<u8>, ScriptError> {
    match runner.run_script(script, arguments).await {
        Err(ScriptError::MissingCommits) => {}
        result => return result,
    }
    let revisions =
        commits.iter().map(|commit| format!("{commit}\n")).chain(common_commit.map(|commit| format!("^{commit}\n")));
    let pack = repository
        .build_git_command("pack commits", &["pack-objects", "-q", "--revs", "--stdout"])
        .with_input(revisions.collect());
    runner.run_with_input(RECEIVE_PACK, &[], tokio::fs::File::from_std(pack.run_to_temp_file().await?)).await?;
    runner.run_script(script, arguments).await
}

/// Runs `script`, whose output has no size limit, and returns that output as a rewound file.
pub async fn run_script_to_temp_file(
    runner: &ScriptRunner<'_>,
    script: Script,
    arguments: &[&str],
) -> RepoResult<File> {
    let mut file = tokio::fs::File::from_std(create_temp_file()?);
    runner.run_with_streams(script, arguments, tokio::io::empty(), &mut file, u64::MAX).await?;
    let mut file = file.into_std().await;
    file.rewind().map_err(build_temp_file_error)?;
    Ok(file)
}

/// Copies `tip` from the clone into the project's repository, which already has `common_commits`. Every object is
/// validated (`--strict`).
pub async fn fetch_from_clone(
    repository: &Repository,
    runner: &ScriptRunner<'_>,
    tip: &Commit,
    common_commits: &[&Commit],
) -> RepoResult<()> {
    let range: Vec<_> = common_commits.iter().map(|commit| format!("^{commit}")).chain([tip.to_string()]).collect();
    let range: Vec<_> = range.iter().map(String::as_str).collect();
    let pack = run_script_to_temp_file(runner, CREATE_PACK, &range).await?;
    repository
        .build_git_command("unpack the task's commits", &["unpack-objects", "-q", "--strict"])
        .with_input_file(pack)
        .run_to_string()
        .await
        .map(drop)
}
