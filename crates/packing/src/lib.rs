//! Arrow arrays to light encodings, and any range of their rows back.
//!
//! This crate is internal to Ringscan and changes without notice. Use the `ringscan` crate.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow_array::{ArrayRef, Int64Array};
//!
//! let array: ArrayRef = Arc::new(Int64Array::from_iter_values(1_000_000..1_010_000));
//! let packed = ringscan_packing::pack(std::slice::from_ref(&array), usize::MAX).unwrap();
//! assert!(packed.bytes().len() < 80_000 / 5);
//! assert_eq!(&packed.unpack(2000..2100, &[]).unwrap(), &array.slice(2000, 100));
//! ```
//!
//! Nothing here does I/O. The packed bytes have no pointers, so the same bytes serve in the cache and on disk.
//! docs/formats.md gives their layout.
//!
//! What always holds:
//! - Every row that is not null comes back bit for bit, in the type that it had. What lay under a null is not kept.
//! - The same rows always give the same bytes, however they were cut into arrays.
//! - Bytes are untrusted. Opening and unpacking any bytes gives an error or a valid array of a bounded size.
//! - A dictionary's values are not packed. Only its keys are, and whoever unpacks them supplies the values.
//!
//! | Module | Packs |
//! | --- | --- |
//! | `column` | An array of any type, as its validity and one of the encodings below |
//! | `numbers` | Integers, as a constant, as `blocks`, or as a dictionary |
//! | `blocks` | Integers, 1,024 at a time, as a reference and bit-packed differences, with outliers patched |
//! | `floats` | Floats that are short decimals, as scaled integers with exceptions |
//! | `strings` | Strings and bytes, as a dictionary or as they are |
//! | `bits` | Booleans and validity |
//!
//! The loops are plain Rust that the compiler vectorises. `multiversion` compiles the hot ones for AVX2 and for the
//! target's baseline (SSE2 or NEON), and picks between them at run time.

mod bits;
mod blocks;
mod column;
mod distinct;
mod error;
mod floats;
mod int;
mod numbers;
mod packed_array;
mod rows;
mod strings;
mod wire;

pub use error::{Error, Result};
pub use packed_array::{Encoding, PLAIN_BYTES_MAX, PackedArray, can_pack, dictionaries_of, pack};
pub use rows::Rows;

#[cfg(target_endian = "big")]
compile_error!("packed bytes are little-endian, and are read in place");
