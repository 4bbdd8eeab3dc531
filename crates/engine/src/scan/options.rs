//! What a scan reads, as plain data that can be serialised.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::predicate::Predicate;

/// A column, by name or by position, or a field inside a struct column.
///
/// A name that no column has is tried as a dotted path, so `"device.os"` is the field `os` of `device`.
/// A name that several columns have selects them all.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub(crate) root: Root,
    pub(crate) fields: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Root {
    Name(String),
    Position(usize),
}

impl Column {
    /// One field of this struct. Only that field is read, and it is null wherever the struct is.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.fields.push(name.into());
        self
    }
}

impl From<String> for Column {
    fn from(name: String) -> Self {
        Self { root: Root::Name(name), fields: Vec::new() }
    }
}

impl From<&String> for Column {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<&&str> for Column {
    fn from(name: &&str) -> Self {
        (*name).into()
    }
}

impl From<&usize> for Column {
    fn from(position: &usize) -> Self {
        (*position).into()
    }
}

impl From<&Self> for Column {
    fn from(column: &Self) -> Self {
        column.clone()
    }
}

impl From<usize> for Column {
    fn from(position: usize) -> Self {
        Self { root: Root::Position(position), fields: Vec::new() }
    }
}

/// Which columns and rows a scan reads, and on whose account. The default is everything, in file order.
///
/// It can be serialised, as a [`Source`](crate::Source) can, and later versions read what this one writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct ScanOptions {
    pub(crate) columns: Option<Vec<Column>>,
    pub(crate) row_start: u64,
    pub(crate) row_end: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) filter: Option<Box<Predicate>>,
    pub(crate) ordered: bool,
    pub(crate) batch_rows_max: usize,
    pub(crate) caching: bool,
    /// Left out unless it is off, so that versions that do not know it can read the rest.
    #[serde(skip_serializing_if = "is_on")]
    pub(crate) packing: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) group: String,
    pub(crate) group_weight: u32,
    pub(crate) query: Option<u64>,
    /// This scan's number, and how many share the table.
    pub(crate) shard: (usize, usize),
    /// Its reads and its requests for memory stay behind those that somebody waits for.
    #[serde(skip)]
    pub(crate) is_background: bool,
}

fn is_on(setting: &bool) -> bool {
    *setting
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            columns: None,
            row_start: 0,
            row_end: None,
            filter: None,
            ordered: true,
            batch_rows_max: 32 << 10,
            caching: true,
            packing: true,
            timeout: None,
            group: String::new(),
            group_weight: 1,
            query: None,
            shard: (0, 1),
            is_background: false,
        }
    }
}

impl ScanOptions {
    /// All columns and all rows, in file order.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only these columns, in this order. With none, batches have only a row count.
    pub fn with_columns(self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        Self { columns: Some(columns.into_iter().map(Into::into).collect()), ..self }
    }

    /// Reads only these rows, counted through all files in order. The range is clamped to the last row.
    pub fn with_rows(self, rows: impl RangeBounds<u64>) -> Self {
        let row_start = match rows.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let row_end = match rows.end_bound() {
            Bound::Included(&last) => last.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => None,
        };
        Self { row_start, row_end, ..self }
    }

    /// Gives only the rows that pass a filter, and any that an earlier call gave. Its columns need not be among those
    /// that are given out. A range of [rows](Self::with_rows) counts all rows, whether they pass or not.
    ///
    /// Rows that zone maps or an index rule out are not read. Warming and prefetch read the filter's columns too, for all
    /// rows.
    pub fn with_filter(self, filter: Predicate) -> Self {
        let filter = match self.filter {
            Some(earlier) => earlier.and(filter),
            None => filter,
        };
        Self { filter: Some(filter.into()), ..self }
    }

    /// Whether batches come in file order. A scan that needs no order starts with what is cached, and
    /// shares the reads of other scans that are under way.
    pub fn with_ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// The most rows in a batch. The default is 32,768. Batches may be shorter anywhere.
    pub fn with_batch_rows_max(self, batch_rows_max: usize) -> Self {
        Self { batch_rows_max, ..self }
    }

    /// Whether what is read stays in the cache. Turn it off for a backfill. Cached chunks are used either way.
    pub fn with_caching(self, caching: bool) -> Self {
        Self { caching, ..self }
    }

    /// Whether the scan may use packed chunks and packed copies. It does by default. Without them it reads the Arrow
    /// files, and has chunks of its own in the cache, which are never packed.
    pub fn with_packing(self, packing: bool) -> Self {
        Self { packing, ..self }
    }

    /// Ends the scan with [`ErrorKind::Deadline`](crate::ErrorKind::Deadline) this long after it is made.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Puts the scan in a group, such as a tenant. Groups share each device in proportion to their weights,
    /// however many scans they run, and [`Stats::groups`](crate::Stats::groups) has figures for each.
    ///
    /// An engine keeps those figures, and their metrics, for as long as it runs. So do not name a group for each request.
    pub fn with_group(self, name: impl Into<String>, weight: u32) -> Self {
        Self { group: name.into(), group_weight: weight, ..self }
    }

    /// Marks the scans of one query, which then get one share of each device between them.
    pub fn with_query_id(self, id: u64) -> Self {
        Self { query: Some(id), ..self }
    }

    /// Reads one of `count` fixed, disjoint parts of the rows.
    #[doc(hidden)]
    pub fn with_shard(self, index: usize, count: usize) -> Self {
        Self { shard: (index, count), ..self }
    }
}
