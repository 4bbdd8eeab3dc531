//! Scans: from options to morsels to record batches. Warming and prefetch are scans that deliver nothing.
//!
//! ```text
//! request ─▶ plan ─▶ order ─▶ queue (slots, read-ahead) ─▶ delivery ─▶ stream
//!                               │ ▲
//!                               ▼ │
//!                              task ─▶ store
//! ```

mod bind;
mod blocking;
mod by_units;
mod cancel;
mod copies;
mod delivery;
mod file_order;
mod file_set;
mod fill;
mod gauges;
mod morsel;
mod options;
mod order;
mod pipeline;
mod plan;
mod predicate;
mod progress;
mod projection;
mod queue;
mod read_ahead;
mod report;
mod request;
mod row_counts;
mod scanner;
#[cfg(test)]
mod simulation;
mod slots;
mod sorted;
mod stream;
mod stretch;
mod take;
mod task;

pub use self::blocking::{BatchReader, Batches};
pub use self::cancel::CancelHandle;
pub(crate) use self::copies::find_copies;
pub(crate) use self::file_set::{BatchLocation, FileSet, TableFile};
pub(crate) use self::fill::{Prefetching, evict, warm};
pub use self::options::{Column, ScanOptions};
pub(crate) use self::plan::estimate_bytes;
pub use self::predicate::{Predicate, Value};
pub(crate) use self::projection::Projection;
pub use self::request::Pushdown;
pub(crate) use self::request::{Purpose, Request};
pub(crate) use self::row_counts::count_rows;
pub(crate) use self::scanner::Scanner;
pub use self::stream::{Scan, ScanStream};
pub(crate) use self::take::take;
