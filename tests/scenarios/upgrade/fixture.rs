//! Restores a state from `format_1/`, together with the fakes that it refers to.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::read_file;
use crate::support::{
    discord::FakeDiscord,
    github::{Issue, PullRequest},
    slack::FakeSlack,
    *,
};

/// The configuration with which the state was written.
const CONFIGURATION: &str = "
    github.poll_seconds = 0.05
    projects.web.max_tasks = 8
    schedules = [{ cron = '0 9 29 2 *', timezone = 'Europe/London', digest = true }]";

/// Makes the tests independent of the date: usage and the completed task stay recent, and no schedule becomes due.
const ADJUST_DATES: &str = "
    UPDATE turns SET at = unixepoch() * 1000, day = date();
    UPDATE threads SET ended_at = unixepoch() * 1000 WHERE ended_at IS NOT NULL;
    UPDATE notes SET data = replace(data, '\"2028-02-2', '\"2996-02-2') WHERE name = 'crew';";

pub enum ChatPlatform {
    Discord,
    Slack,
}

/// The contents of `fakes.json`.
pub struct Fixture(Value);

impl Fixture {
    /// Returns a setup that has not been started.
    pub async fn restore(platform: ChatPlatform) -> (Setup, Fixture) {
        let load_fixture =
            |name: &str| Fixture(serde_json::from_str(&read_file(&format!("format_1/{name}/fakes.json"))).unwrap());
        let (chat, fixture): (FakePlatform, _) = match platform {
            ChatPlatform::Discord => {
                let (discord, fixture) = (FakeDiscord::start().await, load_fixture("discord"));
                discord.restore_snapshot(fixture.get_value("/chat"));
                (Arc::new(discord), fixture)
            }
            ChatPlatform::Slack => {
                let (slack, fixture) = (FakeSlack::start().await, load_fixture("slack"));
                slack.restore_snapshot(fixture.get_value("/chat"));
                (Arc::new(slack), fixture)
            }
        };
        let setup = Setup::new(chat).await.with_github_token().with_config(CONFIGURATION);
        setup.agents.restore_sessions(fixture.get_value("/sessions"));
        fixture.restore_pull_request(&setup);

        let root = setup.resolve_path("");
        let read_relocated = |file_name: &str| {
            let content = read_file(&format!("format_1/{}/{file_name}", setup.chat.get_name()));
            content.replace("{{root}}", root.to_str().unwrap().trim_end_matches('/'))
        };
        restore_files(&root, &read_relocated("files.json"));
        let script = read_relocated("database.sql") + ADJUST_DATES;
        create_database(&setup.resolve_path("state"), script).await.close().await.unwrap();
        (setup, fixture)
    }

    /// `name` is a key of `threads` in `fakes.json`.
    pub fn get_thread(&self, name: &str) -> ChatAddress {
        let (channel, root): (String, String) = self.get_value(&format!("/threads/{name}"));
        ChatAddress::from_channel(&channel).with_thread(&root)
    }

    pub fn get_value<T: DeserializeOwned>(&self, pointer: &str) -> T {
        T::deserialize(self.0.pointer(pointer).unwrap_or_else(|| panic!("fakes.json has no {pointer}"))).unwrap()
    }

    fn restore_pull_request(&self, setup: &Setup) {
        let get_field = |name: &str| self.get_value::<String>(&format!("/pull_request/{name}"));
        let reviews: Vec<Value> = self.get_value("/pull_request/reviews");
        let last_id = reviews.iter().filter_map(|review| review["id"].as_u64()).max().unwrap();
        let pull = Some(PullRequest { reviews, ..PullRequest::new(&get_field("head"), &get_field("base")) });
        let issue = Issue { pull, ..Issue::new(&get_field("title"), &get_field("body")) };
        setup.github.state.update_state(|state| {
            state.issues.insert(self.get_value("/pull_request/number"), issue);
            // A new review must not reuse the id of a restored one.
            while state.allocate_id() < last_id {}
        });
    }
}

/// Runs the SQL `script` in a new database in `state_directory`.
pub async fn create_database(state_directory: &Path, script: String) -> SqliteConnection {
    let options = SqliteConnectOptions::new().filename(state_directory.join("threadcrew.db")).create_if_missing(true);
    let mut database = options.connect().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut database).await.unwrap();
    database
}

/// Replaces the repositories in `root` with the files in `manifest`, and adds the state directory.
fn restore_files(root: &Path, manifest: &str) {
    for repository in ["web", "remote.git"] {
        std::fs::remove_dir_all(root.join(repository)).unwrap();
    }
    for (relative_path, content) in serde_json::from_str::<BTreeMap<String, Value>>(manifest).unwrap() {
        let path = root.join(relative_path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content {
            Value::Null => std::fs::create_dir(path),
            Value::String(text) => std::fs::write(path, text),
            binary => std::fs::write(path, BASE64_STANDARD.decode(binary["base64"].as_str().unwrap()).unwrap()),
        }
        .unwrap();
    }
}
