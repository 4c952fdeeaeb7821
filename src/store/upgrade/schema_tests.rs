//! Fails when the shape of a stored type changes without a new format.

use std::path::Path;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{CURRENT_FORMAT, MIGRATIONS};
use crate::{
    domain::{Effect, Thread, TranscriptEntry},
    store::{BoardMessageContent, keys},
};

/// Appends one line for each scalar and unit variant under `path`. Rust type names and comments do not appear.
fn flatten_schema(path: &str, schema: &Value, lines: &mut Vec<String>) {
    let get_list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let get_map = |keyword: &str| schema[keyword].as_object().into_iter().flatten();
    let types = Vec::from_iter(get_list("type").chain([&schema["type"]]).filter_map(Value::as_str));
    let constants = Vec::from_iter(get_list("enum").chain([&schema["const"]]).filter_map(Value::as_str));
    if types.contains(&"null") {
        lines.push(format!("{path}: null"));
    }
    match types.iter().find(|name| **name != "null") {
        Some(&"object") if schema["properties"].is_object() => {
            assert_eq!(schema["additionalProperties"], false, "{path} lacks `#[serde(deny_unknown_fields)]`");
            for (name, field) in get_map("properties") {
                assert!(field.get("default").is_none(), "{path}.{name} has a serde default; add it in an upgrade");
                flatten_schema(&format!("{path}.{name}"), field, lines);
            }
        }
        Some(&"object") => {
            let values = get_map("patternProperties").map(|(_, value)| value).chain([&schema["additionalProperties"]]);
            values
                .filter(|value| value.is_object())
                .for_each(|value| flatten_schema(&format!("{path}.*"), value, lines));
        }
        Some(&"array") => {
            for (index, element) in get_list("prefixItems").enumerate() {
                flatten_schema(&format!("{path}.{index}"), element, lines);
            }
            schema.get("items").into_iter().for_each(|element| flatten_schema(&format!("{path}[]"), element, lines));
        }
        Some(name) if constants.is_empty() => {
            lines.push(format!("{path}: {}", schema["format"].as_str().unwrap_or(name)))
        }
        _ => lines.extend(constants.iter().map(|constant| format!("{path} = {constant}"))),
    }
    if *schema == true {
        lines.push(format!("{path}: any"));
    }
    for alternative in get_list("oneOf").chain(get_list("anyOf")) {
        // The fields of an internally tagged variant are listed under its tag.
        match alternative["properties"]["kind"]["const"].as_str() {
            Some(tag) => flatten_schema(&format!("{path}({tag})"), alternative, lines),
            None => flatten_schema(path, alternative, lines),
        }
    }
}

fn describe_stored_types() -> String {
    let mut generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut roots = vec![
        ("threads", generator.subschema_for::<Thread>()),
        ("entries", generator.subschema_for::<TranscriptEntry>()),
        ("effects", generator.subschema_for::<Effect>()),
        ("board_messages", generator.subschema_for::<BoardMessageContent>()),
    ];
    roots.extend(keys::list_value_schemas(&mut generator));
    let mut lines = Vec::new();
    for (name, schema) in roots {
        flatten_schema(name, schema.as_value(), &mut lines);
    }
    lines.sort();
    lines.dedup();
    lines.join("\n") + "\n"
}

#[test]
fn stored_types_match_current_format() {
    let file_name = format!("format_{}.txt", CURRENT_FORMAT.number);
    let expected_path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store/upgrade/schemas").join(&file_name);
    let actual = describe_stored_types();
    if !std::fs::read_to_string(&expected_path).is_ok_and(|expected| expected == actual) {
        let actual_path = std::env::current_exe().unwrap().with_file_name(file_name);
        std::fs::write(&actual_path, actual).unwrap();
        panic!(
            "a stored type changed: diff {} {}\nIf this format is released, add an entry to FORMATS. Otherwise extend \
             its edits. Then copy the second file into `schemas/` under the format's number.",
            expected_path.display(),
            actual_path.display()
        );
    }
}

#[test]
fn every_migration_belongs_to_a_format() {
    assert_eq!(MIGRATIONS.iter().last().unwrap().version, CURRENT_FORMAT.last_migration);
}
