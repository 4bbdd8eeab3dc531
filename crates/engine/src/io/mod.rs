//! Files: finding them, keeping them open under a cap, and reading ranges of them into frames.

mod derived;
mod descriptors;
mod draft;
mod input;
mod left_out;
mod listing;
mod reader;
mod remote;

pub(crate) use self::derived::{DERIVED_FOLDER, Derived, real_path};
pub(crate) use self::descriptors::{DescriptorSettings, Descriptors, OpenFile};
pub(crate) use self::draft::{Draft, drop_from_page_cache, remove_abandoned_drafts};
pub(crate) use self::input::Input;
pub(crate) use self::left_out::LeftOut;
pub(crate) use self::listing::{Found, Listed, Partitions, has_wildcard, is_hidden, list_files, list_path};
pub use self::listing::{Object, local_path};
pub(crate) use self::reader::{InBlock, Io, Piece, RangeReader, SMALL_BYTES};
pub(crate) use self::remote::{LastCopy, RemoteFile, list_url, resolve};
pub use self::remote::{LocalCopy, Remote, as_url, list_objects};
