//! The two ways to ask the kernel for a read.

mod pread;
mod uring;

use std::io;
use std::sync::Arc;

use crate::DiskFile;
use crate::doorbell::Doorbell;

/// Which backend to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendChoice {
    /// io_uring, or `pread` if setting it up fails in any way.
    Auto,
    /// This one or an error.
    Only(BackendKind),
}

/// A backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendKind {
    /// One ring, owned by the submission thread.
    Uring,
    /// Threads that each block in one `pread` at a time.
    Pread,
}

/// How a ring carries a read out. The `pread` backend has only one way, and ignores this.
///
/// A ring first tries a read without blocking, and some kernels give `EAGAIN` for as long as the device's queue
/// is short of room. The other two routes block until there is room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The submission thread starts it.
    Inline,
    /// One of the kernel's io_uring workers starts it (`IOSQE_ASYNC`).
    KernelWorker,
    /// It goes around the ring, to a thread that calls `pread`.
    Pread,
}

/// One system call's worth of reading.
#[derive(Debug)]
pub(crate) struct RawRead {
    pub(crate) key: usize,
    pub(crate) file: Arc<DiskFile>,
    pub(crate) offset: u64,
    /// The address to read into, with its provenance exposed.
    pub(crate) address: usize,
    pub(crate) len: usize,
    pub(crate) route: Route,
}

/// A read's key, and its byte count or `errno`.
pub(crate) type RawResult = (usize, Result<usize, i32>);

pub(crate) trait Backend {
    fn kind(&self) -> BackendKind;

    /// The most reads that may be started and not yet reaped.
    fn capacity(&self) -> usize;

    /// # Safety
    /// The memory stays mapped and otherwise untouched, and the file open, until the read's key is
    /// reaped. If it never is, the memory stays so for ever.
    #[allow(unsafe_code)]
    unsafe fn start(&mut self, read: RawRead) -> io::Result<()>;

    /// Collects finished reads. If there are none and `has_work` says false, this first sleeps until
    /// one finishes or the doorbell rings. An error means that the backend is beyond use.
    fn reap(&mut self, has_work: &dyn Fn() -> bool, results: &mut Vec<RawResult>) -> io::Result<()>;
}

/// Starts a backend on the calling thread. Also returns why it is not the first choice, if it is not.
pub(crate) fn start(choice: BackendChoice, doorbell: &Arc<Doorbell>) -> io::Result<(Box<dyn Backend>, Option<String>)> {
    let refusal = match choice {
        BackendChoice::Only(BackendKind::Pread) => None,
        _ => match uring::Uring::new(Arc::clone(doorbell)) {
            Ok(ring) => return Ok((Box::new(ring), None)),
            Err(error) if choice == BackendChoice::Auto => Some(format!("io_uring is not available: {error}")),
            Err(error) => return Err(io::Error::new(error.kind(), format!("io_uring is not available: {error}"))),
        },
    };
    Ok((Box::new(pread::Pread::new(Arc::clone(doorbell))?), refusal))
}
