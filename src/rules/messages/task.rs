//! A task's card, outcome and summary lines.

use crate::domain::{
    AgentId, ChatThreadStatus, PullRequestState, RichText, Span, Task, TaskKind, TaskOutcome, TaskState, Thread,
    Verdict, format_duration, make_plain_span,
};
use crate::rules::Context;
use crate::text;

/// Formats the text of a task's card, such as `Issue #142: Dark mode · builder · working`.
pub fn format_card(task: &Task, owner: &AgentId, state: TaskState) -> String {
    let pull = task.pull_request.as_ref().map(|pull| match pull.state {
        PullRequestState::Open => format!(" · PR #{}", pull.number),
        PullRequestState::Merged => format!(" · PR #{} merged", pull.number),
        PullRequestState::Closed => format!(" · PR #{} closed", pull.number),
    });
    format!("{} · {owner} · {}{}", task.format_heading(), state.as_str(), pull.unwrap_or_default())
}

/// Formats the summary line of a paused task.
pub fn format_pause_summary_line(task: &Task, reason: &str, thread: &Thread, cx: &Context) -> RichText {
    // The notice in the thread already mentions the requester. Mention them here only if that notice cannot be
    // delivered.
    let mention = (!thread.undelivered_messages.is_empty()).then(|| text![" ", cx.mention_requester(thread)]);
    text![format_pause_summary(task, reason), format_thread_link(thread), mention]
}

pub fn format_pause_summary(task: &Task, reason: &str) -> RichText {
    text![format!("⏸️ {} needs you: ", task.format_label()), make_plain_span(reason)]
}

/// Formats the summary line of a finished task.
pub fn format_outcome_summary_line(task: &Task, thread: &Thread, cx: &Context) -> RichText {
    let mention =
        matches!(task.outcome, Some(TaskOutcome::Failed(_))).then(|| text![" ", cx.mention_requester(thread)]);
    let statistics = matches!(task.outcome, Some(TaskOutcome::Complete | TaskOutcome::Closed(_)))
        .then(|| format_statistics(task, thread, cx));
    text![format_task_outcome(task), format_thread_link(thread), statistics, mention]
}

/// Formats the notice in the thread of a task that was closed, was cancelled or failed.
pub fn format_outcome_notice(task: &Task) -> RichText {
    let submission = task.submission.as_ref().filter(|submission| submission.commit_summary.files > 0);
    text![format_task_outcome(task), ".", submission.map(|_| format!(" Its work is on `{}`.", task.branch))]
}

/// Formats the outcome, such as `✅ #142 complete`. Returns empty text for an unfinished task.
pub fn format_task_outcome(task: &Task) -> RichText {
    let Some(OutcomeText { symbol, description }) = describe_task_outcome(task) else { return RichText::default() };
    text![format!("{symbol} {} ", task.format_label()), description]
}

/// The parts of an outcome's text that precede and follow the task's label.
pub struct OutcomeText {
    pub symbol: &'static str,
    pub description: RichText,
}

/// Returns `None` for an unfinished task.
pub fn describe_task_outcome(task: &Task) -> Option<OutcomeText> {
    let (symbol, description) = match task.outcome.as_ref()? {
        TaskOutcome::Complete => match find_unmet_requirement(task) {
            None => ("✅", "complete".into()),
            Some(requirement) => ("☑️", format!("complete, {requirement}").into()),
        },
        TaskOutcome::Closed(closer_name) => ("☑️", text!["complete, closed by ", make_plain_span(closer_name)]),
        TaskOutcome::Failed(reason) => ("❌", text!["failed: ", make_plain_span(reason)]),
        TaskOutcome::Cancelled => ("🚫", "cancelled".into()),
    };
    Some(OutcomeText { symbol, description })
}

/// Returns why a complete task gets ☑️ instead of ✅. Only the check and review of the submitted commit count.
fn find_unmet_requirement(task: &Task) -> Option<&'static str> {
    let Some(submission) = task.submission.as_ref().filter(|submission| submission.commit_summary.files > 0) else {
        return Some("nothing changed");
    };
    match (submission.check_passed, submission.review.as_ref().map(|review| review.verdict)) {
        (_, Some(Verdict::Changes)) => Some("changes requested"),
        (true, Some(Verdict::Approve)) => None,
        (false, _) if task.kind != TaskKind::Build && task.last_check.is_some() => Some("check failed"),
        (false, Some(Verdict::Approve)) => Some("unchecked"),
        (true, None) => Some("unreviewed"),
        (false, None) => Some("unchecked and unreviewed"),
    }
}

/// Returns text such as ` · PR #151 · +84 −12 · 6 min · $0.41`.
fn format_statistics(task: &Task, thread: &Thread, cx: &Context) -> String {
    let commit_summary = task
        .submission
        .as_ref()
        .map(|submission| &submission.commit_summary)
        .filter(|commit_summary| commit_summary.files > 0);
    let branch = commit_summary.filter(|_| task.kind == TaskKind::Build).map(|_| format!("`{}`", task.branch));
    let statistics = [
        task.pull_request.as_ref().map(|pull| format!("PR #{}", pull.number)).or(branch),
        commit_summary.map(|commit_summary| format!("+{} −{}", commit_summary.added, commit_summary.removed)),
        Some(format_duration((cx.now - thread.opened_at).num_seconds().max(0).unsigned_abs())),
        thread.total_usage.format_cost(),
    ];
    statistics.into_iter().flatten().map(|statistic| format!(" · {statistic}")).collect()
}

/// Returns ` → <link>`, or `None` if the chat thread does not exist.
pub fn format_thread_link(thread: &Thread) -> Option<RichText> {
    let address = thread.address.clone().filter(|_| thread.chat_status != ChatThreadStatus::Deleted)?;
    Some(text![" → ", Span::Link(address)])
}
