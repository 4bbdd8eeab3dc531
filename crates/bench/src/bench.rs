//! What every case is given: the settings, the sizes of the data, a way to measure, and the report.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::balloon::Balloon;
use crate::data::{Dataset, events};
use crate::input::Input;
use crate::process;
use crate::report::Report;
use crate::rounds::{Contender, Rounds};
use crate::series::{LeftOut, Series};
use crate::settings::{Cache, Scale, Settings};
use crate::trial::{Figures, Work};

/// By the name of a search, what each of its options measured.
pub(crate) type Searches = BTreeMap<String, Vec<Figures>>;

pub(crate) struct Bench<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) dir: PathBuf,
    pub(crate) report: Report,
    /// Which of `--runs` this is, from 0.
    pub(crate) run: u16,
    /// The parts of the present case that are to run.
    pub(crate) parts: Vec<&'static str>,
    pub(crate) searches: Searches,
    /// The interpreter that has the peers' packages, if peers were asked for.
    pub(crate) python: Option<PathBuf>,
    pub(crate) balloon: Option<Balloon>,
    /// The answers of optional contenders that differed. They make the benchmark fail when it ends.
    pub(crate) disagreements: Vec<String>,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(settings: &'a Settings) -> Result<Self> {
        let dir = std::path::absolute(&settings.dir)?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(Self {
            settings,
            dir,
            report: Report::default(),
            run: 0,
            parts: Vec::new(),
            searches: Searches::new(),
            python: None,
            balloon: None,
            disagreements: Vec::new(),
        })
    }

    pub(crate) fn wants(&self, part: &str) -> bool {
        self.parts.contains(&part)
    }

    pub(crate) fn wants_cold(&self) -> bool {
        self.settings.cache.contains(&Cache::Cold)
    }

    /// A warm comparison also needs room for `bytes` in both the page cache and a pool. This says so if there is none.
    pub(crate) fn wants_warm(&self, bytes: u64) -> Result<bool> {
        if !self.settings.cache.contains(&Cache::Warm) {
            return Ok(false);
        }
        let fits = (bytes as f64) * 2.4 < process::figure("/proc/meminfo", "MemAvailable")? * 1024.0;
        if !fits {
            println!("\nThe warm comparison is skipped: two copies of {} MB do not fit in memory.", bytes / 1_000_000);
        }
        Ok(fits)
    }

    pub(crate) fn is_tiny(&self) -> bool {
        self.settings.scale == Scale::Tiny
    }

    /// For sizes that are part of a case, and do not follow `--scale`.
    pub(crate) fn fixed(&self, count: u64) -> u64 {
        if self.is_tiny() { count.div_ceil(1000) } else { count }
    }

    /// The rows in each of the eight files.
    pub(crate) fn rows(&self) -> u64 {
        match self.settings.scale {
            Scale::Tiny => 16_000,
            Scale::Default => 4_000_000,
            Scale::Large => 16_000_000,
            Scale::Full => 34_000_000,
        }
    }

    pub(crate) fn events(&self) -> Result<Input> {
        Dataset::Events { files: 8, rows: self.rows() }.prepare(&self.dir)
    }

    /// Measures without reporting. An optional contender that fails has no series.
    pub(crate) fn measure(&mut self, title: &str, contenders: &[Contender], count: u16) -> Result<Vec<Series>> {
        self.measure_seeded(title, contenders, count, self.run.into())
    }

    pub(crate) fn measure_seeded(
        &mut self,
        title: &str,
        contenders: &[Contender],
        count: u16,
        seed: u64,
    ) -> Result<Vec<Series>> {
        let rounds = Rounds { title, count, seed, check_cold: !self.is_tiny(), balloon: self.balloon.as_mut() };
        let mut measured = Vec::new();
        for series in rounds.run(contenders).with_context(|| title.to_owned())? {
            match series.left_out {
                None => measured.push(series),
                Some(LeftOut::Failed(error)) => {
                    self.report.setup("Left out", format_args!("{title}: {} cannot run: {error}", series.name));
                }
                Some(LeftOut::Disagreed(text)) => {
                    self.report.setup("Left out", format_args!("{title}: {text}"));
                    self.disagreements.push(text);
                }
            }
        }
        Ok(measured)
    }

    pub(crate) fn compare(&mut self, title: &str, contenders: &[Contender]) -> Result<Vec<Series>> {
        let series = self.measure(title, contenders, self.settings.rounds)?;
        self.report.case(title, &series);
        Ok(series)
    }

    /// With four times the rounds, for work that is short, or whose contenders differ little.
    pub(crate) fn compare_closely(&mut self, title: &str, contenders: &[Contender]) -> Result<Vec<Series>> {
        let series = self.measure(title, contenders, self.settings.rounds.saturating_mul(4))?;
        self.report.case(title, &series);
        Ok(series)
    }
}

pub(crate) fn the_query() -> Work {
    Work::Sql(events::QUERY.into(), 1)
}

pub(crate) fn bare_scan() -> Work {
    Work::Scan(events::QUERY_COLUMNS.map(Into::into).into())
}
