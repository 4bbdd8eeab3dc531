//! What computing in the scan gains for each query, and what it and the checks for overflow may cost. The other cases show
//! them against rivals.

use anyhow::{Context, Result};

use super::{suite, tpch};
use crate::bench::Bench;
use crate::data::{Dataset, skewed};
use crate::input::Input;
use crate::packed::Packed;
use crate::reader::{Ours, Reader};
use crate::report::Table;
use crate::report::Target::AtMost;
use crate::rounds::Contender;
use crate::series::geometric_mean;
use crate::trial::{Start, Work};

pub(super) const PARTS: [&str; 5] = ["suite-off", "tpch-off", "overflow", "bloom", "dictionary"];

const WORDS_QUERY: &str = "SELECT word, count(*) AS n FROM t GROUP BY word ORDER BY n DESC, word LIMIT 10";

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    for (part, what) in [("suite-off", "The suite"), ("tpch-off", "TPC-H")] {
        if !bench.wants(part) && !bench.wants("overflow") {
            continue;
        }
        let (input, queries) = match part {
            "suite-off" => (suite::input(bench)?, suite::queries(skewed::a_user()?)),
            _ => (tpch::input(bench)?, tpch::queries()?),
        };
        if bench.wants(part) {
            let off = Ours { no_computing: true, ..Ours::server_default() };
            let ratios = on_and_off(bench, &format!("{what}, with and without computing"), &input, &queries, &off)?;
            let worst = ratios.iter().copied().fold(f64::NAN, f64::max);
            bench.report.headline("Time over that with computing off, geometric mean", geometric_mean(ratios), None);
            bench.report.headline("The same for the worst query", worst, AtMost(1.1));
        }
        if bench.wants("overflow") {
            let off = Ours { no_overflow_checks: true, ..Ours::server_default() };
            let ratios = on_and_off(bench, &format!("{what}, with and without checks"), &input, &queries, &off)?;
            bench.report.headline(
                "Time over that with no checks, geometric mean",
                geometric_mean(ratios),
                AtMost(1.05),
            );
        }
    }
    if bench.wants("bloom") {
        one_user(bench)?;
    }
    if bench.wants("dictionary") {
        dictionary(bench)?;
    }
    Ok(())
}

/// For each query, its time with the default settings over that with `off`.
fn on_and_off(
    bench: &mut Bench<'_>,
    what: &str,
    input: &Input,
    queries: &[(&str, String)],
    off: &Ours,
) -> Result<Vec<f64>> {
    let (packed, title) = (Packed::prepare(bench, input)?, format!("{what}, warm, from packed copies"));
    let (mut table, mut ratios) =
        (Table::new("Query", ["Seconds", "Seconds, turned off", "Time over that"]), Vec::new());
    for (name, sql) in queries {
        let contenders =
            [("Ringscan", Ours::server_default()), ("Ringscan, turned off", off.clone())].map(|(side, ours)| {
                let reader = packed.reader(ours);
                Contender::new(side, reader, &Work::Sql(sql.clone(), 1), input, Start::Resident)
            });
        let series =
            bench.measure(&format!("{title}: {name}"), &contenders, bench.settings.rounds.saturating_mul(2))?;
        let ratio = series[0].time_over(&series[1]);
        table.row(*name, [series[0].median("seconds"), series[1].median("seconds"), ratio]);
        ratios.push(ratio);
    }
    bench.report.table(&title, table);
    Ok(ratios)
}

fn one_user(bench: &mut Bench<'_>) -> Result<()> {
    let input = suite::input(bench)?;
    let (_, sql) = suite::queries(skewed::a_user()?)
        .into_iter()
        .find(|(name, _)| *name == "one-user")
        .context("the suite lacks it")?;
    let reader = Packed::prepare(bench, &input)?.reader(Ours::server_default());
    let contender = Contender::new("Ringscan", reader, &Work::Sql(sql, 1), &input, Start::AfterRuns(0));
    let series = bench.compare("One user's rows, cold, from packed copies", &[contender])?;
    let column_mb = suite::rows(bench) as f64 * 8.0 / 1e6;
    bench.report.headline(
        "Bytes read, with the index, over those of the column of ids",
        series[0].median("disk MB") / column_mb,
        AtMost(0.03),
    );
    Ok(())
}

fn dictionary(bench: &mut Bench<'_>) -> Result<()> {
    let mut contenders = Vec::new();
    for (name, is_dictionary) in [("Ringscan, a dictionary", true), ("Ringscan, text", false)] {
        let input = Dataset::Words { rows: bench.fixed(8_000_000), is_dictionary }.prepare(&bench.dir)?;
        // Under one name, the two have to give the same answer.
        let (input, reader) = (Input { dataset: "words".into(), ..input }, Reader::Ringscan(Ours::server_default()));
        contenders.push(Contender::new(name, reader, &Work::Sql(WORDS_QUERY.into(), 1), &input, Start::Resident));
    }
    let series = bench.compare("Groups on a million words, warm", &contenders)?;
    bench.report.headline("Time on a dictionary over that on text", series[0].time_over(&series[1]), AtMost(1.0));
    Ok(())
}
