//! Counts the sessions that start, then buffer, then exit. Order matters, so this is no job for a `GROUP BY`.

use foldhash::HashMap;
use rayon::prelude::*;
use ringscan::arrow_array::ArrayRef;
use ringscan::arrow_array::cast::AsArray;
use ringscan::arrow_array::types::{Int8Type, Int64Type};
use ringscan::{BatchHandle, Engine, Result, ScanOptions, Snapshot};

/// So many rows of the next batch are read ahead, which keeps the disk busy between two batches.
const HINT_ROWS: u64 = 1 << 20;

/// Each Rayon thread takes a share of the batches. A session that spans two batches is not counted.
pub(crate) fn count_matches(engine: &Engine, snapshot: &Snapshot) -> Result<usize> {
    let batches = snapshot.batches().wait()?;
    let share = batches.len().div_ceil(rayon::current_num_threads()).max(1);
    batches.par_chunks(share).map(|batches| count_in(engine, batches)).sum()
}

fn count_in(engine: &Engine, batches: &[BatchHandle]) -> Result<usize> {
    let columns = ScanOptions::new().with_columns(["session_id", "event"]).with_batch_rows_max(usize::MAX);
    let first_rows = columns.clone().with_rows(..HINT_ROWS);
    let (mut matches, mut _hint) = (0, None);
    for (at, batch) in batches.iter().enumerate() {
        let next_hint = batches.get(at + 1).map(|next| engine.prefetch_with(next, &first_rows)).transpose()?;
        let mut matcher = Matcher::default();
        for part in engine.materialize_with(batch, &columns)? {
            let part = part?;
            matcher.feed(&part["session_id"], &part["event"]);
        }
        matches += matcher.matches;
        // A hint is kept until its rows have been used.
        _hint = next_hint;
    }
    Ok(matches)
}

#[derive(Default)]
pub(crate) struct Matcher {
    /// The sessions that have started and not exited, and whether each has buffered.
    open: HashMap<i64, bool>,
    pub(crate) matches: usize,
}

impl Matcher {
    pub(crate) fn feed(&mut self, sessions: &ArrayRef, events: &ArrayRef) {
        let events = events.as_dictionary::<Int8Type>();
        let key = |name| events.values().as_string::<i32>().iter().position(|value| value == Some(name));
        let [start, buffering, exit] = ["start", "buffering", "exit"].map(key);
        for (&session, &event) in sessions.as_primitive::<Int64Type>().values().iter().zip(events.keys().values()) {
            match Some(event as usize) {
                event if event == start => _ = self.open.insert(session, false),
                event if event == buffering => _ = self.open.entry(session).and_modify(|buffered| *buffered = true),
                event if event == exit => self.matches += usize::from(self.open.remove(&session) == Some(true)),
                _ => {}
            }
        }
    }
}
