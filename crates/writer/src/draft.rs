//! A file that nobody sees until it is complete.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::unistd::linkat;
use tempfile::{Builder, NamedTempFile, TempPath};

use crate::scratch;

const PREFIX: &str = ".ringscan-draft-";
const MODE: u32 = 0o666;

/// Where the file system allows it, the file has no name, so that not even a kill leaves it behind. Elsewhere it
/// is a [`scratch`] file, which the next draft in its folder removes.
pub struct Draft {
    /// What is written to.
    pub file: File,
    folder: PathBuf,
    name: Option<TempPath>,
}

impl Draft {
    /// Starts a file that is to be in `folder`.
    pub fn create(folder: &Path) -> io::Result<Self> {
        for (path, _held) in scratch::abandoned(folder, PREFIX) {
            let _ = fs::remove_file(path);
        }
        let unnamed = File::options().write(true).mode(MODE).custom_flags(OFlag::O_TMPFILE.bits()).open(folder);
        if let Some(file) = unnamed.ok().filter(|file| fs::exists(own_path(file)).unwrap_or(false)) {
            // It gets a scratch file's name when it is finished.
            let _ = file.try_lock();
            return Ok(Self { file, folder: folder.into(), name: None });
        }
        let named = scratch::create(Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(MODE)), folder)?;
        let (file, name) = named.into_parts();
        Ok(Self { file, folder: folder.into(), name: Some(name) })
    }

    /// Whether it would stay behind if the process were ended.
    pub fn has_name(&self) -> bool {
        self.name.is_some()
    }

    /// Syncs the file, and puts it in the place of any at `target`, which is in the draft's folder.
    pub fn publish(self, target: &Path) -> io::Result<()> {
        self.finish()?.persist(target)?;
        Ok(())
    }

    /// Gives it a hidden name, which is removed unless it is persisted. It stays locked until then.
    pub fn finish(self) -> io::Result<NamedTempFile> {
        self.file.sync_all()?;
        let link =
            |name: &Path| Ok(linkat(AT_FDCWD, &own_path(&self.file), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
        let name = match self.name {
            Some(name) => name,
            None => Builder::new().prefix(PREFIX).make_in(&self.folder, link)?.into_temp_path(),
        };
        Ok(NamedTempFile::from_parts(self.file, name))
    }
}

fn own_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
