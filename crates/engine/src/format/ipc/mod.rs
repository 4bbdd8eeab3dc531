//! Arrow IPC. The `ipc-reader` crate says which bytes it needs, in rounds, and this module gets them.
//!
//! | To read | Call |
//! | --- | --- |
//! | A file's footer and headers | [`FileMetadata::read`] |
//! | Windows of one batch | [`decode_windows`] |
//! | Scattered rows of one batch | [`decode_ranges`] |
//! | A run of small batches | [`decode_run`], or [`read_run_headers`] for only their headers |
//! | A dictionary or one of its deltas | [`read_dictionary_part`] |

mod compressed;
mod cursor;
mod dictionary;
mod dictionary_set;
mod draft;
mod metadata;
mod rounds;
mod run;
mod span;
mod windows;

pub(crate) use self::compressed::CompressedBatchReader;
pub(crate) use self::dictionary::read_dictionary_part;
pub(crate) use self::dictionary_set::DictionarySet;
pub(crate) use self::metadata::FileMetadata;
pub(crate) use self::run::{decode_run, read_run_headers};
pub(crate) use self::span::{Batch, Coverage, FileColumns, PADDING_BYTES, Span, Target};
pub(crate) use self::windows::{decode_ranges, decode_windows};
