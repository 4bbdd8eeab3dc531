//! Ends a scan from another thread.

use std::fmt;
use std::sync::{Arc, Weak};

use super::pipeline::{MorselQueue, Pipeline};
use crate::{Error, ErrorKind};

/// Cancels one scan, from any thread. It does not keep the scan alive.
///
/// ```
/// use ringscan::{Engine, ErrorKind, ScanOptions};
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let scan = Engine::builder().build()?.scan(path, &ScanOptions::new())?;
/// let handle = scan.cancel_handle();
/// std::thread::spawn(move || handle.cancel()).join().unwrap();
/// assert_eq!(scan.into_iter().next().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), ringscan::Error>(())
/// ```
#[derive(Clone)]
pub struct CancelHandle(Weak<MorselQueue>);

impl CancelHandle {
    pub(super) fn of(pipeline: &Pipeline) -> Self {
        Self(Arc::downgrade(&pipeline.queue))
    }

    /// Stops the scan's reads and frees its memory. Each of its consumers wakes if it is waiting, and gets
    /// [`ErrorKind::Cancelled`] in place of its next batch. A scan that has handed out its last morsel just finishes.
    pub fn cancel(&self) {
        if let Some(queue) = self.0.upgrade()
            && !queue.loader.request.scanner.is_inherited()
        {
            queue.fail(Error::new(ErrorKind::Cancelled, "the scan was cancelled"));
        }
    }
}

impl fmt::Debug for CancelHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelHandle").finish_non_exhaustive()
    }
}
