//! Ringscan's SQL functions, in the form in which DataFusion's Python package takes them.

use datafusion_ffi::udaf::FFI_AggregateUDF;
use datafusion_ffi::udf::FFI_ScalarUDF;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

#[pyfunction]
pub(crate) fn scalar_functions(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyCapsule>>> {
    let capsule = |function| PyCapsule::new_with_value(py, FFI_ScalarUDF::from(function), c"datafusion_scalar_udf");
    ringscan_functions::scalar_functions().into_iter().map(capsule).collect()
}

#[pyfunction]
pub(crate) fn aggregate_functions(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyCapsule>>> {
    let capsule =
        |function| PyCapsule::new_with_value(py, FFI_AggregateUDF::from(function), c"datafusion_aggregate_udf");
    ringscan_functions::aggregate_functions().into_iter().map(capsule).collect()
}
