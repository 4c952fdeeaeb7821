//! Explains why the sandbox cannot start on this machine, and how to fix that.

use crate::domain::truncate_line;

const MAX_REASON_CHARS: usize = 200;

/// A kernel setting that forbids user namespaces: its path under `/proc/sys`, the value that does so, and the fix.
const RESTRICTIONS: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "Ubuntu's AppArmor rule forbids its user namespace, so run `sudo apt install apparmor-profiles && \
         sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && \
         sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "user namespaces are off, so run `sudo sysctl kernel.unprivileged_userns_clone=1` and add it to /etc/sysctl.d",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "user namespaces are off, so run `sudo sysctl user.max_user_namespaces=10000` and add it to /etc/sysctl.d",
    ),
];
const DEFAULT_FIX: &str = "allow it to create user namespaces, which most containers forbid";

/// The messages are user-facing, and state the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SandboxUnavailable {
    #[error("the sandbox needs Linux; run threadcrew on Linux")]
    NotLinux,
    #[error("`bwrap` is not on the PATH; run `sudo apt install bubblewrap`, or your distribution's equivalent")]
    NotInstalled,
    #[error("bubblewrap cannot start here ({reason}); {fix}")]
    StartFailed { reason: String, fix: &'static str },
}

impl SandboxUnavailable {
    pub fn from_start_error(reason: &str) -> Self {
        let fix = select_fix(|name| std::fs::read_to_string(format!("/proc/sys/{name}")).ok());
        SandboxUnavailable::StartFailed { reason: truncate_line(reason.trim(), MAX_REASON_CHARS), fix }
    }
}

fn select_fix(read_setting: impl Fn(&str) -> Option<String>) -> &'static str {
    let is_active = |name, value| read_setting(name).is_some_and(|current| current.trim() == value);
    RESTRICTIONS.into_iter().find(|(name, value, _)| is_active(name, value.to_owned())).map_or(DEFAULT_FIX, |row| row.2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fix_names_the_active_restriction() {
        let select_for =
            |suffix: &str, value: &str| select_fix(|name| name.ends_with(suffix).then(|| value.to_owned()));
        assert!(select_for("restrict_unprivileged_userns", "1\n").contains("apparmor_parser -r"));
        assert!(select_for("max_user_namespaces", "0\n").contains("user.max_user_namespaces="));
        assert_eq!(select_for("restrict_unprivileged_userns", "0\n"), DEFAULT_FIX);
    }
}
