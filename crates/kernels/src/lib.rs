//! Predicates and aggregates on plain and packed columns.
//!
//! This crate is internal to Ringscan and changes without notice. Use the `ringscan` crate.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow_array::Int64Array;
//! use arrow_schema::DataType;
//! use ringscan_kernels::{Column, Comparison, Constant, Filter, Predicate, Rows, Step};
//!
//! let columns = vec![Column::plain(Arc::new(Int64Array::from(vec![Some(5), None, Some(50)])))];
//! let predicate = Predicate::Compare(0, Comparison::Less, Constant::Integer(10));
//! let mut filter = Filter::new(&predicate, &[DataType::Int64])?;
//! let passes = filter.evaluate(&mut Step::new(&columns, Rows::Range(0..3)))?;
//! assert_eq!(Vec::from_iter(&passes), [true, false, false]);
//! # Ok::<(), ringscan_kernels::Error>(())
//! ```
//!
//! Nothing here does I/O. The caller goes through its rows in [steps](Step) of a few thousand, so that what is unpacked
//! stays in the processor's cache. Values that have a dictionary, from their file or from packing, stay codes: a term is
//! evaluated, and a group is found, once for each distinct value.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `column`, `step` | Rows of either form, as an array or as codes |
//! | `predicate` | What a filter asks, as plain data |
//! | `filter` | Which rows pass, and what zones say of that |
//! | `aggregate` | Groups, and their partial counts, sums and extremes |
//! | `numbers`, `strings`, `memo` | Values as generic code sees them, and what has been worked out for a dictionary |
//! | `vector` | The loops that use vector instructions |
#![forbid(unsafe_code)]

mod aggregate;
mod column;
mod error;
mod filter;
mod memo;
mod numbers;
mod predicate;
mod step;
mod strings;
mod vector;

pub use aggregate::{Aggregate, Aggregation, Aggregator, Branch, Function, Key, KeyFunction, Operand};
pub use aggregate::{ColumnTotals, Sum, Totals};
pub use column::{Column, Columns, Values};
pub use error::{Error, Result};
pub use filter::{Bounds, Filter, Verdict};
pub use predicate::{Comparison, Constant, Predicate};
pub use ringscan_packing::Rows;
pub use step::{STEP_ROWS, Step};
pub use vector::append_set_rows;
