//! A result, which gives a new Arrow C stream of all its rows each time that it is asked.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use ringscan::{ScanOptions, Snapshot};
use ringscan_sql::{Prepared, on_spare_thread};
use ringscan_writer::text::{self, Screen};
use tokio::runtime::Handle;

use crate::errors::{exception, external, from_sql, invalid};
use crate::values;
use crate::waiting::{FORKED, Local, guarded, interruptibly, runtime, wait};

type Batches = BoxStream<'static, Result<RecordBatch>>;

enum Recipe {
    Scan(Snapshot, ScanOptions),
    Query(Arc<Prepared>),
    Batches(Vec<RecordBatch>),
}

#[pyclass(frozen)]
pub(crate) struct Rows {
    schema: SchemaRef,
    recipe: Local<Recipe>,
}

impl Rows {
    pub(crate) fn of_scan(schema: SchemaRef, snapshot: Snapshot, options: ScanOptions) -> Self {
        Self { schema, recipe: Local::new(Recipe::Scan(snapshot, options)) }
    }

    pub(crate) fn of_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, recipe: Local::new(Recipe::Batches(batches)) }
    }

    pub(crate) fn of_query(schema: SchemaRef, prepared: Arc<Prepared>) -> Self {
        Self { schema, recipe: Local::new(Recipe::Query(prepared)) }
    }

    /// Waits for the first batch. For an aggregate or a sort that is nearly all the work, and here an error
    /// or Ctrl-C keeps its type. Through the C stream it would be the consumer's error, with our message.
    fn start(&self, py: Python<'_>) -> PyResult<Batches> {
        let recipe = self.recipe.get(py)?;
        wait(py, async {
            let mut batches: Batches = match recipe {
                Recipe::Scan(snapshot, options) => {
                    snapshot.scan(options).map_err(external)?.into_stream().map_err(external).boxed()
                }
                Recipe::Query(prepared) => run(Arc::clone(prepared)).await?,
                Recipe::Batches(batches) => stream::iter(batches.clone()).map(Ok).boxed(),
            };
            Ok(stream::iter(batches.try_next().await?.map(Ok)).chain(batches).fuse().boxed())
        })
    }

    /// At most so many of the first rows, and whether there are more. The rest are not read.
    fn head(&self, py: Python<'_>, rows: usize) -> PyResult<(Vec<RecordBatch>, bool)> {
        let (mut batches, mut head, mut room) = (self.start(py)?, Vec::new(), rows);
        while let Some(batch) = wait(py, batches.try_next())? {
            head.push(batch.slice(0, room.min(batch.num_rows())));
            let Some(left) = room.checked_sub(batch.num_rows()) else { return Ok((head, true)) };
            room = left;
        }
        Ok((head, false))
    }
}

#[pymethods]
impl Rows {
    fn columns(&self) -> Vec<(String, String)> {
        self.schema.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect()
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.schema).map_err(|error| from_sql(py, &error.into()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = self.start(py)?;
        let reader = Reader { schema: Arc::clone(&self.schema), batches: Local::new((runtime(py)?, batches)) };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    /// All the rows, read now.
    fn collect(&self, py: Python<'_>) -> PyResult<Self> {
        Ok(Self::of_batches(Arc::clone(&self.schema), self.head(py, usize::MAX)?.0))
    }

    fn batches(&self, py: Python<'_>) -> PyResult<EachBatch> {
        Ok(EachBatch(Arc::clone(&self.schema), Mutex::new(Local::new(self.start(py)?))))
    }

    fn tuples<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let (mut batches, mut rows) = (self.start(py)?, Vec::new());
        while let Some(batch) = wait(py, batches.try_next())? {
            rows.extend(values::tuples(py, &batch)?);
        }
        Ok(rows)
    }

    /// The first rows as a table for a terminal, and whether there are more.
    fn text(&self, py: Python<'_>, rows: usize, width: Option<usize>) -> PyResult<(String, bool)> {
        let ((batches, has_more), mut out) = (self.head(py, rows)?, Vec::new());
        let screen = Screen { width, end_rows: rows, advice: "show(width=0) prints them all" };
        let written = match text::is_plan(&self.schema) {
            true => text::write_plans(&mut out, batches.into_iter().map(Ok), width),
            false => text::write_table(&mut out, &self.schema, batches.into_iter().map(Ok), Some(screen)),
        };
        written.map_err(|error| exception(py, "Query", format!("{error:#}")))?;
        Ok((String::from_utf8_lossy(&out).trim_end().into(), has_more))
    }

    /// The header and the first rows as text, and whether there are more. `None` for a plan, which is no table.
    fn cells(&self, py: Python<'_>, rows: usize) -> PyResult<Option<(Vec<Vec<String>>, bool)>> {
        if text::is_plan(&self.schema) {
            return Ok(None);
        }
        let ((batches, has_more), mut cells) = (self.head(py, rows)?, vec![text::header(&self.schema)]);
        for batch in &batches {
            cells.extend(text::rows(batch).map_err(|error| exception(py, "Query", format!("{error:#}")))?);
        }
        Ok(Some((cells, has_more)))
    }
}

/// An iterator over a result, which gives each batch as a result of its own.
#[pyclass(frozen)]
pub(crate) struct EachBatch(SchemaRef, Mutex<Local<Batches>>);

#[pymethods]
impl EachBatch {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Rows>> {
        let mut batches = self.1.try_lock().map_err(|_| invalid(py, "two threads are reading one stream"))?;
        let batches = batches.get_mut().ok_or_else(|| exception(py, "Forked", FORKED.into()))?;
        Ok(wait(py, batches.try_next())?.map(|batch| Rows::of_batches(Arc::clone(&self.0), vec![batch])))
    }
}

/// A long statement would overflow the stack of a caller's thread.
async fn run(prepared: Arc<Prepared>) -> Result<Batches> {
    let batches = on_spare_thread(async move { prepared.query().await?.run().await }).await?;
    let next = |mut batches: SendableRecordBatchStream| {
        on_spare_thread(async move { Ok(batches.try_next().await?.map(|batch| (batch, batches))) })
    };
    Ok(stream::try_unfold(batches, next).boxed())
}

struct Reader {
    schema: SchemaRef,
    batches: Local<(Handle, Batches)>,
}

/// The message crosses as a C string.
fn failure(message: &str) -> ArrowError {
    ArrowError::ExternalError(message.replace('\0', "\\0").into())
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some((runtime, batches)) = self.batches.get_mut() else { return Some(Err(failure(FORKED))) };
        let next = guarded(batches.try_next());
        // A consumer's own threads must not ask for the GIL: the thread that waits for them may hold it.
        // SAFETY: this may be called from any thread, with or without the GIL.
        let next = if unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
            Some(runtime.block_on(next))
        } else {
            Python::try_attach(|py| interruptibly(py, next).map_err(raise_later).ok()).flatten()
        };
        match next {
            Some(next) => next.map_err(|error| failure(&ringscan_sql::error_message(&error))).transpose(),
            None => Some(Err(failure("interrupted"))),
        }
    }
}

/// The C stream cannot carry an exception, so that of a signal's handler is raised when the consumer returns to Python.
fn raise_later(error: PyErr) {
    extern "C" fn raise(error: *mut c_void) -> c_int {
        // SAFETY: this is the box from below, and Python calls this once.
        let error = unsafe { Box::from_raw(error.cast::<PyErr>()) };
        Python::try_attach(|py| error.restore(py)).map_or(0, |()| -1)
    }
    // SAFETY: this may be called at any time. If Python's queue is full, the box is only leaked.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(error)).cast()) };
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}
