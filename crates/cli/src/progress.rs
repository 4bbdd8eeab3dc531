//! A line on stderr that shows long work going on. It appears only on a terminal.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};
use ringscan::Engine;
use ringscan_stage::Stage;

const QUIET: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

static STAGE: OnceLock<Stage> = OnceLock::new();

/// The files that are done, and the number of all. It is `None` for work that does not count them.
static FILES: Mutex<Option<(usize, usize)>> = Mutex::new(None);

pub(crate) fn count_files(done: usize, total: usize) {
    *FILES.lock().unwrap_or_else(PoisonError::into_inner) = Some((done, total));
}

static ROWS: AtomicU64 = AtomicU64::new(0);

/// Has the line show rows that have been imported.
pub(crate) fn add_rows(rows: usize) {
    ROWS.fetch_add(rows as u64, Relaxed);
}

/// Has every line show what the process's stage downloads.
pub(crate) fn watch(stage: Stage) {
    let _ = STAGE.set(stage);
}

/// Dropping it clears the line.
pub(crate) struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub(crate) fn start(engine: &Engine) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (engine, began, (stop, stopped)) = (engine.clone(), Instant::now(), mpsc::channel());
        let gigabytes = move || {
            let usage = engine.stats().usage;
            [usage.read_bytes, usage.cached_bytes, STAGE.get().map_or(0, Stage::downloaded_bytes)]
                .map(|bytes| bytes as f64 / 1e9)
        };
        let (before, rows_before) = (gigabytes(), ROWS.load(Relaxed));
        let draw = move || {
            let mut line = None;
            while stopped.recv_timeout(if line.is_none() { QUIET } else { TICK }) == Err(Timeout) {
                let (now, seconds) = (gigabytes(), began.elapsed().as_secs_f64());
                let [read, cached, downloaded] = [0, 1, 2].map(|at| now[at] - before[at]);
                let text = match ROWS.load(Relaxed) - rows_before {
                    0 if read + cached == 0.0 => format!("{seconds:.1} s"),
                    0 => format!(
                        "{seconds:.1} s, {read:.2} GB from disk, {cached:.2} GB from cache, {:.2} GB/s",
                        (read + cached) / seconds
                    ),
                    rows => format!("{seconds:.1} s, {} rows written", HumanCount(rows)),
                };
                let text = if downloaded > 0.0 { format!("{text}, {downloaded:.2} GB downloaded") } else { text };
                let files = *FILES.lock().unwrap_or_else(PoisonError::into_inner);
                let text = files.map(|(done, total)| format!("{done} of {total} files, ")).unwrap_or_default() + &text;
                let line = line.get_or_insert_with(ProgressBar::new_spinner);
                line.set_message(text);
                line.tick();
            }
            line.iter().for_each(ProgressBar::finish_and_clear);
        };
        Self(thread::Builder::new().spawn(draw).ok().map(|thread| (stop, thread)))
    }

    pub(crate) fn stop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.stop();
    }
}
