//! The cache packs chunks before it drops any.

use ringscan::{Engine, MemoryGrowth, ScanOptions};

use crate::support::*;

fn service(mib: usize, packing: bool) -> Engine {
    builder(mib).with_memory_growth(MemoryGrowth::OnDemand).with_packing(packing).build().unwrap()
}

#[test]
fn twice_the_budget_stays_cached_unless_packing_is_off() {
    let folder = Folder::new();
    let (path, options) = (folder.numbers("n.arrow", 32), ScanOptions::new());
    let engine = service(32, true);
    drain(&engine, &path, &options);
    assert!(drain(&engine, &path, &options) < 2 * MIB as u64);
    let stats = engine.stats();
    assert!(stats.resident_bytes <= 34 * MIB && stats.packed_cache_bytes <= stats.cache_bytes, "{stats}");
    assert!(stats.packed_cache_arrow_bytes > 32 * MIB && stats.packed_cache_bytes < 16 * MIB, "{stats}");
    assert!(stats.usage.packed_bytes > 0 && stats.usage.unpacked_bytes > 4 * stats.usage.packed_bytes, "{stats}");

    for (engine, options) in [(service(32, false), options.clone()), (service(32, true), options.with_packing(false))] {
        drain(&engine, &path, &options);
        assert!(drain(&engine, &path, &options) > 30 * MIB as u64);
        assert_eq!((engine.stats().packed_cache_bytes, engine.stats().usage.packed_bytes), (0, 0));
    }
}

#[test]
fn what_fits_is_not_packed_until_the_budget_shrinks() {
    let (folder, engine, options) = (Folder::new(), service(64, true), ScanOptions::new());
    let path = folder.numbers("n.arrow", 12);
    drain(&engine, &path, &options);
    assert_eq!(engine.stats().packed_cache_bytes, 0);
    engine.resize(16 * MIB).unwrap();
    assert!(engine.stats().packed_cache_bytes > 0);

    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    snapshot.evict(&options).unwrap();
    assert_eq!((engine.stats().packed_cache_bytes, engine.stats().packed_cache_arrow_bytes), (0, 0));
}

#[test]
fn batches_that_callers_hold_outlast_the_packing_of_their_chunks() {
    let (folder, engine) = (Folder::new(), service(16, true));
    let path = folder.numbers("n.arrow", 16);
    let plain = scan(&engine, &path, &ScanOptions::new().with_rows(..100_000)).unwrap();
    drain(&engine, &path, &ScanOptions::new());
    let unpacked = scan(&engine, &path, &ScanOptions::new()).unwrap();
    assert!(engine.stats().usage.packed_bytes > 0);
    drop(engine);
    check_covers(plain.iter().map(ids).collect(), 0..100_000);
    check_covers(unpacked.iter().map(ids).collect(), 0..rows_in(16));
}

#[test]
fn chunks_that_do_not_pack_are_evicted_as_they_are() {
    let (folder, engine, rows) = (Folder::new(), service(8, true), batch([("noise", noise(rows_in(16)))]));
    let path = folder.write("noise.arrow", std::slice::from_ref(&rows));
    for _ in 0..2 {
        let batches = scan(&engine, &path, &ScanOptions::new()).unwrap();
        assert!(arrow::compute::concat_batches(rows.schema_ref(), &batches).unwrap() == rows);
    }
    let stats = engine.stats();
    assert!(stats.packed_cache_bytes == 0 && stats.resident_bytes <= 9 * MIB, "{stats}");
}

#[test]
fn warming_goes_on_for_as_long_as_packing_makes_room() {
    let (folder, engine, options) = (Folder::new(), engine(32), ScanOptions::new());
    let path = folder.numbers("n.arrow", 32);
    engine.table(&path).snapshot().wait().unwrap().warm(&options).wait().unwrap();
    assert!(drain(&engine, &path, &options) < 2 * MIB as u64);
}
