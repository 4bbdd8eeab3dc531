//! The io_uring backend. A poll on the doorbell's eventfd lets one wait cover completions and callers.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{io, ptr};

use io_uring::{IoUring, opcode, squeue, types};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::pread::Pread;
use super::{Backend, BackendKind, RawRead, RawResult, Route};
use crate::doorbell::Doorbell;

/// A ring this size takes about 50 KiB, which some kernels count as locked memory: 6.14, and those before 5.12.
const ENTRIES: u32 = 512;
const DOORBELL_KEY: u64 = u64::MAX;

pub(super) struct Uring {
    ring: IoUring,
    doorbell: Arc<Doorbell>,
    doorbell_polled: bool,
    /// Started by the first read that has to go around the ring.
    pread: Option<Pread>,
}

impl Uring {
    pub(super) fn new(doorbell: Arc<Doorbell>) -> io::Result<Self> {
        // Since Linux 6.1, completions can wait for this thread instead of interrupting it.
        let deferred = IoUring::builder()
            .dontfork()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(ENTRIES);
        let ring = match deferred {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => IoUring::builder().dontfork().build(ENTRIES),
            ring => ring,
        };
        let locked_bytes_max = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(RLIM_INFINITY, |(soft, _)| soft);
        let ring = ring.map_err(|error| explain(error, locked_bytes_max))?;
        let mut this = Self { ring, doorbell, doorbell_polled: false, pread: None };
        // A seccomp filter may allow making a ring and refuse entering it.
        this.reap(&|| true, &mut Vec::new())?;
        Ok(this)
    }

    /// # Safety
    /// What `entry` points at outlives its completion.
    unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller vouches for the entry.
        unsafe { self.ring.submission().push(entry) }.map_err(io::Error::other)
    }
}

/// Adds the likely cause to the error from making a ring. `ringscan doctor` looks for the words "ulimit -l".
fn explain(error: io::Error, locked_bytes_max: u64) -> io::Error {
    if error.raw_os_error() != Some(libc::ENOMEM) || locked_bytes_max == RLIM_INFINITY {
        return error;
    }
    let cause = "the rings of all this user's processes may count against the limit on locked memory";
    io::Error::new(error.kind(), format!("{error}; {cause}, and ulimit -l is {} KiB", locked_bytes_max >> 10))
}

impl Backend for Uring {
    fn kind(&self) -> BackendKind {
        BackendKind::Uring
    }

    /// One entry is the doorbell's. Neither queue can overflow.
    fn capacity(&self) -> usize {
        ENTRIES as usize - 1
    }

    unsafe fn start(&mut self, read: RawRead) -> io::Result<()> {
        if read.route == Route::Pread {
            if self.pread.is_none() {
                // If no thread can be started, the read goes to a kernel worker once more.
                self.pread = Pread::new(Arc::clone(&self.doorbell)).ok();
            }
            if let Some(pread) = &mut self.pread {
                // SAFETY: the caller's promise is passed on, and `reap` collects this backend's results too.
                return unsafe { pread.start(read) };
            }
        }
        debug_assert!(read.key as u64 != DOORBELL_KEY, "a read has the doorbell's key");
        let flags = if read.route == Route::Inline { squeue::Flags::empty() } else { squeue::Flags::ASYNC };
        let fd = types::Fd(read.file.file().as_raw_fd());
        let len = u32::try_from(read.len).map_err(io::Error::other)?;
        let entry = opcode::Read::new(fd, ptr::with_exposed_provenance_mut(read.address), len).offset(read.offset);
        // SAFETY: the caller keeps the memory and the file until the key is reaped.
        unsafe { self.push(&entry.build().flags(flags).user_data(read.key as u64)) }
    }

    fn reap(&mut self, has_work: &dyn Fn() -> bool, results: &mut Vec<RawResult>) -> io::Result<()> {
        if !self.doorbell_polled {
            let poll = opcode::PollAdd::new(types::Fd(self.doorbell.fd()), libc::POLLIN as u32);
            // SAFETY: a poll points at no memory.
            unsafe { self.push(&poll.build().user_data(DOORBELL_KEY)) }?;
            self.doorbell_polled = true;
        }
        let queued = self.ring.submission().len() as u32;
        let has_work = || has_work() || self.pread.as_ref().is_some_and(Pread::has_results);
        let entered = self.doorbell.doze(has_work, |may_block| {
            let flags = io_uring::EnterFlags::GETEVENTS.bits();
            // SAFETY: there is no argument, and `queued` entries were pushed under `push`'s terms.
            // GETEVENTS is given even when not waiting, since deferred completions need it.
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, may_block.into(), flags, None) }
        });
        if let Err(error) = entered
            && !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY))
        {
            return Err(error);
        }
        for entry in self.ring.completion() {
            let result = usize::try_from(entry.result()).map_err(|_| -entry.result());
            if entry.user_data() != DOORBELL_KEY {
                results.push((entry.user_data() as usize, result));
                continue;
            }
            self.doorbell_polled = false;
            result.map_err(io::Error::from_raw_os_error)?;
            self.doorbell.answer();
        }
        debug_assert_eq!(self.ring.completion().overflow(), 0, "the kernel dropped a completion");
        if let Some(pread) = &mut self.pread {
            pread.collect(results);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_names_the_limit_on_locked_memory_if_there_is_one() {
        let reason = |errno, limit| explain(io::Error::from_raw_os_error(errno), limit).to_string();
        assert!(reason(libc::ENOMEM, 64 << 10).ends_with("ulimit -l is 64 KiB"));
        assert!(!reason(libc::ENOMEM, RLIM_INFINITY).contains("ulimit"));
        assert!(!reason(libc::EPERM, 64 << 10).contains("ulimit"));
    }
}
