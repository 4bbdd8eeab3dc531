//! Filters and partial aggregates that a scan works out itself, with the engine's kernels.
//!
//! A plan keeps them as DataFusion's expressions, which can be shown and sent to workers. They are translated once to see
//! whether the scan can take them, and again when it runs. Whatever cannot be translated stays with DataFusion.

mod aggregates;
mod predicates;
mod stream;
mod values;

use std::fmt;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::conjunction;
use ringscan_kernels::{Aggregation, Predicate};

pub(crate) use self::aggregates::{CallKind, ScanAggregate};
pub(crate) use self::predicates::predicate_of;
pub(crate) use self::stream::AggregateStream;
pub(crate) use self::values::keeps_values;
use crate::scan_filter::Filter;

/// What a scan works out. The expressions refer to the scanned columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct Computed {
    /// Nothing else applies these.
    pub(crate) filters: Vec<Filter>,
    /// If this is set, the scan gives partial states in place of rows.
    pub(crate) aggregate: Option<ScanAggregate>,
}

impl Computed {
    /// `None` if there are no filters.
    pub(crate) fn predicate(&self, scanned: &Schema) -> Result<Option<Predicate>> {
        let terms = self.filters.iter().map(|filter| predicate_of(filter, scanned).ok_or_else(|| lost(filter)));
        let terms = terms.collect::<Result<Vec<_>>>()?;
        Ok((!terms.is_empty()).then_some(Predicate::And(terms)))
    }

    /// `None` if there is no aggregate.
    pub(crate) fn aggregation(&self, scanned: &Schema) -> Result<Option<Aggregation>> {
        let Some(aggregate) = &self.aggregate else { return Ok(None) };
        let aggregation = aggregate.translate(scanned).ok_or_else(|| lost(aggregate))?;
        Ok(Some(Aggregation { filter: self.predicate(scanned)?, ..aggregation }))
    }
}

/// Writes what `EXPLAIN` shows, each part after a comma.
impl fmt::Display for Computed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.filters.is_empty() {
            write!(f, ", filter={}", conjunction(self.filters.iter().cloned()))?;
        }
        self.aggregate.iter().try_for_each(|aggregate| write!(f, ", {aggregate}"))
    }
}

fn lost(what: &dyn fmt::Display) -> DataFusionError {
    internal_datafusion_err!("a scan was planned to work out what it cannot: {what}")
}

pub(crate) fn types_of(schema: &Schema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}
