//! `ringscan index`: stores zone maps ahead of time.

use std::io::{self, Write};

use anyhow::Result;
use ringscan::MemoryGrowth;
use ringscan::internal::Size;

use crate::arguments::IndexArguments;
use crate::progress::Progress;
use crate::runner::Runner;

pub(crate) fn run(arguments: &IndexArguments) -> Result<()> {
    arguments.engine.with_engine(MemoryGrowth::Background, |engine| {
        let (runner, mut progress) = (Runner::new(true)?, Progress::start(engine));
        // Each file is indexed in its own types, so it does not matter whether files agree on them.
        let table = engine.table(arguments.paths.source()).with_schema(arrow::datatypes::Schema::empty().into());
        let snapshot =
            runner.wait(arguments.index_dir.iter().fold(table, ringscan::Table::with_index_dir).snapshot())?;
        anyhow::ensure!(snapshot.paths().len() > 0, "{}: there are no Arrow files here", arguments.paths.source());
        let report = runner.wait(snapshot.build_index())?;
        progress.stop();
        let (indexed, unchanged, size) = (report.indexed_files, report.unchanged_files, Size(report.written_bytes));
        Ok(writeln!(io::stdout(), "files indexed: {indexed}, in {size}; up to date: {unchanged}")?)
    })
}
