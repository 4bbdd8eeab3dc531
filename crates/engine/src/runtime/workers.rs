//! A pool of threads that take tasks and read completions from one channel.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, thread};

use async_task::Runnable;
use crossbeam_channel::{Receiver, Sender, unbounded};
use futures_util::FutureExt;
use ringscan_buffer_pool::fork;
use ringscan_uring_sched::{Completion, Read, ReadError};

use super::oneshot;
use crate::{Error, ErrorKind, Result};

/// A spawned future. Dropping it cancels the future at its next wait.
pub(crate) type Task<T> = async_task::Task<Result<T>>;

/// Where the outcome of a read request goes.
pub(crate) type ReadReply = oneshot::Sender<(Vec<Read>, Result<(), ReadError>)>;

pub(crate) enum Job {
    Run(Runnable),
    Deliver(Completion<ReadReply>),
}

impl From<Completion<ReadReply>> for Job {
    fn from(completion: Completion<ReadReply>) -> Self {
        Self::Deliver(completion)
    }
}

thread_local! {
    /// Set while a completion is being delivered. The task that it wakes runs here, and wakes no other thread.
    static WOKEN: RefCell<Option<Vec<Runnable>>> = const { RefCell::new(None) };
}

/// The threads end once this and all its tasks are gone.
pub(crate) struct Workers {
    jobs: Sender<Job>,
    /// Tells the process that has the threads from its children.
    generation: u64,
}

impl Workers {
    /// Decoding recurses as deep as a type nests, and a scan's filter runs here too. Set here, the size does not depend
    /// on `RUST_MIN_STACK`.
    pub(crate) const STACK_BYTES: usize = 8 << 20;

    pub(crate) fn start(name: &str, count: usize) -> io::Result<Self> {
        Self::start_with(name, count, || ())
    }

    /// Each thread calls `prepare` first.
    pub(crate) fn start_with(name: &str, count: usize, prepare: fn()) -> io::Result<Self> {
        let (jobs, queue) = unbounded();
        for _ in 0..count {
            let queue = queue.clone();
            thread::Builder::new().name(name.into()).stack_size(Self::STACK_BYTES).spawn(move || {
                prepare();
                work(&queue);
            })?;
        }
        Ok(Self { jobs, generation: fork::generation() })
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.generation == fork::generation() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forked, "the engine was started before the process forked; make a new one here"))
    }

    pub(crate) fn jobs(&self) -> Sender<Job> {
        self.jobs.clone()
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        if let Err(error) = self.check_process() {
            let (runnable, task) = async_task::spawn(async { Err(error) }, drop);
            runnable.run();
            return task;
        }
        let (jobs, generation) = (self.jobs(), self.generation);
        let schedule = move |runnable| {
            if generation != fork::generation() {
                // A child has dropped a task that it inherited. The locks that the task would release stayed in the parent.
                std::mem::forget(runnable);
            } else if is_delivering() {
                WOKEN.with_borrow_mut(|woken| woken.get_or_insert_default().push(runnable));
            } else {
                // The queue is closed only when the threads are gone. Dropping the job then cancels the task.
                let _ = jobs.send(Job::Run(runnable));
            }
        };
        let (runnable, task) = async_task::spawn(guarded(future), schedule);
        runnable.schedule();
        task
    }
}

fn is_delivering() -> bool {
    WOKEN.try_with(|woken| woken.borrow().is_some()).unwrap_or(false)
}

/// Turns a panic into an error, which fails one query and leaves the thread alive.
pub(crate) async fn guarded<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format_args!("a worker panicked: {}", text.unwrap_or("no message"))))
    })
}

fn work(queue: &Receiver<Job>) {
    for job in queue {
        let _ = catch_unwind(AssertUnwindSafe(|| match job {
            Job::Run(runnable) => _ = runnable.run(),
            Job::Deliver(Completion { tag, reads, result }) => {
                WOKEN.set(Some(Vec::new()));
                tag.send((reads, result));
                for runnable in WOKEN.take().unwrap_or_default() {
                    runnable.run();
                }
            }
        }));
    }
}
