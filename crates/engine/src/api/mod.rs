//! What callers start from: the engine, its builder, its figures, the column API, indexing and packing.

mod batch_handle;
mod builder;
mod columnar;
mod engine;
mod index;
mod index_builder;
mod pack;
mod settings;
mod stats;
mod stored_fields;

pub use self::batch_handle::BatchHandle;
pub use self::builder::EngineBuilder;
pub use self::columnar::{Materialized, Prefetch};
pub use self::engine::Engine;
pub use self::index::IndexReport;
pub use self::pack::{AutoPack, PackOptions, PackReport};
pub use self::settings::{Hooks, IoBackend};
pub use self::stats::Stats;
