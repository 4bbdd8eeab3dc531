//! The engine, through its public API, on real files and on both I/O backends.
#![cfg(not(feature = "loom"))]
#![allow(clippy::unwrap_used)]

mod caching;
mod columnar;
mod copies;
mod faults;
mod filters;
mod formats;
mod indexes;
mod layers;
mod operating;
mod packed_cache;
mod packing_tables;
mod pressure;
#[path = "../../../ipc-reader/tests/reader/random.rs"]
mod random;
mod scanning;
mod support;
mod tables;
