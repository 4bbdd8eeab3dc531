//! Finds each rival's best settings on this machine, before it is compared with anything.
//!
//! A search runs once, and its results serve every later run. Its own times are never reported, so a rival is not
//! credited with a lucky round.

use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::bench::{Bench, Searches, bare_scan, the_query};
use crate::input::Input;
use crate::reader::{Advice, Mmap, Reader, RingOptions};
use crate::rounds::Contender;
use crate::series::{Series, geometric_mean};
use crate::settings::Search;
use crate::trial::{Figures, Start, Work};

const ROUNDS: u16 = 3;
/// No run has this seed, so settings are not fitted to the very queries that are then measured.
const SEED: u64 = 1 << 16;
const DEPTHS: [usize; 4] = [8, 16, 32, 64];

fn kept_path(bench: &Bench<'_>) -> PathBuf {
    bench.dir.join("searches.json")
}

/// The searches that earlier commands have done in the same folder.
pub(crate) fn kept(bench: &Bench<'_>) -> Searches {
    let text = fs::read_to_string(kept_path(bench)).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

/// The option with the least `figure`, which is `seconds` or `p95 s`. The first option is the default.
///
/// `samples` gives the work on which an option is judged, and the geometric mean over that work decides.
pub(crate) fn best<T: Clone + Debug>(
    bench: &mut Bench<'_>,
    what: &str,
    options: &[T],
    figure: &str,
    rounds: u16,
    samples: impl Fn(T) -> Vec<Contender>,
) -> Result<T> {
    if bench.settings.search == Search::Skip {
        return Ok(options[0].clone());
    }
    let key = format!("{what}, at scale {:?}, among {options:?}", bench.settings.scale);
    if !bench.searches.contains_key(&key) {
        let contenders: Vec<_> = options.iter().cloned().flat_map(samples).collect();
        let series = bench.measure_seeded(&format!("Finding the best settings: {what}"), &contenders, rounds, SEED)?;
        let scores: Vec<_> = series.chunks(contenders.len() / options.len()).map(score).collect();
        let (mut all, path) = (kept(bench), kept_path(bench));
        all.insert(key.clone(), scores.clone());
        fs::write(&path, serde_json::to_string_pretty(&all)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        bench.searches.insert(key.clone(), scores);
    }
    let scores = bench.searches[&key].iter().map(|figures| figures.get(figure).copied().unwrap_or(f64::INFINITY));
    let (best, _) = options.iter().zip(scores).min_by(|one, other| one.1.total_cmp(&other.1)).context("no options")?;
    Ok(best.clone())
}

fn score(samples: &[Series]) -> Figures {
    let mean = |figure: &str| (figure.to_owned(), geometric_mean(samples.iter().map(|it| it.median(figure))));
    ["seconds", "p95 s"].map(mean).into_iter().filter(|(_, mean)| mean.is_finite()).collect()
}

/// mmap's fastest settings for some work. They are searched one at a time.
pub(crate) fn mmap(
    bench: &mut Bench<'_>,
    what: &str,
    rounds: u16,
    samples: impl Fn(Reader) -> Vec<Contender>,
) -> Result<Reader> {
    let samples = |settings| samples(Reader::Mmap(settings));
    let mut fastest = Mmap::default();
    let trial = samples(fastest).swap_remove(0).trials.swap_remove(0);
    // Once the pages are in memory, the only advice that matters is the default one, to map them as huge pages.
    if trial.start != Start::Resident {
        let options = [Advice::HugePage, Advice::Normal, Advice::Sequential].map(|advice| Mmap { advice, ..fastest });
        fastest = best(bench, what, &options, "seconds", rounds, samples)?;
    }
    let options = [1, 2, 4].map(|threads_per_core| Mmap { threads_per_core, ..fastest });
    fastest = best(bench, what, &options, "seconds", rounds, samples)?;
    // Work with no SQL takes each file's batch whole.
    if !matches!(trial.work, Work::Scan(_) | Work::Pattern) {
        let options = [32 << 10, 8 << 10, 128 << 10].map(|batch_rows| Mmap { batch_rows, ..fastest });
        fastest = best(bench, what, &options, "seconds", rounds, samples)?;
    }
    let Mmap { advice, batch_rows, threads_per_core } = fastest;
    bench.report.setup(
        &format!("mmap's settings for {what}"),
        format_args!("advice {advice:?}, batches of {batch_rows} rows, threads for each core: {threads_per_core}"),
    );
    Ok(Reader::Mmap(fastest))
}

/// mmap at its best for one piece of work, cold or warm as `start` says.
pub(crate) fn mmap_for(bench: &mut Bench<'_>, what: &str, work: &Work, input: &Input, start: Start) -> Result<Reader> {
    let what = format!("{what}, {}", if start == Start::Resident { "warm" } else { "cold" });
    mmap(bench, &what, ROUNDS, |reader| vec![Contender::new("mmap", reader, work, input, start)])
}

pub(crate) fn mmap_for_the_query(bench: &mut Bench<'_>, start: Start) -> Result<Reader> {
    let input = bench.events()?;
    mmap_for(bench, "the main query", &the_query(), &input, start)
}

/// The disk's limit: the bare ring, and `fio` if it is installed, each at its best depth.
pub(crate) fn limits(bench: &mut Bench<'_>) -> Result<Vec<Contender>> {
    let input = bench.events()?;
    let contender = |kind: &str, depth| {
        let reader = match kind {
            "fio" => Reader::Fio { depth },
            _ => Reader::BareRing(RingOptions { depth, ..RingOptions::default() }),
        };
        Contender::new(format!("the limit: {kind}, depth {depth}"), reader, &bare_scan(), &input, Start::AfterRuns(0))
    };
    let mut limits = Vec::new();
    for kind in ["bare ring", "fio"] {
        if let Err(error) = contender(kind, DEPTHS[0]).try_once() {
            bench.report.setup("Left out", format_args!("the limit: {kind} cannot run: {error}"));
            continue;
        }
        let depth = best(bench, kind, &DEPTHS, "seconds", ROUNDS, |depth| vec![contender(kind, depth)])?;
        limits.push(contender(kind, depth));
    }
    Ok(limits)
}
