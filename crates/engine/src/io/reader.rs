//! Byte ranges of one file into frames, through the scheduler.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow_buffer::{Buffer, MutableBuffer};
use nix::errno::Errno;
use ringscan_buffer_pool::{FRAME_ALIGN_BYTES, fork};
use ringscan_ipc_reader::{Bytes, Writable};
use ringscan_uring_sched::{
    DiskFile, Extent, Read, ReadError, Request, RequestId, Scheduler, Urgency, Wanted, merge_ranges,
};

use super::descriptors::{Descriptors, OpenFile};
use super::remote::{Remote, RemoteFile};
use crate::chunk::{Block, WritableFrame};
use crate::memory::{Allowance, GrowthPolicy, Memory, Stop};
use crate::runtime::{Account, Counter, Notices, Priority, ReadReply, Workers, oneshot};
use crate::{Error, ErrorKind, Result};

/// Less than this is not worth whole pages of a frame.
pub(crate) const SMALL_BYTES: u64 = 8 << 10;
/// How often a direct read is made again because of a fork.
const REREADS_MAX: u32 = 4;

/// What all the reads of one engine share.
pub(crate) struct Io {
    /// First, so that the reads in flight are drained before anything else is dropped.
    pub(crate) scheduler: Arc<Scheduler<ReadReply>>,
    /// The decode workers, which take the completions.
    pub(crate) workers: Workers,
    /// For calls that block on the file system.
    pub(crate) file_threads: Workers,
    pub(crate) descriptors: Arc<Descriptors>,
    pub(crate) remote: Option<Arc<dyn Remote>>,
    pub(crate) memory: Memory,
    pub(crate) notices: Arc<Notices>,
}

/// Reads one file, on somebody's account and at some priority.
#[derive(Clone)]
pub(crate) struct RangeReader {
    pub(crate) io: Arc<Io>,
    pub(crate) file: Arc<OpenFile>,
    pub(crate) account: Arc<Account>,
    pub(crate) priority: Arc<Priority>,
    pub(crate) growth_policy: GrowthPolicy,
}

/// Memory lent to a decoder, and the block that it is in. A piece on the heap has none.
#[derive(Default)]
pub(crate) struct Piece {
    pub(crate) bytes: Bytes,
    pub(crate) block: Option<Weak<Block>>,
}

/// Some memory, and the block that it is in unless it is on the heap.
pub(crate) type InBlock<T> = (T, Option<Weak<Block>>);

/// Cancels a request if its load is dropped while waiting for it.
struct CancelOnDrop<'a>(&'a Scheduler<ReadReply>, RequestId);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel(self.1);
    }
}

impl RangeReader {
    pub(crate) fn memory(&self) -> &Memory {
        &self.io.memory
    }

    /// Waits for the memory of something that cannot be split, such as a dictionary. After a [`Stop::NoRoom`], call
    /// this again with the size that it gives.
    pub(crate) async fn admit_whole(&self, what: &str, bytes: u64) -> Result<Allowance> {
        let budget = self.memory().budget_bytes();
        if bytes > budget {
            return Err(self.memory().too_large(what, bytes).in_file(&self.file.path));
        }
        Ok(self.memory().admit((bytes + bytes / 4).min(budget), budget, &self.priority, &self.account).await)
    }

    /// The error for a stop in work that has no allowance to run out of.
    pub(crate) fn failure(&self, stop: Stop) -> Error {
        match stop {
            Stop::Failed(error) => error.in_file(&self.file.path),
            Stop::NoRoom { .. } => Error::internal("work without a limit ran out of room"),
        }
    }

    /// Memory to decompress into.
    pub(crate) fn allocate(&self, bytes: usize, allowance: &mut Allowance) -> Result<InBlock<Box<dyn Writable>>, Stop> {
        allowance.spend(bytes as u64)?;
        if bytes as u64 <= SMALL_BYTES {
            return Ok((Box::new(MutableBuffer::from_len_zeroed(bytes)), None));
        }
        let (memory, block) = WritableFrame::new(self.memory().frame(bytes, self.growth_policy)?);
        Ok((memory, Some(block)))
    }

    pub(crate) async fn read_one(
        &self,
        bytes: Range<u64>,
        allowance: Option<&mut Allowance>,
    ) -> Result<InBlock<Buffer>, Stop> {
        let piece = self.read(&[Wanted { bytes, alone: true }], allowance).await?.pop();
        let piece = piece.ok_or_else(|| Error::broken("a read of one range gave no piece"))?;
        Ok((piece.bytes.freeze(), piece.block))
    }

    /// Gives one piece for each range. Without an allowance, the caller bounds the memory in some other way.
    pub(crate) async fn read(&self, wanted: &[Wanted], allowance: Option<&mut Allowance>) -> Result<Vec<Piece>, Stop> {
        if wanted.iter().all(|wanted| wanted.bytes.is_empty()) {
            return Ok(wanted.iter().map(|_| Piece::default()).collect());
        }
        let mut copy = None;
        if let Some(remote) = &self.file.remote {
            copy = remote.copy(false).await?;
            if copy.is_none() {
                return read_remotely(remote, wanted, allowance).await;
            }
        }
        let copy_path = copy.as_ref().map(|copy| copy.path.clone());
        let descriptor = self.io.descriptors.get(&self.file, copy_path, &self.io.file_threads, &self.priority).await?;
        let align_bytes = descriptor.disk.align_bytes();
        let extents = merge_ranges(wanted, align_bytes);
        if let Some(allowance) = allowance {
            let sizes =
                extents.iter().map(|extent| extent.frame_bytes(align_bytes).next_multiple_of(FRAME_ALIGN_BYTES as u64));
            allowance.spend(sizes.fold(0, u64::saturating_add))?;
        }
        let (mut reads, mut read_bytes) = (Vec::with_capacity(extents.len()), 0);
        for extent in &extents {
            let frame_bytes = extent.frame_bytes(align_bytes);
            reads.push(Read {
                bytes: extent.bytes.clone(),
                frame: self.memory().frame(frame_bytes as usize, self.growth_policy)?,
            });
            read_bytes += frame_bytes.min(self.file.identity.bytes - extent.bytes.start);
        }
        let filled = self.fill(&descriptor.disk, reads).await;
        // A file that was cut or rewritten explains a failed read better than the kernel does, so this check is first.
        if copy.is_none() {
            descriptor.check_unchanged(&self.file)?;
        }
        let filled = filled?;
        self.account.add(Counter::ReadBytes, read_bytes);
        Ok(cut_into_pieces(wanted, &extents, filled))
    }

    /// Has the disk fill the frames. It falls back to the page cache if direct reads cannot be relied on.
    async fn fill(&self, disk: &Arc<DiskFile>, mut reads: Vec<Read>) -> Result<Vec<Read>> {
        let use_page_cache = |because| {
            disk.use_page_cache(because).map_err(|error| Error::io(&self.file.path, error))?;
            self.io.descriptors.note_path(disk, &self.file.path)
        };
        let mut rereads = 0;
        loop {
            let (was_direct, forks) = (disk.buffered_because().is_none(), fork::Watch::start());
            let result;
            (reads, result) = self.submit(disk, reads).await?;
            match result {
                // After a fork, the disk may have written to pages that are now the child's.
                Ok(()) if was_direct && forks.saw_fork() => {
                    rereads += 1;
                    if rereads == REREADS_MAX {
                        use_page_cache("the process forks too often for direct reads to finish")?;
                    }
                }
                Ok(()) => return Ok(reads),
                Err(ReadError::Os(errno)) if was_direct && Errno::from_raw(errno) == Errno::EINVAL => {
                    use_page_cache("the file system refuses direct reads")?;
                }
                Err(cause) => {
                    let error =
                        Error::new(ErrorKind::Io, format_args!("a read failed: {cause}")).in_file(&self.file.path);
                    return Err(match cause {
                        ReadError::Os(errno) => error.with_source(io::Error::from_raw_os_error(errno)),
                        _ => error,
                    });
                }
            }
        }
    }

    /// Sends one request to the submission thread, and waits for its completion.
    async fn submit(&self, disk: &Arc<DiskFile>, reads: Vec<Read>) -> Result<(Vec<Read>, Result<(), ReadError>)> {
        let scheduler = &self.io.scheduler;
        let flow = self.account.flow(reads.iter().map(|read| read.bytes.end - read.bytes.start).sum());
        let urgency = if self.priority.is_urgent() { Urgency::Waited } else { Urgency::Ahead };
        let (tag, completion) = oneshot::channel();
        let request = scheduler.submit(Request { file: Arc::clone(disk), reads, flow, urgency, tag });
        let in_flight = CancelOnDrop(scheduler, request);
        if urgency == Urgency::Ahead {
            let scheduler = Arc::downgrade(scheduler);
            self.priority.when_urgent(move || {
                if let Some(scheduler) = scheduler.upgrade() {
                    scheduler.promote(request);
                }
            });
        }
        let completion = completion.await;
        std::mem::forget(in_flight);
        completion.ok_or_else(|| Error::internal("the submission thread has stopped"))
    }
}

/// Finds each wanted range in the frame of its extent. A range that has a frame to itself may be written to.
fn cut_into_pieces(wanted: &[Wanted], extents: &[Extent], reads: Vec<Read>) -> Vec<Piece> {
    debug_assert_eq!(extents.len(), reads.len(), "a completion has other reads than its request had");
    let mut pieces: Vec<_> = wanted.iter().map(|_| Piece::default()).collect();
    for (extent, read) in extents.iter().zip(reads) {
        let (memory, block) = WritableFrame::new(read.frame);
        let inside = |member: usize| {
            let bytes = &wanted[member].bytes;
            (bytes.start - extent.bytes.start) as usize..(bytes.end - extent.bytes.start) as usize
        };
        if let [only] = extent.members[..] {
            pieces[only] = Piece { bytes: Bytes::Owned(memory, inside(only)), block: Some(block) };
            continue;
        }
        let buffer = memory.freeze();
        for &member in &extent.members {
            let bytes = Bytes::Shared(buffer.slice_with_length(inside(member).start, inside(member).len()));
            pieces[member] = Piece { bytes, block: Some(block.clone()) };
        }
    }
    pieces
}

/// Reads from the object store itself. Rows come this way only in place of a damaged unit of a packed copy.
async fn read_remotely(
    remote: &RemoteFile,
    wanted: &[Wanted],
    allowance: Option<&mut Allowance>,
) -> Result<Vec<Piece>, Stop> {
    let ranges: Vec<_> = wanted.iter().map(|wanted| wanted.bytes.clone()).collect();
    if let Some(allowance) = allowance {
        allowance.spend(ranges.iter().map(|range| range.end - range.start).sum())?;
    }
    let piece = |bytes: Vec<u8>| Piece { bytes: Bytes::Shared(Buffer::from(&bytes[..])), block: None };
    Ok(remote.read(ranges).await?.into_iter().map(piece).collect())
}
