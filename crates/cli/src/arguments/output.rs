//! The flags that say where rows go, and in which format.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputArguments {
    /// How to write rows [default: by the extension of --output, or else table]
    #[arg(long, value_enum, ignore_case = true)]
    pub(crate) format: Option<Format>,
    /// Write to this file, which appears only once it is complete
    #[arg(long, short, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// In CSV, put ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    pub(crate) csv_escape_formulas: bool,
    /// Compress Arrow output, which then scans with a copy, or Parquet [default: none for Arrow, zstd for Parquet]
    #[arg(long, value_enum, ignore_case = true, alias = "codec")]
    pub(crate) compression: Option<Compression>,
    /// The rows in each batch of Arrow output [default: as they come, at most 32768]
    #[arg(long, value_name = "ROWS", alias = "batch-size")]
    pub(crate) batch_rows: Option<NonZero<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Aligned columns, for people
    Table,
    /// With a header line
    Csv,
    /// One object a line
    Json,
    /// An Arrow IPC stream, or the file format if --output ends in .arrow, .feather or .ipc
    Arrow,
    /// For other programs; Arrow scans faster
    Parquet,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Compression {
    None,
    Lz4,
    Zstd,
}

impl From<Compression> for ringscan_writer::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
        }
    }
}
