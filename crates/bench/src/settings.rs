//! The benchmark's flags.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
pub(crate) struct Settings {
    /// Which cases to run
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "query,scan,workloads,suite,packing,skipping,production"
    )]
    pub(crate) cases: Vec<Case>,
    /// Run only these parts of a case, such as `pattern` or `top-urls`. A case with none of them runs whole. A wrong
    /// name lists the right ones
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    pub(crate) only: Vec<String>,
    /// Where a case is measured both cold and warm, which to run
    #[arg(long, value_enum, value_delimiter = ',', default_value = "cold,warm")]
    pub(crate) cache: Vec<Cache>,
    /// Where the files are kept, which picks the disk
    #[arg(long, default_value = "bench-data")]
    pub(crate) dir: PathBuf,
    /// How large the files are
    #[arg(long, value_enum, default_value = "default")]
    pub(crate) scale: Scale,
    /// How often each contender runs. Warm, the main query and the workloads run four times as often
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) rounds: u16,
    /// How often all the cases are repeated. Each headline is given with its range over the runs
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) runs: u16,
    /// How each rival's best settings are found
    #[arg(long, value_enum, default_value = "once")]
    pub(crate) search: Search,
    /// Include DuckDB, chdb and Polars, from a virtual environment that is made in --dir
    #[arg(long)]
    pub(crate) peers: bool,
    /// Run --query on your own files, in place of the cases. They are only read
    #[arg(long = "table", value_name = "NAME=PATH", requires = "query")]
    pub(crate) tables: Vec<String>,
    /// The query for --table
    #[arg(long, value_name = "SQL", requires = "tables")]
    pub(crate) query: Option<String>,
    /// Also write every round's figures to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Where the page of charts goes [default: report.html in --dir]
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Case {
    /// A filter and five aggregates, cold and warm, against every rival
    Query,
    /// A scan with no SQL, against the disk's limit, and by bytes in flight
    Scan,
    /// Group by, strings, LZ4 and a pattern match, cold and warm
    Workloads,
    /// A dashboard's queries on skewed events, cold and warm
    Suite,
    /// TPC-H's 22 queries at scale factor 1, cold and warm
    Tpch,
    /// Eight clients over twice as much data as memory. It takes the machine's other memory away
    Production,
    /// The size of packed copies, the time to write them, and what the packed cache gains and costs
    Packing,
    /// Every query with and without computing in the scan and checks for overflow, one user's rows, and groups on a large dictionary
    Computing,
    /// A funnel, sessions and ordered lists, warm. With --peers, against chdb and DuckDB
    Patterns,
    /// A time range, the latest events and a count, with an index and without
    Skipping,
    /// Eight clients with packed copies, and memory for an eighth of the Arrow data
    Copies,
    /// Eight clients with memory for a tenth of 7 GB
    Scarce,
    /// Ten times the data in the same memory
    Growth,
    /// One 5 GB batch in 256 MiB
    Memory,
    /// Many batches, files or columns, and huge values, each at two sizes
    Shapes,
    /// Batches of 64Ki rows, plain and LZ4, against other readers
    Batched,
    /// What io_uring's optional features are worth
    Ring,
    /// Short scans beside long ones
    Latency,
    /// One tenant's short queries, beside another that floods the server
    Tenants,
    /// Importing Parquet, rows by number, and a filter from DuckDB. It needs --peers
    Python,
    /// Queries that run together, over more data than memory
    Sharing,
    /// How long each chunk holds each lock
    Locks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Cache {
    /// No cache holds any of the files
    Cold,
    /// Each contender has done the same work just before
    Warm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scale {
    /// For checking answers. Its times mean nothing
    Tiny,
    /// 8 files, of which the main query reads 1.5 GB of 3.8
    Default,
    /// 6.2 GB of 15
    Large,
    /// 13 GB of 32
    Full,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Search {
    /// Search in the first run, and keep the results in --dir
    Once,
    /// Use the results that are kept in --dir, and search only for those that are missing
    Reuse,
    /// Use each rival's default settings, which may not be its best
    Skip,
}
