//! Builds the Pod and PersistentVolumeClaim manifests.

use serde_json::{Value, json};

use super::script;
use crate::config::KubernetesConfig;

pub const CONTAINER_NAME: &str = "agent";
pub const VOLUME_PATH: &str = "/threadcrew";
/// Distinguishes this installation's objects from those of other threadcrew installations in the namespace.
pub const CREW_LABEL: &str = "threadcrew/crew";
/// Distinguishes this process's pods from those of previous runs.
pub const RUN_LABEL: &str = "threadcrew/run";
const USER_ID: u32 = 1000;

pub struct Manifests {
    pub config: KubernetesConfig,
    pub crew_id: String,
    pub run_id: String,
}

impl Manifests {
    fn build_metadata(&self, name: &str) -> Value {
        json!({ "name": name, "labels": { "app.kubernetes.io/name": "threadcrew-agent", CREW_LABEL: self.crew_id } })
    }

    pub fn build_claim(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": self.build_metadata(name),
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.config.storage_class,
                "resources": { "requests": { "storage": self.config.storage } },
            },
        })
    }

    /// If `is_persistent`, the pod mounts the claim `name`. Otherwise it uses an `emptyDir` volume.
    pub fn build_pod(&self, name: &str, is_persistent: bool) -> Value {
        let config = &self.config;
        let mut container = json!({
            "name": CONTAINER_NAME,
            "image": config.image,
            "command": script::build_invocation("", &["idle"]),
            "env": [
                { "name": "HOME", "value": format!("{VOLUME_PATH}/home") },
                // Kubernetes expands `$(NAME)` in a value, and `$$` is its escape.
                { "name": script::SOURCE_VARIABLE, "value": script::SOURCE.replace('$', "$$") },
            ],
            "envFrom": config.secret.iter().map(|name| json!({ "secretRef": { "name": name } })).collect::<Value>(),
            "resources": { "requests": { "cpu": config.cpu, "memory": config.memory } },
            "volumeMounts": [{ "name": "threadcrew", "mountPath": VOLUME_PATH }],
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        });
        merge_json(&mut container, config.container.clone().into());
        let volume = if is_persistent {
            json!({ "name": "threadcrew", "persistentVolumeClaim": { "claimName": name } })
        } else {
            json!({ "name": "threadcrew", "emptyDir": {} })
        };
        let mut spec = json!({
            "containers": [container],
            "volumes": [volume],
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "fsGroup": USER_ID,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        });
        merge_json(&mut spec, config.pod.clone().into());
        let mut metadata = self.build_metadata(name);
        metadata["labels"][RUN_LABEL] = json!(self.run_id);
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
    }
}

/// Merges `overrides` into `base`: objects recursively, arrays by concatenation, and other values by replacement.
fn merge_json(base: &mut Value, overrides: Value) {
    match (base, overrides) {
        (Value::Object(base), Value::Object(overrides)) => {
            overrides.into_iter().for_each(|(key, value)| merge_json(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(overrides)) => base.extend(overrides),
        (base, overrides) => *base = overrides,
    }
}
