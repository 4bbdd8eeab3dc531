//! The processor priority of threads that do background work.
#![allow(unsafe_code)]

const LOWEST: libc::c_int = 19;

/// Has the calling thread give way to all others, for good. If the system refuses, the thread stays as it is.
pub fn lower_thread_priority() {
    // SAFETY: the call takes no pointers. On Linux, process 0 is the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, LOWEST) };
}
