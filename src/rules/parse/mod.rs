//! Parsers for text from users and agents.

mod answer;
mod command;
mod issues;
mod mentions;
mod shell;

pub use answer::{ParsedResponse, ReplyTag, parse_response};
pub use command::{
    extract_named_arguments, parse_command_arguments, parse_command_line, parse_item_number, parse_message_command,
};
pub use issues::{
    IssueList, IssueReference, find_issue_reference, is_bare_review_request, parse_issue_list, parse_issue_reference,
    parse_task_name,
};
pub use mentions::{
    find_addressed_agents, find_mentioned_agents, find_unquoted_ranges, format_user_mention, strip_agent_prefix,
    strip_handoff_sentences,
};
pub use shell::{extract_command_prefix, has_command_prefix, is_read_only_git_command};
