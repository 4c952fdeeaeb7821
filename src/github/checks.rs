//! Finds a commit's failed CI results in GitHub's check runs, workflow jobs and commit statuses.

use serde::Deserialize;

use super::{GitHubRepository, error::GitHubError};
use crate::domain::{Commit, Feedback, FeedbackKey, truncate_text};

const MAX_REPORT_CHARS: usize = 4000;
/// One defect often fails every job of a matrix with the same log.
const MAX_LOGS: usize = 3;
const MAX_LOG_BYTES: usize = 200_000;
const MAX_LOG_LINES: usize = 80;

/// A check run, a workflow run or one of its jobs.
#[derive(Clone, Deserialize)]
struct CiRun {
    id: u64,
    name: Option<String>,
    conclusion: Option<String>,
    output: Option<CheckOutput>,
}

#[derive(Clone, Deserialize)]
struct CheckOutput {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Clone, Deserialize)]
struct CommitStatus {
    context: String,
    state: String,
    description: Option<String>,
    target_url: Option<String>,
}

/// A list that the API wraps in an object. The key depends on the endpoint.
#[derive(Clone, Deserialize)]
struct ListResponse<T> {
    #[serde(alias = "check_runs", alias = "workflow_runs", alias = "jobs", alias = "statuses")]
    items: Vec<T>,
}

impl<T> IntoIterator for ListResponse<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl CiRun {
    /// A run that was cancelled or awaits approval is not a failure of the code.
    fn has_failed(&self) -> bool {
        matches!(self.conclusion.as_deref(), Some("failure" | "timed_out"))
    }
}

impl GitHubRepository<'_> {
    pub(super) async fn fetch_failed_checks(
        &self,
        commit: &Commit,
        is_new: &(impl Fn(&FeedbackKey) -> bool + Sync),
    ) -> Result<Vec<Feedback>, GitHubError> {
        let build_feedback = |name: &str, report: &[Option<String>]| {
            let report: Vec<_> = report.iter().flatten().map(String::as_str).collect();
            let key = FeedbackKey::FailedCheck { name: name.to_owned(), commit: commit.clone() };
            is_new(&key).then(|| Feedback {
                key,
                summary: format!("the check \"{name}\" failed"),
                text: truncate_text(&report.join("\n"), MAX_REPORT_CHARS),
            })
        };
        let mut feedback = Vec::new();
        for run in self.fetch_runs(commit).await?.into_iter().filter(CiRun::has_failed) {
            let report = run.output.map(|output| [output.title, output.summary, output.text]).unwrap_or_default();
            let Some(mut failure) = build_feedback(&run.name.unwrap_or_default(), &report) else { continue };
            // A GitHub Actions job has the same id as its check run. Check runs of other apps have no log at this
            // endpoint.
            if feedback.len() < MAX_LOGS
                && let Ok(log) = self.fetch_text_tail(&format!("/actions/jobs/{}/logs", run.id), MAX_LOG_BYTES).await
            {
                failure.text = format!("{}\n{}", failure.text, extract_error_excerpt(&log)).trim().to_owned();
            }
            feedback.push(failure);
        }
        let statuses =
            self.list_all_pages::<ListResponse<CommitStatus>>(&format!("/commits/{commit}/status"), &[]).await?;
        let failed_statuses =
            statuses.into_iter().filter(|status| ["failure", "error"].contains(&status.state.as_str()));
        feedback.extend(
            failed_statuses
                .filter_map(|status| build_feedback(&status.context, &[status.description, status.target_url])),
        );
        Ok(feedback)
    }

    async fn fetch_runs(&self, commit: &Commit) -> Result<Vec<CiRun>, GitHubError> {
        // A fine-grained token cannot be granted access to check runs. A 403 is remembered, because rejected requests
        // count toward the rate limit.
        if !self.github.is_check_runs_access_denied(self.name) {
            match self.list_all_pages::<ListResponse<CiRun>>(&format!("/commits/{commit}/check-runs"), &[]).await {
                Err(GitHubError::Forbidden(_)) => self.github.record_check_runs_denied(self.name),
                runs => return runs,
            }
        }
        let mut jobs = Vec::new();
        for workflow in
            self.list_all_pages::<ListResponse<CiRun>>("/actions/runs", &[("head_sha", commit.as_str())]).await?
        {
            if workflow.has_failed() {
                jobs.extend(
                    self.list_all_pages::<ListResponse<CiRun>>(&format!("/actions/runs/{}/jobs", workflow.id), &[])
                        .await?,
                );
            }
        }
        Ok(jobs)
    }
}

/// Returns up to `MAX_LOG_LINES` lines ending at the last error, without timestamps. The lines after that error are the
/// job's cleanup.
fn extract_error_excerpt(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let end = lines.iter().rposition(|line| line.contains("##[error]")).map_or(lines.len(), |index| index + 1);
    let strip_timestamp = |line: &&str| {
        let timestamp_and_text =
            line.split_once("Z ").filter(|(timestamp, _)| timestamp.starts_with("20") && !timestamp.contains(' '));
        truncate_text(timestamp_and_text.map_or(line, |(_, text)| text), 200)
    };
    lines[end.saturating_sub(MAX_LOG_LINES)..end].iter().map(strip_timestamp).collect::<Vec<_>>().join("\n")
}
