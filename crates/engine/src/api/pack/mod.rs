//! Writes packed copies and indexes for a table's files, once or as they arrive.
//!
//! ```text
//! Table::pack ─┐                       ┌─▶ copy_builder ─▶ CopyWriter
//!              ├─▶ round ─▶ one_file ──┤
//! AutoPack ────┘   (tidy, space)       └─▶ IndexBuilder
//! ```
//!
//! A round blocks, on threads of its own. Each file is read by one scan that bypasses the cache, and its columns are
//! packed by tasks on further threads, so the engine's decode workers stay free for queries.

mod auto;
mod copy_builder;
mod one_file;
mod options;
mod round;
mod space;
mod tidy;

use std::sync::Arc;

pub use self::auto::AutoPack;
pub use self::options::{PackOptions, PackReport};
use self::round::{Memo, Packer, setup_failed};
use crate::runtime::{Pending, Workers};
use crate::table::Table;

impl Table {
    /// Writes a packed copy and an index for each file that is new or has changed, and removes those of files that are
    /// gone. Scans in any process then read the copies, and so read fewer bytes. The Arrow files are only read.
    ///
    /// A file that fails does not stop the others. The first such error is returned at the end.
    ///
    /// ```
    /// use ringscan::{Engine, PackOptions};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// # let folder = tempfile::tempdir().unwrap();
    /// let table = Engine::builder().build()?.table(path).with_index_dir(&folder);
    /// let report = table.pack(&PackOptions::new()).wait()?;
    /// assert!(report.packed_files == 1 && report.written_bytes < report.arrow_bytes);
    /// assert_eq!(table.pack(&PackOptions::new()).wait()?.unchanged_files, 1);
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn pack(&self, options: &PackOptions) -> Pending<PackReport> {
        let (table, options) = (self.clone(), options.clone());
        Pending(self.scanner.workers().spawn(async move {
            let packer = Arc::new(Packer::start(options, false)?);
            let _stops_if_dropped = packer.stop_on_drop();
            let round = async move {
                let (files, removed_files) = packer.survey(&table)?;
                packer.check_columns(&files)?;
                let (report, first_error) = packer.pack_all(files, &Memo::default());
                first_error.map_or(Ok(PackReport { removed_files, ..report }), Err)
            };
            Workers::start("ringscan-pack", 1).map_err(setup_failed)?.spawn(round).await
        }))
    }
}
