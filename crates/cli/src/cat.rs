//! `ringscan cat`: a scan in file order, with no SQL.

use std::ops::Bound;

use anyhow::Result;
use arrow::datatypes::Schema;
use ringscan::{MemoryGrowth, ScanOptions};

use crate::arguments::CatArguments;
use crate::output::Output;
use crate::progress::Progress;
use crate::runner::Runner;

pub(crate) fn run(arguments: &CatArguments) -> Result<()> {
    arguments.engine.with_engine(MemoryGrowth::Background, |engine| {
        let mut output = Output::open(&arguments.output)?;
        let (runner, progress) = (Runner::new(output.needs_cleanup())?, Progress::start(engine));
        let snapshot =
            runner.wait(arguments.reading.apply(engine.table(arguments.paths.readable_source()?)).snapshot())?;
        arguments.reading.check(&[snapshot.schema().clone()])?;
        let (start, end) = arguments.rows.unwrap_or_default();
        let mut options =
            ScanOptions::new().with_rows((Bound::Included(start), end.map_or(Bound::Unbounded, Bound::Excluded)));
        if !arguments.columns.is_empty() {
            options =
                options.with_columns(arguments.columns.iter().flat_map(|list| split_names(list, snapshot.schema())));
        }
        let scan = snapshot.scan(&options)?;

        output.check_inputs(snapshot.paths())?;
        output.write(&scan.schema(), runner.batches(scan.into_stream()), progress)?;
        output.finish()
    })
}

/// Splits at commas outside double quotes. Text that is a column's name as it stands is left alone.
pub(crate) fn split_names(list: &str, schema: &Schema) -> Vec<String> {
    let is_column = |name: &str| schema.fields().find(name).is_some();
    if is_column(list) {
        return vec![list.into()];
    }
    let mut quoted = false;
    let parts = list.split(|character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    });
    let name = |part: &str| match part.trim().strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        _ if is_column(part) => part.to_owned(),
        Some(name) => name.replace("\"\"", "\""),
        None => part.trim().to_owned(),
    };
    parts.map(name).collect()
}
