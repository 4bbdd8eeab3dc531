//! The kernels, against a model that takes one row at a time.
#![allow(clippy::unwrap_used)]

mod aggregates;
mod filters;
mod model;
