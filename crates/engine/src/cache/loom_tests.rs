//! Hits, misses, packing and eviction of one key, in every order.

use loom::future::block_on;
use loom::sync::atomic::AtomicUsize;

use super::*;
use crate::chunk::{Identity, Part};

const KEY: Key = Key::plain(Identity::ZERO, Part::Metadata);
const PRESSURE: Pressure = Pressure { budget_bytes: 1, unused_bytes: 0, loading_bytes: 0, spare_only: false };

fn fetch(cache: &Cache, loads: &AtomicUsize) -> Arc<u32> {
    loop {
        match cache.lookup(KEY, 1, &Priority::new(true)) {
            Lookup::Hit(value) => return value,
            Lookup::Join(_, joined) => {
                if let Some(value) = block_on(joined.value()) {
                    return value;
                }
            }
            Lookup::Miss(claim) => {
                loads.fetch_add(1, Relaxed);
                let value = Arc::new(7);
                claim.publish(value.clone(), 1, 1, CacheHint::Unknown, PRESSURE);
                return value;
            }
        }
    }
}

fn model(test: impl Fn(Arc<(Cache, AtomicUsize)>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || test(Arc::new((Cache::default(), AtomicUsize::new(0)))));
}

/// The entry is idle, so it can be evicted before a hit, and also between a hit and its own removal from the map.
#[test]
fn loom_hits_against_eviction() {
    let outcomes = Arc::new(std::sync::Mutex::new(std::collections::BTreeSet::new()));
    let seen = Arc::clone(&outcomes);
    model(move |shared| {
        drop(fetch(&shared.0, &shared.1));
        let (reader, evictor) = (Arc::clone(&shared), Arc::clone(&shared));
        let reader = loom::thread::spawn(move || fetch(&reader.0, &reader.1));
        let evictor = loom::thread::spawn(move || evictor.0.evict(PRESSURE));
        let values = [fetch(&shared.0, &shared.1), reader.join().unwrap()];
        let (was_evicted, reloads) = (evictor.join().unwrap().is_some(), shared.1.load(Relaxed) - 1);
        assert!(values.iter().all(|value| **value == 7));
        assert!(reloads <= usize::from(was_evicted), "a miss was not shared");
        assert_eq!(shared.0.bytes(), usize::from(shared.0.peek(&KEY)), "the map and the policy disagree");
        seen.lock().unwrap().insert((was_evicted, reloads));
    });
    // Evicted with no reload is the race itself: both hits came after the entry had been chosen.
    assert_eq!(Vec::from_iter(outcomes.lock().unwrap().clone()), [(false, 0), (true, 0), (true, 1)]);
}

#[test]
fn loom_a_miss_is_shared_and_not_evicted_while_in_use() {
    model(|shared| {
        let (reader, evictor) = (Arc::clone(&shared), Arc::clone(&shared));
        let reader = loom::thread::spawn(move || fetch(&reader.0, &reader.1));
        let evictor = loom::thread::spawn(move || evictor.0.evict(PRESSURE));
        let mine = fetch(&shared.0, &shared.1);
        let theirs = reader.join().unwrap();
        assert_eq!(evictor.join().unwrap(), None, "a value in use was evicted");
        assert!(Arc::ptr_eq(&mine, &theirs) && shared.1.load(Relaxed) == 1, "the miss was not shared");
        drop((mine, theirs));
        assert_eq!((shared.0.evict(PRESSURE), shared.0.peek(&KEY)), (Some(1), false));
    });
}

#[test]
fn loom_a_claim_that_is_given_up_wakes_its_waiters() {
    model(|shared| {
        let claim = shared.0.lookup::<u32>(KEY, 1, &Priority::new(true));
        let theirs = Arc::clone(&shared);
        let reader = loom::thread::spawn(move || fetch(&theirs.0, &theirs.1));
        drop(claim);
        assert_eq!(*reader.join().unwrap(), 7);
    });
}

/// The cache has the value 7, plain and protected, under a key that may be packed.
fn packable(cache: &Cache) -> Key {
    let key = Key { may_pack: true, ..KEY };
    let Lookup::Miss(claim) = cache.lookup::<u32>(key, 1, &Priority::new(true)) else { unreachable!() };
    claim.publish(Arc::new(7_u32), PLAIN_BYTES, 1, CacheHint::Needed, PRESSURE);
    key
}

const PLAIN_BYTES: usize = 4;
const PACKED: u32 = 8;

/// Tells whether it found something to pack.
fn pack(cache: &Cache) -> bool {
    let Some((claim, plain, recency)) = cache.claim_packable(1) else { return false };
    drop(plain);
    claim.put_back(Arc::new(PACKED), 1, recency);
    true
}

#[test]
fn loom_a_hit_against_packing_gets_one_form_or_the_other_and_never_reads() {
    let outcomes = Arc::new(std::sync::Mutex::new(std::collections::BTreeSet::new()));
    let seen = Arc::clone(&outcomes);
    model(move |shared| {
        let (key, theirs) = (packable(&shared.0), Arc::clone(&shared));
        let packer = loom::thread::spawn(move || pack(&theirs.0));
        let value = match shared.0.lookup::<u32>(key, 2, &Priority::new(true)) {
            Lookup::Hit(value) => value,
            Lookup::Join(_, joined) => block_on(joined.value()).expect("the packer gave up its claim"),
            Lookup::Miss(_) => panic!("a chunk was missing while it was packed"),
        };
        let was_packed = packer.join().unwrap();
        assert_eq!(shared.0.bytes(), if was_packed { 1 } else { PLAIN_BYTES });
        seen.lock().unwrap().insert((*value, was_packed));
    });
    // The plain value of a chunk that was packed is the race itself: the hit came after the chunk had been chosen.
    assert_eq!(Vec::from_iter(outcomes.lock().unwrap().clone()), [(7, false), (7, true), (PACKED, true)]);
}

#[test]
fn loom_packing_against_eviction_leaves_the_books_right() {
    let outcomes = Arc::new(std::sync::Mutex::new(std::collections::BTreeSet::new()));
    let seen = Arc::clone(&outcomes);
    model(move |shared| {
        let (key, theirs) = (packable(&shared.0), Arc::clone(&shared));
        let packer = loom::thread::spawn(move || pack(&theirs.0));
        let evicted_bytes = shared.0.evict(PRESSURE);
        let was_packed = packer.join().unwrap();
        assert_eq!(shared.0.peek(&key), evicted_bytes.is_none());
        assert_eq!(shared.0.bytes(), usize::from(evicted_bytes.is_none()), "the map and the policy disagree");
        seen.lock().unwrap().insert((evicted_bytes, was_packed));
    });
    let expected = [(None, true), (Some(1), true), (Some(PLAIN_BYTES), false)];
    assert_eq!(Vec::from_iter(outcomes.lock().unwrap().clone()), expected);
}
