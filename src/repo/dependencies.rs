//! The untracked files that `setup`, `copy` and the snapshot's caches put into a task's checkout. They are excluded from
//! commits, dropped when the task completes, and restored for a follow-up.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    caches,
    copied_files::build_exclude_pattern,
    files::ATTACHMENTS_DIRECTORY,
    project_clone::ProjectClone,
    script_runner::Script,
    snapshot::{Snapshot, create_clean_clone},
    task_clone::TaskClone,
};
use crate::{
    domain::{Commit, truncate_line},
    launcher::NoFollowDirectory,
    ports::{CommandControl, RepoError, RepoResult},
};

/// A file that identifies its directory as the output of a tool, which may add more files to it later.
const GENERATED_DIRECTORY_MARKERS: [&str; 2] = ["/CACHEDIR.TAG", "/pyvenv.cfg"];
const PACKAGE_DIRECTORY: &str = "node_modules";
/// Reverts what `setup` did to tracked files, such as a lock file, and prints the untracked files that are not ignored.
const REVERT_SETUP: Script = Script {
    purpose: "list the output of `setup`",
    source: r#"enter_and_clear_locks; [ -z "$1" ] || git reset -q --hard "$1"
             list_changed_submodules >.git/threadcrew/changed-at-start
             git ls-files -z --others --exclude-standard"#,
};
const APPEND_EXCLUDE_PATTERNS: Script = Script {
    purpose: "exclude the output of `setup`",
    source: "enter_directory; mkdir -p .git/info; cat >>.git/info/exclude",
};
/// Must match `SETUP_INDEX_FILE` in `prelude.sh`.
const SETUP_INDEX_FILE: &str = ".git/threadcrew/setup-index";
const RECORD_SETUP_FILES: Script = Script {
    purpose: "record the output of `setup`",
    source: "enter_directory; GIT_INDEX_FILE=$SETUP_INDEX_FILE git update-index --add --info-only -z --stdin",
};
const LIST_UNTRACKED_PATHS: Script =
    Script { purpose: "list the output of `setup`", source: "enter_directory; git ls-files -z --others --directory" };
/// Deletes the ignored files in the directories on stdin. Tracked files get a new modification time, because the caches that
/// replace the deleted files may have been built from other content.
const CLEAR_DIRECTORIES: Script = Script {
    purpose: "restore the output of `setup`",
    source: "enter_and_clear_locks; rm -f $SETUP_INDEX_FILE; xargs -0 -r git clean -ffdXq --
             git ls-files -z | xargs -0 -r touch -c -h --",
};
const DROP_IGNORED_FILES: Script = Script {
    purpose: "delete the ignored files",
    source: r#"enter_and_clear_locks; clean_working_tree -X -e "!/$1/**""#,
};

impl TaskClone<'_> {
    /// Keeps what `setup` and the caches left in `source` out of this task's commits. `source` is a new clone of
    /// `commit`. A file outside a tool's own directory is still committed if an agent changes it.
    pub async fn exclude_dependencies(&self, source: &ProjectClone<'_>, commit: &Commit) -> RepoResult<()> {
        let reset_commit = if self.project.setup.is_some() { commit.as_str() } else { "" };
        let listing = source.runner.run_script(REVERT_SETUP, &[reset_commit]).await?;
        let listing = String::from_utf8_lossy(&listing);
        let (directories, files) = group_generated_paths(&listing);
        let paths = directories.iter().chain(&files);
        let patterns: String = paths.map(|path| build_exclude_pattern(path) + "\n").collect();
        if !patterns.is_empty() {
            self.runner.run_with_input(APPEND_EXCLUDE_PATTERNS, &[], patterns.as_bytes()).await?;
        }
        if !files.is_empty() {
            source.runner.run_with_input(RECORD_SETUP_FILES, &[], files.join("\0").as_bytes()).await?;
        }
        Ok(())
    }

    /// Deletes the ignored files and the caches in the agents' homes, if [`Self::restore_dependencies`] can restore them.
    pub async fn drop_dependencies(&self) -> RepoResult<()> {
        let clone = self.to_project_clone();
        if !clone.is_relocatable() || !self.is_prepared().await? {
            return Ok(());
        }
        let homes = self.get_agent_homes().read_dir().into_iter().flatten().flatten();
        let mut directories: Vec<_> = homes.flat_map(|home| caches::list_home_caches(&home.path())).collect();
        directories.splice(..0, [clone.get_home(), clone.get_path().with_added_extension("state")]);
        clone.open_storage().discard_directories(&directories).await?;
        Ok(self.runner.run_script(DROP_IGNORED_FILES, &[ATTACHMENTS_DIRECTORY]).await.map(drop)?)
    }

    /// Takes the dependencies from a clean clone, unless the checkout has them. Its home directory marks that it does.
    /// Only a tool's own directories are replaced. Returns a notice if `setup` fails, which the agent may have to repair.
    pub async fn restore_dependencies(&self, control: &CommandControl) -> RepoResult<Option<String>> {
        let clone = self.to_project_clone();
        if !clone.is_relocatable() || clone.get_home().is_dir() {
            return Ok(None);
        }
        let source = self.get_dependency_source();
        let result = self.link_dependencies(&source, control).await;
        source.discard_files().await.and(result)
    }

    pub fn get_dependency_source(&self) -> ProjectClone<'_> {
        let clone = self.to_project_clone();
        clone.with_path(clone.get_path().with_added_extension("fresh"))
    }

    async fn link_dependencies(
        &self,
        source: &ProjectClone<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>> {
        let (_, [_, commit, _]) = self.resolve_task_refs().await?;
        let revision = self.read_revision(&commit).await?;
        let snapshot = Snapshot::open(self.service, self.project, &revision.base_name).await?;
        if let Some(run) = create_clean_clone(source, &revision, snapshot.as_ref(), control).await? {
            let (commit, last_line) =
                (commit.to_short_sha(), truncate_line(run.output.trim_end().lines().last().unwrap_or_default(), 200));
            return Ok(Some(format!("`setup` fails on {commit}, so the checkout lacks its output: {last_line}")));
        }
        TaskClone { runner: source.runner.clone(), ..self.clone() }.update_settings().await?;
        self.exclude_dependencies(source, &commit).await?;
        let listing = source.runner.run_script(LIST_UNTRACKED_PATHS, &[]).await?;
        let listing = String::from_utf8_lossy(&listing);
        // A tool's directory may have been built at another path. Any other ignored file may be an agent's work.
        let is_generated = |path: &&str| {
            let has_marker = |marker| source.get_path().join(format!("{path}{marker}")).is_file();
            find_package_directory(path).is_some() || GENERATED_DIRECTORY_MARKERS.into_iter().any(has_marker)
        };
        let generated_paths: String =
            listing.split_terminator('\0').filter(is_generated).flat_map(|path| [path, "\0"]).collect();
        self.runner.run_with_input(CLEAR_DIRECTORIES, &[], generated_paths.as_bytes()).await?;

        let setup_index = Some(SETUP_INDEX_FILE).filter(|path| source.get_path().join(path).exists());
        let paths = listing.split_terminator('\0').chain(setup_index).map(PathBuf::from).collect();
        let clone = self.to_project_clone();
        link_missing_files(source.get_path(), clone.get_path(), paths).await?;
        source.open_storage().move_directory(&source.get_home(), &clone.get_home()).await.map(|()| None)
    }
}

/// Adds `relative_paths` of `source` to `destination` as hard links, and replaces nothing that exists there.
pub async fn link_missing_files(source: PathBuf, destination: PathBuf, relative_paths: Vec<PathBuf>) -> RepoResult<()> {
    let message = format!("cannot link the files of {} into {}", source.display(), destination.display());
    let link_files = move || {
        std::fs::create_dir_all(&destination)?;
        let directory = NoFollowDirectory::open(&destination)?;
        relative_paths.iter().try_for_each(|path| directory.link_missing_files(&source.join(path), path))
    };
    let result = async { tokio::task::spawn_blocking(link_files).await? }.await;
    result.map_err(|error: std::io::Error| RepoError::new(format!("{message}: {error}")))
}

/// Returns the prefix of `path` that ends with its first `node_modules/` component.
fn find_package_directory(path: &str) -> Option<&str> {
    let mut prefixes = path.match_indices('/').map(|(index, _)| &path[..=index]);
    prefixes.find(|prefix| Path::new(prefix).ends_with(PACKAGE_DIRECTORY))
}

/// Splits the NUL-terminated paths in `listing` into the tools' own directories and the files outside those. An agent may
/// add its work to any other directory.
fn group_generated_paths(listing: &str) -> (BTreeSet<&str>, Vec<&str>) {
    let paths = listing.split_terminator('\0');
    let marked_directories = paths.clone().filter_map(|path| {
        let directory = GENERATED_DIRECTORY_MARKERS.iter().find_map(|marker| path.strip_suffix(marker))?;
        Some(&path[..=directory.len()])
    });
    let directories: BTreeSet<_> = paths.clone().filter_map(find_package_directory).chain(marked_directories).collect();
    let is_outside = |path: &&str| !path.match_indices('/').any(|(index, _)| directories.contains(&path[..=index]));
    let files = paths.filter(is_outside).collect();
    (directories, files)
}
