//! Where a block goes that would take its query past the limit.
//!
//! An allocator cannot refuse, since Rust would abort the process. The query is ended at its next checkpoint instead, and
//! until then the block is in a temporary file, whose pages the kernel can always take back.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Filling a larger file would keep the disk busy for too long.
const FILE_BYTES_MAX: usize = 8 << 30;
/// If there can be no file, a block of up to this size comes from the heap after all.
const HEAP_BYTES_MAX: usize = 256 << 20;
const BLOCKS_MAX: usize = 4096;
const PAGE_BYTES_MIN: usize = 4096;

static FOLDER: OnceLock<CString> = OnceLock::new();
/// The address and the length of each block, or zeros.
static BLOCKS: Mutex<[(usize, usize); BLOCKS_MAX]> = Mutex::new([(0, 0); BLOCKS_MAX]);
/// How many of those there are. Freeing an ordinary block takes no lock while there is none.
static BLOCK_COUNT: AtomicUsize = AtomicUsize::new(0);

fn blocks() -> MutexGuard<'static, [(usize, usize); BLOCKS_MAX]> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Finds the folder ahead of time, since that allocates.
pub(super) fn prepare() {
    FOLDER.get_or_init(|| CString::new(std::env::temp_dir().into_os_string().into_vec()).unwrap_or_default());
}

/// A block of zeros in a file, or `None` if it should come from the heap.
///
/// If the block fits in neither, this never returns. The thread and what it holds are lost, and the process lives.
#[cold]
pub(super) fn map(layout: Layout) -> Option<*mut u8> {
    let fits_file = layout.size() <= FILE_BYTES_MAX && layout.align() <= PAGE_BYTES_MIN;
    let block = if fits_file { map_file(layout.size()) } else { None };
    if block.is_none() && layout.size() > HEAP_BYTES_MAX {
        loop {
            // SAFETY: the call takes no arguments.
            unsafe { libc::pause() };
        }
    }
    block
}

pub(super) fn is_mapped(block: *mut u8) -> bool {
    BLOCK_COUNT.load(Relaxed) > 0 && blocks().iter().any(|place| place.0 == block.addr())
}

fn map_file(bytes: usize) -> Option<*mut u8> {
    let mut blocks = blocks();
    let place = blocks.iter_mut().find(|place| place.1 == 0)?;
    let (folder, flags) = (FOLDER.get()?, libc::O_TMPFILE | libc::O_RDWR | libc::O_CLOEXEC);
    // SAFETY: the path ends in a zero. The file has no name, so nobody else can change it, and its space is reserved, so
    // writing to the mapping cannot fail. The kernel picks an address that is not in use.
    unsafe {
        let file = libc::open(folder.as_ptr(), flags, 0o600);
        if file < 0 {
            return None;
        }
        let block = match libc::fallocate(file, 0, 0, bytes as libc::off_t) {
            0 => libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file, 0),
            _ => libc::MAP_FAILED,
        };
        libc::close(file);
        if block == libc::MAP_FAILED {
            return None;
        }
        *place = (block.expose_provenance(), bytes);
        BLOCK_COUNT.fetch_add(1, Relaxed);
        Some(block.cast())
    }
}

/// # Safety
///
/// `block` came from [`map`] with this size, and is not used again.
#[cold]
pub(super) unsafe fn unmap(block: *mut u8, bytes: usize) {
    if let Some(place) = blocks().iter_mut().find(|place| place.0 == block.addr()) {
        *place = (0, 0);
    }
    BLOCK_COUNT.fetch_sub(1, Relaxed);
    // SAFETY: the caller gives the mapping up, and it has left the list.
    unsafe { libc::munmap(block.cast(), bytes) };
}

/// Takes the pages of the blocks that are in files out of the process. They keep their contents. Returns whether there are any.
pub fn release_overflow_pages() -> bool {
    let blocks = blocks();
    for &(address, bytes) in blocks.iter().filter(|place| place.1 > 0) {
        // SAFETY: a listed block stays mapped while the list is locked. The mapping is shared, so a page that is touched
        // again comes back from the file as it was.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(address), bytes, libc::MADV_DONTNEED) };
    }
    blocks.iter().any(|place| place.1 > 0)
}
