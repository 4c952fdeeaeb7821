//! Adds fix hints to TOML and YAML parse errors.

use crate::domain::quote_user_input;

/// Returns `parse_error` with a hint, if one applies. `line` is the text of the line at which parsing failed.
pub fn explain_parse_error(parse_error: &str, line: &str) -> String {
    // serde's message has the unknown key and then the valid keys, each in backticks.
    let mut quoted_keys = parse_error.split('`').skip(1).step_by(2);
    if parse_error.starts_with("unknown field `") {
        return explain_unknown_key(quoted_keys.next().unwrap_or_default(), &quoted_keys.collect::<Vec<_>>());
    }
    let fix = if line.trim_start().starts_with("```") {
        "; remove this line, which is a Markdown code fence"
    } else if line.contains('\u{a0}') {
        "; this line has a no-break space, so retype its spaces"
    } else if line.contains(['“', '”']) {
        "; this line has curly quotes, so replace them with \""
    } else if parse_error.starts_with("mapping values") {
        "; put a value that contains a colon in quotes"
    } else {
        ""
    };
    format!("{parse_error}{fix}")
}

fn explain_unknown_key(key: &str, valid_keys: &[&str]) -> String {
    let normalized_key = key.to_lowercase().replace('-', "_");
    let common_prefix_length = |valid_key: &&&str| {
        normalized_key
            .bytes()
            .zip(valid_key.bytes())
            .take_while(|(left_byte, right_byte)| left_byte == right_byte)
            .count()
    };
    // Suggest a key only if it shares more than two thirds of the unknown key as a prefix.
    let closest_key = valid_keys
        .iter()
        .max_by_key(common_prefix_length)
        .filter(|valid_key| common_prefix_length(valid_key) * 3 > normalized_key.len() * 2);
    let fix = match closest_key {
        _ if normalized_key.ends_with("token") || normalized_key.ends_with("api_key") => {
            "secrets go in .env or the environment".to_owned()
        }
        Some(closest_key) => format!("did you mean `{closest_key}`?"),
        None => format!("remove it, or move it to where it belongs. The keys here are {}", valid_keys.join(", ")),
    };
    format!("there is no key {} here; {fix}", quote_user_input(key))
}
