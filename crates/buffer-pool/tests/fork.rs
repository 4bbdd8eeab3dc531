//! What a fork does to the pool's pages. This test has a process of its own, since a fork touches every pool.
#![cfg(not(feature = "loom"))]
#![allow(unsafe_code, clippy::unwrap_used)]

use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringscan_buffer_pool::{Grower, HUGE_PAGE_BYTES, Pool};

const POOL_BYTES: usize = 4 * HUGE_PAGE_BYTES;

fn kernel_version() -> Vec<u32> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

#[test]
fn the_parent_gets_its_huge_pages_back_and_the_child_keeps_its_bytes() {
    let pool = Pool::new(2 * POOL_BYTES, true);
    let grower = Grower::spawn(pool.clone()).unwrap();
    let mut frame = pool.take_new(POOL_BYTES).unwrap().unwrap();
    if pool.page_report().transparent_bytes != POOL_BYTES || kernel_version() < vec![6, 1] {
        return eprintln!("SKIPPED: this needs transparent huge pages of 2 MiB, and Linux 6.1");
    }
    frame.fill(1);
    let (mut until_closed, parents_end) = io::pipe().unwrap();
    // SAFETY: the child only closes and reads a pipe, reads memory, and exits.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        drop(parents_end);
        let _ = until_closed.read(&mut [0]);
        // SAFETY: this ends the child at once, and runs none of the parent's exit handlers.
        unsafe { libc::_exit(frame.iter().any(|&byte| byte != 1).into()) };
    }

    for page in frame.chunks_mut(HUGE_PAGE_BYTES) {
        page[0] = 2;
    }
    let gives_up_at = Instant::now() + Duration::from_secs(60);
    while pool.page_report().small_bytes > 0 {
        assert!(Instant::now() < gives_up_at, "the pool stays on small pages: {:?}", pool.page_report());
        grower.restore_huge_pages();
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(pool.page_report().transparent_bytes, POOL_BYTES, "memory that was not resident has been faulted in");
    assert!(frame.chunks(HUGE_PAGE_BYTES).all(|page| page[0] == 2 && page[1..].iter().all(|&byte| byte == 1)));

    drop(parents_end);
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the child's bytes changed");
}
