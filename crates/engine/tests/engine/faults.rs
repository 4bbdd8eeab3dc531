//! Disks that misbehave, files that change, and hosts that lack things.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::errno::Errno;
use ringscan::internal::{Fault, Hooks};
use ringscan::{Engine, EngineBuilder, ErrorKind, PageSize, Result, ScanOptions};

use crate::support::*;

fn faulty(fault: impl Fn(usize) -> Option<Fault> + Send + Sync + 'static) -> EngineBuilder {
    let reads = AtomicUsize::new(0);
    builder(16)
        .with_hooks(Hooks { faults: Some(Arc::new(move |_| fault(reads.fetch_add(1, Relaxed)))), ..Hooks::default() })
}

#[test]
fn short_and_interrupted_reads_are_resumed() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 2);
    let faults =
        [Fault::Short(5000), Fault::Errno(Errno::EINTR as i32), Fault::Short(100), Fault::Errno(Errno::EAGAIN as i32)];
    on_each_backend(&faulty(move |read| faults.get(read % 7).copied()), |engine| {
        assert!(drain(&engine, &path, &ScanOptions::new()) > 0)
    });
}

#[test]
fn a_failed_read_fails_its_scan_and_no_other() {
    let (folder, failing) = (Folder::new(), Arc::new(AtomicBool::new(false)));
    let (path, theirs) = (folder.numbers("n.arrow", 2), Arc::clone(&failing));
    on_each_backend(
        &faulty(move |read| (theirs.load(Relaxed) && read % 9 == 8).then_some(Fault::Errno(Errno::EIO as i32))),
        |engine| {
            failing.store(true, Relaxed);
            let error = scan(&engine, &path, &ScanOptions::new()).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Io
                    && error.path() == Some(&path)
                    && error.to_string().contains("Input/output error"),
                "{error}"
            );
            eventually(|| engine.stats().reserved_bytes + engine.stats().in_flight_reads == 0);
            failing.store(false, Relaxed);
            drain(&engine, &path, &ScanOptions::new());
        },
    );
}

#[test]
fn a_refused_direct_read_goes_through_the_page_cache_and_says_so() {
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 1);
    let refusing = || faulty(|read| (read == 0).then_some(Fault::Errno(Errno::EINVAL as i32)));
    let direct = engine(16);
    drain(&direct, &path, &ScanOptions::new());
    if let Some(reason) = direct.stats().buffered_reason {
        return say_skipped(&format!("the fallback from direct reads, since {reason}"));
    }
    let engine = refusing().build().unwrap();
    drain(&engine, &path, &ScanOptions::new());
    assert_eq!(engine.stats().buffered_reason.as_deref(), Some("the file system refuses direct reads"));

    let strict = refusing()
        .with_strict(true)
        .with_huge_pages(false)
        .with_io_backend(ringscan::IoBackend::Pread)
        .build()
        .unwrap();
    assert_eq!(scan(&strict, &path, &ScanOptions::new()).unwrap_err().kind(), ErrorKind::Setup);
}

#[test]
fn tmpfs_is_read_and_reported_as_buffered() {
    let Ok(file) = tempfile::NamedTempFile::new_in("/dev/shm") else {
        return say_skipped("tmpfs, since /dev/shm is not writable");
    };
    fs::write(&file, crate::random::write(&[numbers(0..50_000)], Default::default())).unwrap();
    on_each_backend(&builder(16), |engine| {
        drain(&engine, file.path(), &ScanOptions::new());
        assert!(engine.stats().buffered_reason.unwrap().contains("tmpfs"));
    });
}

#[test]
fn large_sectors_small_pages_and_buffered_reads_give_the_same_rows() {
    let folder = Folder::new();
    let path = folder.write("n.arrow", &[numbers(0..77_777)]);
    let aligned = |bytes: std::ops::Range<u64>| (bytes.start | bytes.end).is_multiple_of(4096);
    let faults = Arc::new(move |bytes| (!aligned(bytes)).then_some(Fault::Errno(Errno::EIO as i32)));
    let large_sectors =
        builder(16).with_hooks(Hooks { align_bytes_min: 4096, faults: Some(faults), ..Hooks::default() });
    on_each_backend(&large_sectors, |engine| assert!(drain(&engine, &path, &ScanOptions::new()) > 0));
    on_each_backend(&builder(16).with_huge_pages(false).with_direct_io(false), |engine| {
        drain(&engine, &path, &ScanOptions::new());
        assert_eq!((engine.stats().page_size, engine.stats().buffered_reason.is_some()), (PageSize::Small, true));
    });
}

/// Takes one batch, lets `disturb` loose on the file, and takes the rest.
fn scan_across(engine: &Engine, path: &Path, disturb: impl FnOnce()) -> Result<()> {
    let mut batches = engine.scan(path, &ScanOptions::new())?.into_iter();
    let first = batches.next().into_iter();
    disturb();
    check_covers(first.chain(batches).map(|batch| Ok(ids(&batch?))).collect::<Result<_>>()?, 0..rows_in(8));
    Ok(())
}

#[test]
fn a_scan_finishes_on_the_old_rows_of_a_file_that_is_replaced_moved_or_deleted() {
    on_each_backend(&builder(8), |engine| {
        let folder = Folder::new();
        let (path, new) = (folder.numbers("n.arrow", 8), folder.write("new", &[numbers(0..3)]));
        scan_across(&engine, &path, || fs::rename(&new, &path).unwrap()).unwrap();
        assert_eq!(scan(&engine, &path, &ScanOptions::new()).unwrap(), [numbers(0..3)]);
        scan_across(&engine, &folder.numbers("n.arrow", 8), || fs::rename(&path, &new).unwrap()).unwrap();
        scan_across(&engine, &new, || fs::remove_file(&new).unwrap()).unwrap();
    });
}

#[test]
fn a_file_that_is_cut_or_rewritten_in_place_is_an_error_and_never_a_mix() {
    let rewrite = |file: &File| file.write_all_at(&vec![1; 4 * MIB], 4 * MIB as u64).unwrap();
    let disguised = |file: &File| {
        let modified = file.metadata().unwrap().modified().unwrap();
        rewrite(file);
        file.set_modified(modified).unwrap();
    };
    let disturbances: [&dyn Fn(&File); 3] = [&|file| file.set_len(3 * MIB as u64).unwrap(), &rewrite, &disguised];
    on_each_backend(&builder(8), |engine| {
        for disturb in disturbances {
            let folder = Folder::new();
            let path = folder.numbers("n.arrow", 8);
            let error =
                scan_across(&engine, &path, || disturb(&File::options().write(true).open(&path).unwrap())).unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Changed, Some(&*path)));
        }
    });
}

#[test]
fn a_panic_in_a_worker_fails_one_scan() {
    let (folder, decodes) = (Folder::new(), AtomicUsize::new(0));
    let before_decode = Arc::new(move || assert_ne!(decodes.fetch_add(1, Relaxed), 3, "injected"));
    let engine = builder(16)
        .with_decode_threads(1)
        .with_hooks(Hooks { before_decode: Some(before_decode), ..Hooks::default() })
        .build()
        .unwrap();
    let path = folder.numbers("n.arrow", 2);
    let error = scan(&engine, &path, &ScanOptions::new()).unwrap_err();
    assert!(error.kind() == ErrorKind::Internal && error.to_string().contains("injected"), "{error}");
    drain(&engine, &path, &ScanOptions::new());
}

fn engine_threads() -> BTreeSet<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with("ringscan-")).map(|name| name.trim().to_owned()).collect()
}

#[test]
fn dropping_the_engine_with_reads_in_flight_stops_its_threads() {
    if !is_alone_in_its_process() {
        return;
    }
    let folder = Folder::new();
    let path = folder.numbers("n.arrow", 16);
    on_each_backend(&builder(8), |engine| {
        let options = ScanOptions::new().with_timeout(Duration::from_secs(600));
        let mut batches = engine.scan(&path, &options).unwrap().into_iter();
        drop(engine);
        let first = batches.next().unwrap().unwrap();
        let all = ["decode", "files", "grow", "submit", "timer"].map(|name| format!("ringscan-{name}"));
        eventually(|| all.iter().all(|name| engine_threads().contains(name)));
        drop(batches);
        eventually(|| engine_threads().is_empty());
        assert_eq!(ids(&first).start, 0);
    });
}

/// Runs the other tests again in a process that may not use io_uring, as under Docker's default profile.
#[test]
fn the_tests_pass_under_a_seccomp_filter_that_denies_io_uring() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    // A filter binds only the thread that installs it and that thread's children.
    let filtered = std::thread::spawn(|| {
        let (calls, denied) =
            ([(nix::libc::SYS_io_uring_setup, Vec::new())].into(), SeccompAction::Errno(Errno::EPERM as u32));
        let filter =
            SeccompFilter::new(calls, SeccompAction::Allow, denied, std::env::consts::ARCH.try_into().unwrap());
        if let Err(error) = seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()) {
            return say_skipped(&format!("seccomp, since {error}"));
        }
        assert_eq!(engine(8).stats().io_backend, ringscan::IoBackend::Pread);
        let output =
            std::process::Command::new(std::env::current_exe().unwrap()).args(["--skip", "seccomp"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    });
    filtered.join().unwrap();
}
