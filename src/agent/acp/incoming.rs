//! Converts an agent's notifications and permission requests from ACP types to threadcrew's types.

use std::path::PathBuf;

use agent_client_protocol::{
    UntypedMessage,
    v1::{
        Responder,
        schema::{
            self, ContentBlock, PermissionOptionKind, PlanEntryStatus, RequestPermissionOutcome,
            RequestPermissionResponse, SessionUpdate, ToolCallContent, ToolCallStatus, ToolKind,
        },
    },
};
use serde_json::Value;

pub enum Update {
    TextChunk(String),
    ToolCall(Box<ToolCallUpdate>),
    /// The 1-based number of the plan's current step, and the step count.
    PlanStep(Option<(usize, usize)>),
    /// The session's cumulative cost in US dollars.
    TotalCost(f64),
    /// Codex's model request failed. Codex still ends the turn with a normal stop reason.
    ModelFailed,
    /// Any other update, such as a thought chunk. It only resets the stall timer.
    Other,
}

/// A partial update of a tool call. A field that is `None` is unchanged.
#[derive(Clone, Debug, Default)]
pub struct ToolCallUpdate {
    pub id: String,
    pub kind: Option<ToolCallKind>,
    pub title: Option<String>,
    /// The tool's name as set by the agent. The model cannot control it.
    pub name: Option<String>,
    pub locations: Option<Vec<PathBuf>>,
    pub changes: Option<Vec<FileChange>>,
    pub input: Option<Value>,
    pub meta: Option<Value>,
    pub is_finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolCallKind {
    Read,
    Search,
    Edit,
    Run,
    Fetch,
    Other,
}

#[derive(Clone, Debug)]
pub struct FileChange {
    pub path: PathBuf,
    pub old_text: String,
    pub new_text: String,
}

pub(super) fn parse_update(message: UntypedMessage) -> Option<(schema::SessionId, Update)> {
    let params = (message.method == "session/update").then_some(message.params)?;
    let notification: schema::SessionNotification = serde_json::from_value(params).ok()?;
    let update = match notification.update {
        SessionUpdate::AgentMessageChunk(schema::ContentChunk { content: ContentBlock::Text(text), .. }) => {
            Update::TextChunk(text.text)
        }
        SessionUpdate::ToolCall(call) => Update::ToolCall(Box::new(convert_tool_call(call.into()))),
        SessionUpdate::ToolCallUpdate(call) => Update::ToolCall(Box::new(convert_tool_call(call))),
        SessionUpdate::Plan(plan) => {
            let find_step = |status| plan.entries.iter().position(|entry| entry.status == status);
            let current = find_step(PlanEntryStatus::InProgress).or_else(|| find_step(PlanEntryStatus::Pending));
            Update::PlanStep(current.map(|index| (index + 1, plan.entries.len())))
        }
        SessionUpdate::UsageUpdate(schema::UsageUpdate { cost: Some(cost), .. }) if cost.currency == "USD" => {
            Update::TotalCost(cost.amount)
        }
        SessionUpdate::SessionInfoUpdate(schema::SessionInfoUpdate { meta: Some(meta), .. })
            if meta.get("codex").is_some_and(|codex| codex["threadStatus"]["type"] == "systemError") =>
        {
            Update::ModelFailed
        }
        _ => Update::Other,
    };
    Some((notification.session_id, update))
}

fn convert_tool_call(call: schema::ToolCallUpdate) -> ToolCallUpdate {
    let fields = call.fields;
    let to_file_change = |content| match content {
        ToolCallContent::Diff(diff) => {
            Some(FileChange { path: diff.path, old_text: diff.old_text.unwrap_or_default(), new_text: diff.new_text })
        }
        _ => None,
    };
    ToolCallUpdate {
        id: call.tool_call_id.to_string(),
        kind: fields.kind.map(|kind| match kind {
            ToolKind::Read => ToolCallKind::Read,
            ToolKind::Search => ToolCallKind::Search,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => ToolCallKind::Edit,
            ToolKind::Execute => ToolCallKind::Run,
            ToolKind::Fetch => ToolCallKind::Fetch,
            _ => ToolCallKind::Other,
        }),
        title: fields.title,
        name: fields.name,
        locations: fields.locations.map(|locations| locations.into_iter().map(|location| location.path).collect()),
        changes: fields.content.map(|content| content.into_iter().filter_map(to_file_change).collect()),
        input: fields.raw_input,
        meta: call.meta.map(Value::Object),
        is_finished: matches!(fields.status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed)),
    }
}

/// A pending permission request. Dropping it without calling `send_decision` responds with `cancelled`.
pub struct PermissionRequest {
    pub call: ToolCallUpdate,
    options: Vec<schema::PermissionOption>,
    outcome: RequestPermissionOutcome,
    responder: Option<Responder<RequestPermissionResponse>>,
}

impl PermissionRequest {
    pub(super) fn new(
        request: schema::RequestPermissionRequest,
        responder: Responder<RequestPermissionResponse>,
    ) -> Self {
        PermissionRequest {
            call: convert_tool_call(request.tool_call),
            options: request.options,
            outcome: RequestPermissionOutcome::Cancelled,
            responder: Some(responder),
        }
    }

    /// Always selects a one-time option. threadcrew stores longer-lived approvals itself, so that it can revoke them.
    pub fn send_decision(mut self, is_allowed: bool) {
        let kind = if is_allowed { PermissionOptionKind::AllowOnce } else { PermissionOptionKind::RejectOnce };
        if let Some(option) = self.options.iter().find(|option| option.kind == kind) {
            let selected = schema::SelectedPermissionOutcome::new(option.option_id.clone());
            self.outcome = RequestPermissionOutcome::Selected(selected);
        }
    }
}

impl Drop for PermissionRequest {
    fn drop(&mut self) {
        if let Some(responder) = self.responder.take() {
            // This fails only if the agent has disconnected.
            let _ = responder.respond(RequestPermissionResponse::new(self.outcome.clone()));
        }
    }
}
