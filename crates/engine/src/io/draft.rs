//! Writes derived data, such as an index, so that readers see the whole file or none. This blocks.
//!
//! A draft has a hidden name, and is locked for as long as its writer lives. So a later run can tell which drafts were
//! left by a process that was killed, and remove them.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tempfile::NamedTempFile;

const PREFIX: &str = ".draft-";

pub(crate) struct Draft(NamedTempFile);

impl Draft {
    /// Starts the file that is to become `path`. It holds values of the file `data`, and so is no more readable than that.
    pub(crate) fn new(path: &Path, data: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let data = fs::metadata(data).ok();
        let mode = data.as_ref().map_or(0, Metadata::mode) & 0o444 | 0o600;
        loop {
            let file = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(folder)?;
            // Where the file system has no locks, nobody can take one to remove the draft either.
            let _ = file.as_file().lock();
            // Another process may have taken it for abandoned just before it was locked.
            if file.as_file().metadata()?.nlink() > 0 {
                data.map_or(Ok(()), |data| take_group(file.as_file(), &data))?;
                return Ok(Self(file));
            }
        }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    /// Sends what has been written on its way to the disk, and frees the pages of what has arrived there.
    pub(crate) fn start_writeback(&self) {
        drop_from_page_cache(self.0.as_file());
    }

    /// `bytes` are the last of the file.
    pub(crate) fn finish(mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes)?;
        self.0.as_file().sync_all()?;
        drop_from_page_cache(self.0.as_file());
        self.0.persist(path)?;
        Ok(())
    }
}

/// Gives a draft the group of its data. Failing that, its own group may do no more than everybody may.
fn take_group(draft: &File, data: &Metadata) -> io::Result<()> {
    let own = draft.metadata()?;
    let is_for_group_only = own.mode() & 0o044 == 0o040;
    if !is_for_group_only || own.gid() == data.gid() || fchown(draft, None, Some(data.gid())).is_ok() {
        return Ok(());
    }
    draft.set_permissions(Permissions::from_mode(0o600))
}

/// The engine has a cache of its own, so pages in the kernel's would only push out those of other programs.
pub(crate) fn drop_from_page_cache(file: &File) {
    // This is only advice.
    let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
}

/// Removes the drafts in a folder whose writers are gone. Those that cannot be removed are left for another run.
pub(crate) fn remove_abandoned_drafts(folder: &Path) {
    let Ok(entries) = fs::read_dir(folder) else { return };
    for entry in entries.flatten() {
        let is_draft = entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        // NFS grants an exclusive lock only on a file that is open for writing.
        if is_draft
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
