//! Reads and writes single files in a session's working directory.

use std::path::{Path, PathBuf};

use super::{
    copied_files,
    script_runner::{Script, ScriptRunner},
};
use crate::{
    domain::{File, MAX_ATTACHMENT_BYTES, Project},
    ports::{RepoError, RepoResult},
};

const MAX_FILE_BYTES: usize = MAX_ATTACHMENT_BYTES as usize;
/// git ignores all of this directory, so it must differ from `.threadcrew`, where a project may keep its agent files.
pub const ATTACHMENTS_DIRECTORY: &str = ".threadcrew-attachments";
const READ_FILE: Script = Script { purpose: "read the file", source: include_str!("scripts/read_file.sh") };
const WRITE_ATTACHMENT: Script = Script {
    purpose: "save the attachment",
    source: r#"enter_directory; mkdir -p "$1"; echo '*' >"$1/.gitignore"; rm -f "$1/$2"; cat >"$1/$2""#,
};

pub async fn read_file(project: &Project, runner: &ScriptRunner<'_>, path: &Path) -> RepoResult<File> {
    let mut content =
        runner.run_script(READ_FILE, &[&path.to_string_lossy(), &(MAX_FILE_BYTES + 1).to_string()]).await?;
    let path_end = content
        .iter()
        .position(|byte| *byte == 0)
        .ok_or_else(|| RepoError::new("cannot read the file: no path in the output"))?;
    let real_path = String::from_utf8_lossy(&content[..path_end]).into_owned();
    content.drain(..=path_end);

    // Compares in lower case, because some file systems are case-insensitive.
    let lowercase_path = PathBuf::from(real_path.to_lowercase());
    let is_copied = copied_files::list_paths(project)
        .iter()
        .any(|copied_path| lowercase_path.starts_with(copied_path.to_lowercase()));
    if is_copied || lowercase_path.iter().any(|component| component == ".git") {
        return Err(RepoError::new("files from `copy` and `.git` may contain secrets and are never shared"));
    }
    if content.len() > MAX_FILE_BYTES {
        let limit_mib = MAX_FILE_BYTES >> 20;
        return Err(RepoError::new(format!("the file is over {limit_mib} MiB; share part of it, or compress it")));
    }
    Ok(File { name: real_path.rsplit('/').next().unwrap_or_default().to_owned(), content })
}

pub async fn write_attachment(runner: &ScriptRunner<'_>, file: File) -> RepoResult<PathBuf> {
    let sanitize =
        |character: char| if character.is_alphanumeric() || "-_.".contains(character) { character } else { '_' };
    let name: String = file.name.chars().map(sanitize).collect();
    // Truncates a long name at the start, to keep its extension.
    let name = format!("file-{}", &name[name.ceil_char_boundary(name.len().saturating_sub(200))..]);
    runner.run_with_input(WRITE_ATTACHMENT, &[ATTACHMENTS_DIRECTORY, &name], file.content.as_slice()).await?;
    Ok(runner.directory.join(ATTACHMENTS_DIRECTORY).join(name))
}
