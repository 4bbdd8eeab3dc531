//! Packs tables in the background, as their files arrive.

use std::fmt;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use pollster::block_on;
use ringscan_buffer_pool::lower_thread_priority;

use super::options::PackOptions;
use super::round::{Candidate, Memo, Packer, StopOnDrop, setup_failed, warn};
use crate::Result;
use crate::api::Engine;
use crate::runtime::Workers;
use crate::size::Size;
use crate::table::Table;

const DISK_BYTES_DEFAULT: u64 = 64 << 30;
const REST_MIN: Duration = Duration::from_secs(2);
/// An object store charges for each listing.
const OBJECT_STORE_REST_MIN: Duration = Duration::from_secs(15);
/// The rest after a round is at least this many times as long as its listing took.
const REST_RATIO: u32 = 50;
/// A file that was written less long ago may still be growing.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// Packs the tables that it [watches](Self::watch), until it is dropped.
///
/// Its reads give way to those that a query waits for, and its threads have the lowest priority. It logs failures as
/// warnings, and tries those files again when they change or after ten minutes.
#[must_use = "dropping this stops the packing"]
pub struct AutoPack {
    new_tables: Sender<Watched>,
    _stop: StopOnDrop,
}

struct Watched {
    table: Table,
    /// Objects that no query has staged are left alone.
    only_staged: bool,
    /// Why it could not be listed last time, so that this is said once.
    last_failure: Option<String>,
}

impl Engine {
    /// Starts packing in the background. The options' limit on disk space is for all the watched tables together, and
    /// is 64 GiB unless they give one.
    ///
    /// ```
    /// use ringscan::{Engine, PackOptions};
    ///
    /// # let path = tempfile::tempdir().unwrap();
    /// let engine = Engine::builder().build()?;
    /// let packing = engine.auto_pack(&PackOptions::new().with_disk_bytes_max(10 << 30))?;
    /// packing.watch(&engine.table(&path));
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn auto_pack(&self, options: &PackOptions) -> Result<AutoPack> {
        self.scanner.workers().check_process()?;
        let options = options.clone().with_disk_bytes_max(options.disk_bytes_max.unwrap_or(DISK_BYTES_DEFAULT));
        let (packer, (new_tables, arrivals)) = (Arc::new(Packer::start(options, true)?), unbounded());
        let this = AutoPack { new_tables, _stop: packer.stop_on_drop() };
        let rounds = thread::Builder::new().name("ringscan-pack".into()).stack_size(Workers::STACK_BYTES);
        rounds.spawn(move || run(&packer, &arrivals)).map_err(setup_failed)?;
        Ok(this)
    }
}

impl AutoPack {
    /// Packs the table's files now, and new ones a few seconds after they arrive.
    pub fn watch(&self, table: &Table) {
        self.add(table, false);
    }

    /// The same, but in object storage only the objects that queries have staged.
    #[doc(hidden)]
    pub fn watch_staged(&self, table: &Table) {
        self.add(table, true);
    }

    fn add(&self, table: &Table, only_staged: bool) {
        // The thread is gone only in the child of a fork, where the table cannot be read either.
        let _ = self.new_tables.send(Watched { table: table.clone(), only_staged, last_failure: None });
    }
}

impl fmt::Debug for AutoPack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AutoPack").finish_non_exhaustive()
    }
}

fn run(packer: &Packer, arrivals: &Receiver<Watched>) {
    lower_thread_priority();
    let (mut tables, memo, mut rest) = (Vec::new(), Memo::default(), REST_MIN);
    loop {
        match arrivals.recv_timeout(rest) {
            Ok(table) => tables.extend([table].into_iter().chain(arrivals.try_iter())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let began = Instant::now();
        let files = tables.iter_mut().flat_map(|table| table.files(packer)).collect();
        let has_objects = tables.iter().any(|watched| watched.table.is_in_object_storage());
        rest = (began.elapsed() * REST_RATIO).max(if has_objects { OBJECT_STORE_REST_MIN } else { REST_MIN });

        let (report, _) = packer.pack_all(files, &memo);
        if report.packed_files > 0 {
            let (from, to) = (Size(report.arrow_bytes), Size(report.written_bytes));
            tracing::info!(files = report.packed_files, %from, %to, left_out = report.left_out_files, "packed");
        }
    }
}

impl Watched {
    /// There are none if the table cannot be listed.
    fn files(&mut self, packer: &Packer) -> Vec<Candidate> {
        match packer.survey(&self.table) {
            Ok((mut files, _)) => {
                self.last_failure = None;
                for file in &mut files {
                    file.is_ripe = self.is_ripe(file);
                }
                files
            }
            Err(error) => {
                if self.last_failure.replace(error.to_string()) != self.last_failure {
                    warn(&error);
                }
                Vec::new()
            }
        }
    }

    fn is_ripe(&self, file: &Candidate) -> bool {
        if let Some((object, store)) = file.listed.object.as_ref().zip(self.table.scanner.store.io.remote.as_ref()) {
            return !self.only_staged || block_on(store.copy(object, false)).is_ok_and(|copy| copy.is_some());
        }
        let modified = Duration::from_nanos(file.identity.modified_nanos().unwrap_or(0).max(0) as u64);
        // A time in the future says nothing about when the file was written.
        (SystemTime::UNIX_EPOCH + modified).elapsed().map_or(true, |age| age >= SETTLE_TIME)
    }
}
