//! Eight clients over more data than memory. A balloon leaves both sides the same total.
//!
//! Under such pressure it pays to run only a few queries at once, and to let the others wait. So each side gets the
//! limit that is best for it, and mmap gets two if its best p95 and its best throughput come from different ones.

use std::net::TcpListener;

use anyhow::Result;

use crate::balloon::Balloon;
use crate::bench::Bench;
use crate::data::Dataset;
use crate::input::Input;
use crate::packed::Packed;
use crate::reader::{Ours, Reader};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::rounds::Contender;
use crate::series::Series;
use crate::trial::{Start, Trial, Work};
use crate::{mix, search};

pub(super) const PARTS: [&str; 3] = ["one-process", "four-processes", "one-server"];

const CLIENTS: u64 = 8;
const FILES: u64 = 32;
/// The queries that a contender answers over all the rounds of a run. Ten of them are slower than the p95.
const QUERIES_MIN: u64 = 200;
/// With fewer, too much of a round would be its end, when some clients have finished.
const QUERIES_EACH_MIN: u64 = 6;
const SEARCH_QUERIES_EACH: u64 = 5;

/// What a process needs besides its pool. mmap's processes take theirs out of the page cache's share.
const PROCESS_BYTES: u64 = 64 << 20;
/// And what each of its clients' queries needs.
const QUERY_BYTES: u64 = 8 << 20;
/// What a process needs that is only the client of a server.
const CLIENT_BYTES: u64 = 16 << 20;

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let load = Load::new(bench, "production", bench.rows() / 4, 2)?;
    let mmap = load.begin(bench)?;
    let mut contenders = Vec::new();
    if bench.wants("one-process") {
        contenders.push(load.ours_at_its_best(bench, "Ringscan, one process", 1)?);
        contenders.extend(load.mmap_at_its_best(bench, "mmap, one process", &mmap, 1)?);
    }
    if bench.wants("four-processes") {
        contenders.push(load.ours_at_its_best(bench, "Ringscan, four processes", 4)?);
    }
    if bench.wants("one-server") {
        contenders.push(load.served("Ringscan, one server", 4)?);
    }
    if bench.wants("four-processes") || bench.wants("one-server") {
        contenders.extend(load.mmap_at_its_best(bench, "mmap, four processes", &mmap, 4)?);
    }
    let series = bench.compare("Production, data twice the memory", &contenders)?;
    let rows = [
        ("One process", "Ringscan, one process", "mmap, one process", 0.2, Some(6.0)),
        ("Four processes", "Ringscan, four processes", "mmap, four processes", 0.6, None),
        ("Four processes on one server", "Ringscan, one server", "mmap, four processes", 0.5, None),
    ];
    for (what, ours, mmap, p95, throughput) in rows {
        if let Some(ours) = series.iter().find(|it| it.name.starts_with(ours)) {
            let mmap: Vec<_> = series.iter().filter(|it| it.name.starts_with(mmap)).collect();
            report_against_best(bench, what, ours, &mmap, AtMost(p95), throughput.map(AtLeast));
        }
    }
    load.end(bench);
    Ok(())
}

pub(super) fn scarce(bench: &mut Bench<'_>) -> Result<()> {
    let load = Load::new(bench, "scarce", bench.fixed(4_000_000), 10)?;
    in_one_process(bench, &load, "Eight clients, memory for a tenth of the data", (AtMost(1.0), AtLeast(1.0)))
}

pub(super) fn with_copies(bench: &mut Bench<'_>) -> Result<()> {
    let load = Load::new(bench, "copies", bench.rows() / 2, 8)?;
    let load = Load { copies: Some(Packed::prepare(bench, &load.input)?), ..load };
    in_one_process(bench, &load, "Production, data eight times the memory, with copies", (AtMost(0.3), AtLeast(4.0)))
}

fn in_one_process(bench: &mut Bench<'_>, load: &Load, title: &str, (p95, throughput): (Target, Target)) -> Result<()> {
    let mmap = load.begin(bench)?;
    let mut contenders = vec![load.ours_at_its_best(bench, "Ringscan", 1)?];
    contenders.extend(load.mmap_at_its_best(bench, "mmap", &mmap, 1)?);
    let series = bench.compare(title, &contenders)?;
    let mmap: Vec<_> = series[1..].iter().collect();
    report_against_best(bench, "One process", &series[0], &mmap, p95, Some(throughput));
    load.end(bench);
    Ok(())
}

/// Each ratio is against whichever of `mmap` makes it worst for Ringscan.
fn report_against_best(
    bench: &mut Bench<'_>,
    what: &str,
    ours: &Series,
    mmap: &[&Series],
    p95_target: Target,
    throughput_target: Option<Target>,
) {
    let throughput = mmap.iter().map(|mmap| ours.over(mmap, "queries/s")).fold(f64::NAN, f64::min);
    let p95 = mmap.iter().map(|mmap| ours.over(mmap, "p95 s")).fold(f64::NAN, f64::max);
    bench.report.headline(format!("{what}, throughput over mmap's best"), throughput, throughput_target);
    bench.report.headline(format!("{what}, p95 over mmap's best"), p95, p95_target);
}

/// The clients, their files, and the memory that they have.
#[derive(Clone)]
struct Load {
    name: &'static str,
    input: Input,
    memory_bytes: u64,
    queries_each: u64,
    copies: Option<Packed>,
}

impl Load {
    fn new(bench: &Bench<'_>, name: &'static str, file_rows: u64, data_over_memory: u64) -> Result<Self> {
        let files = Dataset::Events { files: FILES, rows: file_rows }.prepare(&bench.dir)?;
        let input = Input { bytes: FILES * file_rows * mix::ROW_BYTES, ..files };
        let enough = QUERIES_MIN.div_ceil(CLIENTS * u64::from(bench.settings.rounds)).max(QUERIES_EACH_MIN);
        let queries_each = if bench.is_tiny() { 2 } else { enough };
        Ok(Self { name, memory_bytes: input.bytes / data_over_memory, input, queries_each, copies: None })
    }

    /// Takes the machine's other memory away, and returns mmap with its best settings under that pressure.
    fn begin(&self, bench: &mut Bench<'_>) -> Result<Reader> {
        if !bench.is_tiny() {
            bench.balloon = Some(Balloon::inflate(self.memory_bytes, &self.input)?);
        }
        search::mmap(bench, self.name, 1, |reader| vec![self.shortened().contender("mmap", &reader, 1, 2)])
    }

    fn end(&self, bench: &mut Bench<'_>) {
        if let Some(balloon) = bench.balloon.take() {
            bench.report.setup(&format!("Memory left by the balloon, {}", self.name), balloon);
        }
    }

    fn shortened(&self) -> Self {
        Self { queries_each: self.queries_each.min(SEARCH_QUERIES_EACH), ..self.clone() }
    }

    /// The limit on the queries that one process runs at once which gives the least `figure`.
    fn best_limit(
        &self,
        bench: &mut Bench<'_>,
        name: &str,
        reader: &Reader,
        processes: u64,
        figure: &str,
    ) -> Result<u64> {
        let limits: Vec<_> = [2, 1, 4, 8].into_iter().filter(|limit| limit * processes <= CLIENTS).collect();
        let (what, short) = (format!("the limit on queries of {name}, {}", self.name), self.shortened());
        search::best(bench, &what, &limits, figure, 1, |limit| vec![short.contender(name, reader, processes, limit)])
    }

    fn ours_at_its_best(&self, bench: &mut Bench<'_>, name: &str, processes: u64) -> Result<Contender> {
        let process_bytes = self.memory_bytes.saturating_sub(CLIENTS * QUERY_BYTES) / processes;
        let ours = Ours::service(process_bytes.saturating_sub(PROCESS_BYTES));
        let reader = match &self.copies {
            Some(copies) => copies.reader(ours),
            None => Reader::Ringscan(ours),
        };
        let limit = self.best_limit(bench, name, &reader, processes, "p95 s")?;
        Ok(self.contender(&format!("{name}, {limit} at once"), &reader, processes, limit))
    }

    fn mmap_at_its_best(
        &self,
        bench: &mut Bench<'_>,
        name: &str,
        mmap: &Reader,
        processes: u64,
    ) -> Result<Vec<Contender>> {
        let mut limits = Vec::new();
        for figure in ["p95 s", "seconds"] {
            limits.push(self.best_limit(bench, name, mmap, processes, figure)?);
        }
        limits.dedup();
        let contender = |limit| self.contender(&format!("{name}, {limit} at once"), mmap, processes, limit);
        Ok(limits.into_iter().map(contender).collect())
    }

    /// One server with its default limit on queries, and its clients in several processes.
    fn served(&self, name: &str, processes: u64) -> Result<Contender> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let others_bytes = PROCESS_BYTES + CLIENTS * QUERY_BYTES + processes * CLIENT_BYTES;
        let pool = Ours::service(self.memory_bytes.saturating_sub(others_bytes));
        let mut contender = self.contender(name, &Reader::Client(address), processes, CLIENTS);
        contender.trials.insert(0, Trial { reader: Reader::Server(pool, address), ..contender.trials[0].clone() });
        Ok(contender)
    }

    fn contender(&self, name: &str, reader: &Reader, processes: u64, running_max: u64) -> Contender {
        let trial = |process: u64| {
            let clients = CLIENTS * process / processes..CLIENTS * (process + 1) / processes;
            let (queries_each, running_max) = (self.queries_each as usize, running_max as usize);
            Trial {
                reader: reader.clone(),
                work: Work::Mix { clients, queries_each, running_max, seed: 0 },
                input: self.input.clone(),
                start: Start::AfterRuns(1),
                open_files_max: None,
            }
        };
        Contender { name: name.into(), trials: (0..processes).map(trial).collect(), is_optional: false }
    }
}
