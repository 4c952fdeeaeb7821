//! Standard five-field crontab expressions, implemented on the `cron` crate, whose day-of-week and day-of-month
//! semantics differ.

use std::{collections::BTreeSet, str::FromStr};

use chrono::{NaiveDateTime, TimeDelta};

use super::{Time, TimeZone, quote_user_input};

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

#[derive(Debug)]
pub struct Crontab {
    /// Contains two schedules if both day fields are restricted: crontab fires when either field matches, but the
    /// `cron` crate requires both to match.
    alternatives: Vec<cron::Schedule>,
    every_hour: bool,
}

impl Crontab {
    /// Parses a crontab expression. The error is a user-facing message.
    pub fn parse(line: &str) -> Result<Self, String> {
        let line = line.trim().to_lowercase();
        let fields: Vec<&str> = expand_shorthand(&line).split_whitespace().collect();
        let [minute, hour, day, month, weekday] = fields[..] else {
            let example = "minute, hour, day, month and weekday, such as `0 9 * * 1-5`";
            return Err(format!(
                "{} has {} fields. A schedule has five: {example}.",
                quote_user_input(&line),
                fields.len()
            ));
        };
        let join_values = |values: BTreeSet<u32>| values.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let hours = parse_field(hour, "hour", 0, 23, &[])?;
        let every_hour = hours.len() == 24;
        let time = format!("0 {} {}", join_values(parse_field(minute, "minute", 0, 59, &[])?), join_values(hours));
        let days = join_values(parse_field(day, "day", 1, 31, &[])?);
        let months = join_values(parse_field(month, "month", 1, 12, MONTHS)?);
        // Sunday is 0 or 7 in crontab, and 1 in the `cron` crate.
        let weekdays =
            join_values(parse_field(weekday, "weekday", 0, 7, WEEKDAYS)?.iter().map(|day| day % 7 + 1).collect());

        let expressions = if day.starts_with('*') || weekday.starts_with('*') {
            vec![format!("{time} {days} {months} {weekdays}")]
        } else {
            vec![format!("{time} {days} {months} *"), format!("{time} * {months} {weekdays}")]
        };
        let alternatives = expressions.iter().map(|expression| cron::Schedule::from_str(expression));
        let alternatives = alternatives.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let crontab = Crontab { alternatives, every_hour };
        match crontab.find_next_local_time(NaiveDateTime::default()) {
            Some(_) => Ok(crontab),
            None => {
                Err(format!("{} names a date that does not exist, so it would never run.", quote_user_input(&line)))
            }
        }
    }

    /// Returns the first run time later than `after` in `zone`.
    ///
    /// A local time skipped by a DST transition runs at the transition, and a repeated local time runs once. An
    /// expression that matches every hour follows elapsed time instead, so its interval stays constant.
    pub fn find_next_run(&self, after: Time, zone: &TimeZone) -> Option<Time> {
        if self.every_hour {
            return self.find_next_hourly_run(after, zone);
        }
        let first = self.find_next_local_time(zone.to_local_time(after).naive_local());
        let local_times = std::iter::successors(first, |local_time| self.find_next_local_time(*local_time));
        local_times.filter_map(|local_time| zone.resolve_local_time(local_time)).find(|time| *time > after)
    }

    fn find_next_hourly_run(&self, after: Time, zone: &TimeZone) -> Option<Time> {
        let get_offset = |time: Time| TimeDelta::seconds(zone.to_local_time(time).offset().local_minus_utc().into());
        let find_next_run = |offset| Some(self.find_next_local_time(after.naive_utc() + offset)?.and_utc() - offset);
        let before_change = find_next_run(get_offset(after))?;
        if get_offset(before_change) == get_offset(after) {
            Some(before_change)
        } else {
            find_next_run(get_offset(before_change))
        }
    }

    fn find_next_local_time(&self, after: NaiveDateTime) -> Option<NaiveDateTime> {
        let find_next_run = |schedule: &cron::Schedule| schedule.after(&after.and_utc()).next();
        self.alternatives.iter().filter_map(find_next_run).min().map(|time| time.naive_utc())
    }
}

fn expand_shorthand(line: &str) -> &str {
    match line {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        line => line,
    }
}

/// Expands `field` to the set of values that it matches. `names` are aliases for consecutive values from `min`.
fn parse_field(field: &str, field_name: &str, min: u32, max: u32, names: &[&str]) -> Result<BTreeSet<u32>, String> {
    let parse_value = |token: &str| {
        let named_value = (min..).zip(names).find(|(_, name)| **name == token).map(|(value, _)| value);
        named_value.or(token.parse().ok()).filter(|value| (min..=max).contains(value))
    };
    let part = |part: &str| {
        let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
        let (first, last) = match range.split_once('-') {
            Some((first, last)) => (parse_value(first)?, parse_value(last)?),
            None if range == "*" => (min, max),
            None => (parse_value(range)?, if step.is_some() { max } else { parse_value(range)? }),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok()).filter(|step| (1..=max as usize).contains(step))?;
        // A range such as `fri-mon` or `22-2` wraps around. Weekdays wrap at 6, so Sunday (0 and 7) is counted once.
        let wrap_limit = if names == WEEKDAYS { max - 1 } else { max };
        let range_values: Vec<u32> =
            if first <= last { (first..=last).collect() } else { (first..=wrap_limit).chain(min..=last).collect() };
        Some(range_values.into_iter().step_by(step))
    };
    let parts: Option<Vec<_>> = field.split(',').map(part).collect();
    let format_error = || {
        format!(
            "{} is not a crontab {field_name}. Use {min} to {max}, a range, a list or `*/n`.",
            quote_user_input(field)
        )
    };
    Ok(parts.ok_or_else(format_error)?.into_iter().flatten().collect())
}
