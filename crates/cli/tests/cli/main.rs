//! The binary, and the crates that it is made of, as a user meets them. This is one binary, since each takes long to link.
#![allow(clippy::unwrap_used)]

mod cluster;
mod commands;
mod release;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
