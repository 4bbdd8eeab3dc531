//! Why a kernel was refused, or failed.

use arrow_schema::{ArrowError, DataType};

/// What went wrong.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernels do not do this with a column's type. It is given before any row is seen.
    #[error("{reason}")]
    Unsupported {
        /// The column, if one is to blame.
        column: Option<usize>,
        /// What is not done.
        reason: String,
    },
    /// A sum is too large.
    #[error("the sum does not fit its type, {data_type}")]
    Overflow {
        /// Its place among the aggregates.
        aggregate: usize,
        /// The type that it was to have.
        data_type: DataType,
    },
    /// Packed bytes do not give what they claim to.
    #[error(transparent)]
    Packed(#[from] ringscan_packing::Error),
    /// One of arrow's kernels failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The caller's own columns or function failed.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

/// The result of a kernel.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn unsupported(column: impl Into<Option<usize>>, reason: impl ToString) -> Self {
        Self::Unsupported { column: column.into(), reason: reason.to_string() }
    }

    /// For an array that is not of the type which the kernel was made for.
    pub(crate) fn unexpected(data_type: &DataType) -> Self {
        ArrowError::InvalidArgumentError(format!("a kernel was given {data_type}, and was made for another type"))
            .into()
    }
}
