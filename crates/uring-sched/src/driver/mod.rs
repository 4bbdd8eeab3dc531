//! The submission thread's loop: commands to the policy, the policy's reads to the backend, and back.
//!
//! The policy owns a request's frames and file until its last read has been reaped. That is the whole
//! argument for the one `unsafe` call here. If the backend breaks, its reads are never reaped, so their frames
//! and files are leaked. The requests that had none in flight go on with `pread`.
#![allow(unsafe_code)]

#[cfg(test)]
#[cfg(feature = "loom")]
mod loom_tests;
#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests;

use std::sync::Arc;
use std::time::Instant;
use std::{io, mem};

use crossbeam_channel::{Receiver, Sender};
use ringscan_buffer_pool::sync::Mutex;
use smallvec::SmallVec;

use crate::backend::{self, Backend, RawRead, RawResult};
use crate::doorbell::Doorbell;
use crate::policy::{Budgets, Policy, Terms};
use crate::{
    BackendChoice, BackendKind, Completion, Config, Fault, FaultHook, Read, ReadError, Request, RequestId,
    SchedulerStats,
};

pub(crate) enum Command<T> {
    Submit(RequestId, Request<T>),
    Promote(RequestId),
    Cancel(RequestId),
    Stop,
}

/// What the thread shares with its handle.
pub(crate) struct Links<T, M> {
    pub(crate) commands: Receiver<Command<T>>,
    pub(crate) completions: Sender<M>,
    pub(crate) doorbell: Arc<Doorbell>,
    pub(crate) stats: Arc<Mutex<SchedulerStats>>,
}

pub(crate) struct Driver<T, M: From<Completion<T>>> {
    links: Links<T, M>,
    backend: Box<dyn Backend>,
    policy: Policy<Request<T>>,
    faults: Option<FaultHook>,
    stats: SchedulerStats,
    epoch: Instant,
    stopping: bool,
}

impl<T, M: From<Completion<T>>> Driver<T, M> {
    /// Must be called on the thread that will run it, because a ring belongs to the thread that made it.
    pub(crate) fn new(config: Config, links: Links<T, M>) -> io::Result<Self> {
        let (backend, refusal) = backend::start(config.backend, &links.doorbell)?;
        Ok(Self::with_backend(config, links, backend, refusal))
    }

    fn with_backend(config: Config, links: Links<T, M>, backend: Box<dyn Backend>, refusal: Option<String>) -> Self {
        let stats = SchedulerStats::new(backend.kind(), refusal);
        let budgets = Budgets { reads_max: config.in_flight_reads_max, bytes_max: config.in_flight_bytes_max };
        let (policy, epoch) = (Policy::new(budgets), Instant::now());
        let mut this = Self { links, backend, policy, faults: config.faults, stats, epoch, stopping: false };
        this.report();
        this
    }

    pub(crate) fn run(mut self) {
        let mut results = Vec::new();
        while !self.stopping || self.policy.in_flight_reads() > 0 {
            if let Err(error) = self.turn(&mut results) {
                tracing::error!(%error, "the I/O backend failed; going on with pread");
                self.stats.backend = BackendKind::Pread;
                self.stats.fallback_reason = Some(format!("io_uring failed: {error}").into());
                results.clear();
                self.abandon();
                let pread = backend::start(BackendChoice::Only(BackendKind::Pread), &self.links.doorbell);
                let Ok((backend, _)) = pread else { return };
                self.backend = backend;
            }
        }
    }

    fn turn(&mut self, results: &mut Vec<RawResult>) -> io::Result<()> {
        let now = self.epoch.elapsed();
        debug_assert!(results.len() <= self.policy.in_flight_reads(), "more reads were reaped than started");
        for (key, result) in results.drain(..) {
            let result = match self.faults.as_ref().and_then(|hook| hook(self.policy.piece(key).bytes.clone())) {
                Some(Fault::Short(len)) => result.map(|read| read.min(len)),
                Some(Fault::Errno(errno)) => Err(errno),
                None => result,
            };
            self.stats.reads += 1;
            self.stats.read_bytes += result.unwrap_or(0) as u64;
            self.policy.complete(now, key, result);
        }
        // A bounded number, so that callers cannot keep the thread from reaping.
        for _ in 0..1024 {
            match self.links.commands.try_recv() {
                Ok(Command::Submit(id, request)) => self.accept(id, request),
                Ok(Command::Promote(id)) => self.policy.promote(id),
                Ok(Command::Cancel(id)) => self.policy.cancel(id),
                Ok(Command::Stop) => {
                    self.stopping = true;
                    self.policy.cancel_all();
                }
                Err(_) => break,
            }
        }
        while self.policy.in_flight_reads() < self.backend.capacity()
            && let Some(start) = self.policy.next(now)
        {
            let Read { bytes, frame } = &start.payload.reads[start.piece.extent];
            let (offset, len) = (start.piece.bytes.start, start.piece.len());
            let address = frame.start().expose_provenance() + (offset - bytes.start) as usize;
            let file = Arc::clone(&start.payload.file);
            debug_assert!(address + len <= frame.start().addr() + frame.len_bytes(), "a read passes its frame's end");
            debug_assert!(len > 0 && (offset | len as u64).is_multiple_of(file.align_bytes()), "a read is not aligned");
            let read = RawRead { key: start.key, file, offset, address, len, route: start.piece.route() };
            self.stats.queue_time += start.queued_for;
            // SAFETY: `accept` checked that the piece lies in its frame, and pieces in flight do not
            // overlap. The policy keeps the request until this key is reaped, or `abandon` leaks its frames.
            unsafe { self.backend.start(read) }?;
        }
        self.report();
        let done = self.stopping && self.policy.in_flight_reads() == 0;
        self.backend.reap(&|| done || !self.links.commands.is_empty(), results)
    }

    fn accept(&mut self, id: RequestId, request: Request<T>) {
        let align_bytes = request.file.align_bytes();
        let fits = |Read { bytes, frame }: &Read| {
            let room_end = bytes.start.saturating_add(frame.len_bytes() as u64);
            bytes.start % align_bytes == 0
                && bytes.end.checked_next_multiple_of(align_bytes).is_some_and(|end| end <= room_end)
        };
        if !request.reads.iter().all(fits) {
            return self.send(request, Err(ReadError::Os(libc::EFAULT)));
        }
        let terms =
            Terms { id, device: request.file.device(), align_bytes, flow: request.flow, urgency: request.urgency };
        let extents: SmallVec<[_; 16]> = request.reads.iter().map(|read| read.bytes.clone()).collect();
        self.policy.submit(self.epoch.elapsed(), terms, &extents, request);
    }

    /// Publishes the figures and then the completions, so that a caller sees its own reads counted.
    fn report(&mut self) {
        self.stats.in_flight_reads = self.policy.in_flight_reads();
        self.stats.in_flight_reads_peak = self.stats.in_flight_reads_peak.max(self.stats.in_flight_reads);
        self.stats.in_flight_bytes = self.policy.in_flight_bytes();
        self.stats.in_flight_bytes_max = self.policy.budget_bytes();
        self.stats.unfinished_requests = self.policy.queued_requests();
        self.links.stats.lock().clone_from(&self.stats);
        while let Some((request, result)) = self.policy.pop_finished() {
            self.send(request, result);
        }
    }

    fn send(&self, Request { reads, tag, file, .. }: Request<T>, result: Result<(), ReadError>) {
        drop(file);
        let _ = self.links.completions.send(Completion { tag, reads, result }.into());
    }

    fn abandon(&mut self) {
        let mut abandoned = self.policy.abandon();
        // Everything is leaked before anything else is done, so that a panic cannot free a frame.
        for request in &mut abandoned {
            mem::forget((mem::take(&mut request.reads), Arc::clone(&request.file)));
        }
        debug_assert_eq!((self.policy.in_flight_reads(), self.policy.in_flight_bytes()), (0, 0));
        self.report();
        for request in abandoned {
            self.send(request, Err(ReadError::Abandoned));
        }
    }
}

impl<T, M: From<Completion<T>>> Drop for Driver<T, M> {
    /// Nothing is in flight here unless the thread is unwinding.
    fn drop(&mut self) {
        self.abandon();
        self.policy.cancel_all();
        self.report();
    }
}
