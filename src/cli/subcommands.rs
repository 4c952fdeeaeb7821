//! Generates clap subcommands from `COMMANDS`.

use std::collections::BTreeMap;

use clap::{Arg, ArgAction, ArgMatches, FromArgMatches, Subcommand, error::ErrorKind};

use crate::{
    chat::board::TerminalCommand,
    domain::{Argument, ArgumentKind, COMMANDS, CommandSpec},
    rules::parse,
};

const JSON_FLAG: &str = "json";

pub struct RemoteCommand {
    pub command: TerminalCommand,
    pub json: bool,
}

/// Returns every command except `help`. clap's own `help` lists these commands and needs no running process.
fn list_commands() -> impl Iterator<Item = &'static CommandSpec> {
    COMMANDS.iter().filter(|spec| spec.name != "help")
}

/// Returns the argument of `spec` that consumes all remaining tokens, if there is one.
fn find_free_text_argument(spec: &CommandSpec) -> Option<&Argument> {
    let last_required = spec.arguments.iter().rfind(|argument| argument.required);
    last_required.filter(|argument| matches!(argument.kind, ArgumentKind::Text | ArgumentKind::Issue))
}

/// The task is the first positional argument, followed by the required arguments. Optional arguments become flags.
fn build_subcommand(name: &'static str, spec: &CommandSpec) -> clap::Command {
    let build_arg = |argument: &Argument| {
        let arg = Arg::new(argument.name).help(argument.description).value_name(argument.name);
        match argument.kind {
            ArgumentKind::Task => arg.help("A task such as 142 or T7").required(spec.requires_thread),
            _ if find_free_text_argument(spec).is_some_and(|free_text| free_text.name == argument.name) => {
                arg.required(true).num_args(1..)
            }
            _ if argument.required => arg.required(true),
            _ => arg.long(argument.name),
        }
    };
    let (task_arguments, other_arguments): (Vec<_>, Vec<_>) =
        spec.arguments.iter().partition(|argument| argument.kind == ArgumentKind::Task);
    clap::Command::new(name)
        .about(spec.description)
        .args(task_arguments.into_iter().chain(other_arguments).map(build_arg))
}

fn build_json_flag() -> Arg {
    Arg::new(JSON_FLAG)
        .long(JSON_FLAG)
        .action(ArgAction::SetTrue)
        .global(true)
        .help("Print the reply as one line of JSON")
}

impl Subcommand for RemoteCommand {
    fn augment_subcommands(mut root: clap::Command) -> clap::Command {
        for spec in list_commands() {
            let Some((group, name)) = spec.name.split_once(' ') else {
                root = root.subcommand(build_subcommand(spec.name, spec).arg(build_json_flag()));
                continue;
            };
            if root.find_subcommand(group).is_none() {
                let members = list_commands().filter_map(|spec| spec.name.strip_prefix(group)?.strip_prefix(' '));
                let about = format!("With one of: {}", members.collect::<Vec<_>>().join(", "));
                root = root.subcommand(clap::Command::new(group).about(about).arg(build_json_flag()));
            }
            root = root.mut_subcommand(group, |group| group.subcommand(build_subcommand(name, spec)));
        }
        root
    }

    fn augment_subcommands_for_update(root: clap::Command) -> clap::Command {
        Self::augment_subcommands(root)
    }

    fn has_subcommand(name: &str) -> bool {
        list_commands().any(|spec| spec.name.split(' ').next() == Some(name))
    }
}

impl FromArgMatches for RemoteCommand {
    fn from_arg_matches(root: &ArgMatches) -> Result<Self, clap::Error> {
        let unknown_subcommand_error = || clap::Error::new(ErrorKind::InvalidSubcommand);
        let (outer_name, outer_matches) = root.subcommand().ok_or_else(unknown_subcommand_error)?;
        // As in a chat, a group name without a subcommand defaults to `list`.
        let (inner_name, matches) = outer_matches.subcommand().unwrap_or(("list", outer_matches));
        let qualified_name = format!("{outer_name} {inner_name}");
        let spec = list_commands()
            .find(|spec| spec.name == outer_name || spec.name == qualified_name)
            .ok_or_else(unknown_subcommand_error)?;
        let read_argument = |argument: &Argument| {
            let tokens: Vec<_> = matches.try_get_many::<String>(argument.name).ok()??.map(String::as_str).collect();
            Some((argument.name.to_owned(), tokens.join(" ")))
        };
        let mut arguments: BTreeMap<_, _> = spec.arguments.iter().filter_map(read_argument).collect();
        // As in a chat, free text may start or end with `name:value` arguments.
        if let Some(text) = find_free_text_argument(spec).and_then(|argument| arguments.get_mut(argument.name)) {
            let named_arguments;
            (named_arguments, *text) = parse::extract_named_arguments(spec, text);
            arguments =
                named_arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(arguments).collect();
        }
        Ok(RemoteCommand {
            command: TerminalCommand { name: spec.name.to_owned(), arguments },
            json: matches.get_flag(JSON_FLAG),
        })
    }

    fn update_from_arg_matches(&mut self, root: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(root).map(|command| *self = command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Command;

    #[test]
    fn requires_thread_agrees_with_parser() {
        for spec in COMMANDS {
            let arguments: Vec<_> = spec.arguments.iter().map(|argument| (argument.name, "1".to_owned())).collect();
            let is_thread_command = parse::parse_command_arguments(spec.name, &arguments)
                .is_ok_and(|invocation| matches!(invocation.command, Command::InThread(_)));
            assert_eq!(spec.requires_thread, is_thread_command, "{}", spec.name);
        }
    }
}
