//! Rust's errors as the exceptions of `ringscan._errors`.

use datafusion::error::DataFusionError;
use pyo3::prelude::*;

/// `kind` picks the class.
pub(crate) fn exception(py: Python<'_>, kind: &str, message: String) -> PyErr {
    let made = py.import("ringscan._errors").and_then(|errors| errors.call_method1("make", (kind, message)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub(crate) fn invalid(py: Python<'_>, message: impl Into<String>) -> PyErr {
    exception(py, "InvalidArgument", message.into())
}

pub(crate) fn from_engine(py: Python<'_>, error: &ringscan::Error) -> PyErr {
    exception(py, &format!("{:?}", error.kind()), error.to_string())
}

pub(crate) fn from_sql(py: Python<'_>, error: &DataFusionError) -> PyErr {
    match ringscan_sql::engine_error(error) {
        Some(error) => from_engine(py, error),
        None => exception(py, "Query", ringscan_sql::error_message(error)),
    }
}

pub(crate) fn external(error: ringscan::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// Parses a size that the caller gave.
pub(crate) fn size(py: Python<'_>, text: &str) -> PyResult<usize> {
    ringscan::internal::parse_size(text).map_err(|cause| invalid(py, format!("{text:?}: {cause}")))
}
