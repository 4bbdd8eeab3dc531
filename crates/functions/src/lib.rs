//! The SQL functions that Ringscan adds to DataFusion's. They know nothing of the engine, and work on any table.
//!
//! Most aggregates here need all the rows of a group before they can answer. They share `collecting`, which keeps those rows
//! as bytes, so that they are counted exactly, spill, and travel between partitions and workers.
#![forbid(unsafe_code)]

mod arg_extreme;
mod arguments;
mod collecting;
mod count_if;
mod date_diff;
mod distinct_rows;
mod hash;
mod one_group;
mod patterns;
mod percentile;
mod records;
mod regexp_extract;
mod row_bytes;
mod sorted_lists;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

#[doc(hidden)]
pub use self::{
    arguments::{ticks, values},
    count_if::CountIf,
    distinct_rows::CountDistinctRows,
    row_bytes::has_row_bytes,
    sorted_lists::SortedList,
};

/// Adds the functions and the JSON operators to a registry, in place of any that have their names.
pub fn register(registry: &mut dyn FunctionRegistry) -> Result<()> {
    for function in scalar_functions() {
        registry.register_udf(function)?;
    }
    for function in aggregate_functions() {
        registry.register_udaf(function)?;
    }
    datafusion_functions_json::register_all(registry)
}

/// All but the JSON functions, which need their rewrites too.
#[doc(hidden)]
pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let functions =
        [date_diff::DateDiff::new().into(), hash::Hash::new().into(), regexp_extract::RegexpExtract::new().into()];
    functions.map(Arc::new).into()
}

#[doc(hidden)]
pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let functions = [
        patterns::Pattern::window_funnel().into(),
        patterns::Pattern::sequence_match().into(),
        patterns::Pattern::sequence_count().into(),
        patterns::Retention::new().into(),
        arg_extreme::ArgExtreme::min().into(),
        arg_extreme::ArgExtreme::max().into(),
        count_if::CountIf::new().into(),
        percentile::PercentileDisc::new().into(),
    ];
    functions.map(Arc::new).into()
}

/// Whether an aggregate's state grows with each row, however many rows its group has had.
#[doc(hidden)]
pub fn keeps_every_row(function: &AggregateUDF) -> bool {
    let function = function.inner();
    function.is::<patterns::Pattern>() || function.is::<SortedList>() || function.is::<percentile::PercentileDisc>()
}
