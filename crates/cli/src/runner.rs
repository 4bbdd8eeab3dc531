//! Waits for async work on the main thread, and stops waiting at Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fmt, iter};

use anyhow::Result;
use arrow::array::RecordBatch;
use futures::{Stream, StreamExt};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

/// Running a deep plan takes less than making it.
const WORKER_STACK_BYTES: usize = ringscan_sql::STACK_BYTES / 4;

#[derive(Debug)]
pub(crate) struct Cancelled;

impl Cancelled {
    /// What a shell reports for a process that SIGINT has ended.
    pub(crate) const STATUS: u8 = 130;
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cancelled")
    }
}

impl std::error::Error for Cancelled {}

pub(crate) struct Runner {
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    /// Whether a Ctrl-C has not been acted on yet, and news of one.
    interrupt: Arc<(AtomicBool, Notify)>,
}

impl Runner {
    /// With `catches_interrupts`, Ctrl-C fails the wait with [`Cancelled`], so that a shell can go on and
    /// unfinished files are removed. A second one before that has happened ends the process.
    pub(crate) fn new(catches_interrupts: bool) -> Result<Self> {
        let runtime = Builder::new_multi_thread().thread_stack_size(WORKER_STACK_BYTES).enable_all().build()?;
        let interrupt = Arc::<(AtomicBool, Notify)>::default();
        if catches_interrupts {
            // A runtime of its own, since a busy query can keep every worker from the signal.
            let listener = Builder::new_current_thread().enable_io().build()?;
            let (mut signals, interrupt) =
                (listener.block_on(async { signal(SignalKind::interrupt()) })?, Arc::clone(&interrupt));
            std::thread::Builder::new().spawn(move || {
                while listener.block_on(signals.recv()).is_some() {
                    if interrupt.0.swap(true, SeqCst) {
                        std::process::exit(Cancelled::STATUS.into());
                    }
                    interrupt.1.notify_waiters();
                }
            })?;
        }
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), interrupt })
    }

    pub(crate) fn wait<T, E: Into<anyhow::Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        let (is_pending, news) = (&self.interrupt.0, self.interrupt.1.notified());
        self.handle.block_on(async {
            if !is_pending.load(SeqCst) {
                tokio::select! {
                    result = work => return result.map_err(Into::into),
                    () = news => {}
                }
            }
            self.forget_interrupt();
            Err(Cancelled.into())
        })
    }

    pub(crate) fn batches<E: Into<anyhow::Error>>(
        &self,
        mut stream: impl Stream<Item = Result<RecordBatch, E>> + Unpin,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        iter::from_fn(move || self.wait(async { stream.next().await.transpose() }).transpose())
    }

    pub(crate) fn forget_interrupt(&self) {
        self.interrupt.0.store(false, SeqCst);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
