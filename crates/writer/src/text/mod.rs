//! Rows and plans as text for people, in the shell and in Python.

mod cells;
mod escape;
mod plans;
mod table;

pub use self::cells::{Cells, formatter, with_known_zones};
pub use self::escape::{escape_controls, printable};
pub use self::plans::{is_plan, write_plans};
pub use self::table::{Screen, header, rows, write_table};
