//! The benchmark's files. They are seeded, and written once.

pub(crate) mod events;
mod one_batch;
pub(crate) mod skewed;
pub(crate) mod tpch;

use std::fs::{self, File};
use std::io::BufWriter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{ArrayRef, DictionaryArray, Int32Array, Int64Array, LargeBinaryArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::statvfs::statvfs;
use rayon::prelude::*;

pub(crate) use self::one_batch::footer_of;
use crate::input::{Input, Table};

/// A folder of files.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Dataset {
    /// Events, in one batch a file.
    Events { files: u64, rows: u64 },
    /// Events, in batches of 64Ki rows.
    Batched { files: u64, rows: u64, lz4: bool },
    /// Skewed events, in one batch a file.
    Skewed { files: u64, rows: u64 },
    /// One table of TPC-H, in one batch a file, at so many hundredths of scale factor 1.
    Tpch { table: tpch::Table, hundredths: u64 },
    /// Integer columns `c0`, `c1` and so on.
    Grid { files: u64, batches: u64, rows: u64, columns: u64 },
    /// Four columns of random 64-bit integers, `c0` to `c3`, in one batch a file.
    Noise { files: u64, rows: u64 },
    /// One column `word`, with a distinct value for every eight rows, as text or as a dictionary.
    Words { rows: u64, is_dictionary: bool },
    /// One binary column `c0`.
    Blobs { values: u64, bytes: u64 },
}

impl Dataset {
    /// The files as one table, which outside TPC-H is `t`. They are written unless they are there.
    pub(crate) fn prepare(self, root: &Path) -> Result<Input> {
        let folder = self.folder(root)?;
        let dataset = folder.file_name().unwrap_or_default().display().to_string();
        let name = if let Self::Tpch { table, .. } = self { table.name } else { "t" };
        let bytes = match self {
            Self::Events { files, rows } | Self::Batched { files, rows, lz4: false } => {
                events::query_bytes(files * rows)
            }
            _ => 0,
        };
        Ok(Input { dataset, tables: vec![Table::listed(name, folder, "arrow")?], bytes })
    }

    fn folder(self, root: &Path) -> Result<PathBuf> {
        let (name, files, file_bytes) = match self {
            Self::Events { files, rows } => (format!("events-{files}x{rows}"), files, rows * events::ROW_BYTES),
            Self::Batched { files, rows, lz4 } => {
                (format!("{}-{files}x{rows}", if lz4 { "lz4" } else { "batched" }), files, rows * events::ROW_BYTES)
            }
            Self::Skewed { files, rows } => (format!("skewed-{files}x{rows}"), files, rows * skewed::ROW_BYTES),
            Self::Tpch { table, hundredths } => {
                (format!("tpch-{hundredths}-{}", table.name), table.files, table.bytes * hundredths / 100 / table.files)
            }
            Self::Grid { files, batches, rows, columns } => {
                (format!("grid-{files}x{batches}x{rows}x{columns}"), files, batches * columns * (rows * 9 + 200))
            }
            Self::Noise { files, rows } => (format!("noise-{files}x{rows}"), files, rows * 32),
            Self::Words { rows, is_dictionary } => {
                (format!("{}-{rows}", if is_dictionary { "dictionary" } else { "words" }), 1, rows * 20)
            }
            Self::Blobs { values, bytes } => (format!("blobs-{values}x{bytes}"), 1, values * bytes),
        };
        let (folder, unfinished) = (root.join(&name), root.join(format!("{name}.unfinished")));
        if folder.is_dir() {
            return Ok(folder);
        }
        fs::create_dir_all(&unfinished).with_context(|| format!("cannot make {}", unfinished.display()))?;
        let disk = statvfs(root)?;
        let (needed_gb, free_gb) =
            ((files * file_bytes) as f64 / 1e9, (disk.blocks_available() * disk.fragment_size()) as f64 / 1e9);
        ensure!(
            needed_gb * 1.1 < free_gb,
            "{name} needs {needed_gb:.1} GB, and {} has {free_gb:.1}; try --dir or --scale",
            root.display()
        );

        eprintln!("writing {name}, about {needed_gb:.1} GB");
        let progress =
            ProgressBar::new(files).with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} files")?);
        (0..files).into_par_iter().try_for_each(|file| {
            progress.inc(1);
            self.write(&unfinished.join(format!("part-{file:05}.arrow")), file)
        })?;
        progress.finish_and_clear();
        // Dirty pages can be neither dropped from the page cache nor read directly at full speed.
        nix::unistd::syncfs(File::open(&unfinished)?)?;
        fs::rename(&unfinished, &folder)?;
        Ok(folder)
    }

    fn write(self, path: &Path, file: u64) -> Result<()> {
        match self {
            Self::Events { rows, .. } => write_events(path, file * rows..(file + 1) * rows),
            Self::Batched { rows, lz4, .. } => {
                let end = (file + 1) * rows;
                let batches =
                    (file * rows..end).step_by(1 << 16).map(|first| events::batch(first..end.min(first + (1 << 16))));
                write_batches(path, batches, lz4.then_some(CompressionType::LZ4_FRAME))
            }
            Self::Skewed { rows, .. } => write_batches(path, std::iter::once(skewed::day(file, rows)), None),
            Self::Tpch { table, hundredths } => {
                write_batches(path, std::iter::once(table.part(hundredths, file)), None)
            }
            Self::Grid { batches, rows, columns, .. } => {
                let batch = |batch: u64| {
                    let values = |at| {
                        Int64Array::from_iter_values(
                            (batch * rows..(batch + 1) * rows).map(|row| (events::noise(row, at) % 1000) as i64),
                        )
                    };
                    Ok(RecordBatch::try_from_iter_with_nullable(
                        (0..columns).map(|at| (format!("c{at}"), Arc::new(values(at)) as ArrayRef, true)),
                    )?)
                };
                write_batches(path, (file * batches..(file + 1) * batches).map(batch), None)
            }
            Self::Noise { rows, .. } => {
                let values = |at| (file * rows..(file + 1) * rows).map(move |row| events::noise(row, at) as i64);
                let column = |at| (format!("c{at}"), Arc::new(Int64Array::from_iter_values(values(at))) as ArrayRef);
                write_batches(path, [Ok(RecordBatch::try_from_iter((0..4).map(column))?)].into_iter(), None)
            }
            Self::Words { rows, is_dictionary } => {
                let words =
                    StringArray::from_iter_values((0..rows.div_ceil(8)).map(|word| format!("word-{:x}", word * 7919)));
                let keys = (0..rows).map(|row| (events::noise(row, 0) % rows.div_ceil(8)) as i32);
                let dictionary: ArrayRef =
                    Arc::new(DictionaryArray::try_new(Int32Array::from_iter_values(keys), Arc::new(words))?);
                let column = if is_dictionary { dictionary } else { cast(&dictionary, &DataType::Utf8)? };
                write_batches(path, [Ok(RecordBatch::try_from_iter([("word", column)])?)].into_iter(), None)
            }
            Self::Blobs { values, bytes } => {
                let blobs =
                    LargeBinaryArray::from_iter_values((0..values).map(|value| vec![value as u8 + 1; bytes as usize]));
                write_batches(
                    path,
                    [Ok(RecordBatch::try_from_iter([("c0", Arc::new(blobs) as ArrayRef)])?)].into_iter(),
                    None,
                )
            }
        }
    }
}

pub(crate) fn write_events(path: &Path, rows: Range<u64>) -> Result<()> {
    one_batch::write(path, &events::schema(), rows, events::column)
}

fn write_batches(
    path: &Path,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    codec: Option<CompressionType>,
) -> Result<()> {
    let (first, options) =
        (batches.next().context("a file needs a batch")??, IpcWriteOptions::default().try_with_compression(codec)?);
    let mut writer = FileWriter::try_new_with_options(BufWriter::new(File::create(path)?), &first.schema(), options)?;
    writer.write(&first)?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.finish()?)
}
