//! A file that nobody sees until it is complete.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::unistd::linkat;
use tempfile::{Builder, TempPath};

const PREFIX: &str = ".ringscan-";
const MODE: u32 = 0o666;

/// Where the file system allows it, the file has no name, so that not even a kill leaves it behind.
pub(crate) struct Draft {
    pub(crate) file: File,
    folder: PathBuf,
    name: Option<TempPath>,
}

impl Draft {
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        let unnamed = File::options().write(true).mode(MODE).custom_flags(OFlag::O_TMPFILE.bits()).open(folder);
        if let Some(file) = unnamed.ok().filter(|file| fs::exists(own_path(file)).unwrap_or(false)) {
            return Ok(Self { file, folder: folder.into(), name: None });
        }
        let named = Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(MODE)).tempfile_in(folder)?;
        let (file, name) = named.into_parts();
        Ok(Self { file, folder: folder.into(), name: Some(name) })
    }

    /// Whether it would stay behind if the process were ended.
    pub(crate) fn has_name(&self) -> bool {
        self.name.is_some()
    }

    /// Syncs the file, and gives it a hidden name that is removed unless it is persisted.
    pub(crate) fn finish(self) -> io::Result<TempPath> {
        self.file.sync_all()?;
        if let Some(name) = self.name {
            return Ok(name);
        }
        let link =
            |name: &Path| Ok(linkat(AT_FDCWD, &own_path(&self.file), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
        Ok(Builder::new().prefix(PREFIX).make_in(&self.folder, link)?.into_temp_path())
    }
}

fn own_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
