//! The command line.

mod engine;
mod import;
mod network;
mod output;
mod reading;
#[cfg(test)]
mod released;
mod values;

use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use ringscan::Source;

pub(crate) use self::engine::Staging;
use self::engine::{EngineArguments, SessionArguments, parse_disk_size};
pub(crate) use self::import::ImportArguments;
use self::network::Credentials;
pub(crate) use self::network::{ServeArguments, ServiceArguments, WorkerArguments, parse_duration, read_token};
pub(crate) use self::output::{Compression, Format, OutputArguments};
use self::reading::Reading;
use self::values::parse_rows;
pub(crate) use self::values::{in_home, parse_cast, parse_sorted_by};
use crate::pipes;

/// Scans Arrow IPC files with io_uring, O_DIRECT and a cache of its own.
#[derive(Parser)]
#[command(name = "ringscan", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Arguments {
    pub(crate) fn from_process() -> Result<Self, clap::Error> {
        // A query may start with a comment. Otherwise a word with hyphens is better reported as a misspelt flag.
        let is_comment = |word: &[u8]| word.starts_with(b"--") && word.contains(&b'\n');
        let mut command = Self::command();
        if std::env::args_os().any(|word| is_comment(word.as_encoded_bytes())) {
            command = command.mut_subcommand("sql", |sql| sql.mut_arg("query", |it| it.allow_hyphen_values(true)));
        }
        Self::from_arg_matches(&command.try_get_matches()?)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run SQL over Arrow, Parquet, CSV or JSON files, or open a shell
    Sql(SqlArguments),
    /// Turn Parquet, CSV, JSON lines or Arrow into a table that scans at its best. Running it again adds only new files
    Import(ImportArguments),
    /// Print rows in file order
    Cat(CatArguments),
    /// Show the schema, rows, batches, compression, bytes of each column, and what is indexed and packed
    Inspect(InspectArguments),
    /// Store each column's ranges, so that queries can skip rows from their first run. Only new and changed files are read
    Index(IndexArguments),
    /// Store packed copies with the index, so that queries read fewer bytes. Only new and changed files are read
    Pack(PackArguments),
    /// Copy objects from s3://, gs:// or az:// to the staging folder ahead of time
    Stage(StageArguments),
    /// Serve tables over Arrow Flight SQL, with one cache for all clients
    Serve(ServeArguments),
    /// Run parts of the queries of `sql --workers` and `serve --workers`
    Worker(WorkerArguments),
    /// Check io_uring, O_DIRECT, huge pages and memory, and measure the disk
    Doctor {
        /// Your data, or a folder on its disk
        #[arg(default_value = ".")]
        path: PathBuf,
    },
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct SqlArguments {
    /// One or more statements, separated by ";". FROM 'path' reads a file, a folder or a glob [default: stdin, or a shell on a terminal]
    pub(crate) query: Option<String>,
    /// Read the statements from a file
    #[arg(long, short, conflicts_with = "query", value_hint = ValueHint::FilePath)]
    pub(crate) file: Option<PathBuf>,
    /// Send the statements to a server, such as grpc://127.0.0.1:50051
    #[arg(long, value_name = "URL", conflicts_with_all = ["tables", "sorted_by", "index_dir", "casts", "infer_hive_types", "append_only", "Formats", "workers", "query_memory", "spill_limit", "memory", "stats", "stage_dir"])]
    pub(crate) connect: Option<String>,
    #[command(flatten)]
    pub(crate) credentials: Credentials,
    #[command(flatten)]
    pub(crate) session: SessionArguments,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Args)]
pub(crate) struct Paths {
    /// A file, a folder or a glob, or several files. - is stdin
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Paths {
    pub(crate) fn source(&self) -> Source {
        source_of(&self.paths)
    }

    /// The same, with what is in any pipe saved to a file.
    pub(crate) fn readable_source(&self) -> anyhow::Result<Source> {
        Ok(source_of(&self.paths.iter().map(|path| pipes::readable(path)).collect::<anyhow::Result<Vec<_>>>()?))
    }
}

fn source_of(paths: &[PathBuf]) -> Source {
    if let [path] = paths { path.into() } else { Source::files(paths) }
}

#[derive(Args)]
pub(crate) struct CatArguments {
    #[command(flatten)]
    pub(crate) paths: Paths,
    /// Only these columns, in this order. a.b is a field of a struct, and "a,b" in double quotes is one name
    #[arg(long, value_name = "A,B", allow_hyphen_values = true)]
    pub(crate) columns: Vec<String>,
    /// Only these rows, counted from 0. END is exclusive, and either side may be left out
    #[arg(long, value_name = "START..END", value_parser = parse_rows, allow_hyphen_values = true)]
    pub(crate) rows: Option<(u64, Option<u64>)>,
    #[command(flatten)]
    pub(crate) reading: Reading,
    #[command(flatten)]
    pub(crate) output: OutputArguments,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Args)]
pub(crate) struct InspectArguments {
    #[command(flatten)]
    pub(crate) paths: Paths,
    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub(crate) format: InspectFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub(crate) json: bool,
    /// Look for indexes and packed copies in this folder, and not in .ringscan beside the files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) index_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: Reading,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum InspectFormat {
    Table,
    Json,
}

#[derive(Args)]
pub(crate) struct IndexArguments {
    #[command(flatten)]
    pub(crate) paths: Paths,
    /// Write to this folder, and not to .ringscan beside the files
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) index_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) engine: EngineArguments,
}

#[derive(Args)]
pub(crate) struct PackArguments {
    #[command(flatten)]
    pub(crate) files: IndexArguments,
    /// Only these columns, besides those packed before. a.b is a field of a struct, and "a,b" in double quotes is one name
    #[arg(long, value_name = "A,B", allow_hyphen_values = true)]
    pub(crate) columns: Vec<String>,
    /// The most that the copies may take. The newest files get them [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_size)]
    pub(crate) pack_limit: Option<u64>,
}

#[derive(Args)]
pub(crate) struct StageArguments {
    /// An object, a prefix or a glob
    pub(crate) url: PathBuf,
    #[command(flatten)]
    pub(crate) staging: Staging,
}
