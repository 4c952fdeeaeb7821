//! Polls the forge, one request at a time. The rules select the requests and interpret the responses.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tracing::{error, warn};

use super::{EngineHandle, Stopped};
use crate::{
    domain::{Event, LabelledIssue, Project, ProjectId, Thread, ThreadEvent, ThreadSelector},
    ports::{Forge, ForgeError, ForgeResult},
    rules::{self, PollRequest, PollResponses},
    store::StoreError,
};

/// A warning is posted after an error persists for this many consecutive polls. Transient errors use the higher limit.
const POLLS_BEFORE_WARNING: u32 = 3;
const POLLS_BEFORE_OUTAGE_WARNING: u32 = 15;

pub struct ForgePoller {
    engine: EngineHandle,
    forge: Arc<dyn Forge>,
    /// The last listing of each project's labelled issues.
    labelled_issues: HashMap<ProjectId, Vec<LabelledIssue>>,
    /// The number of consecutive polls in which each error message occurred. All transient errors share the key `None`.
    error_counts: HashMap<Option<String>, u32>,
}

/// The result of one polling cycle.
#[derive(Default)]
struct PollResult {
    has_polled: bool,
    errors: Vec<ForgeError>,
}

impl ForgePoller {
    pub fn new(engine: EngineHandle, forge: Arc<dyn Forge>) -> Self {
        ForgePoller { engine, forge, labelled_issues: HashMap::new(), error_counts: HashMap::new() }
    }

    /// Polls every `interval` until the engine stops. With nothing to poll, sleeps until a thread or the settings
    /// change.
    pub async fn run_poll_loop(mut self, interval: Duration) -> anyhow::Result<()> {
        let (mut changes, mut settings) = (self.engine.subscribe_to_changes(), self.engine.settings.clone());
        loop {
            changes.mark_unchanged();
            let (mut poll, current_settings) = (PollResult::default(), settings.borrow_and_update().clone());
            for project in current_settings.projects.iter().filter(|project| project.github.is_some()) {
                match self.poll_project(project, &mut poll).await {
                    // A restart would forget `labelled_issues`, and repeat the assignments that failed.
                    Err(error) if error.is::<StoreError>() => {
                        error!(project = %project.id, "cannot poll GitHub: {error}");
                        poll.has_polled = true;
                    }
                    result => result?,
                }
            }
            self.report_errors(poll.errors).await?;
            if !poll.has_polled {
                tokio::select! {
                    result = changes.changed() => result.map_err(|_| Stopped)?,
                    Ok(()) = settings.changed() => {}
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    async fn poll_project(&mut self, project: &Project, poll: &mut PollResult) -> anyhow::Result<()> {
        let mut responses = PollResponses::default();
        if let Some(label) = &project.label {
            poll.has_polled = true;
            match self.forge.list_labelled_issues(project, label).await {
                Ok(issues) => {
                    responses.record_open_issues(&issues);
                    self.submit_labelled_issues(project, issues).await?;
                }
                Err(error) => poll.errors.push(error),
            }
        }
        for thread in self.engine.store.list_watched_threads(&project.id).await? {
            poll.has_polled = true;
            poll.errors.extend(self.poll_task(project, &thread, &mut responses).await?.err());
        }
        Ok(())
    }

    async fn submit_labelled_issues(&mut self, project: &Project, issues: Vec<LabelledIssue>) -> Result<(), Stopped> {
        let previous_issues = self.labelled_issues.entry(project.id.clone()).or_default();
        for issue in rules::select_issues_to_assign(previous_issues, &issues) {
            self.engine.submit_event(Event::IssueLabelled(project.id.clone(), issue)).await?;
        }
        *previous_issues = issues;
        Ok(())
    }

    /// Sends the requests that the rules need for the task of `thread`, and submits the resulting event. The outer
    /// error is from the store or the engine.
    async fn poll_task(
        &self,
        project: &Project,
        thread: &Thread,
        responses: &mut PollResponses,
    ) -> anyhow::Result<ForgeResult<()>> {
        loop {
            match rules::find_forge_event(thread, responses) {
                Ok(None) => return Ok(Ok(())),
                Ok(Some(event)) => {
                    self.engine.submit_event(Event::InThread(thread.id, ThreadEvent::Forge(event))).await?;
                    return Ok(Ok(()));
                }
                Err(PollRequest::IssueState(number)) => match self.forge.fetch_issue_state(project, number).await {
                    Ok(state) => _ = responses.issue_states.insert(number, state),
                    Err(error) => return Ok(Err(error)),
                },
                Err(PollRequest::Feedback(pull)) => match self.forge.fetch_feedback(project, pull).await {
                    Ok(feedback) => _ = responses.feedback.insert(pull.number, feedback),
                    Err(error) => return Ok(Err(error)),
                },
                Err(PollRequest::Task(issue)) => {
                    let selector = ThreadSelector::Issue(project.id.clone(), issue);
                    let issue_thread = self.engine.store.find_thread(&selector).await?;
                    responses.tasks.insert(issue, issue_thread.and_then(|thread| thread.task));
                }
            }
        }
    }

    async fn report_errors(&mut self, errors: Vec<ForgeError>) -> Result<(), Stopped> {
        let previous_counts = std::mem::take(&mut self.error_counts);
        for error in errors {
            let error_key = error.retry_after.is_none().then(|| error.message.clone());
            let threshold = if error_key.is_some() { POLLS_BEFORE_WARNING } else { POLLS_BEFORE_OUTAGE_WARNING };
            let poll_count = previous_counts.get(&error_key).map_or(1, |poll_count| poll_count + 1);
            if self.error_counts.insert(error_key, poll_count).is_none() && poll_count == threshold {
                warn!("{error}");
                self.engine
                    .submit_event(Event::Warning(format!("Watching GitHub: {error}. I will keep trying.")))
                    .await?;
            }
        }
        Ok(())
    }
}
