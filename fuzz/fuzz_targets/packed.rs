//! Opens any bytes as a packed copy's directory, or as a unit of some type, and unpacks them. The checksums are passed
//! over, as if they had been made to match. An error is fine, and a panic or an invalid array is not.
#![no_main]

#[path = "../../crates/packing/tests/packing/fuzzed.rs"]
mod fuzzed;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(directory) = bytes.strip_prefix(&[u8::MAX]) {
        ringscan::internal::is_packed_directory(directory);
    } else {
        fuzzed::unpack(bytes);
    }
});
