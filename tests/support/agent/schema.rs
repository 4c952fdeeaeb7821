//! Validates threadcrew's messages against the published ACP schema, if the schema file is present.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use jsonschema::Validator;
use serde_json::{Value, json};

static SCHEMA: LazyLock<Option<Value>> = LazyLock::new(|| {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/specs/acp-v1-schema.json"));
    Some(serde_json::from_str(&text.ok()?).expect("the schema is JSON"))
});
static VALIDATORS: LazyLock<Mutex<HashMap<&str, Arc<Validator>>>> = LazyLock::new(Mutex::default);

/// Validates `body`. `method` is `None` for the response to a permission request.
pub fn validate_message(method: Option<&str>, body: &Value) -> Result<(), String> {
    let name = match method {
        None => "RequestPermissionResponse",
        Some("initialize") => "InitializeRequest",
        Some("session/new") => "NewSessionRequest",
        Some("session/load") => "LoadSessionRequest",
        Some("session/resume") => "ResumeSessionRequest",
        Some("session/close") => "CloseSessionRequest",
        Some("session/prompt") => "PromptRequest",
        Some("session/cancel") => "CancelNotification",
        Some("session/set_config_option") => "SetSessionConfigOptionRequest",
        Some("$/cancel_request") => return Ok(()),
        Some(other) => return Err(format!("{other} was never offered")),
    };
    let Some(schema) = &*SCHEMA else { return Ok(()) };
    let compile = || {
        let subschema =
            json!({ "$schema": schema["$schema"], "$defs": schema["$defs"], "$ref": format!("#/$defs/{name}") });
        Arc::new(jsonschema::validator_for(&subschema).expect("the schema compiles"))
    };
    let validator = VALIDATORS.lock().unwrap().entry(name).or_insert_with(compile).clone();
    validator.validate(body).map_err(|error| format!("not a valid {name}: {error}"))
}
