//! Every stored variant and field of format 1 is read back with its value.

use serde::Serialize;
use sqlx::Connection;
use tempfile::TempDir;
use threadcrew::{
    domain::{Commit, FeedbackKey, Seq, Thread, ThreadId, ThreadSelector},
    store::{BoardId, BoardMessageStore, Store},
};

use super::{fixture::create_database, read_file};

const DELETE_ROWS: &str =
    "DELETE FROM threads; DELETE FROM entries; DELETE FROM effects; DELETE FROM board_messages; DELETE FROM notes;";

fn read_documents(name: &str) -> Vec<String> {
    read_file(&format!("format_1/documents/{name}.jsonl")).lines().map(str::to_owned).collect()
}

/// Opens a format 1 database that contains only `documents`. In `insert`, `?1` is an id from 1 and `?2` the document.
async fn open_store(insert: &'static str, documents: &[String]) -> (Store, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let mut database =
        create_database(directory.path(), read_file("format_1/discord/database.sql") + DELETE_ROWS).await;
    for (id, document) in (1_i64..).zip(documents) {
        sqlx::query(insert).bind(id).bind(document).execute(&mut database).await.unwrap();
    }
    database.close().await.unwrap();
    (Store::open(directory.path()).await.unwrap(), directory)
}

/// Returns the scalars in `json`, in order, with unit variant names replaced by `_`. In the corpus, those are the only
/// strings of just letters and underscores.
fn list_values(json: &str) -> Vec<&str> {
    let is_name = |text: &str| text.chars().all(|character| character.is_ascii_alphabetic() || character == '_');
    let segments = Vec::from_iter(json.split('"'));
    let mut values = Vec::new();
    for (index, text) in segments.iter().copied().enumerate() {
        if index % 2 == 0 {
            values.extend(text.split(['{', '}', '[', ']', ',', ':']).filter(|literal| !literal.is_empty()));
        } else if !segments[index + 1].starts_with(':') || !is_name(text) {
            values.push(if !text.is_empty() && is_name(text) { "_" } else { text });
        }
    }
    values
}

/// Asserts that each loaded document has every stored value, in the same order. An upgrade may add values.
#[track_caller]
fn assert_values_preserved(documents: &[String], loaded: &[impl Serialize]) {
    assert_eq!(loaded.len(), documents.len());
    for (document, value) in documents.iter().zip(loaded) {
        let actual = serde_json::to_string(value).unwrap();
        let mut actual_values = list_values(&actual).into_iter();
        for expected in list_values(document) {
            let is_present = actual_values.any(|value| value == expected);
            assert!(is_present, "`{expected}` is missing\nstored: {document}\nloaded: {actual}");
        }
    }
}

async fn load_threads(documents: &[String]) -> Vec<Thread> {
    let insert = "INSERT INTO threads (id, workspace, project, running, watched, active_at, data)
                  VALUES (?1, ?2 ->> 'workspace', ?2 ->> 'project', ?2 ->> 'running' IS NOT NULL, 0, 0, ?2)";
    let (store, _directory) = open_store(insert, documents).await;
    let mut threads = Vec::new();
    for id in (1..).take(documents.len()) {
        threads.push(store.find_thread(&ThreadSelector::Thread(ThreadId(id))).await.unwrap().unwrap());
    }
    threads
}

#[tokio::test]
async fn threads_keep_their_values() {
    let documents = read_documents("threads");
    // The corpus has a placeholder for each feedback key, so it becomes the commit of a well-formed key.
    let add_key_prefix =
        |document: &String| document.replace(r#""feedback_seen":[""#, r#""feedback_seen":["conflict "#);
    assert_values_preserved(&documents, &load_threads(&Vec::from_iter(documents.iter().map(add_key_prefix))).await);
}

#[tokio::test]
async fn feedback_keys_are_parsed() {
    let keys = r#"["check test (linux, 1.0) abc1","check  abc2","conflict abc3","reviews 4000000001","comments 5"]"#;
    let threads = load_threads(&[read_documents("threads")[0].replace(r#"["s158"]"#, keys)]).await;
    let expected_keys = [
        FeedbackKey::FailedCheck { name: "test (linux, 1.0)".to_owned(), commit: Commit::new("abc1") },
        FeedbackKey::FailedCheck { name: String::new(), commit: Commit::new("abc2") },
        FeedbackKey::Conflict { commit: Commit::new("abc3") },
        FeedbackKey::Review { id: 4_000_000_001 },
        FeedbackKey::ReviewComment { id: 5 },
    ];
    assert_eq!(threads[0].task.as_ref().unwrap().pull_request.as_ref().unwrap().handled_feedback_keys, expected_keys);
}

#[tokio::test]
async fn transcript_entries_keep_their_values() {
    let documents = read_documents("entries");
    let insert = "INSERT INTO entries (thread, seq, pinned, at, data) VALUES (1, ?1, ?2 ->> 'pinned', 0, ?2)";
    let (store, _directory) = open_store(insert, &documents).await;
    let rows = store.load_transcript(ThreadId(1), Seq(0), Seq(100), 100).await.unwrap();
    assert_values_preserved(&documents, &Vec::from_iter(rows.into_iter().map(|(_, entry)| entry)));
}

#[tokio::test]
async fn effects_keep_their_values() {
    let documents = read_documents("effects");
    let insert = "INSERT INTO effects (id, key, at, data) VALUES (?1, 'key' || ?1, 0, ?2)";
    let (store, _directory) = open_store(insert, &documents).await;
    let rows = store.list_pending_effects().await.unwrap();
    assert_values_preserved(&documents, &Vec::from_iter(rows.into_iter().map(|row| row.effect)));
}

#[tokio::test]
async fn board_messages_keep_their_values() {
    let documents = read_documents("board_messages");
    let insert = "INSERT INTO board_messages (id, key, unheard, at, data) VALUES (?1, 'key' || ?1, 0, 0, ?2)";
    let (store, _directory) = open_store(insert, &documents).await;
    let rows = BoardMessageStore::new(&store).list_messages(None, BoardId(i64::MAX), 100).await.unwrap();
    assert_values_preserved(&documents, &Vec::from_iter(rows.into_iter().map(|row| row.content)));
}

#[tokio::test]
async fn global_state_keeps_its_values() {
    for documents in read_documents("crew").chunks(1) {
        let (store, _directory) = open_store("INSERT INTO notes (name, data) VALUES ('crew', ?2)", documents).await;
        assert_values_preserved(documents, &[store.load_global_state().await.unwrap()]);
    }
}
