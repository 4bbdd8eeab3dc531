//! A result that blocking and async callers can both wait for.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::workers::Task;
use crate::Result;

/// Work that is under way on the engine's threads.
///
/// Either `.await` it, under any runtime, or call [`wait`](Self::wait). Dropping it cancels the work.
#[must_use = "dropping this cancels the work"]
pub struct Pending<T>(pub(crate) Task<T>);

impl<T> Pending<T> {
    /// Blocks until the work is done. This is safe on a Rayon thread.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("finished", &self.0.is_finished()).finish()
    }
}
