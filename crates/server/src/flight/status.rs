//! A query's error as the status that a client gets.

use datafusion::error::DataFusionError;
use ringscan::ErrorKind;
use ringscan_sql::{QueryState, WorkerLost, engine_error, error_message, find_cause};
use tonic::{Code, Status};

/// An error travels in a header, whose size clients limit.
const ERROR_BYTES_MAX: usize = 2000;

pub(super) fn status(error: DataFusionError) -> Status {
    let code = match QueryState::after(&error) {
        QueryState::TimedOut => Code::DeadlineExceeded,
        QueryState::Cancelled => Code::Cancelled,
        QueryState::Refused => Code::ResourceExhausted,
        QueryState::Invalid => Code::InvalidArgument,
        _ if engine_error(&error).is_some_and(|error| error.kind() == ErrorKind::Changed) => Code::Aborted,
        _ if find_cause::<WorkerLost>(&error).is_some() => Code::Unavailable,
        _ => Code::Internal,
    };
    let message = error_message(&error);
    Status::new(code, &message[..message.floor_char_boundary(ERROR_BYTES_MAX)])
}
