//! Converts a permission request into the `Action` that it would perform. The rules decide whether to allow it.

use std::path::{Path, PathBuf};

use super::tool_calls::format_path;
use crate::{
    agent::{
        acp::{FileChange, ToolCallKind, ToolCallUpdate},
        presets,
    },
    config::Preset,
    domain::{Action, PathScope},
    launcher::Launcher,
    ports::WorkingDirectory,
};

/// Writing to these paths can start programs or disable an agent's permission requests.
const PROTECTED_NAMES: [&str; 8] =
    [".git", ".claude", ".mcp.json", ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"];

pub async fn classify_tool_call(
    call: &ToolCallUpdate,
    preset: Option<Preset>,
    working_directory: &WorkingDirectory,
    launcher: &dyn Launcher,
) -> Action {
    if call.is_threadcrew_tool() {
        return Action::BuiltInTool;
    }
    let mut paths = call.collect_paths(&working_directory.cwd);
    if paths.is_empty() && call.kind == Some(ToolCallKind::Search) && presets::is_search_local(preset) {
        paths.push(working_directory.cwd.clone());
    }
    let command = call
        .format_command(&working_directory.cwd)
        .or_else(|| call.title.clone().filter(|_| presets::is_title_command(preset)));
    match (call.kind, command) {
        (Some(ToolCallKind::Run), Some(command)) => Action::Run { command },
        (Some(ToolCallKind::Read | ToolCallKind::Search), _) if !paths.is_empty() => {
            let (paths, scope) = resolve_and_classify_paths(
                &paths,
                &[&working_directory.project_files, &working_directory.cwd],
                |_| true,
                working_directory,
                launcher,
            )
            .await;
            Action::Read { paths, scope }
        }
        (Some(ToolCallKind::Edit), _) if !paths.is_empty() => {
            let is_unprotected = |relative_path: &Path| {
                !relative_path
                    .iter()
                    .any(|component| PROTECTED_NAMES.iter().any(|name| component.eq_ignore_ascii_case(name)))
            };
            let (paths, scope) = resolve_and_classify_paths(
                &paths,
                &[&working_directory.cwd],
                is_unprotected,
                working_directory,
                launcher,
            )
            .await;
            let diff: String =
                call.changes.iter().flatten().map(|change| format_diff(change, working_directory)).collect();
            Action::Edit { paths, scope, diff: if diff.is_empty() { format_arguments(call) } else { diff } }
        }
        (Some(ToolCallKind::Fetch), _) => {
            Action::Fetch { title: call.title.clone().unwrap_or_default(), detail: format_arguments(call) }
        }
        _ => Action::Other { title: call.title.clone().unwrap_or_default(), detail: format_arguments(call) },
    }
}

/// Resolves symlinks in `paths`. Returns the formatted paths, and the most sensitive of their scopes. A path is in the
/// checkout if it is inside `allowed_roots` and satisfies `is_allowed`.
async fn resolve_and_classify_paths(
    paths: &[PathBuf],
    allowed_roots: &[&Path],
    is_allowed: impl Fn(&Path) -> bool,
    working_directory: &WorkingDirectory,
    launcher: &dyn Launcher,
) -> (Vec<String>, PathScope) {
    let mut roots = Vec::new();
    for directory in allowed_roots {
        roots.extend(launcher.resolve_path(&working_directory.target, directory).await);
    }
    let (mut formatted_paths, mut scope) = (Vec::new(), PathScope::Checkout);
    for path in paths {
        let resolved_path =
            if path.is_absolute() { launcher.resolve_path(&working_directory.target, path).await } else { None };
        let relative_path = resolved_path
            .as_ref()
            .and_then(|resolved_path| roots.iter().find_map(|root| resolved_path.strip_prefix(root).ok()));
        scope = scope.max(match relative_path {
            Some(path) if is_allowed(path) => PathScope::Checkout,
            // A path that cannot be resolved may lead anywhere.
            _ if launcher.overlaps_credentials(resolved_path.as_deref().unwrap_or(Path::new("/"))) => {
                PathScope::Credentials
            }
            _ => PathScope::Elsewhere,
        });
        formatted_paths.push(
            format_path(resolved_path.as_ref().unwrap_or(path), working_directory).trim_end_matches('/').to_owned(),
        );
    }
    (formatted_paths, scope)
}

fn format_arguments(call: &ToolCallUpdate) -> String {
    call.input.as_ref().map(|input| format!("{input:#}")).unwrap_or_default()
}

/// Formats `change` as one hunk that spans from the first changed line to the last.
fn format_diff(change: &FileChange, working_directory: &WorkingDirectory) -> String {
    let (old, new): (Vec<&str>, Vec<&str>) = (change.old_text.lines().collect(), change.new_text.lines().collect());
    let common_prefix_length = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[common_prefix_length..], &new[common_prefix_length..]);
    let common_suffix_length = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let format_lines = |sign: char, lines: &[&str]| -> String {
        lines[..lines.len() - common_suffix_length].iter().map(|line| format!("{sign}{line}\n")).collect()
    };
    format!(
        "@@ {} @@\n{}{}",
        format_path(&change.path, working_directory),
        format_lines('-', old),
        format_lines('+', new)
    )
}
