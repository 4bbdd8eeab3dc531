//! Tables: files that come and go under one name, and one schema for them all.

mod hive;
mod layout;
mod listing;
mod merge;
mod named;
mod open;
mod other_formats;
mod schema_memo;
mod seen_files;
mod snapshot;
mod sort_key;
mod source;
mod statistics;

pub use self::layout::{ColumnLayout, FileLayout, Layout};
pub use self::listing::TableListing;
pub use self::merge::{conflict_of, with_conflict};
pub use self::named::Table;
pub use self::other_formats::folder_value;
pub(crate) use self::seen_files::SeenFilesByPath;
pub use self::snapshot::Snapshot;
pub use self::sort_key::SortKey;
pub use self::source::{ObjectVersion, Source};
