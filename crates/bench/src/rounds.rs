//! Runs a case's contenders in turn, round after round, so that a disk whose speed drifts is fair to all.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rand::prelude::*;

use crate::answer::Answer;
use crate::balloon::Balloon;
use crate::child::Child;
use crate::input::Input;
use crate::page_cache;
use crate::reader::Reader;
use crate::series::{LeftOut, Series};
use crate::trial::{Figures, Measurement, Start, Trial, Work};

const RESIDENT_WARM_UP_RUNS: usize = 2;

#[derive(Clone)]
pub(crate) struct Contender {
    pub(crate) name: String,
    /// One for each process. They run at the same time.
    pub(crate) trials: Vec<Trial>,
    /// Whether the rounds go on without it if it fails.
    pub(crate) is_optional: bool,
}

impl Contender {
    pub(crate) fn new(name: impl Into<String>, reader: Reader, work: &Work, input: &Input, start: Start) -> Self {
        let trial = Trial { reader, work: work.clone(), input: input.clone(), start, open_files_max: None };
        Self { name: name.into(), trials: vec![trial], is_optional: false }
    }

    pub(crate) fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Whether it can do its work at all.
    pub(crate) fn try_once(&self) -> Result<()> {
        self.run_once(&mut self.start(0)?).map(drop)
    }

    /// Starts the processes, and does the runs that are not measured.
    fn start(&self, seed: u64) -> Result<Vec<Child>> {
        let start = |trial: &Trial| Child::trial(&Trial { work: trial.work.with_seed(seed), ..trial.clone() });
        let mut children = self.trials.iter().map(start).collect::<Result<Vec<_>>>()?;
        let runs = match self.trials[0].start {
            Start::NewProcess => 0,
            Start::AfterRuns(runs) => runs,
            Start::Resident => RESIDENT_WARM_UP_RUNS,
        };
        for _ in 0..runs {
            self.run_once(&mut children)?;
        }
        Ok(children)
    }

    /// A server comes first among its contender's trials, and reports once its clients are done.
    fn run_once(&self, children: &mut [Child]) -> Result<Vec<Measurement>> {
        let (server, others) = children.split_at_mut(matches!(self.trials[0].reader, Reader::Server(..)).into());
        let mut measurements = Vec::new();
        for children in [others, server] {
            for child in children.iter_mut() {
                child.say("run")?;
            }
            for child in children {
                measurements.push(serde_json::from_str(&child.hear()?)?);
            }
        }
        Ok(measurements)
    }
}

pub(crate) struct Rounds<'a> {
    pub(crate) title: &'a str,
    pub(crate) count: u16,
    /// With a round's number, this seeds the order of the contenders and the queries of a mix.
    pub(crate) seed: u64,
    /// Whether it is an error that a file cannot be dropped from the page cache.
    pub(crate) check_cold: bool,
    pub(crate) balloon: Option<&'a mut Balloon>,
}

impl Rounds<'_> {
    /// Returns one series for each contender. All that are asked the same of the same data must give the same answer.
    pub(crate) fn run(mut self, contenders: &[Contender]) -> Result<Vec<Series>> {
        let progress = ProgressBar::new(u64::from(self.count) * contenders.len() as u64)
            .with_style(ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?)
            .with_message(self.title.to_owned());
        let mut entrants: Vec<_> = contenders.iter().map(Entrant::new).collect();
        // How pages were read decides how large they are in the page cache. So resident contenders load their files
        // themselves, and inherit no pages from an earlier case.
        for entrant in entrants.iter().filter(|entrant| entrant.is_resident()) {
            page_cache::make_cold(entrant.input())?;
        }
        for entrant in entrants.iter_mut().filter(|entrant| entrant.is_resident()) {
            match entrant.contender.start(self.seed) {
                Ok(children) => entrant.resident = Some(children),
                Err(error) => entrant.fail(error)?,
            }
        }
        let (mut order, mut expected) = (Vec::from_iter(0..entrants.len()), Expected::new());
        for round in 0..self.count {
            self.check_balloon()?;
            // In a virtual machine, memory that another process has just freed is quicker to fault in. So no
            // contender may always follow the same one.
            let seed = self.seed << 16 | u64::from(round);
            order.shuffle(&mut StdRng::seed_from_u64(seed));
            for &at in &order {
                if entrants[at].series.left_out.is_none() {
                    entrants[at].run_round(seed, self.check_cold)?;
                }
                progress.inc(1);
            }
            for entrant in &mut entrants {
                entrant.check_answers(&mut expected)?;
            }
        }
        self.check_balloon()?;
        progress.finish_and_clear();
        Ok(entrants.into_iter().map(|entrant| entrant.series).collect())
    }

    fn check_balloon(&mut self) -> Result<()> {
        match &mut self.balloon {
            Some(balloon) => balloon.check(),
            None => Ok(()),
        }
    }
}

/// For each dataset and question, the first contender that answered it, and its answer.
type Expected = HashMap<(String, String), (String, Answer)>;

/// A contender while the rounds run.
struct Entrant<'a> {
    contender: &'a Contender,
    series: Series,
    resident: Option<Vec<Child>>,
    /// This round's answers, each with its question.
    unchecked: Vec<(String, Answer)>,
}

impl<'a> Entrant<'a> {
    fn new(contender: &'a Contender) -> Self {
        Self { contender, series: Series::new(&contender.name), resident: None, unchecked: Vec::new() }
    }

    fn input(&self) -> &'a Input {
        &self.contender.trials[0].input
    }

    fn is_resident(&self) -> bool {
        self.contender.trials[0].start == Start::Resident
    }

    fn run_round(&mut self, seed: u64, check_cold: bool) -> Result<()> {
        let (contender, input) = (self.contender, self.input());
        let outcome = if let Some(children) = &mut self.resident {
            contender.run_once(children)
        } else {
            let left = page_cache::make_cold(input)?;
            ensure!(
                left == 0 || !check_cold,
                "{left} bytes stay in the page cache; the files must be on a real disk, and mapped by nobody else"
            );
            contender.start(seed).and_then(|mut children| contender.run_once(&mut children))
        };
        let measurements = match outcome {
            Ok(measurements) => measurements,
            Err(error) => return self.fail(error),
        };
        let mut figures = combine(&measurements, input);
        if !self.is_resident() {
            figures.insert("page cache MB".into(), page_cache::cached_bytes(input)? as f64 / 1e6);
        }
        self.series.rounds.push(figures);
        self.series.trace.clone_from(&measurements[0].trace);
        for measurement in measurements {
            self.series.latencies.extend(measurement.latencies);
            self.unchecked.extend(measurement.answers);
        }
        Ok(())
    }

    fn fail(&mut self, error: anyhow::Error) -> Result<()> {
        if !self.contender.is_optional {
            return Err(error.context(format!("{} failed", self.contender.name)));
        }
        self.series.left_out = Some(LeftOut::Failed(format!("{error:#}")));
        Ok(())
    }

    fn check_answers(&mut self, expected: &mut Expected) -> Result<()> {
        let name = &self.contender.name;
        for (question, answer) in std::mem::take(&mut self.unchecked) {
            let key = (self.input().dataset.clone(), question.clone());
            let (first, first_answer) = expected.entry(key).or_insert_with(|| (name.clone(), answer.clone()));
            if let Some(difference) = answer.difference_from(first_answer) {
                let text = format!("the answers of {name} and {first} differ, with {difference}: {question}");
                if !self.contender.is_optional {
                    bail!(text);
                }
                self.series.left_out = Some(LeftOut::Disagreed(text));
            }
        }
        Ok(())
    }
}

/// The figures of all of a contender's processes, and those that follow from them.
fn combine(measurements: &[Measurement], input: &Input) -> Figures {
    let mut figures = Figures::new();
    for (name, value) in measurements.iter().flat_map(|measurement| &measurement.figures) {
        let total = figures.entry(name.clone()).or_default();
        *total = if name == "seconds" { total.max(*value) } else { *total + value };
    }
    let get = |name: &str| figures.get(name).copied();
    let (seconds, disk_mb) = (get("seconds").unwrap_or(f64::NAN), get("disk MB").unwrap_or(f64::NAN));
    let needed_mb = get("needed MB").unwrap_or(input.bytes as f64 / 1e6);
    if needed_mb > 0.0 {
        figures.insert("GB/s".into(), needed_mb / 1e3 / seconds);
        figures.insert("hit rate".into(), (1.0 - disk_mb / needed_mb).max(0.0));
    }
    let queries: usize = measurements.iter().map(|measurement| measurement.latencies.len()).sum();
    if queries > 0 {
        figures.insert("queries/s".into(), queries as f64 / seconds);
    }
    let answers = measurements.iter().flat_map(|measurement| &measurement.answers);
    figures.insert("answer rows".into(), answers.map(|(_, answer)| answer.rows() as f64).sum());
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(contender: &Contender, count: usize, expected: &mut Expected) -> Result<Series> {
        let mut entrant = Entrant::new(contender);
        entrant.unchecked.push(("how many?".into(), Answer::count(count)));
        entrant.check_answers(expected).map(|()| entrant.series)
    }

    #[test]
    fn answers_on_one_dataset_must_agree() {
        let on = |dataset: &str| {
            let input = Input { dataset: dataset.into(), tables: Vec::new(), bytes: 0 };
            Contender::new("reader", Reader::DataFusion, &Work::Pattern, &input, Start::NewProcess)
        };
        let expected = &mut Expected::new();
        for (dataset, count) in [("a", 1), ("a", 1), ("b", 2)] {
            assert!(check(&on(dataset), count, expected).unwrap().left_out.is_none());
        }
        assert!(check(&on("a"), 2, expected).unwrap_err().to_string().contains("differ"));
        assert!(matches!(check(&on("a").optional(), 2, expected).unwrap().left_out, Some(LeftOut::Disagreed(_))));
    }
}
