//! Resolves `[[schedules]]`.

use super::{ConfigError, ConfigSource, file};
use crate::domain::{Crontab, Schedule, ScheduledAction, Settings};

pub fn resolve_schedules(
    file: &file::ConfigFile,
    settings: &Settings,
    source: &ConfigSource,
) -> Result<Vec<Schedule>, ConfigError> {
    file.schedules.iter().enumerate().map(|(index, entry)| resolve_schedule(index, entry, settings, source)).collect()
}

fn resolve_schedule(
    index: usize,
    entry: &file::ScheduleSection,
    settings: &Settings,
    source: &ConfigSource,
) -> Result<Schedule, ConfigError> {
    let error_at =
        |key: &str, message: String| source.build_error_at_key(&format!("schedules.{index}.{key}"), &message);
    Crontab::parse(&entry.cron).map_err(|message| error_at("cron", message))?;
    let unknown_name_error = |key: &str, name: &str| {
        error_at(key, format!("there is no {key} named `{name}`; correct it or remove the key"))
    };
    let action = match (entry.task.as_ref().filter(|task| !task.trim().is_empty()), entry.digest) {
        (None, true) if entry.agent.is_some() || entry.project.is_some() => {
            let key = if entry.agent.is_some() { "agent" } else { "project" };
            return Err(error_at(key, format!("a digest has no {key}; remove this")));
        }
        (None, true) => ScheduledAction::Digest,
        (Some(task), false) => {
            let agent = entry
                .agent
                .as_ref()
                .map(|name| settings.find_agent(name).ok_or_else(|| unknown_name_error("agent", name)));
            let project = match (&entry.project, &settings.projects[..]) {
                (Some(name), _) => settings.find_project(name).ok_or_else(|| unknown_name_error("project", name))?,
                (None, [project]) => project,
                (None, _) => {
                    return Err(error_at("task", "there are several projects; name one with `project`".to_owned()));
                }
            };
            ScheduledAction::Task {
                task: task.clone(),
                agent: agent.transpose()?.map(|agent| agent.id.clone()),
                project: project.id.clone(),
            }
        }
        _ => {
            return Err(error_at(
                "cron",
                "a schedule takes either `task = \"…\"` or `digest = true`; give one".to_owned(),
            ));
        }
    };
    let timezone = entry.timezone.as_ref().unwrap_or(&settings.timezone).clone();
    Ok(Schedule { cron: entry.cron.trim().to_owned(), timezone, action })
}
