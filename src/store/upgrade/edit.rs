//! Declarative edits to a JSON document. They do not depend on the domain types, which keep changing.

use serde_json::Value;

/// An edit does nothing if the value lacks the named field or variant, so `null` and other variants pass through.
pub enum Edit {
    /// Renames a field or an enum variant from the first name to the second.
    Rename(&'static str, &'static str),
    /// Edits the value of a field, the content of an enum variant, or a tuple element such as `"0"`.
    Within(&'static str, &'static [Edit]),
    /// Edits every element of a list, or every value of a map.
    Each(&'static [Edit]),
    /// Adds the field with the second name, with a copy of the value at the JSON pointer.
    CopyFrom(&'static str, &'static str),
    /// Adds the field with this name and constant value.
    Insert(&'static str, Value),
    /// Adds the field with this name and the value `{}`, which is not a constant expression.
    InsertEmptyMap(&'static str),
    /// Replaces the value with the function's result.
    Convert(fn(&Value) -> Value),
    /// Replaces a string with the function's result, unless that is `None`.
    Parse(fn(&str) -> Option<Value>),
}

/// Applies `edits` in order, so an edit refers to the names that earlier edits have produced.
pub fn apply_edits(value: &mut Value, edits: &[Edit]) {
    for edit in edits {
        match (edit, &mut *value) {
            (Edit::Rename(old_name, new_name), Value::Object(fields)) => {
                if let Some(field) = fields.remove(*old_name) {
                    fields.insert((*new_name).to_owned(), field);
                }
            }
            (Edit::Rename(old_name, new_name), Value::String(variant)) if variant == old_name => {
                *variant = (*new_name).to_owned();
            }
            (Edit::Within(name, edits), Value::Object(fields)) => {
                fields.get_mut(*name).into_iter().for_each(|field| apply_edits(field, edits));
            }
            (Edit::Within(index, edits), Value::Array(elements)) => {
                let element = index.parse().ok().and_then(|index: usize| elements.get_mut(index));
                element.into_iter().for_each(|element| apply_edits(element, edits));
            }
            (Edit::Each(edits), Value::Array(elements)) => {
                elements.iter_mut().for_each(|element| apply_edits(element, edits));
            }
            (Edit::Each(edits), Value::Object(entries)) => {
                entries.values_mut().for_each(|entry| apply_edits(entry, edits));
            }
            (Edit::CopyFrom(pointer, name), Value::Object(_)) => {
                if let Some(source) = value.pointer(pointer).cloned() {
                    value[name] = source;
                }
            }
            (Edit::Insert(name, constant), Value::Object(fields)) => {
                fields.insert((*name).to_owned(), constant.clone());
            }
            (Edit::InsertEmptyMap(name), Value::Object(fields)) => {
                fields.insert((*name).to_owned(), Value::Object(Default::default()));
            }
            (Edit::Convert(convert), _) => *value = convert(value),
            (Edit::Parse(parse), Value::String(text)) => {
                if let Some(parsed_value) = parse(text) {
                    *value = parsed_value;
                }
            }
            _ => {}
        }
    }
}
