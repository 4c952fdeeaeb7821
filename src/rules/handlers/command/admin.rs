//! Commands that change global state: `pause`, `resume`, `access` and `memory`.

use crate::domain::{
    AccessCommand, ChatContext, CommandRequest, Host, ProjectId, Reply, RichText, Thread, UserId, make_code_block,
    make_plain_span, quote_user_input,
};
use crate::rules::{
    Context,
    messages::{
        self,
        json::{AccessListJson, NoteJson, NoteListJson},
    },
    operations::{deferral, host_question},
    parse,
    policy::privacy,
};
use crate::text;

pub fn pause_crew(cx: &mut Context) -> Reply {
    cx.global_state.paused = true;
    Reply::ok("The crew is paused. Running turns finish, and nothing new starts until `resume`.")
}

pub fn resume_crew(cx: &mut Context) -> Reply {
    let was_paused = std::mem::take(&mut cx.global_state.paused);
    let was_held = cx.global_state.iter_usage_limits(cx.now).next().is_some();
    cx.global_state.usage_limits.clear();
    deferral::reevaluate_deferred_threads(cx);
    Reply::ok(if was_paused || was_held {
        "The crew is working again."
    } else {
        "The crew was not paused. For one thread, use `continue`."
    })
}

pub fn execute_access_command(
    command: &AccessCommand,
    request: &CommandRequest,
    thread: Option<&mut Thread>,
    cx: &mut Context,
) -> Result<Reply, String> {
    if !request.user.is_owner {
        return Err("Only an owner can use `access`.".to_owned());
    }
    let workspace =
        request.reply_to.origin.as_ref().map_or(&cx.settings.default_workspace, |chat_context| &chat_context.workspace);
    let configured_users = &cx.settings.get_workspace(workspace).allowed_users;
    let allowed_users = cx.global_state.allowed_users.entry(workspace.clone()).or_default();
    match command {
        AccessCommand::Allow(argument) => {
            let user_id = parse_user_id(argument, request)
                .ok_or(format!("{} is not a user. Give a mention or a user id.", quote_user_input(argument)))?;
            allowed_users.insert(user_id);
            Ok(Reply::ok(text![make_plain_span(argument), " can now use the crew, and so run code on this machine."]))
        }
        AccessCommand::Remove(argument) => {
            let user_id = parse_user_id(argument, request).unwrap_or_default();
            if configured_users.contains(&user_id) {
                return Err(format!(
                    "{} is in `allowed_users`. Remove them from the configuration file.",
                    quote_user_input(argument)
                ));
            }
            let command = argument.trim_matches('`');
            let projects = cx.global_state.projects.values_mut();
            let removed_count = projects
                .map(|project| project.always_allowed.remove(command))
                .filter(|was_removed| *was_removed)
                .count();
            if allowed_users.remove(&user_id) || removed_count > 0 {
                // Remove the user's schedules, which would otherwise keep starting agents on their behalf.
                cx.global_state.schedules.retain(|entry| entry.added_by.as_ref().is_none_or(|user| user.id != user_id));
                return Ok(Reply::ok(text![make_plain_span(command), " is no longer allowed."]));
            }
            remove_host(command, thread, cx)
        }
        AccessCommand::List => {
            let user_ids: Vec<_> = configured_users.iter().chain(allowed_users.iter()).map(UserId::to_string).collect();
            let projects = cx.global_state.projects.iter();
            let commands: Vec<_> = projects
                .flat_map(|(id, project)| {
                    project.always_allowed.iter().map(move |prefix| (id.as_str(), prefix.as_str()))
                })
                .collect();
            let heading = format!(
                "Allowed beside the owners: {}",
                if user_ids.is_empty() { "nobody".into() } else { user_ids.join(", ") }
            );
            let lines = commands
                .iter()
                .map(|(project, command)| text![format!("Always allowed in {project}: "), make_plain_span(command)]);
            let (host_sections, hosts) = messages::list_allowed_hosts(thread.as_deref(), cx);
            let text = RichText::from_lines([heading.into()].into_iter().chain(lines).chain(host_sections));
            Ok(Reply::ok(text).with_data(AccessListJson { people: user_ids, always: commands, hosts }))
        }
    }
}

fn remove_host(argument: &str, thread: Option<&mut Thread>, cx: &mut Context) -> Result<Reply, String> {
    let host = Host::parse(argument);
    let was_known = host.as_ref().is_some_and(|host| host_question::forget_host(host, thread, cx));
    let is_configured =
        cx.settings.projects.iter().flat_map(|project| &project.allowed_hosts).any(|pattern| {
            pattern.to_string() == argument || host.as_ref().is_some_and(|host| pattern.matches_host(host))
        });
    match (was_known, is_configured) {
        (_, true) => {
            Err(format!("{} is in `allowed_hosts`. Remove it from the configuration file.", quote_user_input(argument)))
        }
        (true, false) => Ok(Reply::ok(text![
            "This host is no longer allowed, and is asked about again:",
            make_code_block("", argument)
        ])),
        (false, false) => Err(format!("{} is not in `access list`.", quote_user_input(argument))),
    }
}

/// Returns the user that the request mentions, else `argument` if it has the format of a user id.
fn parse_user_id(argument: &str, request: &CommandRequest) -> Option<UserId> {
    let is_id = argument.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !argument.contains(char::is_lowercase);
    request.mentioned_user.clone().or(is_id.then(|| UserId::new(argument)))
}

pub fn execute_memory_command(
    note_to_delete: Option<&str>,
    project: &ProjectId,
    chat_context: Option<&ChatContext>,
    cx: &mut Context,
) -> Result<Reply, String> {
    let notes = privacy::list_visible_notes(project, chat_context.map(ChatContext::to_address).as_ref(), cx);
    if let Some(number) = note_to_delete {
        let note = notes.iter().find(|note| Some(note.0) == parse::parse_item_number(number));
        let &(number, fact) = note.ok_or("There is no note with that number. See `memory list`.")?;
        let reply = Reply::ok(text!["Forgotten: ", make_plain_span(fact)]);
        cx.global_state.get_project_mut(project).notes.remove(&number);
        return Ok(reply);
    }
    let lines = notes.iter().map(|&(number, fact)| (number, make_plain_span(fact).into()));
    let notes_json = notes.iter().map(|&(number, fact)| NoteJson { number, fact }).collect();
    let text = messages::format_numbered_list(lines, &format!("{project} has no notes yet."));
    Ok(Reply::ok(text).with_data(NoteListJson { project: project.as_str(), notes: notes_json }))
}
