//! btrfs accepts `O_DIRECT` for any file, and then quietly reads some through the page cache. This finds those.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use ringscan_buffer_pool::FRAME_ALIGN_BYTES;

/// The request `FS_IOC_FIEMAP` and the flag `FIEMAP_EXTENT_ENCODED`, from Linux's headers.
const MAP_EXTENTS: u32 = 0xc020_660b;
const COMPRESSED: u32 = 0x8;

/// A large compressed file has tens of thousands of extents, so only some are looked at, in a few places.
const PLACES: u64 = 8;
const EXTENTS_AT_A_PLACE: usize = 16;

/// Why btrfs would read this file through the page cache, if it would.
pub(crate) fn why_buffered(file: &File, file_bytes: u64, sector_bytes: u64) -> Option<&'static str> {
    if sector_bytes > FRAME_ALIGN_BYTES as u64 {
        Some("this btrfs has sectors over 4 KiB, and buffers reads that are not aligned to them")
    } else if sampled_extent_flags(file, file_bytes) & COMPRESSED != 0 {
        Some("btrfs has compressed the file, and reads it through the page cache")
    } else {
        None
    }
}

/// Linux's `struct fiemap`, with room for the answer.
#[repr(C)]
#[derive(Default)]
struct ExtentMap {
    start: u64,
    len: u64,
    flags: u32,
    extents_found: u32,
    extents_max: u32,
    reserved: u32,
    extents: [Extent; EXTENTS_AT_A_PLACE],
}

/// Linux's `struct fiemap_extent`.
#[repr(C)]
#[derive(Default)]
struct Extent {
    place_and_length: [u64; 5],
    flags: u32,
    reserved: [u32; 3],
}

/// Every flag that one of the sampled extents has. A file system that cannot list extents gives none.
fn sampled_extent_flags(file: &File, file_bytes: u64) -> u32 {
    let (mut flags, step_bytes) = (0, file_bytes.div_ceil(PLACES).max(1 << 20));
    for start in (0..file_bytes).step_by(step_bytes as usize) {
        let mut map =
            ExtentMap { start, len: step_bytes, extents_max: EXTENTS_AT_A_PLACE as u32, ..Default::default() };
        // SAFETY: `map` has the layout that the request expects, and room for as many extents as it says.
        if unsafe { libc::ioctl(file.as_raw_fd(), MAP_EXTENTS as _, &raw mut map) } != 0 {
            break;
        }
        for extent in map.extents.iter().take(map.extents_found as usize) {
            flags |= extent.flags;
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use nix::fcntl::{FallocateFlags, fallocate};

    use super::*;

    /// `FIEMAP_EXTENT_UNWRITTEN`. Any user can make such an extent, so it stands in for a compressed one.
    const UNWRITTEN: u32 = 0x800;

    #[test]
    fn a_flag_is_found_on_an_extent_late_in_the_file() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&rand::random::<[u8; 8192]>()).unwrap();
        file.sync_all().unwrap();
        let flags = sampled_extent_flags(&file, 8192);
        if flags == 0 || fallocate(&file, FallocateFlags::empty(), 30 << 20, 8192).is_err() {
            return eprintln!("SKIPPED: the temporary folder's file system cannot list or allocate extents");
        }
        assert_eq!(flags & UNWRITTEN, 0);
        assert_eq!(sampled_extent_flags(&file, 32 << 20) & UNWRITTEN, UNWRITTEN);
        assert_eq!(why_buffered(&file, 32 << 20, 4096), None);
        assert!(why_buffered(&file, 32 << 20, 64 << 10).is_some_and(|reason| reason.contains("sectors")));
    }
}
