//! What version 0.1.0 promised. Adding to it passes these tests, and removing or changing any of it fails them.
//!
//! Do not edit a test here to make it pass: programs and files like these exist. The flags are pinned in
//! `src/arguments/released.rs`, and the Python package in `tests/interop/test_release.py`.

mod formats;
mod routes;
mod rust_api;
mod traits;
