//! Files of each stored format and version, in `tests/golden`. docs/formats.md describes them.
//!
//! `kinds.arrow` has 65,536 rows, with a column for each kind of bound. `index/` is the `.ringscan` folder that was
//! written beside it, and `stage/` is a staging folder after it was scanned and indexed as `s3://golden/kinds.arrow`.
//!
//! `encodings.arrow` has 2,500 rows, with a column for each way of packing. `packed/` is the index folder after it was
//! packed as `s3://golden/encodings.arrow`, in units of 2,048 rows.
//!
//! The indexes in all those are of version 1. `ids.arrow` has 600 rows, with columns of ids and of each kind of sum.
//! `index-2/` is the index folder, of version 2, after it was indexed as `s3://golden/ids.arrow`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use arrow::ipc::reader::FileReader;
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use ringscan::{Engine, IndexReport, PackOptions, ScanOptions, Table};
use ringscan_sql::Session;
use ringscan_stage::Stage;
use ringscan_stage::object_store::ObjectStoreExt;
use ringscan_stage::object_store::memory::InMemory;
use tempfile::TempDir;
use twox_hash::XxHash64;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");
const URL: &str = "s3://golden/kinds.arrow";

/// For each column, a filter that its bounds rule out, and one at the very bound with the rows that pass it.
const FILTERS: [(&str, &str, i64); 9] = [
    ("signed < -4", "signed <= -4", 8192),
    ("unsigned > 7", "unsigned >= 7", 8192),
    ("real < -2.0", "real <= -2.0", 8192),
    ("text > 'text 7'", "text >= 'text 7'", 8192),
    ("long > 'y'", "long > 'x'", 65536),
    ("word < 'a'", "word <= 'a'", 32768),
    ("price > 7", "price >= 7", 8192),
    ("nested.day > DATE '1970-01-08'", "nested.day >= DATE '1970-01-08'", 8192),
    ("signed IS NULL", "flag IS NULL", 8192),
];

/// Contents by relative path.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read_files(folder: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(read_files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn write_files(folder: &Path, files: &Files) {
    for (name, bytes) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), bytes).unwrap();
    }
}

fn golden(name: &str) -> PathBuf {
    Path::new(GOLDEN).join(name)
}

/// A copy of `kinds.arrow` in a new folder, and the golden index as it would be for that copy.
///
/// An index names its file's inode and times, which no checkout keeps. So those 32 bytes and the checksum are
/// replaced, by the documented layout. The index of an object, in `stage/`, is used with no change at all.
fn local_copy() -> (TempDir, Files) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("kinds.arrow");
    fs::copy(golden("kinds.arrow"), &path).unwrap();
    let file = fs::metadata(path).unwrap();
    let nanos = |seconds: i64, nanos: i64| (seconds * 1_000_000_000 + nanos) as u64;
    let identity =
        [file.ino(), file.size(), nanos(file.mtime(), file.mtime_nsec()), nanos(file.ctime(), file.ctime_nsec())];
    let mut indexes = read_files(&golden("index"));
    for index in indexes.values_mut() {
        index[12..44].copy_from_slice(identity.map(u64::to_le_bytes).as_flattened());
        let (body, checksum) = index.split_last_chunk_mut().unwrap();
        *checksum = XxHash64::oneshot(0, body).to_le_bytes();
    }
    (folder, indexes)
}

/// A stage whose bucket holds one object. The ETag counts the puts, so it is always the same.
async fn stage(folder: &Path, name: &str, object: Vec<u8>) -> Stage {
    let bucket = Arc::new(InMemory::new());
    bucket.put(&name.into(), object.into()).await.unwrap();
    Stage::builder(folder).with_store("s3://golden", bucket).build()
}

async fn build_index(engine: &Engine, path: &Path) -> IndexReport {
    engine.table(path).snapshot().await.unwrap().build_index().await.unwrap()
}

/// Each column is first used by a filter that only an index can rule out unread.
async fn check_index_is_used(engine: &Engine, path: &Path) {
    let session = Session::builder(engine).build().unwrap();
    session.register("t", engine.table(path));
    let count = async |filter: &str| {
        let mut batches = session.sql(&format!("SELECT count(*) FROM t WHERE {filter}")).await.unwrap();
        batches.try_next().await.unwrap().unwrap().column(0).as_primitive::<Int64Type>().value(0)
    };
    for (outside, _, _) in FILTERS {
        let pruned_before = engine.stats().usage.pruned_morsels;
        assert_eq!(count(outside).await, 0, "{outside}");
        let usage = engine.stats().usage;
        assert!(usage.pruned_morsels > pruned_before && usage.decompressed_bytes == 0, "{outside}: {usage:?}");
    }
    for (_, inside, rows) in FILTERS {
        assert_eq!(count(inside).await, rows, "{inside}");
    }
    // Indexing again brings it up to the present version, once.
    for expected in [(1, 0), (0, 1)] {
        let report = build_index(engine, path).await;
        assert_eq!((report.indexed_files, report.unchanged_files), expected);
    }
}

#[tokio::test]
async fn an_index_of_version_1_is_used() {
    let (folder, indexes) = local_copy();
    write_files(&folder.path().join(".ringscan"), &indexes);
    check_index_is_used(&Engine::builder().build().unwrap(), folder.path()).await;
}

/// `ids.arrow` as an object, with its indexes in a folder of their own.
async fn ids(stage_folder: &Path, index_folder: &Path) -> (Engine, Table) {
    let stage = stage(stage_folder, "ids.arrow", fs::read(golden("ids.arrow")).unwrap()).await;
    let engine = Engine::builder().with_stage(stage).build().unwrap();
    (engine.clone(), engine.table("s3://golden/ids.arrow").with_index_dir(index_folder))
}

#[tokio::test]
async fn an_index_of_version_2_answers_totals_and_rules_out_ids() {
    let (folder, indexes) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    write_files(indexes.path(), &read_files(&golden("index-2")));
    let (engine, table) = ids(folder.path(), indexes.path()).await;
    let session = Session::builder(&engine).build().unwrap();
    session.register("t", table);
    let ask = async |sql: &str| {
        let row = session.sql(sql).await.unwrap().try_next().await.unwrap().unwrap();
        Vec::from_iter(row.columns().iter().map(|column| array_value_to_string(column, 0).unwrap())).join(" ")
    };
    assert_eq!(
        ask("SELECT count(bytes), sum(bytes), sum(seconds), sum(price), min(user_id) FROM t").await,
        "514 154115 45075.0 1197.00 -3000"
    );
    for absent in ["user_id = -15", "user_id IN (5, 15)", "trace_id = 'trace-0101'"] {
        assert_eq!(ask(&format!("SELECT count(*) FROM t WHERE {absent}")).await, "0");
    }
    let usage = engine.stats().usage;
    assert_eq!((usage.totalled_morsels, usage.pruned_morsels, usage.decompressed_bytes), (1, 3, 0));
    for present in ["user_id = -20", "trace_id = 'trace-0100'"] {
        assert_eq!(ask(&format!("SELECT count(*) FROM t WHERE {present}")).await, "1");
    }
}

#[tokio::test]
async fn an_index_is_written_as_version_2_was() {
    let (folder, indexes) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    ids(folder.path(), indexes.path()).await.1.snapshot().await.unwrap().build_index().await.unwrap();
    assert_eq!(read_files(indexes.path()), read_files(&golden("index-2")));
}

#[tokio::test]
async fn a_staging_folder_of_version_1_is_used() {
    let folder = TempDir::new().unwrap();
    write_files(folder.path(), &read_files(&golden("stage")));
    // The object is all zeros, so rows can come only from its copy.
    let stage = stage(folder.path(), "kinds.arrow", vec![0; fs::read(golden("kinds.arrow")).unwrap().len()]).await;
    check_index_is_used(&Engine::builder().with_stage(stage.clone()).build().unwrap(), URL.as_ref()).await;
    assert_eq!(stage.downloaded_bytes(), 0);
}

#[tokio::test]
async fn a_staging_folder_is_written_as_version_1_was() {
    let folder = TempDir::new().unwrap();
    let stage = stage(folder.path(), "kinds.arrow", fs::read(golden("kinds.arrow")).unwrap()).await;
    build_index(&Engine::builder().with_stage(stage).build().unwrap(), URL.as_ref()).await;
    let written = read_files(folder.path());
    for (name, bytes) in read_files(&golden("stage")) {
        let is_index = name.extension().is_some_and(|extension| extension == "zones");
        assert!(
            written.get(&name).is_some_and(|it| is_index || *it == bytes),
            "{name:?} differs, among {:?}",
            written.keys()
        );
    }
}

#[tokio::test]
async fn a_packed_copy_of_version_1_gives_every_row_and_nothing_is_staged() {
    let (folder, copies) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let stage = stage(folder.path(), "encodings.arrow", fs::read(golden("encodings.arrow")).unwrap()).await;
    write_files(copies.path(), &read_files(&golden("packed")));
    let engine = Engine::builder().with_stage(stage.clone()).build().unwrap();
    let table = engine.table("s3://golden/encodings.arrow").with_index_dir(&copies);
    let scan = table.snapshot().await.unwrap().scan(&ScanOptions::new()).unwrap();
    let ours: Vec<_> = scan.into_stream().try_collect().await.unwrap();

    let reader = FileReader::try_new(fs::File::open(golden("encodings.arrow")).unwrap(), None).unwrap();
    let (schema, theirs) = (reader.schema(), reader.collect::<Result<Vec<_>, _>>().unwrap());
    assert!(concat_batches(&schema, &ours).unwrap() == concat_batches(&schema, &theirs).unwrap());
    // Only the values of the dictionary are decompressed.
    assert!(stage.downloaded_bytes() == 0 && engine.stats().usage.decompressed_bytes < 100, "{}", engine.stats());
    assert_eq!(table.pack(&PackOptions::new()).await.unwrap().unchanged_files, 1);
}
