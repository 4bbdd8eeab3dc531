//! Hugepage memory under one budget, lent as aligned frames.
//!
//! This crate is internal to Ringscan and changes without notice. Use the `ringscan` crate.
//!
//! A [`Frame`] is always memory that has been faulted in, so a disk read into it never waits for the
//! kernel to find pages. The pool never blocks: deciding who may have memory, and what to evict for
//! it, is the engine's job.

mod extents;
pub mod fork;
mod frame;
mod grower;
pub mod heap;
pub mod limits;
mod pool;
mod priority;
mod region;
pub mod sync;

pub use frame::Frame;
pub use grower::{Grower, Pace};
pub use pool::{Charge, Pool, PoolStats};
pub use priority::{ThreadHandle, lower_thread_priority};
pub use region::PageReport;

/// Frames start at, and are sized in, multiples of this. It satisfies `O_DIRECT` on 4Kn disks.
pub const FRAME_ALIGN_BYTES: usize = 4096;

/// The pool grows and shrinks in multiples of this.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;
