//! Assigns the demo's tasks sequentially, prints the resulting messages, and forwards user input to the board.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use tokio::sync::{broadcast, mpsc};

use super::{
    script,
    terminal::{TerminalView, print_section},
};
use crate::{
    chat::board::{Board, MessageChange, MessageDraft},
    domain::Reply,
    store::BoardId,
};

/// Reached only if a task is stuck.
const SCENARIO_TIMEOUT: Duration = Duration::from_mins(2);
const SCENARIO_DELAY: Duration = Duration::from_millis(1500);

struct Scenario {
    title: &'static str,
    description: &'static str,
    task: &'static str,
    /// Substrings that must appear in the task's thread.
    expected_messages: &'static [&'static str],
    /// The expected prefix of the task's summary line in #general.
    summary_prefix: &'static str,
}

const SCENARIOS: [Scenario; 3] = [
    Scenario {
        title: "1. A task earns its ✅",
        description: "It gets a thread, a clone and a branch. The project's check has to pass on the commit that qa approves.",
        task: script::CENTS_TASK,
        expected_messages: &["Check passed", "LGTM"],
        summary_prefix: "✅",
    },
    Scenario {
        title: "2. A review asks for changes",
        description: "The work goes back to the builder, and is checked and reviewed again.",
        task: script::SPLIT_TASK,
        expected_messages: &["qa asks for changes", "LGTM"],
        summary_prefix: "✅",
    },
    Scenario {
        title: "3. Two agents disagree",
        description: "After three exchanges without a person, the thread stops, sums up and asks.",
        task: script::CURRENCIES_TASK,
        expected_messages: &["We've reached 3 agent exchanges"],
        summary_prefix: "⏸️",
    },
];

const INPUT_HELP: &str = "\
  some words     answer the thread that waits for you, or else talk to the lead
  1              press a button
  T1 some words  write in that task's thread
  /diff T2       run a command; /help lists them
  /quit          leave, as Ctrl-C does";

pub struct Walkthrough {
    board: Arc<Board>,
    changes: broadcast::Receiver<MessageChange>,
    terminal: TerminalView,
    /// Lines from standard input. `None` in non-interactive mode.
    input_lines: Option<mpsc::Receiver<String>>,
}

enum WalkthroughEvent {
    /// The thread and the text of a new message.
    MessagePosted(Option<BoardId>, String),
    Other,
    Quit,
}

impl Walkthrough {
    pub fn new(board: Arc<Board>, input_lines: Option<mpsc::Receiver<String>>) -> Self {
        Walkthrough { changes: board.subscribe_to_changes(), board, terminal: TerminalView::default(), input_lines }
    }

    /// Runs all `SCENARIOS`. In interactive mode, an unexpected outcome is not an error, because the user may redirect
    /// a task, and the function returns only when the user quits.
    pub async fn run_scenarios(mut self) -> anyhow::Result<()> {
        let (link, is_interactive) = (self.board.address().format_login_url(), self.input_lines.is_some());
        let description = "The agents here are scripted, and no model is called. All else is real: the rules, the database, \
                     ACP, git and the check. It runs on a sample repository in a temporary directory.";
        print_section("threadcrew demo", &format!("{description}\n\nWatch and join in on the board:\n{link}"))?;
        for scenario in &SCENARIOS {
            if is_interactive {
                tokio::time::sleep(SCENARIO_DELAY).await;
            }
            print_section(scenario.title, scenario.description)?;
            match tokio::time::timeout(SCENARIO_TIMEOUT, self.run_scenario(scenario)).await {
                Ok(Ok(None)) => return Ok(()),
                Ok(Ok(Some(is_expected))) => {
                    ensure!(is_expected || is_interactive, "\"{}\" did not end as expected", scenario.task)
                }
                Ok(Err(error)) => return Err(error),
                Err(_) => ensure!(is_interactive, "\"{}\" timed out", scenario.task),
            }
        }
        if !is_interactive {
            return print_section("All three tasks ended as expected", super::NEXT_STEPS);
        }
        print_section("Your turn", &format!("Type here, or use the board:\n{link}\n\n  {INPUT_HELP}"))?;
        while !matches!(self.wait_for_event().await?, WalkthroughEvent::Quit) {}
        Ok(())
    }

    /// Returns whether the task had the expected outcome, or `None` if the user quit.
    async fn run_scenario(&mut self, scenario: &Scenario) -> anyhow::Result<Option<bool>> {
        self.terminal.print_message(None, "you", &format!("/assign {}", scenario.task))?;
        let reply = self.board.execute_command(None, &format!("assign {}", scenario.task)).await;
        let task =
            reply.data["task"].as_str().with_context(|| format!("assign was rejected: {}", format_reply(&reply)))?;
        let (mut pending_messages, mut has_summary) = (scenario.expected_messages.to_vec(), false);
        while !(has_summary && pending_messages.is_empty()) {
            match self.wait_for_event().await? {
                WalkthroughEvent::Quit => return Ok(None),
                WalkthroughEvent::MessagePosted(None, text) if text.split(' ').nth(1) == Some(task) => {
                    if !text.starts_with(scenario.summary_prefix) {
                        return Ok(Some(false));
                    }
                    has_summary = true;
                }
                WalkthroughEvent::MessagePosted(thread @ Some(_), text)
                    if thread == self.terminal.find_task_thread(task) =>
                {
                    pending_messages.retain(|expected| !text.contains(expected));
                }
                WalkthroughEvent::MessagePosted(..) | WalkthroughEvent::Other => {}
            }
        }
        Ok(Some(true))
    }

    async fn wait_for_event(&mut self) -> anyhow::Result<WalkthroughEvent> {
        let next_line = async {
            match &mut self.input_lines {
                Some(lines) => lines.recv().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            change = self.changes.recv() => match change {
                Ok(MessageChange::Posted(message)) => return Ok(WalkthroughEvent::MessagePosted(message.thread, self.terminal.print_board_message(&message)?)),
                Ok(MessageChange::Edited(message)) => self.terminal.handle_edit(&message),
                // Lagging is harmless: missed messages are still visible on the board.
                Ok(MessageChange::Deleted(_)) | Err(_) => {}
            },
            line = next_line => match line.as_deref().map(str::trim) {
                None | Some("/quit" | "/exit" | "quit" | "exit" | "q") => return Ok(WalkthroughEvent::Quit),
                Some("") => {}
                Some(line) => self.handle_input_line(line).await?,
            },
        }
        Ok(WalkthroughEvent::Other)
    }

    async fn handle_input_line(&mut self, line: &str) -> anyhow::Result<()> {
        let (first_token, rest) = line.split_once(' ').unwrap_or((line, ""));
        let named_thread =
            self.terminal.find_task_thread(first_token.trim_end_matches(':')).filter(|_| !rest.is_empty());
        let (pending_thread, buttons) =
            self.terminal.pending_request.clone().map_or((None, Vec::new()), |(_, thread, buttons)| (thread, buttons));
        let (thread, text) = named_thread.map_or((pending_thread, line), |thread| (Some(thread), rest.trim()));
        let button = line.parse::<usize>().ok().and_then(|number| buttons.get(number.checked_sub(1)?));

        let reply = if let Some(button) = button {
            self.board.click_button(button.id).await
        } else if let Some(command) = text.strip_prefix(['/', '!']) {
            self.board.execute_command(thread, command).await
        } else {
            match self
                .board
                .post_user_message(MessageDraft { thread, text: text.to_owned(), ..MessageDraft::default() })
                .await
            {
                Ok(_) => return Ok(()),
                Err(error) => Reply::from_error(error.to_string()),
            }
        };
        self.terminal.print_message(thread, "threadcrew", &format_reply(&reply))
    }
}

fn format_reply(reply: &Reply) -> String {
    reply.message.text.to_plain(|_| "its thread".to_owned())
}
