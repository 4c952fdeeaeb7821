//! Computes a sandbox's mounts. Only listed paths are visible.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::requirements::Requirements;
use crate::domain::Mount;

#[derive(Clone, Copy, Debug, PartialEq)]
enum MountMode {
    Hidden,
    ReadOnly,
    ReadWrite,
}

#[derive(Debug, Default)]
pub struct MountTable {
    /// Keyed by canonical path, so that a directory sorts before its contents and no symlink can bypass a hidden path.
    mounts: BTreeMap<PathBuf, MountMode>,
    /// Symlinks to create, from the path that tools use to the canonical path.
    symlinks: BTreeMap<PathBuf, PathBuf>,
    /// The bwrap arguments for the mounts of an execution target.
    target_arguments: Vec<OsString>,
}

impl MountTable {
    /// The rule with the longest matching path applies. For the same path, `private_paths` overrides
    /// `requirements.discovered`.
    pub fn new(requirements: &Requirements, private_paths: &[PathBuf]) -> Self {
        let groups = [
            (&requirements.discovered[..], MountMode::ReadOnly),
            (private_paths, MountMode::Hidden),
            (&requirements.readable, MountMode::ReadOnly),
            (&requirements.writable, MountMode::ReadWrite),
        ];
        let (mut rules, mut symlinks) = (BTreeMap::new(), BTreeMap::new());
        for (path, mode) in groups.iter().flat_map(|(paths, mode)| paths.iter().map(move |path| (path, *mode))) {
            let Ok(real_path) = path.canonicalize() else { continue };
            if mode != MountMode::Hidden
                && real_path != *path
                && path.components().all(|component| component != Component::ParentDir)
            {
                symlinks.insert(path.clone(), real_path.clone());
            }
            // Never expose a path inside a writable directory by its own rule: a command could replace it with a
            // symlink to any path.
            if !requirements.writable.iter().any(|directory| path != directory && path.starts_with(directory))
                || mode == MountMode::Hidden
            {
                rules.insert(real_path, mode);
            }
        }
        let mut table = MountTable::default();
        for (path, mode) in rules {
            if table.get_mode(&path) != mode {
                table.mounts.insert(path, mode);
            }
        }
        for (link, real_path) in symlinks {
            if table.get_mode(&link) == MountMode::Hidden
                && !link.ancestors().any(|ancestor| table.symlinks.contains_key(ancestor))
            {
                table.symlinks.insert(link, real_path);
            }
        }
        table
    }

    /// Adds `mounts`, except those whose source is missing, and creates the directory `cwd`.
    pub fn add_target_mounts(&mut self, mounts: &[Mount], is_read_only: bool, cwd: &Path) {
        let option = if is_read_only { "--ro-bind-try" } else { "--bind-try" };
        for Mount { source, destination } in mounts {
            self.target_arguments.extend([option.into(), source.into(), self.resolve_symlinks(destination).into()]);
        }
        self.target_arguments.extend(["--dir".into(), self.resolve_symlinks(cwd).into()]);
    }

    /// Resolves the symlinks that `path` has in the sandbox, because bwrap cannot mount through an absolute one.
    fn resolve_symlinks(&self, path: &Path) -> PathBuf {
        let is_visible = |ancestor: &&Path| {
            let is_mounted = ancestor.parent().is_some_and(|parent| self.get_mode(parent) != MountMode::Hidden);
            is_mounted || self.symlinks.contains_key(*ancestor)
        };
        let resolve = |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
        path.ancestors().filter(is_visible).find_map(resolve).unwrap_or_else(|| path.to_owned())
    }

    pub fn is_read_only(&self, canonical_path: &Path) -> bool {
        self.get_mode(canonical_path) == MountMode::ReadOnly
    }

    fn get_mode(&self, path: &Path) -> MountMode {
        path.ancestors().find_map(|directory| self.mounts.get(directory).copied()).unwrap_or(MountMode::Hidden)
    }

    pub fn to_bwrap_arguments(&self) -> Vec<&OsStr> {
        let (mut arguments, os_str) = (Vec::new(), OsStr::new);
        for (path, mode) in &self.mounts {
            let (is_directory, path) = (|| path.is_dir(), path.as_os_str());
            match mode {
                MountMode::ReadOnly => arguments.extend([os_str("--ro-bind"), path, path]),
                MountMode::ReadWrite => arguments.extend([os_str("--bind"), path, path]),
                MountMode::Hidden if is_directory() => arguments.extend([os_str("--tmpfs"), path]),
                MountMode::Hidden => arguments.extend([os_str("--dev-bind"), os_str("/dev/null"), path]),
            }
        }
        arguments.extend(
            self.symlinks
                .iter()
                .flat_map(|(link, real_path)| [os_str("--symlink"), real_path.as_os_str(), link.as_os_str()]),
        );
        arguments.extend(self.target_arguments.iter().map(OsString::as_os_str));
        // Remount hidden directories read-only last, because mounts inside them must first create their mount points.
        let hidden_directories = self.mounts.iter().filter(|(path, mode)| **mode == MountMode::Hidden && path.is_dir());
        arguments.extend(hidden_directories.flat_map(|(path, _)| [os_str("--remount-ro"), path.as_os_str()]));
        arguments
    }
}

/// Returns the paths under `directory` that this process can read but that are not world-readable. For root, these
/// include every key and password file.
pub fn find_restricted_paths(directory: &Path) -> Vec<PathBuf> {
    let mut restricted_paths = Vec::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        let Ok(metadata) = entry.metadata() else { continue };
        if metadata.permissions().mode() & 0o004 == 0 {
            restricted_paths.extend(Some(entry.path()).filter(|path| access(path, Access::READ_OK).is_ok()));
        } else if metadata.is_dir() {
            restricted_paths.extend(find_restricted_paths(&entry.path()));
        }
    }
    restricted_paths
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn create_directories(names: &[&str]) -> (tempfile::TempDir, impl Fn(&str) -> PathBuf + use<>) {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        names.iter().for_each(|name| std::fs::create_dir_all(root.join(name)).unwrap());
        (directory, move |name: &str| root.join(name))
    }

    #[test]
    fn private_directory_stays_hidden_under_mounted_parent_and_via_symlink() {
        let (_directory, path_of) = create_directories(&["opt/state/work", "opt/tool"]);
        symlink(path_of("opt/state"), path_of("shortcut")).unwrap();
        let requirements = Requirements {
            discovered: vec![path_of("opt"), path_of("shortcut")],
            writable: vec![path_of("opt/state/work")],
            ..Requirements::default()
        };

        let table = MountTable::new(&requirements, &[path_of("opt/state")]);

        let modes =
            ["opt/tool", "opt/state/database", "opt/state/work/a", "other"].map(|name| table.get_mode(&path_of(name)));
        assert_eq!(modes, [MountMode::ReadOnly, MountMode::Hidden, MountMode::ReadWrite, MountMode::Hidden]);
    }

    #[test]
    fn symlink_in_writable_directory_does_not_expose_target() {
        let (_directory, path_of) = create_directories(&["cache", "keys"]);
        symlink(path_of("keys"), path_of("cache/bin")).unwrap();
        let requirements = Requirements {
            discovered: vec![path_of("cache/bin")],
            writable: vec![path_of("cache")],
            ..Requirements::default()
        };

        assert_eq!(MountTable::new(&requirements, &[]).get_mode(&path_of("keys")), MountMode::Hidden);
    }

    #[test]
    fn non_world_readable_paths_are_restricted() {
        let (_directory, path_of) = create_directories(&["ssl/private", "ssl/certs"]);
        for (name, mode) in [("ssl", 0o755), ("ssl/certs", 0o755), ("ssl/private", 0o710)] {
            std::fs::set_permissions(path_of(name), PermissionsExt::from_mode(mode)).unwrap();
        }
        assert_eq!(find_restricted_paths(&path_of("")), [path_of("ssl/private")]);
    }
}
