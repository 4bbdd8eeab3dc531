//! The engine's errors on their way from a worker. Only their text arrives, so their kind is written into it.

use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use ringscan::ErrorKind::{self, *};

use crate::{Stopped, engine_error, external};

const MARK: &str = "[Ringscan error: ";
const KINDS: [ErrorKind; 11] =
    [NotFound, Io, Unsupported, Damaged, Limit, Changed, Schema, Unsorted, InvalidArgument, Memory, Deadline];

pub(crate) fn for_travel(error: DataFusionError) -> DataFusionError {
    match engine_error(&error) {
        Some(cause) => exec_datafusion_err!("{MARK}{:?}] {cause}", cause.kind()),
        None => error,
    }
}

/// Any other error stays as it is.
pub(crate) fn after_travel(error: DataFusionError) -> DataFusionError {
    let text = error.find_root().message().into_owned();
    if let Some((kind, message)) = text.split_once(MARK).and_then(|(_, rest)| rest.split_once("] ")) {
        let kind = KINDS.into_iter().find(|known| format!("{known:?}") == kind).unwrap_or(Internal);
        return external(ringscan::Error::restated(kind, message));
    }
    if text.ends_with(&Stopped::OutOfMemory.to_string()) { Stopped::OutOfMemory.into() } else { error }
}
