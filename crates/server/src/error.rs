//! What a server, a worker or a client can fail with.

use std::fmt;

use tonic::{Code, Status};

/// The result of setting up or reaching a server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A URL, a token, a certificate, a root or a statement is wrong, or an address needs a token.
    InvalidArgument,
    /// An address could not be bound or reached, or a connection was lost.
    Network,
    /// The server did not take the token.
    Unauthenticated,
    /// The server's waiting line is full, or the query needs more memory than is left. A later try may work.
    Exhausted,
    /// The query's time ran out.
    Deadline,
    /// A file or a table's columns changed under the query, which can be run again.
    Changed,
    /// The query failed on the server in any other way, or the server could not start.
    Failed,
}

/// Says what failed. A [`Client`](crate::Client)'s query has one inside its `DataFusionError`.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn network(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Network, message)
    }

    /// Why a call failed.
    pub(crate) fn from_status(status: &Status) -> Self {
        if let Some(cause) = std::iter::successors(std::error::Error::source(status), |error| error.source()).last() {
            return Self::network(format_args!("the connection failed: {cause}"));
        }
        let kind = match status.code() {
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => ErrorKind::InvalidArgument,
            Code::Unavailable => ErrorKind::Network,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::ResourceExhausted => ErrorKind::Exhausted,
            Code::DeadlineExceeded => ErrorKind::Deadline,
            Code::Aborted => ErrorKind::Changed,
            _ => ErrorKind::Failed,
        };
        let message = match (status.message(), status.code()) {
            ("", Code::Unimplemented) => {
                "another kind of service is there; --connect takes a server, and --workers takes workers"
            }
            ("", code) => code.description(),
            (message, _) => message,
        };
        Self::new(kind, message)
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// An error and its causes. tonic's own message is only "transport error".
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
