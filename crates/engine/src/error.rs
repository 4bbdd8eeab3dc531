//! The engine's one error type.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use arrow_schema::ArrowError;

/// The result of anything that the engine does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A path does not exist, or holds no Arrow files.
    NotFound,
    /// The operating system refused or failed.
    Io,
    /// A file is in another format, or uses a part of Arrow that cannot be read.
    Unsupported,
    /// A file is cut short, or its structure is broken.
    Damaged,
    /// A file passes a limit on metadata size, nesting depth or decompressed size.
    Limit,
    /// A file changed while a query was reading it. A new query sees the new contents.
    Changed,
    /// Files disagree on a column's type, or a value does not fit the type asked for.
    Schema,
    /// The rows are not in the order that was declared for their table.
    Unsorted,
    /// An option or a column name is wrong.
    InvalidArgument,
    /// One row or dictionary needs more than the whole budget, or the kernel has no memory to give.
    Memory,
    /// The scan's time ran out.
    Deadline,
    /// The engine could not start as it was told to.
    Setup,
    /// The engine was started before a `fork`, and its threads stayed in the parent.
    Forked,
    /// A fault in Ringscan. It fails only the query that met it.
    Internal,
    /// The scan was ended through a [`CancelHandle`](crate::CancelHandle).
    Cancelled,
}

/// Says what failed, in which file and column, and where it can, what to do.
///
/// If the operating system or an object store failed, [`source`](std::error::Error::source) is its [`io::Error`]. The
/// message includes that cause already.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    path: Option<PathBuf>,
    column: Option<String>,
    message: String,
    source: Option<Arc<AssertUnwindSafe<io::Error>>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind, path: None, column: None, message: message.to_string(), source: None }))
    }

    /// An error that has come from another process, or whose message must not be shown.
    #[doc(hidden)]
    pub fn restated(kind: ErrorKind, message: &str) -> Self {
        Self::new(kind, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format_args!("internal error, please report it: {message}"))
    }

    /// An invariant does not hold. A debug build stops here, and a release build fails the query.
    #[track_caller]
    pub(crate) fn broken(invariant: &str) -> Self {
        debug_assert!(false, "{invariant}");
        Self::internal(invariant)
    }

    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        let error = match cause.kind() {
            io::ErrorKind::NotFound => Self::new(ErrorKind::NotFound, "no such file or folder"),
            _ => Self::new(ErrorKind::Io, &cause),
        };
        error.in_file(path).with_source(cause)
    }

    pub(crate) fn with_source(mut self, cause: io::Error) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(AssertUnwindSafe(cause)));
        self
    }

    pub(crate) fn from_reader(error: &ringscan_ipc_reader::Error) -> Self {
        match error {
            ringscan_ipc_reader::Error::Unsupported(_) => Self::new(ErrorKind::Unsupported, error),
            ringscan_ipc_reader::Error::Damaged(_) => Self::new(ErrorKind::Damaged, format_args!("damaged: {error}")),
            ringscan_ipc_reader::Error::Unstarted => Self::new(ErrorKind::NotFound, error),
            ringscan_ipc_reader::Error::Limit(_) => Self::new(ErrorKind::Limit, error),
        }
    }

    /// `schema` is that of the columns which the kernel was given.
    pub(crate) fn from_kernels(error: ringscan_kernels::Error, schema: &arrow_schema::Schema) -> Self {
        match error {
            ringscan_kernels::Error::Unsupported { column, reason } => {
                let error = Self::invalid(format_args!("the filter cannot be used: {reason}"));
                match column.and_then(|column| schema.fields().get(column)) {
                    Some(field) => error.in_column(field.name()),
                    None => error,
                }
            }
            ringscan_kernels::Error::Packed(cause) => Self::from_unpacking(&cause),
            ringscan_kernels::Error::Caller(cause) => cause.downcast().map_or_else(Self::internal, |own| *own),
            other => Self::new(ErrorKind::Schema, other),
        }
    }

    pub(crate) fn from_unpacking(cause: &ringscan_packing::Error) -> Self {
        Self::new(ErrorKind::Damaged, format_args!("its packed copy does not fit the file ({cause}); delete the copy"))
    }

    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        Arc::make_mut(&mut self.0).path.get_or_insert_with(|| path.into());
        self
    }

    pub(crate) fn in_column(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).column.get_or_insert_with(|| name.into());
        self
    }

    /// Whether a growing stream has not got as far as its schema.
    pub(crate) fn is_unstarted(&self) -> bool {
        self.kind() == ErrorKind::NotFound && self.message() == ringscan_ipc_reader::Error::Unstarted.to_string()
    }

    /// Without the file and the column.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The file or folder at fault, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The column at fault, if there is one.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path() {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(column) = self.column() {
            write!(f, "column {column:?}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0.source.as_ref()?.0)
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
