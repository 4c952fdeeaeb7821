//! Prints the board's messages to the terminal in order.

use std::collections::HashMap;

use dialoguer::console::{Style, Term, measure_text_width, style};

use crate::{
    cli::output::{print_text, sanitize_for_terminal},
    domain::{Author, Button},
    store::{BoardId, BoardMessage},
};

const LOCATION_WIDTH: usize = 9;
const AUTHOR_WIDTH: usize = 11;
const MAX_LINE_WIDTH: usize = 110;
const MIN_TEXT_WIDTH: usize = 24;

#[derive(Default)]
pub struct TerminalView {
    /// Maps the root message of each task's thread to the task's label, such as `T1`.
    task_labels: HashMap<BoardId, String>,
    /// The id, thread and buttons of the latest message that still has buttons.
    pub pending_request: Option<(BoardId, Option<BoardId>, Vec<Button>)>,
}

impl TerminalView {
    pub fn find_task_thread(&self, task: &str) -> Option<BoardId> {
        self.task_labels.iter().find(|(_, label)| label.eq_ignore_ascii_case(task)).map(|(root, _)| *root)
    }

    /// Prints `message` and returns its plain text.
    pub fn print_board_message(&mut self, message: &BoardMessage) -> anyhow::Result<String> {
        let content = &message.content;
        let text = content.text.to_plain(|_| "its thread".to_owned());
        let card = text.split_once(": ").filter(|(label, _)| label.starts_with('T') && !label.contains(' '));
        if let (None, Author::Orchestrator, Some((label, _))) = (message.thread, &content.author, card) {
            self.task_labels.insert(message.id, label.to_owned());
        }
        let author = match &content.author {
            Author::Agent(agent) => agent.as_str(),
            Author::Orchestrator => "threadcrew",
            Author::User(_) | Author::Bot(_) => "you",
        };
        let buttons = content.buttons.iter().zip(1..).map(|(button, number)| format!("\n[{number}] {}", button.label));
        self.print_message(message.thread, author, &format!("{text}{}", buttons.collect::<String>()))?;
        if !content.buttons.is_empty() {
            self.pending_request = Some((message.id, message.thread, content.buttons.clone()));
        }
        Ok(text)
    }

    pub fn handle_edit(&mut self, message: &BoardMessage) {
        self.pending_request.take_if(|(id, ..)| *id == message.id && message.content.buttons.is_empty());
    }

    pub fn print_message(&self, thread: Option<BoardId>, author: &str, content: &str) -> anyhow::Result<()> {
        let location = match thread {
            Some(root) => format!("  │ {}", self.task_labels.get(&root).map_or("", String::as_str)),
            None => "#general".to_owned(),
        };
        let margin = if thread.is_some() { "  │" } else { "" };
        let mut output = String::new();
        for (index, line) in
            wrap_text(content, get_line_width().saturating_sub(LOCATION_WIDTH + AUTHOR_WIDTH + 2)).iter().enumerate()
        {
            let (location, name) = if index == 0 { (location.as_str(), author) } else { (margin, "") };
            let (location, name) = (style(location).dim(), select_author_style(author).apply_to(name));
            output += &format!("{location:<LOCATION_WIDTH$} {name:<AUTHOR_WIDTH$} {line}\n");
        }
        print_text(&output)
    }
}

/// Prints an explanatory section between chat messages.
pub fn print_section(title: &str, content: &str) -> anyhow::Result<()> {
    print_text(&format!("\n{}\n{}\n\n", style(title).bold(), wrap_text(content, get_line_width()).join("\n")))
}

fn get_line_width() -> usize {
    Term::stdout()
        .size_checked()
        .map_or(MAX_LINE_WIDTH, |(_, columns)| MAX_LINE_WIDTH.min(usize::from(columns).saturating_sub(1)))
}

fn select_author_style(author: &str) -> Style {
    match author {
        "you" => Style::new().bold(),
        "builder" => Style::new().cyan(),
        "qa" => Style::new().green(),
        "architect" => Style::new().magenta(),
        "lead" => Style::new().yellow(),
        _ => Style::new().blue(),
    }
}

/// Wraps `content` to `width` columns. Breaks only at spaces, so URLs are not split.
fn wrap_text(content: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in sanitize_for_terminal(content).lines().filter(|line| !line.starts_with("```")) {
        let mut line = String::new();
        for token in paragraph.split_inclusive(' ') {
            if !line.is_empty()
                && measure_text_width(&line) + measure_text_width(token.trim_end()) > width.max(MIN_TEXT_WIDTH)
            {
                lines.push(std::mem::take(&mut line).trim_end().to_owned());
            }
            line += token;
        }
        lines.push(line.trim_end().to_owned());
    }
    lines
}
