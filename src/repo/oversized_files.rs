//! Keeps files over [`MAX_COMMITTED_FILE_BYTES`] out of the project's repository. Sizes are those of git blobs, so a
//! file in Git LFS counts as its pointer.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
};

use super::{
    git_command::build_temp_file_error,
    script_runner::Script,
    task_clone::{TaskClone, join_commit_ids},
    transfer::run_script_to_temp_file,
};
use crate::{
    domain::Commit,
    ports::{MAX_COMMITTED_FILE_BYTES, OversizedFile, RepoResult},
};

/// Prints `ID PATH` for each of the blobs `$1`, which `HEAD` has and the commits `$2` lack.
const LIST_BLOB_PATHS: Script = Script {
    purpose: "locate the oversized files",
    source: r#"enter_directory; git rev-list --objects HEAD --not $2 -- | grep -aF "$1""#,
};
const LIST_TREE: Script = Script { purpose: "list the files", source: r#"enter_directory; git ls-tree -rlz "$1""# };
const DROP_OVERSIZED_FILES: Script =
    Script { purpose: "leave out the oversized files", source: include_str!("scripts/drop_oversized_files.sh") };
const MAX_TIP_BYTES: u64 = 1000;

struct Blob {
    id: String,
    path: Vec<u8>,
}

impl TaskClone<'_> {
    /// Removes the oversized blobs `blob_ids` from the clone's commits that are newer than `saved_commits`, and leaves
    /// them in the working tree. Returns the new branch tip as git prints it and the files, or `None` if there are none.
    pub async fn drop_oversized_files(
        &self,
        message: &str,
        blob_ids: &[&str],
        saved_commits: &[&Commit],
    ) -> RepoResult<Option<(String, Vec<OversizedFile>)>> {
        if blob_ids.is_empty() {
            return Ok(None);
        }
        let saved_commit_ids = join_commit_ids(saved_commits);
        let listing = self.runner.run_to_string(LIST_BLOB_PATHS, &[&blob_ids.join("\n"), &saved_commit_ids]).await?;
        let mut new_paths: BTreeMap<_, _> = listing.lines().filter_map(|line| line.split_once(' ')).collect();
        // An oversized file that the base or a user committed may be edited, moved or copied.
        for commit in saved_commits {
            for saved in self.list_oversized_blobs(commit.as_str()).await? {
                new_paths.retain(|id, path| *id != saved.id && *path != String::from_utf8_lossy(&saved.path));
            }
        }
        if new_paths.is_empty() {
            return Ok(None);
        }

        let mut head_blobs = self.list_oversized_blobs("HEAD").await?;
        head_blobs.retain(|blob| new_paths.contains_key(blob.id.as_str()));
        let head_paths: Vec<u8> = head_blobs.iter().flat_map(|blob| blob.path.iter().chain(b"\0")).copied().collect();
        let arguments = [message, &Vec::from_iter(new_paths.keys().copied()).join("\n"), &saved_commit_ids];
        let mut tip = Vec::new();
        self.runner
            .run_with_streams(DROP_OVERSIZED_FILES, &arguments, head_paths.as_slice(), &mut tip, MAX_TIP_BYTES)
            .await?;

        let mut paths: BTreeMap<_, _> = new_paths.values().map(|path| (path.to_string(), false)).collect();
        paths.extend(head_blobs.iter().map(|blob| (String::from_utf8_lossy(&blob.path).into_owned(), true)));
        let files = paths.into_iter().map(|(path, is_in_working_tree)| OversizedFile { path, is_in_working_tree });
        Ok(Some((String::from_utf8_lossy(&tip).into_owned(), files.collect())))
    }

    async fn list_oversized_blobs(&self, revision: &str) -> RepoResult<Vec<Blob>> {
        let listing = run_script_to_temp_file(&self.runner, LIST_TREE, &[revision]).await?;
        let entries = BufReader::new(listing).split(b'\0');
        let blobs = entries.filter_map(|entry| entry.map(|entry| parse_oversized_blob(&entry)).transpose());
        blobs.collect::<Result<_, _>>().map_err(build_temp_file_error)
    }
}

/// Parses `MODE TYPE ID SIZE<tab>PATH`. Returns `None` if the size is within the limit.
fn parse_oversized_blob(entry: &[u8]) -> Option<Blob> {
    let tab_index = entry.iter().position(|byte| *byte == b'\t')?;
    let mut fields = str::from_utf8(&entry[..tab_index]).ok()?.split_whitespace().skip(2);
    let (id, size) = (fields.next()?, fields.next()?.parse::<u64>().ok()?);
    (size > MAX_COMMITTED_FILE_BYTES).then(|| Blob { id: id.to_owned(), path: entry[tab_index + 1..].to_vec() })
}
