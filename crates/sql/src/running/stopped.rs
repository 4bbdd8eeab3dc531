//! The errors of queries that were ended from outside.

use std::fmt;
use std::time::Duration;

use datafusion::error::DataFusionError;

/// Why a query was ended before it had finished. It is inside [`DataFusionError::External`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stopped {
    /// It passed this time limit.
    TimedOut(Duration),
    /// By `KILL QUERY`, or through its [handle](crate::QueryHandle::cancel).
    Killed,
    /// It held more memory than it may, or the most when the process ran short.
    OutOfMemory,
    /// Its rows were not being read, and neither were those of too many others.
    Unread,
}

impl Stopped {
    /// Finds the reason inside an error.
    pub fn of(error: &DataFusionError) -> Option<Self> {
        crate::find_cause(error).copied()
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut(limit) => write!(f, "the query took longer than its limit of {limit:?}"),
            Self::Killed => f.write_str("the query was cancelled"),
            Self::OutOfMemory => f.write_str(
                "the query needs more memory than it may have; windows, unnest and long values cannot spill, so give \
                 them fewer rows, or raise --query-memory",
            ),
            Self::Unread => f.write_str("too many results are waiting to be read; read or close the others first"),
        }
    }
}

impl std::error::Error for Stopped {}

impl From<Stopped> for DataFusionError {
    fn from(reason: Stopped) -> Self {
        Self::External(Box::new(reason))
    }
}

/// A worker has died or lost its part of a query, which may well succeed if it is planned again.
#[derive(Debug)]
pub struct WorkerLost(pub String);

impl fmt::Display for WorkerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WorkerLost {}

impl From<WorkerLost> for DataFusionError {
    fn from(lost: WorkerLost) -> Self {
        Self::External(Box::new(lost))
    }
}
