//! `ringscan inspect`: a table's schema, and how it is stored.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use ringscan::internal::{ColumnLayout, Layout, Size};
use ringscan::{MemoryGrowth, Snapshot, Table};
use serde_json::json;

use crate::arguments::{InspectArguments, InspectFormat};
use crate::progress::Progress;
use crate::runner::Runner;
use ringscan_writer::text::{escape_controls, write_table};

const FILES_SHOWN_MAX: usize = 40;

pub(crate) fn run(arguments: &InspectArguments) -> Result<()> {
    arguments.engine.with_engine(MemoryGrowth::Background, |engine| {
        let (runner, mut progress) = (Runner::new(false)?, Progress::start(engine));
        let table =
            arguments.index_dir.iter().fold(engine.table(arguments.paths.readable_source()?), Table::with_index_dir);
        let snapshot = runner.wait(arguments.reading.apply(table).snapshot())?;
        arguments.reading.check(&[snapshot.schema().clone()])?;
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
            "packed_bytes": stored.packed_bytes, "packed_arrow_bytes": stored.packed_arrow_bytes,
            "encodings": stored.encodings,
        })
    });
    let paths = snapshot.paths().zip(&layout.files).map(|(path, file)| {
        json!({
            "path": path.to_string_lossy(), "indexed": file.is_indexed, "packed": file.copy_bytes.is_some(),
            "packed_bytes": file.copy_bytes.unwrap_or(0),
        })
    });
    let (indexed_files, packed_files, packed_bytes) = derived_totals(layout);
    json!({
        "files": snapshot.paths().len(), "bytes": layout.bytes, "rows": layout.rows, "batches": layout.batches,
        "compression": layout.compression, "metadata": snapshot.schema().metadata(), "columns": Vec::from_iter(columns),
        "indexed_files": indexed_files, "packed_files": packed_files, "packed_bytes": packed_bytes,
        "paths": Vec::from_iter(paths),
    })
}

/// How many files are indexed, how many are packed, and the size of their copies.
fn derived_totals(layout: &Layout) -> (usize, usize, u64) {
    let copies = layout.files.iter().filter_map(|file| file.copy_bytes);
    (layout.files.iter().filter(|file| file.is_indexed).count(), copies.clone().count(), copies.sum())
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
    let (indexed_files, packed_files, packed_bytes) = derived_totals(layout);
    writeln!(out, "indexed:     {indexed_files} of {files} files")?;
    writeln!(out, "packed:      {packed_files} of {files} files ({})", Size(packed_bytes))?;

    let (fields, columns) = (snapshot.schema().fields(), &layout.columns);
    let share = |column: &ColumnLayout| format!("{:.1}%", column.bytes as f64 * 100.0 / layout.bytes.max(1) as f64);
    let mut table = vec![
        ("column", cells(fields.iter().map(|field| field.name()))),
        ("type", cells(fields.iter().map(|field| field.data_type().to_string()))),
        ("nullable", cells(fields.iter().map(|field| yes_or_no(field.is_nullable())))),
        ("stored", cells(columns.iter().map(|column| Size(column.bytes).to_string()))),
        ("share", cells(columns.iter().map(share))),
        ("in files", cells(columns.iter().map(|column| column.files.to_string()))),
    ];
    if packed_files > 0 {
        table.push(("packed", cells(columns.iter().map(packed_size))));
        table.push(("encoding", cells(columns.iter().map(encodings))));
    }
    write_cells(out, table)?;

    let are_alike = [indexed_files, packed_files].iter().all(|&count| count == 0 || count == files);
    if are_alike { Ok(()) } else { write_files(out, snapshot, layout) }
}

/// Files that lack a copy or an index come first.
fn write_files(out: &mut impl Write, snapshot: &Snapshot, layout: &Layout) -> Result<()> {
    let mut files: Vec<_> = snapshot.paths().zip(&layout.files).collect();
    files.sort_by_key(|(_, file)| (file.copy_bytes.is_some(), file.is_indexed));
    let others = files.split_off(files.len().min(FILES_SHOWN_MAX)).len();
    let packed = files.iter().map(|(_, file)| file.copy_bytes.map_or("no".into(), |bytes| Size(bytes).to_string()));
    let table = vec![
        ("file", cells(files.iter().map(|(path, _)| path.to_string_lossy()))),
        ("indexed", cells(files.iter().map(|(_, file)| yes_or_no(file.is_indexed)))),
        ("packed", cells(packed)),
    ];
    write_cells(out, table)?;
    if others > 0 {
        writeln!(out, "and {others} more files; --json lists them all")?;
    }
    Ok(())
}

fn packed_size(column: &ColumnLayout) -> String {
    if column.encodings.is_empty() {
        return "no".into();
    }
    let percent = column.packed_bytes as f64 * 100.0 / column.packed_arrow_bytes.max(1) as f64;
    format!("{} ({percent:.0}%)", Size(column.packed_bytes))
}

/// The most common first.
fn encodings(column: &ColumnLayout) -> String {
    let mut names: Vec<_> = column.encodings.keys().copied().collect();
    names.sort_by_key(|name| Reverse(column.encodings[name]));
    names.join(", ")
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

fn cells(texts: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

fn write_cells(out: &mut impl Write, columns: Vec<(&str, ArrayRef)>) -> Result<()> {
    let table = RecordBatch::try_from_iter(columns)?;
    write_table(out, &table.schema(), [Ok(table.clone())].into_iter(), None)
}
