//! Registers the secrets in the home directory of an agent that runs on another machine.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tracing::warn;

use crate::{
    config::Preset,
    domain::ExecutionTarget,
    launcher::{CommandSpec, Launcher},
    secrets::Redactor,
};

/// Prints each file in its arguments, followed by a NUL byte.
const PRINT_FILES: &str = r#"for name; do cat "$HOME/$name" 2>/dev/null; printf '\0'; done"#;
const MAX_OUTPUT_BYTES: u64 = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn register_remote_secrets(
    launcher: &dyn Launcher,
    target: &ExecutionTarget,
    preset: Preset,
    redactor: &Redactor,
) {
    let spec = CommandSpec::new(build_command(preset), &launcher.get_work_directory(&target.project));
    let read_output = async {
        let (mut process, mut output) = (launcher.spawn_process(target, spec).await.ok()?, Vec::new());
        (&mut process.stdout).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await.ok()?;
        process.handle.terminate_tree().await;
        Some(output)
    };
    match tokio::time::timeout(READ_TIMEOUT, read_output).await {
        Ok(Some(output)) => register_output(&output, preset, redactor),
        _ => warn!("cannot read the login of {} in its pod, so new tokens in it are not masked", preset.as_str()),
    }
}

fn list_files(preset: Preset) -> impl Iterator<Item = &'static str> {
    preset.get_settings_files().iter().copied().chain([preset.get_login_file()])
}

fn build_command(preset: Preset) -> Vec<&'static str> {
    ["sh", "-c", PRINT_FILES, "sh"].into_iter().chain(list_files(preset)).collect()
}

fn register_output(output: &[u8], preset: Preset, redactor: &Redactor) {
    for (name, text) in list_files(preset).zip(String::from_utf8_lossy(output).split('\0')) {
        redactor.add_settings_file(name, text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_output_registers_login_and_skips_missing_files() {
        let (home, redactor) = (tempfile::tempdir().unwrap(), Redactor::default());
        std::fs::create_dir(home.path().join(".codex")).unwrap();
        std::fs::write(home.path().join(".codex/auth.json"), r#"{"tokens":{"id_token":"made-up-token-1"}}"#).unwrap();
        let arguments = build_command(Preset::Codex);
        let output = std::process::Command::new("sh").args(&arguments[1..]).env("HOME", home.path()).output().unwrap();
        register_output(&output.stdout, Preset::Codex, &redactor);
        assert!(redactor.contains_secret(b"made-up-token-1"));
    }
}
