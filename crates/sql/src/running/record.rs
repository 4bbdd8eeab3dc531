//! What is known of a query, as callers, logs and `system.queries` get it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::error::DataFusionError;
use ringscan::ErrorKind;

use super::{Overloaded, Stopped};

/// What a query is doing, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueryState {
    /// Its tables are being listed, and its plan made.
    Planning,
    /// It waits for a place, or for its turn at the memory.
    Waiting,
    /// It has a place.
    Running,
    /// Nobody is reading its rows, so it has given up its place.
    Paused,
    /// It gave all its rows.
    Finished,
    /// It was killed, or its caller left.
    Cancelled,
    /// Its time ran out.
    TimedOut,
    /// The line was full, or it needed too much memory.
    Refused,
    /// The statement is wrong.
    Invalid,
    /// It failed in any other way.
    Failed,
}

impl QueryState {
    /// The name in `system.queries`, the query log and the metrics, such as `timed_out`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Planning => "planning",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Refused => "refused",
            Self::Invalid => "invalid",
            Self::Failed => "failed",
        }
    }

    /// The state of a query that has ended with `error`.
    #[doc(hidden)]
    pub fn after(error: &DataFusionError) -> Self {
        use DataFusionError::*;
        match Stopped::of(error) {
            Some(Stopped::TimedOut(_)) => return Self::TimedOut,
            Some(Stopped::Killed) => return Self::Cancelled,
            Some(Stopped::OutOfMemory | Stopped::Unread) => return Self::Refused,
            None => {}
        }
        match (crate::engine_error(error).map(ringscan::Error::kind), error.find_root()) {
            (Some(ErrorKind::Deadline), _) => Self::TimedOut,
            (Some(ErrorKind::Memory), _) | (_, ResourcesExhausted(_)) => Self::Refused,
            (_, External(cause)) if cause.is::<Overloaded>() => Self::Refused,
            (None, SQL(..) | Plan(_) | SchemaError(..) | NotImplemented(_) | ArrowError(..)) => Self::Invalid,
            _ => Self::Failed,
        }
    }
}

/// A query, and what it has used so far.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QueryRecord {
    /// What `KILL QUERY` takes.
    pub id: u64,
    /// Empty if it ran for no [tenant](crate::Tenant).
    pub tenant: String,
    /// The first 16 KiB of the statement, without the values of its parameters.
    pub text: Arc<str>,
    /// What it is doing, or how it ended.
    pub state: QueryState,
    /// Why it failed. If it had parameters, this leaves out any message that might quote them.
    pub error: Option<String>,
    /// When it was asked for.
    pub started_at: SystemTime,
    /// The time since then, or until it ended.
    pub elapsed: Duration,
    /// The part of that which it spent waiting in line.
    pub waited: Duration,
    /// The time of its own threads. It has those only in an [isolated](crate::Session::isolated) session.
    pub processor_time: Duration,
    /// The rows that it has given.
    pub rows: u64,
    /// What its operators have reserved or, with a [`MeteredAllocator`](crate::MeteredAllocator), its heap if that is more.
    pub memory_bytes: u64,
    /// The most that this has been.
    pub peak_memory_bytes: u64,
    /// What its scans have read from disk, in this process.
    pub read_bytes: u64,
    /// What they have taken from the cache, or from other scans' reads.
    pub cached_bytes: u64,
}
