//! A table, which DataFusion's Python package takes as a table provider.
#![allow(unsafe_code)]

use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::table_provider::FFI_TableProvider;
use futures::TryFutureExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use ringscan::{PackOptions, Snapshot};
use ringscan_sql::{RingscanTable, describe};

use crate::errors::{external, size};
use crate::waiting::{Local, runtime, wait};

#[pyclass(frozen)]
pub(crate) struct Table(pub(crate) Local<ringscan::Table>);

impl Table {
    pub(crate) fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        wait(py, self.0.get(py)?.snapshot().map_err(external))
    }
}

#[pymethods]
impl Table {
    /// Fails unless the table can be read.
    fn is_arrow(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(wait(py, describe(self.0.get(py)?))?.snapshot.is_some())
    }

    fn build_index(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(wait(py, self.snapshot(py)?.build_index().map_err(external))?.indexed_files)
    }

    fn pack(&self, py: Python<'_>, columns: Option<Vec<String>>, disk_limit: Option<&str>) -> PyResult<usize> {
        let disk_bytes_max = disk_limit.map(|text| size(py, text)).transpose()?.map(|bytes| bytes as u64);
        let options = columns.into_iter().fold(PackOptions::new(), PackOptions::with_columns);
        let options = disk_bytes_max.into_iter().fold(options, PackOptions::with_disk_bytes_max);
        Ok(wait(py, self.0.get(py)?.pack(&options).map_err(external))?.packed_files)
    }

    /// The caller has checked that `codec` comes from the same major version of DataFusion.
    fn provider<'py>(&self, py: Python<'py>, codec: &Bound<'py, PyCapsule>) -> PyResult<Bound<'py, PyCapsule>> {
        let pointer = codec.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
        // SAFETY: a capsule of this name holds this type, whose layout is fixed within a major version.
        let codec = unsafe { pointer.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone();
        let table = wait(py, RingscanTable::open(self.0.get(py)?.clone()))?;
        let provider = FFI_TableProvider::new_with_ffi_codec(table, true, Some(runtime(py)?), codec);
        PyCapsule::new_with_value(py, provider, c"datafusion_table_provider")
    }
}
