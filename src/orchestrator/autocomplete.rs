//! Autocomplete for command arguments, shared by all interfaces that support it.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};

use super::EngineHandle;
use crate::{
    domain::{ArgumentKind, ChatContext, Settings, Thread, User, truncate_line},
    ports::Forge,
};

const MAX_SUGGESTIONS: usize = 25;

#[derive(Clone)]
pub struct Autocompleter {
    engine: EngineHandle,
    forge: Arc<dyn Forge>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Suggestion {
    /// At most 100 characters. The same limit applies to `value`.
    pub label: String,
    pub value: String,
}

impl Autocompleter {
    pub fn new(engine: EngineHandle, forge: Arc<dyn Forge>) -> Self {
        Autocompleter { engine, forge }
    }

    /// Returns the suggestions of `kind` that match `input`, or none if `user` is not authorized.
    pub async fn list_suggestions(
        &self,
        kind: ArgumentKind,
        input: &str,
        user: &User,
        origin: &ChatContext,
    ) -> Vec<Suggestion> {
        let settings = self.engine.get_settings();
        if !self.engine.is_authorized(user, origin).await.unwrap_or(false) {
            return Vec::new();
        }
        let input = input.trim().to_lowercase();
        let matches_input = |label: &str| label.to_lowercase().contains(&input);
        let choices = match kind {
            ArgumentKind::Agent => settings
                .agents
                .iter()
                .map(|agent| (format!("{}: {}", agent.id, agent.description), agent.id.to_string()))
                .collect(),
            ArgumentKind::Project => {
                settings.projects.iter().map(|project| (project.id.to_string(), project.id.to_string())).collect()
            }
            ArgumentKind::Issue => self.list_issue_choices(&settings).await,
            ArgumentKind::Task => self.list_task_choices(origin, matches_input).await,
            ArgumentKind::Text | ArgumentKind::User => Vec::new(),
        };
        let matching_choices = choices.into_iter().filter(|(label, _)| matches_input(label));
        let to_suggestion = |(label, value): (String, String)| Suggestion { label: truncate_line(&label, 100), value };
        matching_choices.filter(|(_, value)| value.len() <= 100).take(MAX_SUGGESTIONS).map(to_suggestion).collect()
    }

    async fn list_issue_choices(&self, settings: &Settings) -> Vec<(String, String)> {
        let mut choices = Vec::new();
        for project in &settings.projects {
            let repository = project.github.as_deref().filter(|_| settings.projects.len() > 1).unwrap_or_default();
            for (number, title) in self.forge.list_open_issues(project).await.unwrap_or_default() {
                choices.push((format!("{repository}#{number} {title}"), format!("{repository}#{number}")));
            }
        }
        choices
    }

    async fn list_task_choices(
        &self,
        origin: &ChatContext,
        matches_input: impl Fn(&str) -> bool,
    ) -> Vec<(String, String)> {
        let address = origin.to_address();
        let Ok(global_state) = self.engine.store.load_global_state().await else { return Vec::new() };
        let is_match = |thread: &Thread| {
            thread.is_visible_from(&address, &global_state.channels)
                && thread.task.as_ref().is_some_and(|task| matches_input(&task.format_heading()))
        };
        let threads = self.engine.store.list_tasks(Utc::now() - TimeDelta::days(7), MAX_SUGGESTIONS, is_match).await;
        threads
            .unwrap_or_default()
            .iter()
            .filter_map(|thread| thread.task.as_ref())
            .map(|task| (task.format_heading(), format!("T{}", task.number)))
            .collect()
    }
}
