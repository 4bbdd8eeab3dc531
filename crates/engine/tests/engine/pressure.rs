//! Nothing waits for memory that a consumer must free.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use futures::{StreamExt, TryStreamExt};
use ringscan::ScanOptions;

use crate::random::{self, CODECS, Style};
use crate::support::*;

#[test]
fn collecting_ten_times_the_pool_finishes_on_copies() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 40);
    on_each_backend(&builder(8), |engine| {
        let batches = scan(&engine, &path, &ScanOptions::new()).unwrap();
        check_covers(batches.iter().map(ids).collect(), 0..rows_in(40));
        let stats = engine.stats();
        assert!(
            stats.held_bytes <= 2 * MIB
                && stats.resident_bytes <= 9 * MIB
                && stats.usage.copied_bytes >= 78 * MIB as u64,
            "{stats}"
        );
        drop(batches);
        assert_eq!(engine.stats().held_bytes, 0);
    });
}

#[test]
fn copies_of_every_layout_hold_nothing_of_the_pool() {
    let (folder, engine) = (Folder::new(), engine(8));
    let (hog, flood) = (folder.numbers("hog.arrow", 3), folder.numbers("flood.arrow", 6));
    // Holding these uses up the callers' share, which then halves, so that all that follows is copied.
    let hog = scan(&engine, &hog, &ScanOptions::new()).unwrap();
    engine.resize(4 * MIB).unwrap();
    let held_bytes = engine.stats().held_bytes;
    let mut copies = Vec::new();
    for seed in 0..60 {
        let (written, bytes) = random::file(seed, 3000);
        copies
            .push((written, scan(&engine, folder.put(&format!("{seed}.arrow"), &bytes), &ScanOptions::new()).unwrap()));
        assert_eq!(engine.stats().held_bytes, held_bytes, "seed {seed}");
    }
    assert!(engine.stats().usage.copied_bytes > 5 * MIB as u64);
    drop(hog);
    // Every frame is now written over and then given back, which no frame that a copy pointed into could be.
    drain(&engine, &flood, &ScanOptions::new());
    for name in (0..60).map(|seed| format!("{seed}.arrow")).chain(["hog.arrow".into(), "flood.arrow".into()]) {
        engine.table(folder.path().join(name)).snapshot().wait().unwrap().evict(&ScanOptions::new()).unwrap();
    }
    eventually(|| engine.stats().frame_bytes == 0);
    for (seed, (written, batches)) in copies.iter().enumerate() {
        (0..written[0].num_columns()).for_each(|at| assert!(column(batches, at) == column(written, at), "seed {seed}"));
    }
    engine.resize(8 * MIB).unwrap();
    let views =
        StringViewArray::from_iter_values((0..400_000).map(|row| format!("long enough to be out of line {row}")));
    let batches =
        scan(&engine, folder.write("views.arrow", &[batch([("v", Arc::new(views.clone()))])]), &ScanOptions::new())
            .unwrap();
    assert!(batches.iter().flat_map(|batch| batch.column(0).as_string_view()).eq(&views));
    assert!(engine.stats().resident_bytes <= 9 * MIB);
}

#[test]
fn hundreds_of_scans_share_a_small_pool() {
    let folder = Folder::new();
    let write = |codec| {
        folder.put(&format!("{codec:?}"), &random::write(&[numbers(0..rows_in(1))], Style { stream: false, codec }))
    };
    let paths = CODECS.map(write);
    on_each_backend(&builder(4), |engine| {
        let scans = (0..256).map(|at| {
            let scan = engine
                .scan(&paths[at % 32 / 15], &ScanOptions::new().with_ordered(at % 2 == 0).with_caching(at % 5 != 0))
                .unwrap();
            futures::stream::select_all(scan.into_partitions(at % 3 + 1))
                .map_ok(|batch| ids(&batch))
                .try_collect::<Vec<_>>()
        });
        let seen = futures::executor::block_on(futures::future::try_join_all(scans)).unwrap();
        seen.into_iter().for_each(|seen| check_covers(seen, 0..rows_in(1)));
        eventually(|| engine.stats().reserved_bytes == 0);
    });
}

#[test]
fn scans_that_stop_polling_do_not_block_others_and_can_go_on() {
    let (folder, engine) = (Folder::new(), engine(8));
    let path = folder.numbers("n.arrow", 8);
    let mut stalled: Vec<_> =
        (0..40).map(|_| engine.scan(&path, &ScanOptions::new().with_caching(false)).unwrap().into_stream()).collect();
    let firsts: Vec<_> =
        stalled.iter_mut().map(|scan| futures::executor::block_on(scan.next()).unwrap().unwrap()).collect();

    drain(&engine, &path, &ScanOptions::new());
    // This needs the room that their read-ahead has.
    let large = folder.write("large.arrow", &[batch([("text", strings(["x".repeat(7 * MIB)]))])]);
    assert_eq!(
        scan(&engine, large, &ScanOptions::new()).unwrap()[0].column(0).as_string::<i32>().value(0).len(),
        7 * MIB
    );

    let rest = stalled.swap_remove(0).into_blocking().map(|batch| ids(&batch.unwrap()));
    check_covers(rest.chain([ids(&firsts[0])]).collect(), 0..rows_in(8));
}

#[test]
fn dropping_a_scan_cancels_its_reads_and_frees_its_memory() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 32);
    on_each_backend(&builder(256).with_in_flight_bytes_max(1), |engine| {
        let mut batches = engine.scan(&path, &ScanOptions::new().with_caching(false)).unwrap().into_iter();
        drop(batches.next());
        drop(batches);
        eventually(|| {
            Some(engine.stats()).is_some_and(|stats| {
                stats.frame_bytes + stats.reserved_bytes + stats.in_flight_reads + stats.open_files == 0
            })
        });
        assert!(engine.stats().usage.read_bytes < 12 * MIB as u64, "{}", engine.stats());
    });
}

#[test]
fn runs_that_were_cut_for_a_larger_budget_are_still_read() {
    let (folder, engine) = (Folder::new(), engine(256));
    let path = folder.write("small.arrow", &Vec::from_iter((0..1500).map(|at| numbers(at * 100..at * 100 + 100))));
    engine.resize(4 * MIB).unwrap();
    assert!(drain(&engine, &path, &ScanOptions::new()) > 0);
}

/// Takes one batch, and waits until the scan has read ahead and all its loads have ended.
fn pause(engine: &ringscan::Engine, path: &std::path::Path) -> ringscan::Batches {
    let mut batches = engine.scan(path, &ScanOptions::new()).unwrap().into_iter();
    batches.next().unwrap().unwrap();
    eventually(|| batches.running_loads() == 0);
    batches
}

#[test]
fn read_ahead_counts_what_is_decompressed_and_what_dictionaries_take() {
    let (folder, engine) = (Folder::new(), engine(16));
    let zeros = batch([("text", strings((0..100_000).map(|_| "0".repeat(400))))]);
    let compressed = folder.put("zeros.arrow", &random::write(&[zeros], Style { stream: false, codec: CODECS[2] }));
    let decompressed = pause(&engine, &compressed).usage().decompressed_bytes;
    assert!((MIB as u64..8 * MIB as u64).contains(&decompressed), "{decompressed}");

    let words =
        arrow::array::DictionaryArray::new(arrow::array::Int8Array::from(vec![0]), strings(["x".repeat(2 * MIB)]));
    (0..20)
        .for_each(|at| _ = folder.write(&format!("words/{at}.arrow"), &[batch([("word", Arc::new(words.clone()))])]));
    let read = pause(&engine, &folder.path().join("words")).usage().read_bytes;
    assert!((4 * MIB as u64..10 * MIB as u64).contains(&read), "{read}");
}

#[test]
fn a_prefetch_gets_the_room_of_read_ahead_that_nobody_takes() {
    let (folder, engine) = (Folder::new(), engine(8));
    let large = folder.write("large.arrow", &[batch([("text", strings(["x".repeat(MIB)]))])]);
    let batches = engine.table(large).snapshot().wait().unwrap().batches().wait().unwrap();
    let paused: Vec<_> = (0..3).map(|at| pause(&engine, &folder.numbers(&format!("{at}.arrow"), 2))).collect();
    let hint = engine.prefetch(&batches[0], ["text"]).unwrap();
    eventually(|| hint.is_finished());
    assert!(
        engine.stats().usage.read_bytes > paused.iter().map(|scan| scan.usage().read_bytes).sum::<u64>() + MIB as u64
    );
}
