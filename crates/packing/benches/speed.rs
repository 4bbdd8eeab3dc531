//! How fast, and how small, typical columns pack and unpack on one core. Speeds are in Arrow bytes.
//!
//! `cargo bench -p ringscan-packing [-- NAME]`
//!
//! Each column is 64 chunks of 131,072 rows, which is more than the processor's caches hold. Rows are unpacked in
//! batches of 8,192, as a query takes them.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, StringArray, StringViewArray};
use rand::prelude::*;
use ringscan_packing::pack;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CHUNKS: usize = 64;
const ROWS: usize = 128 << 10;
const BATCH_ROWS: usize = 8 << 10;
const ROUNDS: usize = 5;

type Generator = fn(&mut SmallRng) -> ArrayRef;

const COLUMNS: [(&str, Generator); 14] = [
    ("Int64, 20 bits", |rng| int64(|_| rng.random_range(0..1 << 20))),
    ("Int64, times", |rng| int64(|row| 1_767_225_600_000 + row as i64 * 20 + rng.random_range(0..20))),
    ("Int64, long tail", |rng| int64(|_| long_tail(rng))),
    ("Int64, long tail, nulls", |rng| {
        Arc::new(Int64Array::from_iter((0..ROWS).map(|_| rng.random_bool(0.9).then(|| long_tail(rng)))))
    }),
    ("Int64, 8,000 ids", |rng| int64(|_| rng.random_range(0..8000_i64).wrapping_mul(0x2545_f491_4f6c_dd1d))),
    ("Int64, random", |rng| int64(|_| rng.random())),
    ("Int32, 11 bits", |rng| Arc::new(Int32Array::from_iter_values((0..ROWS).map(|_| rng.random_range(0..2000))))),
    ("Int32, 8 steps", |rng| Arc::new(Int32Array::from_iter_values((0..ROWS).map(|_| 235 << rng.random_range(0..8))))),
    ("Decimal128", |rng| {
        Arc::new(Decimal128Array::from_iter_values((0..ROWS).map(|_| rng.random_range(0..9_999_999))))
    }),
    ("Float64, 2 digits", |rng| {
        Arc::new(Float64Array::from_iter_values((0..ROWS).map(|_| long_tail(rng) as f64 / 100.0)))
    }),
    ("Utf8, 9 words", |rng| Arc::new(StringArray::from_iter_values((0..ROWS).map(|_| word(rng))))),
    ("Utf8, URLs", |rng| Arc::new(StringArray::from_iter_values((0..ROWS).map(|_| url(rng))))),
    ("Utf8View, 9 words", |rng| Arc::new(StringViewArray::from_iter_values((0..ROWS).map(|_| word(rng))))),
    ("Utf8View, URLs", |rng| Arc::new(StringViewArray::from_iter_values((0..ROWS).map(|_| url(rng))))),
];

fn int64(value_at: impl FnMut(usize) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..ROWS).map(value_at)))
}

/// About log-normal, with a median of 1,000.
fn long_tail(rng: &mut SmallRng) -> i64 {
    let normal: f64 = (0..6).map(|_| rng.random_range(-1.0..1.0)).sum();
    (1000.0 * normal.exp()) as i64
}

fn word(rng: &mut SmallRng) -> &'static str {
    ["android", "iphone", "smart-tv", "chrome", "roku", "ipad", "safari", "playstation", "firefox"]
        [rng.random_range(0..9)]
}

fn url(rng: &mut SmallRng) -> String {
    let page = rng.random_range(0..10_000_u64);
    format!("https://tv.example/series/{:x}/ep{}", page * 0x9e37_79b9, page % 24)
}

fn median_seconds(mut work: impl FnMut()) -> f64 {
    let mut seconds: [f64; ROUNDS] = std::array::from_fn(|_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    seconds[ROUNDS / 2]
}

fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("{:<26}{:<12}{:>6}{:>12}{:>14}", "column", "encoding", "size", "pack GB/s", "unpack GB/s");
    for (name, generate) in COLUMNS.into_iter().filter(|(name, _)| name.contains(&wanted)) {
        let mut rng = SmallRng::seed_from_u64(1);
        let chunks: Vec<_> = (0..CHUNKS).map(|_| [generate(&mut rng)]).collect();
        let packed: Vec<_> = chunks.iter().filter_map(|chunk| pack(chunk, usize::MAX)).collect();
        let plain_bytes = packed.iter().map(|packed| packed.plain_bytes()).sum::<usize>() as f64;
        let packed_bytes = packed.iter().map(|packed| packed.bytes().len()).sum::<usize>() as f64;
        let pack_seconds = median_seconds(|| {
            for (chunk, packed) in chunks.iter().zip(&packed) {
                black_box(pack(chunk, packed.plain_bytes() / 5 * 4));
            }
        });
        let unpack_seconds = median_seconds(|| {
            for packed in &packed {
                for start in (0..ROWS).step_by(BATCH_ROWS) {
                    black_box(packed.unpack(start..start + BATCH_ROWS, &[]).ok());
                }
            }
        });
        println!(
            "{name:<26}{:<12}{:>5.0}%{:>12.1}{:>14.1}",
            packed[0].encoding().name(),
            100.0 * packed_bytes / plain_bytes,
            plain_bytes / pack_seconds / 1e9,
            plain_bytes / unpack_seconds / 1e9,
        );
    }
}
