//! The result and output of a project's commands.

use crate::domain::{
    BranchName, CommandRun, RichText, format_duration, make_code_block, make_plain_span, quote_user_input,
    truncate_text,
};
use crate::text;

pub fn format_check_result(run: &CommandRun) -> RichText {
    let outcome = if run.passed { "Check passed: " } else { "Check failed: " };
    text![outcome, make_plain_span(&run.command), format!(", {}. ", format_duration(run.seconds))]
}

/// Formats the output of the failed `run`, followed by that of `baseline`, which is the failed run on `base`.
pub fn format_check_outputs(run: &CommandRun, baseline: Option<&CommandRun>, base: Option<&BranchName>) -> RichText {
    let format_output = |run: &CommandRun| make_code_block("", format_output_tail(&run.output));
    let baseline_text = baseline
        .map(|baseline| text![format!("The check also fails on {}:", format_base_name(base)), format_output(baseline)]);
    text![format_output(run), baseline_text]
}

/// Quotes `base`, which is `None` for a task that was assigned in format 1.
pub fn format_base_name(base: Option<&BranchName>) -> String {
    base.map_or("the base branch".to_owned(), |base| quote_user_input(base.as_str()))
}

/// Returns the last 12 lines of `output`, each truncated to 100 characters, for display in a chat.
pub fn format_output_tail(output: &str) -> String {
    let mut lines: Vec<_> = output.trim_end().lines().rev().take(12).map(|line| truncate_text(line, 100)).collect();
    lines.reverse();
    if lines.is_empty() { "(no output)".to_owned() } else { lines.join("\n") }
}
