//! Where rows go, and in which format. Every format streams.

mod csv;
mod json;

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use ringscan::internal::local_path;
use ringscan_writer::text::{Screen, escape_controls, is_plan, write_plans, write_table};
use ringscan_writer::{Draft, IpcWriter, ParquetWriter};
use terminal_size::{Width, terminal_size_of};

use crate::arguments::{Compression, Format, OutputArguments};
use crate::progress::Progress;

/// A terminal gets so many of the first rows of a long result, and as many of the last.
const END_ROWS: usize = 20;

pub(crate) struct Output<'a> {
    arguments: &'a OutputArguments,
    writer: BufWriter<Box<dyn Write + Send>>,
    format: Format,
    is_arrow_file: bool,
    is_terminal: bool,
    results: usize,
    /// The file being written, and the name that it takes when it is complete.
    staged: Option<(Draft, PathBuf)>,
}

impl<'a> Output<'a> {
    pub(crate) fn open(arguments: &'a OutputArguments) -> Result<Self> {
        let path = arguments.output.as_deref().filter(|path| *path != Path::new("-")).map(local_path);
        let path = path.as_deref();
        let extension = path.and_then(|path| Some(path.extension()?.to_str()?.to_ascii_lowercase()));
        let is_arrow_file = matches!(extension.as_deref(), Some("arrow" | "feather" | "ipc"));
        let format = match (arguments.format, extension.as_deref()) {
            (Some(format), _) => format,
            (_, Some("csv")) => Format::Csv,
            (_, Some("parquet" | "pq")) => Format::Parquet,
            (_, Some("json" | "jsonl" | "ndjson")) => Format::Json,
            (_, extension) if is_arrow_file || extension == Some("arrows") => Format::Arrow,
            (_, None | Some("txt" | "out" | "log")) => Format::Table,
            (_, Some(other)) => {
                bail!(
                    "no format is known for .{other} files; use .csv, .json, .parquet, .arrow or .arrows, or give --format"
                )
            }
        };
        let is_binary = matches!(format, Format::Arrow | Format::Parquet);
        ensure!(is_binary || arguments.compression.is_none(), "--compression is for Arrow output, or Parquet");
        ensure!(format == Format::Arrow || arguments.batch_rows.is_none(), "--batch-rows is for Arrow output");
        ensure!(format == Format::Csv || !arguments.csv_escape_formulas, "--csv-escape-formulas is for CSV output");
        let (writer, is_terminal, staged): (Box<dyn Write + Send>, _, _) = match path {
            None => (Box::new(io::stdout()), io::stdout().is_terminal(), None),
            Some(path) => {
                let (file, staged) = create(path).with_context(|| format!("cannot write {}", path.display()))?;
                let is_terminal = file.is_terminal();
                (Box::new(Named { file, path: path.into() }), is_terminal, staged)
            }
        };
        ensure!(!is_terminal || !is_binary, "Arrow and Parquet output is binary; redirect it, or give --output");
        let writer = BufWriter::with_capacity(256 << 10, writer);
        Ok(Self { arguments, writer, format, is_arrow_file, is_terminal, results: 0, staged })
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn set_format(&mut self, format: Format) -> Result<()> {
        ensure!(!self.is_staged(), "the format of --output cannot change");
        self.format = format;
        Ok(())
    }

    /// Whether the rows go to a file that appears at the end.
    pub(crate) fn is_staged(&self) -> bool {
        self.staged.is_some()
    }

    /// Whether there is an unfinished file to remove if the work is cancelled.
    pub(crate) fn needs_cleanup(&self) -> bool {
        self.staged.as_ref().is_some_and(|(draft, _)| draft.has_name())
    }

    /// Whether a person reads it. If a program does, the count of an `INSERT` would be taken for rows.
    pub(crate) fn is_for_people(&self) -> bool {
        self.format == Format::Table && !self.is_staged()
    }

    pub(crate) fn check_inputs<'p>(&self, mut inputs: impl Iterator<Item = &'p Path>) -> Result<()> {
        let file = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let Some(target) = self.staged.as_ref().and_then(|(_, target)| file(target)) else { return Ok(()) };
        match inputs.find(|input| file(input) == Some(target)) {
            Some(input) => bail!("--output would overwrite the input {}", input.display()),
            None => Ok(()),
        }
    }

    /// Writes one result, and returns its rows. `progress` ends before anything could be printed over it.
    pub(crate) fn write(
        &mut self,
        schema: &SchemaRef,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        mut progress: Progress,
    ) -> Result<usize> {
        self.results += 1;
        let is_arrow_file = self.is_arrow_file && self.format == Format::Arrow;
        let holds_one = is_arrow_file
            || self.format == Format::Parquet
            || matches!(self.format, Format::Arrow | Format::Csv) && self.is_staged();
        ensure!(self.results == 1 || !holds_one, "such a file holds one result, and a second statement has rows");
        // On a terminal a table is printed at its end. A pipe may lead to a terminal too, as with `| less`.
        let prints_early =
            self.staged.is_none() && if self.is_terminal { self.format != Format::Table } else { is_pipe() };
        let mut rows = 0;
        let batches = std::iter::from_fn(|| {
            let batch = batches.next();
            rows += batch.iter().flatten().map(RecordBatch::num_rows).sum::<usize>();
            if prints_early || !matches!(batch, Some(Ok(_))) {
                progress.stop();
            }
            batch
        });
        // A query that fails before its first row should print nothing that looks like an empty result.
        let mut batches = batches.fuse().peekable();
        batches.next_if(Result::is_err).transpose()?;
        let (guards, mut out) =
            (self.arguments.csv_escape_formulas, Screened { out: &mut self.writer, is_terminal: self.is_terminal });
        let width = terminal_size_of(io::stdout()).filter(|_| self.is_terminal).map(|(Width(width), _)| width.into());
        let screen =
            self.is_terminal.then_some(Screen { width, end_rows: END_ROWS, advice: "--format csv prints them all" });
        let compression = self.arguments.compression;
        let written = match self.format {
            Format::Table if is_plan(schema) => write_plans(&mut out, batches, width),
            Format::Table => write_table(&mut out, schema, batches, screen),
            Format::Csv => csv::write(&mut out, schema, batches, guards),
            Format::Json => json::write(&mut out, schema, batches),
            Format::Arrow => {
                let start = if is_arrow_file { IpcWriter::file } else { IpcWriter::stream };
                let writer = start(&mut out, schema, compression.unwrap_or(Compression::None).into())?;
                let mut writer = writer.with_batch_rows(self.arguments.batch_rows);
                batches.try_for_each(|batch| writer.write(&batch?)).and_then(|()| writer.finish())
            }
            Format::Parquet => {
                let mut writer = ParquetWriter::new(&mut out, schema, compression.unwrap_or(Compression::Zstd).into())?;
                batches.try_for_each(|batch| writer.write(&batch?)).and_then(|()| writer.finish())
            }
        };
        let flushed = self.writer.flush();
        written.and(flushed.map_err(Into::into)).map(|()| rows)
    }

    pub(crate) fn finish(self) -> Result<()> {
        let Some((draft, target)) = self.staged else { return Ok(()) };
        ensure!(self.results > 0, "no statement gave any columns, so {} was not written", target.display());
        draft.publish(&target).with_context(|| format!("cannot write {}", target.display()))
    }
}

/// Puts a file's path in its errors.
struct Named {
    file: File,
    path: PathBuf,
}

impl Write for Named {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot write {}: {error}", self.path.display()));
        self.file.write(bytes).map_err(named)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn is_pipe() -> bool {
    fs::metadata("/proc/self/fd/1").is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// Keeps control characters from a terminal. The formats write whole characters at a time.
struct Screened<W> {
    out: W,
    is_terminal: bool,
}

impl<W: Write> Write for Screened<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return self.out.write(bytes);
        }
        self.out.write_all(escape_controls(&String::from_utf8_lossy(bytes)).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// As in the kernel.
const LINKS_MAX: usize = 40;

type Created = (File, Option<(Draft, PathBuf)>);

fn create(path: &Path) -> io::Result<Created> {
    let existing = fs::metadata(path).ok();
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let links = std::iter::successors(Some(path.into()), follow).take(LINKS_MAX);
    let is_descriptor =
        |link: PathBuf| fs::canonicalize(link.with_file_name("")).is_ok_and(|it| it.starts_with("/proc"));
    // A pipe, a device or a descriptor, such as /dev/stdout, cannot be replaced.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) || links.clone().any(is_descriptor) {
        return Ok((File::options().append(true).open(path)?, None));
    }
    // A link is written through, even one to a file that is not there yet.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(links.last().unwrap_or_default()))?;
    let folder = target
        .parent()
        .filter(|folder| folder.is_dir())
        .ok_or_else(|| io::Error::other("its folder does not exist"))?;
    let draft = Draft::create(folder)?;
    existing.into_iter().try_for_each(|metadata| draft.file.set_permissions(metadata.permissions()))?;
    Ok((draft.file.try_clone()?, Some((draft, target))))
}
