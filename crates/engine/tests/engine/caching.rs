//! What the cache keeps, counted in bytes read and never in time.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, BooleanArray, DictionaryArray, Int8Array, Int32Array, RecordBatch};
use rand::prelude::*;
use ringscan::{Engine, ErrorKind, MemoryGrowth, ScanOptions};

use crate::random::{self, CODECS, Style};
use crate::support::*;

fn share(bytes: u64, mib: usize) -> f64 {
    bytes as f64 / (mib * MIB) as f64
}

#[test]
fn a_loop_over_twice_the_cache_is_served_two_fifths_from_it() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 128);
    for ordered in [true, false] {
        let engine =
            builder(128).with_memory_growth(MemoryGrowth::AtStart).with_in_flight_bytes_max(4 * MIB).build().unwrap();
        let passes: Vec<_> = (0..4)
            .map(|_| 1.0 - share(drain(&engine, &path, &ScanOptions::new().with_ordered(ordered)), 256))
            .collect();
        println!("ordered: {ordered}, from the cache: {passes:.2?}");
        assert!(passes[1..].iter().all(|&cached| cached >= 0.4));
    }
}

#[test]
fn a_hot_set_survives_a_long_scan_and_gives_way_to_a_new_one() {
    let (folder, engine, all) = (Folder::new(), engine(32), ScanOptions::new());
    let (hot, once, next) =
        (folder.numbers("hot.arrow", 8), folder.numbers("once.arrow", 160), folder.numbers("next.arrow", 8));
    for path in [&hot, &hot, &once] {
        drain(&engine, path, &all);
    }
    let reread = share(drain(&engine, &hot, &all), 16);
    let passes: Vec<_> = (0..3).map(|_| share(drain(&engine, &next, &all), 16)).collect();
    println!("read again of the hot set: {reread:.2}; of the new one: {passes:.2?}");
    assert!(reread <= 0.1 && passes[2] <= 0.1);
}

#[test]
fn scans_that_run_together_share_their_reads() {
    let (folder, engine) = (Folder::new(), engine(16));
    let snapshot = engine.table(folder.numbers("n.arrow", 32)).snapshot().wait().unwrap();
    let mut scans: Vec<_> = (0..8)
        .map(|_| (snapshot.scan(&ScanOptions::new().with_ordered(false)).unwrap().into_iter(), Vec::new()))
        .collect();
    // Each scan starts later than the one before, and then all go at one pace.
    for turn in 0..4500 {
        for (scan, seen) in scans.iter_mut().take(turn / 10 + 1) {
            seen.extend(scan.next().map(|batch| ids(&batch.unwrap())));
        }
    }
    scans.into_iter().for_each(|(_, seen)| check_covers(seen, 0..rows_in(32)));
    let read = share(engine.stats().usage.read_bytes, 64);
    println!("eight scans read {read:.2} times the data");
    assert!(read <= 1.25);
}

#[test]
fn a_full_pool_of_mixed_chunks_holds_mostly_useful_bytes() {
    let (folder, mut rng) = (Folder::new(), StdRng::seed_from_u64(3));
    let engine = builder(64).with_memory_growth(MemoryGrowth::AtStart).build().unwrap();
    let mixed = |rows: usize| {
        batch([
            ("flag", Arc::new(BooleanArray::from(vec![true; rows]))),
            ("byte", Arc::new(Int8Array::from(vec![1; rows]))),
            ("int", Arc::new(Int32Array::from(vec![1; rows]))),
            ("long", numbers(0..rows as i64).column(0).clone()),
            (
                "text",
                arrow::compute::cast(&Int32Array::from(vec![1_000_000; rows]), &arrow::datatypes::DataType::Utf8)
                    .unwrap(),
            ),
        ])
    };
    let path = folder.write("mixed.arrow", &Vec::from_iter((0..90).map(|_| mixed(rng.random_range(5000..120_000)))));
    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    for _ in 0..600 {
        let start = rng.random_range(0..snapshot.num_rows().unwrap());
        let options = ScanOptions::new()
            .with_columns([rng.random_range(0..5), rng.random_range(0..5)])
            .with_rows(start..start + 150_000);
        snapshot.scan(&options).unwrap().into_iter().for_each(|batch| drop(batch.unwrap()));
    }
    let stats = engine.stats();
    println!("{:.2} of the budget is cached chunks", share(stats.cache_bytes as u64, 64));
    assert!(share(stats.cache_bytes as u64, 64) >= 0.88 && stats.resident_bytes <= 66 * MIB);
}

#[test]
fn shrinking_gives_memory_back_and_growing_uses_it() {
    let (folder, engine) = (Folder::new(), engine(64));
    let path = folder.numbers("n.arrow", 16);
    drain(&engine, &path, &ScanOptions::new());
    assert!(engine.stats().resident_bytes > 32 * MIB);
    engine.resize(8 * MIB).unwrap();
    assert!(engine.stats().resident_bytes <= 8 * MIB);
    assert!(drain(&engine, &path, &ScanOptions::new()) > 0);
    engine.resize(64 * MIB).unwrap();
    drain(&engine, &path, &ScanOptions::new());
    assert_eq!(drain(&engine, &path, &ScanOptions::new()), 0);
}

#[test]
fn columns_can_be_warmed_evicted_and_scanned_past_the_cache() {
    let (folder, engine) = (Folder::new(), engine(64));
    let path = folder.numbers("n.arrow", 4);
    let (snapshot, id, backfill) = (
        engine.table(&path).snapshot().wait().unwrap(),
        ScanOptions::new().with_columns(["id"]),
        ScanOptions::new().with_caching(false),
    );
    let mib_read = |options| (drain(&engine, &path, options) as usize + MIB / 2) / MIB;
    assert_eq!([mib_read(&backfill), mib_read(&backfill)], [8, 8]);
    snapshot.warm(&ScanOptions::new()).wait().unwrap();
    assert_eq!(mib_read(&backfill), 0);
    snapshot.evict(&id).unwrap();
    assert_eq!([mib_read(&backfill), mib_read(&id), mib_read(&id)], [4, 4, 0]);
}

fn wide(columns: usize, rows: i64) -> RecordBatch {
    let column = |at: usize| (format!("c{at}"), numbers(at as i64..at as i64 + rows).column(0).clone());
    RecordBatch::try_from_iter((0..columns).map(column)).unwrap()
}

/// Scans a file that has one batch, checks its rows, and returns the bytes read.
fn bytes_read(engine: &Engine, path: &Path, options: &ScanOptions, written: &RecordBatch) -> u64 {
    let (mut batches, mut row) = (engine.scan(path, options).unwrap().into_iter(), 0);
    for batch in batches.by_ref().map(Result::unwrap) {
        assert!(batch.columns() == written.slice(row, batch.num_rows()).columns());
        row += batch.num_rows();
    }
    assert_eq!(row, written.num_rows());
    batches.usage().read_bytes
}

#[test]
fn a_second_scan_comes_from_the_cache_at_any_width() {
    let (folder, all) = (Folder::new(), ScanOptions::new());
    for (columns, rows, codec) in [(40, 1 << 16, CODECS[0]), (600, 1 << 12, CODECS[0]), (40, 1 << 16, CODECS[1])] {
        let (engine, written) = (engine(64), wide(columns, rows));
        let path =
            folder.put("wide.arrow", &random::write(std::slice::from_ref(&written), Style { stream: false, codec }));
        assert!(bytes_read(&engine, &path, &all, &written) > 0);
        assert_eq!(bytes_read(&engine, &path, &all, &written), 0, "{columns} columns, {codec:?}");
    }
}

#[test]
fn warming_a_wide_table_serves_scans_of_any_width() {
    let (folder, engine, written) = (Folder::new(), engine(64), wide(40, 1 << 16));
    let path = folder.write("wide.arrow", std::slice::from_ref(&written));
    engine.table(&path).snapshot().wait().unwrap().warm(&ScanOptions::new()).wait().unwrap();
    assert_eq!(bytes_read(&engine, &path, &ScanOptions::new(), &written), 0);
    assert_eq!(bytes_read(&engine, &path, &ScanOptions::new().with_columns([7]), &written.project(&[7]).unwrap()), 0);
}

#[test]
fn warming_ends_at_its_timeout() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let snapshot = gate.engine(16).table(folder.numbers("n.arrow", 1)).snapshot().wait().unwrap();
    let warmed = snapshot.warm(&ScanOptions::new().with_timeout(Duration::from_millis(20))).wait();
    assert_eq!(warmed.unwrap_err().kind(), ErrorKind::Deadline);
}

#[test]
fn prefetches_that_were_dropped_do_not_hold_back_later_ones() {
    let (folder, engine) = (Folder::new(), engine(32));
    let prefetch = |name: &str, mib| {
        let batches = engine.table(folder.numbers(name, mib)).snapshot().wait().unwrap().batches().wait().unwrap();
        let (before, hint) = (engine.stats().usage.read_bytes, engine.prefetch(&batches[0], ["id"]).unwrap());
        eventually(|| hint.is_finished());
        (engine.stats().usage.read_bytes - before) as usize / MIB
    };
    assert!(prefetch("abandoned.arrow", 24) >= 12);
    assert_eq!(prefetch("next.arrow", 6), 6);
}

#[test]
fn dictionaries_that_callers_hold_count_towards_their_share_and_leave_the_cache_alone() {
    let (folder, engine) = (Folder::new(), engine(32));
    let hot = folder.numbers("hot.arrow", 2);
    for at in 0..24 {
        let words = DictionaryArray::new(Int8Array::from(vec![0; 100]), strings([format!("{at:x}").repeat(MIB)]));
        folder.write(&format!("words/{at:02}.arrow"), &[batch([("word", Arc::new(words))])]);
    }
    let held = scan(&engine, folder.path().join("words"), &ScanOptions::new()).unwrap();
    assert!((6 * MIB..=8 * MIB).contains(&engine.stats().held_bytes), "{}", engine.stats().held_bytes);
    drain(&engine, &hot, &ScanOptions::new());
    drain(&engine, &hot, &ScanOptions::new());
    assert_eq!(drain(&engine, &hot, &ScanOptions::new()), 0);
    assert!(engine.stats().resident_bytes <= 34 * MIB, "{}", engine.stats());
    for (at, batch) in held.iter().enumerate() {
        assert!(
            batch.column(0).as_any_dictionary().values().as_string::<i32>().value(0) == format!("{at:x}").repeat(MIB)
        );
    }
}

#[test]
fn dictionaries_that_follow_plain_columns_make_the_pool_give_back_pages() {
    let (folder, engine) = (Folder::new(), engine(32));
    drain(&engine, &folder.numbers("plain.arrow", 16), &ScanOptions::new());
    for at in 0..48 {
        let words = DictionaryArray::new(Int8Array::from(vec![0; 100]), strings(["w".repeat(MIB)]));
        let path = folder.write(&format!("{at}.arrow"), &[batch([("word", Arc::new(words))])]);
        scan(&engine, path, &ScanOptions::new()).unwrap();
        // The budget, the eighth that partly free pages may add, and the dictionary that was pinned last.
        assert!(engine.stats().resident_bytes <= (32 + 4 + 1) * MIB, "file {at}: {}", engine.stats());
    }
}
