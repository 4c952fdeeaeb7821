//! Upgrades the database to the current stored format. `docs/architecture.md` has the policy.
//!
//! A format is a SQL migration plus edits to the JSON documents. The migration's version is recorded in
//! `_sqlx_migrations`, so an older binary finds an unknown version and refuses the database.

mod documents;
mod edit;
mod format_2;
#[cfg(test)]
mod schema_tests;

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use sqlx::{
    Connection, SqliteConnection,
    migrate::{MigrateError, Migrator},
    sqlite::SqliteConnectOptions,
};
use tracing::info;

use self::{documents::Rows, edit::Edit};
use super::{Result, Store, StoreError};

static MIGRATIONS: Migrator = sqlx::migrate!();

struct Format {
    number: u32,
    /// The version of the last file in `migrations/` that belongs to this format.
    last_migration: i64,
    /// Converts the previous format's documents. Runs after the migrations.
    edits: &'static [(Rows, &'static [Edit])],
}

/// Oldest first. Released entries never change.
const FORMATS: &[Format] = &[
    Format { number: 1, last_migration: 2, edits: &[] },
    Format { number: 2, last_migration: 3, edits: format_2::EDITS },
];

const CURRENT_FORMAT: &Format = &FORMATS[FORMATS.len() - 1];

/// Returns the formats that the database has been upgraded through, which is none for a new database, and the remaining
/// ones. Fails if the database has a newer format.
async fn split_formats(
    connection: &mut SqliteConnection,
    state_dir: &Path,
) -> Result<(&'static [Format], &'static [Format])> {
    let has_table = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations')");
    let last_migration: Option<i64> = match has_table.fetch_one(&mut *connection).await? {
        true => sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(connection).await?,
        false => None,
    };
    if last_migration > Some(CURRENT_FORMAT.last_migration) {
        return Err(StoreError::NewerFormat(state_dir.join(Store::FILE_NAME)));
    }
    Ok(FORMATS.split_at(FORMATS.partition_point(|format| Some(format.last_migration) <= last_migration)))
}

/// Verifies every document without modifying the database, and returns whether it needs an upgrade. An upgrade is tried
/// on a temporary copy.
pub(super) async fn verify_database(connection: &mut SqliteConnection, state_dir: &Path) -> Result<bool> {
    let (_, pending_formats) = split_formats(connection, state_dir).await?;
    if pending_formats.is_empty() {
        return documents::verify_documents(connection).await.map(|()| false);
    }
    let directory = tempfile::tempdir_in(state_dir);
    let directory = directory.map_err(|error| StoreError::StateDirectory(state_dir.to_owned(), error))?;
    let copy_path = directory.path().join(Store::FILE_NAME);
    Store::create_backup(state_dir, &copy_path).await?;
    let mut copy = SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(copy_path)).await?;
    apply_formats(&mut copy, pending_formats).await.map(|()| true)
}

/// Creates the schema in a new database, or backs up and upgrades an older one. A failure or a crash at any point leaves
/// the database in its old format.
pub(super) async fn upgrade_database(connection: &mut SqliteConnection, state_dir: &Path) -> Result<()> {
    let (applied_formats, pending_formats) = split_formats(connection, state_dir).await?;
    if pending_formats.is_empty() {
        return Ok(());
    }
    if let Some(old_format) = applied_formats.last() {
        let (old_number, new_number) = (old_format.number, CURRENT_FORMAT.number);
        let backup_path = state_dir.join(format!("threadcrew-format-{old_number}.db"));
        info!("upgrading the database from format {old_number} to {new_number}; backup: {}", backup_path.display());
        write_backup(state_dir, &backup_path).await?;
    }
    apply_formats(connection, pending_formats).await
}

async fn apply_formats(connection: &mut SqliteConnection, formats: &[Format]) -> Result<()> {
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    for format in formats {
        let migration_result = MIGRATIONS.run_to(format.last_migration, &mut *transaction).await;
        migration_result.map_err(|error| match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => StoreError::Corrupt(other.to_string()),
        })?;
        for (rows, edits) in format.edits {
            documents::rewrite_documents(&mut transaction, rows, edits).await?;
        }
    }
    documents::verify_documents(&mut transaction).await?;
    transaction.commit().await?;
    // The write-ahead log now contains a copy of every page, and would otherwise keep that size.
    sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(connection).await?;
    Ok(())
}

/// Overwrites `backup_path`. This needs no atomic replacement: the database is unchanged until the backup is complete,
/// so the next start repeats an interrupted backup.
async fn write_backup(state_dir: &Path, backup_path: &Path) -> Result<()> {
    let to_store_error = |error| StoreError::StateDirectory(state_dir.to_owned(), error);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(backup_path);
    let file = file.map_err(to_store_error)?;
    Store::create_backup(state_dir, backup_path).await?;
    file.sync_all().and_then(|()| File::open(state_dir)?.sync_all()).map_err(to_store_error)
}
