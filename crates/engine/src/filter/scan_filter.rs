//! What a scan knows of the filter above it. Something else sees to it that rows which fail are dropped.

use arrow_array::{ArrayRef, UInt64Array};

/// Tells which rows a consumer is sure to drop. Columns are positions among the scan's own.
pub trait ScanFilter: Send + Sync {
    /// The columns of each term. The first term is the whole filter, and a row that fails any other fails it too.
    fn terms(&self) -> &[Vec<usize>];

    /// The columns whose zones can rule rows out.
    fn zoned_columns(&self) -> &[usize];

    /// For each morsel, whether it may have rows that pass the fixed part of the filter.
    fn prune(&self, zones: &ZoneTable) -> Option<Vec<bool>>;

    /// Whether a part of the filter tightens while the query runs.
    fn is_dynamic(&self) -> bool;

    /// Like [`prune`](Self::prune), for that part. `None` if it has not changed since the last call.
    fn prune_dynamic(&self, zones: &ZoneTable) -> Option<Vec<bool>>;

    /// The column whose greatest (`true`) or least values tighten that part soonest, once that is known.
    fn best_first(&self) -> Option<(usize, bool)>;

    /// Whether to read the filter's columns before the others.
    fn filters_first(&self) -> bool;

    /// Whether any of these rows may pass a term, given that term's columns.
    fn any_passes(&self, term: usize, columns: Vec<ArrayRef>, rows: usize) -> bool;
}

/// What is known of each morsel of a scan.
#[derive(Debug)]
pub struct ZoneTable {
    /// The length of every array.
    pub morsels: usize,
    /// For some of the zoned columns.
    pub columns: Vec<ColumnZones>,
}

/// A null in any of these arrays stands for "not known".
#[derive(Debug)]
pub struct ColumnZones {
    /// A position among the scan's columns.
    pub column: usize,
    /// Of the column's type, without dictionary encoding.
    pub min: ArrayRef,
    /// Likewise.
    pub max: ArrayRef,
    /// As if each morsel had [`ROWS`](Self::ROWS) rows: none, some or all.
    pub nulls: UInt64Array,
}

impl ColumnZones {
    /// The zones of different columns cover different rows around a morsel, so true counts would not compare.
    pub const ROWS: u64 = 2;
}
