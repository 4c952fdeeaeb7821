//! Validates routes and request bodies against Discord's OpenAPI specification, if that file exists.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use jsonschema::Validator;
use serde_json::{Map, Value, json};

const SPEC_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/specs/discord-openapi.json");

struct Spec {
    schemas: Value,
    /// The request body schema of each route, compiled on first use.
    routes: HashMap<String, (Value, OnceLock<Validator>)>,
}

static SPEC: LazyLock<Option<Spec>> = LazyLock::new(|| {
    let text = std::fs::read(SPEC_PATH).ok()?;
    let mut spec: Value = serde_json::from_slice(&text).unwrap();
    let mut routes = HashMap::new();
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let segments: Vec<_> =
            path.split('/').map(|segment| if segment.starts_with('{') { "{id}" } else { segment }).collect();
        for (method, operation) in methods.as_object().unwrap() {
            let body = operation["requestBody"]["content"]["application/json"]["schema"].clone();
            routes.insert(format!("{} {}", method.to_uppercase(), segments.join("/")), (body, OnceLock::new()));
        }
    }
    Some(Spec { schemas: spec["components"]["schemas"].take(), routes })
});

pub fn validate_request(route: &str, body: &Value) -> Result<(), String> {
    let Some(spec) = SPEC.as_ref() else { return Ok(()) };
    let (schema, validator) = spec.routes.get(route).ok_or("Discord has no such route")?;
    if schema.is_null() {
        return Ok(());
    }
    let validator = validator.get_or_init(|| {
        let mut referenced_schemas = Map::new();
        collect_references(schema, &spec.schemas, &mut referenced_schemas);
        jsonschema::validator_for(&json!({ "allOf": [schema], "components": { "schemas": referenced_schemas } }))
            .unwrap()
    });
    validator.validate(body).map_err(|error| format!("at `{}`: {error}", error.instance_path()))
}

/// Collects the schemas that `schema` references, because compiling all of `all_schemas` would take seconds.
fn collect_references(schema: &Value, all_schemas: &Value, referenced_schemas: &mut Map<String, Value>) {
    match schema {
        Value::String(text) => {
            if let Some(name) = text.strip_prefix("#/components/schemas/")
                && referenced_schemas.insert(name.to_owned(), all_schemas[name].clone()).is_none()
            {
                collect_references(&all_schemas[name], all_schemas, referenced_schemas);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| collect_references(item, all_schemas, referenced_schemas)),
        Value::Object(fields) => {
            fields.values().for_each(|field| collect_references(field, all_schemas, referenced_schemas))
        }
        _ => {}
    }
}
