//! Which files get packed, what is cleared away, and the limit on disk space.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use ringscan::{ErrorKind, PackOptions, PackReport, ScanOptions, Table};

use crate::support::*;

fn pack(table: &Table, options: &PackOptions) -> PackReport {
    table.pack(options).wait().unwrap()
}

/// The names of the Arrow files that some derived files belong to.
fn sources(derived: Vec<PathBuf>) -> Vec<String> {
    let source =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().split(".arrow").next().unwrap().to_owned();
    derived.iter().map(source).collect()
}

/// A file that was written so many hours into the year 2001.
fn hourly(folder: &Folder, name: &str, hour: u64) -> PathBuf {
    let path = folder.write(&format!("{name}.arrow"), &[numbers(0..50_000)]);
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(978_307_200 + hour * 3600);
    File::open(&path).unwrap().set_modified(time).unwrap();
    path
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

#[test]
fn only_new_and_changed_files_are_packed_and_no_arrow_file_is_touched() {
    let (folder, engine) = (Folder::new(), engine(256));
    let (table, first) = (engine.table(folder.path()), hourly(&folder, "a", 0));
    let state = || (fs::read(&first).unwrap(), fs::metadata(&first).unwrap().modified().unwrap());
    let (before, steps) = (state(), Arc::new(Mutex::new(Vec::new())));
    hourly(&folder, "b", 1);
    let its_steps = Arc::clone(&steps);
    let report =
        pack(&table, &PackOptions::new().with_progress(move |done, all| its_steps.lock().unwrap().push((done, all))));
    assert_eq!((report.packed_files, report.arrow_bytes), (2, 2 * size(&first)));
    assert_eq!(report.written_bytes, folder.derived("packed").iter().map(|copy| size(copy)).sum::<u64>());
    assert_eq!(*steps.lock().unwrap(), [(0, 2), (1, 2), (2, 2)]);
    assert!(engine.stats().cache_bytes < 100_000);

    hourly(&folder, "b", 2);
    hourly(&folder, "c", 3);
    fs::remove_file(&folder.derived("zones")[0]).unwrap();
    let report = pack(&table, &PackOptions::new());
    assert_eq!((report.packed_files, report.unchanged_files), (2, 1));
    assert_eq!(table.snapshot().wait().unwrap().build_index().wait().unwrap().unchanged_files, 3);
    assert!(state() == before);
}

#[test]
fn packing_writes_the_same_index_as_indexing() {
    let folder = Folder::new();
    let table = engine(64).table(folder.numbers("n.arrow", 3));
    pack(&table, &PackOptions::new().with_columns(["twice"]));
    let index = folder.derived("zones").remove(0);
    let written = fs::read(&index).unwrap();
    fs::remove_file(&index).unwrap();
    table.snapshot().wait().unwrap().build_index().wait().unwrap();
    assert!(fs::read(&index).unwrap() == written);
}

#[test]
fn columns_add_up_and_a_wrong_name_is_an_error() {
    let folder = Folder::new();
    let path = folder.numbers("day=1/n.arrow", 2);
    let table = engine(64).table(folder.path());
    let packed_files = |names: &[&str]| pack(&table, &PackOptions::new().with_columns(names.to_vec())).packed_files;
    let read_mib = || drain(&engine(64), &path, &ScanOptions::new()) / MIB as u64;
    assert_eq!((packed_files(&["id", "day"]), read_mib()), (1, 2));
    assert_eq!((packed_files(&["twice"]), read_mib()), (1, 0));
    assert_eq!((packed_files(&["id"]), pack(&table, &PackOptions::new()).packed_files), (0, 0));

    let error = table.pack(&PackOptions::new().with_columns(["twise"])).wait().unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("\"twice\""), "{error}");
}

#[test]
fn a_damaged_file_fails_and_the_others_are_packed() {
    let folder = Folder::new();
    hourly(&folder, "a", 0);
    let bad = folder.put("b.arrow", b"ARROW1\0\0 and no more");
    let error = engine(16).table(folder.path()).pack(&PackOptions::new()).wait().unwrap_err();
    assert_eq!((error.path(), sources(folder.derived("packed"))), (Some(bad.as_path()), vec!["a".into()]));
}

#[test]
fn a_packing_that_is_dropped_leaves_nothing() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let packing = gate.engine(16).table(folder.numbers("n.arrow", 8)).pack(&PackOptions::new());
    let entries = || fs::read_dir(folder.path().join(".ringscan")).map_or(0, Iterator::count);
    eventually(|| gate.is_holding() && entries() == 2);
    drop((packing, gate));
    eventually(|| entries() == 0);
}

#[test]
fn what_was_derived_from_files_that_are_gone_is_removed() {
    let folder = Folder::new();
    let (kept, gone, last) = (hourly(&folder, "kept", 0), hourly(&folder, "gone", 0), hourly(&folder, "old/last", 0));
    let engine = engine(16);
    pack(&engine.table(folder.path()), &PackOptions::new());
    let notes = folder.put(".ringscan/notes.packed", b"somebody's own");
    let draft = folder.put(".ringscan/.draft-killed", b"half a copy");
    // A table of one file shares its folder with others.
    assert_eq!(pack(&engine.table(&kept), &PackOptions::new()).removed_files, 0);

    fs::remove_file(gone).and(fs::remove_file(last)).unwrap();
    assert_eq!(pack(&engine.table(folder.path()), &PackOptions::new()).removed_files, 2);
    assert_eq!(sources(folder.derived("zones")), ["kept"]);
    assert!(folder.derived("packed").len() == 2 && notes.exists() && !draft.exists());
    assert_eq!(fs::read_dir(folder.path().join("old/.ringscan")).unwrap().count(), 0);
}

#[test]
fn a_shared_folder_loses_only_what_belonged_to_this_table() {
    let (ours, theirs, shared, engine) = (Folder::new(), Folder::new(), Folder::new(), engine(16));
    let table = |folder: &Folder| engine.table(folder.path()).with_index_dir(shared.path());
    for (folder, name) in [(&ours, "kept"), (&ours, "day=1/gone"), (&theirs, "unmounted")] {
        hourly(folder, name, 0);
    }
    pack(&table(&ours), &PackOptions::new());
    pack(&table(&theirs), &PackOptions::new());
    let only_indexed = hourly(&ours, "indexed", 0);
    table(&ours).snapshot().wait().unwrap().build_index().wait().unwrap();

    fs::remove_dir_all(ours.path().join("day=1")).and(fs::remove_file(only_indexed)).unwrap();
    drop(theirs);
    assert_eq!(pack(&table(&ours), &PackOptions::new()).removed_files, 2);
    for extension in ["packed", "zones"] {
        assert_eq!(sources(files_with(extension, shared.path())), ["kept", "unmounted"]);
    }
}

#[test]
fn under_a_limit_the_newest_files_have_the_copies() {
    let folder = Folder::new();
    let table = engine(16).table(folder.path());
    for (name, hour) in [("a", 3), ("b", 1), ("c", 2)] {
        hourly(&folder, name, hour);
    }
    let copy_bytes = pack(&table, &PackOptions::new()).written_bytes / 3;
    let limited = PackOptions::new().with_disk_bytes_max(copy_bytes * 5 / 2);
    let report = pack(&table, &limited);
    assert_eq!((report.unchanged_files, report.left_out_files), (2, 1));
    assert_eq!(sources(folder.derived("packed")), ["a", "c"]);

    hourly(&folder, "d", 4);
    let report = pack(&table, &limited);
    assert_eq!((report.packed_files, report.unchanged_files, report.left_out_files), (1, 1, 2));
    assert_eq!(sources(folder.derived("packed")), ["a", "d"]);

    // A file whose copy can never fit does not keep the others from theirs.
    folder.numbers("huge.arrow", 8);
    let report = pack(&table, &PackOptions::new().with_disk_bytes_max(copy_bytes * 29 / 10));
    assert_eq!((report.packed_files, report.left_out_files), (0, 3));
    assert_eq!(sources(folder.derived("packed")), ["a", "d"]);
}

#[test]
fn a_copy_stays_if_one_with_more_columns_would_not_fit() {
    let folder = Folder::new();
    let table = engine(16).table(hourly(&folder, "a", 0));
    let copy_bytes = pack(&table, &PackOptions::new().with_columns(["id"])).written_bytes;
    assert_eq!(pack(&table, &PackOptions::new().with_disk_bytes_max(copy_bytes * 3 / 2)).left_out_files, 1);
    assert_eq!(size(&folder.derived("packed")[0]), copy_bytes);
}

#[test]
fn another_tables_copies_outlast_a_table_that_only_shares_their_folder() {
    let (home, engine) = (Folder::new(), engine(16));
    let (own, shared) = (hourly(&home, "own", 0), home.path().join(".ringscan"));
    let mounted = hourly(&home, "mount/theirs", 0);
    pack(&engine.table(&mounted).with_index_dir(&shared), &PackOptions::new());
    fs::remove_file(mounted).unwrap();
    for table in [engine.table(&own), engine.table(&own).with_index_dir(&shared)] {
        assert_eq!(pack(&table, &PackOptions::new()).removed_files, 0);
    }
}

#[test]
fn a_watched_table_packs_its_files_as_they_arrive() {
    let (folder, engine) = (Folder::new(), engine(16));
    let first = hourly(&folder, "a", 0);
    folder.put("half.arrow", b"ARROW1\0\0 and no more yet");
    let packing = engine.auto_pack(&PackOptions::new()).unwrap();
    packing.watch(&engine.table(folder.path()));
    eventually(|| sources(folder.derived("packed")) == ["a"]);
    assert!(engine.stats().groups["auto-pack"].read_bytes > 0);

    hourly(&folder, "half", 1);
    fs::remove_file(first).unwrap();
    eventually(|| sources(folder.derived("packed")) == ["half"] && sources(folder.derived("zones")) == ["half"]);
    assert!(drain(&engine, folder.path(), &ScanOptions::new()) < 400_000);
}
