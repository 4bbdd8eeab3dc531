//! `ringscan import`: files of any format into a table's folder, each row exactly once.

mod plan;
mod rows;
mod sources;
mod types;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use ringscan::internal::{Size, as_url, local_path};
use ringscan::{Engine, MemoryGrowth, PackOptions};
use ringscan_sql::FileFormat;
use ringscan_writer::{Entry, Journal, Staging};

use self::plan::{Plan, Settings};
use self::sources::Source;
use self::types::{Existing, cast_flag};
use crate::arguments::ImportArguments;
use crate::progress::{self, Progress};
use crate::runner::Runner;
use crate::{log, pack};

/// Arrow sources are read once, so the pool needs no room for a cache.
const POOL_BYTES: usize = 128 << 20;

pub(crate) fn run(arguments: &ImportArguments) -> Result<()> {
    let dest = local_path(&arguments.dest);
    check_dest(&dest)?;
    arguments.engine.or_memory(POOL_BYTES).with_engine(MemoryGrowth::Background, |engine| {
        let (runner, mut progress) = (Runner::new(true)?, Progress::start(engine));
        let summary = runner.wait(import(arguments, engine, &dest))?;
        progress.stop();
        writeln!(io::stdout(), "{summary}")?;
        if arguments.pack {
            let mut progress = Progress::start(engine);
            let report =
                runner.wait(engine.table(&dest).pack(&PackOptions::new().with_progress(progress::count_files)))?;
            progress.stop();
            writeln!(io::stdout(), "{}", pack::summary(&report))?;
        }
        Ok(())
    })
}

/// A shell's glob with no DEST after it would make its last file the destination.
fn check_dest(dest: &Path) -> Result<()> {
    ensure!(as_url(dest).is_none(), "DEST has to be a local folder, and {} is a URL", dest.display());
    let extension = dest.extension().and_then(|it| it.to_str()).unwrap_or_default().to_ascii_lowercase();
    let names_a_file =
        extension.parse::<FileFormat>().is_ok() || matches!(&*extension, "arrow" | "arrows" | "feather" | "gz");
    ensure!(
        dest.is_dir() || !(dest.exists() || names_a_file || dest == Path::new("-")),
        "DEST is the table's folder, and {} names a file; for one file, use ringscan sql with --output",
        dest.display()
    );
    Ok(())
}

/// Returns what to tell the user.
async fn import(arguments: &ImportArguments, engine: &Engine, dest: &Path) -> Result<String> {
    let sources = sources::find(arguments, engine, dest).await?;
    arguments.reading.check(&Vec::from_iter(sources.iter().map(|source| source.schema.clone())))?;
    let mut journal = Journal::open(dest)?;
    plan::follow_moves(&sources, &mut journal)?;
    let settings = Settings::new(flags(arguments), &journal, engine, dest).await;
    let plan = |journal: &Journal| Plan::new(&sources, journal, &settings, arguments.replace);
    let wanted = plan(&journal)?;
    // Other writes may go on while this one reads its sources.
    drop(journal);
    wanted.warnings.iter().for_each(|warning| log::say(&format!("warning: {warning}")));
    let known = Source::inputs(&sources).count() - wanted.inputs.len();
    if wanted.inputs.is_empty() {
        return Ok(format!("files imported: 0; imported before: {known}"));
    }

    let staging = Staging::in_table(dest)?;
    let tables = types::with_common_types(wanted.sources(&sources)).await?;
    let query = rows::Query::new(arguments, engine, &tables, &staging).await?;
    Existing::read(engine, dest, &wanted.replaced_files).await?.check(&query.schema(), query.partition_by())?;
    let written = query.write(&staging).await?;
    let bytes = written.files.iter().filter_map(|file| file.path.metadata().ok()).map(|file| file.len()).sum();

    let mut journal = Journal::open(dest)?;
    ensure!(
        plan(&journal)? == wanted,
        "another import has written these sources to {} meanwhile; run this one again",
        dest.display()
    );
    let mut entry = Entry::new(wanted.inputs.clone(), settings.flags.clone());
    entry.rows = written.rows;
    staging.publish(&mut journal, entry, &written.files, wanted.replaces.clone())?;
    written.warning.iter().for_each(|warning| log::say(&format!("warning: {warning}")));

    let (imported, rows, files) = (wanted.inputs.len(), written.rows, written.files.len());
    let before = if known > 0 { format!("; imported before: {known}") } else { String::new() };
    Ok(format!("files imported: {imported}{before}; rows: {rows}; files written: {files} ({})", Size(bytes)))
}

/// The flags that decide what an import's files have in them.
fn flags(arguments: &ImportArguments) -> String {
    let partitions = arguments.partition_keys().map(|key| match &key.value {
        Some(value) => format!("--partition-by {value} AS {}", key.name),
        None => format!("--partition-by {}", key.name),
    });
    let order = arguments.sort_keys().map(|key| format!("--sort-by {key}"));
    let casts = arguments.reading.casts.iter().map(|(name, to)| cast_flag(name, to));
    Vec::from_iter(partitions.chain(order).chain(casts).chain(arguments.formats.flags())).join(" ")
}
