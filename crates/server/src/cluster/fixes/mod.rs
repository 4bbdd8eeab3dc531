//! Corrections of what `datafusion-distributed`, `datafusion-proto` and `arrow-flight` do to a plan or its rows on their way.

pub(super) mod large_lists;
pub(super) mod limits;
pub(super) mod orders;
pub(super) mod pinned;
pub(super) mod unsupported;
