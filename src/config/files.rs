//! The file system as the configuration sees it. A file or symlink that an unmerged commit of a task branch added,
//! changed or deleted is replaced by its merged version, so that agents cannot reconfigure the crew.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use super::unmerged::{TreeEntry, UnmergedChanges, read_blob};

/// Linux has the same limit for one path.
const MAX_SYMLINK_COUNT: usize = 40;

enum Node {
    Absent,
    Directory,
    File,
    Blob { repository: PathBuf, id: String },
    Symlink(PathBuf),
}

/// Caches each repository's state, so an instance serves a single load of the configuration.
#[derive(Default)]
pub struct ConfigFiles {
    changes_by_repository: RefCell<BTreeMap<PathBuf, Option<Rc<UnmergedChanges>>>>,
    replaced_paths: RefCell<BTreeSet<PathBuf>>,
}

impl ConfigFiles {
    /// Returns the paths for which a merged version has been used so far.
    pub fn list_replaced_paths(&self) -> BTreeSet<PathBuf> {
        self.replaced_paths.borrow().clone()
    }

    pub fn is_file(&self, path: &Path) -> io::Result<bool> {
        Ok(matches!(self.resolve_node(path)?.1, Node::File | Node::Blob { .. }))
    }

    pub fn is_directory(&self, path: &Path) -> io::Result<bool> {
        Ok(matches!(self.resolve_node(path)?.1, Node::Directory))
    }

    /// Returns the absolute form of `path`, without symlinks. It need not exist.
    pub fn resolve_symlinks(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.resolve_node(path)?.0)
    }

    /// Reads at most `max_bytes` from the start of the file.
    pub fn read_bytes(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.resolve_node(path)? {
            (_, Node::Blob { repository, id }) => bytes = read_blob(&repository, &id)?,
            (path, Node::Absent) if self.replaced_paths.borrow().iter().any(|replaced| path.starts_with(replaced)) => {
                return Err(io::Error::other("it was added by a task's commit that is not merged"));
            }
            (path, _) => drop(std::fs::File::open(path)?.take(max_bytes as u64).read_to_end(&mut bytes)?),
        }
        bytes.truncate(max_bytes);
        Ok(bytes)
    }

    /// Returns the sorted paths in `directory` whose file names satisfy `is_selected`.
    pub fn list_directory(&self, directory: &Path, is_selected: impl Fn(&OsStr) -> bool) -> io::Result<Vec<PathBuf>> {
        let (resolved_directory, Node::Directory) = self.resolve_node(directory)? else { return Ok(Vec::new()) };
        let mut names = BTreeSet::new();
        if is_directory_on_disk(&resolved_directory) {
            for entry in resolved_directory.read_dir()? {
                names.insert(entry?.file_name());
            }
        }
        if let Some((_, relative_path, changes)) = self.find_changes(&resolved_directory)? {
            let changed_paths = changes.list_changed_paths(relative_path);
            let depth = relative_path.iter().count();
            names.extend(changed_paths.filter_map(|path| path.iter().nth(depth)).map(OsStr::to_owned));
        }
        let mut paths = Vec::new();
        for name in names.into_iter().filter(|name| is_selected(name)) {
            if !matches!(self.look_up_node(&resolved_directory, &name)?, Node::Absent) {
                paths.push(directory.join(name));
            }
        }
        Ok(paths)
    }

    /// Resolves `path` one component at a time, because each of them can be a symlink that a task changed.
    fn resolve_node(&self, path: &Path) -> io::Result<(PathBuf, Node)> {
        let (mut resolved_path, mut node) = (PathBuf::new(), Node::Directory);
        let (mut remaining_path, mut symlink_count) = (std::path::absolute(path)?, 0);
        loop {
            let mut components = remaining_path.components();
            let Some(component) = components.next() else { return Ok((resolved_path, node)) };
            let mut next_path = components.as_path().to_owned();
            match component {
                _ if !matches!(node, Node::Directory) => return Ok((resolved_path.join(remaining_path), Node::Absent)),
                Component::CurDir => {}
                Component::ParentDir => drop(resolved_path.pop()),
                Component::RootDir | Component::Prefix(_) => resolved_path = component.as_os_str().into(),
                Component::Normal(name) => match self.look_up_node(&resolved_path, name)? {
                    Node::Symlink(_) if symlink_count == MAX_SYMLINK_COUNT => {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    Node::Symlink(target) => (next_path, symlink_count) = (target.join(next_path), symlink_count + 1),
                    child => (resolved_path, node) = (resolved_path.join(name), child),
                },
            }
            remaining_path = next_path;
        }
    }

    /// Returns the entry `name` of `directory`, which is already resolved. A symlink is not followed.
    fn look_up_node(&self, directory: &Path, name: &OsStr) -> io::Result<Node> {
        let path = directory.join(name);
        let disk_node = if is_directory_on_disk(directory) { read_disk_node(&path)? } else { Node::Absent };
        let Some((repository, relative_directory, changes)) = self.find_changes(directory)? else {
            return Ok(disk_node);
        };
        let relative_path = relative_directory.join(name);
        let merged_entry = changes.find_merged_entry(&relative_path)?;
        let is_replaced = merged_entry.is_some();
        if is_replaced {
            self.replaced_paths.borrow_mut().insert(path);
        }
        match merged_entry {
            Some(TreeEntry::File(id)) => return Ok(Node::Blob { repository: repository.to_owned(), id }),
            Some(TreeEntry::Symlink(id)) => {
                return Ok(Node::Symlink(OsStr::from_bytes(&read_blob(repository, &id)?).into()));
            }
            Some(TreeEntry::Submodule) => return Ok(Node::Directory),
            None if !matches!(disk_node, Node::Absent) => return Ok(disk_node),
            None | Some(TreeEntry::Absent) => {}
        }
        // A task may have deleted a directory, or replaced it with a file.
        for descendant in changes.list_changed_paths(&relative_path).filter(|path| *path != relative_path) {
            if changes.find_merged_entry(descendant)?.is_some_and(|entry| entry != TreeEntry::Absent) {
                return Ok(Node::Directory);
            }
        }
        Ok(Node::Absent)
    }

    /// Returns the repository that contains `directory`, the relative path of `directory`, and the unmerged changes.
    fn find_changes<'a>(&self, directory: &'a Path) -> io::Result<Option<(&'a Path, &'a Path, Rc<UnmergedChanges>)>> {
        // A repository behind a symlink that a task added is not the one that contains `directory`.
        let disk_directory = directory.ancestors().find(|directory| is_directory_on_disk(directory));
        let Some(repository) = disk_directory.and_then(find_repository_root) else { return Ok(None) };
        let mut cache = self.changes_by_repository.borrow_mut();
        if !cache.contains_key(repository) {
            cache.insert(repository.to_owned(), UnmergedChanges::find(repository)?.map(Rc::new));
        }
        let relative_path = directory.strip_prefix(repository).expect("the root is an ancestor of `directory`");
        Ok(cache[repository].clone().map(|changes| (repository, relative_path, changes)))
    }
}

/// Returns the nearest ancestor of `directory` that is a repository root. `.git` is a file in a linked worktree, and an
/// empty `.git` directory is not a repository.
pub fn find_repository_root(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|directory| directory.join(".git").is_file() || directory.join(".git/HEAD").exists())
}

/// Returns false if `path` or one of its ancestors is a symlink in the work tree.
fn is_directory_on_disk(path: &Path) -> bool {
    path.is_dir() && path.canonicalize().is_ok_and(|canonical_path| canonical_path == path)
}

fn read_disk_node(path: &Path) -> io::Result<Node> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_symlink() => Ok(Node::Symlink(path.read_link()?)),
        Ok(metadata) if metadata.is_dir() => Ok(Node::Directory),
        Ok(_) => Ok(Node::File),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Node::Absent),
        Err(error) => Err(error),
    }
}
