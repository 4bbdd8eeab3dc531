//! "Give me these chunks": the only place that finds a chunk in the cache, joins somebody's read of it, or starts one.
//!
//! Scans, warming and prefetch all come here. [`ChunkStore::ready`] serves a span that is cached, on the caller's
//! thread. [`SpanLoad`] serves any span, on the decode workers.
//!
//! # Why loads cannot wait for each other in a circle
//!
//! A load of chunks takes its steps in one order: the local copy of an object, dictionaries, admission, claims in the
//! cache, its own reads, publishing, and only then the wait for chunks that others have claimed. So whoever has claimed
//! a chunk has its permit, and waits only for the disk.
//!
//! Dictionaries and metadata go the other way: they are claimed first, and admitted afterwards. That is safe because
//! nobody waits for one of them while holding a permit.

mod chunk_store;
mod dictionaries;
mod fetch;
mod load;
mod requester;
mod scattered;
mod views;

pub(crate) use self::chunk_store::{BeforeDecode, ChunkStore, StoreSettings};
pub(crate) use self::load::{Attempt, SpanLoad, TooLarge};
pub(crate) use self::requester::{Caching, Requester};
