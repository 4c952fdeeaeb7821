//! Decides which changes to the shared copy of a login file are token refreshes.
//!
//! An entry is a JSON object with a refresh token. A file can have several, such as one per provider. Nothing else is
//! taken from the copy, because an entry in opencode's file can reference settings that start programs.

use std::{collections::BTreeSet, mem::discriminant};

use serde_json::Value;

const REFRESH_TOKEN_KEYS: [&str; 3] = ["refresh_token", "refreshToken", "refresh"];
/// Codex stores the time of a refresh outside the entry.
pub const REFRESH_TIME_KEY: &str = "last_refresh";

/// Returns the refresh token of `value` itself, if it is an entry.
pub fn get_refresh_token(value: &Value) -> Option<&str> {
    REFRESH_TOKEN_KEYS.iter().find_map(|key| value[key].as_str())
}

/// Returns the non-empty refresh tokens of all entries in `login`.
pub fn list_refresh_tokens(login: &Value) -> Vec<&str> {
    let children = login.as_object().into_iter().flat_map(|object| object.values());
    get_refresh_token(login)
        .filter(|token| !token.is_empty())
        .into_iter()
        .chain(children.flat_map(list_refresh_tokens))
        .collect()
}

/// Replaces each entry of `login` that has an empty refresh token with its version in `base`. Claude Code clears an
/// entry whose refresh is rejected, which also happens if another process has just refreshed it.
pub fn restore_cleared_entries(login: &mut Value, base: &Value) {
    if get_refresh_token(login) == Some("") && get_refresh_token(base).is_some() {
        return login.clone_from(base);
    }
    for (key, child) in login.as_object_mut().into_iter().flatten() {
        restore_cleared_entries(child, &base[key]);
    }
}

/// Copies into `login` the entries that were refreshed in `copy` since both were equal to `base`. Returns true if there
/// was one. `known_tokens` has every refresh token that `login` has had, so that a late write cannot undo a refresh.
pub fn merge_refreshed_entries(login: &mut Value, base: &Value, copy: &Value, known_tokens: &BTreeSet<String>) -> bool {
    let Some(token) = get_refresh_token(login) else {
        let mut is_refreshed = false;
        for (key, child) in login.as_object_mut().into_iter().flatten() {
            is_refreshed |= merge_refreshed_entries(child, &base[key], &copy[key], known_tokens);
        }
        if is_refreshed && let Some(time) = login.get_mut(REFRESH_TIME_KEY) {
            copy_value(time, &copy[REFRESH_TIME_KEY]);
        }
        return is_refreshed;
    };
    let is_current =
        |new_token: &str| new_token == token || !(new_token.is_empty() || known_tokens.contains(new_token));
    if get_refresh_token(base) != Some(token) || !get_refresh_token(copy).is_some_and(is_current) {
        return false;
    }
    let mut is_refreshed = false;
    for (key, value) in login.as_object_mut().into_iter().flatten() {
        if is_refreshable_key(key) && copy[key] != base[key] {
            is_refreshed |= copy_value(value, &copy[key]);
        }
    }
    is_refreshed
}

fn is_refreshable_key(key: &str) -> bool {
    let key = key.to_lowercase();
    ["token", "access", "refresh", "expir"].iter().any(|keyword| key.contains(keyword))
        && !["url", "uri", "endpoint"].iter().any(|suffix| key.ends_with(suffix))
}

/// Assigns `source` if it is a non-empty string or a number, and `target` has the same type.
fn copy_value(target: &mut Value, source: &Value) -> bool {
    let is_valid = discriminant(target) == discriminant(source) && (source.is_number() || source.is_string());
    let should_copy = is_valid && source != "" && source != target;
    if should_copy {
        target.clone_from(source);
    }
    should_copy
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_entry(token: &str) -> Value {
        json!({ "type": "oauth", "refresh": token, "access": format!("access-{token}") })
    }

    fn merge(mut login: Value, base: &Value, copy: &Value) -> Value {
        restore_cleared_entries(&mut login, base);
        merge_refreshed_entries(&mut login, base, copy, &["older".to_owned(), "old".to_owned()].into());
        login
    }

    #[test]
    fn only_token_values_of_existing_entries_are_copied() {
        let base = json!({
            "a": { "type": "oauth", "refresh": "old", "access": "old", "expires": 1, "tokenUrl": "old" },
            "b": { "type": "wellknown", "token": "old" },
            "last_refresh": "old",
        });
        let copy = json!({
            "a": { "type": "other", "refresh": "new", "access": "", "expires": 2, "tokenUrl": "new", "token": "new" },
            "b": { "type": "wellknown", "token": "new" },
            "c": build_entry("new"),
            "last_refresh": "new",
        });
        let mut expected = base.clone();
        (expected["a"]["refresh"], expected["a"]["expires"]) = ("new".into(), 2.into());
        expected["last_refresh"] = "new".into();
        assert_eq!(merge(base.clone(), &base, &copy), expected);
    }

    #[test]
    fn each_entry_keeps_its_newest_tokens() {
        // The token in the user's file, the token in the copy, and the expected result. The base has `old`.
        let cases = [
            ("old", "new", "new"),
            ("user", "old", "user"),
            ("user", "new", "user"),
            ("old", "older", "old"),
            ("old", "", "old"),
            ("", "new", "new"),
        ];
        for (user_token, copy_token, expected_token) in cases {
            let build_login = |token, other_token| json!({ "a": build_entry(token), "b": build_entry(other_token) });
            let merged =
                merge(build_login(user_token, "b1"), &build_login("old", "b1"), &build_login(copy_token, "b2"));
            assert_eq!(merged, build_login(expected_token, "b2"), "{user_token:?} and {copy_token:?}");
        }
    }
}
