//! A scan as callers see it: before it starts, and as streams of record batches.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures_core::{FusedStream, Stream};
use ringscan_kernels::{Columns, Filter, Totals};

use super::blocking::Batches;
use super::cancel::CancelHandle;
use super::delivery::Delivery;
use super::pipeline::Pipeline;
use super::request::Request;
use super::task::Collected;
use crate::runtime::{Account, Usage};
use crate::zones::RowAddress;
use crate::{Error, Result};

const PARTITIONS_MAX: usize = 1 << 16;
/// After so many steps that made no batch, a stream lets the other tasks of its thread run.
const STEPS_PER_TURN: usize = 32;

/// A scan that has not started. Iterate over it, or turn it into one or more streams.
///
/// Nothing is read before the first batch is asked for. Dropping the scan cancels its reads and frees its
/// memory. After an error it yields nothing more.
///
/// Batches point into the engine's pool. They may be kept for any time: once callers hold a quarter of the
/// budget, further batches are copies on the heap.
#[must_use = "a scan reads nothing until it is consumed"]
pub struct Scan {
    pipeline: Arc<Pipeline>,
}

impl Scan {
    pub(crate) fn new(request: Request) -> Result<Self> {
        Ok(Self { pipeline: Arc::new(Pipeline::new(request)?) })
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.pipeline.request().output)
    }

    /// Lets any thread cancel the scan, with all its partitions.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle::of(&self.pipeline)
    }

    /// The batches as a `Stream`, which works under any runtime.
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use ringscan::{Engine, ScanOptions};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// # futures::executor::block_on(async {
    /// let engine = Engine::builder().build()?;
    /// let snapshot = engine.table(path).snapshot().await?;
    /// let mut batches = snapshot.scan(&ScanOptions::new().with_columns(["country"]))?.into_stream();
    /// while let Some(batch) = batches.try_next().await? {
    ///     assert_eq!(batch.num_columns(), 1);
    /// }
    /// # Ok::<(), ringscan::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn into_stream(self) -> ScanStream {
        ScanStream::new(self.pipeline, 0)
    }

    /// `count` streams that share the work, and at least one. Every row goes to exactly one of them: whichever
    /// asks first. If the scan is ordered, each stream's batches are in file order.
    ///
    /// ```
    /// use futures::executor::block_on_stream;
    /// use ringscan::{Engine, Result, ScanOptions, ScanStream};
    ///
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let scan = Engine::builder().build()?.scan(path, &ScanOptions::new().with_ordered(false))?;
    /// let count = |part: ScanStream| block_on_stream(part).map(|batch| Ok(batch?.num_rows())).sum::<Result<usize>>();
    /// let parts = scan.into_partitions(4).into_iter();
    /// let threads: Vec<_> = parts.map(|part| std::thread::spawn(move || count(part))).collect();
    /// assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()?, 1000);
    /// # Ok::<(), ringscan::Error>(())
    /// ```
    pub fn into_partitions(self, count: usize) -> Vec<ScanStream> {
        let count = count.clamp(1, PARTITIONS_MAX);
        self.pipeline.queue.set_consumers(count);
        (0..count).map(|consumer| ScanStream::new(Arc::clone(&self.pipeline), consumer)).collect()
    }
}

impl IntoIterator for Scan {
    type Item = Result<RecordBatch>;
    type IntoIter = Batches;

    fn into_iter(self) -> Batches {
        self.into_stream().into_blocking()
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("schema", &self.schema()).finish_non_exhaustive()
    }
}

/// A scan's batches, or one partition's, as a `Stream`.
#[must_use = "streams do nothing unless polled"]
pub struct ScanStream {
    /// `None` once the stream has ended, so that the scan's files close.
    pipeline: Option<Arc<Pipeline>>,
    /// This stream's number among the scan's partitions.
    consumer: usize,
    schema: SchemaRef,
    /// Each consumer has its own, since a filter learns as it goes.
    filter: Option<Filter>,
    /// The scan's, if this stream was the first to end.
    totals: Vec<Totals>,
    account: Arc<Account>,
    cancel_handle: CancelHandle,
    /// The morsel that is being cut into batches.
    delivery: Option<Delivery>,
    last_addresses: Range<RowAddress>,
    waiting_since: Option<Instant>,
}

impl ScanStream {
    fn new(pipeline: Arc<Pipeline>, consumer: usize) -> Self {
        Self {
            consumer,
            schema: Arc::clone(&pipeline.request().output),
            filter: pipeline.request().exact_filter.as_ref().map(|filter| filter.for_consumer()),
            totals: Vec::new(),
            account: Arc::clone(pipeline.request().account()),
            cancel_handle: CancelHandle::of(&pipeline),
            pipeline: Some(pipeline),
            delivery: None,
            last_addresses: Range::default(),
            waiting_since: None,
        }
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// What the whole scan has used so far, all its partitions together.
    pub fn usage(&self) -> Usage {
        self.account.usage()
    }

    /// Lets any thread cancel the whole scan, with all its partitions.
    pub fn cancel_handle(&self) -> CancelHandle {
        self.cancel_handle.clone()
    }

    /// The same batches as a blocking iterator.
    pub fn into_blocking(self) -> Batches {
        Batches(self)
    }

    /// Where the last batch was in its file. For a batch of a run it is all of the run.
    pub(crate) fn last_addresses(&self) -> Range<RowAddress> {
        self.last_addresses.clone()
    }

    pub(super) fn running_loads(&self) -> usize {
        self.pipeline.as_ref().map_or(0, |pipeline| pipeline.queue.running_loads())
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Calls `use_rows` with the next step of rows. They have not been filtered, and their order is not checked.
    #[doc(hidden)]
    pub fn poll_step<T>(
        &mut self,
        context: &Context<'_>,
        use_rows: impl FnOnce(&dyn Columns, Range<usize>) -> T,
    ) -> Poll<Option<Result<T>>> {
        let item = ready!(self.poll_delivery(context, |delivery, request, _| {
            delivery.next_step(request).map(|(columns, rows)| use_rows(columns, rows))
        }));
        Poll::Ready(self.end_unless_ok(item))
    }

    /// Once the stream has ended: the totals of the rows that were left out because zones have those. Each comes from one
    /// partition.
    #[doc(hidden)]
    pub fn take_totals(&mut self) -> Vec<Totals> {
        std::mem::take(&mut self.totals)
    }

    fn poll_batch(&mut self, context: &Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        for _ in 0..STEPS_PER_TURN {
            let mut addresses = None;
            let batch = ready!(self.poll_delivery(context, |delivery, request, filter| match filter {
                Some(filter) => delivery.sieve(request, filter),
                None => delivery.next_batch(request).map(|(batch, its)| {
                    addresses = Some(its);
                    Some(batch)
                }),
            }));
            self.last_addresses = addresses.unwrap_or_default();
            match batch.map(Result::transpose) {
                Some(None) => {}
                item => return Poll::Ready(item.flatten()),
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// Calls `use_delivery` once there is a morsel with rows left.
    fn poll_delivery<T>(
        &mut self,
        context: &Context<'_>,
        use_delivery: impl FnOnce(&mut Delivery, &Request, Option<&mut Filter>) -> Result<T>,
    ) -> Poll<Option<Result<T>>> {
        let Some(pipeline) = &self.pipeline else { return Poll::Ready(None) };
        pipeline.request().scanner.workers().check_process()?;
        loop {
            if let Some(delivery) = &mut self.delivery
                && !delivery.is_empty()
                && !pipeline.queue.has_failed()
            {
                let item = use_delivery(delivery, pipeline.request(), self.filter.as_mut());
                // An empty delivery is dropped at once, so that only the caller's batches keep its chunks alive.
                if delivery.is_empty() {
                    self.delivery = None;
                }
                return Poll::Ready(Some(item));
            }
            self.delivery = None;
            let polled = pipeline.poll_next(self.consumer, context);
            if polled.is_pending() {
                self.waiting_since.get_or_insert_with(Instant::now);
            } else if let Some(since) = self.waiting_since.take() {
                self.account.note_wait(since.elapsed());
            }
            let Some(collected) = ready!(polled) else {
                self.totals = std::mem::take(&mut *pipeline.request().totals.lock());
                return Poll::Ready(None);
            };
            self.delivery = Some(into_delivery(collected?, pipeline.request())?);
        }
    }

    /// After the last item, or an error, the stream lets go of the scan.
    fn end_unless_ok<T>(&mut self, item: Option<Result<T>>) -> Option<Result<T>> {
        if !matches!(item, Some(Ok(_))) {
            (self.delivery, self.filter) = (None, None);
            if let (Some(pipeline), Some(Err(error))) = (self.pipeline.take(), &item)
                && !pipeline.request().scanner.is_inherited()
            {
                pipeline.queue.fail_late(error.clone());
            }
        }
        item
    }
}

fn into_delivery(collected: Collected, request: &Request) -> Result<Delivery> {
    match collected {
        Collected::Chunks(morsel, chunks) => {
            // Chunks from the cache have not passed a load that knew of this scan's filter.
            if let Some(skipping) = &request.skipping
                && morsel.has_unknown_zones
            {
                skipping.pruning.learn(&morsel.span, |at| chunks.get(at));
            }
            Delivery::new(request, &morsel, &chunks)
        }
        Collected::Delivery(delivery) => Ok(delivery),
        Collected::Failed(error) => Err(error),
        Collected::Nothing => Err(Error::broken("a scan's load kept no chunks for it")),
    }
}

impl Stream for ScanStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = ready!(self.poll_batch(context));
        Poll::Ready(self.end_unless_ok(item))
    }
}

impl FusedStream for ScanStream {
    fn is_terminated(&self) -> bool {
        self.pipeline.is_none()
    }
}

impl Drop for ScanStream {
    fn drop(&mut self) {
        if let Some(pipeline) = &self.pipeline
            && !pipeline.request().scanner.is_inherited()
        {
            pipeline.queue.leave(self.consumer);
        }
    }
}

impl fmt::Debug for ScanStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanStream").field("partition", &self.consumer).finish_non_exhaustive()
    }
}
