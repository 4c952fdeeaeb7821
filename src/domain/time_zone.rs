//! Time zones from a bundled database, so that the rules perform no file I/O.

use std::fmt;

use chrono::{DateTime, FixedOffset, NaiveDateTime};
use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZoneDatabase},
};
use serde::{Deserialize, Serialize};

use super::{Time, quote_user_input};

/// Serialized as its IANA name. Uses `jiff`, because chrono's time zones keep over 1 MB of tables in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(into = "String", try_from = "String")]
pub struct TimeZone(jiff::tz::TimeZone);

impl TimeZone {
    pub const UTC: TimeZone = TimeZone(jiff::tz::TimeZone::UTC);

    /// Looks up a time zone by its IANA `name`. The error is a user-facing message.
    pub fn from_name(name: &str) -> Result<TimeZone, String> {
        let zone = TimeZoneDatabase::bundled().get(name.trim()).ok().filter(|zone| zone.iana_name().is_some());
        zone.map(TimeZone)
            .ok_or_else(|| format!("{} is not a time zone; use one such as Europe/London", quote_user_input(name)))
    }

    pub fn list_names() -> Vec<String> {
        TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect()
    }

    /// Converts `time` to local time in this zone.
    pub fn to_local_time(&self, time: Time) -> DateTime<FixedOffset> {
        let offset = self.0.to_offset(Timestamp::from_second(time.timestamp()).unwrap_or_default());
        FixedOffset::east_opt(offset.seconds()).map_or(time.fixed_offset(), |offset| time.with_timezone(&offset))
    }

    /// Formats `time` in this zone as `Mon 4 Jan 09:00`.
    pub fn format_time(&self, time: Time) -> String {
        self.to_local_time(time).format("%a %-d %b %H:%M").to_string()
    }

    /// Converts `local_time` to UTC. An ambiguous time resolves to the earlier instant, and a time in a DST gap
    /// resolves to the transition.
    pub fn resolve_local_time(&self, local_time: NaiveDateTime) -> Option<Time> {
        let local_time = Offset::UTC.to_datetime(Timestamp::from_second(local_time.and_utc().timestamp()).ok()?);
        let candidates = self.0.to_ambiguous_timestamp(local_time);
        let earlier = candidates.earlier().ok()?;
        let instant = match candidates.offset() {
            AmbiguousOffset::Gap { .. } => self.0.following(earlier).next()?.timestamp(),
            _ => earlier,
        };
        Time::from_timestamp(instant.as_second(), 0)
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or_default())
    }
}

impl From<TimeZone> for String {
    fn from(zone: TimeZone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for TimeZone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TimeZone::from_name(&name)
    }
}
