//! Counts the work of searches, so that they pass a checkpoint often enough, and no more often.
//!
//! The unit is a step: one state of an automaton, tried on one byte. It takes up to about ten nanoseconds.

use datafusion::error::Result;

use crate::running::Tracked;

/// The library is given a search only if it takes at most so many steps at worst, since it cannot be stopped.
pub(super) const UNCHECKED_STEPS_MAX: usize = 50_000_000;
const STEPS_PER_CHECKPOINT: usize = 1_000_000;

#[derive(Debug, Default)]
pub(super) struct Meter {
    steps: usize,
}

impl Meter {
    #[inline]
    pub(super) fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps < STEPS_PER_CHECKPOINT {
            return Ok(());
        }
        self.steps = 0;
        checkpoint()
    }
}

#[cold]
pub(super) fn checkpoint() -> Result<()> {
    Tracked::current().map_or(Ok(()), |query| query.checkpoint())
}
