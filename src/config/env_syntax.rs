//! Parses and edits the text of a `.env` file. Values are literal: `$NAME` is not expanded.

use std::{collections::BTreeMap, ops::Range, path::Path};

use super::ConfigError;

const LINE_BREAKS: [char; 2] = ['\r', '\n'];
/// The escape sequences in a double-quoted value: the character after the backslash, and the one that it represents.
const ESCAPES: [(char, char); 6] = [('n', '\n'), ('r', '\r'), ('\\', '\\'), ('"', '"'), ('\'', '\''), ('$', '$')];

/// An invalid line. The error omits the line's text, which may contain a secret.
#[derive(Debug, PartialEq)]
pub struct EnvSyntaxError {
    line_number: usize,
}

impl EnvSyntaxError {
    pub fn to_config_error(&self, path: &Path) -> ConfigError {
        ConfigError::from_file_line(path, self.line_number, "expected NAME=value, with any quotes closed")
    }
}

struct Assignment<'a> {
    name: &'a str,
    value: String,
    /// The byte range of the assignment's lines, including the last line break.
    range: Range<usize>,
}

/// Returns the variables in `text`. The last assignment of a name takes precedence.
pub fn parse_env_variables(text: &str) -> Result<BTreeMap<String, String>, EnvSyntaxError> {
    Ok(parse_assignments(text)?.into_iter().map(|Assignment { name, value, .. }| (name.to_owned(), value)).collect())
}

/// Removes every assignment of `name`, matched case-insensitively, and appends one with `value`. Other lines are
/// preserved byte for byte.
pub fn set_env_variable(text: &str, name: &str, value: &str) -> Result<String, EnvSyntaxError> {
    let mut new_text = text.to_owned();
    for assignment in parse_assignments(text)?.into_iter().rev() {
        if assignment.name.eq_ignore_ascii_case(name) {
            new_text.replace_range(assignment.range, "");
        }
    }
    if !new_text.trim_start_matches('\u{feff}').is_empty() && !new_text.ends_with(LINE_BREAKS) {
        new_text.push('\n');
    }
    Ok(format!("{new_text}{name}={}\n", format_value(value)))
}

fn format_value(value: &str) -> String {
    if value.chars().all(|character| character.is_ascii_alphanumeric() || "-_.:/+=".contains(character)) {
        return value.to_owned();
    }
    let escape = |character: char| match ESCAPES.iter().find(|(_, unescaped)| *unescaped == character) {
        Some((code, _)) => format!("\\{code}"),
        None => character.to_string(),
    };
    format!("\"{}\"", value.chars().map(escape).collect::<String>())
}

fn parse_assignments(text: &str) -> Result<Vec<Assignment<'_>>, EnvSyntaxError> {
    let (mut assignments, mut rest) = (Vec::new(), text.trim_start_matches('\u{feff}'));
    while !rest.is_empty() {
        let (line, next_lines) = split_first_line(rest);
        if strip_comment(line).is_empty() {
            rest = next_lines;
            continue;
        }
        let start = text.len() - rest.len();
        let build_error =
            || EnvSyntaxError { line_number: text[..start].replace("\r\n", "\n").split(LINE_BREAKS).count() };
        let (key, _) = line.split_once('=').ok_or_else(build_error)?;
        let name = parse_name(key).ok_or_else(build_error)?;
        let value;
        (value, rest) = parse_value(&rest[key.len() + 1..]).ok_or_else(build_error)?;
        assignments.push(Assignment { name, value, range: start..text.len() - rest.len() });
    }
    Ok(assignments)
}

/// Parses `NAME` or `export NAME`. Dots are accepted because the file may also contain the project's own variables.
fn parse_name(key: &str) -> Option<&str> {
    let (["export", name] | [name]) = key.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    name.chars().all(|character| character.is_ascii_alphanumeric() || "_.".contains(character)).then_some(name)
}

/// Parses the text after `=`. Returns the value and the lines after it, or `None` if a quote is not closed.
fn parse_value(text: &str) -> Option<(String, &str)> {
    let (line, next_lines) = split_first_line(text);
    if let Some(quote @ ('"' | '\'')) = line.trim_start().chars().next() {
        let (value, rest) = parse_until_quote(&text.trim_start()[1..], quote)?;
        let (trailing_text, lines_after_value) = split_first_line(rest);
        if strip_comment(trailing_text).is_empty() {
            return Some((value, lines_after_value));
        }
        // The matching quote belongs to a later line, such as the opening quote of another value.
        if rest.len() < next_lines.len() {
            return None;
        }
    }
    // Quotes that do not enclose the whole value are literal, as in `Ana's shop`.
    Some((strip_comment(line).to_owned(), next_lines))
}

/// Returns the content before the closing `quote`, and the text after it.
fn parse_until_quote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            character if character == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"'
                && let Some((_, unescaped)) =
                    ESCAPES.iter().find(|(code, _)| characters.as_str().starts_with(*code)) =>
            {
                characters.next();
                value.push(*unescaped);
            }
            character => value.push(character),
        }
    }
}

/// Splits `text` at its first LF, CRLF or CR.
fn split_first_line(text: &str) -> (&str, &str) {
    let (line, rest) = text.split_at(text.find(LINE_BREAKS).unwrap_or(text.len()));
    (line, rest.strip_prefix("\r\n").or(rest.strip_prefix(LINE_BREAKS)).unwrap_or(rest))
}

/// Trims `line` and removes its comment, which starts with a `#` at the beginning or after whitespace.
fn strip_comment(line: &str) -> &str {
    let starts_comment = |index: &usize| line[..*index].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').map(|(index, _)| index).find(starts_comment).unwrap_or(line.len())].trim()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_are_parsed_literally_unless_quoted() {
        let cases = [
            ("\u{feff}\r\n  # Ana's\r\n\texport\tA = b c \r\n", "b c"),
            ("export=1\napp.name=2\nA=", ""),
            ("A= # it's empty", ""),
            ("A=b#c\t# comment", "b#c"),
            ("A=pa$$word\\n${B}", "pa$$word\\n${B}"),
            ("A='Ana's shop' # Bo's\nB='c'", "'Ana's shop'"),
            ("A=' b # \\n ' # Bo's", " b # \\n "),
            (r#"A="b\n\"c\" \\ C:\dir""#, "b\n\"c\" \\ C:\\dir"),
            ("A=\"one\n# two\nA=three\"\nB=4", "one\n# two\nA=three"),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_env_variables(text).unwrap()["A"], expected, "{text}");
        }
    }

    #[test]
    fn error_reports_first_line_of_invalid_assignment() {
        for invalid_lines in ["B", "=b", "B C=d", "B: c=d", "B='c", "B=\"c\nD=\"e\""] {
            let text = format!("A='1\r\n2'\r\r\n{invalid_lines}\n");
            assert_eq!(parse_env_variables(&text), Err(EnvSyntaxError { line_number: 4 }), "{text}");
        }
    }

    #[test]
    fn setting_variable_replaces_only_its_assignments() {
        let text = "\u{feff}export\ta = 'one\r\ntwo'\r\n# A=old\r\nB=\"\nA=quoted\n\"\rA=3\nC=4";
        assert_eq!(set_env_variable(text, "A", "new").unwrap(), "\u{feff}# A=old\r\nB=\"\nA=quoted\n\"\rC=4\nA=new\n");
    }

    proptest! {
        #[test]
        fn written_value_is_read_back_exactly(text in "[AB=#'\"\\\\ é\r\n]{0,12}", value in "[an=#$'\"\\\\ é\t\r\n]{0,12}") {
            let text = format!("B={text}");
            if let Ok(mut expected) = parse_env_variables(&text) {
                expected.insert("A".to_owned(), value.clone());
                prop_assert_eq!(parse_env_variables(&set_env_variable(&text, "A", &value).unwrap()), Ok(expected));
            }
        }
    }
}
