//! Explains why a thread is paused.

use super::check;
use crate::domain::{
    ButtonStyle, Pause, PauseReason, RichText, Settings, Thread, format_duration, make_code_block, make_plain_span,
    truncate_line,
};
use crate::rules::{
    Context,
    policy::{budget, choices::PauseChoice},
};
use crate::text;

pub const STALE_REQUEST_REASON: &str = "this request is over a day old, so it requires confirmation";
const MAX_BUTTON_LABEL_CHARS: usize = 75;

pub fn format_pause_notice(reason: &PauseReason, thread: &Thread, cx: &Context) -> RichText {
    let mention = cx.mention_requester(thread);
    match reason {
        PauseReason::Stopped { by: user_name } => {
            text!["Stopped by ", make_plain_span(user_name), ". Write a message or press Continue to go on."]
        }
        PauseReason::ManualTakeover { by: user_name } => {
            let branch = thread.task.as_ref().map_or("", |task| &task.branch);
            text![
                make_plain_span(user_name),
                format!(
                    " has taken the branch `{branch}`. Commit to it, then switch to another branch. Continue, or a message here, hands it back."
                )
            ]
        }
        PauseReason::ExchangeLimit { summary } => text![
            format!("We've reached {} agent exchanges. Summary: ", cx.settings.limits.exchanges),
            make_plain_span(summary),
            ". ",
            mention,
            " — input needed before we proceed.",
        ],
        PauseReason::CostLimit { .. } | PauseReason::TimeLimit => {
            text![format_limit_notice(reason, thread, cx), " ", mention]
        }
        PauseReason::Fork => text![
            mention,
            " This pull request comes from a fork, so its code has been read but not run. ",
            "Continue runs its setup and check on this machine, then has it reviewed again.",
        ],
        PauseReason::Error { message, output } => {
            let output = (!output.is_empty()).then(|| make_code_block("", check::format_output_tail(output)));
            text![mention, format!(" Paused: {}.", message.trim_end_matches('.')), output]
        }
        PauseReason::PullRequest(message) => text![mention, format!(" Paused: {message}.")],
        PauseReason::Question(question) => {
            let hint = (!thread.engaged).then_some("\n🤐 This thread is muted, so mention me in a written answer.");
            text![mention, " ", question.text.as_str(), hint]
        }
    }
}

fn format_limit_notice(reason: &PauseReason, thread: &Thread, cx: &Context) -> String {
    let limits = &cx.settings.limits;
    let format_usd = |amount: Option<f64>| format!("${:.2}", amount.unwrap_or_default());
    let (usage_text, limit_text) = match reason {
        PauseReason::CostLimit { daily: true } => (
            format!("the crew has spent {} today", format_usd(Some(budget::get_daily_cost(cx).usd))),
            format_usd(limits.daily_usd),
        ),
        PauseReason::CostLimit { daily: false } => {
            let subject = if thread.task.is_some() { "task" } else { "conversation" };
            (format!("this {subject} has spent {}", format_usd(thread.total_usage.usd)), format_usd(limits.task_usd))
        }
        _ => (
            format!("agents have worked {} on this task", format_duration(thread.total_usage.seconds as u64)),
            format_duration(limits.task_time.unwrap_or_default().as_secs()),
        ),
    };
    let scope_text = match reason {
        PauseReason::CostLimit { daily: true } => " No turn starts in any thread until then, or until tomorrow.",
        _ => "",
    };
    format!("Paused: {usage_text}, and the limit is {limit_text}. Continue allows another {limit_text}.{scope_text}")
}

/// Describes `pause` in one line, for the summary channel and task lists. Never includes text written by an agent.
pub fn describe_pause(pause: &Pause, settings: &Settings) -> String {
    match &pause.reason {
        PauseReason::Stopped { by: user_name } => format!("stopped by {user_name}"),
        PauseReason::ManualTakeover { by: user_name } => format!("taken by {user_name}"),
        PauseReason::ExchangeLimit { .. } => format!("{} agent exchanges reached", settings.limits.exchanges),
        PauseReason::Question(_) => format!("{} has a question", pause.agent),
        PauseReason::CostLimit { daily: false } => "its money limit is reached".to_owned(),
        PauseReason::CostLimit { daily: true } => "today's money limit is reached".to_owned(),
        PauseReason::TimeLimit => "its time limit is reached".to_owned(),
        PauseReason::Fork => "its code is from a fork and has not been run".to_owned(),
        PauseReason::PullRequest(message) => message.clone(),
        PauseReason::Error { message, .. } => truncate_line(extract_error_cause(message), 200),
    }
}

pub fn format_pause_button(choice: &PauseChoice) -> (String, ButtonStyle) {
    match choice {
        PauseChoice::Continue => ("Continue".to_owned(), ButtonStyle::Primary),
        PauseChoice::Answer(response) => (format_answer_label(response), ButtonStyle::Primary),
        PauseChoice::Other => ("Other".to_owned(), ButtonStyle::Ordinary),
    }
}

pub fn format_answer_label(response: &str) -> String {
    truncate_line(response, MAX_BUTTON_LABEL_CHARS)
}

/// Returns the cause from an error `message` of the form "cause; fix", or all of a message without a fix.
fn extract_error_cause(message: &str) -> &str {
    message.split_once("; ").map_or(message, |(cause, _fix)| cause).trim_end_matches('.')
}
