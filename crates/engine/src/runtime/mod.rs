//! The engine's own threads, and the little that it takes to run futures on them.
//!
//! A load is an `async fn` that waits for memory, reads and other loads. It runs on the decode workers
//! and nowhere else, so it needs no runtime from the caller and never waits for one of the caller's
//! threads. Dropping its task cancels it.

mod account;
mod notices;
pub(crate) mod oneshot;
mod pending;
mod priority;
pub(crate) mod telemetry;
mod timer;
mod turns;
mod usage;
mod workers;

pub(crate) use self::account::{Account, Accounts};
pub(crate) use self::notices::Notices;
pub use self::pending::Pending;
pub(crate) use self::priority::Priority;
pub(crate) use self::timer::{Alarm, Timer};
pub(crate) use self::usage::Counter;
pub use self::usage::Usage;
pub(crate) use self::workers::{ReadReply, Task, Workers, guarded};
