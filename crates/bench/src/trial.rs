//! What a contender's process is asked to do, and what it reports.
//!
//! The process reads a [`Trial`] as one line of JSON, and prints a line when it is set up. For each further
//! line that it reads, it does the work once and prints a [`Measurement`].

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::answer::Answer;
use crate::input::Input;
use crate::reader::Reader;

pub(crate) type Figures = BTreeMap<String, f64>;

/// A reader that is set up. Each call does the work once.
pub(crate) type Runner<'a> = Box<dyn FnMut() -> anyhow::Result<Measurement> + 'a>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) reader: Reader,
    pub(crate) work: Work,
    pub(crate) input: Input,
    pub(crate) start: Start,
    pub(crate) open_files_max: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Work {
    /// A query, run by this many clients at once.
    Sql(String, usize),
    /// For a peer: a query in its own dialect, whose answer has to be that of `sql`.
    Translated { sql: String, translation: String },
    /// These queries, one after another.
    InTurn(Vec<String>),
    /// These columns, or all if there are none, with no SQL.
    Scan(Vec<String>),
    /// Packed copies and indexes of all the files, into a folder that is emptied first.
    Pack,
    /// The sessions that start, buffer and exit, in that order.
    Pattern,
    /// Several queries over short and long time ranges, from these clients, with at most so many queries running.
    Mix { clients: Range<u64>, queries_each: usize, running_max: usize, seed: u64 },
    /// Cold scans of 8 MiB beside this many scans that never rest.
    ShortScans { beside: usize },
}

impl Work {
    /// The same work, with any random choices drawn from `seed`.
    pub(crate) fn with_seed(&self, seed: u64) -> Self {
        let mut work = self.clone();
        if let Self::Mix { seed: its_seed, .. } = &mut work {
            *its_seed = seed;
        }
        work
    }
}

/// What the measurement covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Start {
    /// All that a new process does, set-up included.
    NewProcess,
    /// One run on cold files, after set-up and this many runs that are not measured.
    AfterRuns(usize),
    /// One run in a process that stays for all rounds, with its caches warm.
    Resident,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Measurement {
    /// Each with its question. All contenders that answer one must agree.
    pub(crate) answers: Vec<(String, Answer)>,
    pub(crate) figures: Figures,
    /// The seconds that each query of a mix took.
    pub(crate) latencies: Vec<f64>,
    /// Seconds since the start, and the reads in flight then.
    pub(crate) trace: Vec<(f64, f64)>,
}

impl Measurement {
    pub(crate) fn of(question: &str, answer: Answer) -> Self {
        Self { answers: vec![(question.into(), answer)], ..Self::default() }
    }

    /// For work with no SQL, whose answer is a number.
    pub(crate) fn of_count(count: usize) -> Self {
        Self::of("the count", Answer::count(count))
    }
}
