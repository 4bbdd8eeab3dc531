//! `--query-log`: a line of JSON for each query that has ended.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use ringscan_sql::QueryRecord;
use serde_json::json;

use crate::log::timestamp;
use ringscan_writer::text::escape_controls;

pub(super) struct QueryLog {
    path: PathBuf,
    /// With whether its last write failed, so that a full disk is reported once.
    file: Mutex<(File, bool)>,
}

/// Statements may tell of every tenant's data, so a new file is for its owner alone.
fn open(path: &Path) -> Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write to {}", path.display()))
}

impl QueryLog {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), file: Mutex::new((open(path)?, false)) })
    }

    /// Follows a rotation of the file.
    pub(super) fn reopen(&self) -> Result<()> {
        *self.file.lock().unwrap_or_else(PoisonError::into_inner) = (open(&self.path)?, false);
        Ok(())
    }

    /// The keys are the columns of `system.queries`.
    pub(super) fn write(&self, query: &QueryRecord) {
        let line = json!({
            "id": query.id,
            "tenant": Some(&query.tenant).filter(|name| !name.is_empty()),
            "text": *query.text,
            "state": query.state.name(),
            "started_at": timestamp(query.started_at),
            "elapsed_seconds": query.elapsed.as_secs_f64(),
            "waited_seconds": query.waited.as_secs_f64(),
            "cpu_seconds": query.processor_time.as_secs_f64(),
            "result_rows": query.rows,
            "peak_memory_bytes": query.peak_memory_bytes,
            "bytes_from_disk": query.read_bytes,
            "bytes_from_cache": query.cached_bytes,
            "error": query.error,
        });
        let line = escape_controls(&format!("{line}\n")).into_owned();
        let (file, has_failed) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let failure = file.write_all(line.as_bytes()).err();
        if let Some(error) = failure.as_ref().filter(|_| !*has_failed) {
            tracing::warn!(target: "ringscan::server", "cannot write to {}: {error}", self.path.display());
        }
        *has_failed = failure.is_some();
    }
}
