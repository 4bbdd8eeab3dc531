//! Empties the page cache of some files, and checks how much of them it holds.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use memmap2::Mmap;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::input::Input;

const PAGE_BYTES: usize = 4096;

pub(crate) fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: files are not changed while the benchmark runs.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

/// Returns the bytes that stay cached all the same.
pub(crate) fn make_cold(input: &Input) -> Result<u64> {
    // The advice passes over pages that are being read ahead or written back.
    for pause in [0, 10, 100, 1000].map(Duration::from_millis) {
        std::thread::sleep(pause);
        for path in input.files() {
            posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        if cached_bytes(input)? == 0 {
            return Ok(0);
        }
    }
    cached_bytes(input)
}

/// Reads `bytes` of the files, and returns how much of them the page cache could keep.
pub(crate) fn room_bytes(input: &Input, mut bytes: u64) -> Result<u64> {
    make_cold(input)?;
    for path in input.files() {
        bytes -= io::copy(&mut File::open(path)?.take(bytes), &mut io::sink())?;
    }
    cached_bytes(input)
}

pub(crate) fn cached_bytes(input: &Input) -> Result<u64> {
    let mut pages = 0;
    for path in input.files() {
        let map = map(path)?;
        let mut resident = vec![0_u8; map.len().div_ceil(PAGE_BYTES)];
        // SAFETY: the range is the mapping, and the vector has a byte for each of its pages.
        nix::errno::Errno::result(unsafe {
            libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), resident.as_mut_ptr())
        })?;
        pages += resident.iter().filter(|&&page| page & 1 == 1).count();
    }
    Ok((pages * PAGE_BYTES) as u64)
}
