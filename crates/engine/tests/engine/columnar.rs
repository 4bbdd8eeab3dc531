//! The column API: prefetches, the forms that take options, and ending a scan from outside.

use std::error::Error as _;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use futures::TryStreamExt;
use futures::executor::block_on;
use nix::errno::Errno;
use ringscan::internal::{Fault, Hooks};
use ringscan::{BatchHandle, Engine, ErrorKind, MemoryGrowth, ScanOptions};

use crate::random::{self, Style};
use crate::support::*;

fn batches_of(engine: &Engine, path: &Path) -> Vec<BatchHandle> {
    engine.table(path).snapshot().wait().unwrap().batches().wait().unwrap()
}

fn read_mib(engine: &Engine, group: &str) -> u64 {
    (engine.stats().groups[group].read_bytes + MIB as u64 / 2) / MIB as u64
}

#[test]
fn several_columns_come_in_step_for_rows_that_count_from_the_start_of_the_batch() {
    let (folder, engine) = (Folder::new(), engine(8));
    // The small batches form a run, and the large one has many windows.
    let path = folder.write("n.arrow", &[numbers(0..10), numbers(10..30), numbers(30..35), numbers(35..200_000)]);
    let batches = batches_of(&engine, &path);
    let cases = [
        (1, 0..u64::MAX, 10..30),
        (1, 5..8, 15..18),
        (1, 15..99, 25..30),
        (2, 9..12, 35..35),
        (3, 70_000..150_001, 70_035..150_036),
    ];
    for (batch, rows, expected) in cases {
        let options = ScanOptions::new().with_columns(["id", "twice"]).with_rows(rows);
        let blocking = engine.materialize_with(&batches[batch], &options).unwrap().into_iter();
        check_covers(blocking.map(|part| ids(&part.unwrap())).collect(), expected.clone());
        let awaited = engine.materialize_with(&batches[batch], &options).unwrap().into_stream();
        check_covers(block_on(awaited.map_ok(|part| ids(&part)).try_collect()).unwrap(), expected);
    }
    let foreign = crate::support::engine(8).materialize_with(&batches[0], &ScanOptions::new());
    assert_eq!(foreign.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_prefetch_reads_its_rows_on_the_account_of_its_group() {
    let (folder, engine) = (Folder::new(), engine(64));
    let batch = &batches_of(&engine, &folder.numbers("n.arrow", 8))[0];
    let options = ScanOptions::new().with_rows(rows_in(2) as u64..rows_in(5) as u64);
    block_on(engine.prefetch_with(batch, &options.clone().with_group("hint", 1)).unwrap()).unwrap();
    engine
        .materialize_with(batch, &options.with_group("use", 1))
        .unwrap()
        .into_iter()
        .for_each(|part| drop(part.unwrap()));
    assert_eq!((read_mib(&engine, "hint"), engine.stats().groups["use"].read_bytes), (6, 0));
}

#[test]
fn a_prefetch_pauses_at_half_the_budget_and_goes_on_as_its_chunks_are_used() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 48);
    for growth in [MemoryGrowth::Background, MemoryGrowth::AtStart] {
        let engine = builder(16).with_memory_growth(growth).build().unwrap();
        let (batch, id) = (&batches_of(&engine, &path)[0], ScanOptions::new().with_columns(["id"]));
        let mut hint = engine.prefetch_with(batch, &id.clone().with_group("hint", 1)).unwrap();
        hint.wait().unwrap();
        assert!(hint.is_finished() && (6..=8).contains(&read_mib(&engine, "hint")), "{}", engine.stats());
        for mib in 0..48 {
            let rows = rows_in(mib)..rows_in(mib + 1);
            let options = id.clone().with_rows(rows.start as u64..rows.end as u64).with_group("use", 1);
            let parts = engine.materialize_with(batch, &options).unwrap().into_iter();
            check_covers(parts.map(|part| ids(&part.unwrap())).collect(), rows);
            eventually(|| read_mib(&engine, "hint") >= 48.min(mib as u64 + 5));
        }
        assert_eq!(engine.stats().groups["use"].read_bytes, 0, "the prefetch did not stay ahead");
    }
}

#[test]
fn a_paused_prefetch_follows_the_budget() {
    let (folder, engine) = (Folder::new(), engine(16));
    let batch = &batches_of(&engine, &folder.numbers("n.arrow", 48))[0];
    let mut hint = engine.prefetch_with(batch, &ScanOptions::new().with_group("hint", 1)).unwrap();
    hint.wait().unwrap();
    engine.resize(40 * MIB).unwrap();
    eventually(|| read_mib(&engine, "hint") >= 18);
    hint.wait().unwrap();
    engine.resize(4 * MIB).unwrap();
    hint.wait().unwrap();
    assert!(read_mib(&engine, "hint") <= 24, "{}", engine.stats());
}

#[test]
fn a_paused_prefetch_of_a_compressed_batch_pins_nothing() {
    let (folder, engine) = (Folder::new(), engine(16));
    let style = Style { codec: Some(CompressionType::ZSTD), ..Style::default() };
    let path = folder.put("n.arrow", &random::write(&[numbers(0..rows_in(16))], style));
    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    let batch = &snapshot.batches().wait().unwrap()[0];
    let mut hint = engine.prefetch_with(batch, &ScanOptions::new()).unwrap();
    hint.wait().unwrap();
    eventually(|| {
        let stats = engine.stats();
        stats.frame_bytes <= stats.cache_bytes
    });
    let parts = engine.materialize_with(batch, &ScanOptions::new()).unwrap().into_iter();
    check_covers(parts.map(|part| ids(&part.unwrap())).collect(), 0..rows_in(16));
}

#[test]
fn many_prefetches_at_once_share_half_the_budget() {
    let (folder, engine) = (Folder::new(), engine(16));
    let path = folder.write("n.arrow", &Vec::from_iter((0..40).map(|_| numbers(0..rows_in(1)))));
    let options = ScanOptions::new().with_group("hint", 1);
    let mut hints =
        Vec::from_iter(batches_of(&engine, &path).iter().map(|batch| engine.prefetch_with(batch, &options).unwrap()));
    hints.iter_mut().for_each(|hint| hint.wait().unwrap());
    assert!((6..=8).contains(&read_mib(&engine, "hint")), "{}", engine.stats());
}

#[test]
fn timeouts_end_prefetches_and_materializations() {
    let (folder, options) = (Folder::new(), ScanOptions::new().with_timeout(Duration::from_millis(20)));
    // A gate holds only one decode, so each call has a gate of its own, and the file has one morsel.
    let path = folder.write("n.arrow", &[numbers(0..100)]);
    for prefetches in [true, false] {
        let gate = Gate::new();
        let engine = gate.engine(16);
        let batch = &batches_of(&engine, &path)[0];
        let error = if prefetches {
            engine.prefetch_with(batch, &options).unwrap().wait().unwrap_err()
        } else {
            engine.materialize_with(batch, &options).unwrap().into_iter().next().unwrap().unwrap_err()
        };
        assert_eq!(error.kind(), ErrorKind::Deadline);
        drop(gate);
    }
}

#[test]
fn another_thread_cancels_a_scan_that_is_blocked() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let engine = gate.engine(16);
    let scan = engine.scan(folder.write("n.arrow", &[numbers(0..100)]), &ScanOptions::new()).unwrap();
    let handle = scan.cancel_handle();
    let consumers = scan
        .into_partitions(2)
        .into_iter()
        .map(|part| std::thread::spawn(|| Vec::from_iter(part.into_blocking().map(|batch| batch.unwrap_err().kind()))));
    let consumers: Vec<_> = consumers.collect();
    eventually(|| gate.is_holding());
    handle.cancel();
    for consumer in consumers {
        assert_eq!(consumer.join().unwrap(), [ErrorKind::Cancelled]);
    }
    drop(gate);
    eventually(|| engine.stats().reserved_bytes + engine.stats().open_files == 0);
    handle.cancel();
}

#[test]
fn a_cancellation_ends_a_morsel_that_is_half_delivered() {
    let (folder, engine) = (Folder::new(), engine(16));
    let options = ScanOptions::new().with_batch_rows_max(10);
    let mut batches = engine.scan(folder.numbers("n.arrow", 1), &options).unwrap().into_iter();
    batches.next().unwrap().unwrap();
    batches.cancel_handle().cancel();
    assert_eq!(Vec::from_iter(batches.map(|batch| batch.unwrap_err().kind())), [ErrorKind::Cancelled]);
}

#[test]
fn a_reader_gives_the_batches_and_keeps_the_cause_of_an_error() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 1);
    let reader = engine(8).scan(&path, &ScanOptions::new()).unwrap().into_iter().into_reader();
    assert_eq!(reader.schema(), numbers(0..0).schema());
    check_covers(reader.map(|batch| ids(&batch.unwrap())).collect(), 0..rows_in(1));

    let fail_rows =
        |bytes: std::ops::Range<u64>| (bytes.end - bytes.start > 16 << 10).then_some(Fault::Errno(Errno::EIO as i32));
    let engine =
        builder(8).with_hooks(Hooks { faults: Some(Arc::new(fail_rows)), ..Hooks::default() }).build().unwrap();
    let failed = engine
        .scan(&path, &ScanOptions::new())
        .unwrap()
        .into_iter()
        .into_reader()
        .collect::<Result<Vec<RecordBatch>, _>>();
    let Err(ArrowError::ExternalError(error)) = failed else { panic!("{failed:?}") };
    let errno =
        |error: &ringscan::Error| error.source().unwrap().downcast_ref::<std::io::Error>().unwrap().raw_os_error();
    assert_eq!(errno(error.downcast_ref().unwrap()), Some(Errno::EIO as i32));
    assert_eq!(errno(&engine.scan(path.join("below"), &ScanOptions::new()).unwrap_err()), Some(Errno::ENOTDIR as i32));
}
