//! The backend for hosts that refuse io_uring: a thread for each read in flight, started on demand.
#![allow(unsafe_code)]

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{io, ptr, slice};

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::{Backend, BackendKind, RawRead, RawResult};
use crate::doorbell::Doorbell;

const THREADS_MAX: usize = 64;

pub(super) struct Pread {
    /// `None` only while dropping, which is how the threads learn to stop.
    reads: Option<Sender<RawRead>>,
    results: Receiver<RawResult>,
    reader: Reader,
    threads: Vec<JoinHandle<()>>,
    in_flight: usize,
}

#[derive(Clone)]
struct Reader {
    reads: Receiver<RawRead>,
    results: Sender<RawResult>,
    doorbell: Arc<Doorbell>,
}

impl Pread {
    pub(super) fn new(doorbell: Arc<Doorbell>) -> io::Result<Self> {
        let (reads, their_reads) = unbounded();
        let (their_results, results) = unbounded();
        let reader = Reader { reads: their_reads, results: their_results, doorbell };
        let mut this = Self { reads: Some(reads), results, reader, threads: Vec::new(), in_flight: 0 };
        this.add_thread()?;
        Ok(this)
    }

    pub(super) fn has_results(&self) -> bool {
        !self.results.is_empty()
    }

    /// Collects finished reads, and never sleeps.
    pub(super) fn collect(&mut self, results: &mut Vec<RawResult>) {
        for result in self.results.try_iter() {
            debug_assert!(self.in_flight > 0, "a read finished that was never started");
            self.in_flight -= 1;
            results.push(result);
        }
    }

    fn add_thread(&mut self) -> io::Result<()> {
        let reader = self.reader.clone();
        let builder = thread::Builder::new().name("ringscan-pread".into()).stack_size(256 << 10);
        self.threads.push(builder.spawn(move || reader.run())?);
        Ok(())
    }
}

impl Reader {
    fn run(self) {
        for RawRead { key, file, offset, address, len, route: _ } in &self.reads {
            // SAFETY: the caller of `start` leaves this memory to us until the result below is reaped.
            let into = unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), len) };
            let result = file.file().read_at(into, offset).map_err(|error| error.raw_os_error().unwrap_or(libc::EIO));
            drop(file);
            let _ = self.results.send((key, result));
            self.doorbell.ring();
        }
    }
}

impl Backend for Pread {
    fn kind(&self) -> BackendKind {
        BackendKind::Pread
    }

    fn capacity(&self) -> usize {
        THREADS_MAX
    }

    unsafe fn start(&mut self, read: RawRead) -> io::Result<()> {
        self.in_flight += 1;
        if self.threads.len() < self.in_flight.min(THREADS_MAX) {
            // At a limit on threads, the read waits for one of those that exist.
            let _ = self.add_thread();
        }
        self.reads.as_ref().and_then(|reads| reads.send(read).ok()).ok_or(io::ErrorKind::BrokenPipe.into())
    }

    fn reap(&mut self, has_work: &dyn Fn() -> bool, results: &mut Vec<RawResult>) -> io::Result<()> {
        let doorbell = &self.reader.doorbell;
        doorbell.doze(|| has_work() || self.has_results(), |may_block| may_block.then(|| doorbell.answer()));
        self.collect(results);
        Ok(())
    }
}

impl Drop for Pread {
    fn drop(&mut self) {
        self.reads = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
