//! SQL over Arrow IPC files, with DataFusion on a Ringscan engine.
//!
//! A service with its own `SessionContext` registers a [`RingscanTable`] in one line:
//!
//! ```
//! use ringscan::Engine;
//! use ringscan_sql::RingscanTable;
//! use ringscan_sql::datafusion::prelude::SessionContext;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
//! let engine = Engine::builder().build()?;
//! let context = SessionContext::new();
//! context.register_table("events", RingscanTable::open(engine.table(path)).await?)?;
//!
//! let busiest = context.sql("SELECT country, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC LIMIT 3").await?;
//! assert_eq!(busiest.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! A [`Session`] is a context that is set up for serving: it limits memory and concurrent queries, sees
//! columns that new files bring, and finds `userId` without quotes. With the feature `other-formats`, its tables may
//! also be Parquet, CSV or JSON lines.
#![forbid(unsafe_code)]

mod adapt;
mod batch_size;
mod builder;
mod catalog;
mod compute;
mod copy;
mod dictionaries;
mod early_states;
mod factory;
mod file_names;
mod formats;
mod guards;
mod hive;
mod identifiers;
mod meter;
mod nested_loops;
mod options;
mod planning;
mod query;
mod rules;
mod running;
mod scan_filter;
mod session;
mod source;
mod spills;
mod stand_in;
mod statement;
mod stream;
mod struct_fields;
mod system;
mod table;
mod tenant;
mod text;
mod threads;
mod views;

#[doc(hidden)]
pub use adapt::{compact, map_children};
pub use builder::SessionBuilder;
pub use factory::RingscanTableFactory;
#[doc(hidden)]
pub use formats::{Described, describe};
pub use formats::{FileFormat, ReadOptions};
pub use options::RingscanOptions;
#[doc(hidden)]
pub use query::{Prepared, Query};
pub use ringscan::internal::heap::MeteredAllocator;
pub use rules::with_planning_rules;
#[doc(hidden)]
pub use running::{Answer, Begun, Crew, Hold, Member, Stage, Stages, Terms, WorkerLost};
pub use running::{Overloaded, QueryHandle, QueryRecord, QueryState, QueryStream, Stopped};
pub use session::{QueryOptions, Session};
#[doc(hidden)]
pub use source::{ComputedParts, Distributed, PlainParts, ScanNode, ScanParts, for_travel};
#[doc(hidden)]
pub use statement::query_to_kill;
pub use table::RingscanTable;
pub use tenant::Tenant;
#[doc(hidden)]
pub use text::{from_client, parameter_names, parse_type, split_statements, with_numbered_marks};
#[doc(hidden)]
pub use threads::{STACK_BYTES, on_spare_thread, with_deep_stack};
#[doc(hidden)]
pub use views::{Planner, ViewExec};
pub use {arrow, datafusion, ringscan};

use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;

/// Gives a context of your own the functions that a [`Session`] has: `window_funnel`, `sequence_match`, `arg_max`, JSON access
/// and the others of `docs/functions.md`. They work on any table, and replace functions that have their names.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let context = ringscan_sql::datafusion::prelude::SessionContext::new();
/// ringscan_sql::register_functions(&context)?;
/// let sql = "SELECT window_funnel(10, at, step = 'a', step = 'b') FROM (VALUES (1, 'a'), (5, 'b')) events(at, step)";
/// assert_eq!(context.sql(sql).await?.count().await?, 1);
/// # Ok(())
/// # }
/// ```
pub fn register_functions(context: &SessionContext) -> Result<(), DataFusionError> {
    ringscan_functions::register(&mut *context.state_ref().write())
}

/// The engine's error inside DataFusion's, if a scan is what failed.
///
/// ```
/// use ringscan::{Engine, ErrorKind};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let opened = ringscan_sql::RingscanTable::open(Engine::builder().build()?.table("no/such/folder")).await;
/// assert_eq!(opened.as_ref().err().and_then(ringscan_sql::engine_error).map(|it| it.kind()), Some(ErrorKind::NotFound));
/// # Ok(())
/// # }
/// ```
pub fn engine_error(error: &DataFusionError) -> Option<&ringscan::Error> {
    find_cause(error)
}

/// The first cause of a type inside DataFusion's error.
#[doc(hidden)]
pub fn find_cause<T: std::error::Error + 'static>(error: &DataFusionError) -> Option<&T> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

/// What to tell a user, without DataFusion's layers of context.
#[doc(hidden)]
pub fn error_message(error: &DataFusionError) -> String {
    match (engine_error(error), error.find_root()) {
        (Some(error), _) => error.to_string(),
        (_, DataFusionError::SQL(cause, _)) => cause.to_string(),
        (_, error) => error.message().into_owned(),
    }
}

fn external(error: ringscan::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
