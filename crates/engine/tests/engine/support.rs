//! Files with known contents, engines, and checks.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use rand::prelude::*;
use ringscan::internal::Hooks;
use ringscan::{Engine, EngineBuilder, IoBackend, Result, ScanOptions, Source};
use tempfile::TempDir;

use crate::random::{self, Style};

pub(crate) const MIB: usize = 1 << 20;

/// A folder on the disk that the build is on, since the temporary folder is often tmpfs.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn put(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    pub(crate) fn write(&self, name: &str, batches: &[RecordBatch]) -> PathBuf {
        self.put(name, &random::write(batches, Style::default()))
    }

    /// The files with some extension in the `.ringscan` folder, in the order of their names.
    pub(crate) fn derived(&self, extension: &str) -> Vec<PathBuf> {
        self.derived_in("", extension)
    }

    pub(crate) fn derived_in(&self, folder: &str, extension: &str) -> Vec<PathBuf> {
        files_with(extension, &self.path().join(folder).join(".ringscan"))
    }

    /// One batch of [`numbers`], in which each of the two columns takes `mib` mebibytes.
    pub(crate) fn numbers(&self, name: &str, mib: usize) -> PathBuf {
        self.write(name, &[numbers(0..rows_in(mib))])
    }
}

pub(crate) fn files_with(extension: &str, folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|its| its == extension)).collect();
    paths.sort();
    paths
}

/// Numbers that no encoding makes smaller.
pub(crate) fn noise(rows: i64) -> ArrayRef {
    let mut rng = StdRng::seed_from_u64(rows as u64);
    Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.random::<i64>())))
}

pub(crate) fn rows_in(mib: usize) -> i64 {
    (mib * MIB / 8) as i64
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

/// `id` is the row's number, and `twice` is twice that.
pub(crate) fn numbers(rows: Range<i64>) -> RecordBatch {
    let ids = Int64Array::from(Vec::from_iter(rows));
    batch([("id", Arc::new(ids.clone())), ("twice", Arc::new(ids.unary::<_, Int64Type>(|id| id * 2)))])
}

pub(crate) fn strings(values: impl IntoIterator<Item = String>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

pub(crate) fn builder(mib: usize) -> EngineBuilder {
    Engine::builder().with_memory_bytes(mib * MIB)
}

pub(crate) fn engine(mib: usize) -> Engine {
    builder(mib).build().unwrap()
}

/// Holds one decode worker just before it decodes its first span, until this is dropped.
pub(crate) struct Gate {
    is_open: Arc<AtomicBool>,
    is_holding: Arc<AtomicBool>,
}

impl Gate {
    pub(crate) fn new() -> Self {
        Self { is_open: Arc::default(), is_holding: Arc::default() }
    }

    /// It has a second worker, on which everything else goes on.
    pub(crate) fn engine(&self, mib: usize) -> Engine {
        let (is_open, is_holding) = (Arc::clone(&self.is_open), Arc::clone(&self.is_holding));
        let before_decode = Arc::new(move || {
            if !is_holding.swap(true, Relaxed) {
                eventually(|| is_open.load(Relaxed));
            }
        });
        let hooks = Hooks { before_decode: Some(before_decode), ..Hooks::default() };
        builder(mib).with_decode_threads(2).with_hooks(hooks).build().unwrap()
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding.load(Relaxed)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.is_open.store(true, Relaxed);
    }
}

/// Runs the test that calls this again, alone in a process of its own, and returns false. In that process it returns true.
pub(crate) fn is_alone_in_its_process() -> bool {
    if std::env::var_os("RINGSCAN_TEST_ALONE").is_some() {
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", &test]).env("RINGSCAN_TEST_ALONE", "1").output().unwrap();
    std::io::stderr().write_all(&output.stderr).unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}

/// Where io_uring is refused, the first run is on the fallback.
pub(crate) fn on_each_backend(builder: &EngineBuilder, test: impl Fn(Engine)) {
    for backend in [IoBackend::Auto, IoBackend::Pread] {
        let engine = builder.clone().with_io_backend(backend).build().unwrap();
        engine.stats().io_fallback_reason.iter().for_each(|reason| say_skipped(reason));
        test(engine);
    }
}

/// Goes round the test harness, which hides what passing tests print.
pub(crate) fn say_skipped(what: &str) {
    let _ = writeln!(std::io::stderr(), "SKIPPED: {what}");
}

pub(crate) fn scan(engine: &Engine, source: impl Into<Source>, options: &ScanOptions) -> Result<Vec<RecordBatch>> {
    engine.scan(source, options)?.into_iter().collect()
}

/// One column of some batches, as text.
pub(crate) fn column(batches: &[RecordBatch], at: usize) -> Vec<String> {
    batches.iter().flat_map(|batch| random::values(batch.column(at))).collect()
}

/// The ids that a batch of [`numbers`] covers, after checking its ends and its middle.
pub(crate) fn ids(batch: &RecordBatch) -> Range<i64> {
    let (first, last) = (batch.column(0).as_primitive::<Int64Type>().value(0), batch.num_rows() - 1);
    for (column, factor) in batch.columns().iter().zip(1..) {
        for row in [0, last / 2, last] {
            assert_eq!(column.as_primitive::<Int64Type>().value(row), (first + row as i64) * factor);
        }
    }
    first..first + batch.num_rows() as i64
}

/// Checks that some batches of [`numbers`] have each of `rows` exactly once, in any order.
#[track_caller]
pub(crate) fn check_covers(mut seen: Vec<Range<i64>>, rows: Range<i64>) {
    seen.sort_unstable_by_key(|ids| ids.start);
    let end = seen.iter().fold(rows.start, |next, ids| {
        assert_eq!(ids.start, next, "a row is missing or repeated");
        ids.end
    });
    assert_eq!(end, rows.end);
}

/// Scans a file of [`numbers`] without keeping the batches, and returns the bytes read from disk.
#[track_caller]
pub(crate) fn drain(engine: &Engine, path: &Path, options: &ScanOptions) -> u64 {
    let snapshot = engine.table(path).snapshot().wait().unwrap();
    let mut batches = snapshot.scan(options).unwrap().into_iter();
    check_covers(batches.by_ref().map(|batch| ids(&batch.unwrap())).collect(), 0..snapshot.num_rows().unwrap() as i64);
    batches.usage().read_bytes
}

/// Waits for something that the engine's threads do with no event to show for it.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
