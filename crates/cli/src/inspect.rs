//! `ringscan inspect`: a table's schema, and how it is stored.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use ringscan::internal::{Layout, Size};
use ringscan::{MemoryGrowth, Snapshot};
use serde_json::json;

use crate::arguments::{InspectArguments, InspectFormat};
use crate::output::{escape_controls, write_table};
use crate::progress::Progress;
use crate::runner::Runner;

pub(crate) fn run(arguments: &InspectArguments) -> Result<()> {
    arguments.engine.with_engine(MemoryGrowth::Background, |engine| {
        let (runner, mut progress) = (Runner::new(false)?, Progress::start(engine));
        let snapshot = runner.wait(arguments.casts.apply(engine.table(arguments.paths.source())).snapshot())?;
        arguments.casts.check(&[snapshot.schema().clone()])?;
        let layout = runner.wait(snapshot.layout())?;
        progress.stop();
        if arguments.json || arguments.format == InspectFormat::Json {
            return Ok(writeln!(io::stdout(), "{}", escape_controls(&format!("{:#}", as_json(&snapshot, &layout))))?);
        }
        as_text(&mut io::stdout().lock(), &snapshot, &layout)
    })
}

fn as_json(snapshot: &Snapshot, layout: &Layout) -> serde_json::Value {
    let columns = snapshot.schema().fields().iter().zip(&layout.columns).map(|(field, stored)| {
        json!({
            "name": field.name(), "type": field.data_type().to_string(), "nullable": field.is_nullable(),
            "metadata": field.metadata(), "bytes": stored.bytes, "files": stored.files,
        })
    });
    json!({
        "files": snapshot.paths().len(), "bytes": layout.bytes, "rows": layout.rows, "batches": layout.batches,
        "compression": layout.compression, "metadata": snapshot.schema().metadata(), "columns": Vec::from_iter(columns),
    })
}

fn as_text(out: &mut impl Write, snapshot: &Snapshot, layout: &Layout) -> Result<()> {
    let (files, compression) = (snapshot.paths().len(), Vec::from_iter(layout.compression.iter().copied()).join(", "));
    writeln!(
        out,
        "files:       {files} ({})\nrows:        {}\nbatches:     {}",
        Size(layout.bytes),
        layout.rows,
        layout.batches
    )?;
    writeln!(out, "compression: {}", if compression.is_empty() { "none" } else { &compression })?;
    let (fields, columns) = (snapshot.schema().fields(), &layout.columns);
    let cells = |cell: &dyn Fn(usize) -> String| {
        Arc::new(StringArray::from_iter_values((0..fields.len()).map(cell))) as ArrayRef
    };
    let table = RecordBatch::try_from_iter([
        ("column", cells(&|at| fields[at].name().clone())),
        ("type", cells(&|at| fields[at].data_type().to_string())),
        ("nullable", cells(&|at| if fields[at].is_nullable() { "yes" } else { "no" }.into())),
        ("stored", cells(&|at| Size(columns[at].bytes).to_string())),
        ("share", cells(&|at| format!("{:.1}%", columns[at].bytes as f64 * 100.0 / layout.bytes.max(1) as f64))),
        ("in files", cells(&|at| columns[at].files.to_string())),
    ])?;
    write_table(out, &table.schema(), [Ok(table.clone())].into_iter(), false)
}
