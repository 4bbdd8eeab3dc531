//! Any columns over any rows equal the same selection from a full read.

use std::fs::{self, File};
use std::io::{Cursor, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringViewArray, StructArray,
};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use arrow::ipc::reader::{FileReader, StreamReader};
use rand::prelude::*;
use ringscan::internal::Hooks;
use ringscan::{Engine, ErrorKind, IoBackend, PackOptions, ScanOptions};

use crate::random::{self, CODECS, Style};
use crate::support::*;

/// Windows of a few rows, so that every boundary is crossed.
fn tiny_windows(chunk_bytes: u64, backend: IoBackend) -> Engine {
    builder(64)
        .with_io_backend(backend)
        .with_hooks(Hooks { chunk_bytes: Some(chunk_bytes), ..Hooks::default() })
        .build()
        .unwrap()
}

/// Every chunk is packed as it is read, and copies have units of a few rows.
fn packing_everything(chunk_bytes: u64, unit_rows: u64) -> Engine {
    let hooks = Hooks {
        chunk_bytes: Some(chunk_bytes),
        packs_everything: true,
        unit_rows: Some(unit_rows),
        ..Hooks::default()
    };
    builder(64).with_hooks(hooks).build().unwrap()
}

fn check_selections(engine: &Engine, path: &Path, full: &[RecordBatch], rng: &mut StdRng) {
    let width = full.first().map_or(0, RecordBatch::num_columns);
    let len: usize = full.iter().map(RecordBatch::num_rows).sum();
    for round in 0..4 {
        check_take(engine, path, full, rng);
        let (start, end) = (rng.random_range(0..=len), rng.random_range(0..len + 5));
        let (columns, rows): (Vec<_>, _) = match round {
            0 => ((0..width).collect(), 0..len),
            _ => ((0..width.min(round)).map(|_| rng.random_range(0..width)).collect(), start.min(end)..start.max(end)),
        };
        let options = ScanOptions::new().with_columns(columns.clone()).with_rows(rows.start as u64..rows.end as u64);
        let options = options.with_batch_rows_max(rng.random_range(1..len + 2)).with_caching(round != 2);
        let batches = scan(engine, path, &options).unwrap_or_else(|error| panic!("{error}"));
        for (at, &source) in columns.iter().enumerate() {
            batches.iter().for_each(|batch| batch.column(at).to_data().validate().unwrap());
            assert_eq!(
                column(&batches, at),
                column(full, source)[rows.start..rows.end.min(len)],
                "{path:?}, column {source}, rows {rows:?}"
            );
        }
    }
}

/// Few rows are read by themselves, and many with all that lies between them.
fn check_take(engine: &Engine, path: &Path, full: &[RecordBatch], rng: &mut StdRng) {
    let width = full.first().map_or(0, RecordBatch::num_columns);
    let len: usize = full.iter().map(RecordBatch::num_rows).sum();
    let count = if len == 0 { 0 } else { *[1, 7, 300].choose(rng).unwrap() };
    let rows: Vec<_> = (0..count).map(|_| rng.random_range(0..len)).collect();
    let snapshot = engine.table(path).snapshot().wait().unwrap();
    // Two at a time, since one column that cannot be taken fails them all.
    for at in 0..width {
        let columns = [at, (at + 1) % width];
        let has_narrow_keys = |&at: &usize| {
            let data_type = full[0].column(at).data_type().to_string();
            data_type.contains("Dictionary(Int8") || data_type.contains("Dictionary(UInt8")
        };
        let taken = match snapshot.take(rows.iter().map(|&row| row as u64), columns).wait() {
            Err(error) if error.kind() == ErrorKind::Limit && columns.iter().any(has_narrow_keys) => continue,
            taken => [taken.unwrap_or_else(|error| panic!("{error}: {path:?}, column {at}, rows {rows:?}"))],
        };
        taken[0].column(0).to_data().validate().unwrap();
        let all = column(full, at);
        let expected: Vec<_> = rows.iter().map(|&row| all[row].clone()).collect();
        assert_eq!(column(&taken, 0), expected, "{path:?}, column {at}, rows {rows:?}");
    }
}

#[test]
fn random_selections_of_random_files_match() {
    let engines = [tiny_windows(16, IoBackend::Auto), tiny_windows(256, IoBackend::Pread), engine(64)];
    let folder = Folder::new();
    let files: Vec<_> = (0..240).map(|seed| random::file(seed, 120)).collect();
    let paths: Vec<_> =
        files.iter().enumerate().map(|(seed, file)| folder.put(&format!("seed-{seed}"), &file.1)).collect();
    for (seed, ((batches, _), path)) in files.iter().zip(paths).enumerate() {
        let engine = &engines[seed % engines.len()];
        assert_eq!(engine.table(&path).snapshot().wait().unwrap().schema(), batches[0].schema_ref());
        check_selections(engine, &path, batches, &mut StdRng::seed_from_u64(seed as u64));
    }
}

#[test]
fn random_selections_of_packed_chunks_match() {
    let (folder, engines) = (Folder::new(), [packing_everything(64, 1), packing_everything(1 << 16, 1)]);
    for seed in 0..160 {
        let (batches, bytes) = random::file(seed, 120);
        let path = folder.put(&format!("seed-{seed}"), &bytes);
        check_selections(&engines[seed as usize % 2], &path, &batches, &mut StdRng::seed_from_u64(seed));
    }
    assert!(engines.iter().all(|engine| engine.stats().usage.packed_bytes > 0));
}

#[test]
fn random_selections_of_packed_copies_match() {
    let writers = [packing_everything(1 << 16, 16), packing_everything(64, 64), engine(64)];
    let readers = [tiny_windows(16, IoBackend::Auto), tiny_windows(256, IoBackend::Pread), engine(64), engine(4)];
    let folder = Folder::new();
    for seed in 0..240 {
        let (batches, bytes) = random::file(seed, 120);
        let path = folder.put(&format!("{seed}/seed.arrow"), &bytes);
        let options = if seed % 5 == 0 { PackOptions::new().with_columns(["c0"]) } else { PackOptions::new() };
        let report = writers[seed as usize % 3].table(&path).pack(&options).wait();
        assert_eq!(report.unwrap_or_else(|error| panic!("seed {seed}: {error}")).packed_files, 1);
        check_selections(&readers[seed as usize % 4], &path, &batches, &mut StdRng::seed_from_u64(seed));
        assert_eq!(folder.derived_in(&seed.to_string(), "damaged"), Vec::<PathBuf>::new());
    }
    assert!(readers.iter().all(|engine| engine.stats().usage.packed_bytes > 0));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// pyarrow is the judge of these files' values, in `tests/interop`. This holds every selection to a full read.
#[test]
fn files_from_other_writers_match() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/arrow-files");
    if !root.is_dir() {
        return say_skipped("files from other writers, since ../shared/arrow-files is absent");
    }
    let (whole, windowed, mut checked) = (engine(256), tiny_windows(128, IoBackend::Auto), 0);
    let (packing, copies) = (packing_everything(1 << 16, 256), Folder::new());
    for path in files_under(&root) {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let extension = path.extension().unwrap_or_default().to_str().unwrap();
        if !matches!(extension, "arrow" | "arrows" | "feather" | "arrow_file" | "stream") || name.contains("/._") {
            continue;
        }
        let refusals = [
            ("bigendian", "big-endian"),
            ("feather_v1", "Feather v1"),
            ("no_footer", "no footer"),
            ("mid_batch", "cut short"),
        ];
        let full = scan(&whole, &path, &ScanOptions::new());
        if let Some((_, cause)) = refusals.iter().find(|(part, _)| name.contains(part)) {
            let error = full.unwrap_err();
            assert!(error.to_string().contains(cause) && error.path() == Some(&path), "{error}");
            continue;
        }
        let full = full.unwrap_or_else(|error| panic!("{error}"));
        // arrow cannot print this file's time zone.
        if name.contains("julia_old_zdt") {
            continue;
        }
        let bytes = fs::read(&path).unwrap();
        let theirs: Result<Vec<_>, _> = match bytes.starts_with(b"ARROW1") {
            true => FileReader::try_new(Cursor::new(bytes), None).and_then(Iterator::collect),
            false => StreamReader::try_new(Cursor::new(bytes), None).and_then(Iterator::collect),
        };
        check_selections(&windowed, &path, theirs.as_ref().unwrap_or(&full), &mut StdRng::seed_from_u64(checked));
        let packed = packing.table(&path).with_index_dir(copies.path());
        packed.pack(&PackOptions::new()).wait().unwrap_or_else(|error| panic!("{error}"));
        let unpacked = packed.snapshot().wait().unwrap().scan(&ScanOptions::new()).unwrap().into_iter();
        let unpacked: Vec<_> = unpacked.map(Result::unwrap).collect();
        for at in 0..full.first().map_or(0, RecordBatch::num_columns) {
            assert!(column(&unpacked, at) == column(&full, at), "{path:?}, column {at}");
        }
        checked += 1;
    }
    assert!(checked > 150);
}

#[test]
fn thousands_of_small_batches_are_read_once_in_few_reads() {
    let (folder, engine) = (Folder::new(), engine(32));
    let path = folder.write("small.arrow", &Vec::from_iter((0..5000).map(|at| numbers(at * 100..at * 100 + 100))));
    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    assert_eq!(snapshot.num_rows(), None);
    check_covers(
        snapshot.scan(&ScanOptions::new()).unwrap().into_iter().map(|batch| ids(&batch.unwrap())).collect(),
        0..500_000,
    );
    let (stats, file_bytes) = (engine.stats(), fs::metadata(&path).unwrap().len());
    assert!(stats.usage.read_bytes < file_bytes + file_bytes / 20 && stats.reads < 100, "{stats}");
    assert_eq!(snapshot.num_rows(), Some(500_000));

    let range = scan(&crate::support::engine(32), &path, &ScanOptions::new().with_rows(333_333..333_444)).unwrap();
    check_covers(range.iter().map(ids).collect(), 333_333..333_444);
}

#[test]
fn a_compressed_column_larger_than_the_budget_is_decompressed_once() {
    for codec in &CODECS[1..] {
        let (folder, engine) = (Folder::new(), engine(8));
        let path = folder
            .put("packed.arrow", &random::write(&[numbers(0..rows_in(12))], Style { stream: false, codec: *codec }));
        let partitions = engine.scan(&path, &ScanOptions::new().with_ordered(false)).unwrap().into_partitions(3);
        let threads = partitions
            .into_iter()
            .map(|part| std::thread::spawn(|| Vec::from_iter(part.into_blocking().map(|batch| ids(&batch.unwrap())))));
        check_covers(
            Vec::from_iter(threads).into_iter().flat_map(|thread| thread.join().unwrap()).collect(),
            0..rows_in(12),
        );
        assert_eq!(engine.stats().usage.decompressed_bytes, 24 * MIB as u64);
        assert!(engine.stats().resident_bytes <= 9 * MIB);
    }
}

#[test]
fn compressed_views_in_shuffled_order_are_not_decompressed_for_each_window() {
    const ROWS: i32 = 60_000;
    let views = StringViewArray::from_iter_values((0..ROWS).map(|row| format!("{row:0200}")));
    let order = Int32Array::from_iter_values((0..ROWS).map(|row| row * 7919 % ROWS));
    let rows = batch([("v", arrow::compute::take(&views, &order, None).unwrap())]);
    let (folder, engine) = (Folder::new(), engine(64));
    let written = random::write(std::slice::from_ref(&rows), Style { stream: true, codec: CODECS[2] });
    let batches = scan(&engine, folder.put("sorted.arrows", &written), &ScanOptions::new()).unwrap();
    assert!(arrow::compute::concat_batches(rows.schema_ref(), &batches).unwrap() == rows);
    let passes = engine.stats().usage.decompressed_bytes as f64 / f64::from(ROWS * 216);
    assert!(passes < 3.5, "{passes}");
}

#[test]
fn small_batches_that_decompress_beyond_the_budget_still_stream() {
    let (folder, engine) = (Folder::new(), engine(8));
    let zeros = batch([("text", strings((0..3000).map(|_| "0".repeat(4000))))]);
    let bytes = random::write(&vec![zeros; 3], Style { stream: false, codec: CODECS[2] });
    let hooks = Hooks { chunk_bytes: Some(MIB as u64), ..Hooks::default() };
    for engine in [engine, builder(8).with_hooks(hooks).build().unwrap()] {
        let scan = engine.scan(folder.put("zeros.arrow", &bytes), &ScanOptions::new().with_rows(5..)).unwrap();
        let lengths = scan
            .into_iter()
            .map(|batch| batch.unwrap().column(0).as_string::<i32>().iter().flatten().map(str::len).sum::<usize>());
        assert_eq!(lengths.sum::<usize>(), 8995 * 4000);
    }
}

#[test]
fn a_value_that_fits_the_budget_is_read_and_one_that_does_not_names_its_need() {
    let folder = Folder::new();
    let values = strings((0..5000).map(|row| if row == 1234 { "x".repeat(12 * MIB) } else { row.to_string() }));
    let path = folder.write("skewed.arrow", &[batch([("text", values.clone())])]);
    assert!(column(&scan(&engine(16), &path, &ScanOptions::new()).unwrap(), 0) == random::values(&values));

    let small = engine(8);
    let error = scan(&small, &path, &ScanOptions::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Memory && error.to_string().contains("12.0 MiB"), "{error}");
    assert_eq!(column(&scan(&small, &path, &ScanOptions::new().with_rows(1235..1237)).unwrap(), 0), ["1235", "1236"]);
}

#[test]
fn a_dictionary_is_read_once_and_must_fit_the_budget() {
    let values = strings((0..5000).map(|value| format!("{value:01000}")));
    let keys = DictionaryArray::<Int32Type>::new((0..400_000).map(|row| row % 5000).collect(), values);
    let folder = Folder::new();
    let path = folder.write("dictionary.arrow", &[batch([("word", Arc::new(keys))])]);

    let roomy = engine(32);
    let batches = scan(&roomy, &path, &ScanOptions::new()).unwrap();
    let start_of_values =
        |batch: &RecordBatch| batch.column(0).as_any_dictionary().values().as_string::<i32>().values().as_ptr();
    assert!(batches.len() > 1 && batches.iter().all(|batch| start_of_values(batch) == start_of_values(&batches[0])));
    assert!(roomy.stats().usage.read_bytes < 7_000_000);
    assert!(
        scan(&engine(4), &path, &ScanOptions::new())
            .unwrap_err()
            .to_string()
            .contains("the dictionary of column \"word\" needs")
    );
}

#[test]
fn a_morsel_of_many_columns_is_read_in_shorter_windows() {
    let column =
        |at: i64| (format!("c{at}"), Arc::new(Int64Array::from_iter_values((0..8192).map(|row| row + at))) as ArrayRef);
    let (folder, engine, wide) = (Folder::new(), engine(8), RecordBatch::try_from_iter((0..300).map(column)).unwrap());
    let batches = scan(&engine, folder.write("wide.arrow", std::slice::from_ref(&wide)), &ScanOptions::new()).unwrap();
    assert!(arrow::compute::concat_batches(wide.schema_ref(), &batches).unwrap() == wide);
    assert!(engine.stats().resident_bytes <= 9 * MIB);
}

#[test]
fn one_field_of_a_struct_reads_only_that_field() {
    let (folder, engine) = (Folder::new(), engine(64));
    let path =
        folder.write("nested.arrow", &[batch([("pair.of", Arc::new(StructArray::from(numbers(0..rows_in(2)))))])]);
    assert!(drain(&engine, &path, &ScanOptions::new().with_columns(["pair.of.id"])) < 2 * MIB as u64 + 100_000);
}

#[test]
fn a_column_that_is_declared_not_null_and_has_nulls_is_read_as_nullable() {
    let nullable = batch([("c", Arc::new(Int32Array::from(vec![Some(1), None])))]);
    let declared = Schema::new(vec![Field::new("c", DataType::Int32, false)]);
    let mut writer = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &declared).unwrap();
    writer.write(&nullable).unwrap();
    let folder = Folder::new();
    assert_eq!(
        scan(&engine(8), folder.put("lying.arrow", &writer.into_inner().unwrap()), &ScanOptions::new()).unwrap(),
        [nullable]
    );
}

/// A sparse file: the batch is moved past 4 GiB, and the footer told so.
#[test]
fn offsets_beyond_four_gibibytes_work() {
    const GAP: u64 = 5 << 30;
    let mut bytes = random::write(&[numbers(0..100_000)], Style::default());
    let start = (9..).find(|&at| bytes[at..].starts_with(&[0xff; 4])).unwrap();
    let listed = (4..bytes.len())
        .rfind(|&at| bytes[at - 4..].starts_with(&[1, start as u32, 0].map(u32::to_le_bytes).concat()))
        .unwrap();
    bytes[listed..listed + 8].copy_from_slice(&(start as u64 + GAP).to_le_bytes());
    let folder = Folder::new();
    let path = folder.put("sparse.arrow", &bytes[..start]);
    let mut file = File::options().write(true).open(&path).unwrap();
    file.seek(SeekFrom::Start(start as u64 + GAP)).and_then(|_| file.write_all(&bytes[start..])).unwrap();
    assert!(drain(&engine(16), &path, &ScanOptions::new()) > 0);
}
