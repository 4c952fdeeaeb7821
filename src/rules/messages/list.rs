//! Numbered lists, whose numbers users pass as command arguments.

use crate::domain::{RichText, Schedule, ScheduleEntry, ScheduledAction, make_plain_span, quote_user_input};
use crate::text;

/// Formats items as `(number) text`. Chat platforms would renumber a Markdown list.
pub fn format_numbered_list(items: impl Iterator<Item = (u32, RichText)>, empty_text: &str) -> RichText {
    let list = RichText::from_lines(items.map(|(number, item)| text![format!("({number}) "), item]));
    if list.0.is_empty() { empty_text.into() } else { list }
}

pub fn format_schedule(entry: &ScheduleEntry) -> RichText {
    let Schedule { cron, timezone, action } = &entry.schedule;
    let action_text = match action {
        ScheduledAction::Digest => "digest".to_owned(),
        ScheduledAction::Task { task, project, agent: None } => format!("{task} · {project}"),
        ScheduledAction::Task { task, project, agent: Some(agent) } => format!("{task} · {project} · {agent}"),
    };
    let next_run_text = entry.next_run.map(|time| format!(" · next {}", timezone.format_time(time)));
    text![
        format!("{} ", quote_user_input(cron)),
        make_plain_span(timezone),
        " · ",
        make_plain_span(action_text),
        next_run_text
    ]
}
