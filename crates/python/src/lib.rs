//! The native half of the Python package. `python/ringscan/__init__.py` is what users see.

mod errors;
mod functions;
mod provider;
mod rows;
mod waiting;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::physical_plan::common::collect;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use pyo3::prelude::*;
use ringscan::{Column, IoBackend, MemoryGrowth, PageSize, ScanOptions, SortKey, Source};
use ringscan_sql::{Session, on_spare_thread, with_deep_stack};
use ringscan_stage::Stage;
use serde_json::json;

use self::errors::{from_engine, invalid};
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

    /// `sorted_by` has each key's name, and whether it descends.
    fn table(
        &self,
        py: Python<'_>,
        paths: Paths,
        sorted_by: Vec<(String, bool)>,
        index_dir: Option<PathBuf>,
    ) -> PyResult<Table> {
        let table = self.0.get(py)?.0.table(match paths {
            Paths::One(path) => path.into(),
            Paths::Many(paths) => Source::files(paths),
        });
        let key = |(name, descends)| if descends { SortKey::descending(name) } else { SortKey::ascending(name) };
        let table = table.with_sort_order(sorted_by.into_iter().map(key));
        Ok(Table(Local::new(index_dir.into_iter().fold(table, ringscan::Table::with_index_dir))))
    }

    fn register(&self, py: Python<'_>, name: String, table: &Table) -> PyResult<()> {
        let (session, table) = (&self.0.get(py)?.1, table.0.get(py)?.clone());
        // This drops any view that had the name.
        with_deep_stack(|| session.register(name, table));
        Ok(())
    }

    fn is_registered(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        Ok(self.0.get(py)?.1.is_registered(name))
    }

    /// The result, and whether the statement changed a setting.
    fn sql(&self, py: Python<'_>, query: String) -> PyResult<(Rows, bool)> {
        let session = self.0.get(py)?.1.clone();
        let planning = async move {
            let Ok([statement]) = <[_; 1]>::try_from(Session::parse(&query)?) else { return Ok(None) };
            let is_setting = match &statement {
                Statement::Statement(sql) => matches!(**sql, ast::Statement::Set(_)),
                other => matches!(other, Statement::Reset(_)),
            };
            let prepared = session.prepare(statement).await?;
            let query = prepared.query().await?;
            let schema = query.schema();
            // What writes happens now and once, whoever reads its count.
            let rows = match prepared.writes() {
                true => Rows::of_batches(schema, collect(query.run().await?).await?),
                false => Rows::of_query(schema, Arc::new(prepared)),
            };
            Ok(Some((rows, is_setting)))
        };
        wait(py, on_spare_thread(planning))?.ok_or_else(|| invalid(py, "the query must be exactly one statement"))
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
    let column = |pick| match pick {
        Pick::Position(at) => Column::from(at),
        Pick::Name(name) => name.into(),
    };
    let options = end.map_or(ScanOptions::new().with_rows(start..), |end| ScanOptions::new().with_rows(start..end));
    let options =
        columns.into_iter().fold(options, |options, picks| options.with_columns(picks.into_iter().map(column)));
    let snapshot = table.snapshot(py)?;
    let schema = snapshot.scan(&options).map_err(|error| from_engine(py, &error))?.schema();
    Ok(Rows::of_scan(schema, snapshot, options))
}

#[pymodule]
fn _ringscan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Engine>()?;
    module.add_class::<Table>()?;
    module.add_class::<Rows>()?;
    module.add_function(wrap_pyfunction!(scan, module)?)?;
    module.add_function(wrap_pyfunction!(functions::scalar_functions, module)?)?;
    module.add_function(wrap_pyfunction!(functions::aggregate_functions, module)?)?;
    module.add("DATAFUSION_VERSION", datafusion::DATAFUSION_VERSION)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
