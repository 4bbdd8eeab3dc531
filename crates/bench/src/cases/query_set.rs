//! Measures a set of named queries on one dataset, cold and warm, against mmap and the peers.

use anyhow::Result;

use crate::bench::Bench;
use crate::input::Input;
use crate::packed::Packed;
use crate::reader::{Ours, Reader};
use crate::report::{Table, Target};
use crate::rounds::Contender;
use crate::series::{Series, geometric_mean};
use crate::trial::{Start, Work};
use crate::{peers, search};

pub(super) const PLAIN: &str = "Ringscan";
pub(super) const PACKED: &str = "Ringscan on packed copies";
pub(super) const MMAP: &str = "mmap";
/// mmap's settings are searched on so many of the queries, evenly spread, for so many rounds.
const SEARCH_QUERIES: usize = 4;
const SEARCH_ROUNDS: u16 = 2;

pub(super) struct QuerySet {
    pub(super) title: &'static str,
    pub(super) input: Input,
    /// Each query's name and its SQL, which every engine must understand.
    pub(super) queries: Vec<(&'static str, String)>,
    pub(super) cold_targets: &'static [SpeedTarget],
    pub(super) warm_targets: &'static [SpeedTarget],
}

/// For the speed of one of our sides over a rival's, on all the queries. Both are given by name.
pub(super) type SpeedTarget = (&'static str, &'static str, Target);

/// An engine, and the files that it reads.
struct Side {
    name: &'static str,
    reader: Reader,
    input: Input,
    /// The size of what it reads.
    disk_bytes: u64,
}

impl Side {
    fn contender(&self, work: &Work, start: Start) -> Contender {
        let contender = Contender::new(self.name, self.reader.clone(), work, &self.input, start);
        if matches!(self.reader, Reader::Peer { .. }) { contender.optional() } else { contender }
    }

    fn is_ours(&self) -> bool {
        matches!(self.reader, Reader::Ringscan(_))
    }
}

impl QuerySet {
    pub(super) fn run(mut self, bench: &mut Bench<'_>) -> Result<()> {
        let all = self.queries.len();
        self.queries.retain(|(name, _)| bench.wants(name));
        let is_whole = self.queries.len() == all;
        let title = if is_whole { self.title.into() } else { format!("{} ({})", self.title, bench.parts.join(", ")) };
        if bench.wants_cold() {
            // The engine is set up, as in a service, and neither it nor the page cache has read the data.
            let (title, start) = (format!("{title}, cold"), Start::AfterRuns(0));
            let sides = self.sides(bench, &title, start)?;
            let results = self.measure(bench, &title, &sides, start, is_whole)?;
            self.report(bench, &title, &sides, &results, if is_whole { self.cold_targets } else { &[] });
        }
        if bench.wants_warm(self.input.disk_bytes()?)? {
            let warm_title = format!("{title}, warm");
            let sides = self.sides(bench, &warm_title, Start::Resident)?;
            let results = self.measure(bench, &warm_title, &sides, Start::Resident, is_whole)?;
            self.report(bench, &warm_title, &sides, &results, if is_whole { self.warm_targets } else { &[] });
            if bench.run == 0 {
                self.report_sizes(bench, &format!("{title}, sizes"), &sides)?;
            }
        }
        Ok(())
    }

    /// Every side whose reader is Ringscan is compared with every other side.
    fn sides(&self, bench: &mut Bench<'_>, title: &str, start: Start) -> Result<Vec<Side>> {
        let mmap = search::mmap(bench, title, SEARCH_ROUNDS, |reader| {
            let sample = self.queries.iter().step_by(self.queries.len().div_ceil(SEARCH_QUERIES));
            let contender =
                |sql: &str| Contender::new(MMAP, reader.clone(), &Work::Sql(sql.into(), 1), &self.input, start);
            sample.map(|(_, sql)| contender(sql)).collect()
        })?;
        let (packed, arrow_bytes) = (Packed::prepare(bench, &self.input)?, self.input.disk_bytes()?);
        let on_arrow = |name, reader, disk_bytes| Side { name, reader, input: self.input.clone(), disk_bytes };
        let mut sides = vec![
            on_arrow(PLAIN, Reader::Ringscan(Ours::server_default()), arrow_bytes),
            on_arrow(PACKED, packed.reader(Ours::server_default()), packed.disk_bytes),
            on_arrow(MMAP, mmap, arrow_bytes),
        ];
        for (name, reader, input) in peers::on_copies(bench, &self.input)? {
            sides.push(Side { name, reader, disk_bytes: input.disk_bytes()?, input });
        }
        Ok(sides)
    }

    /// For each query, the series of the sides that could run it.
    fn measure(
        &self,
        bench: &mut Bench<'_>,
        title: &str,
        sides: &[Side],
        start: Start,
        is_brief: bool,
    ) -> Result<Vec<Vec<Series>>> {
        let mut results = Vec::new();
        for (name, sql) in &self.queries {
            let (title, work) = (format!("{title}: {name}"), Work::Sql(sql.clone(), 1));
            let contenders: Vec<_> = sides.iter().map(|side| side.contender(&work, start)).collect();
            let series = bench.measure(&title, &contenders, bench.settings.rounds)?;
            if is_brief {
                bench.report.case_unprinted(&title, &series);
            } else {
                bench.report.case(&title, &series);
            }
            results.push(series);
        }
        Ok(results)
    }

    fn report(
        &self,
        bench: &mut Bench<'_>,
        title: &str,
        sides: &[Side],
        results: &[Vec<Series>],
        targets: &[SpeedTarget],
    ) {
        let seconds = |query: &[Series], side| series_of(query, side).map_or(f64::NAN, |it| it.median("seconds"));
        let mut table = Table::new("Seconds", sides.iter().map(|side| side.name));
        for ((name, _), query) in self.queries.iter().zip(results) {
            table.row(*name, sides.iter().map(|side| seconds(query, side)));
        }
        let mean = |side| geometric_mean(results.iter().map(|query| seconds(query, side)));
        table.row("Geometric mean", sides.iter().map(mean));
        bench.report.table(title, table);

        let (ours, rivals): (Vec<_>, Vec<_>) = sides.iter().partition(|side| side.is_ours());
        for ours in ours {
            let mut least = f64::NAN;
            for rival in &rivals {
                let ratio = |query: &Vec<Series>| Some(series_of(query, rival)?.time_over(series_of(query, ours)?));
                let ratios: Vec<_> = results.iter().filter_map(ratio).collect();
                let mut what = format!("{}, times as fast as {}", ours.name, rival.name);
                if ratios.len() < results.len() {
                    what += &format!(", on the {} queries that it ran", ratios.len());
                }
                let speed = geometric_mean(ratios);
                let target = targets.iter().find(|(side, other, _)| (*side, *other) == (ours.name, rival.name));
                bench.report.headline(what, speed, target.map(|(.., target)| *target));
                least = least.min(speed);
            }
            if rivals.len() > 1 {
                bench.report.headline(format!("{}, times as fast as the strongest rival", ours.name), least, None);
            }
        }
    }

    /// What each side stores, and what it holds once one process has answered all the queries.
    fn report_sizes(&self, bench: &mut Bench<'_>, title: &str, sides: &[Side]) -> Result<()> {
        let work = Work::InTurn(self.queries.iter().map(|(_, sql)| sql.clone()).collect());
        let contenders: Vec<_> = sides.iter().map(|side| side.contender(&work, Start::AfterRuns(0))).collect();
        let measured = bench.measure(title, &contenders, 1)?;
        let mut table =
            Table::new("MB", ["On disk", "In memory", "Of that, in the process", "Of that, in the page cache"]);
        for side in sides {
            let figure = |name| series_of(&measured, side).map_or(f64::NAN, |series| series.median(name));
            let (own, page_cache) = (figure("own memory MB"), figure("page cache MB"));
            table.row(side.name, [side.disk_bytes as f64 / 1e6, own + page_cache, own, page_cache]);
        }
        bench.report.table(title, table);
        Ok(())
    }
}

fn series_of<'a>(measured: &'a [Series], side: &Side) -> Option<&'a Series> {
    measured.iter().find(|series| series.name == side.name)
}
