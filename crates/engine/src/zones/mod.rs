//! Zone maps: the least and greatest value, the nulls and the sum of stretches of rows. Columns of ids also have
//! Bloom filters.
//!
//! A file's maps live with its cached metadata. So they outlive its chunks, and go when its identity does.
//! They are learnt as chunks are decoded, or loaded from an index that was built ahead of time. Only an index has
//! Bloom filters.

pub(crate) mod bloom;
mod bounds;
mod extremes;
pub(crate) mod format;
pub(crate) mod index_file;
mod maps;

pub(crate) use self::bounds::{Kind, RowAddress, Zone, value_type};
pub(crate) use self::format::Holds;
pub(crate) use self::index_file::load_index;
pub(crate) use self::maps::{ZoneBudget, ZoneMaps};
