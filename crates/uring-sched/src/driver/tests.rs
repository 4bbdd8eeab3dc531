//! The real driver and policy, over rings that misbehave.

use std::ops::Range;
use std::thread::{self, JoinHandle};

use crossbeam_channel::unbounded;
use ringscan_buffer_pool::Pool;

use super::*;
use crate::backend::Route;
use crate::{DiskFile, Flow, Urgency};

const FRAME_BYTES: usize = 4096;

/// A driver whose requests are tagged with the block of the file that they read. Block `n` is all the byte `n`.
struct Rig {
    commands: Sender<Command<u8>>,
    completions: Receiver<Completion<u8>>,
    doorbell: Arc<Doorbell>,
    stats: Arc<Mutex<SchedulerStats>>,
    file: Arc<DiskFile>,
    pool: Pool,
    /// The driver's ends, until it starts.
    links: Option<Links<u8, Completion<u8>>>,
}

impl Rig {
    fn new() -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, (0..8).flat_map(|block| [block; FRAME_BYTES]).collect::<Vec<u8>>()).unwrap();
        let ((commands, their_commands), (their_completions, completions)) = (unbounded(), unbounded());
        let doorbell = Arc::new(Doorbell::new().unwrap());
        let stats = Arc::new(Mutex::new(SchedulerStats::new(BackendKind::Uring, None)));
        let links = Links {
            commands: their_commands,
            completions: their_completions,
            doorbell: Arc::clone(&doorbell),
            stats: Arc::clone(&stats),
        };
        let file = Arc::new(DiskFile::open(file.path(), true).unwrap());
        Self { commands, completions, doorbell, stats, file, pool: Pool::new(2 << 20, true), links: Some(links) }
    }

    /// Runs the driver, with room for two reads in flight.
    fn start<B: Backend + 'static>(&mut self, backend: impl FnOnce() -> B + Send + 'static) -> JoinHandle<()> {
        let config =
            Config { backend: BackendChoice::Auto, in_flight_reads_max: 2, in_flight_bytes_max: None, faults: None };
        let links = self.links.take().unwrap();
        thread::spawn(move || Driver::with_backend(config, links, Box::new(backend()), None).run())
    }

    fn send(&self, command: Command<u8>) {
        self.commands.send(command).unwrap();
        self.doorbell.ring();
    }

    fn submit(&self, block: u8) {
        let mut frame = self.pool.take_regardless(FRAME_BYTES).unwrap();
        frame.fill(0xff);
        let start = u64::from(block) * FRAME_BYTES as u64;
        let reads = vec![Read { bytes: start..start + FRAME_BYTES as u64, frame }];
        let flow = Flow { group: 0, weight: 1, query: 0, short: false };
        let request = Request { file: Arc::clone(&self.file), reads, flow, urgency: Urgency::Waited, tag: block };
        self.send(Command::Submit(RequestId(block.into()), request));
    }

    #[track_caller]
    fn check_next_is_filled(&self) {
        let Completion { tag, reads, result } = self.completions.recv().unwrap();
        assert_eq!(result, Ok(()), "block {tag}");
        assert_eq!(reads[0].frame[..], [tag; FRAME_BYTES]);
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Breaks {
    OnSecondStart,
    OnReap,
    /// It reports the first read as done in the same call that fails.
    AfterOneResult,
}

/// A ring that takes reads and then breaks, so that the kernel may still write to their memory.
struct BreakingRing {
    breaks: Breaks,
    keys: Vec<usize>,
    memory: Sender<Range<usize>>,
}

impl Backend for BreakingRing {
    fn kind(&self) -> BackendKind {
        BackendKind::Uring
    }

    fn capacity(&self) -> usize {
        8
    }

    unsafe fn start(&mut self, read: RawRead) -> io::Result<()> {
        self.keys.push(read.key);
        self.memory.send(read.address..read.address + read.len).unwrap();
        if self.breaks == Breaks::OnSecondStart && self.keys.len() == 2 {
            return Err(io::Error::other("no room"));
        }
        Ok(())
    }

    fn reap(&mut self, _: &dyn Fn() -> bool, results: &mut Vec<RawResult>) -> io::Result<()> {
        if self.breaks == Breaks::AfterOneResult {
            results.push((self.keys[0], Ok(FRAME_BYTES)));
        }
        Err(io::Error::from_raw_os_error(libc::EBADR))
    }
}

#[test]
fn a_broken_ring_keeps_its_frames_for_ever_and_pread_serves_the_rest() {
    for breaks in [Breaks::OnSecondStart, Breaks::OnReap, Breaks::AfterOneResult] {
        let (mut rig, (memory, with_kernel)) = (Rig::new(), unbounded());
        for block in 0..4 {
            rig.submit(block);
        }
        let driver = rig.start(move || BreakingRing { breaks, keys: Vec::new(), memory });
        for completion in rig.completions.iter().take(2) {
            assert_eq!((completion.result, completion.reads.len()), (Err(ReadError::Abandoned), 0), "{breaks:?}");
            let stats = rig.stats.lock().clone();
            assert_eq!(stats.backend, BackendKind::Pread);
            assert!(stats.fallback_reason.unwrap().starts_with("io_uring failed"));
        }
        // Two requests were still queued when the ring broke, and one more comes after that.
        rig.submit(4);
        for _ in 2..5 {
            rig.check_next_is_filled();
        }
        rig.send(Command::Stop);
        driver.join().unwrap();
        assert_eq!(rig.completions.iter().count(), 0);

        assert_eq!(Arc::strong_count(&rig.file), 3, "each abandoned read keeps its file open");
        assert_eq!(rig.pool.stats().frame_bytes, 2 * FRAME_BYTES);
        let with_kernel: Vec<_> = with_kernel.iter().collect();
        assert_eq!(with_kernel.len(), 2);
        let every_free_frame: Vec<_> = std::iter::from_fn(|| rig.pool.take_warm(FRAME_BYTES)).collect();
        for frame in &every_free_frame {
            assert!(!with_kernel.iter().any(|memory| memory.contains(&frame.start().addr())), "{breaks:?}");
        }
    }
}

/// A real backend, on which reads give `EAGAIN` unless they take one route.
struct Congested {
    backend: Box<dyn Backend>,
    open_route: Route,
    refused: Vec<RawResult>,
}

impl Backend for Congested {
    fn kind(&self) -> BackendKind {
        self.backend.kind()
    }

    fn capacity(&self) -> usize {
        self.backend.capacity()
    }

    unsafe fn start(&mut self, read: RawRead) -> io::Result<()> {
        if read.route != self.open_route {
            self.refused.push((read.key, Err(libc::EAGAIN)));
            return Ok(());
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.backend.start(read) }
    }

    fn reap(&mut self, has_work: &dyn Fn() -> bool, results: &mut Vec<RawResult>) -> io::Result<()> {
        self.backend.reap(&|| has_work() || !self.refused.is_empty(), results)?;
        results.append(&mut self.refused);
        Ok(())
    }
}

#[test]
fn a_read_that_keeps_giving_eagain_takes_another_route() {
    for open_route in [Route::KernelWorker, Route::Pread] {
        let mut rig = Rig::new();
        let doorbell = Arc::clone(&rig.doorbell);
        let driver = rig.start(move || {
            let (backend, refusal) = backend::start(BackendChoice::Auto, &doorbell).unwrap();
            if let Some(reason) = refusal {
                eprintln!("SKIPPED on io_uring: {reason}");
            }
            Congested { backend, open_route, refused: Vec::new() }
        });
        for block in 0..8 {
            rig.submit(block);
        }
        for _ in 0..8 {
            rig.check_next_is_filled();
        }
        rig.send(Command::Stop);
        driver.join().unwrap();
        assert_eq!(rig.pool.stats().frame_bytes, 0);
    }
}
