//! Arrow types and names: what two types widen to, and how an array becomes the type of its table.

mod column_source;
mod conform;
mod names;
mod widen;

pub(crate) use self::column_source::{ColumnSource, null_rows_max};
pub use self::conform::conform;
pub use self::names::distinct_names;
pub(crate) use self::names::{names, unknown};
pub(crate) use self::widen::retyped;
pub use self::widen::widen;
