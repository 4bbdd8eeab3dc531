//! A scan's batches for code that blocks.

use std::iter::FusedIterator;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use futures_util::StreamExt;

use super::cancel::CancelHandle;
use super::stream::ScanStream;
use crate::Result;
use crate::runtime::{Account, Usage};

/// A scan's batches as a blocking iterator. It is safe to block in on a Rayon thread, because the engine's
/// workers are threads of their own.
#[derive(Debug)]
#[must_use = "iterators do nothing unless consumed"]
pub struct Batches(pub(super) ScanStream);

impl Batches {
    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// What the scan has used so far.
    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// Lets another thread cancel the scan while this one is blocked in it.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.0.cancel_handle()
    }

    /// The same batches as a [`RecordBatchReader`], which is what Arrow's writers and its C stream interface take.
    ///
    /// ```
    /// use ringscan::arrow_array::RecordBatchReader;
    /// use ringscan::{Engine, ScanOptions};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let scan = Engine::builder().build()?.scan(path, &ScanOptions::new().with_columns(["country"]))?;
    /// let reader: Box<dyn RecordBatchReader + Send> = Box::new(scan.into_iter().into_reader());
    /// assert_eq!(reader.schema().field(0).name(), "country");
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn into_reader(self) -> BatchReader {
        BatchReader(self)
    }

    /// Lets a test wait until the scan has read as far ahead as it is going to.
    #[doc(hidden)]
    pub fn running_loads(&self) -> usize {
        self.0.running_loads()
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        self.0.account()
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        pollster::block_on(self.0.next())
    }
}

impl FusedIterator for Batches {}

/// A scan's batches as a [`RecordBatchReader`]. Each error is an [`ArrowError::ExternalError`] with the engine's
/// [`Error`](crate::Error) inside.
#[derive(Debug)]
#[must_use = "iterators do nothing unless consumed"]
pub struct BatchReader(Batches);

impl Iterator for BatchReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map_err(ArrowError::from))
    }
}

impl FusedIterator for BatchReader {}

impl RecordBatchReader for BatchReader {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }
}
