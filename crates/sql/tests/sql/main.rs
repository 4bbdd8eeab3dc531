//! SQL on the engine. This is one binary, since each takes long to link.
#![allow(clippy::unwrap_used)]

mod differential;
mod planning;
mod queries;
mod skipping;
mod support;
mod telemetry;
mod tpch;
