//! An agent's tool calls. Most are validated and stored as pending actions here, and executed when the turn ends.

use crate::domain::{
    AgentId, MessageKind, Note, OutgoingMessage, ProjectId, Question, Review, Spawn, Thread, ToolCall, ToolOutcome,
    Verdict, WorkItemKind, make_plain_span,
};
use crate::rules::{
    Context,
    messages::json::ThreadJson,
    operations::{participants, task::assign},
    policy::{lookup, privacy, routing},
};
use crate::text;

const MAX_SPAWNS: usize = 10;
/// A message has at most 25 buttons, and one is reserved for Other.
const MAX_CHOICES: usize = 24;
/// A question must fit in one message with its buttons.
const MAX_QUESTION_CHARS: usize = 1200;
const MAX_NOTE_CHARS: usize = 300;
/// Limits the prompt size: every new session receives all the notes that its thread may see.
const MAX_TOTAL_NOTE_CHARS: usize = 4000;

pub fn handle_tool_call(call: ToolCall, thread: &mut Thread, cx: &mut Context) {
    cx.decision.tool_outcome = Some(apply_tool_call(call, thread, cx));
}

fn apply_tool_call(call: ToolCall, thread: &mut Thread, cx: &mut Context) -> ToolOutcome {
    let running =
        thread.running.as_ref().filter(|running| !running.cancel_requested).ok_or("This turn has been stopped.")?;
    let agent = thread.get_running_agent().unwrap_or_default();
    if !cx.settings.get_role(&agent).is_some_and(|role| call.to_tool().is_available_to(role)) {
        return Err("Your role does not have this tool.".to_owned());
    }
    let mut pending_actions = running.pending_actions.clone();
    let outcome = match call {
        ToolCall::TasksList => return Ok(list_tasks_for_agent(cx)),
        ToolCall::Remember { fact } => return add_project_note(&fact, &agent, thread, cx),
        ToolCall::ShareFile(file) => {
            let message = OutgoingMessage::from_agent(&agent, make_plain_span(&file.name));
            cx.post_message(thread, OutgoingMessage { file: Some(file), ..message }, MessageKind::Thread);
            return Ok("Shared in the thread.".to_owned());
        }
        ToolCall::InboxComplete { result } => {
            validate_completion(&agent, thread)?;
            pending_actions.result = Some(result);
            "Recorded. End your turn now; the next step follows."
        }
        ToolCall::Review { verdict, notes } => {
            validate_review(&agent, verdict, &notes, thread)?;
            pending_actions.review = Some(Review { reviewer: agent, verdict, notes });
            "Recorded. End your turn now."
        }
        ToolCall::AskHuman { question, choices } => {
            pending_actions.question = Some(validate_question(question, choices)?);
            "It is asked when you end your turn, so end it now. The answer will be your next prompt."
        }
        ToolCall::Spawn { agent: agent_name, task, new_thread, single_turn, project } => {
            let target_agent = lookup::find_agent(&agent_name, cx.settings)?.id.clone();
            let project =
                project.map(|name| lookup::select_project(Some(&name), None, None, cx.settings)).transpose()?;
            let spawn = Spawn {
                agent: target_agent,
                task,
                new_thread,
                single_turn,
                project: project.map(|project| project.id.clone()),
            };
            // A turn that resumes after a restart may repeat its tool calls.
            if !pending_actions.spawns.contains(&spawn) {
                validate_spawn(&spawn, &agent, pending_actions.spawns.len(), thread, cx)?;
                pending_actions.spawns.push(spawn);
            }
            "Recorded. It starts when you end your turn, and its outcome will be posted here."
        }
    };
    thread.running.iter_mut().for_each(|running| running.pending_actions = pending_actions.clone());
    Ok(outcome.to_owned())
}

fn validate_completion(agent: &AgentId, thread: &Thread) -> Result<(), &'static str> {
    let task = thread.task.as_ref().ok_or("A conversation has no inbox items. Respond with text instead.")?;
    match task.find_assigned_item(agent).map(|item| &item.kind) {
        Some(WorkItemKind::Review) => Err("Your inbox item is a review. Complete it with the `review` tool."),
        None if thread.owner.as_ref() != Some(agent) => Err("No inbox item is assigned to you. Respond with text."),
        _ => Ok(()),
    }
}

fn validate_review(agent: &AgentId, verdict: Verdict, notes: &str, thread: &Thread) -> Result<(), &'static str> {
    let mut items = thread.task.iter().flat_map(|task| &task.items);
    // User messages sent during the review are delivered before the task ends, so the reviewer may revise the verdict.
    let previous_review = thread.get_open_task().and_then(|task| task.submission.as_ref()?.review.as_ref());
    let can_revise = previous_review.is_some_and(|review| review.reviewer == *agent);
    if !can_revise && !items.any(|item| item.assignee == *agent && item.kind == WorkItemKind::Review) {
        return Err("No review is assigned to you in this thread. Respond with text instead.");
    }
    if verdict == Verdict::Changes && notes.trim().is_empty() {
        return Err("`notes` is empty. Describe the required changes.");
    }
    Ok(())
}

fn validate_question(text: String, mut choices: Vec<String>) -> Result<Question, String> {
    choices.retain(|choice| !choice.trim().is_empty());
    if text.trim().is_empty() || text.chars().count() > MAX_QUESTION_CHARS {
        return Err(format!(
            "`question` must have 1 to {MAX_QUESTION_CHARS} characters. Put background in your response."
        ));
    }
    if choices.len() > MAX_CHOICES {
        return Err(format!("`choices` has {} entries; the maximum is {MAX_CHOICES}.", choices.len()));
    }
    Ok(Question { text, choices })
}

fn validate_spawn(
    spawn: &Spawn,
    lead: &AgentId,
    spawn_count: usize,
    thread: &Thread,
    cx: &Context,
) -> Result<(), String> {
    let limit = cx.settings.limits.exchanges;
    if spawn.task.trim().is_empty() {
        return Err("`task` is empty. Describe the work.".to_owned());
    }
    if spawn_count >= MAX_SPAWNS {
        return Err(format!("The limit is {MAX_SPAWNS} spawns per turn. Tell the user which work remains."));
    }
    if thread.exchanges + 1 >= limit {
        return Err(format!("The spawn would reach the limit of {limit} agent exchanges. Ask a user first."));
    }
    if spawn.new_thread {
        let (project_name, chat_context) = (spawn.project.as_ref().map(ProjectId::as_str), thread.to_chat_context());
        lookup::select_project_for_description(
            &spawn.task,
            project_name,
            chat_context.as_ref(),
            lookup::get_task_project(thread),
            cx.settings,
        )?;
        let has_own_text = assign::parse_requested_issues(&spawn.task, true, cx.settings).is_none();
        return chat_context
            .map_or(Ok(()), |chat_context| routing::require_thread_support(&chat_context, has_own_text, cx));
    }
    if spawn.agent == *lead || !participants::can_add_participant(&spawn.agent, thread, cx) {
        return Err(format!("{} cannot be added to this thread. Spawn it in a new thread.", spawn.agent));
    }
    Ok(())
}

fn add_project_note(fact: &str, agent: &AgentId, thread: &Thread, cx: &mut Context) -> ToolOutcome {
    let fact = fact.split_whitespace().collect::<Vec<_>>().join(" ");
    let length = fact.chars().count();
    if !(1..=MAX_NOTE_CHARS).contains(&length) {
        return Err(format!("`fact` has {length} characters; it must have 1 to {MAX_NOTE_CHARS}."));
    }
    let origin = thread.to_chat_context().ok_or("This thread has no channel yet.")?;
    let visible_notes = privacy::list_visible_notes(&thread.project, Some(&origin.to_address()), cx);
    if visible_notes.iter().any(|(_, note)| *note == fact) {
        return Ok("Already noted.".to_owned());
    }
    if visible_notes.iter().map(|(_, note)| note.chars().count()).sum::<usize>() + length > MAX_TOTAL_NOTE_CHARS {
        return Err(format!(
            "Project notes are limited to {MAX_TOTAL_NOTE_CHARS} characters. A user can delete some with `memory forget`."
        ));
    }
    let notes = &mut cx.global_state.get_project_mut(&thread.project).notes;
    let number = notes.keys().next_back().map_or(1, |last_number| last_number + 1);
    notes.insert(number, Note { fact: fact.clone(), origin: Some(origin) });
    cx.post_notice(
        thread,
        text![format!("📝 {agent} noted for {} (note {number}): ", thread.project), make_plain_span(fact)],
    );
    Ok("Noted.".to_owned())
}

fn list_tasks_for_agent(cx: &Context) -> String {
    let tasks: Vec<_> = cx.query_results.tasks.iter().map(|thread| ThreadJson::new(thread, cx)).collect();
    serde_json::json!(tasks).to_string()
}
