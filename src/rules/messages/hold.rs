//! Explains why turns are held.

use crate::domain::{RuntimeId, Settings, Time};
use crate::rules::{
    Context,
    policy::hold::{self, Hold},
};

/// Describes what a held thread waits for, as a lowercase sentence fragment.
pub fn describe_hold(hold: &Hold, settings: &Settings) -> String {
    match hold {
        Hold::DailyLimit => {
            "waiting for `continue` or the next day, because today's money limit is reached (`daily_usd`)".to_owned()
        }
        Hold::BudgetReserved => "waiting for running turns, which have reserved the rest of today's budget".to_owned(),
        Hold::UsageLimit { runtime, resets_at } => {
            format!("waiting, because {}", describe_usage_limit(runtime, *resets_at, settings))
        }
    }
}

pub fn describe_usage_limit(runtime: &RuntimeId, resets_at: Time, settings: &Settings) -> String {
    let timezone = &settings.timezone;
    format!("`{runtime}` is at its usage limit until {} ({timezone})", timezone.format_time(resets_at))
}

pub fn format_usage_limit_notice(runtime: &RuntimeId, resets_at: Time, cx: &Context) -> String {
    let agents = cx.settings.agents.iter().filter(|agent| agent.runtime == *runtime);
    let substitutions = agents.filter_map(|agent| {
        Some(format!(" Until then, {} takes over from {}.", hold::find_substitute(&agent.id, cx)?, agent.id))
    });
    format!(
        "{}.{} Turns that wait for it resume automatically, in every thread. If you add usage earlier, use `resume`.",
        describe_usage_limit(runtime, resets_at, cx.settings),
        substitutions.collect::<String>()
    )
}
