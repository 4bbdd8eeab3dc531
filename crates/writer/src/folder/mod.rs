//! Adds files to a table's folder, so that a query sees whole files or none, and a write that is run again adds no row twice.
//!
//! ```text
//! TABLE/.ringscan-writes/
//!     lock                  held while files are moved in, or the journal is read
//!     staging-XXXXXX.lock   a scratch file, which tells whether the writer of the folder below lives
//!     staging-XXXXXX/       the files of a write that is under way
//!     000001.json           the journal's entry for one write: what it read, and which files it made
//! ```
//!
//! A write takes effect when its entry appears. If its process dies after that, the next write moves the rest of its
//! files. If it dies before, the next write removes its staging folder.

mod journal;
mod partitions;
mod staging;
mod table_writer;

pub use self::journal::{Entry, Input, Journal};
pub use self::staging::{Staged, Staging};
pub use self::table_writer::{Layout, TableWriter};
