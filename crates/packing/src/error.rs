//! Why packed bytes were refused.

/// The bytes are not what [`pack`](crate::pack) writes for their type.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The result of opening or unpacking.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(message: &str) -> Self {
        Self(message.into())
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self(error.to_string())
    }
}

pub(crate) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}
