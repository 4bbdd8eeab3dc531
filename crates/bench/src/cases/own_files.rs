//! A user's own query on their own files: do the answers agree, and what would they gain?

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ringscan::Engine;
use ringscan_sql::Session;

use crate::bench::Bench;
use crate::input::{Input, Table};
use crate::reader::{Mmap, Ours, Reader};
use crate::rounds::Contender;
use crate::trial::{Start, Work};
use crate::{peers, search};

pub(super) fn run(bench: &mut Bench<'_>, query: &str) -> Result<()> {
    bench.report.setup("Query", query);
    for table in &bench.settings.tables {
        bench.report.setup("Table", table);
    }
    let (input, work) = (survey(&bench.settings.tables, query)?, Work::Sql(query.into(), 1));
    let contender = |name: &str, reader, start| Contender::new(name, reader, &work, &input, start);

    let mut rivals = [
        vec![("mmap", Reader::Mmap(Mmap::default())), ("DataFusion's reader", Reader::DataFusion)],
        peers::on_arrow(bench),
    ]
    .concat();
    rivals.retain(|(name, reader)| {
        let failure = contender(name, reader.clone(), Start::NewProcess).try_once().err();
        failure.map(|error| bench.report.setup("Left out", format_args!("{name} cannot run this: {error}"))).is_none()
    });
    anyhow::ensure!(!rivals.is_empty(), "no other reader can run this query, so there is nothing to compare with");
    for (title, start) in [("cold", Start::NewProcess), ("warm", Start::Resident)] {
        let ours = match start {
            Start::Resident if !bench.wants_warm(input.bytes)? => continue,
            Start::Resident => Ours::roomy(input.bytes),
            _ if !bench.wants_cold() => continue,
            _ => Ours::default(),
        };
        let mut contenders = vec![contender("Ringscan", Reader::Ringscan(ours), start)];
        for (name, mut reader) in rivals.iter().cloned() {
            if matches!(reader, Reader::Mmap(_)) {
                let what = format!("{query} on {}", bench.settings.tables.join(" and "));
                reader = search::mmap_for(bench, &what, &work, &input, start)?;
            }
            contenders.push(contender(name, reader, start));
        }
        let series = bench.compare(&format!("Your query, {title}"), &contenders)?;
        for rival in &series[1..] {
            bench.report.headline(format!("Times as fast as {}", rival.name), rival.time_over(&series[0]), None);
        }
    }
    Ok(())
}

/// Lists the files, and runs the query once to learn how much it needs.
fn survey(tables: &[String], query: &str) -> Result<Input> {
    let engine = Engine::builder().build()?;
    let session = Session::builder(&engine).build()?;
    let table = |text: &String| {
        let (name, path) = text.split_once('=').context("--table takes NAME=PATH")?;
        let path = std::path::absolute(path)?;
        let files = engine.table(&path).snapshot().wait()?.paths().map(Into::into).collect();
        session.register(name, engine.table(&path));
        Ok(Table { name: name.into(), path: Some(path), files })
    };
    let tables = tables.iter().map(table).collect::<Result<_>>()?;
    tokio::runtime::Runtime::new()?
        .block_on(async { session.sql(query).await?.try_for_each(async |_| Ok(())).await })?;
    let usage = engine.stats().usage;
    Ok(Input { dataset: "your files".into(), tables, bytes: usage.read_bytes.max(usage.decompressed_bytes) })
}
