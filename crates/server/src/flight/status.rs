//! A query's error as the status that a client gets.

use datafusion::error::DataFusionError;
use ringscan::ErrorKind;
use ringscan_sql::Overloaded;
use tonic::{Code, Status};

/// An error travels in a header, whose size clients limit.
const ERROR_BYTES_MAX: usize = 2000;

pub(super) fn status(error: DataFusionError) -> Status {
    use DataFusionError::*;
    let code = match (ringscan_sql::engine_error(&error).map(ringscan::Error::kind), error.find_root()) {
        (Some(ErrorKind::Changed), _) => Code::Aborted,
        (Some(ErrorKind::Deadline), _) => Code::DeadlineExceeded,
        (Some(ErrorKind::Memory), _) | (_, ResourcesExhausted(_)) => Code::ResourceExhausted,
        (_, External(cause)) if cause.is::<Overloaded>() => Code::ResourceExhausted,
        (None, SQL(..) | Plan(_) | SchemaError(..) | NotImplemented(_) | ArrowError(..)) => Code::InvalidArgument,
        _ => Code::Internal,
    };
    let message = ringscan_sql::error_message(&error);
    Status::new(code, &message[..message.floor_char_boundary(ERROR_BYTES_MAX)])
}
