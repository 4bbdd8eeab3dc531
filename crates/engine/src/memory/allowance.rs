//! One attempt at a load: its running total of memory, against its permit and its limit.

use super::admission::Permit;
use crate::chunk::Chunks;
use crate::{Error, Result};

/// Why an attempt at a load ended early.
pub(crate) enum Stop {
    /// The load needs at least this much memory. It may let go of everything, and ask for admission again.
    NoRoom {
        needed: u64,
    },
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<ringscan_ipc_reader::Error> for Stop {
    fn from(error: ringscan_ipc_reader::Error) -> Self {
        Self::Failed(Error::from_reader(&error))
    }
}

impl Stop {
    pub(crate) fn in_column(self, name: impl FnOnce() -> String) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(error.in_column(name())),
            other => other,
        }
    }
}

pub(crate) struct Allowance {
    permit: Permit<Chunks>,
    used_bytes: u64,
    limit_bytes: u64,
    may_overdraw: bool,
}

impl Allowance {
    pub(super) fn new(permit: Permit<Chunks>, limit_bytes: u64) -> Self {
        Self { permit, used_bytes: 0, limit_bytes, may_overdraw: false }
    }

    /// Lets the permit grow up to the limit even when admission has no room. This is for a load that would have to
    /// decompress its batch from the start if it were tried again.
    pub(crate) fn allow_overdraft(&mut self) {
        self.may_overdraw = true;
    }

    /// Counts memory that the load is about to take, or refuses it.
    pub(crate) fn spend(&mut self, bytes: u64) -> Result<(), Stop> {
        let needed = self.used_bytes.saturating_add(bytes);
        if needed > self.limit_bytes {
            return Err(Stop::NoRoom { needed });
        }
        if needed > self.permit.bytes() as u64 && !self.permit.try_grow(needed as usize, self.may_overdraw) {
            return Err(Stop::NoRoom { needed });
        }
        self.used_bytes = needed;
        Ok(())
    }

    /// Counts memory that is in use already, such as a chunk found in the cache. Refusing it would free nothing.
    pub(crate) fn add(&mut self, bytes: u64) {
        self.used_bytes += bytes;
        self.limit_bytes += bytes;
        if self.used_bytes > self.permit.bytes() as u64 {
            self.permit.try_grow(self.used_bytes as usize, true);
        }
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    pub(crate) fn into_permit(self) -> Permit<Chunks> {
        self.permit
    }
}
