//! Why a file cannot be read. The caller adds the file's name.

use arrow_schema::ArrowError;

/// The result of reading.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The file is in another format, or uses a part of Arrow that cannot be read.
    #[error("{0}")]
    Unsupported(String),
    /// The file is cut short, or its structure is broken.
    #[error("{0}")]
    Damaged(String),
    /// The file passes one of the [`limits`](crate::limits).
    #[error("{0}")]
    Limit(String),
    /// A stream that is being appended to has no whole schema yet.
    #[error("the stream has no schema yet")]
    Unstarted,
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::InvalidArgumentError(cause) => Self::Damaged(cause),
            other => Self::Damaged(other.to_string()),
        }
    }
}

macro_rules! damaged {
    ($($text:tt)*) => { $crate::Error::Damaged(format!($($text)*)) };
}

/// Returns [`Error::Damaged`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($text:tt)*) => {
        if !$condition {
            return Err($crate::error::damaged!($($text)*).into());
        }
    };
}

pub(crate) use {damaged, ensure};
