//! Tracks an agent's unfinished tool calls by merging their updates.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    agent::{
        acp::{ToolCallKind, ToolCallUpdate},
        tools::{self, SERVER_NAME},
    },
    ports::WorkingDirectory,
};

/// Agents need not report that a call has finished, so the oldest call is evicted at this limit.
const MAX_OPEN_CALLS: usize = 64;
/// Argument names that agents use for file paths.
const PATH_KEYS: [&str; 8] =
    ["path", "file_path", "filePath", "filepath", "notebook_path", "dir_path", "movePath", "move_path"];

#[derive(Default)]
pub struct OpenToolCalls(Vec<ToolCallUpdate>);

impl OpenToolCalls {
    pub fn has_open_calls(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.0.iter().any(|call| call.id == id)
    }

    /// Merges `update` into the call with the same id, and returns the merged call.
    pub fn merge_update(&mut self, update: ToolCallUpdate) -> Cow<'_, ToolCallUpdate> {
        let index = self.0.iter().position(|call| call.id == update.id);
        let previous = index.map(|index| self.0.remove(index)).unwrap_or_default();
        let call = ToolCallUpdate {
            // For access outside its `cwd`, opencode sends a request with its own kind and only some of the arguments.
            kind: update.kind.filter(|kind| *kind != ToolCallKind::Other).or(previous.kind),
            title: update.title.or(previous.title),
            name: update.name.or(previous.name),
            locations: update.locations.or(previous.locations),
            changes: update.changes.or(previous.changes),
            input: merge_json(previous.input, update.input),
            meta: merge_json(previous.meta, update.meta),
            ..update
        };
        if call.is_finished {
            return Cow::Owned(call);
        }
        if self.0.len() == MAX_OPEN_CALLS {
            self.0.remove(0);
        }
        Cow::Borrowed(self.0.push_mut(call))
    }
}

impl ToolCallUpdate {
    fn get_argument(&self, name: &str) -> Option<&Value> {
        self.input.as_ref()?.get(name)
    }

    /// Returns whether this calls one of threadcrew's MCP tools. Uses only fields that the agent's code sets, because
    /// the model can control a title or a tool's arguments.
    pub fn is_threadcrew_tool(&self) -> bool {
        let meta = self.meta.as_ref().unwrap_or(&Value::Null);
        let claude = self.name.as_deref().and_then(|name| name.strip_prefix("mcp__")?.split_once("__"));
        let gemini = &meta["gemini-cli"]["mcp"];
        let gemini = gemini["server_name"].as_str().zip(gemini["tool_name"].as_str());
        let codex = self.input.as_ref().filter(|_| meta["is_mcp_tool_call"] == true);
        let codex = codex.and_then(|input| input["server"].as_str().zip(input["tool"].as_str()));
        claude.or(gemini).or(codex).is_some_and(|(server, tool)| server == SERVER_NAME && tools::is_tool_name(tool))
    }

    /// Returns every path in the call's locations, diffs and arguments, resolved against `cwd`, sorted and
    /// deduplicated.
    pub fn collect_paths(&self, cwd: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<&Path> = self.locations.iter().flatten().map(PathBuf::as_path).collect();
        paths.extend(self.changes.iter().flatten().map(|change| change.path.as_path()));
        self.input.iter().for_each(|input| collect_argument_paths(input, &mut paths));
        let mut paths: Vec<PathBuf> = paths.into_iter().map(|path| resolve_against_cwd(path, cwd)).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Returns the call's shell command as a command line that is equivalent when run in `cwd`.
    pub fn format_command(&self, cwd: &Path) -> Option<String> {
        let command = match self.get_argument("command")? {
            Value::String(line) => {
                shlex::split(line).and_then(|argv| extract_shell_script(&argv)).unwrap_or(line.clone())
            }
            value => {
                let argv: Vec<String> = serde_json::from_value(value.clone()).ok()?;
                extract_shell_script(&argv).or_else(|| shlex::try_join(argv.iter().map(String::as_str)).ok())?
            }
        };
        let directory = ["cwd", "workdir", "dir_path"].into_iter().find_map(|name| self.get_argument(name)?.as_str());
        match directory.filter(|directory| cwd.join(directory) != cwd) {
            Some(directory) => Some(format!("cd {} && {command}", shlex::try_quote(directory).ok()?)),
            None => Some(command),
        }
    }

    /// Returns a progress description, such as `Editing src/theme.ts`.
    pub fn describe_activity(&self, working_directory: &WorkingDirectory) -> Option<String> {
        let describe_file_access = |verb: &str| {
            Some(format!(
                "{verb} {}",
                format_path(self.collect_paths(&working_directory.cwd).first()?, working_directory)
            ))
        };
        let description = match self.kind {
            Some(ToolCallKind::Read) => describe_file_access("Reading"),
            Some(ToolCallKind::Edit) => describe_file_access("Editing"),
            Some(ToolCallKind::Run) => {
                self.format_command(&working_directory.cwd).map(|command| format!("Running {command}"))
            }
            Some(ToolCallKind::Search) => Some("Searching".to_owned()),
            Some(ToolCallKind::Fetch | ToolCallKind::Other) | None => None,
        };
        Some(
            description
                .or_else(|| self.title.clone())?
                .replace(&format!("{}/", working_directory.project_files.display()), ""),
        )
    }
}

/// Formats `path` relative to the project's file tree if it is inside that tree.
pub fn format_path(path: &Path, working_directory: &WorkingDirectory) -> String {
    let relative_path = path
        .strip_prefix(&working_directory.project_files)
        .ok()
        .filter(|relative_path| !relative_path.as_os_str().is_empty());
    relative_path.unwrap_or(path).display().to_string()
}

/// Joins `path` to `cwd`, unless it starts with `~`, which an agent may expand to the home directory.
fn resolve_against_cwd(path: &Path, cwd: &Path) -> PathBuf {
    if path.starts_with("~") { path.to_owned() } else { cwd.join(path) }
}

fn merge_json(old: Option<Value>, new: Option<Value>) -> Option<Value> {
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            Some(Value::Object(old.into_iter().chain(new).collect()))
        }
        (old, new) => new.or(old),
    }
}

fn collect_argument_paths<'a>(input: &'a Value, paths: &mut Vec<&'a Path>) {
    match input {
        Value::Array(items) => items.iter().for_each(|item| collect_argument_paths(item, paths)),
        Value::Object(fields) => fields.iter().for_each(|(name, value)| match value {
            Value::String(path) if PATH_KEYS.contains(&name.as_str()) => paths.push(Path::new(path)),
            nested => collect_argument_paths(nested, paths),
        }),
        _ => {}
    }
}

/// Returns `SCRIPT` if `argv` is `bash -lc SCRIPT`. Only system shells match, because `./bash` could be any program.
fn extract_shell_script(argv: &[String]) -> Option<String> {
    let [shell, flag, script] = argv else { return None };
    let shell = ["/bin/", "/usr/bin/"].into_iter().find_map(|directory| shell.strip_prefix(directory)).unwrap_or(shell);
    (matches!(shell, "sh" | "bash" | "zsh") && matches!(flag.as_str(), "-c" | "-lc")).then(|| script.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_call(input: Value) -> ToolCallUpdate {
        ToolCallUpdate { input: Some(input), ..ToolCallUpdate::default() }
    }

    #[test]
    fn formatted_command_matches_executed_command() {
        let format_command = |input| build_call(input).format_command(Path::new("/work")).unwrap();
        assert_eq!(format_command(json!({ "command": ["/bin/bash", "-lc", "npm test"], "cwd": "/work" })), "npm test");
        assert_eq!(format_command(json!({ "command": "bash -lc 'npm test'", "workdir": "." })), "npm test");
        assert_eq!(format_command(json!({ "command": "./bash -lc 'npm test'" })), "./bash -lc 'npm test'");
        assert_eq!(format_command(json!({ "command": ["rm", "a b"] })), "rm 'a b'");
        assert_eq!(format_command(json!({ "command": "npm test", "workdir": "/other" })), "cd /other && npm test");
    }

    #[test]
    fn model_controlled_fields_cannot_spoof_threadcrew_tool() {
        let name = Some("mcp__threadcrew__review".to_owned());
        let input = json!({ "command": "rm -r .", "server": "threadcrew", "tool": "review" });
        assert!(!ToolCallUpdate { title: name.clone(), ..build_call(input) }.is_threadcrew_tool());
        assert!(
            !ToolCallUpdate { name: Some("mcp__threadcrew__x__review".to_owned()), ..ToolCallUpdate::default() }
                .is_threadcrew_tool()
        );
        assert!(ToolCallUpdate { name, ..ToolCallUpdate::default() }.is_threadcrew_tool());
    }
}
