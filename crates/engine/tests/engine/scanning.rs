//! The ways to consume a scan, and what each costs.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray, Int32Array};
use arrow::datatypes::Int64Type;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rayon::prelude::*;
use ringscan::{Column, Engine, ErrorKind, MemoryGrowth, ScanOptions, Source};

use crate::support::*;

#[test]
fn only_the_projected_bytes_are_read_and_none_are_copied() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 8);
    on_each_backend(&builder(256), |engine| {
        let read_bytes = drain(&engine, &path, &ScanOptions::new().with_columns(["id"]));
        assert!((8 * MIB..8 * MIB + 8 * MIB / 100).contains(&(read_bytes as usize)));
        assert_eq!(drain(&engine, &path, &ScanOptions::new().with_columns(["id"])), 0);
        let stats = engine.stats();
        assert_eq!((stats.usage.copied_bytes, stats.held_bytes, stats.reserved_bytes), (0, 0, 0));
        assert!(stats.usage.cached_bytes >= 8 * MIB as u64);
        eventually(|| engine.stats().open_files == 0);
    });
}

#[test]
fn rows_count_through_all_files_and_clamp() {
    let (folder, engine) = (Folder::new(), engine(16));
    folder.write("a.arrow", &[numbers(0..10), numbers(10..20)]);
    folder.write("b.arrow", &[numbers(20..30)]);
    let rows = |options: ScanOptions| {
        scan(&engine, folder.path(), &options).map(|batches| batches.iter().map(ids).collect::<Vec<_>>())
    };
    assert_eq!(rows(ScanOptions::new().with_rows(5..=25)).unwrap(), [5..10, 10..20, 20..26]);
    assert_eq!(rows(ScanOptions::new().with_rows(19..u64::MAX)).unwrap(), [19..20, 20..30]);
    assert_eq!(rows(ScanOptions::new().with_rows(30..)).unwrap(), []);
    let (start, end) = (3, 2);
    assert_eq!(rows(ScanOptions::new().with_rows(start..end)).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let counts = scan(&engine, folder.path(), &ScanOptions::new().with_columns([""; 0])).unwrap();
    assert_eq!(counts.iter().map(|batch| batch.num_rows()).sum::<usize>(), 30);
}

#[test]
fn wrong_settings_are_errors_that_help() {
    let (folder, engine) = (Folder::new(), engine(16));
    let path = folder.write("a.arrow", &[numbers(0..10)]);
    let refusal =
        |column: Column| engine.scan(&path, &ScanOptions::new().with_columns([column])).unwrap_err().to_string();
    assert_eq!(refusal("twise".into()), "there is no column \"twise\"; did you mean \"twice\"?");
    assert!(refusal(2.into()).contains("the table has 2"));
    assert!(refusal(Column::from("id").field("x")).contains("not a struct"));
    assert!(engine.scan(&path, &ScanOptions::new().with_batch_rows_max(0)).is_err());
    assert!(Engine::builder().with_memory_bytes(1000).build().unwrap_err().to_string().contains("4.0 MiB"));
    assert!(Engine::builder().with_memory_bytes(1 << 46).with_memory_growth(MemoryGrowth::AtStart).build().is_err());
    assert!(Engine::builder().with_decode_threads(0).build().is_err() && engine.resize(usize::MAX).is_err());
}

#[test]
fn a_scan_is_plain_data() {
    let described = (
        Source::files(["a.arrow"]),
        ScanOptions::new().with_columns([Column::from(3).field("x")]).with_rows(5..9).with_group("g", 2),
    );
    assert_eq!(
        serde_json::from_str::<(Source, ScanOptions)>(&serde_json::to_string(&described).unwrap()).unwrap(),
        described
    );
    // Users may have stored this.
    let first_form = r#"[{"Files":["a.arrow"]},{"columns":[{"root":{"Position":3},"fields":["x"]}],"row_start":5,
        "row_end":9,"ordered":true,"batch_rows_max":32768,"caching":true,"timeout":null,"group":"g","group_weight":2,
        "query":null,"shard":[0,1]}]"#;
    assert_eq!(serde_json::from_str::<(Source, ScanOptions)>(first_form).unwrap(), described);
    assert!(serde_json::from_str::<ScanOptions>(r#"{"row_edn":9}"#).is_err());
}

#[test]
fn partitions_and_shards_each_cover_one_batch_exactly() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 4);
    on_each_backend(&builder(16), |engine| {
        for ordered in [true, false] {
            let mut partitions =
                engine.scan(&path, &ScanOptions::new().with_ordered(ordered)).unwrap().into_partitions(4);
            let mut seen: Vec<_> = partitions
                .iter_mut()
                .map(|part| ids(&futures::executor::block_on(part.next()).unwrap().unwrap()))
                .collect();
            let rest = futures::stream::select_all(partitions).map_ok(|batch| ids(&batch)).try_collect::<Vec<_>>();
            seen.extend(futures::executor::block_on(rest).unwrap());
            check_covers(seen, 0..rows_in(4));
        }
        let shards = (0..3).flat_map(|shard| scan(&engine, &path, &ScanOptions::new().with_shard(shard, 3)).unwrap());
        check_covers(shards.map(|batch| ids(&batch)).collect(), 0..rows_in(4));
    });
}

#[test]
fn a_partition_that_is_polled_once_and_forgotten_takes_no_rows_with_it() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 2);
    for round in 0..40 {
        let mut partitions =
            engine(8).scan(&path, &ScanOptions::new().with_ordered(round % 2 == 0)).unwrap().into_partitions(4);
        let last = partitions.pop().unwrap();
        let early = partitions.iter_mut().filter_map(|part| part.next().now_or_never().flatten());
        check_covers(
            Vec::from_iter(early).into_iter().chain(last.into_blocking()).map(|batch| ids(&batch.unwrap())).collect(),
            0..rows_in(2),
        );
    }
}

#[test]
fn batches_have_buffers_of_their_own_size_and_outlive_the_engine() {
    let folder = Folder::new();
    let batches =
        scan(&engine(256), folder.numbers("n.arrow", 2), &ScanOptions::new().with_batch_rows_max(1000)).unwrap();
    assert_eq!(batches[3].column(0).get_buffer_memory_size(), 8000);
    check_covers(batches.iter().map(ids).collect(), 0..rows_in(2));
}

#[test]
fn materialize_uses_what_prefetch_read() {
    let (folder, engine) = (Folder::new(), engine(256));
    let path = folder.write("n.arrow", &[numbers(0..5), numbers(5..9), numbers(9..9 + rows_in(4))]);
    let batches = engine.table(&path).snapshot().wait().unwrap().batches().wait().unwrap();
    assert_eq!(
        Vec::from_iter(batches.iter().map(|batch| (batch.index(), batch.num_rows()))),
        [(0, 5), (1, 4), (2, rows_in(4) as u64)]
    );
    assert_eq!(
        engine.materialize(&batches[1], "id").unwrap().into_contiguous().unwrap().as_primitive::<Int64Type>().values(),
        &[5, 6, 7, 8]
    );

    let hint = engine.prefetch(&batches[2], ["twice"]).unwrap();
    eventually(|| hint.is_finished());
    let prefetched = engine.stats();
    assert_eq!((prefetched.held_bytes, prefetched.reserved_bytes), (0, 0));
    let pieces: Vec<_> = engine.materialize(&batches[2], "twice").unwrap().map(Result::unwrap).collect();
    assert_eq!((pieces.len(), engine.stats().usage.read_bytes), (4, prefetched.usage.read_bytes));
    assert_eq!(
        &engine.materialize(&batches[2], 1).unwrap().into_contiguous().unwrap(),
        numbers(9..9 + rows_in(4)).column(1)
    );

    let _racing = engine.prefetch(&batches[2], ["id"]).unwrap();
    assert_eq!(engine.materialize(&batches[2], "id").unwrap().count(), 4);
    assert!(engine.stats().usage.read_bytes < prefetched.usage.read_bytes + 4 * MIB as u64 + 100_000);
    assert!(crate::support::engine(8).materialize(&batches[0], "id").is_err());
}

#[test]
fn a_prefetch_stops_at_half_the_budget() {
    let (folder, engine) = (Folder::new(), engine(8));
    let batches = engine.table(folder.numbers("n.arrow", 8)).snapshot().wait().unwrap().batches().wait().unwrap();
    let hint = engine.prefetch(&batches[0], ["id", "twice"]).unwrap();
    eventually(|| hint.is_finished());
    assert!((3 * MIB..5 * MIB).contains(&(engine.stats().usage.read_bytes as usize)));
}

#[test]
fn blocking_is_safe_on_a_rayon_pool_of_one_thread() {
    let (folder, engine) = (Folder::new(), builder(8).with_decode_threads(1).build().unwrap());
    let path = folder.write("n.arrow", &Vec::from_iter((0..8).map(|at| numbers(at * 50_000..(at + 1) * 50_000))));
    let sum = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let batches = engine.table(&path).snapshot().wait().unwrap().batches().wait().unwrap();
        let arrays = batches.par_iter().flat_map_iter(|batch| engine.materialize(batch, "id").unwrap());
        arrays.map(|array| array.unwrap().as_primitive::<Int64Type>().values().iter().sum::<i64>()).sum::<i64>()
    });
    assert_eq!(sum, (0..400_000).sum::<i64>());
}

#[test]
fn a_deadline_ends_a_scan_that_nobody_polls_and_frees_its_memory() {
    let (folder, engine) = (Folder::new(), engine(16));
    let mut batches = engine
        .scan(folder.numbers("n.arrow", 8), &ScanOptions::new().with_timeout(Duration::from_secs(1)))
        .unwrap()
        .into_iter();
    let first = batches.next().unwrap();
    // Read-ahead is all that keeps anything reserved, and nothing but the deadline can take it away.
    eventually(|| engine.stats().reserved_bytes > 0 || first.is_err());
    eventually(|| engine.stats().reserved_bytes == 0);
    let error = first.and_then(|_| batches.next().unwrap()).unwrap_err();
    assert_eq!((error.kind(), batches.count()), (ErrorKind::Deadline, 0));
}

#[test]
fn each_group_has_its_own_figures() {
    let (folder, engine) = (Folder::new(), engine(64));
    let path = folder.numbers("n.arrow", 1);
    drain(&engine, &path, &ScanOptions::new().with_group("first", 1));
    drain(&engine, &path, &ScanOptions::new().with_group("second", 2));
    let groups = engine.stats().groups;
    assert!(groups["first"].read_bytes >= 2 * MIB as u64 && groups["first"].cached_bytes == 0);
    assert!(groups["second"].read_bytes == 0 && groups["second"].cached_bytes >= 2 * MIB as u64);
}

#[test]
fn a_repeated_name_selects_every_column_that_has_it() {
    let (folder, engine) = (Folder::new(), engine(8));
    let path =
        folder.write("d.arrow", &[batch([("v", Arc::new(Int32Array::from(vec![1]))), ("v", strings(["x".into()]))])]);
    let both = scan(&engine, &path, &ScanOptions::new().with_columns(["v"])).unwrap();
    assert_eq!([column(&both, 0), column(&both, 1)], [["1"], ["x"]]);
    assert_eq!(column(&scan(&engine, &path, &ScanOptions::new().with_columns(["v_1"])).unwrap(), 0), ["x"]);
}
