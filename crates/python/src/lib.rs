//! The native half of the Python package. `python/ringscan/__init__.py` is what users see.

mod errors;
mod frame;
mod functions;
mod parameters;
mod provider;
mod rows;
mod script;
mod values;
mod waiting;

use std::path::PathBuf;

use pyo3::prelude::*;
use ringscan::{Column, IoBackend, MemoryGrowth, PageSize, ScanOptions, SortKey, Source};
use ringscan_sql::{ReadOptions, Session, on_spare_thread, with_deep_stack};
use ringscan_stage::Stage;
use serde_json::json;

use self::errors::{external, from_engine, from_sql, invalid};
use self::frame::Frame;
use self::parameters::Parameter;
use self::provider::Table;
use self::rows::Rows;
use self::waiting::{Local, wait};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(FromPyObject)]
enum Paths {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

#[derive(FromPyObject)]
enum Pick {
    Position(usize),
    Name(String),
}

impl From<Pick> for Column {
    fn from(pick: Pick) -> Self {
        match pick {
            Pick::Position(at) => at.into(),
            Pick::Name(name) => name.into(),
        }
    }
}

/// What `Engine.table` takes.
#[derive(FromPyObject)]
struct Definition {
    paths: Paths,
    /// Each key's name, and whether it descends.
    sorted_by: Vec<(String, bool)>,
    index_dir: Option<PathBuf>,
    cast: Vec<(String, String)>,
    append_only: bool,
    infer_hive_types: bool,
    input_format: Option<String>,
    csv_delimiter: Option<String>,
    csv_skip_rows: usize,
    csv_no_header: bool,
    csv_encoding: Option<String>,
}

impl Definition {
    fn table(self, engine: &ringscan::Engine) -> Result<ringscan::Table, String> {
        let mut table = engine.table(match self.paths {
            Paths::One(path) => path.into(),
            Paths::Many(paths) => Source::files(paths),
        });
        for (name, data_type) in self.cast {
            table = table.with_column_type(name, ringscan_sql::parse_type(&data_type)?);
        }
        let key = |(name, descends)| if descends { SortKey::descending(name) } else { SortKey::ascending(name) };
        let table = table.with_sort_order(self.sorted_by.into_iter().map(key)).with_append_only(self.append_only);
        let table = self.index_dir.into_iter().fold(table, ringscan::Table::with_index_dir);

        let mut options =
            ReadOptions::new().with_csv_skip_rows(self.csv_skip_rows).with_csv_header(!self.csv_no_header);
        if let Some(format) = self.input_format {
            options = options.with_format(format.parse()?);
        }
        if let Some(delimiter) = self.csv_delimiter {
            options = options.with_csv_delimiter(ReadOptions::parse_delimiter(&delimiter)?);
        }
        let options = self.csv_encoding.into_iter().fold(options, ReadOptions::with_csv_encoding);
        Ok(options.apply(table.with_inferred_hive_types(self.infer_hive_types)))
    }
}

/// What can have a name in SQL.
#[derive(FromPyObject)]
enum Relation<'py> {
    Files(PyRef<'py, Table>),
    Memory(PyRef<'py, Frame>),
}

impl Relation<'_> {
    fn register(&self, py: Python<'_>, session: &Session, name: String) -> PyResult<()> {
        // This drops any view that had the name.
        with_deep_stack(|| match self {
            Self::Files(table) => table.0.get(py).map(|table| session.register(name, table.clone())),
            Self::Memory(frame) => {
                session.register_rows(name, &frame.schema, &frame.batches).map_err(|error| from_sql(py, &error))
            }
        })
    }
}

#[pyclass(frozen)]
struct Engine(Local<(ringscan::Engine, Session)>);

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python<'_>,
        memory: Option<&str>,
        query_memory: Option<&str>,
        io: &str,
        prefault: bool,
        strict: bool,
        stage: (Option<PathBuf>, Option<String>),
    ) -> PyResult<Self> {
        let size = |text: &str| errors::size(py, text);
        let (memory, query_memory) = (memory.map(size).transpose()?, query_memory.map(size).transpose()?);
        let builder = ringscan::Engine::builder().with_strict(strict).with_io_backend(match io {
            "auto" => IoBackend::Auto,
            "uring" => IoBackend::Uring,
            "pread" => IoBackend::Pread,
            _ => return Err(invalid(py, "io must be 'auto', 'uring' or 'pread'")),
        });
        // An engine that is kept in a variable will be asked again, so its cache fills from the first query.
        let builder = builder.with_memory_growth(if prefault { MemoryGrowth::AtStart } else { MemoryGrowth::OnDemand });
        let builder = memory.into_iter().fold(builder, |builder, bytes| builder.with_memory_bytes(bytes));
        let (stage_dir, stage_limit) = stage;
        let stage = Stage::builder(stage_dir.unwrap_or_else(Stage::default_folder));
        let stage = stage_limit
            .as_deref()
            .map(size)
            .transpose()?
            .into_iter()
            .fold(stage, |stage, bytes| stage.with_limit_bytes(bytes as u64));
        let engine =
            py.detach(|| builder.with_stage(stage.build()).build()).map_err(|error| from_engine(py, &error))?;
        let its_engine = engine.clone();
        let builder = Session::builder(&engine).with_path_tables(move |path| Some(its_engine.table(path)));
        let builder = query_memory.into_iter().fold(builder, |builder, bytes| builder.with_query_memory_bytes(bytes));
        Ok(Self(Local::new((engine, builder.build().map_err(|error| invalid(py, error.message()))?))))
    }

    fn table(&self, py: Python<'_>, definition: Definition) -> PyResult<Table> {
        Ok(Table(Local::new(definition.table(&self.0.get(py)?.0).map_err(|message| invalid(py, message))?)))
    }

    fn register(&self, py: Python<'_>, name: String, relation: Relation<'_>) -> PyResult<()> {
        relation.register(py, &self.0.get(py)?.1, name)
    }

    fn unregister(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        let session = &self.0.get(py)?.1;
        Ok(with_deep_stack(|| session.unregister(name)))
    }

    fn is_registered(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        Ok(self.0.get(py)?.1.is_registered(name))
    }

    /// Splits a script into its statements, with each `?` numbered, and gives the names of all its parameters.
    #[staticmethod]
    fn split(py: Python<'_>, script: String) -> PyResult<(Vec<String>, Vec<String>)> {
        wait(py, on_spare_thread(script::split(script)))
    }

    /// The result of one statement, and whether it changed a setting.
    fn sql(&self, py: Python<'_>, statement: String, values: Vec<(String, Parameter)>) -> PyResult<(Rows, bool)> {
        let values = parameters::bind(values).map_err(|message| invalid(py, message))?;
        wait(py, on_spare_thread(script::run(self.0.get(py)?.1.clone(), statement, values)))
    }

    /// The result of a query of one table, which it calls `t`. The rows keep their order.
    fn query_of(&self, py: Python<'_>, relation: Relation<'_>, query: String) -> PyResult<Rows> {
        let session = self.0.get(py)?.1.in_file_order(1).map_err(|error| from_sql(py, &error))?;
        relation.register(py, &session, "t".into())?;
        Ok(wait(py, on_spare_thread(script::run(session.restricted(), query, None)))?.0)
    }

    fn take_notices(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.0.get(py)?.0.take_notices())
    }

    /// As JSON.
    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        let stats = self.0.get(py)?.0.stats();
        let usage = stats.usage;
        let stats = json!({
            "read_bytes": usage.read_bytes, "cached_bytes": usage.cached_bytes, "shared_bytes": usage.shared_bytes,
            "copied_bytes": usage.copied_bytes, "decompressed_bytes": usage.decompressed_bytes,
            "packed_bytes": usage.packed_bytes, "unpacked_bytes": usage.unpacked_bytes,
            "packed_cache_bytes": stats.packed_cache_bytes, "packed_cache_arrow_bytes": stats.packed_cache_arrow_bytes,
            "io_wait_seconds": usage.io_wait.as_secs_f64(), "memory_wait_seconds": usage.memory_wait.as_secs_f64(),
            "morsels": usage.morsels, "pruned_morsels": usage.pruned_morsels,
            "dynamically_pruned_morsels": usage.dynamically_pruned_morsels, "filtered_morsels": usage.filtered_morsels,
            "totalled_morsels": usage.totalled_morsels,
            "io_backend": if stats.io_backend == IoBackend::Uring { "uring" } else { "pread" },
            "io_fallback_reason": stats.io_fallback_reason, "buffered_reason": stats.buffered_reason,
            "huge_pages": stats.page_size != PageSize::Small, "in_flight_reads": stats.in_flight_reads,
            "budget_bytes": stats.budget_bytes, "resident_bytes": stats.resident_bytes, "cache_bytes": stats.cache_bytes,
            "held_bytes": stats.held_bytes, "open_files": stats.open_files,
        });
        Ok(stats.to_string())
    }
}

#[pyfunction]
fn scan(py: Python<'_>, table: &Table, columns: Option<Vec<Pick>>, start: u64, end: Option<u64>) -> PyResult<Rows> {
    let options = end.map_or(ScanOptions::new().with_rows(start..), |end| ScanOptions::new().with_rows(start..end));
    let options = columns.into_iter().fold(options, ScanOptions::with_columns);
    let snapshot = table.snapshot(py)?;
    let schema = snapshot.scan(&options).map_err(|error| from_engine(py, &error))?.schema();
    Ok(Rows::of_scan(schema, snapshot, options))
}

#[pyfunction]
fn take(py: Python<'_>, table: &Table, rows: Vec<u64>, columns: Option<Vec<Pick>>) -> PyResult<Rows> {
    let snapshot = table.snapshot(py)?;
    let columns = columns.unwrap_or_else(|| (0..snapshot.schema().fields().len()).map(Pick::Position).collect());
    let batch = wait(py, futures::TryFutureExt::map_err(snapshot.take(rows, columns), external))?;
    Ok(Rows::of_batches(batch.schema(), vec![batch]))
}

#[pymodule]
fn _ringscan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Engine>()?;
    module.add_class::<Table>()?;
    module.add_class::<Rows>()?;
    module.add_class::<Frame>()?;
    module.add_function(wrap_pyfunction!(take, module)?)?;
    module.add_function(wrap_pyfunction!(frame::schema_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(scan, module)?)?;
    module.add_function(wrap_pyfunction!(functions::scalar_functions, module)?)?;
    module.add_function(wrap_pyfunction!(functions::aggregate_functions, module)?)?;
    module.add("DATAFUSION_VERSION", datafusion::DATAFUSION_VERSION)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
