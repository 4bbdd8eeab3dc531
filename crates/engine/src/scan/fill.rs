//! Fills the cache with a request's chunks, or empties it of them. Nobody takes these chunks, and nothing stays pinned.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::file_set::{BatchLocation, FileSet};
use super::options::ScanOptions;
use super::pipeline::Pipeline;
use super::progress::Progress;
use super::projection::Projection;
use super::request::{Purpose, Request};
use super::scanner::Scanner;
use super::task::Collected;
use crate::Result;
use crate::runtime::{Task, guarded};

/// Loads what the options name in file order, until that is done or the budget is full.
pub(crate) fn warm(scanner: &Arc<Scanner>, files: &Arc<FileSet>, options: &ScanOptions) -> Task<()> {
    let pipeline = Request::new(scanner, files, options, Purpose::Warm).and_then(Pipeline::new);
    let budget_bytes = scanner.store.memory().budget_bytes();
    scanner.workers().spawn(async move { drain(pipeline?, budget_bytes).await })
}

/// Keeps a pipeline moving until it ends, or has read or decompressed more than `bytes_max`. What packing has saved in
/// the cache does not count.
async fn drain(pipeline: Pipeline, bytes_max: u64) -> Result<()> {
    while let Some(collected) = poll_fn(|context| pipeline.poll_next(0, context)).await {
        if let Collected::Failed(error) = collected? {
            return Err(error);
        }
        let usage = pipeline.request().account().usage();
        let saved_bytes = pipeline.request().scanner.store.packed_totals().saved_bytes() as u64;
        if usage.read_bytes.max(usage.decompressed_bytes) > bytes_max.saturating_add(saved_bytes) {
            break;
        }
    }
    Ok(())
}

pub(crate) fn evict(scanner: &Scanner, files: &FileSet, options: &ScanOptions) -> Result<()> {
    scanner.workers().check_process()?;
    let projection = Projection::new(&files.schema, options.columns.as_deref())?;
    scanner.store.evict_columns(files.files.iter().map(|file| projection.bind(file, false)));
    Ok(())
}

/// A prefetch of one batch. While this lives, the chunks that it has read and nobody has used take room from others.
pub(crate) struct Prefetching {
    scanner: Arc<Scanner>,
    account_id: u64,
    progress: Arc<Progress>,
    _task: Task<()>,
}

impl Prefetching {
    pub(crate) fn start(
        scanner: &Arc<Scanner>,
        files: &Arc<FileSet>,
        batch: BatchLocation,
        options: &ScanOptions,
    ) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let request = Request::new(scanner, files, options, Purpose::Prefetch(Arc::clone(&progress)))?.within(batch);
        let (account_id, pipeline) = (request.account().id, Pipeline::new(request)?);
        scanner.store.prefetched().begin(account_id);
        let its_progress = Arc::clone(&progress);
        let task = scanner.workers().spawn(async move {
            its_progress.end(guarded(drain(pipeline, u64::MAX)).await);
            Ok(())
        });
        Ok(Self { scanner: Arc::clone(scanner), account_id, progress, _task: task })
    }

    /// Whether it has ended, or is paused until some prefetched chunks are used.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.scanner.is_inherited() || self.progress.is_at_rest()
    }

    pub(crate) fn poll_rest(&self, context: &Context<'_>) -> Poll<Result<()>> {
        self.scanner.workers().check_process()?;
        self.progress.poll_rest(context)
    }
}

impl Drop for Prefetching {
    fn drop(&mut self) {
        if !self.scanner.is_inherited() {
            self.scanner.store.prefetched().end(self.account_id);
        }
    }
}
