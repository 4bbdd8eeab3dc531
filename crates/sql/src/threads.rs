//! The spare threads on which statements are planned, and on which queries block.

use std::time::Duration;

use datafusion::error::Result;
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::running::Tracked;

/// A stack that is enough for the deepest statement. It is only touched as far as it is used.
pub const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on a spare thread of the runtime, whose stacks should have [`STACK_BYTES`]. Planning cannot be stopped
/// midway, so it must not hold up one of the workers. Dropping this ends `work` at its next wait.
pub async fn on_spare_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (work, result) = work.remote_handle();
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work));
    result.await
}

/// Runs `work` on this thread, with enough stack to drop the deepest statement's plans. The thread may be anybody's.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 8, STACK_BYTES / 8, work)
}

/// Waits on a spare thread, since the caller's runtime may have no timer.
pub(crate) async fn sleep(time: Duration) {
    let _ = tokio::task::spawn_blocking(move || std::thread::sleep(time)).await;
}

/// Runs `work` on a spare thread, on the account of the caller's query. That thread may have last served another query.
pub(crate) fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> JoinHandle<Result<T>> {
    let query = Tracked::current();
    tokio::task::spawn_blocking(move || {
        let Some(query) = query else { return work() };
        let done = query.within(work);
        // A reader that was stopped midway takes that for damage.
        query.check()?;
        done
    })
}
