//! A single result line in the output of `init` or `doctor`.

use dialoguer::console::style;

use super::output::{print_text, sanitize_for_terminal};
use crate::secrets::Redactor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Success,
    Info,
    /// threadcrew can run, but with reduced functionality or safety.
    Warning,
    Error,
}

/// The `text` of a warning or error states the cause and the fix.
#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    text: String,
}

impl Severity {
    pub fn with_message(self, text: impl ToString) -> Finding {
        Finding { severity: self, text: text.to_string() }
    }
}

impl Finding {
    pub fn from_result(result: Result<impl ToString, impl ToString>) -> Finding {
        result
            .map_or_else(|error| Severity::Error.with_message(error), |message| Severity::Success.with_message(message))
    }

    pub fn print_line(&self, redactor: &Redactor) -> anyhow::Result<()> {
        let symbol = match self.severity {
            Severity::Success => style("✓").green(),
            Severity::Info => style("·").dim(),
            Severity::Warning => style("!").yellow().bold(),
            Severity::Error => style("✗").red().bold(),
        };
        let mut text = self.text.clone();
        redactor.redact_text(&mut text);
        print_text(&format!("  {symbol} {}\n", sanitize_for_terminal(text.trim_end()).replace('\n', "\n    ")))
    }
}

pub fn print_heading(title: &str) -> anyhow::Result<()> {
    print_text(&format!("\n{}\n", style(sanitize_for_terminal(title)).bold()))
}
