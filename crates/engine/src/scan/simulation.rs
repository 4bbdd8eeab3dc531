//! Drives the real queue, slots, order and read-ahead with a fake loader: with seeded schedules, and under loom.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use ringscan_buffer_pool::sync::Mutex;

use super::order::Order;
use super::queue::{Loader, Queue};
use super::read_ahead::ReadAhead;
use super::slots::{Finished, SlotId, Work};

const DEVICE_BYTES: u64 = 16;

/// A morsel of one byte a row.
#[derive(Debug, Clone)]
struct Rows {
    rows: Range<u64>,
    lane: Option<usize>,
}

impl Work for Rows {
    fn read_ahead_bytes(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    fn lane(&self) -> Option<usize> {
        self.lane
    }
}

/// The cache and the running loads, each by the first row of its morsel.
#[derive(Default)]
struct World {
    cached: BTreeSet<u64>,
    loads: BTreeMap<u64, Job>,
}

#[derive(Clone)]
struct Job {
    slot: SlotId,
    morsel: Rows,
    is_wanted: bool,
}

struct FakeLoader {
    world: Arc<Mutex<World>>,
    share_bytes: u64,
}

struct FakeLoad {
    world: Arc<Mutex<World>>,
    first_row: u64,
}

impl Drop for FakeLoad {
    fn drop(&mut self) {
        self.world.lock().loads.remove(&self.first_row);
    }
}

impl Loader for FakeLoader {
    type Morsel = Rows;
    type Load = FakeLoad;
    /// Whether the result is safe from being reclaimed.
    type Loaded = bool;
    type Output = Range<u64>;

    fn is_cached(&self, morsel: &Rows) -> bool {
        self.world.lock().cached.contains(&morsel.rows.start)
    }

    fn start(&self, _: Weak<Queue<Self>>, slot: SlotId, morsel: &Rows, is_wanted: bool) -> FakeLoad {
        let mut world = self.world.lock();
        let is_lane_busy = morsel.lane.is_some() && world.loads.values().any(|job| job.morsel.lane == morsel.lane);
        assert!(!is_lane_busy, "two loads of one lane run at once");
        assert!(is_wanted || morsel.read_ahead_bytes() <= self.share_bytes, "read-ahead is larger than the share");
        let earlier = world.loads.insert(morsel.rows.start, Job { slot, morsel: morsel.clone(), is_wanted });
        assert!(earlier.is_none(), "a morsel is loaded twice at once");
        FakeLoad { world: Arc::clone(&self.world), first_row: morsel.rows.start }
    }

    fn want(&self, load: &FakeLoad) {
        self.world.lock().loads.get_mut(&load.first_row).unwrap().is_wanted = true;
    }

    fn collect(&self, morsel: Rows, loaded: Option<bool>) -> Option<Range<u64>> {
        (loaded == Some(true) || self.is_cached(&morsel)).then_some(morsel.rows)
    }

    fn share_bytes(&self) -> u64 {
        self.share_bytes
    }

    fn device_bytes(&self) -> u64 {
        DEVICE_BYTES
    }
}

fn queue(is_ordered: bool, consumers: usize, share_bytes: u64) -> Arc<Queue<FakeLoader>> {
    let queue = Queue::new(FakeLoader { world: Arc::default(), share_bytes }, is_ordered);
    queue.set_consumers(consumers);
    queue
}

#[cfg(not(feature = "loom"))]
mod seeded {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::{Context, Poll, Wake, Waker};

    use rand::prelude::*;

    use super::*;

    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    struct Consumer {
        is_awake: Arc<Flag>,
        /// It has seen the end, has left, or will never poll again.
        is_gone: bool,
        seen: Vec<Range<u64>>,
    }

    struct Simulation {
        rng: StdRng,
        queue: Arc<Queue<FakeLoader>>,
        consumers: Vec<Consumer>,
        skipped: Vec<Range<u64>>,
        /// Memory is so short that only wanted loads are ever admitted.
        is_starved: bool,
    }

    /// Morsels of random sizes, some of them in lanes.
    fn random_morsels(rng: &mut StdRng) -> Vec<Rows> {
        let (mut morsels, mut first_row) = (Vec::new(), 0);
        for batch in 0..rng.random_range(0..12) {
            let lane = rng.random_bool(0.3).then_some(batch);
            for _ in 0..rng.random_range(1..12) {
                let rows = first_row..first_row + rng.random_range(1..10);
                first_row = rows.end;
                morsels.push(Rows { rows, lane });
            }
        }
        morsels
    }

    impl Simulation {
        fn poll(&mut self, at: usize) {
            let consumer = &mut self.consumers[at];
            consumer.is_awake.0.store(false, Relaxed);
            match self.queue.poll_next(at, &Context::from_waker(&Waker::from(Arc::clone(&consumer.is_awake)))) {
                Poll::Ready(Some(rows)) => {
                    consumer.seen.push(rows.unwrap());
                    consumer.is_awake.0.store(true, Relaxed);
                }
                Poll::Ready(None) => consumer.is_gone = true,
                Poll::Pending => {}
            }
        }

        fn finish(&mut self, Job { slot, morsel, is_wanted }: Job) {
            let Range { start, end } = morsel.rows;
            let finished = match self.rng.random_range(0..10) {
                0 => {
                    self.skipped.push(start..end);
                    Finished::Skipped
                }
                1 if end - start > 1 => {
                    Finished::Split([start..start + 1, start + 1..end].map(|rows| Rows { rows, ..morsel }).into())
                }
                _ => {
                    let is_safe = is_wanted || morsel.lane.is_some();
                    if !is_safe {
                        self.queue.loader.world.lock().cached.insert(start);
                    }
                    Finished::Loaded(morsel, is_safe)
                }
            };
            self.queue.finish_load(slot, finished);
        }

        /// Does one thing that could happen next. Returns false once every consumer has gone.
        fn step(&mut self) -> bool {
            let present: Vec<_> = (0..self.consumers.len()).filter(|&at| !self.consumers[at].is_gone).collect();
            let awake: Vec<_> =
                present.iter().copied().filter(|&at| self.consumers[at].is_awake.0.load(Relaxed)).collect();
            let jobs: Vec<_> = self.queue.loader.world.lock().loads.values().cloned().collect();
            let has_wanted_load = jobs.iter().any(|job| job.is_wanted);
            assert!(
                present.is_empty() || !awake.is_empty() || has_wanted_load,
                "consumers sleep, and nothing is sure to wake them"
            );
            let ahead = jobs.iter().filter(|job| !job.is_wanted).map(|job| job.morsel.read_ahead_bytes());
            assert!(ahead.sum::<u64>() <= 2 * self.queue.loader.share_bytes + 20, "read-ahead has passed its share");

            let may_end = jobs.into_iter().filter(|job| job.is_wanted || !self.is_starved);
            match self.rng.random_range(0..100) {
                0..45 if let Some(&at) = awake.choose(&mut self.rng) => self.poll(at),
                45..85 if let Some(job) = may_end.choose(&mut self.rng) => self.finish(job),
                85..95 => {
                    let mut world = self.queue.loader.world.lock();
                    let victim = world.cached.iter().copied().choose(&mut self.rng);
                    world.cached.retain(|&first_row| Some(first_row) != victim);
                }
                // Any consumer but the first may be dropped, or just never be polled again.
                95 if let Some(&at) = present.iter().filter(|&&at| at > 0).choose(&mut self.rng) => {
                    self.consumers[at].is_gone = true;
                    if self.rng.random() {
                        self.queue.leave(at);
                    }
                }
                _ => {}
            }
            !present.is_empty()
        }
    }

    fn simulate(seed: u64) {
        let mut rng = StdRng::seed_from_u64(seed);
        let (is_ordered, consumers, morsels) = (rng.random(), rng.random_range(1..6), random_morsels(&mut rng));
        let row_count = morsels.last().map_or(0, |last| last.rows.end);
        let (queue, cached_share) = (queue(is_ordered, consumers, rng.random_range(0..60)), rng.random());
        let cached = morsels.iter().filter(|morsel| morsel.lane.is_none() && rng.random_bool(cached_share));
        queue.loader.world.lock().cached = cached.map(|morsel| morsel.rows.start).collect();
        let order = if is_ordered {
            Order::in_file_order(morsels)
        } else {
            Order::unordered(morsels, |morsel| queue.loader.is_cached(morsel), rng.random_range(1..4), None)
        };
        let consumer = |_| Consumer { is_awake: Arc::new(Flag(true.into())), is_gone: false, seen: Vec::new() };
        let (is_starved, window_bytes) = (rng.random_bool(0.3), rng.random_range(0..30));
        let mut simulation = Simulation {
            rng,
            queue,
            consumers: (0..consumers).map(consumer).collect(),
            skipped: Vec::new(),
            is_starved,
        };
        for at in 0..simulation.rng.random_range(0..=consumers) {
            simulation.poll(at);
        }
        simulation.queue.run(order, ReadAhead::starting_at(window_bytes));
        let mut steps = 0;
        while simulation.step() {
            steps += 1;
            assert!(steps < 100_000, "the scan goes round in circles");
        }

        let mut all = simulation.skipped;
        for consumer in simulation.consumers {
            assert!(
                !is_ordered || consumer.seen.is_sorted_by_key(|rows| rows.start),
                "a consumer's rows are out of order"
            );
            all.extend(consumer.seen);
        }
        all.sort_unstable_by_key(|rows| rows.start);
        assert!(all.into_iter().flatten().eq(0..row_count), "a row is missing or repeated");
        assert!(simulation.queue.loader.world.lock().loads.is_empty(), "a load outlives the scan");
    }

    #[test]
    fn every_row_comes_once_and_no_consumer_sleeps_for_ever() {
        for seed in 0..3000 {
            assert!(std::panic::catch_unwind(|| simulate(seed)).is_ok(), "seed {seed}");
        }
    }

    #[test]
    fn ruling_morsels_out_cancels_their_loads_and_wakes_whoever_waited_for_them() {
        let (queue, is_awake) = (queue(true, 1, 100), Arc::new(Flag(false.into())));
        let morsels = (0..10).map(|row| Rows { rows: row..row + 1, lane: None }).collect();
        queue.loader.world.lock().cached.insert(2);
        queue.run(Order::in_file_order(morsels), ReadAhead::starting_at(3));
        let waker = Waker::from(Arc::clone(&is_awake));
        assert!(queue.poll_next(0, &Context::from_waker(&waker)).is_pending());
        let loading = || Vec::from_iter(queue.loader.world.lock().loads.keys().copied());
        assert_eq!(loading(), [0, 1, 3, 4]);
        assert_eq!(queue.retain(|morsel| [2, 4, 9].contains(&morsel.rows.start)), 7);
        assert_eq!((loading(), is_awake.0.load(Relaxed)), (vec![4, 9], true));
    }
}

#[cfg(feature = "loom")]
mod loom_tests {
    use std::future::poll_fn;
    use std::task::{Context, Waker};

    use loom::future::block_on;
    use loom::thread;

    use super::*;
    use crate::{Error, ErrorKind};

    type TestQueue = Arc<Queue<FakeLoader>>;

    /// A consumer that is never woken shows as a deadlock.
    fn model(test: impl Fn(bool) + Copy + Send + Sync + 'static) {
        for is_ordered in [true, false] {
            let mut builder = loom::model::Builder::new();
            builder.preemption_bound = Some(3);
            builder.check(move || test(is_ordered));
        }
    }

    /// Starts a scan of morsels of one row each, with all of them read ahead.
    fn run(queue: &TestQueue, morsels: u64) {
        let morsels = (0..morsels).map(|row| Rows { rows: row..row + 1, lane: None }).collect();
        queue.run(Order::in_file_order(morsels), ReadAhead::starting_at(8));
    }

    /// Ends the loads that are running now, the last first.
    fn finish_loads(queue: &TestQueue) {
        let jobs: Vec<_> = queue.loader.world.lock().loads.values().rev().cloned().collect();
        for job in jobs {
            queue.finish_load(job.slot, Finished::Loaded(job.morsel, true));
        }
    }

    fn consume(queue: &TestQueue, consumer: usize) -> Result<Vec<u64>, Error> {
        let mut seen = Vec::new();
        while let Some(rows) = block_on(poll_fn(|context| queue.poll_next(consumer, context))) {
            seen.extend(rows?);
        }
        Ok(seen)
    }

    fn spawn_consumer(queue: &TestQueue, consumer: usize) -> thread::JoinHandle<Result<Vec<u64>, Error>> {
        let queue = Arc::clone(queue);
        thread::spawn(move || consume(&queue, consumer))
    }

    #[test]
    fn loom_two_consumers_against_the_ends_of_loads() {
        model(|is_ordered| {
            let queue = queue(is_ordered, 2, 8);
            run(&queue, 2);
            let consumers = [spawn_consumer(&queue, 0), spawn_consumer(&queue, 1)];
            finish_loads(&queue);
            let mut seen = consumers.map(|consumer| consumer.join().unwrap().unwrap()).concat();
            seen.sort_unstable();
            assert_eq!(seen, [0, 1]);
        });
    }

    #[test]
    fn loom_a_consumer_that_is_woken_and_never_comes_leaves_no_other_asleep() {
        model(|is_ordered| {
            let queue = queue(is_ordered, 2, 8);
            run(&queue, 1);
            assert!(queue.poll_next(0, &Context::from_waker(Waker::noop())).is_pending());
            let second = spawn_consumer(&queue, 1);
            finish_loads(&queue);
            assert_eq!(second.join().unwrap().unwrap(), [0]);
        });
    }

    #[test]
    fn loom_consumers_of_cached_morsels_wake_each_other_while_the_plan_arrives() {
        model(|is_ordered| {
            let queue = queue(is_ordered, 2, 8);
            queue.loader.world.lock().cached.extend([0, 1]);
            let other = spawn_consumer(&queue, 1);
            run(&queue, 2);
            let mut seen = [consume(&queue, 0).unwrap(), other.join().unwrap().unwrap()].concat();
            seen.sort_unstable();
            assert_eq!(seen, [0, 1]);
        });
    }

    #[test]
    fn loom_a_cancellation_reaches_a_consumer_that_is_going_to_sleep() {
        model(|is_ordered| {
            let queue = queue(is_ordered, 1, 8);
            run(&queue, 1);
            let consumer = spawn_consumer(&queue, 0);
            queue.fail(Error::new(ErrorKind::Cancelled, "cancelled"));
            assert_eq!(consumer.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
            assert!(queue.loader.world.lock().loads.is_empty());
        });
    }
}
