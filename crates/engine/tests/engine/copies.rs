//! Scans read packed copies, and give the Arrow file's rows whatever has happened to those.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use arrow::compute::concat_batches;
use ringscan::internal::Hooks;
use ringscan::{PackOptions, ScanOptions};

use crate::random::{self, CODECS, Style};
use crate::support::*;

fn pack(path: &Path) -> usize {
    engine(64).table(path).pack(&PackOptions::new()).wait().unwrap().packed_files
}

/// Scans with a new engine, and returns the rows and the packed bytes that they came from.
fn read(path: &Path) -> (RecordBatch, u64) {
    let engine = engine(16);
    let batches = scan(&engine, path, &ScanOptions::new()).unwrap();
    (concat_batches(batches[0].schema_ref(), &batches).unwrap(), engine.stats().usage.packed_bytes)
}

#[test]
fn a_scan_reads_only_the_copy_whatever_the_files_layout() {
    let rows = numbers(0..rows_in(4));
    for (batch_rows, codec) in [(rows.num_rows(), None), (100_000, None), (500, None), (rows.num_rows(), CODECS[2])] {
        let starts = (0..rows.num_rows()).step_by(batch_rows);
        let batches = Vec::from_iter(starts.map(|start| rows.slice(start, batch_rows.min(rows.num_rows() - start))));
        let folder = Folder::new();
        let path = folder.put("n.arrow", &random::write(&batches, Style { stream: false, codec }));
        assert_eq!(pack(&path), 1);
        let copy_bytes = fs::metadata(&folder.derived("packed")[0]).unwrap().len();
        assert!(copy_bytes < 2 * MIB as u64);

        let engine = engine(64);
        assert!(drain(&engine, &path, &ScanOptions::new().with_ordered(false)) < copy_bytes + copy_bytes / 10);
        assert_eq!(drain(&engine, &path, &ScanOptions::new()), 0);
        let stats = engine.stats();
        assert!(stats.usage.decompressed_bytes == 0 && stats.packed_cache_arrow_bytes == 8 * MIB, "{stats}");
        assert!(stats.usage.unpacked_bytes.abs_diff(16 * MIB as u64) < 10_000, "{stats}");

        let before = engine.stats().usage.packed_bytes;
        assert!(drain(&engine, &path, &ScanOptions::new().with_packing(false)) > 0);
        assert_eq!(engine.stats().usage.packed_bytes, before);
    }
}

#[test]
fn a_copy_tells_the_rows_of_small_batches_without_reading_them() {
    let folder = Folder::new();
    let path = folder.write("small.arrow", &Vec::from_iter((0..3000).map(|at| numbers(at * 100..at * 100 + 100))));
    pack(&path);
    let engine = engine(32);
    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    let before = engine.stats().usage.read_bytes;
    assert_eq!(snapshot.batches().wait().unwrap().len(), 3000);
    assert_eq!((snapshot.num_rows(), engine.stats().usage.read_bytes), (Some(300_000), before));
}

#[test]
fn the_arrow_file_serves_the_columns_that_do_not_pack() {
    let (folder, rows) = (Folder::new(), rows_in(3));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    let half_noise = arrow::compute::concat(&[&noise(rows / 2), &ids.slice(0, rows as usize / 2)]).unwrap();
    let written = batch([("id", ids), ("noise", noise(rows)), ("half", half_noise)]);
    let path = folder.write("mixed.arrow", &[written.slice(0, 1000), written.slice(1000, rows as usize - 1000)]);
    pack(&path);
    assert!(fs::metadata(&folder.derived("packed")[0]).unwrap().len() < 2 * MIB as u64);
    for (mib, caching) in [(64, true), (64, false), (4, true)] {
        let engine = engine(mib);
        let batches = scan(&engine, &path, &ScanOptions::new().with_caching(caching)).unwrap();
        assert!(concat_batches(written.schema_ref(), &batches).unwrap() == written);
        assert!(mib == 4 || engine.stats().usage.read_bytes < 7 * MIB as u64, "{}", engine.stats());
    }
}

#[test]
fn a_field_of_a_struct_is_read_from_the_copy_alone() {
    let folder = Folder::new();
    let path = folder.write("nested.arrow", &[batch([("pair", Arc::new(StructArray::from(numbers(0..rows_in(2)))))])]);
    pack(&path);
    assert!(drain(&engine(64), &path, &ScanOptions::new().with_columns(["pair.id"])) < MIB as u64 / 2);
}

/// A small file whose copy has several units.
fn small_copy(folder: &Folder) -> (PathBuf, RecordBatch, PathBuf) {
    let rows = batch([
        ("id", Arc::new(Int64Array::from_iter_values(0..40))),
        ("word", strings((0..40).map(|row| format!("w{}", row % 3)))),
    ]);
    let path = folder.write("n.arrow", &[rows.slice(0, 25), rows.slice(25, 15)]);
    let engine = builder(16).with_hooks(Hooks { unit_rows: Some(32), ..Hooks::default() }).build().unwrap();
    engine.table(&path).pack(&PackOptions::new()).wait().unwrap();
    (path, rows, folder.derived("packed").remove(0))
}

#[test]
fn no_flipped_bit_and_no_cut_changes_a_row() {
    let folder = Folder::new();
    let (path, rows, copy) = small_copy(&folder);
    let (sound, engine) = (fs::read(&copy).unwrap(), engine(16));
    let flips = (0..sound.len()).step_by(3).map(|at| {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    let cuts = (0..sound.len()).step_by(17).map(|len| sound[..len].to_vec());
    let (mut fell_back, mut tried) = (0, 0);
    for bytes in flips.chain(cuts) {
        // A new inode tells the versions apart even within one tick of the clock.
        fs::rename(folder.put(".next", &bytes), &copy).unwrap();
        let snapshot = engine.table(&path).snapshot().wait().unwrap();
        snapshot.evict(&ScanOptions::new()).unwrap();
        let mut batches = snapshot.scan(&ScanOptions::new()).unwrap().into_iter();
        let read: Vec<_> = batches.by_ref().map(Result::unwrap).collect();
        assert_eq!(concat_batches(rows.schema_ref(), &read).unwrap(), rows);
        fell_back += usize::from(batches.usage().packed_bytes == 0);
        tried += 1;
    }
    // The rest are flips in the padding between units.
    assert!(fell_back > tried / 2, "{fell_back} of {tried}");
}

#[test]
fn damage_that_a_scan_meets_has_the_next_packing_replace_the_copy() {
    for codec in [None, CODECS[1]] {
        let (folder, rows) = (Folder::new(), numbers(0..rows_in(4)));
        let path = folder.put("n.arrow", &random::write(std::slice::from_ref(&rows), Style { stream: false, codec }));
        pack(&path);
        let copy = folder.derived("packed").remove(0);
        let sound = fs::read(&copy).unwrap();
        let mut bytes = sound.clone();
        bytes[sound.len() / 2] ^= 4;
        fs::write(&copy, bytes).unwrap();
        assert!(read(&path).0 == rows);
        assert_eq!((folder.derived("damaged").len(), pack(&path), pack(&path)), (1, 1, 0));
        assert!(folder.derived("damaged").is_empty() && fs::read(&copy).unwrap() == sound);
    }
}

#[test]
fn the_copy_of_an_earlier_version_or_of_another_file_is_not_used() {
    let folder = Folder::new();
    let (path, other) = (folder.write("a.arrow", &[numbers(0..5000)]), folder.write("b.arrow", &[numbers(1..5001)]));
    assert_eq!(pack(folder.path()), 2);
    assert!(read(&path).1 > 0);
    let copies = folder.derived("packed");
    fs::copy(&copies[0], &copies[1]).unwrap();
    assert_eq!(read(&other), (numbers(1..5001), 0));

    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    folder.write("a.arrow", &[numbers(2..5002)]);
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(read(&path), (numbers(2..5002), 0));
    assert_eq!(pack(folder.path()), 2);
    assert!(read(&path).1 > 0 && read(&path).0 == numbers(2..5002));
}

#[test]
fn a_copy_may_be_deleted_or_cut_while_it_is_in_use() {
    let ends: [fn(&Path); 2] = [|copy| fs::remove_file(copy).unwrap(), |copy| drop(fs::File::create(copy))];
    for (end, has_read) in [(ends[0], false), (ends[0], true), (ends[1], false), (ends[1], true)] {
        let (folder, engine) = (Folder::new(), engine(64));
        let path = folder.numbers("n.arrow", 4);
        pack(&path);
        let snapshot = engine.table(&path).snapshot().wait().unwrap();
        assert_eq!(snapshot.batches().wait().unwrap().len(), 1);
        if has_read {
            snapshot.warm(&ScanOptions::new().with_rows(..10)).wait().unwrap();
        }
        end(&folder.derived("packed")[0]);
        let batches = snapshot.scan(&ScanOptions::new()).unwrap().into_iter();
        check_covers(batches.map(|batch| ids(&batch.unwrap())).collect(), 0..rows_in(4));
        assert!(folder.derived("damaged").is_empty());
    }
}

#[test]
fn a_compressed_batch_is_still_streamed_when_its_copy_goes_during_a_scan() {
    let (folder, engine) = (Folder::new(), engine(8));
    let path =
        folder.put("n.arrow", &random::write(&[numbers(0..rows_in(48))], Style { stream: false, codec: CODECS[1] }));
    pack(&path);
    let snapshot = engine.table(&path).snapshot().wait().unwrap();
    snapshot.batches().wait().unwrap();
    fs::remove_file(&folder.derived("packed")[0]).unwrap();
    let batches = snapshot.scan(&ScanOptions::new()).unwrap().into_iter();
    check_covers(batches.map(|batch| ids(&batch.unwrap())).collect(), 0..rows_in(48));
    assert!(engine.stats().usage.decompressed_bytes < 2 * 96 * MIB as u64, "{}", engine.stats());
}

#[test]
fn copies_are_read_under_the_cap_on_open_files() {
    let folder = Folder::new();
    for file in 0..12 {
        folder.write(&format!("{file:02}.arrow"), &[numbers(file * 5000..(file + 1) * 5000)]);
    }
    let engine = builder(16).with_open_files_max(2).build().unwrap();
    assert_eq!(engine.table(folder.path()).pack(&PackOptions::new()).wait().unwrap().packed_files, 12);
    assert!(drain(&engine, folder.path(), &ScanOptions::new()) < 12 * 40_000);
    eventually(|| engine.stats().open_files == 0);
}
