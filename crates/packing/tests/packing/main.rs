//! Packing against the arrays that it was given.
#![allow(clippy::unwrap_used)]

mod damage;
mod encodings;
mod fuzzed;
#[path = "../../../ipc-reader/tests/reader/random.rs"]
#[expect(dead_code, reason = "other crates' tests use the rest")]
mod random;
mod round_trips;
mod values;
