//! A forked child inherits the handles of threads that stayed in its parent. This test has a process of its own,
//! since a fork disturbs the direct reads of other tests.
#![cfg(not(feature = "loom"))]
#![allow(unsafe_code, clippy::unwrap_used)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::{Receiver, unbounded};
use ringscan_buffer_pool::{Grower, Pool};
use ringscan_uring_sched::*;

/// Runs `child` in a forked process, and asserts that it ends without a panic, a crash or a hang.
fn in_child(child: impl FnOnce()) {
    // SAFETY: the child never returns to the test harness, and the C library keeps its allocator usable in it.
    let process = unsafe { libc::fork() };
    assert!(process >= 0);
    if process == 0 {
        // SAFETY: this only sets a timer, whose signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        let failed = catch_unwind(AssertUnwindSafe(child)).is_err();
        // SAFETY: this ends the child at once, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(failed.into()) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(process, &mut status, 0) }, process);
    assert_eq!(status, 0, "the child failed");
}

/// The threads that an engine has from this crate and from the pool's.
struct Threads {
    scheduler: Scheduler<()>,
    completions: Receiver<Completion<()>>,
    pool: Pool,
    _grower: Grower,
}

impl Threads {
    fn start(backend: BackendChoice) -> Self {
        let ((sender, completions), pool) = (unbounded(), Pool::new(4 << 20, true));
        let config = Config { backend, in_flight_reads_max: 2, in_flight_bytes_max: None, faults: None };
        let (scheduler, _grower) = (Scheduler::spawn(config, sender).unwrap(), Grower::spawn(pool.clone()).unwrap());
        Self { scheduler, completions, pool, _grower }
    }

    fn check_a_read(&self) {
        let file = Arc::new(DiskFile::open(&std::env::current_exe().unwrap(), false).unwrap());
        let reads = vec![Read { bytes: 0..4, frame: self.pool.take_regardless(file.align_bytes() as usize).unwrap() }];
        let flow = Flow { group: 0, weight: 1, query: 0, short: false };
        self.scheduler.submit(Request { file, reads, flow, urgency: Urgency::Waited, tag: () });
        assert!(self.completions.recv().unwrap().reads[0].frame.starts_with(b"\x7fELF"));
    }
}

#[test]
fn a_child_may_drop_what_it_inherits_and_start_anew() {
    for backend in [BackendChoice::Auto, BackendChoice::Only(BackendKind::Pread)] {
        let mut threads = Threads::start(backend);
        threads.check_a_read();
        in_child(|| {
            // The new threads take over the stacks of the parent's, so joining an old handle would wait for them.
            threads = Threads::start(backend);
            threads.check_a_read();
        });
        threads.check_a_read();
    }
}
