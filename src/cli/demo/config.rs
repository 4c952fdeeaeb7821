//! The demo's configuration, whose runtime is this executable's `demo-agent` subcommand. It runs only scripted
//! commands, so it needs no sandbox.

use std::path::Path;

use anyhow::Context;

use super::script::TURN_TEMPLATE;
use crate::{cli::output::write_file, config::CONFIG_FILE_NAME};

/// Writes the configuration file and the prompt template to `directory`. `turn_milliseconds` is the duration of each
/// agent turn.
pub fn write_config(directory: &Path, turn_milliseconds: u64, is_interactive: bool) -> anyhow::Result<()> {
    let program = std::env::current_exe().context("cannot determine the path of the threadcrew executable")?;
    let program = program.to_string_lossy().into_owned();
    let turn_milliseconds = turn_milliseconds.to_string();
    let mut config = toml::toml! {
        runtime = "scripted"
        [runtimes.scripted]
        command = [program, "demo-agent", turn_milliseconds]
        launcher = "local"
        [projects.till]
        path = "till"
        check = "sh test.sh"
    };
    if !is_interactive {
        // Use an ephemeral port, so that the default port stays available for an interactive instance.
        config.insert("board".to_owned(), toml::toml! { listen = 0 }.into());
    }
    write_file(&directory.join(CONFIG_FILE_NAME), &config.to_string())?;
    write_file(&directory.join("prompts/turn.md"), TURN_TEMPLATE)
}
