//! SQL on the engine. This is one binary, since each takes long to link.
#![allow(clippy::unwrap_used)]

mod computing;
mod dictionaries;
mod differential;
mod planning;
mod queries;
mod random;
mod sharing;
mod skipping;
mod spills;
mod support;
mod telemetry;
mod tpch;
