//! Scans: from options to morsels to record batches.

mod delivery;
mod morsel;
mod options;
mod order;
mod plan;
mod probing;
mod projection;
mod pruning;
mod queue;
mod report;
mod sieve;
mod sorted;
mod warm;
mod zone_table;

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures_core::{FusedStream, Stream};
use futures_util::StreamExt;

use self::delivery::{Delivery, null_rows_max};
pub(crate) use self::morsel::{Batch, Morsel, Target};
pub use self::options::{Column, ScanOptions};
pub(crate) use self::order::Followers;
pub(crate) use self::plan::{BatchPlace, count_rows};
use self::probing::Probing;

pub(crate) use self::projection::{Projection, unknown};
use self::pruning::Pruning;
use self::queue::Queue;
pub use self::sieve::{ColumnZones, Sieve, ZoneTable};
use self::sorted::SortCheck;
use crate::account::Account;
use crate::zones::Place;
use crate::{Error, Result, Snapshot, Usage};

const BATCH_ROWS_MAX: usize = 1 << 24;
const PARTITIONS_MAX: usize = 1 << 16;

/// Everything that a scan was asked, checked.
#[derive(Clone)]
pub(crate) struct Request {
    snapshot: Snapshot,
    projection: Arc<Projection>,
    options: ScanOptions,
    only: Option<BatchPlace>,
    account: Arc<Account>,
    skipping: Option<Arc<Skipping>>,
    sorted: Option<Arc<SortCheck>>,
}

/// The two ways in which a scan with a filter reads less.
pub(crate) struct Skipping {
    pub(crate) pruning: Pruning,
    pub(crate) probing: Probing,
}

impl Request {
    pub(crate) fn with_sieve(self, sieve: Arc<dyn Sieve>) -> Self {
        let probing = Probing::new(Arc::clone(&sieve), Arc::clone(&self.projection.schema));
        Self { skipping: Some(Arc::new(Skipping { pruning: Pruning::new(sieve), probing })), ..self }
    }

    pub(crate) fn new(snapshot: &Snapshot, options: &ScanOptions, only: Option<BatchPlace>) -> Result<Self> {
        if let Some(end) = options.row_end.filter(|&end| end < options.row_start) {
            return Err(Error::invalid(format_args!("the rows {}..{end} end before they start", options.row_start)));
        }
        if options.batch_rows_max == 0 || options.group_weight == 0 || options.shard.0 >= options.shard.1 {
            return Err(Error::invalid(
                "the rows in a batch, a group's weight and the number of shards must not be zero",
            ));
        }
        let projection = Arc::new(Projection::new(snapshot.schema(), options.columns.as_deref())?);
        let row_limits = projection.schema.fields().iter().map(|field| null_rows_max(field.data_type()));
        let batch_rows_max = row_limits.fold(options.batch_rows_max.min(BATCH_ROWS_MAX), usize::min);
        let account = snapshot.engine().core.accounts.open(&options.group, options.group_weight, options.query);
        let options = ScanOptions { columns: None, batch_rows_max, ..options.clone() };
        let keys =
            snapshot.sort_order().iter().map_while(|&(column, how)| Some((projection.position_of(column)?, how)));
        let keys: Vec<_> = keys.filter(|_| options.ordered).collect();
        let sorted = (!keys.is_empty()).then(|| Arc::new(SortCheck::new(keys)));
        Ok(Self { snapshot: snapshot.clone(), projection, options, only, account, skipping: None, sorted })
    }
}

/// A scan that has not started. Iterate over it, or turn it into one or more streams.
///
/// Nothing is read before the first batch is asked for. Dropping the scan cancels its reads and frees its
/// memory. After an error it yields nothing more.
///
/// Batches point into the engine's pool. They may be kept for any time: once callers hold a quarter of the
/// budget, further batches are copies on the heap.
#[must_use = "a scan reads nothing until it is consumed"]
pub struct Scan {
    queue: Arc<Queue>,
}

impl Scan {
    pub(crate) fn new(request: Request) -> Result<Self> {
        Ok(Self { queue: Queue::new(request)? })
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.queue.request.projection.schema)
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
        self.queue.set_consumers(1);
        ScanStream::new(self.queue, 0)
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
        self.queue.set_consumers(count);
        (0..count).map(|consumer| ScanStream::new(Arc::clone(&self.queue), consumer)).collect()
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
    queue: Option<Arc<Queue>>,
    consumer: usize,
    schema: SchemaRef,
    account: Arc<Account>,
    delivery: Option<Delivery>,
    last_places: Range<Place>,
    waiting_since: Option<Instant>,
}

impl ScanStream {
    fn new(queue: Arc<Queue>, consumer: usize) -> Self {
        let (schema, account) = (Arc::clone(&queue.request.projection.schema), Arc::clone(&queue.request.account));
        Self {
            queue: Some(queue),
            consumer,
            schema,
            account,
            delivery: None,
            last_places: Range::default(),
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

    /// The same batches as a blocking iterator.
    pub fn into_blocking(self) -> Batches {
        Batches(self)
    }

    /// Where the last batch was in its file. For a batch of a run it is all of the run.
    pub(crate) fn last_places(&self) -> Range<Place> {
        self.last_places.clone()
    }

    fn poll_batch(&mut self, context: &Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let Some(queue) = &self.queue else { return Poll::Ready(None) };
        loop {
            if let Some(delivery) =
                self.delivery.as_mut().filter(|delivery| !delivery.is_empty() && !queue.has_failed())
            {
                let batch = delivery.next_batch(&queue.request).map(|(batch, places)| {
                    self.last_places = places;
                    batch
                });
                self.delivery.take_if(|delivery| delivery.is_empty());
                return Poll::Ready(Some(batch));
            }
            self.delivery = None;
            let polled = queue.poll_delivery(self.consumer, context);
            if polled.is_pending() {
                self.waiting_since.get_or_insert_with(Instant::now);
            } else if let Some(since) = self.waiting_since.take() {
                self.account.note_wait(since.elapsed());
            }
            match ready!(polled) {
                Some(delivery) => self.delivery = Some(delivery?),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl Stream for ScanStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(Err(error)) = self.queue.as_ref().map(|queue| queue.core().workers.check_process()) {
            // Its locks may have been held at the fork.
            std::mem::forget(self.queue.take());
            return Poll::Ready(Some(Err(error)));
        }
        let item = ready!(self.poll_batch(context));
        if !matches!(item, Some(Ok(_))) {
            self.delivery = None;
            if let (Some(queue), Some(Err(error))) = (self.queue.take(), &item) {
                queue.note_failure(error);
            }
        }
        Poll::Ready(item)
    }
}

impl FusedStream for ScanStream {
    fn is_terminated(&self) -> bool {
        self.queue.is_none()
    }
}

impl Drop for ScanStream {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.leave(self.consumer);
        }
    }
}

impl fmt::Debug for ScanStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanStream").field("partition", &self.consumer).finish_non_exhaustive()
    }
}

/// A scan's batches as a blocking iterator. It is safe to block in on a Rayon thread, because the engine's
/// workers are threads of their own.
#[derive(Debug)]
#[must_use = "iterators do nothing unless consumed"]
pub struct Batches(ScanStream);

impl Batches {
    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// What the scan has used so far.
    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    pub(crate) fn account(&self) -> Arc<Account> {
        Arc::clone(&self.0.account)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        pollster::block_on(self.0.next())
    }
}

impl std::iter::FusedIterator for Batches {}
