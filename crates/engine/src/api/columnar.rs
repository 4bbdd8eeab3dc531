//! For engines that work a column at a time: hint at what comes next, then ask for each column.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow_array::{ArrayRef, new_empty_array};

use super::batch_handle::BatchHandle;
use super::engine::Engine;
use crate::runtime::Counter;
use crate::scan::{Batches, CancelHandle, Column, Prefetching, Purpose, Request, Scan, ScanOptions};
use crate::{Error, Result};

impl Engine {
    /// Starts reading columns into the cache, giving way to reads that somebody is waiting for.
    ///
    /// This is a hint. It pins nothing, and it leaves errors in the file for [`materialize`](Self::materialize) to
    /// report. It pauses while prefetched chunks that nobody has used fill half the budget, and goes on as they are used.
    ///
    /// ```
    /// use ringscan::Engine;
    /// use ringscan::arrow_array::{cast::AsArray, types::Int64Type};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let engine = Engine::builder().build()?;
    /// for batch in engine.table(path).snapshot().wait()?.batches().wait()? {
    ///     let _hint = engine.prefetch(&batch, ["session_id", "bitrate_kbps"])?;
    ///     let sessions = engine.materialize(&batch, "session_id")?.into_contiguous()?;
    ///     assert_eq!(sessions.as_primitive::<Int64Type>().len() as u64, batch.num_rows());
    ///     for bitrates in engine.materialize(&batch, "bitrate_kbps")? {
    ///         assert!(!bitrates?.is_empty());
    ///     }
    /// }
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn prefetch(
        &self,
        batch: &BatchHandle,
        columns: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Result<Prefetch> {
        self.prefetch_with(batch, &ScanOptions::new().with_columns(columns))
    }

    /// [`prefetch`](Self::prefetch) for the columns and rows that the options name, in their group and under their
    /// timeout. Rows count from the start of the batch.
    pub fn prefetch_with(&self, batch: &BatchHandle, options: &ScanOptions) -> Result<Prefetch> {
        self.check_owns(batch)?;
        Ok(Prefetch(Prefetching::start(&self.scanner, batch.snapshot.file_set(), batch.location.clone(), options)?))
    }

    /// One column's arrays, lazily and in row order: from the cache, from a read that is in flight, or from disk.
    pub fn materialize(&self, batch: &BatchHandle, column: impl Into<Column>) -> Result<Materialized> {
        let options = ScanOptions::new().with_columns([column]).with_batch_rows_max(usize::MAX);
        let scan = self.materialize_with(batch, &options)?;
        if scan.schema().fields().len() != 1 {
            return Err(Error::invalid("several columns have this name; pick one by position")
                .in_column(scan.schema().field(0).name()));
        }
        Ok(Materialized(scan.into_iter()))
    }

    /// Several columns of one batch in step, as a [`Scan`]: iterate over it, or await it as a stream. All the options
    /// apply, and rows count from the start of the batch.
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use ringscan::{Engine, ScanOptions};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// # futures::executor::block_on(async {
    /// let engine = Engine::builder().build()?;
    /// let batch = &engine.table(path).snapshot().await?.batches().await?[0];
    /// let options = ScanOptions::new().with_columns(["session_id", "event"]).with_rows(10..60).with_group("acme", 1);
    /// let mut hint = engine.prefetch_with(batch, &options)?;
    /// (&mut hint).await?;
    /// let mut parts = engine.materialize_with(batch, &options)?.into_stream();
    /// while let Some(part) = parts.try_next().await? {
    ///     assert_eq!(part["session_id"].len(), part["event"].len());
    /// }
    /// assert_eq!(parts.usage().read_bytes, 0);
    /// # Ok::<(), ringscan::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn materialize_with(&self, batch: &BatchHandle, options: &ScanOptions) -> Result<Scan> {
        self.check_owns(batch)?;
        let request = Request::new(&self.scanner, batch.snapshot.file_set(), options, Purpose::Deliver)?;
        Scan::new(request.within(batch.location.clone()))
    }

    fn check_owns(&self, batch: &BatchHandle) -> Result<()> {
        if !Arc::ptr_eq(&self.scanner, batch.snapshot.scanner()) {
            return Err(Error::invalid("the batch handle comes from another engine"));
        }
        Ok(())
    }
}

/// A prefetch that is under way. Keep it until its columns have been used: dropping it cancels what has not been read.
///
/// It can be awaited, or [waited for](Self::wait). That ends when it [is finished](Self::is_finished), with the error
/// that stopped it if there was one. Await it as `(&mut prefetch).await` to keep it going afterwards.
#[must_use = "dropping this cancels the prefetch"]
pub struct Prefetch(Prefetching);

// A prefetch has no state that a panic of its caller could leave half changed.
impl UnwindSafe for Prefetch {}
impl RefUnwindSafe for Prefetch {}

impl Prefetch {
    /// Whether it has read all that it can for now: everything, or as much as there is room for until some prefetched
    /// chunks are used.
    pub fn is_finished(&self) -> bool {
        self.0.is_at_rest()
    }

    /// Blocks until it [is finished](Self::is_finished). This is safe on a Rayon thread.
    pub fn wait(&mut self) -> Result<()> {
        pollster::block_on(self)
    }
}

impl Future for Prefetch {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_rest(context)
    }
}

impl fmt::Debug for Prefetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefetch").field("finished", &self.is_finished()).finish()
    }
}

/// One column of one batch, as a blocking iterator of arrays. It is safe to block in on a Rayon thread.
#[derive(Debug)]
#[must_use = "nothing is read until this is consumed"]
pub struct Materialized(Batches);

impl Materialized {
    /// Lets another thread cancel the read while this one is blocked in it.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.0.cancel_handle()
    }

    /// The rest of the column as one array, for code that indexes whole columns. A column of more than one
    /// chunk is copied to the heap, outside the budget.
    pub fn into_contiguous(self) -> Result<ArrayRef> {
        let (schema, account) = (self.0.schema(), Arc::clone(self.0.account()));
        let arrays = self.collect::<Result<Vec<_>>>()?;
        if arrays.is_empty() {
            return Ok(new_empty_array(schema.field(0).data_type()));
        }
        let joined = ringscan_ipc_reader::join(&arrays)
            .map_err(|error| Error::from_reader(&error).in_column(schema.field(0).name()))?;
        if arrays.len() > 1 {
            account.add(Counter::CopiedBytes, joined.get_buffer_memory_size() as u64);
        }
        Ok(joined)
    }
}

impl Iterator for Materialized {
    type Item = Result<ArrayRef>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(|batch| Arc::clone(batch.column(0))))
    }
}
