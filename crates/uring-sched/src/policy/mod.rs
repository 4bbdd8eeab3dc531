//! The scheduler's decisions, as a state machine with no I/O and no clock in it.
//!
//! ```text
//! submit ─▶ fair queue ── next ──▶ in flight ── complete ──▶ finished
//!               ▲       (split)        │ short, EINTR, EAGAIN
//!               └──────────────────────┘
//! ```
//!
//! What always holds:
//! - A device's reads in flight stay within its count and byte budgets. One read may always run.
//! - Every request finishes exactly once, and never while one of its reads is in flight.

mod depth;
mod fair_queue;
#[cfg(test)]
mod simulation;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;

use self::depth::Depth;
use self::fair_queue::FairQueue;
use crate::backend::Route;
use crate::{Flow, ReadError, RequestId, Urgency};

/// Longer extents are split evenly, so that a fair share is never far off. A chunk with its padding fits.
const READ_BYTES_MAX: u64 = 1280 << 10;
/// How often in a row a read may bring no bytes before it fails.
const RETRIES_MAX: u32 = 32;
/// How often a read that gave `EAGAIN` goes to a kernel worker before it goes around the ring.
const KERNEL_WORKER_TRIES: u32 = 3;

/// The budgets of each device.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budgets {
    pub(crate) reads_max: usize,
    /// `None` tunes itself.
    pub(crate) bytes_max: Option<usize>,
}

/// All that the policy knows of a request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) id: RequestId,
    pub(crate) device: u64,
    pub(crate) align_bytes: u64,
    pub(crate) flow: Flow,
    pub(crate) urgency: Urgency,
}

/// A part of an extent that one system call reads.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) extent: usize,
    /// Aligned at both ends.
    pub(crate) bytes: Range<u64>,
    /// The file may end anywhere from here on.
    needed_end: u64,
    retries: u32,
    /// How often it has given `EAGAIN`.
    refusals: u32,
}

impl Piece {
    pub(crate) fn len(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }

    pub(crate) fn route(&self) -> Route {
        match self.refusals {
            0 => Route::Inline,
            1..=KERNEL_WORKER_TRIES => Route::KernelWorker,
            _ => Route::Pread,
        }
    }
}

/// A read to start now.
pub(crate) struct Start<'a, P> {
    pub(crate) key: usize,
    pub(crate) piece: Piece,
    pub(crate) payload: &'a P,
    /// How long the request had been queued, if this is its first read.
    pub(crate) queued_for: Duration,
}

#[derive(Debug)]
struct Pending<P> {
    terms: Terms,
    device: usize,
    /// The request is in its device's fair queue exactly while this is not empty.
    pieces: VecDeque<Piece>,
    in_flight: usize,
    queued_at: Option<Duration>,
    error: Option<ReadError>,
    payload: P,
}

#[derive(Debug)]
struct Device {
    id: u64,
    queue: FairQueue,
    depth: Depth,
    in_flight_reads: usize,
    in_flight_bytes: usize,
}

/// `P` is what a request owns: the policy hands it back when the request finishes.
#[derive(Debug)]
pub(crate) struct Policy<P> {
    budgets: Budgets,
    requests: Slab<Pending<P>>,
    keys: HashMap<RequestId, usize>,
    flights: Slab<(usize, Piece)>,
    devices: Vec<Device>,
    finished: VecDeque<(P, Result<(), ReadError>)>,
}

impl<P> Policy<P> {
    pub(crate) fn new(budgets: Budgets) -> Self {
        Self {
            budgets,
            requests: Slab::new(),
            keys: HashMap::default(),
            flights: Slab::new(),
            devices: Vec::new(),
            finished: VecDeque::new(),
        }
    }

    pub(crate) fn submit(&mut self, now: Duration, terms: Terms, extents: &[Range<u64>], payload: P) {
        debug_assert!(!self.keys.contains_key(&terms.id), "{:?} was submitted twice", terms.id);
        let read_bytes_max = self.budgets.bytes_max.map_or(READ_BYTES_MAX, |max| READ_BYTES_MAX.min(max as u64));
        let pieces: VecDeque<_> = extents
            .iter()
            .enumerate()
            .flat_map(|(index, extent)| split(index, extent.clone(), terms.align_bytes, read_bytes_max))
            .collect();
        if pieces.is_empty() {
            return self.finished.push_back((payload, Ok(())));
        }
        let device = self.devices.iter().position(|device| device.id == terms.device).unwrap_or_else(|| {
            let (queue, depth) = (FairQueue::default(), Depth::new(self.budgets.bytes_max));
            self.devices.push(Device { id: terms.device, queue, depth, in_flight_reads: 0, in_flight_bytes: 0 });
            self.devices.len() - 1
        });
        let pending = Pending { terms, device, pieces, in_flight: 0, queued_at: Some(now), error: None, payload };
        let key = self.requests.insert(pending);
        self.keys.insert(terms.id, key);
        self.devices[device].queue.push(terms.flow, terms.urgency, key);
    }

    pub(crate) fn promote(&mut self, id: RequestId) {
        if let Some(&key) = self.keys.get(&id) {
            let request = &mut self.requests[key];
            request.terms.urgency = Urgency::Waited;
            self.devices[request.device].queue.promote(request.terms.flow, key);
        }
    }

    pub(crate) fn cancel(&mut self, id: RequestId) {
        if let Some(&key) = self.keys.get(&id) {
            self.fail(key, ReadError::Cancelled);
        }
    }

    pub(crate) fn cancel_all(&mut self) {
        for key in self.keys.values().copied().collect::<Vec<_>>() {
            self.fail(key, ReadError::Cancelled);
        }
    }

    /// The next read that the budgets allow. The device with the fewest in flight goes first.
    pub(crate) fn next(&mut self, now: Duration) -> Option<Start<'_, P>> {
        let (_, key) = (self.devices.iter())
            .filter_map(|device| {
                let key = device.queue.peek()?;
                let bytes = device.in_flight_bytes + self.requests[key].pieces.front()?.len();
                let fits = device.in_flight_reads < self.budgets.reads_max && bytes <= device.depth.budget_bytes();
                (fits || device.in_flight_reads == 0).then_some((device.in_flight_reads, key))
            })
            .min()?;
        let request = &mut self.requests[key];
        debug_assert!(request.error.is_none(), "a request that has failed is still queued");
        let piece = request.pieces.pop_front()?;
        let device = &mut self.devices[request.device];
        device.queue.charge(request.terms.flow, piece.len());
        if request.pieces.is_empty() {
            device.queue.remove(request.terms.flow, key);
        }
        device.in_flight_reads += 1;
        device.in_flight_bytes += piece.len();
        request.in_flight += 1;
        let queued_for = request.queued_at.take().map_or(Duration::ZERO, |at| now.saturating_sub(at));
        Some(Start { key: self.flights.insert((key, piece.clone())), piece, payload: &request.payload, queued_for })
    }

    /// Takes the byte count or `errno` of the read that [`next`](Self::next) gave `flight` as its key.
    pub(crate) fn complete(&mut self, now: Duration, flight: usize, result: Result<usize, i32>) {
        let (key, mut piece) = self.flights.remove(flight);
        let request = &mut self.requests[key];
        let device = &mut self.devices[request.device];
        debug_assert!(result.unwrap_or(0) <= piece.len(), "a read of {} bytes gave {result:?}", piece.len());
        request.in_flight -= 1;
        device.in_flight_reads -= 1;
        device.in_flight_bytes -= piece.len();
        device.depth.observe(now, result.unwrap_or(0), !device.queue.is_empty());

        let reached = piece.bytes.start + result.unwrap_or(0) as u64;
        if request.error.is_some() || reached >= piece.needed_end {
            return self.finish_if_done(key);
        }
        let resume_at = reached / request.terms.align_bytes * request.terms.align_bytes;
        piece.retries = if resume_at > piece.bytes.start { 0 } else { piece.retries + 1 };
        piece.refusals += u32::from(result == Err(libc::EAGAIN));
        match result {
            Ok(bytes) if bytes == 0 || piece.retries > RETRIES_MAX => self.fail(key, ReadError::EndOfFile(reached)),
            Err(errno) if !matches!(errno, libc::EINTR | libc::EAGAIN) || piece.retries > RETRIES_MAX => {
                self.fail(key, ReadError::Os(errno));
            }
            _ => {
                if request.pieces.is_empty() {
                    device.queue.push(request.terms.flow, request.terms.urgency, key);
                }
                piece.bytes.start = resume_at;
                request.pieces.push_front(piece);
            }
        }
    }

    pub(crate) fn pop_finished(&mut self) -> Option<(P, Result<(), ReadError>)> {
        self.finished.pop_front()
    }

    /// Gives up on the reads in flight, and returns what their requests own. All other requests stay queued.
    pub(crate) fn abandon(&mut self) -> Vec<P> {
        let mut abandoned = Vec::new();
        for (key, _) in self.flights.drain() {
            // A request may have several reads in flight.
            let Some(request) = self.requests.try_remove(key) else { continue };
            self.keys.remove(&request.terms.id);
            if !request.pieces.is_empty() {
                self.devices[request.device].queue.remove(request.terms.flow, key);
            }
            abandoned.push(request.payload);
        }
        for device in &mut self.devices {
            (device.in_flight_reads, device.in_flight_bytes) = (0, 0);
        }
        abandoned
    }

    pub(crate) fn piece(&self, flight: usize) -> &Piece {
        &self.flights[flight].1
    }

    pub(crate) fn in_flight_reads(&self) -> usize {
        self.flights.len()
    }

    pub(crate) fn in_flight_bytes(&self) -> usize {
        self.devices.iter().map(|device| device.in_flight_bytes).sum()
    }

    pub(crate) fn queued_requests(&self) -> usize {
        self.requests.len()
    }

    /// The byte budgets of all devices seen so far.
    pub(crate) fn budget_bytes(&self) -> usize {
        let total = self.devices.iter().map(|device| device.depth.budget_bytes()).reduce(usize::saturating_add);
        total.unwrap_or_else(|| Depth::new(self.budgets.bytes_max).budget_bytes())
    }

    fn fail(&mut self, key: usize, error: ReadError) {
        let request = &mut self.requests[key];
        request.error.get_or_insert(error);
        if !request.pieces.is_empty() {
            request.pieces.clear();
            self.devices[request.device].queue.remove(request.terms.flow, key);
        }
        self.finish_if_done(key);
    }

    fn finish_if_done(&mut self, key: usize) {
        if self.requests[key].in_flight == 0 && self.requests[key].pieces.is_empty() {
            debug_assert!(self.flights.iter().all(|(_, flight)| flight.0 != key), "frames leave while being read");
            let request = self.requests.remove(key);
            self.keys.remove(&request.terms.id);
            self.finished.push_back((request.payload, request.error.map_or(Ok(()), Err)));
        }
    }
}

fn split(extent: usize, bytes: Range<u64>, align_bytes: u64, read_bytes_max: u64) -> impl Iterator<Item = Piece> {
    let sectors = bytes.end.saturating_sub(bytes.start).div_ceil(align_bytes);
    let pieces = sectors.div_ceil((read_bytes_max / align_bytes).max(1));
    let step = sectors.div_ceil(pieces.max(1)).max(1) * align_bytes;
    let end = bytes.start + sectors * align_bytes;
    (bytes.start..end).step_by(step as usize).map(move |start| {
        let end = end.min(start + step);
        Piece { extent, bytes: start..end, needed_end: end.min(bytes.end), retries: 0, refusals: 0 }
    })
}
