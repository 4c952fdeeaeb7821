//! Access to a host directory that untrusted commands can write to. They can create symlinks anywhere in it, so no
//! operation follows one.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    path::Path,
    time::SystemTime,
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, mkdirat, openat, readlinkat, renameat, symlinkat, unlinkat};

const MAX_FILE_BYTES: u64 = 1 << 20;
const NO_FOLLOW_FLAGS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

pub struct NoFollowDirectory(File);

impl NoFollowDirectory {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(NoFollowDirectory)
    }

    /// Creates the directory `relative_path` and any missing parents, and opens it.
    pub fn create_directory(&self, relative_path: &Path) -> io::Result<NoFollowDirectory> {
        self.open_directory(relative_path, true).map(NoFollowDirectory)
    }

    pub fn update_modified_time(&self) -> io::Result<()> {
        self.0.set_modified(SystemTime::now())
    }

    pub fn get_modified_time(&self, relative_path: &str) -> Option<SystemTime> {
        self.open_file(relative_path).and_then(|file| file.metadata()?.modified()).ok()
    }

    pub fn read_file(&self, relative_path: &str) -> io::Result<String> {
        io::read_to_string(self.open_file(relative_path)?.take(MAX_FILE_BYTES))
    }

    /// Replaces the file atomically, and sets its modification time to `modified_time`.
    pub fn write_file(&self, relative_path: &str, text: &str, modified_time: SystemTime) -> io::Result<()> {
        let (directory, file_name) = self.open_parent(relative_path.as_ref(), true)?;
        let temp_name = format!(".new-{}", fastrand::u64(..));
        let flags = NO_FOLLOW_FLAGS | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut temp_file = File::from(openat(&directory, &temp_name, flags, Mode::RUSR | Mode::WUSR)?);
        temp_file.write_all(text.as_bytes())?;
        temp_file.set_modified(modified_time)?;
        let rename_result = renameat(&directory, &temp_name, &directory, file_name);
        Ok(rename_result.inspect_err(|_| _ = unlinkat(&directory, &temp_name, AtFlags::empty()))?)
    }

    pub fn create_symlink(&self, relative_path: &Path, target: &Path) -> io::Result<()> {
        let (directory, file_name) = match self.open_parent(relative_path, true) {
            // A parent of `relative_path` is itself a symlink.
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Ok(()),
            result => result?,
        };
        if !readlinkat(&directory, file_name, [])
            .is_ok_and(|old_target| old_target.as_bytes() == target.as_os_str().as_encoded_bytes())
        {
            // The rename ensures that a concurrent reader always finds an entry.
            let temp_name = format!(".new-{}", fastrand::u64(..));
            symlinkat(target, &directory, &temp_name)?;
            let rename_result = renameat(&directory, &temp_name, &directory, file_name);
            rename_result.inspect_err(|_| _ = unlinkat(&directory, &temp_name, AtFlags::empty()))?;
        }
        Ok(())
    }

    /// Recreates `source` at `relative_path` with hard links, but replaces nothing that exists. A symlink in `source`
    /// is linked, not followed.
    pub fn link_missing_files(&self, source: &Path, relative_path: &Path) -> io::Result<()> {
        let link_entries = || {
            if !source.symlink_metadata()?.is_dir() {
                let (directory, file_name) = self.open_parent(relative_path, true)?;
                return Ok(linkat(CWD, source, directory, file_name, AtFlags::empty())?);
            }
            let directory = self.create_directory(relative_path)?;
            source.read_dir()?.try_for_each(|entry| {
                let entry = entry?;
                directory.link_missing_files(&entry.path(), entry.file_name().as_ref())
            })
        };
        link_entries().or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => Ok(()),
            _ => Err(error),
        })
    }

    pub fn remove_file(&self, relative_path: &str) -> io::Result<()> {
        let (directory, file_name) = self.open_parent(relative_path.as_ref(), false)?;
        Ok(unlinkat(directory, file_name, AtFlags::empty())?)
    }

    fn open_file(&self, relative_path: &str) -> io::Result<File> {
        let (directory, file_name) = self.open_parent(relative_path.as_ref(), false)?;
        Ok(openat(directory, file_name, NO_FOLLOW_FLAGS, Mode::empty())?.into())
    }

    fn open_parent<'a>(&self, relative_path: &'a Path, should_create: bool) -> io::Result<(File, &'a OsStr)> {
        let (parent, file_name) =
            relative_path.parent().zip(relative_path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok((self.open_directory(parent, should_create)?, file_name))
    }

    fn open_directory(&self, relative_path: &Path, should_create: bool) -> io::Result<File> {
        relative_path.iter().try_fold(self.0.try_clone()?, |directory, component| {
            if should_create {
                // This usually fails because the directory exists. `openat` reports any other problem.
                let _ = mkdirat(&directory, component, Mode::RWXU);
            }
            Ok(openat(&directory, component, NO_FOLLOW_FLAGS | OFlags::DIRECTORY, Mode::empty())?.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn symlinks_are_never_followed() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (directory, key_path) = (NoFollowDirectory::open(inside.path()).unwrap(), outside.path().join("key"));
        fs::write(&key_path, "made up").unwrap();
        symlink(outside.path(), inside.path().join("directory")).unwrap();
        symlink(&key_path, inside.path().join("file")).unwrap();

        assert!(directory.read_file("directory/key").is_err() && directory.read_file("file").is_err());
        assert!(
            directory.remove_file("directory/key").is_err()
                && directory.create_directory("directory/new".as_ref()).is_err()
        );
        assert!(directory.write_file("directory/key", "new", SystemTime::now()).is_err());
        directory.link_missing_files(inside.path(), "directory".as_ref()).unwrap();
        assert_eq!(outside.path().read_dir().unwrap().count(), 1);
        directory.write_file("file", "new", SystemTime::now()).unwrap();

        assert_eq!([directory.read_file("file").unwrap(), fs::read_to_string(key_path).unwrap()], ["new", "made up"]);
    }
}
