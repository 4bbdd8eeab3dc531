//! Whether reads of a path really bypass the page cache, and how fast they go.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::ipc::writer::FileWriter;
use nix::sys::resource::{UsageWho, getrusage};
use ringscan::{Engine, ScanOptions, Snapshot};
use tempfile::NamedTempFile;

use super::Finding;
use ringscan_writer::Draft;

const TEST_BYTES: u64 = 64 << 20;
const DURATION: Duration = Duration::from_secs(1);
const FIX: &str =
    "keep the files on ext4 or XFS on a local disk; in a container, on a volume and not in its own layers";

/// Reads the largest Arrow file under `path`, or a temporary one beside it if that is too small to time.
pub(super) fn examine(engine: &Engine, path: &Path) -> Result<Vec<Finding>> {
    let size = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
    // The current folder may be a whole home, which is not worth a search.
    let listed =
        (path != Path::new(".")).then(|| engine.table(path).with_schema(Schema::empty().into()).snapshot().wait());
    let largest =
        listed.and_then(Result::ok).and_then(|files| files.paths().max_by_key(|path| size(path)).map(Path::to_owned));
    let known = largest.as_deref().unwrap_or(path);
    let folder = if fs::metadata(known)?.is_dir() { known } else { known.parent().unwrap_or(known) };
    let scratch = largest.as_ref().is_none_or(|path| size(path) < TEST_BYTES).then(|| write_test_file(folder));
    match (scratch, &largest) {
        (Some(Ok(scratch)), _) => {
            // The snapshot holds it open, so it can go at once, and Ctrl-C leaves nothing.
            let snapshot = engine.table(&scratch).snapshot().wait()?;
            drop(scratch);
            measure(engine, &snapshot)
        }
        (_, Some(largest)) => measure(engine, &engine.table(largest).snapshot().wait()?),
        (failed, None) => {
            let cause = failed.and_then(Result::err).map(|error| error.to_string()).unwrap_or_default();
            let found =
                format!("not tried, nor the disk's speed: no Arrow file was found, and none can be written ({cause})");
            Ok(vec![Finding::short("O_DIRECT", found, "name a file or folder of your data: ringscan doctor PATH")])
        }
    }
}

fn write_test_file(folder: &Path) -> Result<NamedTempFile> {
    let draft = Draft::create(&Path::new(".").join(folder))?;
    // Values that no layer below can compress.
    let values = (0..1_i64 << 20).map(|row| (row * row).wrapping_mul(0x5851_f42d_4c95_7f2d));
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)])?;
    let mut writer = FileWriter::try_new(BufWriter::new(&draft.file), &batch.schema())?;
    (0..TEST_BYTES >> 23).try_for_each(|_| writer.write(&batch))?;
    writer.into_inner()?.flush()?;
    Ok(draft.finish()?)
}

fn measure(engine: &Engine, snapshot: &Snapshot) -> Result<Vec<Finding>> {
    let options = ScanOptions::new().with_caching(false).with_ordered(false);
    let counts = || {
        anyhow::Ok((
            engine.stats().usage.read_bytes as f64,
            getrusage(UsageWho::RUSAGE_SELF)?.block_reads() as f64 * 512.0,
        ))
    };
    let (before, began) = (counts()?, Instant::now());
    while began.elapsed() < DURATION {
        snapshot
            .scan(&options)?
            .into_iter()
            .take_while(|_| began.elapsed() < DURATION)
            .try_for_each(|batch| batch.map(drop))?;
    }
    let (after, seconds) = (counts()?, began.elapsed().as_secs_f64());
    let (read_bytes, device_bytes) = (after.0 - before.0, after.1 - before.1);
    let direct = match engine.stats().buffered_reason {
        Some(reason) => Finding::short("O_DIRECT", format_args!("not available: {reason}"), FIX),
        None if device_bytes < read_bytes / 2.0 => {
            Finding::short("O_DIRECT", "accepted, but the reads did not reach a local disk", FIX)
        }
        None => Finding::fine("O_DIRECT", "available, and reads bypass the page cache"),
    };
    let source = if direct.fix.is_some() { ", perhaps from the page cache" } else { "" };
    let speed = Finding::fine(
        "disk",
        format_args!("{:.2} GB/s in a scan of {seconds:.1} s{source}", read_bytes / 1e9 / seconds),
    );
    Ok(vec![direct, speed])
}
