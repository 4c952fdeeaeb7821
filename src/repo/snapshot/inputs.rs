//! Decides whether a snapshot is valid for another commit.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Manifests, lock files and build scripts. They can determine what a cache directory must contain, as for a virtual
/// environment, and its tool need not remove what they no longer declare. `*` matches any text.
const BUILD_FILE_NAMES: &[&str] = &[
    // Any language
    "*.lock",
    "*.sh",
    "*.mk",
    ".gitattributes",
    ".gitmodules",
    ".tool-versions",
    "*mise.toml",
    "*justfile",
    "*makefile",
    "cmakelists.txt",
    "meson.build",
    "taskfile.y*ml",
    // Rust
    "build.rs",
    "cargo.toml",
    "rust-toolchain*",
    // JavaScript
    ".npmrc",
    ".nvmrc",
    ".yarnrc*",
    "bun.lockb",
    "deno.json*",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "package.json",
    "pnpm-*.yaml",
    // Python
    ".python-version",
    "constraints*.txt",
    "environment.y*ml",
    "hatch.toml",
    "noxfile.py",
    "pipfile",
    "pixi.toml",
    "pylock.*toml",
    "pyproject.toml",
    "requirements",
    "requirements*.txt",
    "*requirements.txt",
    "setup.cfg",
    "setup.py",
    "tox.ini",
    "tox.toml",
    "uv.toml",
    // Others
    "*.cabal",
    "*.csproj",
    "*.gemspec",
    "*.gradle",
    "*.gradle.kts",
    "build.zig*",
    "composer.json",
    "gemfile",
    "go.mod",
    "go.sum",
    "go.work",
    "mix.exs",
    "package.swift",
    "pom.xml",
];
/// Each source file in these directories declares a program. Build tools keep the binary of a removed one.
const PROGRAM_DIRECTORY_NAMES: [&str; 2] = ["bin", "examples"];
const DIRECTORY_MODE: &str = "040000";
const REGULAR_FILE_MODE: &str = "100644";
const MISSING_MODE: &str = "000000";

/// The parts of a clone on which the result of `setup` depends. Paths are relative to the root, which is `""`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SetupInputs {
    /// `setup` read the commit through git, or could not be observed.
    All,
    Observed {
        /// The files that `setup` opened or linked, and the entries that it created, modified, moved or deleted.
        paths: BTreeSet<String>,
        /// The directories that `setup` listed, or in which it may have tested whether a name exists.
        directories: BTreeSet<String>,
    },
}

impl SetupInputs {
    pub const NONE: SetupInputs = SetupInputs::Observed { paths: BTreeSet::new(), directories: BTreeSet::new() };

    fn is_affected_by(&self, change: &TreeChange) -> bool {
        let SetupInputs::Observed { paths, directories } = self else { return true };
        let parent = change.path.rsplit_once('/').map_or("", |(parent, _)| parent);
        paths.contains(change.path) || (change.old_mode != change.new_mode && directories.contains(parent))
    }
}

/// An entry that differs between two commits. A changed file's directories are entries too.
pub struct TreeChange<'a> {
    old_mode: &'a str,
    new_mode: &'a str,
    path: &'a str,
}

impl TreeChange<'_> {
    /// Executables, symlinks and submodules count as build files: they may be build scripts or lead to one.
    fn is_build_file(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        let is_match = |pattern: &&str| match pattern.split_once('*') {
            Some((prefix, suffix)) => name.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)),
            None => name == *pattern,
        };
        let is_plain = |mode| [DIRECTORY_MODE, REGULAR_FILE_MODE, MISSING_MODE].contains(&mode);
        let is_removed_program = self.new_mode == MISSING_MODE
            && self.path.split('/').any(|component| PROGRAM_DIRECTORY_NAMES.contains(&component));
        is_removed_program
            || !is_plain(self.old_mode)
            || !is_plain(self.new_mode)
            || BUILD_FILE_NAMES.iter().any(is_match)
    }
}

/// Parses the output of `git diff-tree -r -t -z`, in which each entry is `:OLD_MODE NEW_MODE … NUL PATH NUL`.
pub fn parse_tree_changes(output: &str) -> Vec<TreeChange<'_>> {
    let fields: Vec<_> = output.split('\0').collect();
    let entries = fields.as_chunks().0.iter().map(|[header, path]| {
        let mut modes = header.trim_start_matches(':').split(' ');
        TreeChange { old_mode: modes.next().unwrap_or_default(), new_mode: modes.next().unwrap_or_default(), path }
    });
    entries.collect()
}

/// Returns the path of a change after which `setup` must run again in a new clone, or `None` if there is none.
pub fn find_invalidating_change<'a>(inputs: &SetupInputs, changes: &[TreeChange<'a>]) -> Option<&'a str> {
    changes.iter().rfind(|change| change.is_build_file() || inputs.is_affected_by(change)).map(|change| change.path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inputs_their_siblings_and_build_files_invalidate_snapshot() {
        let to_set = |paths: &[&str]| paths.iter().map(ToString::to_string).collect();
        let inputs = SetupInputs::Observed { paths: to_set(&["api/schema.json"]), directories: to_set(&["", "api"]) };
        for (modes, path, is_invalidating) in [
            ("100644 100644", "api/schema.json", true),
            ("100644 100644", "api/server.js", false),
            ("000000 100644", "api/other.json", true),
            ("040000 000000", "docs", true),
            ("040000 040000", "api", false),
            ("000000 100644", "src/new.js", false),
            ("100644 100644", "crates/core/Cargo.toml", true),
            ("100644 100644", "src/requirements-dev.txt", true),
            ("100755 100755", "bin/test", true),
            ("100644 000000", "src/bin/tool.rs", true),
            ("100644 000000", "src/tool.rs", false),
            ("160000 160000", "vendor/lib", true),
        ] {
            let output = format!(":{modes} 1 2 M\0{path}\0");
            let changes = parse_tree_changes(&output);
            assert_eq!(find_invalidating_change(&inputs, &changes), is_invalidating.then_some(path), "{path}");
            assert_eq!(find_invalidating_change(&SetupInputs::All, &changes), Some(path));
        }
    }
}
