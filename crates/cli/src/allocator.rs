//! The allocator, which counts each query's heap for a server.
#![allow(unsafe_code)]

use mimalloc::MiMalloc;
use ringscan::internal::heap;
use ringscan_sql::MeteredAllocator;

#[global_allocator]
static ALLOCATOR: MeteredAllocator<MiMalloc> = MeteredAllocator::new(MiMalloc);

/// Lets a server that is short of memory take back what mimalloc keeps for later.
pub(crate) fn allow_trimming() {
    // SAFETY: the call takes no pointers, and any thread may make it at any time.
    let _ = heap::TRIM.set(|| unsafe { libmimalloc_sys::mi_collect(true) });
}
