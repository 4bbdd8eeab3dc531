//! Waiting without the GIL and with an eye on Ctrl-C, and keeping a forked child away from its parent's threads.

use std::mem;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use datafusion::common::exec_err;
use datafusion::error::Result;
use futures::FutureExt;
use pyo3::prelude::*;
use ringscan::internal::fork;
use ringscan_sql::{STACK_BYTES, with_deep_stack};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::errors::{exception, from_sql};

const SIGNAL_PERIOD: Duration = Duration::from_millis(50);
pub(crate) const FORKED: &str =
    "this was made before the process forked, and its threads stayed in the parent; ask the engine for it again";

/// A value that works only in the process that made it. A child neither uses it nor drops it.
pub(crate) struct Local<T> {
    value: Option<T>,
    generation: u64,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), generation: fork::generation() }
    }

    pub(crate) fn get(&self, py: Python<'_>) -> PyResult<&T> {
        self.value
            .as_ref()
            .filter(|_| self.generation == fork::generation())
            .ok_or_else(|| exception(py, "Forked", FORKED.into()))
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.generation == fork::generation())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            mem::forget(self.value.take());
        }
        // A plan is dropped by recursion, on whichever of Python's or a consumer's threads lets go of it last.
        with_deep_stack(|| drop(self.value.take()));
    }
}

/// The process's runtime, which is never stopped. The GIL keeps a fork from happening while the lock is held.
pub(crate) fn runtime(_: Python<'_>) -> PyResult<Handle> {
    static RUNTIME: Mutex<Option<Local<Runtime>>> = Mutex::new(None);
    let mut known = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = known.as_mut().and_then(Local::get_mut) {
        return Ok(runtime.handle().clone());
    }
    let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let handle = runtime.handle().clone();
    *known = Some(Local::new(runtime));
    Ok(handle)
}

/// A panic must not cross into the C code that reads a stream.
pub(crate) async fn guarded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| exec_err!("the query failed inside DataFusion"))
}

/// The outer error is an exception that a signal's handler raised.
pub(crate) fn interruptibly<T: Send>(py: Python<'_>, work: impl Future<Output = T> + Send) -> PyResult<T> {
    let (runtime, mut work) = (runtime(py)?, pin!(work));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    // Tokio's timers would not do, since a busy query can keep every worker from them.
    let mut for_a_period = || {
        let end = Instant::now() + SIGNAL_PERIOD;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            match runtime.block_on(async { work.as_mut().poll(&mut Context::from_waker(&waker)) }) {
                Poll::Ready(output) => return Some(output),
                Poll::Pending => thread::park_timeout(left),
            }
        }
        None
    };
    loop {
        py.check_signals()?;
        if let Some(output) = py.detach(&mut for_a_period) {
            return Ok(output);
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn wait<T: Send>(py: Python<'_>, work: impl Future<Output = Result<T>> + Send) -> PyResult<T> {
    interruptibly(py, guarded(work))?.map_err(|error| from_sql(py, &error))
}
