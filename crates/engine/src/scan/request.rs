//! Everything that a scan was asked, checked.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_kernels::{Function, Predicate, Totals};

use super::bind::bind;
use super::file_set::{BatchLocation, FileSet};
use super::options::ScanOptions;
use super::progress::Progress;
use super::projection::Projection;
use super::scanner::Scanner;
use super::sorted::SortCheck;
use crate::cache::CacheHint;
use crate::filter::{ExactFilter, Indexes, ScanFilter, Skipping};
use crate::runtime::{Account, Counter};
use crate::store::{Caching, Requester};
use crate::types::null_rows_max;
use crate::{Error, Result};

const BATCH_ROWS_MAX: usize = 1 << 24;

/// What the chunks are loaded for.
pub(crate) enum Purpose {
    /// Consumers take them as record batches.
    Deliver,
    /// They are left in the cache, and somebody waits until they are.
    Warm,
    /// They are left in the cache, behind every read that somebody waits for.
    Prefetch(Arc<Progress>),
}

/// What SQL hands down to a scan. Columns are positions among the scan's.
#[derive(Default)]
pub struct Pushdown {
    /// Lets the scan leave out rows which the plan would drop.
    pub skipping: Option<Arc<dyn ScanFilter>>,
    /// The scan drops every row that does not pass this.
    pub predicate: Option<Predicate>,
    /// With a predicate, batches have only so many of the first columns.
    pub output_columns: Option<usize>,
    /// Set if the consumers only work these out over all rows, and so can take [totals](super::ScanStream::take_totals).
    pub totals: Option<Vec<(usize, Function)>>,
    /// Whether zones and Bloom filters are used for the predicate and the totals.
    pub uses_zones: bool,
    /// Whether the plan takes the declared order on trust, and may stop before it has read every file.
    pub relies_on_order: bool,
}

pub(crate) struct Request {
    pub(super) scanner: Arc<Scanner>,
    pub(super) files: Arc<FileSet>,
    /// What is read. Columns that only the exact filter needs come last.
    pub(super) projection: Projection,
    /// The schema of the batches.
    pub(super) output: SchemaRef,
    /// Its columns and its filter are taken out, and its packing is off if the engine's is.
    pub(super) options: ScanOptions,
    /// If this is set, the options' rows count from the start of this batch.
    pub(super) only: Option<BatchLocation>,
    pub(super) purpose: Purpose,
    pub(super) requester: Requester,
    pub(super) skipping: Option<Skipping>,
    pub(super) exact_filter: Option<Arc<ExactFilter>>,
    pub(super) uses_zones: bool,
    pub(super) wanted_totals: Option<Vec<(usize, Function)>>,
    /// Those of the rows that planning left out, until a consumer takes them.
    pub(super) totals: Mutex<Vec<Totals>>,
    pub(super) sort_check: Option<SortCheck>,
    /// How many keys of the declared order are checked across the files before anything else is read.
    pub(super) relied_on_keys: usize,
    /// Set if the scan is only planned, to learn its size.
    pub(super) is_estimate: bool,
}

impl Request {
    pub(crate) fn new(
        scanner: &Arc<Scanner>,
        files: &Arc<FileSet>,
        options: &ScanOptions,
        purpose: Purpose,
    ) -> Result<Self> {
        Self::with_pushdown(scanner, files, options, purpose, Pushdown { uses_zones: true, ..Pushdown::default() })
    }

    /// A filter in the options takes the place of the pushdown's predicate.
    pub(crate) fn with_pushdown(
        scanner: &Arc<Scanner>,
        files: &Arc<FileSet>,
        options: &ScanOptions,
        purpose: Purpose,
        mut pushdown: Pushdown,
    ) -> Result<Self> {
        scanner.workers().check_process()?;
        if let Some(end) = options.row_end.filter(|&end| end < options.row_start) {
            return Err(Error::invalid(format_args!("the rows {}..{end} end before they start", options.row_start)));
        }
        if options.batch_rows_max == 0 || options.group_weight == 0 || options.shard.0 >= options.shard.1 {
            return Err(Error::invalid(
                "the rows in a batch, a group's weight and the number of shards must not be zero",
            ));
        }
        let mut projection = Projection::new(&files.schema, options.columns.as_deref())?;
        let mut output = Arc::clone(&projection.schema);
        if let Some(filter) = &options.filter {
            pushdown.predicate = Some(bind(&filter.0, &mut projection, &files.schema)?);
        } else if let (Some(columns), Some(_)) = (pushdown.output_columns, &pushdown.predicate) {
            output = Arc::new(output.project(&Vec::from_iter(0..columns)).map_err(Error::internal)?);
        }
        let exact_filter =
            pushdown.predicate.map(|it| ExactFilter::new(&it, &projection.schema).map(Arc::new)).transpose()?;
        // Warming and prefetch load all rows.
        let exact_filter = exact_filter.filter(|_| matches!(purpose, Purpose::Deliver));
        if let (Some(exact_filter), Some(_)) = (&exact_filter, &options.filter) {
            pushdown.skipping = Some(Arc::clone(exact_filter) as _);
        }
        let row_limits = projection.schema.fields().iter().map(|field| null_rows_max(field.data_type()));
        let batch_rows_max = row_limits.fold(options.batch_rows_max.min(BATCH_ROWS_MAX), usize::min);
        let caching = match purpose {
            Purpose::Deliver if options.caching => Caching::Keep(CacheHint::Unknown),
            Purpose::Deliver => Caching::Bypass,
            Purpose::Warm => Caching::Keep(CacheHint::Needed),
            Purpose::Prefetch(_) => Caching::Keep(CacheHint::Prefetched),
        };
        let packing = options.packing && scanner.store.packing;
        let account = scanner.accounts.open(&options.group, options.group_weight, options.query);
        let output_position = |column| projection.position_of(column).filter(|&at| at < output.fields().len());
        let keys: Vec<_> =
            files.sort_order.iter().map_while(|&(column, how)| Some((output_position(column)?, how))).collect();
        Ok(Self {
            scanner: Arc::clone(scanner),
            files: Arc::clone(files),
            skipping: pushdown.skipping.map(|filter| Skipping::new(filter, &projection.schema, &scanner.zone_budget)),
            projection,
            output,
            options: ScanOptions { columns: None, filter: None, batch_rows_max, packing, ..options.clone() },
            only: None,
            purpose,
            requester: Requester::new(account, caching),
            exact_filter,
            uses_zones: pushdown.uses_zones,
            wanted_totals: pushdown.totals,
            totals: Mutex::default(),
            relied_on_keys: if pushdown.relies_on_order { keys.len() } else { 0 },
            sort_check: (options.ordered && !keys.is_empty()).then(|| SortCheck::new(keys)),
            is_estimate: false,
        })
    }

    /// Reads only one batch.
    pub(crate) fn within(self, batch: BatchLocation) -> Self {
        Self { only: Some(batch), ..self }
    }

    pub(super) fn indexes(&self) -> Indexes<'_> {
        let (file_threads, budget) = (self.scanner.file_threads(), &self.scanner.zone_budget);
        Indexes { folder: self.files.index_dir.as_ref(), file_threads, budget }
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.requester.account
    }

    pub(super) fn count_morsels(&self, counter: Counter, morsels: u64) {
        if !self.is_estimate {
            self.account().add(counter, morsels);
        }
    }

    pub(super) fn delivers(&self) -> bool {
        matches!(self.purpose, Purpose::Deliver)
    }
}
