//! The handle through which other threads reach the submission thread.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use crossbeam_channel::{Sender, bounded, unbounded};
use ringscan_buffer_pool::fork;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicU64, Ordering};

use crate::doorbell::Doorbell;
use crate::driver::{Command, Driver, Links};
use crate::{BackendChoice, BackendKind, Completion, FaultHook, Request, RequestId};

/// How to run the submission thread.
#[derive(Clone)]
pub struct Config {
    /// Which backend to start.
    pub backend: BackendChoice,
    /// The most reads in flight on one device. All devices together get at most 511, or 64 with `pread`.
    pub in_flight_reads_max: usize,
    /// The most bytes in flight on one device. `None` lets each device's budget tune itself.
    pub in_flight_bytes_max: Option<usize>,
    /// Faults to inject.
    pub faults: Option<FaultHook>,
}

/// The submission thread's figures at the end of its latest turn.
#[derive(Debug, Clone)]
pub struct SchedulerStats {
    /// The backend in use.
    pub backend: BackendKind,
    /// Why that is not io_uring, if io_uring was tried.
    pub fallback_reason: Option<Arc<str>>,
    /// Reads finished.
    pub reads: u64,
    /// Bytes that they moved.
    pub read_bytes: u64,
    /// Reads with the kernel now.
    pub in_flight_reads: usize,
    /// The most that there have been.
    pub in_flight_reads_peak: usize,
    /// Bytes of the reads with the kernel now.
    pub in_flight_bytes: usize,
    /// The byte budgets of all devices.
    pub in_flight_bytes_max: usize,
    /// Requests that are queued or in flight.
    pub unfinished_requests: usize,
    /// The time from submission to first read, summed over requests.
    pub queue_time: Duration,
}

impl SchedulerStats {
    pub(crate) fn new(backend: BackendKind, fallback_reason: Option<String>) -> Self {
        Self {
            backend,
            fallback_reason: fallback_reason.map(Arc::from),
            reads: 0,
            read_bytes: 0,
            in_flight_reads: 0,
            in_flight_reads_peak: 0,
            in_flight_bytes: 0,
            in_flight_bytes_max: 0,
            unfinished_requests: 0,
            queue_time: Duration::ZERO,
        }
    }
}

/// A running submission thread. `T` is the tag that a request carries.
///
/// The queue is as long as callers have frames for. Dropping this cancels what is queued, and waits for
/// the reads that are with the kernel. In a forked child, dropping it does nothing.
pub struct Scheduler<T> {
    commands: Sender<Command<T>>,
    doorbell: Arc<Doorbell>,
    stats: Arc<Mutex<SchedulerStats>>,
    next_id: AtomicU64,
    thread: Option<JoinHandle<()>>,
    /// The [`fork::generation`] of the process that has the thread.
    generation: u64,
}

impl<T: Send + 'static> Scheduler<T> {
    /// Starts the thread and its backend. Completions go to `completions`, which must be unbounded.
    pub fn spawn<M>(config: Config, completions: Sender<M>) -> io::Result<Self>
    where
        M: From<Completion<T>> + Send + 'static,
    {
        let (commands, their_commands) = unbounded();
        let doorbell = Arc::new(Doorbell::new()?);
        let stats = Arc::new(Mutex::new(SchedulerStats::new(BackendKind::Pread, None)));
        let links =
            Links { commands: their_commands, completions, doorbell: Arc::clone(&doorbell), stats: Arc::clone(&stats) };
        let (started, has_started) = bounded(1);
        let thread =
            thread::Builder::new().name("ringscan-submit".into()).spawn(move || match Driver::new(config, links) {
                Ok(driver) => {
                    let _ = started.send(Ok(()));
                    driver.run();
                }
                Err(error) => drop(started.send(Err(error))),
            })?;
        has_started.recv().map_err(io::Error::other)??;
        Ok(Self {
            commands,
            doorbell,
            stats,
            next_id: AtomicU64::new(0),
            thread: Some(thread),
            generation: fork::generation(),
        })
    }
}

impl<T> Scheduler<T> {
    /// Queues a request. If the thread has died, the request is dropped with its tag.
    pub fn submit(&self, request: Request<T>) -> RequestId {
        let id = RequestId(self.next_id.fetch_add(1, Ordering::Relaxed));
        self.send(Command::Submit(id, request));
        id
    }

    /// Marks a request as waited for.
    pub fn promote(&self, id: RequestId) {
        // No bell: if the request is still queued, reads are in flight and their end wakes the thread.
        let _ = self.commands.send(Command::Promote(id));
    }

    /// Drops a request's queued reads. It completes once those in flight have.
    pub fn cancel(&self, id: RequestId) {
        self.send(Command::Cancel(id));
    }

    /// The current figures.
    pub fn stats(&self) -> SchedulerStats {
        self.stats.lock().clone()
    }

    fn send(&self, command: Command<T>) {
        let _ = self.commands.send(command);
        self.doorbell.ring();
    }
}

impl<T> Drop for Scheduler<T> {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            // The thread stayed in the parent, and its handle may now name another thread. Keeping a sender also
            // keeps this process out of the channel's lock, which may have been held at the fork.
            return mem::forget((self.thread.take(), self.commands.clone()));
        }
        self.send(Command::Stop);
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use std::ops::Range;

    use crossbeam_channel::Receiver;
    use ringscan_buffer_pool::Pool;

    use super::*;
    use crate::{DiskFile, Flow, Read, ReadError, Urgency};

    struct Rig {
        scheduler: Scheduler<()>,
        completions: Receiver<Completion<()>>,
        file: Arc<DiskFile>,
        contents: Vec<u8>,
        pool: Pool,
    }

    impl Rig {
        fn submit(&self, bytes: Range<u64>, frame_bytes: usize) {
            let reads = vec![Read { bytes, frame: self.pool.take_regardless(frame_bytes).unwrap() }];
            let flow = Flow { group: 0, weight: 1, query: 0, short: false };
            self.scheduler.submit(Request { file: self.file.clone(), reads, flow, urgency: Urgency::Waited, tag: () });
        }
    }

    fn on_each_backend(test: impl Fn(Rig)) {
        for backend in [BackendChoice::Auto, BackendChoice::Only(BackendKind::Pread)] {
            let contents: Vec<u8> = (0..5_000_003_u32).map(|at| (at % 251) as u8).collect();
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &contents).unwrap();
            let (sender, completions) = unbounded();
            let config = Config { backend, in_flight_reads_max: 2, in_flight_bytes_max: None, faults: None };
            let scheduler = Scheduler::spawn(config, sender).unwrap();
            if let Some(reason) = scheduler.stats().fallback_reason {
                eprintln!("SKIPPED on io_uring: {reason}");
            }
            let file = Arc::new(DiskFile::open(file.path(), true).unwrap());
            test(Rig { scheduler, completions, file, contents, pool: Pool::new(64 << 20, true) });
        }
    }

    #[test]
    fn a_long_extent_is_split_and_may_end_with_the_file() {
        on_each_backend(|rig| {
            rig.submit(4096..5_000_003, 5_000_000);
            let completion = rig.completions.recv().unwrap();
            assert_eq!(completion.result, Ok(()));
            assert!(completion.reads[0].frame.starts_with(&rig.contents[4096..]));
            let stats = rig.scheduler.stats();
            assert_eq!((stats.reads, stats.read_bytes, stats.in_flight_reads_peak), (4, 5_000_003 - 4096, 2));
        });
    }

    #[test]
    fn reading_past_the_file_or_the_frame_is_an_error() {
        on_each_backend(|rig| {
            rig.submit(4_997_120..5_000_004, 8192);
            assert_eq!(rig.completions.recv().unwrap().result, Err(ReadError::EndOfFile(5_000_003)));
            rig.submit(0..8192, 4096);
            assert_eq!(rig.completions.recv().unwrap().result, Err(ReadError::Os(libc::EFAULT)));
        });
    }

    #[test]
    fn stopping_ends_every_request_and_leaks_no_frame() {
        on_each_backend(|rig| {
            (0..8).for_each(|_| rig.submit(0..4 << 20, 4 << 20));
            drop(rig.scheduler);
            assert_eq!(rig.completions.iter().count(), 8);
            assert_eq!(rig.pool.stats().frame_bytes, 0);
        });
    }
}
