//! The processor priority of threads, and the time that they have used.
#![allow(unsafe_code)]

use std::time::Duration;

const LOWEST: libc::c_int = 19;
/// Longer than the kernel's own. However nice a thread is, one that wakes has to wait for the end of its slice, unless that is
/// the longer of the two. Kernels before 6.12 ignore it.
const LONG_SLICE_NANOS: u64 = 5_000_000;

/// Has the calling thread give way to all others, for good. If the system refuses, the thread stays as it is.
pub fn lower_thread_priority() {
    ThreadHandle::current().give_way(LOWEST);
}

/// A thread of this process, which other threads can measure and slow down. Use it only while the thread lives.
#[derive(Debug, Clone, Copy)]
pub struct ThreadHandle {
    id: libc::id_t,
    clock: libc::clockid_t,
    /// The nice value that the thread had when this was made.
    nice: libc::c_int,
}

impl PartialEq for ThreadHandle {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl ThreadHandle {
    /// The calling thread.
    pub fn current() -> Self {
        let mut clock = libc::CLOCK_THREAD_CPUTIME_ID;
        // SAFETY: the calling thread is alive, and `clock` is valid to write. The other calls take no pointers.
        unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock);
            Self { id: libc::gettid() as libc::id_t, clock, nice: libc::getpriority(libc::PRIO_PROCESS, 0) }
        }
    }

    /// Makes the thread this many steps nicer than it was. Only a privileged process could undo that.
    pub fn give_way(self, steps: libc::c_int) {
        if steps == 0 {
            return;
        }
        let nice = (self.nice + steps).min(LOWEST);
        // SAFETY: the call takes no pointers. On Linux, a thread's id names that thread alone.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, self.id, nice) };
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: 0,
            sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
            sched_nice: nice,
            sched_priority: 0,
            sched_runtime: LONG_SLICE_NANOS,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: `attributes` is valid to read for the size that it gives.
        unsafe { libc::syscall(libc::SYS_sched_setattr, self.id, &raw const attributes, 0) };
    }

    /// The processor time that the thread has used since it started.
    pub fn processor_time(self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid to write. If the call fails, it stays zero.
        unsafe { libc::clock_gettime(self.clock, &raw mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}
