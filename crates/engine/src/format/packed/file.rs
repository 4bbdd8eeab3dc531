//! The two ends of a packed copy: the header, which says what it is a copy of, and the trailer, which leads to the
//! directory. This blocks.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use ringscan_ipc_reader::FileIndex;
use twox_hash::XxHash3_64;

use super::directory::Directory;
use crate::chunk::Identity;
use crate::io::{Input, drop_from_page_cache};

const MAGIC: &[u8; 8] = b"RINGPACK";
const VERSION: u32 = 1;
/// The header without its path.
const FIXED_HEADER_BYTES: u64 = 48;
const PATH_BYTES_MAX: usize = 8 << 10;
const TRAILER_BYTES: u64 = 16;
pub(super) const DIRECTORY_BYTES_MAX: u64 = 256 << 20;

/// `source_path` is what tells later whether the source is gone.
pub(super) fn header(source: &Identity, source_path: &Path) -> Vec<u8> {
    let path = Some(source_path.as_os_str().as_bytes()).filter(|path| path.len() <= PATH_BYTES_MAX).unwrap_or_default();
    [&MAGIC[..], &VERSION.to_le_bytes(), &source.lasting_bytes(), &(path.len() as u32).to_le_bytes(), path].concat()
}

/// The directory and the trailer.
pub(super) fn ending(header: &[u8], directory: &Directory) -> Vec<u8> {
    let mut bytes = directory.encode();
    let trailer = [bytes.len() as u64, checksum(header, &bytes)];
    bytes.extend(trailer.into_iter().flat_map(u64::to_le_bytes));
    bytes
}

fn checksum(header: &[u8], directory: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(header), directory)
}

/// The directory of the copy at `path` and the copy's own identity, or why that is no copy of `source`.
pub(crate) fn read_directory(path: &Path, source: &Identity, batches: &FileIndex) -> io::Result<(Directory, Identity)> {
    let copy = CopyFile::open(path)?;
    let header = copy.header()?;
    let directory_end = copy.identity.bytes.checked_sub(TRAILER_BYTES).ok_or_else(damaged)?;
    let trailer = copy.read(directory_end, TRAILER_BYTES)?;
    let mut trailer = Input(&trailer);
    let directory_bytes = trailer.u64().filter(|&bytes| bytes <= DIRECTORY_BYTES_MAX).ok_or_else(damaged)?;
    let directory_start = directory_end.checked_sub(directory_bytes).ok_or_else(damaged)?;
    let directory = copy.read(directory_start, directory_bytes)?;
    if trailer.u64() != Some(checksum(&header, &directory)) {
        return Err(damaged());
    }
    if !header[MAGIC.len() + size_of_val(&VERSION)..].starts_with(&source.lasting_bytes()) {
        return Err(io::Error::other("it was made from another file, or from another version of this one"));
    }
    let directory = Directory::decode(&directory, &(header.len() as u64..directory_start));
    Ok((directory.filter(|directory| directory.agrees_with(batches)).ok_or_else(damaged)?, copy.identity))
}

/// The real path or the URL of the file that a copy was made from.
pub(crate) fn read_source_path(path: &Path) -> io::Result<PathBuf> {
    let header = CopyFile::open(path)?.header()?;
    Ok(OsStr::from_bytes(&header[FIXED_HEADER_BYTES as usize..]).into())
}

fn damaged() -> io::Error {
    io::Error::other("it is cut short or damaged")
}

fn not_a_copy() -> io::Error {
    io::Error::other("it is not a packed copy")
}

/// A copy that is open for a few small reads, which go through the page cache and do not stay there.
struct CopyFile {
    file: File,
    identity: Identity,
}

impl CopyFile {
    fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would never return.
        if !fs::metadata(path)?.is_file() {
            return Err(not_a_copy());
        }
        let file = File::open(path)?;
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        Ok(Self { identity: Identity::of(&file.metadata()?), file })
    }

    /// All the header's bytes, if it is of a version that is known.
    fn header(&self) -> io::Result<Vec<u8>> {
        let fixed = self.read(0, FIXED_HEADER_BYTES)?;
        let mut input = Input(&fixed);
        if input.array() != Some(*MAGIC) {
            return Err(not_a_copy());
        }
        if input.u32() != Some(VERSION) {
            return Err(io::Error::other("it is in a format that this version of Ringscan does not know"));
        }
        let _source: Option<[u8; 32]> = input.array();
        let path_bytes = input.u32().filter(|&bytes| bytes as usize <= PATH_BYTES_MAX).ok_or_else(damaged)?;
        self.read(0, FIXED_HEADER_BYTES + u64::from(path_bytes))
    }

    fn read(&self, start: u64, len: u64) -> io::Result<Vec<u8>> {
        if start + len > self.identity.bytes {
            return Err(damaged());
        }
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

impl Drop for CopyFile {
    fn drop(&mut self) {
        drop_from_page_cache(&self.file);
    }
}
