//! Scans large Arrow IPC files from local disks, for services that run many queries at once.
//!
//! Make one [`Engine`] for the process and clone it freely. It owns a memory budget, a cache, a
//! submission thread that reads with io_uring and `O_DIRECT`, and a few decode workers.
//!
//! ```
//! use ringscan::{Engine, ScanOptions};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
//! let engine = Engine::builder().with_memory_bytes(256 << 20).build()?;
//! let options = ScanOptions::new().with_columns(["session_id", "bitrate_kbps"]).with_rows(100..350);
//! let mut rows = 0;
//! for batch in engine.scan(path, &options)? {
//!     rows += batch?.num_rows();
//! }
//! assert_eq!(rows, 250);
//! # Ok::<(), ringscan::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Read record batches, blocking or as a `Stream` | [`Engine::scan`], [`Snapshot::scan`] |
//! | Read only the rows that pass a filter | [`ScanOptions::with_filter`] |
//! | Get rows by their numbers | [`Table::take`] |
//! | Follow a folder or a list of files as it changes | [`Table`] |
//! | Work a column at a time | [`Engine::prefetch`], [`Engine::materialize`] |
//! | See what the engine is doing | [`Engine::stats`] |
//! | Let filters skip rows from the first query | [`Snapshot::build_index`] |
//! | Read fewer bytes from disk | [`Table::pack`], [`Engine::auto_pack`] |
//! | Run SQL | The `ringscan-sql` crate |
//!
//! Scans emit [`tracing`](https://docs.rs/tracing) spans, and counters, gauges and histograms through
//! [`metrics`](https://docs.rs/metrics). In the child of a `fork`, make a new engine: the old one only gives errors.

mod api;
mod cache;
mod chunk;
mod error;
mod filter;
mod format;
mod io;
mod memory;
mod runtime;
mod scan;
mod size;
mod store;
mod table;
mod types;
mod zones;

pub use api::{
    AutoPack, BatchHandle, Engine, EngineBuilder, IndexReport, IoBackend, Materialized, PackOptions, PackReport,
    Prefetch, Stats,
};
pub use error::{Error, ErrorKind, Result};
pub use memory::{MemoryGrowth, PageSize};
pub use runtime::{Pending, Usage};
pub use scan::{BatchReader, Batches, CancelHandle, Column, Predicate, Scan, ScanOptions, ScanStream, Value};
pub use table::{Snapshot, SortKey, Source, Table};
pub use {arrow_array, arrow_schema};

/// Hooks for Ringscan's other crates and tests. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    pub use ringscan_buffer_pool::{ThreadHandle, fork, heap, limits, sync};
    pub use ringscan_uring_sched::{Fault, FaultHook};

    pub use crate::api::Hooks;
    pub use crate::filter::{ColumnZones, ScanFilter, ZoneTable};
    pub use crate::format::packed::is_packed_directory;
    pub use crate::io::{LocalCopy, Object, Remote, as_url, list_objects, local_path};
    pub use crate::scan::Pushdown;
    pub use crate::size::{Size, parse_size};
    pub use crate::table::{
        ColumnLayout, FileLayout, Layout, ObjectVersion, TableListing, conflict_of, folder_value, with_conflict,
    };
    pub use crate::types::{conform, distinct_names, widen};
}
