//! What an aggregation asks, as plain data. Columns are positions.

use std::fmt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use crate::error::Result;
use crate::predicate::{Constant, Predicate};

/// Aggregates for each group of the rows that pass a filter. With no keys, all rows are one group.
#[derive(Debug, Clone, Default)]
pub struct Aggregation {
    /// Which rows count at all.
    pub filter: Option<Predicate>,
    /// What the rows of a group have in common.
    pub keys: Vec<Key>,
    /// What is worked out for each group.
    pub aggregates: Vec<Aggregate>,
}

/// A column of integers, times, booleans, strings or bytes, or a function of one. Nulls make a group of their own.
#[derive(Debug, Clone)]
pub struct Key {
    /// What it is read from.
    pub column: usize,
    /// Such as the hour of a time.
    pub function: Option<KeyFunction>,
}

/// A function that gives a time for each time.
#[derive(Clone)]
pub struct KeyFunction {
    /// It is called with rows that pass the filter, and may fail.
    pub apply: Arc<dyn Fn(ArrayRef) -> Result<ArrayRef> + Send + Sync>,
    /// The type of its results.
    pub data_type: DataType,
    /// Whether a later time never gives an earlier result. Rows whose extremes have one result then all have it.
    pub keeps_order: bool,
}

impl fmt::Debug for KeyFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyFunction").field("data_type", &self.data_type).finish_non_exhaustive()
    }
}

/// One function of the values that are not null.
#[derive(Debug, Clone)]
pub struct Aggregate {
    /// What is worked out.
    pub function: Function,
    /// Leaves out more rows, for this aggregate alone.
    pub filter: Option<Predicate>,
    /// A row's value is that of the first branch that takes it, as in a `CASE`. It is null if none does.
    pub branches: Vec<Branch>,
    /// The type of the count, the sum or the extreme. For a mean it is that of the sum.
    pub data_type: DataType,
}

/// What is worked out of a group's values. With no values, a count is 0 and the others are null.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// How many there are.
    Count,
    /// That of integers or decimals is exact, or an error.
    Sum,
    /// Two columns: the count, as `UInt64`, and the sum. With no values both are null.
    Mean,
    /// Floats are in IEEE's total order.
    Min,
    /// Likewise.
    Max,
}

/// A `WHEN` and its `THEN`.
#[derive(Debug, Clone)]
pub struct Branch {
    /// `None` takes every row.
    pub condition: Option<Predicate>,
    /// The value of the rows that it takes.
    pub operand: Operand,
}

/// Where a value comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operand {
    /// A column of numbers or, for a count, of any type.
    Column(usize),
    /// An integer or a float or, for a count, anything.
    Constant(Constant),
    /// There is no value.
    Null,
}

impl Aggregation {
    /// The columns whose [totals](super::Totals) give all the aggregates of rows that pass the filter. `None` if totals
    /// are not enough.
    pub fn totalled_columns(&self) -> Option<Vec<(usize, Function)>> {
        let mut columns = Vec::new();
        for aggregate in &self.aggregates {
            match (&aggregate.filter, &aggregate.branches[..]) {
                (None, [Branch { condition: None, operand: Operand::Column(column) }]) => {
                    columns.push((*column, aggregate.function));
                }
                (None, [Branch { condition: None, .. }]) => {}
                _ => return None,
            }
        }
        self.keys.is_empty().then_some(columns)
    }
}
