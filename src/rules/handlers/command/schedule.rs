//! The `schedule add`, `schedule list` and `schedule remove` commands.

use crate::domain::{
    ChatContext, CommandRequest, Crontab, Reply, Schedule, ScheduleCommand, ScheduleEntry, ScheduledAction, Thread,
    TimeZone,
};
use crate::rules::{
    Context,
    messages::{self, json::ScheduleEntryJson},
    operations::{schedule, task::assign},
    parse,
    policy::{lookup, routing},
};
use crate::text;

pub fn execute_schedule_command(
    command: &ScheduleCommand,
    thread: Option<&Thread>,
    request: &CommandRequest,
    cx: &mut Context,
) -> Result<Reply, String> {
    let chat_context = request.reply_to.origin.as_ref();
    let channels = &cx.global_state.channels;
    let is_listed = |entry: &ScheduleEntry| {
        let contexts = entry.origin.as_ref().zip(chat_context);
        contexts.is_none_or(|(schedule_context, request_context)| {
            schedule_context.workspace == request_context.workspace
                && channels.is_visible_from(
                    &schedule_context.workspace,
                    &schedule_context.channel,
                    &request_context.to_address(),
                )
        })
    };
    match command {
        ScheduleCommand::Add { cron, timezone, task, agent, project } => {
            Crontab::parse(cron)?;
            let timezone = timezone.as_deref().map_or(Ok(cx.settings.timezone.clone()), TimeZone::from_name)?;
            let action = if task.eq_ignore_ascii_case("digest") {
                ScheduledAction::Digest
            } else {
                let has_own_text = assign::parse_requested_issues(task, agent.is_some(), cx.settings).is_none();
                chat_context
                    .iter()
                    .try_for_each(|chat_context| routing::require_thread_support(chat_context, has_own_text, cx))?;
                let agent = agent.as_deref().map(|name| lookup::find_agent(name, cx.settings)).transpose()?;
                let fallback_project = thread.and_then(lookup::get_task_project);
                let project =
                    lookup::select_project(project.as_deref(), chat_context, fallback_project, cx.settings)?.id.clone();
                ScheduledAction::Task { task: task.clone(), agent: agent.map(|agent| agent.id.clone()), project }
            };
            let schedule = Schedule { cron: cron.clone(), timezone, action };
            if let Some(ChatContext { workspace, channel, .. }) = chat_context {
                cx.global_state.channels.track_channel(workspace, channel);
            }
            let entry = schedule::add_schedule(schedule, Some(request.user.clone()), chat_context.cloned(), cx);
            Ok(Reply::ok(text!["Scheduled: ", messages::format_schedule(entry)]))
        }
        ScheduleCommand::Remove(number) => {
            let entries = &mut cx.global_state.schedules;
            let index = entries
                .iter()
                .position(|entry| Some(entry.number) == parse::parse_item_number(number) && is_listed(entry));
            let index = index.ok_or("There is no such schedule. See `schedule list`.")?;
            entries[index].added_by.as_ref().ok_or("That schedule is in the configuration file. Remove it there.")?;
            Ok(Reply::ok(text!["Removed: ", messages::format_schedule(&entries.remove(index))]))
        }
        ScheduleCommand::List => {
            let entries = cx.global_state.schedules.iter().filter(|entry| is_listed(entry));

            let text = messages::format_numbered_list(
                entries.clone().map(|entry| (entry.number, messages::format_schedule(entry))),
                "Nothing is scheduled.",
            );
            Ok(Reply::ok(text).with_data(entries.map(ScheduleEntryJson::from).collect::<Vec<_>>()))
        }
    }
}
