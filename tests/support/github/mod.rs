//! A strict fake of GitHub's REST API for `acme/web`. Its pull requests are backed by a real bare repository.

mod api;
mod remote;
mod smart_http;
mod state;

use std::{path::Path, time::Duration};

use chrono::Utc;
pub use remote::Remote;
use serde_json::{Value, json};
pub use state::{GitHubState, Issue, PullRequest, RecordedRequest, Scope};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::observable::Observable;

pub const REPOSITORY: &str = "acme/web";
const TOKEN: &str = "ghp_madeUpForTests0123456789";

pub struct FakeGitHub {
    pub state: Observable<GitHubState>,
    pub remote: Remote,
    url: String,
    _server: AbortOnDropHandle<()>,
}

impl FakeGitHub {
    /// `remote` is a bare repository whose default branch is `main`. Every user has read access, and `ana` has write
    /// access.
    pub async fn start(remote: &Path) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (state, remote) = (Observable::default(), Remote(remote.to_owned()));
        let router = api::build_router(state.clone(), remote.clone(), url.clone());
        let git_handler = axum::routing::any(smart_http::handle_git_request).with_state(remote.clone());
        let router = router.route(&format!("/{REPOSITORY}.git/{{*rest}}"), git_handler);
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        FakeGitHub { state, remote, url, _server: AbortOnDropHandle::new(server) }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn get_token(&self) -> &'static str {
        TOKEN
    }

    /// An empty body is served as `null`, as GitHub does.
    pub fn add_issue(&self, number: u32, title: &str, body: &str) {
        self.state.update_state(|state| state.issues.insert(number, Issue::new(title, body)));
    }

    pub fn update_issue(&self, number: u32, update: impl FnOnce(&mut Issue)) {
        self.state.update_state(|state| update(state.issues.get_mut(&number).expect("no such issue")));
    }

    fn update_pull_request(&self, number: u32, update: impl FnOnce(&mut PullRequest)) {
        self.update_issue(number, |issue| update(issue.pull.as_mut().expect("not a pull request")));
    }

    fn add_id_and_author(&self, author: &str, mut item: Value) -> Value {
        item["id"] = self.state.update_state(GitHubState::allocate_id).into();
        item["user"] = json!({ "login": author, "type": "User" });
        item
    }

    pub fn add_comment(&self, number: u32, author: &str, text: &str) {
        let comment = self.add_id_and_author(author, json!({ "body": text }));
        self.update_issue(number, |issue| issue.comments.push(comment));
    }

    pub fn set_labels(&self, number: u32, labels: &[&str]) {
        self.update_issue(number, |issue| issue.labels = labels.iter().map(ToString::to_string).collect());
    }

    /// `reason` is `completed` or `not_planned`.
    pub fn close_issue(&self, number: u32, reason: &'static str) {
        self.update_issue(number, |issue| issue.close_reason = Some(reason));
    }

    /// Adds a pull request for `branch` of the remote. If `from_fork` is set, the branch is deleted, so its commit is
    /// reachable only under `refs/pull`.
    pub fn add_pull_request(&self, number: u32, title: &str, branch: &str, from_fork: bool) {
        self.remote.run_git(&["update-ref", &format!("refs/pull/{number}/head"), branch]).unwrap();
        if from_fork {
            self.remote.run_git(&["branch", "-D", branch]).unwrap();
        }
        let pull = Some(PullRequest { from_fork, ..PullRequest::new(branch, "main") });
        self.state.update_state(|state| state.issues.insert(number, Issue { pull, ..Issue::new(title, "") }));
    }

    /// `verdict` is `APPROVED`, `CHANGES_REQUESTED` or `COMMENTED`.
    pub fn add_review(&self, number: u32, author: &str, verdict: &str, text: &str) {
        let review = self.add_id_and_author(author, json!({ "state": verdict, "body": text }));
        self.update_pull_request(number, |pull| pull.reviews.push(review));
    }

    pub fn add_review_comment(&self, number: u32, author: &str, path: &str, text: &str) {
        let comment = json!({ "path": path, "line": 1, "diff_hunk": "@@ -0,0 +1 @@\n+dark", "body": text });
        let comment = self.add_id_and_author(author, comment);
        self.update_pull_request(number, |pull| pull.comments.push(comment));
    }

    /// Replies to the first review comment.
    pub fn add_review_reply(&self, number: u32, author: &str, text: &str) {
        let mut reply = self.add_id_and_author(author, json!({ "body": text }));
        self.update_pull_request(number, |pull| {
            let first_comment = pull.comments.first().unwrap();
            ["path", "line", "diff_hunk"].into_iter().for_each(|field| reply[field] = first_comment[field].clone());
            reply["in_reply_to_id"] = first_comment["id"].clone();
            pull.comments.push(reply);
        });
    }

    /// Adds a completed GitHub Actions job for the pull request's current head commit.
    pub fn add_check_run(&self, number: u32, name: &str, conclusion: &str, log: &str) {
        let head = self.get_head_commit(number);
        self.state.update_state(|state| {
            let run = json!({
                "id": state.allocate_id(), "name": name, "head_sha": head, "status": "completed", "conclusion": conclusion,
                "output": { "title": null, "summary": null, "text": null }, "app": { "slug": "github-actions" },
            });
            state.jobs.push((run, log.to_owned()));
        });
    }

    pub fn add_commit_status(&self, number: u32, context: &str, outcome: &str, description: &str) {
        let head = self.get_head_commit(number);
        self.state.update_state(|state| {
            let status =
                json!({ "id": state.allocate_id(), "context": context, "state": outcome, "description": description });
            state.statuses.push((head, status));
        });
    }

    pub fn get_head_commit(&self, number: u32) -> String {
        self.state
            .read_state(|state| self.remote.resolve_pull_head(number, state.issues[&number].pull.as_ref().unwrap()))
    }

    /// Creates a real merge commit, and closes the issues that the body references with a closing keyword.
    pub fn merge_pull_request(&self, number: u32) {
        self.remote.merge_into_main(&self.get_head_commit(number)).expect("the pull request has conflicts");
        self.record_merge(number);
    }

    pub fn squash_pull_request(&self, number: u32) {
        let tree = self.remote.write_merge_tree(&self.get_head_commit(number)).expect("the pull request has conflicts");
        let commit = self.remote.run_git(&["commit-tree", "-p", "main", "-m", "Squashed", &tree]).unwrap();
        self.remote.run_git(&["update-ref", "refs/heads/main", &commit]).unwrap();
        self.record_merge(number);
    }

    fn record_merge(&self, number: u32) {
        self.state.update_state(|state| {
            let issue = state.issues.get_mut(&number).unwrap();
            issue.pull.as_mut().unwrap().is_merged = true;
            for closed_number in issue.parse_closed_issues().into_iter().chain([number]) {
                state.issues.entry(closed_number).and_modify(|issue| issue.close_reason = Some("completed"));
            }
        });
    }

    pub fn deny_scope(&self, scope: Scope) {
        self.state.update_state(|state| state.denied_scopes.push(scope));
    }

    pub fn allow_all_scopes(&self) {
        self.state.update_state(|state| state.denied_scopes.clear());
    }

    /// Starts a rate limit of `duration` at the next request whose request line starts with `prefix`, such as `POST
    /// /pulls`.
    pub fn inject_rate_limit(&self, prefix: &str, duration: Duration) {
        self.state.update_state(|state| state.pending_rate_limit = Some((prefix.to_owned(), duration)));
    }

    /// The next request whose request line starts with `prefix` is processed at once, but its response is sent only
    /// when the returned guard is dropped.
    pub fn delay_next_response(&self, prefix: &str) -> DropGuard {
        let release = CancellationToken::new();
        self.state.update_state(|state| state.pending_delay = Some((prefix.to_owned(), release.clone())));
        release.drop_guard()
    }

    /// Waits for the request that `delay_next_response` selected.
    pub async fn wait_for_delayed_request(&self) {
        self.state.wait_until("the delayed request", |state| state.pending_delay.is_none().then_some(())).await;
    }

    /// Applies `change` between two polls that request `prefix`, and delays the first response that includes it.
    pub async fn delay_polled_change(&self, prefix: &str, change: impl FnOnce(&Self)) -> DropGuard {
        let previous_response = self.delay_next_response(prefix);
        self.wait_for_delayed_request().await;
        change(self);
        let response = self.delay_next_response(prefix);
        drop(previous_response);
        self.wait_for_delayed_request().await;
        response
    }

    /// Waits for a pull request whose body contains `text`.
    pub async fn wait_for_pull_request(&self, text: &str) -> (u32, Issue) {
        let find = |state: &GitHubState| {
            let matching_pull = state.list_pull_requests().find(|(_, issue)| issue.body.contains(text));
            matching_pull.map(|(number, issue)| (number, issue.clone()))
        };
        self.state.wait_until(&format!("a pull request with {text:?}"), find).await
    }

    /// Waits for `additional_count` more requests whose request line starts with `prefix`. Three requests guarantee
    /// that one complete poll has been processed.
    pub async fn wait_for_requests(&self, prefix: &str, additional_count: usize) {
        let count_requests = |state: &GitHubState| {
            state.requests.iter().filter(|request| request.request_line.starts_with(prefix)).count()
        };
        let expected_count = self.state.read_state(count_requests) + additional_count;
        self.state.wait_until(prefix, |state| (count_requests(state) >= expected_count).then_some(())).await;
    }
}

fn get_unix_time() -> i64 {
    Utc::now().timestamp()
}
