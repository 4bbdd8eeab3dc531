//! Gives costly work its rows in slices that each take about ten milliseconds.
//!
//! The first slice is small, and the next grows or shrinks by the time that the last one took. Cheap work has whole batches after a
//! few slices. Little memory can be filled in that time, so this also bounds work that multiplies its input.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat, take};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;
use ringscan::internal::ThreadHandle;

use crate::adapt::compact;
use crate::running::Tracked;

const SLICE_TIME: Duration = Duration::from_millis(10);
const FIRST_ROWS: usize = 2;
const GROWTH_MAX: usize = 8;
/// Slices that take longer than this are never made larger.
const OVERHEAD_MAX: Duration = Duration::from_millis(250);
/// Two slices took about as long if their times differ by less than this factor.
const SAME_TIME_FACTOR: f64 = 1.4;

#[derive(Debug, Clone, Copy, Default)]
struct Time {
    elapsed: Duration,
    /// Unlike the elapsed time, this does not grow while other threads have the processor.
    processor: Duration,
}

/// It must be read on the thread that started it.
#[derive(Debug)]
struct Timer {
    thread: ThreadHandle,
    began: (Instant, Duration),
}

impl Timer {
    fn start() -> Self {
        let thread = ThreadHandle::current();
        Self { thread, began: (Instant::now(), thread.processor_time()) }
    }

    fn read(&self) -> Time {
        Time { elapsed: self.began.0.elapsed(), processor: self.thread.processor_time().saturating_sub(self.began.1) }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SliceSize {
    allowed_rows: usize,
    last_rows: usize,
    last_processor_time: Duration,
}

impl Default for SliceSize {
    fn default() -> Self {
        Self { allowed_rows: FIRST_ROWS, last_rows: 0, last_processor_time: Duration::ZERO }
    }
}

impl SliceSize {
    /// Sets the size of the next slice, after one of `rows` took `time`.
    fn note(&mut self, rows: usize, time: Time) {
        let allowed_rows =
            self.rows_for_overhead(rows, time.processor).unwrap_or_else(|| self.rows_in_time(rows, time.elapsed));
        *self = Self { allowed_rows, last_rows: rows, last_processor_time: time.processor };
    }

    fn rows_in_time(&self, rows: usize, time: Duration) -> usize {
        let in_time = (rows as f64 * SLICE_TIME.as_secs_f64() / time.as_secs_f64().max(1e-9)) as usize;
        if time > SLICE_TIME {
            return in_time.max(1);
        }
        in_time.min(rows.saturating_mul(GROWTH_MAX)).max(self.allowed_rows)
    }

    /// A call may take long however few its rows are, as when it hashes a huge constant. Small slices would only repeat that work.
    fn rows_for_overhead(&self, rows: usize, time: Duration) -> Option<usize> {
        if !(SLICE_TIME / 2..=OVERHEAD_MAX).contains(&time) {
            return None;
        }
        let (fewer, more) = (rows.min(self.last_rows), rows.max(self.last_rows));
        let took_as_long =
            time.max(self.last_processor_time) < time.min(self.last_processor_time).mul_f64(SAME_TIME_FACTOR);
        // Slices of one size tell nothing of that, so after two tiny ones a larger one is tried.
        let is_stuck = fewer == more && more <= FIRST_ROWS;
        (is_stuck || took_as_long && fewer <= more / 2).then_some(more.saturating_mul(2))
    }
}

/// Works out a column of `rows` a slice at a time, with a checkpoint before each. `size` is kept up to date.
pub(super) fn in_slices(
    query: &Tracked,
    rows: usize,
    size: &mut SliceSize,
    evaluate: impl Fn(Range<usize>) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < rows || parts.is_empty() {
        query.checkpoint()?;
        let (end, timer) = (rows.min(start.saturating_add(size.allowed_rows)), Timer::start());
        parts.push(evaluate(start..end)?);
        size.note(end - start, timer.read());
        start = end;
    }
    // A lone part is not copied.
    Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
}

/// Works out an expression outside any operator, in slices if this thread's query is guarded.
pub(crate) fn evaluate(expression: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    let of_rows =
        |rows: Range<usize>| expression.evaluate(&batch.slice(rows.start, rows.len()))?.into_array(rows.len());
    match Tracked::current() {
        Some(query) => in_slices(&query, batch.num_rows(), &mut SliceSize::default(), of_rows),
        None => of_rows(0..batch.num_rows()),
    }
}

/// One for each partition.
pub(super) type Paces = Arc<[Arc<Pace>]>;

pub(super) fn paces(partitions: usize) -> Paces {
    (0..partitions).map(|_| Arc::default()).collect()
}

/// The time that an operator has spent on its last slice, without the time of the operators below and above it.
#[derive(Debug, Default)]
pub(super) struct Pace(Mutex<Stopwatch>);

#[derive(Debug, Default)]
struct Stopwatch {
    running: Option<Timer>,
    time: Time,
}

impl Pace {
    pub(super) fn time_operator<T>(&self, poll: impl FnOnce() -> T) -> T {
        self.set_running(true);
        let polled = poll();
        self.set_running(false);
        polled
    }

    /// Returns whether it was running.
    fn set_running(&self, is_running: bool) -> bool {
        let mut watch = self.0.lock();
        let Some(timer) = std::mem::replace(&mut watch.running, is_running.then(Timer::start)) else { return false };
        let time = timer.read();
        watch.time.elapsed += time.elapsed;
        watch.time.processor += time.processor;
        true
    }

    fn take_time(&self) -> Time {
        std::mem::take(&mut self.0.lock().time)
    }
}

pub(super) struct Slicer {
    pace: Arc<Pace>,
    /// A batch, and the first of its rows that has not been handed on.
    rest: Option<(RecordBatch, usize)>,
    size: SliceSize,
    last_rows: usize,
    time_since_yield: Duration,
}

impl Slicer {
    pub(super) fn new(pace: Arc<Pace>) -> Self {
        Self { pace, rest: None, size: SliceSize::default(), last_rows: 0, time_since_yield: Duration::ZERO }
    }

    pub(super) fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        poll_batch: impl FnOnce(&mut Context<'_>) -> Poll<Option<Result<RecordBatch>>>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        let was_running = self.pace.set_running(false);
        let polled = self.poll_slice(context, poll_batch);
        self.pace.set_running(was_running);
        polled
    }

    fn poll_slice(
        &mut self,
        context: &mut Context<'_>,
        poll_batch: impl FnOnce(&mut Context<'_>) -> Poll<Option<Result<RecordBatch>>>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        let time = self.pace.take_time();
        if self.last_rows > 0 {
            self.size.note(std::mem::take(&mut self.last_rows), time);
            self.time_since_yield += time.elapsed;
        }
        // The other tasks of the runtime get their turn.
        if self.time_since_yield > SLICE_TIME {
            self.time_since_yield = Duration::ZERO;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let (batch, start) = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(poll_batch(context)) {
                Some(Ok(batch)) => (batch, 0),
                ended => return Poll::Ready(ended),
            },
        };
        let end = batch.num_rows().min(start.saturating_add(self.size.allowed_rows));
        let slice = slice_of(&batch, start..end);
        self.last_rows = end - start;
        self.rest = (end < batch.num_rows()).then_some((batch, end));
        Poll::Ready(Some(slice))
    }
}

/// A sort or a join is charged for all of the batch behind each slice that it keeps, so a small one is a copy.
fn slice_of(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch> {
    if rows.len() >= batch.num_rows() / 2 || batch.num_columns() == 0 {
        return Ok(batch.slice(rows.start, rows.len()));
    }
    let rows = UInt64Array::from_iter_values(rows.map(|row| row as u64));
    let columns = batch.columns().iter().map(|column| compact(&take(column, &rows, None)?));
    Ok(RecordBatch::try_new(batch.schema(), columns.collect::<Result<_, _>>()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of each slice of 20 batches, if a call takes `overhead` and `row_time` for each row.
    fn slice_times(overhead: Duration, row_time: Duration) -> Vec<Duration> {
        let (mut size, mut times) = (SliceSize::default(), Vec::new());
        for mut rows_left in [8192; 20] {
            while rows_left > 0 {
                let rows = size.allowed_rows.min(rows_left);
                let time = overhead + row_time * rows as u32;
                size.note(rows, Time { elapsed: time, processor: time });
                times.push(time);
                rows_left -= rows;
            }
        }
        times
    }

    #[test]
    fn a_call_that_is_slow_whatever_its_rows_gets_large_slices() {
        for millis in [4, 7, 9, 11, 20, 200] {
            let slices = slice_times(Duration::from_millis(millis), Duration::from_nanos(100)).len();
            assert!(slices < 100, "{slices} slices of {millis} ms");
        }
    }

    #[test]
    fn waiting_for_the_processor_makes_no_slice_larger() {
        let mut size = SliceSize::default();
        for _ in 0..20 {
            let processor = Duration::from_micros(50) * size.allowed_rows as u32;
            size.note(size.allowed_rows, Time { elapsed: processor + Duration::from_millis(40), processor });
            assert!(size.allowed_rows <= FIRST_ROWS, "{size:?}");
        }
    }

    #[test]
    fn slow_rows_get_short_slices() {
        for micros in [10, 900, 3_000, 6_000, 30_000, 900_000] {
            let row_time = Duration::from_micros(micros);
            let longest = slice_times(Duration::ZERO, row_time).into_iter().max().unwrap();
            assert!(longest <= (SLICE_TIME * 2).max(row_time * 2), "{longest:?} with rows of {row_time:?}");
        }
    }
}
