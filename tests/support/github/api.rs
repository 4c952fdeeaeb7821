//! The fake's REST API: authentication, rate limits, token permissions, pagination and ETags for each resource.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::Query,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{GitHubState, Issue, PullRequest, REPOSITORY, RecordedRequest, Remote, Scope, TOKEN, get_unix_time};
use crate::support::observable::Observable;

type QueryParameters = BTreeMap<String, String>;
/// An HTTP status code and a JSON body.
type ErrorResponse = (u16, Value);

struct RequestHandler<'a> {
    state: &'a mut GitHubState,
    remote: &'a Remote,
    url: &'a str,
    path: &'a str,
    query: QueryParameters,
    next_link: Option<String>,
}

pub fn build_router(state: Observable<GitHubState>, remote: Remote, url: String) -> Router {
    let handle_request = move |method: Method,
                               uri: Uri,
                               Query(query): Query<QueryParameters>,
                               headers: HeaderMap,
                               body: Bytes| async move {
        let strip_repository_prefix =
            |text: &str| text.strip_prefix(&format!("/repos/{REPOSITORY}")).unwrap_or("/?").to_owned();
        let (path, request_line) =
            (strip_repository_prefix(uri.path()), format!("{method} {}", strip_repository_prefix(&uri.to_string())));
        let (response, delay) = state.update_state(|state| {
            let delay = state.pending_delay.take_if(|(prefix, _)| request_line.starts_with(prefix.as_str()));
            let mut handler = RequestHandler { state, remote: &remote, url: &url, path: &path, query, next_link: None };
            let response = handler
                .apply_rate_limit(&request_line)
                .unwrap_or_else(|| handler.build_response(&method, &headers, &body));
            state.requests.push(RecordedRequest { request_line, status: response.status().as_u16() });
            (response, delay)
        });
        if let Some((_, release)) = delay {
            release.cancelled().await;
        }
        response
    };
    Router::new().fallback(handle_request)
}

fn reject_request<T>(status: u16, message: &str) -> Result<T, ErrorResponse> {
    Err((status, json!({ "message": message })))
}

fn build_not_found_error() -> ErrorResponse {
    (404, json!({ "message": "Not Found" }))
}

fn reject_as_invalid<T>(error: Value) -> Result<T, ErrorResponse> {
    Err((422, json!({ "message": "Validation Failed", "errors": [error] })))
}

impl RequestHandler<'_> {
    fn apply_rate_limit(&mut self, request_line: &str) -> Option<Response> {
        if let Some((_, duration)) =
            self.state.pending_rate_limit.take_if(|(prefix, _)| request_line.starts_with(prefix.as_str()))
        {
            self.state.rate_limited_until = get_unix_time() + duration.as_secs().cast_signed();
        }
        let reset = Some(self.state.rate_limited_until).filter(|reset| get_unix_time() < *reset)?;
        let headers = [("x-ratelimit-remaining", "0".to_owned()), ("x-ratelimit-reset", reset.to_string())];
        Some((StatusCode::FORBIDDEN, headers, Json(json!({ "message": "API rate limit exceeded" }))).into_response())
    }

    fn build_response(&mut self, method: &Method, headers: &HeaderMap, body: &[u8]) -> Response {
        let value = match self.authorize_request(method, headers).and_then(|()| self.route_request(method, body)) {
            Ok(Value::String(log)) => return log.into_response(),
            Ok(value) => value,
            Err((status, body)) => return (StatusCode::from_u16(status).unwrap(), Json(body)).into_response(),
        };
        let mut hasher = DefaultHasher::new();
        value.to_string().hash(&mut hasher);
        let etag = format!("W/\"{:x}\"", hasher.finish());
        // A 304 response has no `Link` header.
        if headers.get(header::IF_NONE_MATCH).is_some_and(|cached_etag| cached_etag == &etag) {
            return (StatusCode::NOT_MODIFIED, [(header::ETAG, etag)]).into_response();
        }
        let status = if method == Method::POST { StatusCode::CREATED } else { StatusCode::OK };
        (status, [(header::ETAG, etag)], self.next_link.take().map(|link| [(header::LINK, link)]), Json(value))
            .into_response()
    }

    fn authorize_request(&self, method: &Method, headers: &HeaderMap) -> Result<(), ErrorResponse> {
        let required_scope = match self.path {
            _ if method != Method::GET => Some(Scope::WritePulls),
            path if path.starts_with("/issues") => Some(Scope::ReadIssues),
            path => path.ends_with("/check-runs").then_some(Scope::ReadChecks),
        };
        match (self.state.outage_status, headers.get(header::AUTHORIZATION)) {
            (Some(status), _) => reject_request(status, "Server Error"),
            _ if !headers.contains_key(header::USER_AGENT) => {
                reject_request(403, "Please make sure your request has a User-Agent")
            }
            (_, Some(authorization)) if authorization != &format!("Bearer {TOKEN}") => {
                reject_request(401, "Bad credentials")
            }
            (_, None) if method != Method::GET => reject_request(401, "Requires authentication"),
            _ if required_scope.is_some_and(|scope| self.state.denied_scopes.contains(&scope)) => {
                reject_request(403, "Resource not accessible by personal access token")
            }
            _ => Ok(()),
        }
    }

    fn route_request(&mut self, method: &Method, body: &[u8]) -> Result<Value, ErrorResponse> {
        let parts: Vec<_> = self.path.split('/').skip(1).collect();
        let number = parts.get(1).and_then(|part| part.parse::<u32>().ok()).unwrap_or_default();
        let issue = self.state.issues.get(&number).cloned().ok_or_else(build_not_found_error);
        let pull = issue.clone().and_then(|issue| issue.pull.ok_or_else(build_not_found_error));
        let parse_body =
            || serde_json::from_slice::<Value>(body).or_else(|_| reject_request(400, "Problems parsing JSON"));
        let find_jobs = |state: &GitHubState, commit: &str| -> Vec<Value> {
            state.jobs.iter().map(|(job, _)| job.clone()).filter(|job| job["head_sha"] == commit).collect()
        };
        Ok(match (method.as_str(), &parts[..]) {
            ("GET", []) => json!({ "full_name": REPOSITORY, "default_branch": "main" }),
            ("GET", ["issues"]) => self.list_issues(|_, _| true, Self::serialize_issue),
            ("GET", ["issues", _]) => self.serialize_issue(number, &issue?),
            ("GET", ["issues", _, "comments"]) => self.paginate_items(issue?.comments),
            ("GET", ["pulls"]) => self.list_issues(
                |handler, issue| issue.pull.as_ref().is_some_and(|pull| handler.has_head(pull)),
                Self::serialize_pull_request,
            ),
            ("GET", ["pulls", _]) => pull.and(issue).map(|issue| self.serialize_pull_request(number, &issue))?,
            ("GET", ["pulls", _, "reviews"]) => self.paginate_items(pull?.reviews),
            ("GET", ["pulls", _, "comments"]) => self.paginate_items(pull?.comments),
            ("POST", ["pulls"]) => self.create_pull_request(&parse_body()?)?,
            ("PATCH", ["pulls", _]) => {
                let issue = Issue { body: validate_body(&parse_body()?)?, ..pull.and(issue)? };
                self.state.issues.insert(number, issue.clone());
                self.serialize_pull_request(number, &issue)
            }
            ("GET", ["commits", commit, "check-runs"]) => {
                self.paginate_with_count("check_runs", find_jobs(self.state, commit))
            }
            ("GET", ["commits", commit, "status"]) => {
                let statuses = self.state.statuses.iter().filter(|(status_commit, _)| status_commit == commit);
                self.paginate_with_count("statuses", statuses.map(|(_, status)| status.clone()).collect())
            }
            // The fake models each job as a separate workflow run.
            ("GET", ["actions", "runs"]) => self.paginate_with_count(
                "workflow_runs",
                find_jobs(self.state, self.query.get("head_sha").map_or("", String::as_str)),
            ),
            ("GET", ["actions", "runs", id, "jobs"]) => self.paginate_with_count("jobs", vec![self.find_job(id)?.0]),
            ("GET", ["actions", "jobs", id, "logs"]) => self.find_job(id)?.1.into(),
            ("GET", ["collaborators", user, "permission"]) => {
                json!({ "permission": if *user == "ana" { "write" } else { "read" } })
            }
            _ => return Err(build_not_found_error()),
        })
    }

    fn find_job(&self, id: &str) -> Result<(Value, String), ErrorResponse> {
        self.state
            .jobs
            .iter()
            .find(|(job, _)| job["id"].as_u64() == id.parse().ok())
            .cloned()
            .ok_or_else(build_not_found_error)
    }

    /// GitHub ignores a `head` parameter without an `owner:` prefix.
    fn has_head(&self, pull: &PullRequest) -> bool {
        let requested_head = self.query.get("head").and_then(|head| head.split_once(':'));
        requested_head.is_none_or(|requested_head| requested_head == ("acme", &pull.head))
    }

    /// Sorts newest first, unless `direction` is `asc`.
    fn list_issues(&mut self, filter: fn(&Self, &Issue) -> bool, serialize: fn(&Self, u32, &Issue) -> Value) -> Value {
        let (requested_state, label) =
            (self.query.get("state").map_or("open", String::as_str), self.query.get("labels"));
        let is_match = |issue: &Issue| {
            let has_label = label.is_none_or(|label| issue.labels.iter().any(|name| name.eq_ignore_ascii_case(label)));
            has_label && ["all", get_issue_state(issue)].contains(&requested_state) && filter(self, issue)
        };
        let issues = self.state.issues.iter().filter(|(_, issue)| is_match(issue));
        let mut issues: Vec<_> = issues.map(|(number, issue)| serialize(self, *number, issue)).collect();
        if self.query.get("direction").is_none_or(|direction| direction != "asc") {
            issues.reverse();
        }
        self.paginate_items(issues)
    }

    fn paginate_items(&mut self, items: Vec<Value>) -> Value {
        let parse_parameter =
            |name, default: usize| self.query.get(name).map_or(default, |value| value.parse().unwrap());
        let (page, page_size) = (parse_parameter("page", 1), parse_parameter("per_page", 30).min(100));
        if page * page_size < items.len() {
            let mut query = self.query.clone();
            query.insert("page".to_owned(), (page + 1).to_string());
            let next_url =
                reqwest::Url::parse_with_params(&format!("{}/repos/{REPOSITORY}{}", self.url, self.path), query);
            self.next_link = Some(format!("<{}>; rel=\"next\"", next_url.unwrap()));
        }
        items.into_iter().skip((page - 1) * page_size).take(page_size).collect()
    }

    fn paginate_with_count(&mut self, name: &str, items: Vec<Value>) -> Value {
        json!({ "total_count": items.len(), name: self.paginate_items(items) })
    }

    fn serialize_issue(&self, number: u32, issue: &Issue) -> Value {
        let mut response = json!({
            "number": number, "title": issue.title, "body": Some(&issue.body).filter(|body| !body.is_empty()),
            "user": { "login": "bo", "type": "User" }, "state": get_issue_state(issue), "comments": issue.comments.len(),
            "state_reason": issue.close_reason.filter(|_| issue.pull.is_none()),
            "labels": issue.labels.iter().map(|name| json!({ "name": name })).collect::<Value>(),
        });
        if let Some(pull) = &issue.pull {
            response["pull_request"] = json!({ "merged_at": pull.is_merged.then_some("2026-01-01T00:00:00Z") });
        }
        response
    }

    fn serialize_pull_request(&self, number: u32, issue: &Issue) -> Value {
        let pull = issue.pull.as_ref().unwrap();
        let head = self.remote.resolve_pull_head(number, pull);
        let mut response = json!({
            "number": number, "title": issue.title, "body": issue.body, "state": get_issue_state(issue),
            "html_url": format!("https://github.example/{REPOSITORY}/pull/{number}"),
            "head": { "ref": pull.head, "sha": head, "repo": { "full_name": if pull.from_fork { "eve/web" } else { REPOSITORY } } },
            "base": { "ref": pull.base, "sha": self.remote.get_branch_tip(&pull.base), "repo": { "full_name": REPOSITORY } },
        });
        // GitHub omits these fields from a list, and has not computed them yet for a new pull request.
        if self.path != "/pulls" {
            response["merged"] = pull.is_merged.into();
            response["mergeable"] = self.remote.write_merge_tree(&head).is_some().into();
        }
        response
    }

    fn create_pull_request(&mut self, payload: &Value) -> Result<Value, ErrorResponse> {
        let [title, head, base] = ["title", "head", "base"].map(|field| payload[field].as_str().unwrap_or_default());
        let field_checks = [
            ("title", title.is_empty()),
            ("head", self.remote.get_branch_tip(head).is_none()),
            ("base", self.remote.get_branch_tip(base).is_none()),
        ];
        if let Some((field, _)) = field_checks.iter().find(|(_, is_invalid)| *is_invalid) {
            return reject_as_invalid(json!({ "resource": "PullRequest", "field": field, "code": "invalid" }));
        }
        let is_duplicate = |issue: &Issue| {
            issue.close_reason.is_none()
                && issue.pull.as_ref().is_some_and(|pull| pull.head == head && pull.base == base)
        };
        if self.state.issues.values().any(is_duplicate) {
            return reject_as_invalid(
                json!({ "code": "custom", "message": format!("A pull request already exists for acme:{head}.") }),
            );
        }
        if self.remote.run_git(&["merge-base", "--is-ancestor", head, base]).is_some() {
            return reject_as_invalid(
                json!({ "code": "custom", "message": format!("No commits between {base} and {head}") }),
            );
        }
        let issue = Issue { pull: Some(PullRequest::new(head, base)), ..Issue::new(title, &validate_body(payload)?) };
        let number = self.state.issues.keys().copied().fold(150, u32::max) + 1;
        self.remote.run_git(&["update-ref", &format!("refs/pull/{number}/head"), head]);
        self.state.issues.insert(number, issue.clone());
        if std::mem::take(&mut self.state.should_fail_after_create) {
            return reject_request(502, "Server Error");
        }
        Ok(self.serialize_pull_request(number, &issue))
    }
}

fn get_issue_state(issue: &Issue) -> &'static str {
    issue.close_reason.map_or("open", |_| "closed")
}

fn validate_body(payload: &Value) -> Result<String, ErrorResponse> {
    match payload["body"].as_str().unwrap_or_default() {
        body if body.chars().count() > 65_536 => {
            reject_as_invalid(json!({ "code": "custom", "message": "body is too long" }))
        }
        body => Ok(body.to_owned()),
    }
}
