//! The scenario test harness: a running threadcrew process, with user actions, agent actions and assertions.

use std::{
    collections::HashSet,
    ops::{Deref, DerefMut},
    sync::Mutex,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::json;

use super::{
    FakePlatform,
    agent::Turn,
    binary::ThreadcrewProcess,
    observable::WAIT_TIMEOUT,
    platform::{ChatAddress, SentMessage, UserMessage},
    setup::Setup,
};

pub const ORCHESTRATOR: &str = "threadcrew";

pub fn get_general_channel() -> ChatAddress {
    ChatAddress::from_channel("general")
}

pub struct TestHarness {
    pub process: ThreadcrewProcess,
    setup: Setup,
    /// Ids of the sent messages that an `expect_*` call has already matched.
    matched_message_ids: Mutex<HashSet<String>>,
    /// Ids of the user messages sent since the last `wait_until_idle`.
    pending_message_ids: Mutex<Vec<String>>,
}

impl Deref for TestHarness {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl DerefMut for TestHarness {
    fn deref_mut(&mut self) -> &mut Setup {
        &mut self.setup
    }
}

/// Process lifecycle.
impl TestHarness {
    /// Starts the service on Discord, with `toml` merged into the configuration.
    pub async fn start_with_config(toml: &str) -> TestHarness {
        Setup::for_discord().await.with_config(toml).start_harness().await
    }

    pub async fn start(chat: FakePlatform) -> TestHarness {
        Setup::new(chat).await.start_harness().await
    }

    pub(super) async fn launch(setup: Setup) -> TestHarness {
        let process = ThreadcrewProcess::start(&mut setup.build_command(&[]));
        let harness = TestHarness {
            process,
            setup,
            matched_message_ids: Mutex::default(),
            pending_message_ids: Mutex::default(),
        };
        harness.wait_until_connected().await;
        harness
    }

    async fn wait_until_connected(&self) {
        self.chat.get_record().wait_until("threadcrew to connect", |record| record.connected.then_some(())).await;
        self.process.wait_for_log("connected").await;
    }

    /// Stops the process with SIGKILL.
    pub async fn kill_process(&mut self) {
        self.stop_with_signal(Signal::KILL).await;
    }

    pub async fn stop_with_signal(&mut self, signal: Signal) -> (std::process::ExitStatus, String) {
        let status_and_log = self.process.stop_with_signal(signal).await;
        self.chat.get_record().wait_until("the connection to close", |record| (!record.connected).then_some(())).await;
        status_and_log
    }

    pub async fn start_process(&mut self) {
        self.process = ThreadcrewProcess::start(&mut self.setup.build_command(&[]));
        self.wait_until_connected().await;
    }

    /// Waits until all threads are idle, then restarts the process as if seven days had passed.
    pub async fn restart_after_idle_week(&mut self) {
        self.wait_until_idle(0).await;
        self.kill_process().await;
        let backdate_query = "UPDATE threads SET due_at = due_at - 7 * 86400000,
                              data = json_set(data, '$.active_at', strftime('%FT%TZ', 'now', '-7 days'))";
        sqlx::query(backdate_query).execute(&mut self.open_database().await).await.unwrap();
        self.start_process().await;
    }

    pub async fn restart(&mut self) {
        self.kill_process().await;
        self.start_process().await;
    }
}

/// User actions.
impl TestHarness {
    pub fn send_message(&self, user_name: &str, address: &ChatAddress, text: &str) -> String {
        self.send_user_message(user_name, address, UserMessage { text: text.to_owned(), ..UserMessage::default() })
    }

    pub fn send_user_message(&self, user_name: &str, address: &ChatAddress, message: UserMessage) -> String {
        let id = self.chat.send_user_message(user_name, address, message);
        self.pending_message_ids.lock().unwrap().push(id.clone());
        id
    }

    /// Sends `text` as ana in #general, and returns the address of the thread rooted at that message.
    pub fn start_thread(&self, text: &str) -> ChatAddress {
        get_general_channel().with_thread(&self.send_message("ana", &get_general_channel(), text))
    }

    /// Runs a slash command as ana in #general, and returns the ephemeral reply.
    pub async fn run_slash_command(&self, command: &str, arguments: &[(&str, &str)]) -> String {
        self.chat.run_slash_command("ana", &get_general_channel(), command, arguments).await
    }

    /// Runs `/assign` as ana in #general, and returns the address of the task's thread.
    pub async fn assign_task(&self, task: &str) -> ChatAddress {
        let reply = self.run_slash_command("assign", &[("task", task)]).await;
        let is_card = |message: &SentMessage| reply.contains(&message.address.with_thread(&message.id).format_link());
        let card = self.expect_message_matching(&format!("the card for `{reply}`"), is_card).await;
        card.address.with_thread(&card.id)
    }

    pub async fn click_button(&self, user_name: &str, message: &SentMessage, label: &str) -> String {
        self.chat.click_button(user_name, &message.id, label).await
    }
}

/// Agent actions.
impl TestHarness {
    pub async fn wait_for_turn(&self, agent: &str) -> Turn {
        self.agents.wait_for_turn(agent).await
    }

    /// Ends the next turn of `agent` with the response `text`, waits until it is posted in `thread`, and returns the
    /// turn's prompt.
    pub async fn respond_as_agent(&self, thread: &ChatAddress, agent: &str, text: &str) -> String {
        let turn = self.wait_for_turn(agent).await;
        let prompt = turn.prompt.clone();
        turn.finish_with_text(text).await;
        self.expect_message(thread, agent, text).await;
        prompt
    }

    /// Answers the lead's turns with `NO_REPLY` until its prompts contain `expected_text`. Returns the concatenated
    /// prompts.
    pub async fn collect_lead_prompts_until(&self, expected_text: &str) -> String {
        let mut prompts = String::new();
        while !prompts.contains(expected_text) {
            let turn = self.wait_for_turn("lead").await;
            prompts += &turn.prompt;
            turn.finish_with_text("NO_REPLY").await;
        }
        prompts
    }

    /// Starts a conversation in which the lead has answered ana, waits until threadcrew is idle, and returns its
    /// thread.
    pub async fn start_conversation(&self) -> ChatAddress {
        let thread = self.start_thread("@crew hello");
        self.respond_as_agent(&thread, "lead", "Hello.").await;
        self.wait_until_idle(0).await;
        thread
    }

    /// Returns the builder's first turn in a task, after the acknowledgement has been posted in `thread`.
    pub async fn wait_for_builder_turn(&self, thread: &ChatAddress) -> Turn {
        let turn = self.wait_for_turn("builder").await;
        self.expect_message(thread, "builder", "On it. [inbox:").await;
        turn
    }

    /// Writes `file`, calls `inbox_complete` and ends `turn`.
    pub async fn submit_work(&self, thread: &ChatAddress, turn: Turn, file: &str) {
        let agent = turn.agent.clone();
        turn.write_file(file, "dark\n").await;
        turn.call_tool("inbox_complete", json!({ "result": format!("Wrote {file}.") })).await.unwrap();
        turn.finish_with_text(&format!("Wrote {file}.")).await;
        self.expect_message(thread, &agent, &format!("Wrote {file}.")).await;
    }

    /// Waits for the check to pass and the task to reach qa, then submits a review with `verdict` and `notes`.
    pub async fn review_as_qa(&self, thread: &ChatAddress, verdict: &str, notes: &str) {
        self.expect_notice(thread, "Over to qa. [inbox:").await;
        self.submit_review(thread, self.wait_for_turn("qa").await, verdict, notes).await;
    }

    pub async fn submit_review(&self, thread: &ChatAddress, turn: Turn, verdict: &str, notes: &str) {
        turn.call_tool("review", json!({ "verdict": verdict, "notes": notes })).await.unwrap();
        turn.finish_with_text(notes).await;
        self.expect_message(thread, "qa", notes).await;
    }

    /// Submits the builder's `turn`, approves it as qa, and returns the ✅ summary message.
    pub async fn complete_task(&self, thread: &ChatAddress, turn: Turn, file: &str) -> SentMessage {
        self.submit_work(thread, turn, file).await;
        self.review_as_qa(thread, "approve", "LGTM.").await;
        self.expect_summary(thread, "✅").await
    }
}

/// Assertions on what users see.
impl TestHarness {
    /// Waits for a message that satisfies `predicate`, is not deleted and has not been matched before, and marks it as
    /// matched.
    pub async fn expect_message_matching(
        &self,
        description: &str,
        predicate: impl Fn(&SentMessage) -> bool,
    ) -> SentMessage {
        let is_new_match = |message: &&SentMessage| {
            !message.deleted && predicate(message) && !self.matched_message_ids.lock().unwrap().contains(&message.id)
        };
        let message = self
            .chat
            .get_record()
            .wait_until(description, |record| record.messages.iter().find(is_new_match).cloned())
            .await;
        self.matched_message_ids.lock().unwrap().insert(message.id.clone());
        message
    }

    pub async fn expect_message(&self, address: &ChatAddress, author: &str, expected_text: &str) -> SentMessage {
        let is_match = |message: &SentMessage| {
            message.address == *address && message.author == author && message.text.contains(expected_text)
        };
        self.expect_message_matching(
            &format!("{author} to post `{expected_text}` in {}", address.format_link()),
            is_match,
        )
        .await
    }

    pub async fn expect_notice(&self, address: &ChatAddress, expected_text: &str) -> SentMessage {
        self.expect_message(address, ORCHESTRATOR, expected_text).await
    }

    /// Waits for a message in #general that contains `expected_text` and a link to `thread`.
    pub async fn expect_summary(&self, thread: &ChatAddress, expected_text: &str) -> SentMessage {
        let is_match = |message: &SentMessage| {
            message.address == get_general_channel()
                && message.text.contains(expected_text)
                && message.text.contains(&thread.format_link())
        };
        self.expect_message_matching(&format!("the summary `{expected_text}` for {}", thread.format_link()), is_match)
            .await
    }

    /// Waits until an edit or a deletion makes the message `id` satisfy `predicate`.
    pub async fn expect_message_update(
        &self,
        id: &str,
        description: &str,
        predicate: impl Fn(&SentMessage) -> bool,
    ) -> SentMessage {
        self.chat
            .get_record()
            .wait_until(description, |record| {
                record.messages.iter().find(|message| message.id == id && predicate(message)).cloned()
            })
            .await
    }

    pub async fn expect_card(&self, thread: &ChatAddress, expected_text: &str) {
        let card_id = thread.thread.as_ref().unwrap();
        self.expect_message_update(card_id, &format!("the card to contain `{expected_text}`"), |message| {
            message.text.contains(expected_text)
        })
        .await;
    }

    pub async fn expect_buttons_removed(&self, message: &SentMessage, outcome: &str) {
        let is_closed = |message: &SentMessage| message.buttons.is_empty() && message.text.contains(outcome);
        self.expect_message_update(&message.id, &format!("`{outcome}` to replace the buttons"), is_closed).await;
    }

    pub async fn expect_reaction(&self, message_id: &str, emoji: &str) {
        let reaction = (message_id.to_owned(), emoji.to_owned());
        self.chat.get_record().wait_until(emoji, |record| record.reactions.contains(&reaction).then_some(())).await;
    }

    /// Waits until threadcrew is idle, then asserts that there is no unmatched message, pending turn or API violation.
    pub async fn assert_no_more_messages(&self) {
        self.wait_until_idle(0).await;
        assert_eq!(self.agents.list_pending_prompts(), Vec::<String>::new(), "unexpected agent turns");
        let matched_ids = self.matched_message_ids.lock().unwrap();
        self.chat.get_record().read_state(|record| {
            let unmatched: Vec<_> = record
                .messages
                .iter()
                .filter(|message| !message.deleted && !matched_ids.contains(&message.id))
                .collect();
            assert!(unmatched.is_empty(), "unexpected messages: {unmatched:#?}\n{record:?}");
            assert_eq!(record.violations, Vec::<String>::new());
        });
    }

    /// Waits until every user message is processed, the outbox is empty, and at most `max_running_jobs` jobs are
    /// running.
    ///
    /// Idleness produces no event, so this is the only harness method that polls the database.
    pub async fn wait_until_idle(&self, max_running_jobs: u32) {
        let message_ids = json!(std::mem::take(&mut *self.pending_message_ids.lock().unwrap())).to_string();
        let sql = "SELECT (SELECT count(*) FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM received_messages WHERE message LIKE '%/' || value)),
                          (SELECT count(*) FROM effects), (SELECT count(*) FROM threads WHERE running)";
        let (mut database, started_at) = (self.open_database().await, std::time::Instant::now());
        let mut poll_interval = tokio::time::interval(Duration::from_millis(10));
        loop {
            poll_interval.tick().await;
            let (unprocessed_count, effect_count, job_count): (u32, u32, u32) =
                sqlx::query_as(sql).bind(&message_ids).fetch_one(&mut database).await.unwrap();
            if unprocessed_count + effect_count == 0
                && (job_count <= max_running_jobs
                    || (max_running_jobs == 0 && !self.agents.list_pending_prompts().is_empty()))
            {
                return;
            }
            let is_within_timeout = started_at.elapsed() < WAIT_TIMEOUT;
            self.chat
                .get_record()
                .read_state(|record| assert!(is_within_timeout, "not idle: {unprocessed_count} unprocessed messages, {effect_count} effects, {job_count} jobs\n{record:?}"));
        }
    }
}
