//! Rows that a caller has in memory, taken through the Arrow stream protocol.
#![allow(unsafe_code)]

use std::io::Cursor;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::root_as_footer;
use arrow::ipc::writer::StreamWriter;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::invalid;

/// It has no threads, so it serves the child of a fork too.
#[pyclass(frozen)]
pub(crate) struct Frame {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
}

impl Frame {
    /// The reader's own code may need the GIL on other threads, so that is let go of.
    fn read(py: Python<'_>, reader: Result<impl RecordBatchReader + Send, ArrowError>) -> PyResult<Self> {
        let failed = |error| invalid(py, format!("the rows cannot be read: {error}"));
        let (mut reader, mut batches) = (reader.map_err(failed)?, Vec::new());
        while let Some(batch) = py.detach(|| reader.next()) {
            batches.push(batch.map_err(failed)?);
            py.check_signals()?;
        }
        Ok(Self { schema: reader.schema(), batches })
    }
}

#[pymethods]
impl Frame {
    #[new]
    fn new(py: Python<'_>, stream: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = stream.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds an Arrow C stream. This moves it out, and leaves a released one behind.
        Self::read(py, unsafe { ArrowArrayStreamReader::from_raw(pointer.cast().as_ptr()) })
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        Self::read(py, StreamReader::try_new(Cursor::new(bytes), None))
    }

    fn to_bytes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let write = || {
            let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
            self.batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.into_inner()
        };
        py.detach(write).map_err(|error| invalid(py, error.to_string()))
    }
}

/// The keys and values in the schema of an Arrow file, in order and with their repeats. pyarrow pickles an expression so.
#[pyfunction]
pub(crate) fn schema_metadata(file: &[u8]) -> Option<Vec<(String, String)>> {
    let (rest, length) = file.strip_suffix(b"ARROW1")?.split_last_chunk()?;
    let footer = rest.get(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?..)?;
    let pairs = root_as_footer(footer).ok()?.schema()?.custom_metadata()?;
    pairs.iter().map(|pair| Some((pair.key()?.to_owned(), pair.value().unwrap_or_default().to_owned()))).collect()
}
