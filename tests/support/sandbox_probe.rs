//! Detects whether this machine can run the sandbox.

use std::{process::Command, sync::LazyLock};

static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
    let arguments = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
    Command::new("bwrap").args(arguments).output().is_ok_and(|output| output.status.success())
});

/// Returns the launcher for scenarios that run on every machine: the default one if it works here, else `local`.
pub fn select_launcher() -> &'static str {
    if *IS_AVAILABLE { "auto" } else { "local" }
}
