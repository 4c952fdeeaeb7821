//! `threadcrew backup`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::{config::PathOptions, store::Store};

/// Copies the database to `file` atomically, with mode 600. Fails if the destination exists.
pub async fn back_up_database(paths: &PathOptions, file: Option<PathBuf>) -> anyhow::Result<()> {
    let state_dir = paths.resolve_state_directory()?;
    let database = state_dir.join(Store::FILE_NAME);
    ensure!(database.is_file(), "there is no database at {}; run this where you run threadcrew", database.display());

    let name = chrono::Local::now().format("threadcrew-%Y%m%d-%H%M%S.db").to_string();
    // Default to `state_dir`: the working directory is usually a repository, where the backup could be committed.
    let file = std::path::absolute(file.unwrap_or_else(|| state_dir.clone()))?;
    let file = if file.is_dir() || file.extension().is_none() { file.join(name) } else { file };
    ensure!(!file.exists(), "{} exists already; choose another name", file.display());

    let describe_write_error =
        || format!("cannot write {}; choose a writable directory with enough free space", file.display());
    let directory = file.parent().unwrap_or(Path::new("/"));
    std::fs::create_dir_all(directory).with_context(describe_write_error)?;
    let temp_file = tempfile::NamedTempFile::new_in(directory).with_context(describe_write_error)?;
    Store::create_backup(&state_dir, temp_file.path()).await?;
    temp_file.as_file().sync_all().with_context(describe_write_error)?;
    temp_file.persist_noclobber(&file).with_context(describe_write_error)?;
    println!("{}", file.display());
    Ok(())
}
