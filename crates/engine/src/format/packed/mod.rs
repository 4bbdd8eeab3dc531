//! Packed copies: the rows of an Arrow file again, in fewer bytes. docs/formats.md gives the layout.
//!
//! A copy is made of units. A unit is one field over a fixed number of the file's rows, whatever batches those are in.
//! Any unit may be left out, and the Arrow file then serves its rows. So it does when a unit turns out to be damaged.
//!
//! | To | Call |
//! | --- | --- |
//! | Find the copy of a file | [`PackedCopy::find`] |
//! | Find the units that have some rows | [`Directory::units`] |
//! | Read units | [`read_units`] |
//! | Write a copy | [`CopyWriter`] |

mod copy;
mod directory;
mod file;
mod units;
mod writer;

pub(crate) use self::copy::{LastDirectory, PackedCopy};
pub use self::directory::is_packed_directory;
pub(crate) use self::directory::{Directory, Unit};
pub(crate) use self::file::{read_directory, read_source_path};
pub(crate) use self::units::read_units;
pub(crate) use self::writer::{CopyWriter, SealedUnit};
