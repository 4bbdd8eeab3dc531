//! A pool of threads that deliver read completions, and run tasks in [fair turns](super::turns).

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, thread};

use async_task::Runnable;
use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use futures_util::FutureExt;
use ringscan_buffer_pool::fork;
use ringscan_uring_sched::{Completion, Read, ReadError};

use super::oneshot;
use super::turns::{Share, Turns};
use crate::{Error, ErrorKind, Result};

/// A spawned future. Dropping it cancels the future at its next wait.
pub(crate) type Task<T> = async_task::Task<Result<T>>;

/// Where the outcome of a read request goes.
pub(crate) type ReadReply = oneshot::Sender<(Vec<Read>, Result<(), ReadError>)>;

thread_local! {
    /// Set while a completion is being delivered, to the number of tasks that it has woken.
    static WOKEN: Cell<Option<usize>> = const { Cell::new(None) };
    /// The tasks of the pool that this thread belongs to. Only the address is used.
    static DELIVERING_FOR: Cell<*const Tasks> = const { Cell::new(std::ptr::null()) };
    /// The share of the task that this thread is running. The tasks that it spawns get the same.
    static RUNNING: Cell<Share> = Cell::default();
}

/// The threads end once this and all its tasks are gone.
pub(crate) struct Workers {
    completions: Sender<Completion<ReadReply>>,
    queue: Arc<Queue>,
    /// Tells the process that has the threads from its children.
    generation: u64,
}

struct Queue {
    tasks: Arc<Tasks>,
    /// Carries one message for each task that no worker is about to take.
    calls: Sender<()>,
}

struct Tasks(Mutex<Turns<Runnable>>);

impl Tasks {
    fn lock(&self) -> MutexGuard<'_, Turns<Runnable>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run_next(&self) {
        let Some((share, task)) = self.lock().pop() else { return };
        let began = Instant::now();
        RUNNING.set(share);
        let _ = catch_unwind(AssertUnwindSafe(|| task.run()));
        self.lock().charge(share, began.elapsed());
    }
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
        let ((completions, completed), (calls, called)) = (unbounded(), unbounded());
        let tasks = Arc::new(Tasks(Mutex::new(Turns::new())));
        for _ in 0..count {
            let (tasks, completed, called) = (Arc::clone(&tasks), completed.clone(), called.clone());
            thread::Builder::new().name(name.into()).stack_size(Self::STACK_BYTES).spawn(move || {
                prepare();
                work(&tasks, &completed, &called);
            })?;
        }
        Ok(Self { completions, queue: Arc::new(Queue { tasks, calls }), generation: fork::generation() })
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.generation == fork::generation() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forked, "the engine was started before the process forked; make a new one here"))
    }

    pub(crate) fn completions(&self) -> Sender<Completion<ReadReply>> {
        self.completions.clone()
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, future: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        self.spawn_for(RUNNING.get(), future)
    }

    /// Starts a task whose time counts towards a group's share.
    pub(crate) fn spawn_for<T: Send + 'static>(
        &self,
        share: Share,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        if let Err(error) = self.check_process() {
            let (runnable, task) = async_task::spawn(async { Err(error) }, drop);
            runnable.run();
            return task;
        }
        let (queue, generation) = (Arc::clone(&self.queue), self.generation);
        let schedule = move |runnable| {
            if generation != fork::generation() {
                // A child has dropped a task that it inherited. The locks that the task would release stayed in the parent.
                return std::mem::forget(runnable);
            }
            queue.tasks.lock().push(share, runnable);
            match WOKEN.get() {
                Some(woken) if DELIVERING_FOR.get() == Arc::as_ptr(&queue.tasks) => WOKEN.set(Some(woken + 1)),
                // The threads end only after this sender has gone.
                _ => _ = queue.calls.send(()),
            }
        };
        let (runnable, task) = async_task::spawn(guarded(future), schedule);
        runnable.schedule();
        task
    }
}

/// Turns a panic into an error, which fails one query and leaves the thread alive.
pub(crate) async fn guarded<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(format_args!("a worker panicked: {}", text.unwrap_or("no message"))))
    })
}

/// Completions go first, since the tasks that they wake may have the next turn. The thread that has delivered them runs
/// as many tasks as they woke, and so wakes no other thread.
fn work(tasks: &Tasks, completed: &Receiver<Completion<ReadReply>>, called: &Receiver<()>) {
    DELIVERING_FOR.set(tasks);
    loop {
        let turns = select_biased! {
            recv(completed) -> completion => match completion {
                Ok(completion) => deliver(completion),
                Err(_) => return called.iter().for_each(|()| tasks.run_next()),
            },
            recv(called) -> call => match call {
                Ok(()) => 1,
                Err(_) => return completed.iter().for_each(|completion| _ = deliver(completion)),
            },
        };
        for _ in 0..turns {
            tasks.run_next();
        }
    }
}

/// Returns how many of this pool's tasks it woke.
fn deliver(Completion { tag, reads, result }: Completion<ReadReply>) -> usize {
    WOKEN.set(Some(0));
    let _ = catch_unwind(AssertUnwindSafe(|| tag.send((reads, result))));
    WOKEN.take().unwrap_or(0)
}
