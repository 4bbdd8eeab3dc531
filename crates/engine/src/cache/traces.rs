//! Replays seeded traces against the policy, LRU, S3-FIFO and the optimum. `--nocapture` prints the table.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rand::prelude::*;

use super::policy::{Policy, Recency, Resident};
use crate::memory::Pressure;

const CAPACITY: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

/// Scans, each a range of chunks read in order.
type Trace = Vec<Range<u64>>;
/// Whether each access of a trace hit.
type Hits = Vec<bool>;

struct Chunk(u64, Recency);

impl Resident for Rc<Chunk> {
    fn fingerprint(&self) -> u64 {
        self.0
    }

    fn bytes(&self) -> usize {
        CHUNK_BYTES
    }

    fn recency(&self) -> &Recency {
        &self.1
    }

    fn is_pinned(&self) -> bool {
        false
    }

    fn is_awaiting_use(&self) -> bool {
        false
    }

    fn is_packable(&self) -> bool {
        false
    }
}

fn accesses(trace: &Trace) -> impl Iterator<Item = u64> {
    trace.iter().cloned().flatten()
}

fn ours(trace: &Trace) -> Hits {
    let pressure =
        Pressure { budget_bytes: CAPACITY * CHUNK_BYTES, unused_bytes: 0, loading_bytes: 0, spare_only: false };
    let (mut policy, mut cached, mut now, mut hits) =
        (Policy::<Rc<Chunk>>::default(), HashMap::<u64, Rc<Chunk>>::new(), 0, Vec::new());
    for (scan, keys) in (1..).zip(trace) {
        now += 1;
        keys.clone().filter_map(|key| cached.get(&key)).for_each(|chunk| chunk.1.refresh(now));
        for key in keys.clone() {
            hits.push(cached.get(&key).map(|chunk| chunk.1.touch(now, scan)).is_some());
            if !cached.contains_key(&key) {
                if cached.len() == CAPACITY {
                    cached.remove(&policy.evict(pressure, now).unwrap().0);
                }
                now += 1;
                let chunk = Rc::new(Chunk(key, Recency::new(now, scan)));
                cached.insert(key, chunk.clone());
                policy.admit(chunk, false, pressure);
            }
        }
    }
    hits
}

/// Evicts the chunk with the least rank, where each access gives its chunk a new one.
fn by_rank(trace: &Trace, ranks: impl Iterator<Item = i64>) -> Hits {
    let (mut rank_of, mut order) = (HashMap::new(), BTreeSet::new());
    let access = |(key, rank)| {
        let hit = rank_of.insert(key, rank).is_some_and(|old| order.remove(&(old, key)));
        order.insert((rank, key));
        if order.len() > CAPACITY {
            rank_of.remove(&order.pop_first().unwrap().1);
        }
        hit
    };
    accesses(trace).zip(ranks).map(access).collect()
}

fn lru(trace: &Trace) -> Hits {
    by_rank(trace, 0..)
}

fn optimum(trace: &Trace) -> Hits {
    let (keys, mut next_use): (Vec<_>, _) = (accesses(trace).collect(), HashMap::new());
    let ranks: Vec<_> =
        keys.iter().enumerate().rev().map(|(at, key)| -next_use.insert(key, at as i64).unwrap_or(i64::MAX)).collect();
    by_rank(trace, ranks.into_iter().rev())
}

fn s3_fifo(trace: &Trace) -> Hits {
    let (mut small, mut main, mut ghosts, mut ghost_order) =
        (VecDeque::new(), VecDeque::new(), HashSet::new(), VecDeque::new());
    let mut uses = BTreeMap::<u64, u8>::new();
    let access = |key| {
        if let Some(count) = uses.get_mut(&key) {
            *count = (*count + 1).min(3);
            return true;
        }
        while uses.len() == CAPACITY {
            let from_small = small.len() >= CAPACITY / 10;
            let oldest = if from_small { &mut small } else { &mut main }.pop_front().unwrap();
            match uses.remove(&oldest).unwrap() {
                0 if from_small => {
                    ghosts.insert(oldest);
                    ghost_order.push_back(oldest);
                    if ghost_order.len() > CAPACITY {
                        ghosts.remove(&ghost_order.pop_front().unwrap());
                    }
                }
                0 => {}
                count => {
                    uses.insert(oldest, if from_small { 0 } else { count - 1 });
                    main.push_back(oldest);
                }
            }
        }
        uses.insert(key, 0);
        if ghosts.remove(&key) { &mut main } else { &mut small }.push_back(key);
        false
    };
    accesses(trace).map(access).collect()
}

/// The hit rates of the last `measured` scans: ours, LRU's, S3-FIFO's and the optimum's.
fn replay(name: &str, trace: &Trace, measured: usize) -> [f64; 4] {
    let count = accesses(&trace[trace.len() - measured..].to_vec()).count();
    let rates = [ours, lru, s3_fifo, optimum]
        .map(|policy| policy(trace).iter().rev().take(count).filter(|&&hit| hit).count() as f64 / count as f64);
    println!("{name:32} ours {:.2}  LRU {:.2}  S3-FIFO {:.2}  optimum {:.2}", rates[0], rates[1], rates[2], rates[3]);
    rates
}

#[test]
fn a_loop_of_twice_the_cache_keeps_hitting() {
    let [ours, lru, ..] = replay("loop of twice the cache", &vec![0..2000; 10], 9);
    assert!(ours >= 0.4 && lru == 0.0);
}

#[test]
fn a_hot_set_survives_a_long_scan() {
    let trace = [vec![0..500; 2], vec![10_000..20_000, 0..500]].concat();
    assert!(replay("hot set after a one-off scan", &trace, 1)[0] >= 0.9);
}

#[test]
fn a_new_hot_set_takes_over_by_its_third_pass() {
    let trace = [vec![0..900; 5], vec![5000..5800; 3]].concat();
    assert!(replay("third pass of a new hot set", &trace, 1)[0] >= 0.9);
}

#[test]
fn skewed_time_ranges_hit_at_least_as_often_as_with_the_others() {
    let mut rng = StdRng::seed_from_u64(7);
    let mut range = |_| {
        let len = if rng.random_bool(0.8) { rng.random_range(10..100) } else { rng.random_range(500..2000) };
        let end = 2000 - (rng.random::<f64>().powi(3) * (2000 - len) as f64) as u64;
        end - len..end
    };
    let [ours, lru, s3_fifo, _] = replay("skewed time ranges", &(0..400).map(&mut range).collect(), 300);
    assert!(ours >= lru && ours >= s3_fifo - 0.03);
}
