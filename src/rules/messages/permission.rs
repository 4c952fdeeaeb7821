//! The text and button labels of a permission request.

use crate::domain::{
    Action, AgentId, ButtonStyle, File, RichText, Thread, make_code_block, make_plain_span, truncate_text,
};
use crate::rules::{Context, policy::choices::PermissionChoice};
use crate::text;

/// A longer detail is also attached as a file, so that the user can inspect the complete action before allowing it.
const MAX_INLINE_DETAIL_CHARS: usize = 1200;

/// Formats a permission request, with a file if the details of `action` are too long to show inline. Returns `None` for
/// a built-in tool, which needs no permission.
pub fn format_permission_request(
    action: &Action,
    agent: &AgentId,
    allow_prefix: Option<&str>,
    thread: &Thread,
    cx: &Context,
) -> Option<(RichText, Option<File>)> {
    let (operation, language, detail) = match action {
        Action::Run { command } => ("run", "sh", command.clone()),
        Action::Read { paths, .. } => ("read outside its checkout", "", paths.join("\n")),
        Action::Edit { paths, diff, .. } => (
            "edit outside its checkout, or git's or an agent's settings",
            "diff",
            format!("{}\n{diff}", paths.join("\n")),
        ),
        Action::Fetch { title, detail } | Action::Other { title, detail } => {
            ("use a tool", "", format!("{title}\n{detail}"))
        }
        Action::BuiltInTool => return None,
    };
    let inline_detail = truncate_text(&detail, MAX_INLINE_DETAIL_CHARS);
    let file = (inline_detail != detail).then(|| File { name: "request.txt".to_owned(), content: detail.into_bytes() });
    let scope = allow_prefix.map(|prefix| text!["Always allows commands that start with: ", make_plain_span(prefix)]);
    let text = text![
        cx.mention_requester(thread),
        format!(" {agent} asks to {operation}:"),
        make_code_block(language, inline_detail),
        scope
    ];
    Some((text, file))
}

pub fn format_permission_button(choice: &PermissionChoice) -> (String, ButtonStyle) {
    let (label, style) = match choice {
        PermissionChoice::Once => ("Once", ButtonStyle::Primary),
        PermissionChoice::ThisTask => ("This task", ButtonStyle::Ordinary),
        PermissionChoice::Always { .. } => ("Always", ButtonStyle::Ordinary),
        PermissionChoice::Deny => ("Deny", ButtonStyle::Danger),
    };
    (label.to_owned(), style)
}

pub fn format_permission_verdict(choice: &PermissionChoice) -> &'static str {
    match choice {
        PermissionChoice::Once => "Allowed once",
        PermissionChoice::ThisTask => "Allowed for this task",
        PermissionChoice::Always { .. } => "Always allowed",
        PermissionChoice::Deny => "Denied",
    }
}
