//! Views of tasks and conversations: the overview of all threads, and the details of one.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use serde::Serialize;

use super::ButtonView;
use crate::{
    chat::board::{Board, BoardError, Result, build_chat_context, find_root_id, html},
    config::BOARD_WORKSPACE_ID,
    domain::{
        AgentId, CommandRun, CommitSummary, GlobalState, IssueNumber, PauseReason, ProjectId, PullRequestState, Role,
        Seq, TaskState, Thread, ThreadSelector, Time, Verdict, WorkspaceId, truncate_line,
    },
    rules::{self, Activity, OutcomeText, parse},
    store::BoardId,
};

const MAX_RECENT_THREADS: u32 = 50;
const MAX_ENDED_TASKS: usize = 100;

#[derive(Serialize)]
pub struct Overview {
    /// The workspace for tasks that do not originate from a chat.
    home: WorkspaceId,
    projects: Vec<ProjectId>,
    agents: Vec<AgentView>,
    paused: bool,
    spent_today_usd: f64,
    exchange_limit: u32,
    /// The connection error of each workspace that is not receiving events.
    connection_errors: BTreeMap<WorkspaceId, String>,
    /// The number of ended tasks that are not in `cards`, which contains every open task.
    omitted_task_count: usize,
    cards: Vec<Card>,
}

#[derive(Serialize)]
struct AgentView {
    name: AgentId,
    role: Role,
    description: String,
}

#[derive(Serialize)]
struct Card {
    /// The thread's identifier in routes and API paths: `T7` for a task, or `m` and the root message id for a
    /// conversation.
    name: String,
    /// The id of the root message, if the thread is on the board.
    root: Option<BoardId>,
    workspace: WorkspaceId,
    label: Option<String>,
    title: String,
    state: Option<&'static str>,
    project: ProjectId,
    owner: Option<AgentId>,
    /// The agent whose turn is running.
    running_agent: Option<AgentId>,
    is_running: bool,
    /// The current activity, or the outcome of a finished task.
    activity: String,
    /// True if `activity` starts with the name of the agent that is working.
    is_agent_working: bool,
    request: Option<InputRequestView>,
    exchanges: u32,
    cost: Option<String>,
    commit_summary: Option<CommitSummary>,
    check_passed: Option<bool>,
    approved: bool,
    pull: Option<PullRequestView>,
    /// The end time of a finished task, otherwise the thread's creation time.
    since: Time,
}

/// A pending request for user input.
#[derive(Serialize)]
struct InputRequestView {
    html: String,
    buttons: Vec<ButtonView>,
}

#[derive(Serialize)]
struct PullRequestView {
    number: IssueNumber,
    url: String,
    state: PullRequestState,
}

#[derive(Serialize)]
pub struct ThreadDetails {
    #[serde(flatten)]
    card: Card,
    branch: Option<String>,
    /// The thread's URL, if it is in another workspace.
    link: Option<String>,
    check: Option<CommandRun>,
    worked_seconds: f64,
    last_entry: Seq,
    active_at: Time,
}

impl Board {
    /// Loads a thread by [`Card::name`], or a task by its issue number.
    pub(in crate::chat::board) async fn load_thread_by_name(&self, name: &str) -> Result<Thread> {
        let root = name.strip_prefix('m').and_then(|root| root.parse().ok()).map(BoardId);
        let selector = root.map(|root| ThreadSelector::Address(build_chat_context(Some(root)).to_address()));
        let select_task = || {
            parse::parse_task_name(name).map(|name| rules::select_task_thread(&name, None, &self.engine.get_settings()))
        };
        let selector = selector.or_else(select_task).unwrap_or(ThreadSelector::None);
        self.reader.find_thread(&selector).await?.ok_or(BoardError::NotFound("There is no such task or thread."))
    }

    pub(in crate::chat::board) async fn load_overview(&self) -> Result<Overview> {
        let (settings, now) = (self.engine.get_settings(), Utc::now());
        let global_state = self.reader.load_global_state().await?;
        let recent_threads = self
            .reader
            .list_active_threads(&WorkspaceId::new(BOARD_WORKSPACE_ID), now - TimeDelta::days(7), MAX_RECENT_THREADS)
            .await?;
        let is_active_conversation =
            |thread: &Thread| thread.task.is_none() && (thread.pause.is_some() || thread.running.is_some());
        let mut cards = Vec::new();
        let tasks = self.reader.list_tasks(MAX_ENDED_TASKS).await?;
        // Task numbers are consecutive, and tasks are never deleted.
        let omitted_task_count = (global_state.last_task.0 as usize).saturating_sub(tasks.len());
        for thread in tasks.into_iter().chain(recent_threads.into_iter().filter(is_active_conversation)) {
            cards.push(self.build_card(&thread, &global_state).await?);
        }
        let agents = settings.agents.iter();
        let health = self.health.get_statuses().into_iter();
        Ok(Overview {
            home: settings.default_workspace.clone(),
            projects: settings.projects.iter().map(|project| project.id.clone()).collect(),
            agents: agents
                .map(|agent| AgentView {
                    name: agent.id.clone(),
                    role: agent.role,
                    description: agent.description.clone(),
                })
                .collect(),
            paused: global_state.paused,
            spent_today_usd: self.get_daily_cost_usd(&global_state),
            exchange_limit: settings.limits.exchanges,
            connection_errors: health
                .filter_map(|(workspace, status)| Some((workspace, self.redact_text(status.err()?))))
                .collect(),
            omitted_task_count,
            cards,
        })
    }

    pub(in crate::chat::board) fn get_daily_cost_usd(&self, global_state: &GlobalState) -> f64 {
        global_state.get_daily_cost(self.engine.get_settings().to_local_date(Utc::now())).usd
    }

    pub(in crate::chat::board) async fn load_thread_details(&self, thread: &Thread) -> Result<ThreadDetails> {
        let link = match thread.address.as_ref().filter(|address| find_root_id(address).is_none()) {
            Some(address) => self.resolve_url(address).await,
            None => None,
        };
        Ok(ThreadDetails {
            card: self.build_card(thread, &self.reader.load_global_state().await?).await?,
            branch: rules::get_task_checkout(thread).map(|checkout| checkout.branch),
            link,
            check: thread.task.as_ref().and_then(|task| task.last_check.clone()),
            worked_seconds: thread.total_usage.seconds,
            last_entry: thread.last_entry,
            active_at: thread.active_at,
        })
    }

    async fn build_card(&self, thread: &Thread, global_state: &GlobalState) -> Result<Card> {
        let (task, root) = (thread.task.as_ref(), thread.address.as_ref().and_then(find_root_id));
        let (name, title) = match (task, root) {
            (Some(task), _) => (format!("T{}", task.number), task.title.clone()),
            (None, root) => {
                let root = root.unwrap_or(BoardId(0));
                let title = self.messages.load_message(root).await?.and_then(|root| root.content.thread_title);
                (format!("m{}", root.0), title.unwrap_or_else(|| "Conversation".to_owned()))
            }
        };
        let activity = rules::describe_activity(thread, global_state, &self.engine.get_settings(), Utc::now());
        let is_running = thread.get_foreground_step().is_some();
        let outcome = task.filter(|_| !is_running && thread.pause.is_none()).and_then(rules::describe_task_outcome);
        let activity_text = match outcome {
            Some(OutcomeText { symbol, description }) => {
                format!("{symbol} {}", description.to_plain(|_| String::new()))
            }
            None => activity.to_string(),
        };
        let submission = task.and_then(|task| task.submission.as_ref());
        let review = submission.and_then(|submission| submission.review.as_ref());
        let has_failed_check = task.and_then(|task| task.last_check.as_ref()).is_some_and(|check| !check.passed);
        let pull_request = task
            .and_then(|task| task.pull_request.as_ref())
            .filter(|pull_request| html::is_http_url(&pull_request.url));
        Ok(Card {
            name,
            root,
            workspace: thread.workspace.clone(),
            label: task.map(|task| task.format_label()),
            title: self.redact_text(title),
            state: thread.get_task_state().map(TaskState::as_str),
            project: thread.project.clone(),
            owner: thread.owner.clone(),
            running_agent: thread.get_running_agent(),
            is_running,
            activity: truncate_line(&self.redact_text(activity_text), 200),
            is_agent_working: matches!(activity, Activity::AgentWorking(_)),
            request: self.build_input_request_view(thread, root.is_some()),
            exchanges: thread.exchanges,
            cost: thread.total_usage.format_cost(),
            commit_summary: submission
                .map(|submission| submission.commit_summary.clone())
                .filter(|summary| summary.files > 0),
            // A passed check counts only while its commit is the current submission.
            check_passed: submission
                .is_some_and(|submission| submission.check_passed)
                .then_some(true)
                .or(has_failed_check.then_some(false)),
            approved: review.is_some_and(|review| review.verdict == Verdict::Approve),
            pull: pull_request.map(|pull_request| PullRequestView {
                number: pull_request.number,
                url: pull_request.url.clone(),
                state: pull_request.state,
            }),
            since: task.and_then(|task| task.ended_at).unwrap_or(thread.opened_at),
        })
    }

    fn build_input_request_view(&self, thread: &Thread, is_on_board: bool) -> Option<InputRequestView> {
        let input_request = thread.iter_open_input_requests().next();
        // A question without choices has no buttons, and therefore no `InputRequest`.
        let text = match (input_request, thread.pause.as_ref().map(|pause| &pause.reason)) {
            (_, Some(PauseReason::Question(question))) => question.text.as_str().into(),
            (Some(input_request), _) => input_request.message.text.clone(),
            (None, pause) => pause.map(|_| Default::default())?,
        };
        let buttons = input_request
            .filter(|_| is_on_board)
            .map(|input_request| self.build_button_views(&input_request.message.buttons));
        Some(InputRequestView { html: self.render_redacted_html(text), buttons: buttons.unwrap_or_default() })
    }
}
