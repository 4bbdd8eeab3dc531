//! The flags that shape the engine and its tables.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, ValueHint};
use ringscan::internal::{Size, parse_size};
use ringscan::{Engine, IoBackend, MemoryGrowth, Table};
use ringscan_server::{Cluster, Security};
use ringscan_sql::{Session, SessionBuilder};
use ringscan_stage::{Stage, StageBuilder};

use super::reading::{Formats, Reading};
use super::values::{SortedBy, parse_sorted_by, parse_table};
use crate::pipes;

#[derive(Args, Clone)]
#[command(next_help_heading = "Engine")]
pub(crate) struct EngineArguments {
    /// Memory for reading, cache included, such as 256MiB or 25% [default: 25%, or 128MiB for an import]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<usize>,
    /// How reads reach the kernel. auto is io_uring, or pread if that cannot be set up
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    io: Io,
    /// Fail rather than go without io_uring, O_DIRECT or huge pages
    #[arg(long)]
    strict: bool,
    /// Print what was read, and how, to stderr
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    staging: Staging,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Object storage")]
pub(crate) struct Staging {
    /// Where objects are copied to, on local NVMe [default: ~/.cache/ringscan]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    stage_dir: Option<PathBuf>,
    /// The most that the copies may take [default: four fifths of the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_size)]
    stage_limit: Option<u64>,
}

pub(super) fn parse_disk_size(text: &str) -> Result<u64, String> {
    if text.contains('%') {
        Err("expected a size such as 500GiB".into())
    } else {
        parse_size(text).map(|bytes| bytes as u64)
    }
}

impl Staging {
    pub(crate) fn stage(&self) -> Stage {
        let builder = Stage::builder(self.stage_dir.clone().unwrap_or_else(Stage::default_folder));
        self.stage_limit.into_iter().fold(builder, StageBuilder::with_limit_bytes).build()
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Io {
    Auto,
    Uring,
    Pread,
}

impl EngineArguments {
    /// The same, with this much memory unless `--memory` was given.
    pub(crate) fn or_memory(&self, bytes: usize) -> Self {
        Self { memory: self.memory.or(Some(bytes)), ..self.clone() }
    }

    /// Starts an engine, runs `work` on it, and prints the figures if they were asked for.
    pub(crate) fn with_engine(&self, growth: MemoryGrowth, work: impl FnOnce(&Engine) -> Result<()>) -> Result<()> {
        let backend = match self.io {
            Io::Auto => IoBackend::Auto,
            Io::Uring => IoBackend::Uring,
            Io::Pread => IoBackend::Pread,
        };
        let builder = Engine::builder().with_io_backend(backend).with_strict(self.strict).with_memory_growth(growth);
        let stage = self.staging.stage();
        let builder = builder.with_stage(stage.clone());
        let engine = if let Some(bytes) = self.memory { builder.with_memory_bytes(bytes) } else { builder }.build()?;
        crate::progress::watch(stage.clone());
        work(&engine)?;
        if self.stats {
            if stage.downloaded_bytes() > 0 {
                writeln!(std::io::stderr(), "downloaded:      {}", Size(stage.downloaded_bytes()))?;
            }
            writeln!(std::io::stderr(), "{}", ringscan_writer::text::printable(&engine.stats().to_string(), true))?;
        }
        Ok(())
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Tables")]
pub(crate) struct SessionArguments {
    /// Name a file, a folder or a glob
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = parse_table)]
    pub(crate) tables: Vec<(String, PathBuf)>,
    /// Declare the order of the rows, such as "time" or "events=day, time DESC". It is checked while scanning
    #[arg(long, value_name = "[NAME=]KEYS", value_parser = parse_sorted_by)]
    sorted_by: Vec<SortedBy>,
    /// Look for indexes in this folder, and not beside the files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    index_dir: Option<PathBuf>,
    /// Spread queries over these workers, which must see the same paths
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    workers: Vec<String>,
    #[command(flatten)]
    pub(crate) reading: Reading,
    /// Memory for sorts, joins and aggregates, which spill to disk past it where they can [default: two thirds of what --memory leaves, at least 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Engine")]
    query_memory: Option<usize>,
    /// The most that they may have spilled to the temporary folder at once [default: 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_size, help_heading = "Engine")]
    spill_limit: Option<u64>,
    #[command(flatten)]
    pub(crate) formats: Formats,
}

impl SessionArguments {
    /// A table with what the flags say of it. One that is named by its path has no `name`.
    pub(crate) fn table(&self, engine: &Engine, name: Option<&str>, path: &Path) -> Result<Table> {
        let keys =
            |name| self.sorted_by.iter().filter(move |it| it.table.as_deref() == name).flat_map(|it| it.keys.clone());
        let keys = keys(name.filter(|name| keys(Some(name)).next().is_some()));
        let table = self.formats.options().apply(self.reading.apply(engine.table(pipes::readable(path)?)));
        Ok(self.index_dir.iter().fold(table.with_sort_order(keys), Table::with_index_dir))
    }

    pub(crate) fn session(
        &self,
        engine: &Engine,
        security: &Security,
        change: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Result<Session> {
        let is_named = |name: &&String| self.tables.iter().any(|(known, _)| known == *name);
        if let Some(name) = self.sorted_by.iter().filter_map(|it| it.table.as_ref()).find(|name| !is_named(name)) {
            bail!("--sorted-by names the table {name:?}, which no --table gives");
        }
        if let Some(folder) = self.index_dir.as_ref().filter(|folder| !folder.is_dir()) {
            writeln!(std::io::stderr(), "warning: there is no folder {folder:?}, so no index is used")?;
        }
        let builder =
            self.query_memory.into_iter().fold(Session::builder(engine), SessionBuilder::with_query_memory_bytes);
        let builder = self.spill_limit.into_iter().fold(builder, SessionBuilder::with_spill_bytes_max);
        let builder =
            if self.workers.is_empty() { builder } else { Cluster::new(&self.workers, security)?.attach(builder) };
        let session = change(builder).build()?;
        for (at, (name, path)) in self.tables.iter().enumerate() {
            if self.tables[..at].iter().any(|(earlier, _)| earlier == name) {
                bail!("the table {name:?} is named twice; give a folder or a glob to read several files as one table");
            }
            session.register(name, self.table(engine, Some(name), path)?);
        }
        Ok(session)
    }
}
