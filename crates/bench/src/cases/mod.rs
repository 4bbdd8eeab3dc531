//! What is measured. A case is a function of a [`Bench`]; a new one also needs a name in [`Case`].

mod computing;
mod load;
mod own_files;
mod packing;
mod patterns;
mod production;
mod python;
mod query;
mod query_set;
mod shapes;
mod skipping;
mod suite;
mod tenants;
mod tpch;
mod workloads;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::settings::{Case, Search, Settings};
use crate::{peers, process, search};

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let known: Vec<_> = settings.cases.iter().flat_map(|&case| parts(case)).collect();
    for part in &settings.only {
        ensure!(known.contains(&part.as_str()), "the chosen cases have no part {part:?}; they have {known:?}");
    }
    let mut bench = Bench::new(settings)?;
    describe(&mut bench)?;
    if settings.search == Search::Reuse {
        bench.searches = search::kept(&bench);
    }
    if settings.peers {
        bench.python = Some(peers::install(&mut bench)?);
    }
    // What has been measured is reported even if a later case fails.
    let outcome = run_all(&mut bench);
    bench.balloon = None;
    bench.report.sum_up_headlines();
    let page = settings.html.clone().unwrap_or_else(|| settings.dir.join("report.html"));
    if let Some(path) = &settings.json {
        write(path, &serde_json::to_string_pretty(&bench.report)?)?;
    }
    write(&page, &bench.report.html()?)?;
    outcome?;
    ensure!(bench.disagreements.is_empty(), "{}", bench.disagreements.join("\n"));
    println!("\nAll answers agree. The charts are in {}", page.display());
    Ok(())
}

/// Each run goes through all the cases, so that the runs of one case are minutes apart and see the machine drift.
fn run_all(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    for run in 0..settings.runs {
        bench.run = run;
        if settings.runs > 1 {
            bench.report.begin_run(run + 1);
        }
        if let Some(query) = &settings.query {
            own_files::run(bench, query)?;
            continue;
        }
        for &case in &settings.cases {
            let named: Vec<_> =
                parts(case).into_iter().filter(|part| settings.only.iter().any(|it| it == part)).collect();
            bench.parts = if named.is_empty() { parts(case) } else { named };
            run_case(bench, case)?;
        }
    }
    Ok(())
}

fn run_case(bench: &mut Bench<'_>, case: Case) -> Result<()> {
    match case {
        Case::Query => query::run(bench),
        Case::Scan => load::scan(bench),
        Case::Workloads => workloads::run(bench),
        Case::Suite => suite::run(bench),
        Case::Tpch => tpch::run(bench),
        Case::Production => production::run(bench),
        Case::Packing => packing::run(bench),
        Case::Computing => computing::run(bench),
        Case::Patterns => patterns::run(bench),
        Case::Skipping => skipping::run(bench),
        Case::Copies => production::with_copies(bench),
        Case::Scarce => production::scarce(bench),
        Case::Growth => shapes::growth(bench),
        Case::Memory => shapes::memory(bench),
        Case::Shapes => shapes::scaling(bench),
        Case::Batched => shapes::batched(bench),
        Case::Ring => load::ring(bench),
        Case::Latency => load::latency(bench),
        Case::Tenants => tenants::run(bench),
        Case::Python => python::run(bench),
        Case::Sharing => load::sharing(bench),
        Case::Locks => load::locks(bench),
    }
}

/// The names that `--only` takes.
fn parts(case: Case) -> Vec<&'static str> {
    match case {
        Case::Query => query::PARTS.into(),
        Case::Workloads => workloads::PARTS.into(),
        Case::Suite => suite::parts(),
        Case::Tpch => tpch::parts(),
        Case::Production => production::PARTS.into(),
        Case::Packing => packing::PARTS.into(),
        Case::Computing => computing::PARTS.into(),
        Case::Patterns => patterns::PARTS.into(),
        Case::Skipping => skipping::PARTS.into(),
        Case::Python => python::PARTS.into(),
        _ => Vec::new(),
    }
}

fn describe(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, report) = (bench.settings, &mut bench.report);
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (processors, cores) = (read("/proc/cpuinfo"), std::thread::available_parallelism()?);
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let gib = process::figure("/proc/meminfo", "MemTotal")? / f64::from(1 << 20);
    let (model, kernel) = (model.unwrap_or_default().1, read("/proc/sys/kernel/osrelease"));
    report.setup("Machine", format_args!("{cores} cores,{model}, {gib:.0} GiB, Linux {}", kernel.trim()));
    report.setup("Runs", settings.runs);
    report.setup("Rounds", settings.rounds);
    if settings.query.is_none() {
        report.setup("Scale", format_args!("{:?}", settings.scale));
    }
    let search = match settings.search {
        Search::Once => "searched for in the first run",
        Search::Reuse => "from earlier searches, where there are any",
        Search::Skip => "not searched for, so rivals may not be at their best",
    };
    report.setup("Rivals' settings", search);
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
