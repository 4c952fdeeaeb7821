//! Finds the reset time of a usage limit in an agent's structured error data and quota notifications. Message text is
//! never used, because the model can control it.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{domain::Time, panic_safety::Mutex};

/// The JSON-RPC error code for an exhausted quota.
pub const QUOTA_EXHAUSTED: i32 = -32003;
pub const STATUS_UPDATE_METHOD: &str = "quota/status_update";

/// The time at which each exhausted pool of the process's account becomes usable, by pool id.
#[derive(Clone, Default)]
pub struct QuotaStatus(Arc<Mutex<HashMap<String, Option<Time>>>>);

impl QuotaStatus {
    /// Applies the `params` of a `quota/status_update`. A pool without meters keeps its state: Codex sends one after
    /// any response without rate limit headers, which can arrive between the exceeded meter and the error.
    pub fn apply_update(&self, params: &Value) {
        for pool in params["pools"].as_array().into_iter().flatten() {
            if let (Some(pool_id), Some(meters @ [_, ..])) =
                (pool["poolId"].as_str(), pool["meters"].as_array().map(Vec::as_slice))
            {
                let exceeded_meters = meters.iter().filter(|meter| meter["status"] == "exceeded");
                let resets_at = exceeded_meters.filter_map(|meter| parse_time(&meter["resetsAt"])).max();
                self.0.lock().insert(pool_id.to_owned(), resets_at);
            }
        }
    }

    /// Returns the reset time for the JSON-RPC error with `code` and `data`, or `None` if the error is not a usage
    /// limit or has no such time.
    pub fn find_reset_time(&self, code: i32, data: &Value, now: Time) -> Option<Time> {
        // Claude Code also attaches `rateLimit` to a transient 429, with the status `allowed`.
        if code != QUOTA_EXHAUSTED && data["rateLimit"]["status"] != "rejected" {
            return None;
        }
        parse_time(&data["resetsAt"])
            .or_else(|| Time::from_timestamp(data["rateLimit"]["resetsAt"].as_i64()?, 0))
            .or_else(|| self.find_pool_reset_time(data["poolId"].as_str(), now))
    }

    /// Without `pool_id`, the earliest pool is selected, because an early retry only reports the limit again.
    fn find_pool_reset_time(&self, pool_id: Option<&str>, now: Time) -> Option<Time> {
        let reset_times = self.0.lock();
        let pools = reset_times.iter().filter(|(id, _)| pool_id.is_none_or(|pool_id| pool_id == *id));
        pools.filter_map(|(_, resets_at)| *resets_at).filter(|resets_at| *resets_at > now).min()
    }
}

fn parse_time(value: &Value) -> Option<Time> {
    value.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_time(hour: u32) -> Time {
        format!("2027-01-04T{hour:02}:00:00Z").parse().unwrap()
    }

    #[test]
    fn reset_time_is_read_only_from_exhausted_quota() {
        let find = |code, data| QuotaStatus::default().find_reset_time(code, &data, build_time(8));
        let build_rate_limit =
            |status| json!({ "rateLimit": { "status": status, "resetsAt": build_time(9).timestamp() } });
        assert_eq!(find(QUOTA_EXHAUSTED, json!({ "resetsAt": "2027-01-04T10:00:00.000+01:00" })), Some(build_time(9)));
        assert_eq!(find(-32603, build_rate_limit("rejected")), Some(build_time(9)));
        assert_eq!(find(-32603, build_rate_limit("allowed")), None);
        assert_eq!(find(-32603, json!({ "resetsAt": build_time(9) })), None);
        assert_eq!(find(QUOTA_EXHAUSTED, json!({ "resetsAt": "soon", "rateLimit": { "resetsAt": i64::MAX } })), None);
        assert_eq!(find(QUOTA_EXHAUSTED, json!("text")), None);
    }

    #[test]
    fn pool_resets_with_its_last_exceeded_meter() {
        let build_meter = |status, hour| json!({ "status": status, "resetsAt": build_time(hour) });
        let status = QuotaStatus::default();
        status.apply_update(&json!({ "pools": [
            { "poolId": "stale", "meters": [build_meter("exceeded", 7)] },
            { "poolId": "plan", "meters": [build_meter("exceeded", 9), build_meter("exceeded", 10), build_meter("ok", 20)] },
            { "poolId": "model", "meters": [build_meter("exceeded", 15)] },
        ] }));
        status.apply_update(&json!({ "pools": [{ "poolId": "plan", "meters": [] }] }));
        let find = |code, data| status.find_reset_time(code, &data, build_time(8));
        assert_eq!(find(QUOTA_EXHAUSTED, Value::Null), Some(build_time(10)));
        assert_eq!(find(QUOTA_EXHAUSTED, json!({ "poolId": "model" })), Some(build_time(15)));
        assert_eq!(find(429, Value::Null), None);
        status.apply_update(&json!({ "pools": [{ "poolId": "plan", "meters": [build_meter("ok", 10)] }] }));
        assert_eq!(find(QUOTA_EXHAUSTED, json!({ "poolId": "plan" })), None);
    }
}
