//! A result, which gives a new Arrow C stream of all its rows each time that it is asked.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Arc;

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
use pyo3::types::PyCapsule;
use ringscan::{ScanOptions, Snapshot};
use ringscan_sql::{Prepared, on_spare_thread};
use tokio::runtime::Handle;

use crate::errors::{external, from_sql};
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

    /// Waits for the first batch. For an aggregate or a sort that is nearly all the work, and here an error
    /// or Ctrl-C keeps its type. Through the C stream it would be the consumer's error, with our message.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let recipe = self.recipe.get(py)?;
        let batches = wait(py, async {
            let mut batches: Batches = match recipe {
                Recipe::Scan(snapshot, options) => {
                    snapshot.scan(options).map_err(external)?.into_stream().map_err(external).boxed()
                }
                Recipe::Query(prepared) => run(Arc::clone(prepared)).await?,
                Recipe::Batches(batches) => stream::iter(batches.clone()).map(Ok).boxed(),
            };
            Ok(stream::iter(batches.try_next().await?.map(Ok)).chain(batches).fuse().boxed())
        })?;
        let reader = Reader { schema: Arc::clone(&self.schema), batches: Local::new((runtime(py)?, batches)) };
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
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
