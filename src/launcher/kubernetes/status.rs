//! Derives a pod's phase from its status.

use serde_json::Value;

use super::api::quote_message;

#[derive(Debug, PartialEq)]
pub enum PodPhase {
    Absent,
    Terminating,
    Starting,
    /// The pod cannot start without intervention. Contains a user-facing message with the cause and the fix.
    Blocked(String),
    Running,
    /// The pod terminated without being deleted. Contains the reason that the cluster reports.
    Failed(String),
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn get_uid(object: &Value) -> Option<&str> {
    object["metadata"]["uid"].as_str()
}

pub fn get_phase(pod: &Value) -> PodPhase {
    let (name, status) = (as_str_or_empty(&pod["metadata"]["name"]), &pod["status"]);
    let containers =
        || iterate_array(&status["initContainerStatuses"]).chain(iterate_array(&status["containerStatuses"]));
    let agent_state = containers()
        .find(|container| container["name"] == super::manifests::CONTAINER_NAME)
        .map_or(&Value::Null, |container| &container["state"]);
    if pod.is_null() {
        return PodPhase::Absent;
    } else if is_terminating(pod) {
        return PodPhase::Terminating;
    } else if agent_state["terminated"]["reason"] == "OOMKilled" {
        return PodPhase::Failed("it ran out of memory".to_owned());
    } else if status["phase"] == "Failed" || agent_state["terminated"].is_object() {
        let cause = if status["reason"].is_string() { status } else { &agent_state["terminated"] };
        return PodPhase::Failed(quote_message(&format!(
            "{} {}",
            as_str_or_empty(&cause["reason"]),
            as_str_or_empty(&cause["message"])
        )));
    } else if agent_state["running"].is_object() {
        return PodPhase::Running;
    }

    let scheduling_failure = iterate_array(&status["conditions"])
        .find(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    let scheduling_failure = scheduling_failure.map(|condition| {
        // Omit the part of the message that discusses preemption of other pods.
        let message =
            quote_message(as_str_or_empty(&condition["message"]).split(" preemption:").next().unwrap_or_default());
        format!("cannot schedule the pod `{name}` ({message}); add capacity, or lower the requests under [kubernetes]")
    });
    let container_failure = containers().find_map(|container| {
        let waiting = &container["state"]["waiting"];
        match waiting["reason"].as_str()? {
            "ContainerCreating" | "PodInitializing" => None,
            // Image pull errors alternate between reasons with different messages, so the message is omitted to keep
            // this text stable.
            reason if reason.contains("Image") => Some(format!(
                "the image `{}` cannot be pulled (`kubectl describe pod {name}` shows the cause); \
                 publish it, or correct `image` under [kubernetes] and restart",
                as_str_or_empty(&container["image"])
            )),
            _ => {
                Some(format!("the pod `{name}` cannot start ({})", quote_message(as_str_or_empty(&waiting["message"]))))
            }
        }
    });
    scheduling_failure.or(container_failure).map_or(PodPhase::Starting, PodPhase::Blocked)
}

fn as_str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn iterate_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn out_of_memory_kill_is_explained() {
        let container = serde_json::json!({ "name": "agent", "state": { "terminated": { "reason": "OOMKilled" } } });
        let pod = serde_json::json!({ "status": { "phase": "Failed", "containerStatuses": [container] } });
        assert_eq!(get_phase(&pod), PodPhase::Failed("it ran out of memory".to_owned()));
    }
}
