//! Renders the templates in `prompts/`.

mod history;
mod variables;

pub use history::{Message, select_entries};
use minijinja::{Environment, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use variables::{VARIABLE_NAMES, Variables};

use crate::domain::{Access, Agent, Project, Settings, TurnSpec};

#[derive(Debug, thiserror::Error)]
#[error("cannot render the prompt template {name}.md: {source}")]
pub struct TemplateError {
    name: &'static str,
    source: minijinja::Error,
}

pub struct Templates<'a> {
    pub settings: &'a Settings,
    pub agent: &'a Agent,
    pub project: &'a Project,
    pub spec: &'a TurnSpec,
    /// The path of the project's files.
    pub project_files: &'a str,
}

impl Templates<'_> {
    /// Renders the instructions that a new session receives once.
    pub fn render_instructions(&self) -> Result<String, TemplateError> {
        self.render_template("session", true, &[])
    }

    pub fn render_turn_prompt(&self, is_new_session: bool, messages: &[Message]) -> Result<String, TemplateError> {
        self.render_template("turn", is_new_session, messages)
    }

    fn render_template(
        &self,
        name: &'static str,
        is_new_session: bool,
        messages: &[Message],
    ) -> Result<String, TemplateError> {
        let context = &self.spec.prompt_context;
        let variables = Variables {
            name: self.agent.id.as_str(),
            role: self.agent.role.as_str(),
            persona: &self.agent.persona,
            project: self.project.id.as_str(),
            check: self.project.check.as_deref(),
            files: self.project_files,
            read_only: self.spec.access == Access::ReadOnly,
            discard_changes: self.spec.discard_changes,
            fresh: is_new_session,
            messages,
            cause: (&context.reason).into(),
            interrupted: context.interrupted,
            closing: context.is_closing_turn,
            exchanges_left: context.remaining_exchanges,
            others: context.peers.iter().map(Into::into).collect(),
            task: context.task.as_ref().map(Into::into),
            notes: &context.notes,
        };
        let template = self.settings.prompts.get(name).map_or("", String::as_str);
        let result = create_environment().render_str(template, Serde(&variables));
        result.map(|text| text.trim().to_owned()).map_err(|source| TemplateError { name, source })
    }
}

fn create_environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().expect("default delimiters are valid"),
    );
    environment
}

/// Validates the template `source` before an agent uses it. The error contains the line number and a message.
pub fn validate_template(source: &str) -> Result<(), (usize, String)> {
    let environment = create_environment();
    let template =
        environment.template_from_str(source).map_err(|error| (error.line().unwrap_or(1), error.to_string()))?;
    let is_defined = |name: &String| {
        VARIABLE_NAMES.contains(&name.as_str()) || environment.globals().any(|(global, _)| global == name)
    };
    match template.undeclared_variables(false).into_iter().find(|name| !is_defined(name)) {
        Some(name) => {
            let line = source.lines().position(|line| line.contains(&name)).unwrap_or_default() + 1;
            Err((line, format!("there is no variable `{name}`; use one of {}", VARIABLE_NAMES.join(", "))))
        }
        None => Ok(()),
    }
}
