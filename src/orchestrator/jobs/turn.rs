//! Runs one turn: prepares the working directory, session and prompt, then looks for changes.

use tokio::sync::watch;
use tracing::info;

use super::{
    JobContext, PermissionReceiver, checkout::restore_checkout, make_start_error, prompt_builder,
    turn_supervisor::TurnSupervisor,
};
use crate::{
    domain::{Agent, JobEvent, MAX_RESPONSE_BYTES, Project, SessionOrigin, TurnError, TurnResult, TurnSpec},
    panic_safety::catch_panic,
    ports::{Activity, Prompt, PromptEnd, RepoError, RepoResult, SessionSpec, TurnOutput, WorkingDirectory},
    prompt::Templates,
    rules,
};

/// The agent may have finished its response with the model request that spent its allowance.
const PROMPT_AFTER_RENEWAL: &str = "Your session was reopened, which ended any running commands. This is still the \
    same turn: what you wrote will be posted, and tool calls that returned a result apply. Continue from where you \
    stopped, and repeat only an interrupted tool call that had no effect. If you had finished, answer only NO_REPLY.";

pub(super) async fn run_turn(
    context: &JobContext,
    spec: &TurnSpec,
    permission_receiver: PermissionReceiver,
    activity: watch::Sender<Activity>,
) -> TurnResult {
    let mut result = TurnResult::default();
    let turn_result = catch_panic(run_agent_turn(context, spec, permission_receiver, activity, &mut result)).await;
    result.error = turn_result.map_or_else(|panic| Some(context.make_panic_error(&panic)), Result::err);
    result.changed = detect_changes(context, spec).await;
    context.services.redactor.redact_text(&mut result.response);
    match &result.error {
        Some(error) => info!(?error, "turn failed"),
        None => info!(seconds = format_args!("{:.1}", result.seconds), "turn ended"),
    }
    result
}

fn make_checkout_error(error: RepoError) -> TurnError {
    TurnError::Fatal(format!("cannot work in its checkout: {error}"))
}

/// Runs after every turn, including one that panicked or was cancelled before it started.
async fn detect_changes(context: &JobContext, spec: &TurnSpec) -> bool {
    let Some(checkout) = spec.checkout.as_ref().filter(|_| spec.detect_changes) else { return false };
    let has_changes = || context.services.checkouts.has_changes(checkout, spec.baseline.as_ref());
    // A failed comparison counts as a change, so that unverified work is never reported as complete.
    context.retry_transient(has_changes).await.unwrap_or(true)
}

async fn run_agent_turn(
    context: &JobContext,
    spec: &TurnSpec,
    mut permission_receiver: PermissionReceiver,
    activity: watch::Sender<Activity>,
    result: &mut TurnResult,
) -> Result<(), TurnError> {
    let settings = context.engine.get_settings();
    let project = settings.require_project(&spec.project).map_err(make_start_error)?;
    let agent = settings
        .find_agent(spec.agent.as_str())
        .ok_or_else(|| make_start_error("it is no longer configured; restore its configuration"))?;
    if context.cancellation.is_cancelled() {
        return Ok(());
    }
    // Short-lived futures are boxed, so that the turn's future does not retain their memory.
    let preparation_result = Box::pin(prepare_working_directory(context, spec, agent, project)).await;
    context.clear_phase();
    let Some(working_directory) = preparation_result.map_err(make_checkout_error)? else { return Ok(()) };
    // The slot is acquired after the directory is ready, so that preparing it does not block other threads.
    let Some(slot) = context.acquire_turn_slot().await else { return Ok(()) };

    // A hold can begin while the turn waits for its directory or its slot.
    let open_allowance_usd = context.services.agents.get_open_allowance(context.thread, &agent.id);
    let Some(mut grant) = context.request_grant(open_allowance_usd).await else {
        result.deferred = true;
        return Ok(());
    };

    let project_files = working_directory.project_files.display().to_string();
    let templates = Templates { settings: &settings, agent, project, spec, project_files: &project_files };
    let mut supervisor = TurnSupervisor::new(context, project, &working_directory, slot);
    let mut handle = spec.handle.clone();
    // Each further iteration renews the allowance of an agent that has stopped at the previous one.
    loop {
        let session_spec = SessionSpec {
            agent: agent.clone(),
            working_directory: working_directory.clone(),
            access: spec.access,
            handle,
            instructions: templates.render_instructions().map_err(make_start_error)?,
            is_first_turn: spec.is_first_turn && !result.prompted,
            session_usd: grant.session_usd,
            allowance_usd: grant.allowance_usd,
        };
        let open_future = context.services.agents.open_session(session_spec);
        let Some(session) = context.cancellation.run_until_cancelled(open_future).await.transpose()? else {
            return Ok(());
        };
        let session_origin = session.get_origin();
        handle = Some(session.get_handle());
        let has_prompt = result.prompted && session_origin == SessionOrigin::Resumed;
        let prompt = if has_prompt {
            Prompt { text: PROMPT_AFTER_RENEWAL.to_owned(), images: Vec::new() }
        } else {
            let is_new_session = rules::is_new_session(spec, session_origin);
            Box::pin(prompt_builder::build_prompt(context, &templates, &working_directory, is_new_session)).await?
        };
        if !has_prompt && rules::should_report_turn_start(spec, session_origin) {
            context.report_event(JobEvent::Started(session.get_handle(), session_origin)).await;
        }

        result.prompted = true;
        let (remaining_time, stall_timeout) = (spec.remaining_time, settings.limits.stall_timeout);
        let output = supervisor
            .run_prompt(session, prompt, activity.clone(), &mut permission_receiver, remaining_time, stall_timeout)
            .await;
        result.seconds = supervisor.get_working_time().as_secs_f64();
        if let Err(TurnError::UsageLimit { resets_at, .. }) = output {
            context.report_event(JobEvent::UsageLimitReached(resets_at)).await;
        }
        let TurnOutput { response, end, prompt_discarded } = output?;
        append_response(&mut result.response, &response);
        (result.stopped, result.prompted) = (end != PromptEnd::Completed, has_prompt || !prompt_discarded);
        if end != PromptEnd::AllowanceSpent {
            return Ok(());
        }
        let Some(next_grant) = context.request_grant(None).await else { return Ok(()) };
        grant = next_grant;
    }
}

/// Appends `text` to `response` as a new paragraph, within `MAX_RESPONSE_BYTES`.
fn append_response(response: &mut String, text: &str) {
    if !response.is_empty() {
        response.push_str("\n\n");
    }
    response.push_str(text);
    response.truncate(response.floor_char_boundary(MAX_RESPONSE_BYTES));
}

/// Returns `None` if the turn is cancelled while waiting.
async fn prepare_working_directory(
    context: &JobContext,
    spec: &TurnSpec,
    agent: &Agent,
    project: &Project,
) -> RepoResult<Option<WorkingDirectory>> {
    let checkouts = &context.services.checkouts;
    let Some(checkout) = &spec.checkout else {
        let prepare_directory =
            || checkouts.prepare_read_only_directory(project, context.thread, agent, spec.audience.as_deref());
        return context.cancellation.run_until_cancelled(context.retry_transient(prepare_directory)).await.transpose();
    };
    let control = context.create_command_control();
    context
        .report_notice(context.retry_transient(|| restore_checkout(context, project, checkout, &control)).await?)
        .await;
    let usage = rules::select_checkout_usage(spec);
    let prepare_directory = || checkouts.prepare_task_directory(project, checkout, agent, &usage, &control);
    let (working_directory, notice) = context.retry_transient(prepare_directory).await?;
    context.report_notice(notice).await;
    Ok(Some(working_directory))
}
