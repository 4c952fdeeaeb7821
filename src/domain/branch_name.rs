//! Branch names that are safe to use in git's arguments and refspecs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::quote_user_input;

/// Default branch candidates for when neither `origin/HEAD` nor `origin` names one.
pub const DEFAULT_BRANCH_NAMES: [&str; 4] = ["main", "master", "trunk", "develop"];
/// Starts the name of every branch that threadcrew creates. No user has approved the code on such a branch.
pub const TASK_BRANCH_PREFIX: &str = "threadcrew/";
/// Followed by an escaped name, the ref that a base branch is fetched into.
pub const UPSTREAM_REF_PREFIX: &str = "refs/threadcrew/upstreams/";
/// Followed by an escaped name, the ref which records that a branch was used as a base without being fetched.
pub const LOCAL_BASE_REF_PREFIX: &str = "refs/threadcrew/bases/";

/// Returns `name` as one path component, so that a deleted `release` does not block `release/7.0`.
pub fn escape_branch_name(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

/// A name that `git check-ref-format --branch` accepts literally, so git cannot read it as an option, a pattern, a
/// revision expression or a second half of a refspec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BranchName(String);

impl BranchName {
    /// The error is a user-facing message.
    pub fn parse(name: &str) -> Result<Self, String> {
        let is_forbidden = |character: char| character.is_control() || " ~^:?*[\\".contains(character);
        let is_invalid_component =
            |component: &str| component.is_empty() || component.starts_with('.') || component.ends_with(".lock");
        let is_invalid = ["HEAD", "@"].contains(&name)
            || name.starts_with('-')
            || name.ends_with('.')
            || name.contains(is_forbidden)
            || name.contains("..")
            || name.contains("@{")
            || name.split('/').any(is_invalid_component);
        if is_invalid {
            let name = quote_user_input(name);
            return Err(format!("{name} is not a valid branch name; set `base` to a name such as `release/7.0`"));
        }
        Ok(BranchName(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for BranchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literal_branch_names_are_valid() {
        for name in ["main", "release/7.0", "fix-#1", "größe", "a@b", "+x", "50%"] {
            assert_eq!(BranchName::parse(name).unwrap().as_str(), name);
        }
        let revisions = ["HEAD", "@", "@{-1}", "main~1", "main^", "a..b", "a:b", "release/*", "a?", "a[b]", "a\\b"];
        let malformed_names = ["", "-f", "--all", "a b", "a\nb", "/a", "a/", "a//b", "a/.b", "a.lock/b", "a."];
        for name in revisions.into_iter().chain(malformed_names) {
            assert!(BranchName::parse(name).is_err(), "{name:?}");
        }
    }
}
