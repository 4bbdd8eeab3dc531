//! Writes rows: to files and folders that appear whole or not at all, and as text for people.
//!
//! This crate is internal to Ringscan and changes without notice. `--output`, `COPY` and `ringscan import` all write
//! through it. Everything here blocks.
//!
//! | To write | Use |
//! | --- | --- |
//! | Arrow or Parquet, to anything | [`IpcWriter`], `ParquetWriter` |
//! | One file | [`Draft`] |
//! | The files of a table | [`TableWriter`], in a [`Staging`] folder |
//! | A table or a plan for a terminal | [`text`] |
#![forbid(unsafe_code)]

mod arrays;
mod batches;
mod draft;
mod folder;
mod ipc;
#[cfg(feature = "parquet")]
mod parquet;
pub mod scratch;
pub mod text;

pub use self::arrays::{compact, map_children};
pub use self::draft::Draft;
pub use self::folder::{Entry, Input, Journal, Layout, Staged, Staging, TableWriter};
pub use self::ipc::{Compression, IpcWriter};
#[cfg(feature = "parquet")]
pub use self::parquet::ParquetWriter;
