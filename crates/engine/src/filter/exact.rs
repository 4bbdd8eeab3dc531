//! A predicate that the scan applies itself, and what zones and Bloom filters say of it before any read.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Schema};
use ringscan_kernels::{Bounds, Column, Filter, Predicate, Rows, Step, Verdict};

use super::indexes::Indexes;
use super::scan_filter::{ColumnZones, ScanFilter, ZoneTable};
use crate::format::ipc::Span;
use crate::zones::Holds;
use crate::zones::bloom::{hash_alike, hash_of};
use crate::{Error, Result};

/// With more values than this to look for, nearly every Bloom filter would pass one.
const BLOOM_VALUES_MAX: usize = 256;
/// The parts of an `AND` that are tried alone, to see which of their columns to read first.
const PARTS_MAX: usize = 8;

pub(crate) struct ExactFilter {
    /// The whole predicate, and then some parts of it that each row has to pass.
    filters: Vec<Filter>,
    /// The columns of each of those.
    columns: Vec<Vec<usize>>,
}

impl ExactFilter {
    /// `schema` is that of the scan.
    pub(crate) fn new(predicate: &Predicate, schema: &Schema) -> Result<Self> {
        let types: Vec<DataType> = schema.fields().iter().map(|field| field.data_type().clone()).collect();
        let parts = if let Predicate::And(parts) = predicate { &parts[..] } else { &[] };
        let mut this = Self { filters: Vec::new(), columns: Vec::new() };
        for predicate in [predicate].into_iter().chain(parts.iter().take(PARTS_MAX)) {
            this.filters.push(Filter::new(predicate, &types).map_err(|error| Error::from_kernels(error, schema))?);
            this.columns.push(predicate.columns());
        }
        Ok(this)
    }

    /// A filter for one consumer.
    pub(crate) fn for_consumer(&self) -> Filter {
        self.filters[0].clone()
    }

    /// For each span, how many of its rows pass.
    pub(crate) async fn judge(&self, spans: &[&Span], schema: &Schema, indexes: &Indexes<'_>) -> Result<Vec<Verdict>> {
        let (zones, _) = indexes.line_up(spans, schema, &self.columns[0]).await?;
        let bounds: Vec<_> = zones.columns.into_iter().map(|zones| (zones.column, into_bounds(zones))).collect();
        let bounds_of = |column| bounds.iter().find(|(known, _)| *known == column).map(|(_, bounds)| bounds);
        let mut verdicts = self.filters[0].judge(spans.len(), &bounds_of);

        for (column, values) in self.filters[0].required_values() {
            let data_type = schema.field(column).data_type();
            let hashes = values.iter().map(hash_of).collect::<Option<Vec<_>>>();
            let Some(hashes) = hashes.filter(|it| it.len() <= BLOOM_VALUES_MAX && hash_alike(data_type, data_type))
            else {
                continue;
            };
            let open: Vec<_> = (0..spans.len()).filter(|&at| verdicts[at] == Verdict::Perhaps).collect();
            indexes.load(&Vec::from_iter(open.iter().map(|&at| spans[at])), &[column], Holds::Blooms).await?;
            for at in open {
                if !may_have(spans[at], column, data_type, &hashes) {
                    verdicts[at] = Verdict::NoRows;
                }
            }
        }
        Ok(verdicts)
    }
}

fn into_bounds(ColumnZones { min, max, nulls, .. }: ColumnZones) -> Bounds {
    let nulls = nulls.iter().map(|nulls| match nulls {
        Some(0) => Verdict::NoRows,
        Some(ColumnZones::ROWS) => Verdict::AllRows,
        _ => Verdict::Perhaps,
    });
    Bounds { min, max, nulls: nulls.collect() }
}

fn may_have(span: &Span, column: usize, data_type: &DataType, hashes: &[u64]) -> bool {
    let Some(at) = span.file.sources[column].stored() else { return true };
    let stored = span.file.column(at);
    !hash_alike(stored.data_type(), data_type)
        || span.file.metadata.zones.may_have(stored.id(), span.addresses(), hashes)
}

/// This has a scan learn the zones of the filter's columns, and read those first. [`ExactFilter::judge`] does the pruning.
impl ScanFilter for ExactFilter {
    fn terms(&self) -> &[Vec<usize>] {
        &self.columns
    }

    fn zoned_columns(&self) -> &[usize] {
        &self.columns[0]
    }

    fn prune(&self, _: &ZoneTable) -> Option<Vec<bool>> {
        None
    }

    fn is_dynamic(&self) -> bool {
        false
    }

    fn prune_dynamic(&self, _: &ZoneTable) -> Option<Vec<bool>> {
        None
    }

    fn best_first(&self) -> Option<(usize, bool)> {
        None
    }

    fn filters_first(&self) -> bool {
        true
    }

    fn any_passes(&self, term: usize, arrays: Vec<ArrayRef>, rows: usize) -> bool {
        // The filter finds its columns at their places in the scan, and never looks at those between.
        let mut columns = Vec::new();
        for (&column, array) in self.columns[term].iter().zip(&arrays) {
            columns.resize_with(column + 1, || Column::plain(Arc::clone(array)));
        }
        let passes = self.filters[term].clone().evaluate(&mut Step::new(&columns, Rows::Range(0..rows)));
        passes.map_or(true, |passes| passes.has_true())
    }
}
