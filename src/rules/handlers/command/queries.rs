//! Read-only commands. Each replies with text, and with data for `--json`.

use std::collections::BTreeMap;

use crate::domain::{ChatAddress, Reply, TaskState, Thread, Usage};
use crate::rules::{
    Context,
    messages::{
        self,
        json::{AgentJson, CrewStatusJson, ExplanationJson, ThreadJson, UsageJson, UsageReportJson},
    },
    policy::budget,
};

pub fn list_tasks(cx: &Context) -> Reply {
    let data: Vec<_> = cx.query_results.tasks.iter().map(|thread| ThreadJson::new(thread, cx)).collect();
    Reply::ok(messages::format_task_list(cx)).with_data(data)
}

pub fn report_thread_status(thread: &Thread, cx: &Context) -> Reply {
    Reply::ok(messages::format_thread_status(thread, cx)).with_data(ThreadJson::new(thread, cx))
}

pub fn report_crew_status(cx: &Context) -> Reply {
    let disk_usage = cx.query_results.disk_usage;
    let usage_limits = cx.global_state.iter_usage_limits(cx.now);
    let data = CrewStatusJson {
        paused: cx.global_state.paused,
        tasks: TaskState::OPEN.map(|state| (state.as_str(), messages::count_open_tasks(cx, state))).into(),
        spent_today_usd: budget::get_daily_cost(cx).usd,
        usage_limits: usage_limits.map(|(runtime, resets_at)| (runtime.as_str(), resets_at.to_rfc3339())).collect(),
        disk_bytes: disk_usage.map(|usage| usage.total_bytes),
        snapshots: disk_usage.map(|usage| usage.snapshots.into()),
        check_copies: disk_usage.map(|usage| usage.check_copies.into()),
        undelivered: cx.global_state.delivery_errors.iter().map(String::as_str).collect(),
    };
    Reply::ok(messages::format_crew_status(cx)).with_data(data)
}

pub fn list_agents(cx: &Context) -> Reply {
    let data = cx.settings.agents.iter().map(|agent| AgentJson {
        name: agent.id.as_str(),
        role: agent.role.as_str(),
        runtime: agent.runtime.as_str(),
        open_tasks: cx.query_results.count_open_tasks(&agent.id),
    });
    Reply::ok(messages::format_agent_list(cx)).with_data(data.collect::<Vec<_>>())
}

pub fn report_usage(thread: Option<&Thread>, cx: &Context) -> Reply {
    let (mut usage_by_day, mut usage_by_agent) = (BTreeMap::<&str, Usage>::new(), BTreeMap::<&str, Usage>::new());
    for row in &cx.query_results.usage {
        *usage_by_day.entry(&row.day).or_default() += row.usage;
        *usage_by_agent.entry(row.agent.as_str()).or_default() += row.usage;
    }
    let data = UsageReportJson {
        thread: thread.map(|thread| thread.total_usage.into()),
        last_turn: thread.map(|thread| thread.last_turn_usage.into()),
        days: usage_by_day.iter().map(|(day, usage)| (*day, UsageJson::from(*usage))).collect(),
        agents: usage_by_agent.iter().map(|(agent, usage)| (*agent, UsageJson::from(*usage))).collect(),
    };
    Reply::ok(messages::format_usage_report(thread, &usage_by_day, &usage_by_agent)).with_data(data)
}

pub fn explain_thread_state(thread: Option<&Thread>, include_routing_reason: bool, cx: &Context) -> Reply {
    let routing_reason =
        include_routing_reason.then(|| messages::format_routing_reason(cx.query_results.routing_reason.as_deref()));
    let activity = thread
        .filter(|thread| thread.owner.is_some())
        .map(|thread| messages::describe_activity(thread, cx.global_state, cx.settings, cx.now).to_string());
    let open_request = thread.and_then(messages::format_open_request);
    let data = ExplanationJson {
        last_message: cx.query_results.routing_reason.as_deref(),
        doing: activity.as_deref(),
        asked: open_request.as_ref().map(|text| text.to_plain(ChatAddress::to_key)),
    };
    Reply::ok(messages::format_explanation(routing_reason, activity.as_deref(), open_request)).with_data(data)
}
