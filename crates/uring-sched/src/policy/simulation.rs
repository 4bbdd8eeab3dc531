//! Seeded simulated devices that drive the real policy. A failure names the seed that replays it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::prelude::*;

use super::*;

const MIB: u64 = 1 << 20;

fn terms(id: u64, device: u64, query: u64) -> Terms {
    let flow = Flow { group: 0, weight: 1, query, short: false };
    Terms { id: RequestId(id), device, align_bytes: 512, flow, urgency: Urgency::Waited }
}

/// What the faulty device has done for one request.
#[derive(Default)]
struct Ledger {
    extents: Vec<Range<u64>>,
    filled: Vec<Range<u64>>,
    doomed: bool,
    endings: usize,
}

fn run_faulty_device(seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let (reads_max, bytes_max) = (rng.random_range(1..16), *[1, 4096, 3 << 20].choose(&mut rng).unwrap());
    let mut policy = Policy::<usize>::new(Budgets { reads_max, bytes_max: Some(bytes_max) });
    let mut ledgers: Vec<Ledger> = Vec::new();
    let mut flying: Vec<(usize, usize, Piece)> = Vec::new();

    while ledgers.len() < 40 || policy.queued_requests() > 0 {
        let any = rng.random_range(0..ledgers.len().max(1));
        match rng.random_range(0..40) {
            0..8 if ledgers.len() < 40 => {
                let id = ledgers.len();
                let mut terms = terms(id as u64, id as u64 % 2, rng.random_range(0..4));
                terms.flow.group = terms.flow.query % 2;
                terms.align_bytes = *[512, 4096].choose(&mut rng).unwrap();
                terms.urgency = *[Urgency::Waited, Urgency::Ahead].choose(&mut rng).unwrap();
                let len_max = (bytes_max as u64 * 3).max(9000);
                let extents: Vec<_> = (0..rng.random_range(0..4))
                    .map(|index| index * 64 * MIB..index * 64 * MIB + rng.random_range(0..len_max))
                    .collect();
                policy.submit(Duration::ZERO, terms, &extents, id);
                ledgers.push(Ledger { extents, ..Ledger::default() });
            }
            8 if !ledgers.is_empty() => {
                ledgers[any].doomed = true;
                policy.cancel(RequestId(any as u64));
            }
            9..12 => policy.promote(RequestId(any as u64)),
            12 if rng.random_bool(0.1) => {
                let mut with_kernel: Vec<_> = flying.drain(..).map(|read| read.1).collect();
                let mut abandoned = policy.abandon();
                with_kernel.sort_unstable();
                with_kernel.dedup();
                abandoned.sort_unstable();
                assert_eq!(abandoned, with_kernel, "seed {seed}");
                for id in abandoned {
                    ledgers[id].endings += 1;
                }
            }
            _ if !flying.is_empty() => {
                let (key, id, piece) = flying.swap_remove(rng.random_range(0..flying.len()));
                let result = match rng.random_range(0..40) {
                    0 => Err(libc::EIO),
                    1 => Ok(0),
                    2..5 => Err(libc::EINTR),
                    5..8 => Err(libc::EAGAIN),
                    8..16 => Ok(rng.random_range(1..=piece.len())),
                    _ => Ok(piece.len()),
                };
                ledgers[id].doomed |= matches!(result, Ok(0) | Err(libc::EIO));
                ledgers[id].filled.push(piece.bytes.start..piece.bytes.start + result.unwrap_or(0) as u64);
                policy.complete(Duration::ZERO, key, result);
            }
            _ => {}
        }
        while let Some(start) = policy.next(Duration::ZERO) {
            assert!(start.piece.bytes.start % 512 == 0 && start.piece.len() % 512 == 0, "seed {seed}: misaligned");
            flying.push((start.key, *start.payload, start.piece));
        }
        for device in 0..2 {
            let lens: Vec<_> = flying.iter().filter(|read| read.1 % 2 == device).map(|read| read.2.len()).collect();
            assert!(lens.len() <= reads_max, "seed {seed}: too many reads");
            assert!(lens.len() == 1 || lens.iter().sum::<usize>() <= bytes_max, "seed {seed}: too many bytes");
        }
        while let Some((id, result)) = policy.pop_finished() {
            assert!(flying.iter().all(|read| read.1 != id), "seed {seed}: frames came back while being read");
            let ledger = &mut ledgers[id];
            ledger.endings += 1;
            assert!(result.is_ok() || ledger.doomed, "seed {seed}: {result:?} without a cause");
            ledger.filled.sort_by_key(|range| range.start);
            for extent in ledger.extents.iter().filter(|_| result.is_ok()) {
                let reach = |end: u64, range: &Range<u64>| if range.start <= end { end.max(range.end) } else { end };
                assert!(ledger.filled.iter().fold(extent.start, reach) >= extent.end, "seed {seed}: a hole");
            }
        }
        assert!(!flying.is_empty() || policy.queued_requests() == 0, "seed {seed}: stuck");
    }
    assert!(ledgers.iter().all(|ledger| ledger.endings == 1), "seed {seed}: a request did not end exactly once");
    assert_eq!(policy.in_flight_bytes(), 0, "seed {seed}");
}

#[test]
fn every_request_ends_once_within_the_budgets_whatever_the_device_does() {
    (0..300).for_each(run_faulty_device);
}

#[test]
fn a_read_that_never_progresses_fails() {
    for (result, error) in [(Err(libc::EAGAIN), ReadError::Os(libc::EAGAIN)), (Ok(7), ReadError::EndOfFile(7))] {
        let mut policy = Policy::new(Budgets { reads_max: 1, bytes_max: None });
        policy.submit(Duration::ZERO, terms(0, 0, 0), std::slice::from_ref(&(0..4096)), ());
        while let Some(key) = policy.next(Duration::ZERO).map(|start| start.key) {
            policy.complete(Duration::ZERO, key, result);
        }
        assert_eq!(policy.pop_finished(), Some(((), Err(error))));
    }
}

/// Drives striped by the mebibyte. Each moves one read at a time, after a delay that overlaps freely.
#[derive(Clone, Copy, Debug)]
struct Array {
    drives: usize,
    bytes_per_second: f64,
    delay: Duration,
}

/// An array under a policy that always has reads waiting.
struct Saturated {
    policy: Policy<()>,
    now: Duration,
    free_at: Vec<Duration>,
    finishing: BinaryHeap<Reverse<(Duration, usize)>>,
    submitted: u64,
    rng: StdRng,
}

impl Saturated {
    fn new(bytes_max: Option<usize>) -> Self {
        Self {
            policy: Policy::new(Budgets { reads_max: 511, bytes_max }),
            now: Duration::ZERO,
            free_at: vec![Duration::ZERO; 32],
            finishing: BinaryHeap::new(),
            submitted: 0,
            rng: StdRng::seed_from_u64(1),
        }
    }

    /// Returns the share of the bandwidth reached over `reads` reads, and the mean bytes in flight.
    fn run(&mut self, array: Array, reads: u32) -> (f64, f64) {
        let (began, mut byte_seconds) = (self.now, 0.0);
        let transfer = Duration::from_secs_f64(MIB as f64 * array.drives as f64 / array.bytes_per_second);
        for _ in 0..reads {
            while self.policy.queued_requests() < self.policy.in_flight_reads() + 200 {
                let extent = self.submitted * MIB..(self.submitted + 1) * MIB;
                self.policy.submit(self.now, terms(self.submitted, 0, 0), &[extent], ());
                self.submitted += 1;
            }
            while let Some(start) = self.policy.next(self.now) {
                let drive = &mut self.free_at[(start.piece.bytes.start / MIB) as usize % array.drives];
                *drive = (*drive).max(self.now + array.delay.mul_f64(self.rng.random_range(0.8..1.2))) + transfer;
                self.finishing.push(Reverse((*drive, start.key)));
            }
            let Reverse((at, key)) = self.finishing.pop().unwrap();
            byte_seconds += self.policy.in_flight_bytes() as f64 * (at - self.now).as_secs_f64();
            self.now = at;
            self.policy.complete(at, key, Ok(MIB as usize));
            self.policy.pop_finished();
        }
        let seconds = (self.now - began).as_secs_f64();
        (f64::from(reads) * MIB as f64 / seconds / array.bytes_per_second, byte_seconds / seconds)
    }

    /// Lets the tuner settle on `array`, and holds it to the least fixed budget that saturates it.
    #[track_caller]
    fn check(&mut self, array: Array) {
        let saturates = |&mib: &usize| Self::new(Some(mib << 20)).run(array, 4000).0 >= 0.97;
        let needed = (1..).map(|step| step.max(step * step / 8)).find(saturates).unwrap() << 20;
        self.run(array, 25_000);
        let (share, in_flight) = self.run(array, 25_000);
        let depth = in_flight / needed as f64;
        println!("{array:?}: {:.1}% of the bandwidth with {depth:.2} times the queue needed", share * 100.0);
        assert!(share >= 0.95 && depth <= 2.0);
    }
}

const NETWORK_DISK: Array = Array { drives: 1, bytes_per_second: 200e6, delay: Duration::from_millis(2) };
const FAR_DISK: Array = Array { drives: 1, bytes_per_second: 1e9, delay: Duration::from_millis(20) };
const NVME: Array = Array { drives: 1, bytes_per_second: 7e9, delay: Duration::from_micros(400) };
const WIDE_ARRAY: Array = Array { drives: 32, bytes_per_second: 21e9, delay: Duration::from_micros(300) };

#[test]
fn the_tuner_saturates_each_device_with_a_short_queue() {
    for array in [NETWORK_DISK, FAR_DISK, NVME, WIDE_ARRAY] {
        Saturated::new(None).check(array);
    }
}

#[test]
fn the_tuner_follows_a_device_that_drifts() {
    let mut device = Saturated::new(None);
    for bytes_per_second in [1e9, 3e9, 0.3e9] {
        device.check(Array { bytes_per_second, ..FAR_DISK });
    }
}

#[test]
fn a_stalled_device_does_not_hold_up_another() {
    let mut policy = Policy::new(Budgets { reads_max: 2, bytes_max: None });
    for device in 0..2 {
        policy.submit(Duration::ZERO, terms(device, device, 0), std::slice::from_ref(&(0..100 * MIB)), device);
    }
    let started: Vec<_> = std::iter::from_fn(|| policy.next(Duration::ZERO).map(|start| *start.payload)).collect();
    assert_eq!(started, [0, 1, 0, 1]);
}
