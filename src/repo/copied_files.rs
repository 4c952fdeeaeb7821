//! Copies the untracked files listed in a project's `copy` setting into each checkout.

use std::{
    path::{Component, PathBuf},
    process::Stdio,
};

use super::{
    repository::Repository,
    script_runner::{Script, ScriptRunner, build_command_error},
};
use crate::{
    domain::Project,
    ports::{RepoError, RepoResult},
    secrets::Redactor,
};

const EXTRACT_COPIED_FILES: Script =
    Script { purpose: "copy files into the checkout", source: include_str!("scripts/extract_copied_files.sh") };

/// Returns the `copy` paths in git's format: relative to the project root, without `./`.
pub fn list_paths(project: &Project) -> Vec<String> {
    let normalize =
        |path: &PathBuf| path.components().filter(|component| *component != Component::CurDir).collect::<PathBuf>();
    project.copy.iter().map(|path| normalize(path).to_string_lossy().into_owned()).collect()
}

pub async fn copy_into_clone(
    project: &Project,
    repository: &Repository,
    runner: &ScriptRunner<'_>,
    redactor: &Redactor,
) -> RepoResult<()> {
    let paths = list_paths(project);
    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
    if paths.is_empty() {
        return Ok(());
    }
    if let Some(missing_path) = paths.iter().find(|path| !project.path.join(path).exists()) {
        let directory = project.path.display();
        return Err(RepoError::new(format!(
            "`copy` names `{missing_path}`, which is not in {directory}; create it there"
        )));
    }
    let arguments = [&["--literal-pathspecs", "ls-files", "--"], &paths[..]].concat();
    if let Some(tracked_path) =
        repository.build_git_command("read `copy`", &arguments).run_to_string().await?.lines().next()
    {
        return Err(RepoError::new(format!(
            "`copy` covers `{tracked_path}`, which git tracks; list only untracked files"
        )));
    }
    register_secrets(project, redactor);

    let to_tar_error =
        |error: std::io::Error| build_command_error("read the files in `copy` with tar", &error.to_string());
    let mut tar = tokio::process::Command::new("tar");
    tar.args(["-chf", "-", "--"]).args(&paths).current_dir(&project.path).env("COPYFILE_DISABLE", "1");
    let mut tar = tar.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().map_err(to_tar_error)?;
    let patterns: Vec<_> = paths.iter().map(|path| build_exclude_pattern(path)).collect();
    let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
    let archive = tar.stdout.take().expect("tar's stdout is piped");
    let (extract_result, tar_result) =
        tokio::join!(runner.run_with_input(EXTRACT_COPIED_FILES, &patterns, archive), tar.wait_with_output());
    extract_result?;
    match tar_result.map_err(to_tar_error)? {
        output if output.status.success() => Ok(()),
        output => Err(build_command_error("read the files in `copy`", &String::from_utf8_lossy(&output.stderr))),
    }
}

/// Returns the ignore pattern that matches only `path`.
pub fn build_exclude_pattern(path: &str) -> String {
    let escape = |character| "\\*?[ ".contains(character).then_some('\\').into_iter().chain([character]);
    "/".chars().chain(path.chars().flat_map(escape)).collect()
}

pub fn register_secrets(project: &Project, redactor: &Redactor) {
    project.copy.iter().for_each(|path| redactor.add_files(&project.path.join(path)));
}
