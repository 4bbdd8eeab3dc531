//! A file's metadata: its schema and the places of its batches, and what scans of the file share.

use arrow_array::ArrayRef;
use foldhash::HashMap;
use ringscan_buffer_pool::Charge;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_ipc_reader::{FileIndex, Step};
use ringscan_uring_sched::Wanted;

use crate::Result;
use crate::cache::SharedScans;
use crate::format::packed::LastDirectory;
use crate::io::RangeReader;
use crate::memory::Stop;
use crate::zones::ZoneMaps;

/// This is cached within the budget, under the file's identity.
pub(crate) struct FileMetadata {
    pub(crate) ipc: FileIndex,
    pub(crate) shared_scans: SharedScans,
    pub(crate) zones: ZoneMaps,
    pub(crate) last_directory: LastDirectory,
    /// The first and the last value of the columns whose order has been checked, by position.
    pub(crate) ends: Mutex<HashMap<usize, ArrayRef>>,
    charge: Charge,
}

impl FileMetadata {
    /// Reads the footer, and the headers of large batches. Small batches form runs of up to `run_bytes_max`.
    pub(crate) async fn read(reader: &RangeReader, run_bytes_max: u64) -> Result<Self> {
        let ipc = read_rounds(reader, run_bytes_max).await.map_err(|stop| reader.failure(stop))?;
        let charge = reader.memory().pool.charge(ipc.heap_bytes());
        Ok(Self {
            ipc,
            shared_scans: SharedScans::default(),
            zones: ZoneMaps::default(),
            last_directory: LastDirectory::default(),
            ends: Mutex::default(),
            charge,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.charge.bytes()
    }
}

/// Each round is admitted by itself, since its bytes are dropped before the next.
async fn read_rounds(reader: &RangeReader, run_bytes_max: u64) -> Result<FileIndex, Stop> {
    let read = if reader.file.may_grow { FileIndex::read_growing } else { FileIndex::read };
    let mut step = read(reader.file.identity.bytes, run_bytes_max)?;
    loop {
        let decoder = match step {
            Step::Done(index, _) => return Ok(index),
            Step::Need(decoder) => decoder,
        };
        let wanted: Vec<_> =
            decoder.needs().iter().map(|need| Wanted { bytes: need.bytes.clone(), alone: false }).collect();
        let bytes = wanted.iter().map(|wanted| (wanted.bytes.end - wanted.bytes.start).next_multiple_of(4096)).sum();
        let _allowance = reader.admit_whole("the file's metadata", bytes).await?;
        let pieces = reader.read(&wanted, None).await?;
        step = decoder.supply(pieces.into_iter().map(|piece| piece.bytes))?;
    }
}
