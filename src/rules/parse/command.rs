//! Parses a command line, or the named arguments of a slash command, into a [`Command`].

use super::{parse_issue_reference, parse_task_name};
use crate::domain::{
    AccessCommand, ArgumentKind, BranchName, COMMANDS, Command, CommandSpec, Invocation, ScheduleCommand,
    ThreadCommand, TimeZone, quote_user_input,
};

/// Parses `!command …`, or `command …` directly after a mention of the bot. Returns `None` if `text` is not a command.
pub fn parse_message_command(text: &str, follows_mention: bool) -> Option<Result<Invocation, String>> {
    let text = text.trim();
    match text.strip_prefix('!') {
        Some(line) => {
            let token = split_first_token(line).0;
            let matches_token = |spec: &CommandSpec| split_first_token(spec.name).0.eq_ignore_ascii_case(token);
            COMMANDS.iter().any(matches_token).then(|| parse_command_line(line))
        }
        // Ignore parse errors: "@bot stop the server from crashing" is a request, not a malformed command.
        None if follows_mention && !text.is_empty() => {
            parse_command_line(text.trim_end_matches(['.', '!', '?'])).ok().map(Ok)
        }
        None => None,
    }
}

/// Parses a command name and its arguments, which are positional or `name:value`.
pub fn parse_command_line(line: &str) -> Result<Invocation, String> {
    let (spec, rest) = find_command_spec(line)?;
    let format_usage_error = || format!("Use `{}`.", spec.format_usage());
    let (mut named_arguments, rest) = extract_named_arguments(spec, rest);
    let mut rest = rest.as_str();
    for argument in spec.arguments {
        if rest.is_empty() || named_arguments.iter().any(|(name, _)| *name == argument.name) {
            continue;
        }
        let (value, remainder) = match (spec.name, argument.name, argument.kind) {
            ("schedule add", "cron", _) => split_cron_expression(rest),
            ("assign" | "steer" | "access remove" | "schedule add", _, ArgumentKind::Text | ArgumentKind::Issue) => {
                (rest, "")
            }
            _ => split_first_token(rest),
        };
        named_arguments.push((argument.name, value.to_owned()));
        rest = remainder;
    }
    if !rest.is_empty() {
        return Err(format_usage_error());
    }
    parse_command_arguments(spec.name, &named_arguments)
}

fn split_first_token(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(token, rest)| (token, rest.trim_start()))
}

fn find_command_spec(line: &str) -> Result<(&'static CommandSpec, &str), String> {
    let (first, rest) = split_first_token(line);
    let (second, after_second) = split_first_token(rest);
    let first = if first.is_empty() { "help".to_owned() } else { first.to_lowercase() };
    let find_by_name = |name: &str| COMMANDS.iter().find(|spec| spec.name.eq_ignore_ascii_case(name));
    let subcommand_name = format!("{first} {}", if second.is_empty() { "list" } else { second });
    find_by_name(&first)
        .map(|spec| (spec, rest))
        .or(find_by_name(&subcommand_name).map(|spec| (spec, after_second)))
        .ok_or_else(|| {
            let group = COMMANDS.iter().filter(|spec| split_first_token(spec.name).0 == first);
            match group.map(|spec| format!("`{}`", spec.format_usage())).collect::<Vec<_>>() {
                usages if usages.is_empty() => format_unknown_command(&first),
                usages => format!("Use {}.", usages.join(" or ")),
            }
        })
}

fn format_unknown_command(name: &str) -> String {
    format!("There is no command {}. `help` lists them.", quote_user_input(name))
}

/// Removes `name:value` tokens from both ends of `text`, and returns them with the remaining text. Such tokens in the
/// middle are ordinary text.
pub fn extract_named_arguments(spec: &CommandSpec, text: &str) -> (Vec<(&'static str, String)>, String) {
    let parse_named_argument = |token: &str| {
        let (name, value) = token.split_once(':')?;
        let argument = spec.arguments.iter().find(|argument| argument.name.eq_ignore_ascii_case(name))?;
        Some((argument, value.to_owned()))
    };
    let (mut named_arguments, mut text) = (Vec::new(), text.trim());
    while let Some((prefix, last_token)) = text.rsplit_once(char::is_whitespace)
        && let Some((argument, value)) = parse_named_argument(last_token).filter(|(argument, _)| !argument.required)
    {
        named_arguments.push((argument.name, value));
        text = prefix.trim_end();
    }
    while let Some((argument, value)) = parse_named_argument(split_first_token(text).0) {
        if argument.required {
            // A required argument's value may span several tokens, so remove only the `name:` prefix.
            text = text[argument.name.len() + 1..].trim_start();
            break;
        }
        named_arguments.push((argument.name, value));
        text = split_first_token(text).1;
    }
    (named_arguments, text.to_owned())
}

/// Splits `text` into an optional leading or trailing time zone and the task description. A trailing `UTC` is part of
/// the description.
fn split_time_zone(text: &str) -> (Option<&str>, &str) {
    let (first, rest) = split_first_token(text);
    let is_digest = |token: &str| token.eq_ignore_ascii_case("digest");
    match first.split_once(':') {
        _ if rest.is_empty() => (None, text),
        Some((name, time_zone)) if name.eq_ignore_ascii_case("timezone") => (Some(time_zone), rest),
        _ if is_time_zone_like(first) || is_digest(rest) => (Some(first), rest),
        _ if is_digest(first) && split_first_token(rest).1.is_empty() => (Some(rest), first),
        _ => match text.rsplit_once(char::is_whitespace) {
            Some((description, last_token)) if last_token.contains('/') && is_time_zone_like(last_token) => {
                (Some(last_token), description.trim_end())
            }
            _ => (None, text),
        },
    }
}

/// Also matches misspellings such as `Europe/Londn`, so that they are reported instead of becoming part of the
/// description.
fn is_time_zone_like(token: &str) -> bool {
    let parse_area = |name: &str| name.split_once('/').map(|(parse_area, _)| parse_area.to_lowercase());
    let is_known_area =
        |input_area: String| TimeZone::list_names().iter().any(|name| parse_area(name).as_ref() == Some(&input_area));
    let before_offset = token.split(['+', '-']).next().unwrap_or_default();
    ["utc", "gmt"].iter().any(|name| name.eq_ignore_ascii_case(before_offset))
        || parse_area(token).is_some_and(is_known_area)
}

/// Splits off a quoted cron expression, a macro such as `@daily`, or five fields. Returns it and the remaining text.
fn split_cron_expression(text: &str) -> (&str, &str) {
    const QUOTES: [char; 5] = ['"', '`', '\'', '“', '”'];
    if let Some((fields, rest)) = text.strip_prefix(QUOTES).and_then(|inner| inner.split_once(QUOTES)) {
        return (fields, rest.trim_start());
    }
    let field_count = if text.starts_with('@') { 1 } else { 5 };
    let mut rest = (0..field_count).fold(text, |rest, _| split_first_token(rest).1);
    // Some cron dialects have a leading seconds field. Include a sixth field so that the cron parser reports it.
    let (sixth_field, description) = split_first_token(rest);
    if sixth_field.contains(['*', '?', '-'])
        && !sixth_field.contains(char::is_alphabetic)
        && sixth_field != "-"
        && !description.is_empty()
    {
        rest = description;
    }
    (text[..text.len() - rest.len()].trim_end(), rest)
}

/// Builds an invocation from named `arguments`. `command_name` is a name from [`COMMANDS`].
pub fn parse_command_arguments(command_name: &str, arguments: &[(&str, String)]) -> Result<Invocation, String> {
    let spec =
        COMMANDS.iter().find(|spec| spec.name == command_name).ok_or_else(|| format_unknown_command(command_name))?;
    let get_optional = |name: &str| {
        let value = arguments.iter().find(|(argument_name, _)| *argument_name == name).map(|(_, value)| value.trim());
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    };
    let get_required = |name: &str| get_optional(name).ok_or_else(|| format!("Use `{}`.", spec.format_usage()));
    let command = match command_name {
        "assign" => {
            let (task, agent, project) = (get_required("task")?, get_optional("agent"), get_optional("project"));
            let format_error =
                |issue: &str| format!("`after` takes an issue number such as 142, not {}.", quote_user_input(issue));
            let parse_issue =
                |value: String| parse_issue_reference(&value).map(|issue| issue.number).ok_or(format_error(&value));
            let blocked_by = get_optional("after").map(parse_issue);
            let base = get_optional("base").map(|name| BranchName::parse(&name)).transpose()?;
            Command::Assign { task, agent, project, blocked_by: blocked_by.transpose()?, base }
        }
        "tasks" => Command::Tasks,
        "status" => Command::Status,
        "agents" => Command::Agents,
        "usage" => Command::Usage,
        "why" => Command::Why,
        "pause" => Command::Pause,
        "resume" => Command::Resume,
        "diff" => Command::InThread(ThreadCommand::Diff),
        "stop" => Command::InThread(ThreadCommand::Stop),
        "steer" => Command::InThread(ThreadCommand::Steer(get_required("text")?)),
        "continue" => Command::InThread(ThreadCommand::Continue),
        "done" => Command::InThread(ThreadCommand::Done),
        "cancel" => Command::InThread(ThreadCommand::Cancel),
        "reassign" => Command::InThread(ThreadCommand::Reassign(get_required("agent")?)),
        "new" => Command::InThread(ThreadCommand::New),
        "take" => Command::InThread(ThreadCommand::Take),
        "mute" => Command::InThread(ThreadCommand::Mute),
        "unmute" => Command::InThread(ThreadCommand::Unmute),
        "access allow" => Command::Access(AccessCommand::Allow(get_required("who")?)),
        "access remove" => Command::Access(AccessCommand::Remove(get_required("what")?)),
        "access list" => Command::Access(AccessCommand::List),
        "memory list" => Command::Memory { note_to_delete: None, project: get_optional("project") },
        "memory forget" => {
            Command::Memory { note_to_delete: Some(get_required("note")?), project: get_optional("project") }
        }
        "schedule add" => {
            let (cron, text, explicit_time_zone) =
                (get_required("cron")?, get_required("task")?, get_optional("timezone"));
            let (time_zone, task) = if explicit_time_zone.is_some() {
                (explicit_time_zone.as_deref(), &*text)
            } else {
                split_time_zone(&text)
            };
            let (timezone, task) = (time_zone.map(str::to_owned), task.to_owned());
            Command::Schedule(ScheduleCommand::Add {
                cron,
                timezone,
                task,
                agent: get_optional("agent"),
                project: get_optional("project"),
            })
        }
        "schedule list" => Command::Schedule(ScheduleCommand::List),
        "schedule remove" => Command::Schedule(ScheduleCommand::Remove(get_required("number")?)),
        "help" => Command::Help,
        _ => return Err(format_unknown_command(command_name)),
    };
    let has_task_argument = spec.arguments.iter().any(|argument| argument.kind == ArgumentKind::Task);
    let format_error = |token: &str| {
        format!("{} is not a valid task name. Expected a name such as 142 or T7.", quote_user_input(token))
    };
    let task = get_optional("task")
        .filter(|_| has_task_argument)
        .map(|token| parse_task_name(&token).ok_or(format_error(&token)));
    Ok(Invocation { command, task: task.transpose()? })
}

/// Parses the number of an entry in a numbered list, written as `3`, `#3` or `(3)`.
pub fn parse_item_number(input: &str) -> Option<u32> {
    input.trim_matches(['#', '(', ')']).parse().ok()
}
