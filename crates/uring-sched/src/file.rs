//! A file opened for direct reads, or for buffered ones where the file system allows nothing else.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;

use nix::fcntl::{FcntlArg, OFlag, PosixFadviseAdvice, fcntl, posix_fadvise};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};
use ringscan_buffer_pool::FRAME_ALIGN_BYTES;

use crate::btrfs;

/// An open regular file, with the alignment that its reads need.
#[derive(Debug)]
pub struct DiskFile {
    file: File,
    device: u64,
    align_bytes: u64,
    buffered_because: OnceLock<&'static str>,
}

impl DiskFile {
    /// Opens `path`, and bypasses the page cache if `direct` is set and the file system can.
    pub fn open(path: &Path, direct: bool) -> io::Result<Self> {
        // Without O_NONBLOCK, opening a named pipe waits for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let align_bytes = direct_alignment(&file);
        let this = Self {
            file,
            device: metadata.dev(),
            align_bytes: align_bytes.unwrap_or(FRAME_ALIGN_BYTES as u64),
            buffered_because: OnceLock::new(),
        };
        if !direct {
            this.use_page_cache("direct I/O is turned off")?;
        } else if let Some(reason) = why_silently_buffered(&this.file, metadata.len()) {
            this.use_page_cache(reason)?;
        } else if align_bytes.is_none() || fcntl(&this.file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_err() {
            this.use_page_cache("the file system refuses O_DIRECT")?;
        }
        Ok(this)
    }

    /// Makes all further reads buffered.
    pub fn use_page_cache(&self, because: &'static str) -> io::Result<()> {
        fcntl(&self.file, FcntlArg::F_SETFL(OFlag::empty()))?;
        // The kernel's read-ahead would fetch columns that nobody asked for.
        let _ = posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        let _ = self.buffered_because.set(because);
        Ok(())
    }

    /// Why reads go through the page cache, if they do.
    pub fn buffered_because(&self) -> Option<&'static str> {
        self.buffered_because.get().copied()
    }

    /// The multiple that offsets and lengths of reads must be.
    pub fn align_bytes(&self) -> u64 {
        self.align_bytes
    }

    /// Raises the alignment to that of a disk with larger sectors.
    pub fn with_align_bytes_min(mut self, align_bytes: u64) -> Self {
        self.align_bytes = self.align_bytes.max(align_bytes);
        self
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn device(&self) -> u64 {
        self.device
    }
}

/// Why reads would go through the page cache although the file system accepts `O_DIRECT`.
fn why_silently_buffered(file: &File, file_bytes: u64) -> Option<&'static str> {
    let file_system = fstatfs(file).ok()?;
    match file_system.filesystem_type() {
        TMPFS_MAGIC => Some("the file is on tmpfs, which lives in the page cache"),
        BTRFS_SUPER_MAGIC => btrfs::why_buffered(file, file_bytes, file_system.block_size() as u64),
        _ => None,
    }
}

/// `None` if the kernel says that direct reads into frames cannot work.
fn direct_alignment(file: &File) -> Option<u64> {
    let mut statx = MaybeUninit::<libc::statx>::zeroed();
    // SAFETY: the path is a C string, and the buffer has the size of a `statx`. It is zeroed, which is
    // a valid `statx` even if the call fails.
    let statx = unsafe {
        libc::statx(file.as_raw_fd(), c"".as_ptr(), libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN, statx.as_mut_ptr());
        statx.assume_init()
    };
    if statx.stx_mask & libc::STATX_DIOALIGN == 0 {
        return Some(FRAME_ALIGN_BYTES as u64);
    }
    // Arrow buffers keep their offset modulo this in memory, so it is never less than a sector.
    let align_bytes = statx.stx_dio_offset_align.max(statx.stx_dio_mem_align).max(512);
    (statx.stx_dio_offset_align != 0 && statx.stx_dio_mem_align as usize <= FRAME_ALIGN_BYTES)
        .then_some(u64::from(align_bytes))
}
