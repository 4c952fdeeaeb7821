//! Autocompletion of commands, their arguments and `@name` mentions.

use serde::Serialize;

use super::{Board, build_chat_context};
use crate::domain::{Argument, ArgumentKind, COMMANDS, CommandSpec};

#[derive(Debug, Serialize)]
pub(super) struct Completion {
    label: String,
    about: String,
    /// The full content of the input field after this completion is accepted.
    text: String,
}

impl Board {
    pub(super) async fn list_completions(&self, input: &str) -> Vec<Completion> {
        let token = input.rsplit(char::is_whitespace).next().unwrap_or_default();
        let prefix = &input[..input.len() - token.len()];
        if let Some(name) = token.strip_prefix('@') {
            let settings = self.engine.get_settings();
            let agents = settings.agents.iter().filter(|agent| agent.id.0.starts_with(&name.to_lowercase()));
            return agents
                .map(|agent| Completion {
                    label: format!("@{}", agent.id),
                    about: agent.description.clone(),
                    text: format!("{prefix}@{} ", agent.id),
                })
                .collect();
        }
        let Some(line) = input.strip_prefix('/').map(str::to_ascii_lowercase) else { return Vec::new() };
        match COMMANDS.iter().find_map(|spec| Some((spec, line.strip_prefix(spec.name)?.strip_prefix(' ')?))) {
            Some((spec, rest)) => {
                self.complete_arguments(spec, prefix, token, rest.trim_start().len() == token.len()).await
            }
            None => COMMANDS.iter().filter(|spec| spec.name.starts_with(&line)).map(build_command_completion).collect(),
        }
    }

    async fn complete_arguments(
        &self,
        spec: &CommandSpec,
        prefix: &str,
        token: &str,
        is_first_argument: bool,
    ) -> Vec<Completion> {
        let find_argument =
            |name: &str| spec.arguments.iter().find(|argument| argument.name.eq_ignore_ascii_case(name));
        if let Some((argument, value)) =
            token.split_once(':').and_then(|(name, value)| Some((find_argument(name)?, value)))
        {
            return self.complete_values(argument.kind, &format!("{prefix}{}:", argument.name), value).await;
        }
        if is_first_argument && let Some(argument) = spec.arguments.first() {
            return self.complete_values(argument.kind, prefix, token).await;
        }
        let is_unused = |argument: &&Argument| !argument.required && !prefix.contains(&format!(" {}:", argument.name));
        let to_completion = |argument: &Argument| Completion {
            label: format!("{}:", argument.name),
            about: argument.description.to_owned(),
            text: format!("{prefix}{}:", argument.name),
        };
        let options = spec.arguments.iter().filter(is_unused);
        options.filter(|argument| !token.is_empty() && argument.name.starts_with(token)).map(to_completion).collect()
    }

    async fn complete_values(&self, kind: ArgumentKind, prefix: &str, token: &str) -> Vec<Completion> {
        let suggestions = self.autocompleter.list_suggestions(kind, token, &self.user, &build_chat_context(None)).await;
        let to_completion = |mut suggestion: crate::orchestrator::Suggestion| {
            self.redactor.redact_text(&mut suggestion.label);
            Completion { label: suggestion.label, about: String::new(), text: format!("{prefix}{} ", suggestion.value) }
        };
        suggestions.into_iter().map(to_completion).collect()
    }
}

fn build_command_completion(spec: &CommandSpec) -> Completion {
    Completion {
        label: format!("/{}", spec.format_usage()),
        about: spec.description.to_owned(),
        text: format!("/{} ", spec.name),
    }
}
