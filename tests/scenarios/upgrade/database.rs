//! The upgrade of the database file: its backup, its atomicity and the keys that it renames.

use std::{os::unix::fs::PermissionsExt, path::Path};

use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tempfile::TempDir;
use threadcrew::{
    domain::{ChannelId, ChatAddress, MessageId, OutboxPartition, ThreadId, ThreadSelector, WorkspaceId},
    store::{DatabaseStatus, Key, Store},
};

use super::{fixture::create_database, read_file};
use crate::support::assert_contains;

const BACKUP_FILE_NAME: &str = "threadcrew-format-1.db";

/// Returns a state directory with `platform`'s format 1 database, after running `extra_sql` on it.
async fn create_state(platform: &str, extra_sql: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let script = read_file(&format!("format_1/{platform}/database.sql")) + extra_sql;
    create_database(directory.path(), script).await.close().await.unwrap();
    directory
}

async fn connect_database(path: &Path) -> SqliteConnection {
    SqliteConnectOptions::new().filename(path).connect().await.unwrap()
}

/// Returns the schema, migrations and documents of a format 1 database.
async fn dump_format_1(path: &Path) -> Vec<String> {
    let sql = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL
               UNION ALL SELECT 'migration ' || version FROM _sqlx_migrations UNION ALL SELECT name || data FROM notes
               UNION ALL SELECT data FROM threads UNION ALL SELECT data FROM entries
               UNION ALL SELECT data FROM effects UNION ALL SELECT data FROM board_messages ORDER BY 1";
    sqlx::query_scalar(sql).fetch_all(&mut connect_database(path).await).await.unwrap()
}

#[tokio::test]
async fn upgrade_writes_a_private_backup_and_runs_once() {
    let state = create_state("discord", "").await;
    let original = dump_format_1(&state.path().join(Store::FILE_NAME)).await;
    let backup_path = state.path().join(BACKUP_FILE_NAME);
    Store::open(state.path()).await.unwrap().close().await;
    assert_eq!(dump_format_1(&backup_path).await, original);
    assert_eq!(backup_path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    std::fs::remove_file(&backup_path).unwrap();
    Store::open(state.path()).await.unwrap().close().await;
    assert!(!backup_path.exists());
}

#[tokio::test]
async fn check_reports_pending_upgrade_without_applying_it() {
    let state = create_state("discord", "").await;
    let original = dump_format_1(&state.path().join(Store::FILE_NAME)).await;
    assert_eq!(Store::check_database(state.path()).await.unwrap(), DatabaseStatus::Upgradable);
    assert_eq!(dump_format_1(&state.path().join(Store::FILE_NAME)).await, original);
    assert_eq!(state.path().read_dir().unwrap().count(), 1);

    Store::open(state.path()).await.unwrap().close().await;
    assert_eq!(Store::check_database(state.path()).await.unwrap(), DatabaseStatus::Current);
}

#[tokio::test]
async fn interrupted_backup_is_replaced() {
    let state = create_state("discord", "").await;
    let original = dump_format_1(&state.path().join(Store::FILE_NAME)).await;
    std::fs::write(state.path().join(BACKUP_FILE_NAME), "SQLite format 3\0truncated").unwrap();
    Store::open(state.path()).await.unwrap().close().await;
    assert_eq!(dump_format_1(&state.path().join(BACKUP_FILE_NAME)).await, original);
}

#[tokio::test]
async fn new_database_gets_no_backup() {
    let state = tempfile::tempdir().unwrap();
    Store::open(state.path()).await.unwrap().close().await;
    assert!(!state.path().join(BACKUP_FILE_NAME).exists());
}

#[tokio::test]
async fn invalid_document_rolls_back_the_whole_upgrade() {
    let add_field = "UPDATE board_messages SET data = json_set(data, '$.colour', 1) WHERE id = 2;";
    let state = create_state("discord", add_field).await;
    let path = state.path().join(Store::FILE_NAME);
    let original = dump_format_1(&path).await;
    let errors =
        [Store::check_database(state.path()).await.unwrap_err(), Store::open(state.path()).await.err().unwrap()];
    for error in errors {
        assert_contains(
            &error.to_string(),
            "row 2 of the database's table `board_messages` is invalid (unknown field `colour`",
        );
    }
    assert_eq!(dump_format_1(&path).await, original);
}

#[tokio::test]
async fn unknown_field_in_current_format_is_an_error() {
    let state = create_state("discord", "").await;
    let store = Store::open(state.path()).await.unwrap();
    let add_field = sqlx::query("UPDATE threads SET data = json_set(data, '$.task.colour', 1) WHERE id = 1");
    add_field.execute(&mut connect_database(&state.path().join(Store::FILE_NAME)).await).await.unwrap();
    let error = store.find_thread(&ThreadSelector::Thread(ThreadId(1))).await.unwrap_err();
    assert_contains(&error.to_string(), "unknown field `colour`");
    let error = Store::check_database(state.path()).await.unwrap_err();
    assert_contains(&error.to_string(), "row 1 of the database's table `threads`");
}

#[tokio::test]
async fn upgrade_covers_more_rows_than_one_batch() {
    let copy_entries = "WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n WHERE seq < 1000)
        INSERT INTO entries SELECT 99, n.seq, 0, 0, json_set(data, '$.text', n.seq || '') FROM n, (SELECT data FROM entries LIMIT 1);";
    let state = create_state("discord", copy_entries).await;
    Store::open(state.path()).await.unwrap().close().await;
    let sql =
        "SELECT count(*) FROM entries WHERE thread = 99 AND data ->> 'text' = seq || '' AND data -> 'author' NOT NULL";
    let mut database = connect_database(&state.path().join(Store::FILE_NAME)).await;
    assert_eq!(sqlx::query_scalar::<_, u32>(sql).fetch_one(&mut database).await.unwrap(), 1000);
}

#[tokio::test]
async fn privately_requested_task_stays_private_while_its_thread_is_created() {
    let rewind_to_creation = r#"UPDATE threads SET data = json_set(data, '$.presence', json('{"Opening": {
        "caller": null, "message": null, "awaited": false,
        "origin": {"workspace": "discord", "channel": {"id": "7", "name": "hr", "kind": "Private"}, "thread": null}
    }}')) WHERE id = 2;"#;
    let state = create_state("discord", rewind_to_creation).await;
    let store = Store::open(state.path()).await.unwrap();
    let thread = store.find_thread(&ThreadSelector::Thread(ThreadId(2))).await.unwrap().unwrap();
    assert_eq!(thread.request_channel.unwrap().name, "hr");
}

#[tokio::test]
async fn discord_values_are_found_under_their_new_keys() {
    let add_direct_channel =
        "UPDATE notes SET data = json_set(data, '$.directs[0]', '77') WHERE name = 'discord haunts';";
    let state = create_state("discord", add_direct_channel).await;
    let (store, workspace) = (Store::open(state.path()).await.unwrap(), WorkspaceId::new("discord"));

    let channels = store.get_value(&Key::backfill_channels(&workspace)).await.unwrap().unwrap();
    assert_eq!(channels.direct_channels, [ChannelId::new(77)].into());
    assert_eq!(channels.thread_parents, [301, 302].map(ChannelId::new).into());
    assert_eq!(store.get_value(&Key::id_cursor(&workspace)).await.unwrap().unwrap().as_str(), "1590844223320489985");
    assert_eq!(store.get_value(&Key::home_server(&workspace)).await.unwrap().unwrap(), "900");
    assert_eq!(store.get_value(&Key::registered_commands("901")).await.unwrap().unwrap()[0]["name"], "assign");
    assert_eq!(store.get_value(&Key::disk_usage()).await.unwrap().unwrap().total_bytes, 831_488);
    assert_eq!(store.get_value(&Key::project_paths()).await.unwrap().unwrap().len(), 1);

    let channel = ChatAddress { workspace, channel: ChannelId::new(301), thread: None };
    assert_contains(&store.get_value(&Key::routing_reason(&channel)).await.unwrap().unwrap(), "went to lead");
    let thread = channel.with_thread(&MessageId::new("1590844211744210945"));
    for (partition, expected) in
        [(OutboxPartition::Messages, "1590844212616626177"), (OutboxPartition::Updates, "1590844221168812033")]
    {
        let message_id = store.get_value(&Key::last_message(partition, "2", &thread)).await.unwrap();
        assert_eq!(message_id.unwrap().as_str(), expected);
    }
}

#[tokio::test]
async fn slack_cursor_is_found_under_its_new_key() {
    let add_workspace = r#"INSERT INTO notes VALUES ('heard in slack:acme',
        '{"first_start":"2020-01-01T00:00:00Z","heard_until":"2021-01-01T00:00:00Z","threads":{"C1/1.2":"2022-01-01T00:00:00Z"}}');"#;
    let state = create_state("slack", add_workspace).await;
    let store = Store::open(state.path()).await.unwrap();
    assert!(store.get_value(&Key::time_cursor(&WorkspaceId::new("slack"))).await.unwrap().is_some());
    let cursor = store.get_value(&Key::time_cursor(&WorkspaceId::new("slack:acme"))).await.unwrap().unwrap();
    let times = [cursor.first_start, cursor.watermark, cursor.threads["C1/1.2"]];
    assert_eq!(times.map(|time| time.format("%Y").to_string()), ["2020", "2021", "2022"]);
}
