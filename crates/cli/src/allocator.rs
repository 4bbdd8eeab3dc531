//! The allocator, which counts each query's heap for a server.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use mimalloc::MiMalloc;
use nix::sys::mman::{MmapAdvise, madvise};
use ringscan::internal::heap;
use ringscan_sql::MeteredAllocator;

#[global_allocator]
static ALLOCATOR: MeteredAllocator<MiMalloc> = MeteredAllocator::new(MiMalloc);

/// `mi_option_allow_thp`, which the bindings do not name. Set at the start, it would take the pool's huge pages too.
const OPTION_ALLOW_THP: libmimalloc_sys::mi_option_t = 43;
/// `mi_option_purge_delay`: for how many milliseconds free pages are kept.
const OPTION_PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Keeps what the process holds close to what its queries hold. Without this, mimalloc has a huge page for each size of block on
/// each thread, which comes to some 30 MiB a thread, and keeps what was freed for a second.
pub(crate) fn tighten() {
    let _ = heap::TRIM.set(trim);
    if let Some(arena) = first_arena()
        && let Some(start) = NonNull::new(ptr::without_provenance_mut(arena.start))
    {
        // SAFETY: this advice changes no contents and no mapping.
        let _ = unsafe { madvise(start, arena.len(), MmapAdvise::MADV_NOHUGEPAGE) };
    }
    // SAFETY: the call takes no pointers, and ignores an option that it does not know. Later mappings get no huge pages.
    unsafe { libmimalloc_sys::mi_option_set(OPTION_ALLOW_THP, 0) };
}

fn trim(is_tight: bool) {
    static USUAL_DELAY: OnceLock<c_long> = OnceLock::new();
    // SAFETY: the calls take no pointers, and any thread may make them at any time.
    unsafe {
        let usual = *USUAL_DELAY.get_or_init(|| libmimalloc_sys::mi_option_get(OPTION_PURGE_DELAY));
        libmimalloc_sys::mi_option_set(OPTION_PURGE_DELAY, if is_tight { 0 } else { usual });
        if is_tight {
            libmimalloc_sys::mi_collect(true);
        }
    }
}

/// The mapping that mimalloc made when the program started.
fn first_arena() -> Option<Range<usize>> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    maps.lines().filter_map(range).find(|range| range.contains(&maps.as_ptr().addr()))
}
