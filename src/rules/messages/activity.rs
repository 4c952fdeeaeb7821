//! Describes what a thread is doing or waiting for.

use std::time::Duration;

use super::{check, hold::describe_hold, pause, task};
use crate::domain::{
    AgentId, BranchName, ChatThreadStatus, CheckoutOperation, CheckoutPhase, GlobalState, InputRequest,
    InputRequestKind, JobSpec, PauseReason, RichText, Settings, Span, Step, Thread, Time, format_duration,
    make_code_block, make_plain_span, truncate_line,
};
use crate::rules::policy::hold;
use crate::text;

const PREPARE_DESCRIPTION: &str = "making the checkout";
const CHECK_DESCRIPTION: &str = "running the check";
const PUBLISH_DESCRIPTION: &str = "opening the pull request";
const UPDATE_DESCRIPTION: &str = "updating the checkout";

/// What a thread is doing or waiting for. It displays as a lowercase sentence fragment.
pub enum Activity {
    AgentWorking(AgentId),
    Other(String),
}

impl std::fmt::Display for Activity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Activity::AgentWorking(agent) => write!(formatter, "{agent} is working"),
            Activity::Other(description) => formatter.write_str(description),
        }
    }
}

/// Describes what `thread` is doing or waiting for.
pub fn describe_activity(thread: &Thread, global_state: &GlobalState, settings: &Settings, now: Time) -> Activity {
    if let Some(pause) = &thread.pause {
        return Activity::Other(format!("waiting for a person: {}", pause::describe_pause(pause, settings)));
    }
    if thread.iter_open_input_requests().any(|input_request| input_request.kind != InputRequestKind::Pause) {
        return Activity::Other("waiting for a person to answer a permission request".to_owned());
    }
    // `ReleaseResources` is described only while it delays another step.
    if let Some(running) = thread.running.as_ref().filter(|_| !thread.is_idle()) {
        return Activity::Other(match &running.step {
            _ if running.cancel_requested => "stopping".to_owned(),
            _ if let Some(phase) = describe_thread_phase(thread) => phase,
            Step::Turn(turn_request) => return Activity::AgentWorking(turn_request.agent.clone()),
            Step::Prepare => PREPARE_DESCRIPTION.to_owned(),
            Step::Check => CHECK_DESCRIPTION.to_owned(),
            Step::Publish => PUBLISH_DESCRIPTION.to_owned(),
            _ => UPDATE_DESCRIPTION.to_owned(),
        });
    }
    let queue_index = global_state
        .projects
        .get(&thread.project)
        .and_then(|project| project.queue.iter().position(|id| *id == thread.id));
    Activity::Other(if matches!(thread.chat_status, ChatThreadStatus::Creating(_)) {
        "opening its thread".to_owned()
    } else if !thread.step_queue.has_foreground_steps() {
        "nothing is running".to_owned()
    } else if global_state.paused {
        "waiting for `resume`, because the crew is paused".to_owned()
    } else if let Some(issue) = thread.task.as_ref().and_then(|task| task.blocked_by) {
        format!("waiting until #{issue} is merged")
    } else if let Some(hold) = hold::find_thread_hold(thread, global_state, settings, now) {
        describe_hold(&hold, settings)
    } else if let Some(time) = thread.step_queue.get_retry_time() {
        format!("waiting {} for the model's provider", format_duration((time - now).num_seconds().unsigned_abs()))
    } else {
        format!("number {} in the queue of {}", queue_index.unwrap_or_default() + 1, thread.project)
    })
}

/// Describes the phase of the thread's foreground step, if it has reported one.
pub fn describe_thread_phase(thread: &Thread) -> Option<String> {
    Some(describe_phase(thread.get_foreground_step()?.phase?, thread.task.as_ref()?.get_base_branch()))
}

fn describe_phase(phase: CheckoutPhase, base: Option<&BranchName>) -> String {
    match phase {
        CheckoutPhase::Copying => "copying the project's files".to_owned(),
        CheckoutPhase::RunningSetup => "running `setup`".to_owned(),
        CheckoutPhase::WaitingForDisk => "waiting for free disk space".to_owned(),
        CheckoutPhase::WaitingForCheckSlot => "waiting for another check to finish".to_owned(),
        CheckoutPhase::RunningCheck => CHECK_DESCRIPTION.to_owned(),
        CheckoutPhase::RunningBaseline => format!("{CHECK_DESCRIPTION} on {}", check::format_base_name(base)),
    }
}

/// Returns the plain-text description for the progress line of the job `spec`, such as `Running setup`. Returns `None`
/// for a turn without a `phase`, which its agent describes.
pub fn describe_job_progress(spec: &JobSpec, phase: Option<CheckoutPhase>) -> Option<String> {
    let description = match (spec, phase) {
        (JobSpec::Turn(turn_spec), phase) => describe_phase(phase?, turn_spec.checkout.as_ref()?.base.as_ref()),
        (JobSpec::Checkout(checkout, _), Some(phase)) => describe_phase(phase, checkout.base.as_ref()),
        (JobSpec::Checkout(_, CheckoutOperation::Prepare), None) => PREPARE_DESCRIPTION.to_owned(),
        (JobSpec::Checkout(_, CheckoutOperation::Check { .. }), None) => CHECK_DESCRIPTION.to_owned(),
        (JobSpec::Checkout(_, CheckoutOperation::Publish(_)), None) => PUBLISH_DESCRIPTION.to_owned(),
        (JobSpec::Checkout(..), None) => UPDATE_DESCRIPTION.to_owned(),
    };
    let mut description = description.replace('`', "");
    description[..1].make_ascii_uppercase();
    Some(description)
}

/// Returns a line such as `Editing src/theme.ts · step 2 of 4 · 1m20s`. `step` is the number and the count of the steps
/// in the agent's plan.
pub fn format_progress_line(description: Option<&str>, step: Option<(usize, usize)>, elapsed: Duration) -> String {
    let description = description.map_or("Working".to_owned(), |description| truncate_line(description, 100));
    let step = step.map(|(number, step_count)| format!(" · step {number} of {step_count}")).unwrap_or_default();
    match elapsed.as_secs() {
        seconds @ ..60 => format!("{description}{step} · {seconds}s"),
        seconds => format!("{description}{step} · {}m{:02}s", seconds / 60, seconds % 60),
    }
}

/// Formats the pending question or error and the open requests, for a user who is not viewing the thread.
pub fn format_open_request(thread: &Thread) -> Option<RichText> {
    let parts = Vec::from_iter([format_pause_details(thread), format_button_requests(thread)].into_iter().flatten());
    (!parts.is_empty()).then(|| RichText::from_lines(parts))
}

fn format_pause_details(thread: &Thread) -> Option<RichText> {
    match thread.pause.as_ref().map(|pause| &pause.reason) {
        Some(PauseReason::Question(question)) => {
            let choices =
                (!question.choices.is_empty()).then(|| make_plain_span(format!(" ({})", question.choices.join(" / "))));
            Some(text![make_plain_span(&question.text), choices, "\nAnswer in its thread, or with `steer`."])
        }
        Some(PauseReason::Error { message, output }) => Some(text![
            message.as_str(),
            (!output.is_empty()).then(|| make_code_block("", check::format_output_tail(output)))
        ]),
        Some(PauseReason::ExchangeLimit { summary }) => Some(make_plain_span(summary).into()),
        _ => None,
    }
}

fn format_button_requests(thread: &Thread) -> Option<RichText> {
    let format_request = |request: &InputRequest| match &request.kind {
        InputRequestKind::Pause => None,
        InputRequestKind::Host(host) => Some(format!("A question about the host `{host}` is open.").into()),
        InputRequestKind::Permission { .. } => {
            let code_blocks = request.message.text.0.iter().filter(|span| matches!(span, Span::CodeBlock { .. }));
            Some(RichText(code_blocks.cloned().collect()))
        }
    };
    let open_requests = thread.input_requests.iter().filter(|request| request.outcome.is_none());
    let mut lines = Vec::from_iter(open_requests.filter_map(format_request));
    if lines.is_empty() {
        return None;
    }
    lines.push(text!["The buttons are in the thread", task::format_thread_link(thread)]);
    Some(RichText::from_lines(lines))
}

pub fn format_routing_reason(stored_reason: Option<&str>) -> RichText {
    stored_reason.unwrap_or("No message has been received here.").into()
}

/// Formats the reply to `why`, with one line for each part that is present.
pub fn format_explanation(
    routing_reason: Option<RichText>,
    activity: Option<&str>,
    open_request: Option<RichText>,
) -> RichText {
    let activity = activity.map(|activity| format!("Now: {activity}.").into());
    RichText::from_lines([routing_reason, activity, open_request].into_iter().flatten())
}
