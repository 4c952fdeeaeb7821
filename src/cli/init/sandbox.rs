//! Tests the sandbox for `init`, so that a machine without one is reported before the first start.

use super::interactive::Prompter;
use crate::{
    cli::{finding::Severity, output::print_text},
    config::Config,
    launcher::{Launchers, OWN_EXECUTABLE},
    orchestrator::StatelessHostGate,
    secrets::Redactor,
};

/// Prints whether the launchers of `config` start, and the fix if they do not. Returns true if the user then chooses to
/// run without a sandbox.
pub async fn should_disable_sandbox(config: &Config, prompter: &Prompter, redactor: &Redactor) -> anyhow::Result<bool> {
    let Err(error) =
        Launchers::start(config, redactor, OWN_EXECUTABLE.as_ref(), StatelessHostGate::new(&config.settings)).await
    else {
        Severity::Success.with_message("agents work in a sandbox, without permission requests").print_line(redactor)?;
        return Ok(false);
    };
    Severity::Warning.with_message(error).print_line(redactor)?;
    print_text("  threadcrew does not start until you do one of the two.\n")?;
    prompter.prompt_for_confirmation("Run agents without a sandbox?")
}
