//! Errors on their way from a worker. Only their text arrives, so the kind of the engine's is written into it.

use arrow::error::ArrowError;
use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use ringscan::ErrorKind::{self, *};

use crate::{Stopped, WorkerLost, engine_error, external, find_cause};

const MARK: &str = "[Ringscan error: ";
/// What is said of a lost worker, before any cause.
pub(crate) const NO_ANSWER: &str = "a worker stopped answering during the query";
const KINDS: [ErrorKind; 11] =
    [NotFound, Io, Unsupported, Damaged, Limit, Changed, Schema, Unsorted, InvalidArgument, Memory, Deadline];

/// Writes the kind of an error of the engine into its text. Any other error stays as it is.
pub fn for_travel(error: DataFusionError) -> DataFusionError {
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

/// Whether an error on a cluster tells of a lost worker. A gRPC status that has passed through another worker is only text.
pub(crate) fn lost_worker(error: &DataFusionError) -> Option<WorkerLost> {
    // These quote values, which may say anything.
    let is_of_value = matches!(find_cause(error), Some(ArrowError::CastError(_) | ArrowError::ParseError(_)));
    if is_of_value || engine_error(error).is_some() {
        return None;
    }
    let text = error.to_string();
    let message = match text.split_once("code: '").and_then(|(_, status)| status.split('"').nth(1)) {
        Some(cause) => format!("{NO_ANSWER} ({cause})"),
        None if text.ends_with(NO_ANSWER) => NO_ANSWER.into(),
        None if text.contains("timed-out while waiting for the plan") => {
            "a worker has forgotten a stage of the query, which did not start within ten minutes".into()
        }
        None => return None,
    };
    Some(WorkerLost(message))
}
