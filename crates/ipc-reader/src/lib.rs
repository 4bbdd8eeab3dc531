//! Arrow IPC metadata to byte ranges, and bytes to validated arrays.
//!
//! This crate is internal to Ringscan and changes without notice. Use the `ringscan` crate.
//!
//! Nothing here does I/O. Indexing a file ([`FileIndex::read`]) and decoding some rows of a column
//! ([`Column::decode`]) both go in rounds: each [`Step`] says "I need these ranges" or "done". Arrays
//! point at the memory that the caller lent.
//!
//! Every input is untrusted. Arrays are built through arrow's validating constructors, after the checks that
//! keep those from panicking, or through `validate`, which makes the same checks with vector instructions and is
//! the only module with `unsafe`.

mod bytes;
mod column;
mod compression;
mod error;
mod header;
pub mod in_memory;
mod index;
mod join;
mod layout;
pub mod limits;
mod message;
mod rounds;
mod schema;
mod validate;

pub use bytes::{Bytes, Writable};
pub use column::{Column, Context};
pub use compression::{CompressedBuffer, Cursor, Decompressor};
pub use error::{Error, Result};
pub use header::BatchHeader;
pub use index::{DictionaryVersion, FileIndex, Run, Segment};
pub use join::join;
pub use layout::Bookmark;
pub use rounds::{Decoder, Need, Step, Tally};
pub use schema::FileSchema;
