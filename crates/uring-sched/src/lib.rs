//! The submission thread: which read goes next, and how many at once.
//!
//! This crate is internal to Ringscan and changes without notice. Use the `ringscan` crate.
//!
//! A caller opens a [`DiskFile`], turns the ranges that it wants into extents with [`merge_ranges`],
//! finds a frame for each, and gives them to the [`Scheduler`]. Exactly one [`Completion`] comes back
//! for each [`Request`], with its frames, whether it succeeded, failed or was cancelled.

mod backend;
mod btrfs;
mod doorbell;
mod driver;
mod file;
mod merge;
mod policy;
mod request;
mod scheduler;

pub use backend::{BackendChoice, BackendKind};
pub use file::DiskFile;
pub use merge::{Extent, Wanted, merge_ranges};
pub use request::{Completion, Fault, FaultHook, Flow, Read, ReadError, Request, RequestId, Urgency};
pub use scheduler::{Config, Scheduler, SchedulerStats};
