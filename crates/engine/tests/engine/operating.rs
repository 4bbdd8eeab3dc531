//! What happens to the whole process: a fork, and the loss of huge pages.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use nix::libc;
use ringscan::{ErrorKind, PageSize, ScanOptions};

use crate::support::*;

#[test]
fn a_forked_child_gets_errors_from_what_it_inherits_and_can_drop_it_all() {
    if !is_alone_in_its_process() {
        return;
    }
    let (folder, inherited) = (Folder::new(), engine(16));
    let path = folder.numbers("n.arrow", 8);
    let snapshot = inherited.table(&path).snapshot().wait().unwrap();
    let mut batches = snapshot.scan(&ScanOptions::new().with_timeout(Duration::from_secs(600))).unwrap().into_iter();
    let kept = batches.next().unwrap().unwrap();
    let mut hint = inherited.prefetch(&snapshot.batches().wait().unwrap()[0], ["id"]).unwrap();
    hint.wait().unwrap();
    eventually(|| batches.running_loads() == 0);

    // SAFETY: the child runs only the closure below, and then leaves without returning to the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
            assert_eq!(batches.next().unwrap().unwrap_err().kind(), ErrorKind::Forked);
            assert_eq!(hint.wait().unwrap_err().kind(), ErrorKind::Forked);
            assert_eq!(inherited.table(&path).snapshot().wait().unwrap_err().kind(), ErrorKind::Forked);
            drop((batches, hint, snapshot, inherited));
            assert_eq!(ids(&kept).start, 0);
            drain(&engine(16), &path, &ScanOptions::new());
        }));
        // SAFETY: this ends the process, and touches no memory.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    eventually(|| unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == child);
    assert_eq!(status, 0);
}

/// Keeps the one gauge, as the bits of its value.
struct HugePagesGauge(Arc<AtomicU64>);

impl Recorder for HugePagesGauge {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        if key.name() == "ringscan_uses_huge_pages" { Gauge::from_arc(self.0.clone()) } else { Gauge::noop() }
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn the_gauge_falls_when_the_pool_grows_onto_small_pages() {
    if !is_alone_in_its_process() {
        return;
    }
    let gauge = Arc::new(AtomicU64::new(0));
    assert!(metrics::set_global_recorder(HugePagesGauge(Arc::clone(&gauge))).is_ok());
    let (folder, engine) = (Folder::new(), engine(64));
    if engine.stats().page_size != PageSize::TransparentHuge {
        return say_skipped("the loss of huge pages, since the pool has no transparent ones");
    }
    assert_eq!(f64::from_bits(gauge.load(Relaxed)), 1.0);
    // SAFETY: this changes a flag of the process, and touches no memory.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64) }, 0);
    drain(&engine, &folder.numbers("n.arrow", 8), &ScanOptions::new());
    eventually(|| f64::from_bits(gauge.load(Relaxed)) == 0.0);
}
