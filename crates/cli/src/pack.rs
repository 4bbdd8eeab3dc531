//! `ringscan pack`: stores packed copies and indexes.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use arrow::datatypes::Schema;
use ringscan::internal::Size;
use ringscan::{MemoryGrowth, PackOptions, PackReport, Table};

use crate::arguments::{IndexArguments, PackArguments};
use crate::cat::split_names;
use crate::progress::{self, Progress};
use crate::runner::Runner;

pub(crate) fn run(arguments: &PackArguments) -> Result<()> {
    let IndexArguments { paths, index_dir, engine } = &arguments.files;
    let mut options = PackOptions::new().with_progress(progress::count_files);
    if !arguments.columns.is_empty() {
        options = options.with_columns(arguments.columns.iter().flat_map(|list| split_names(list, &Schema::empty())));
    }
    let options = arguments.pack_limit.into_iter().fold(options, PackOptions::with_disk_bytes_max);
    engine.with_engine(MemoryGrowth::Background, |engine| {
        let (runner, mut progress) = (Runner::new(true)?, Progress::start(engine));
        let table = index_dir.iter().fold(engine.table(paths.source()), Table::with_index_dir);
        let report = runner.wait(table.pack(&options))?;
        progress.stop();
        ensure!(report != PackReport::default(), "{}: there are no Arrow files here", paths.source());
        Ok(writeln!(io::stdout(), "{}", summary(&report))?)
    })
}

pub(crate) fn summary(report: &PackReport) -> String {
    let mut text = format!("files packed: {}", report.packed_files);
    if report.packed_files > 0 {
        let percent = report.written_bytes as f64 * 100.0 / report.arrow_bytes.max(1) as f64;
        text += &format!(", from {} to {} ({percent:.0}%)", Size(report.arrow_bytes), Size(report.written_bytes));
    }
    text += &format!("; up to date: {}", report.unchanged_files);
    if report.left_out_files > 0 {
        text += &format!("; left out for lack of room: {}", report.left_out_files);
    }
    if report.removed_files > 0 {
        text += &format!("; cleared away for files that are gone: {}", report.removed_files);
    }
    text
}
