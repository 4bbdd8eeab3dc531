//! Scratch files that the next run removes if their process is killed.
//!
//! A process holds a `flock` on each scratch file that it is using, and the kernel lets go of it when the process dies.
//! So a file that can be locked is abandoned. Where the file system has no locks, nothing is taken for abandoned.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

const TRIES_MAX: usize = 16;

/// Makes a file in `folder`, which is locked for as long as it is open.
pub fn create(builder: &Builder<'_, '_>, folder: &Path) -> io::Result<NamedTempFile> {
    for _ in 0..TRIES_MAX {
        let file = builder.tempfile_in(folder)?;
        // Until it is locked, another process may take the new file for abandoned, and remove it.
        let is_contested = matches!(file.as_file().try_lock(), Err(TryLockError::WouldBlock));
        if !is_contested && is_at(file.as_file(), file.path()) {
            return Ok(file);
        }
    }
    Err(io::Error::other("other processes keep removing its new files"))
}

/// The abandoned files in `folder` whose names start with `prefix`. Each comes locked, so keep it open while removing it.
pub fn abandoned<'a>(folder: &Path, prefix: &'a str) -> impl Iterator<Item = (PathBuf, File)> + use<'a> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(move |entry| {
        if !entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) || !entry.file_type().ok()?.is_file() {
            return None;
        }
        let path = entry.path();
        // NFS locks only a file that is open for writing.
        let file = File::options().read(true).write(true).open(&path).or_else(|_| File::open(&path)).ok()?;
        (file.try_lock().is_ok() && is_at(&file, &path)).then_some((path, file))
    })
}

fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::symlink_metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}
