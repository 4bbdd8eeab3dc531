//! The ways in which a scan with a filter reads less.
//!
//! `Pruning` rules spans out by their zones, before any read. `FilterFirst` reads the filter's columns, and the others only
//! if some row passes. Both only leave out rows that the consumer would drop, whatever its filter is. An `ExactFilter` is
//! one that the engine knows the meaning of, so it can also use Bloom filters, and tell where all rows pass. For those,
//! `totals` may have all that an aggregate needs.

mod exact;
mod filter_first;
mod indexes;
mod pruning;
mod scan_filter;
mod skipping;
mod totals;
mod zone_table;

pub(crate) use self::exact::ExactFilter;
pub(crate) use self::indexes::Indexes;
pub(crate) use self::pruning::Verdicts;
pub use self::scan_filter::{ColumnZones, ScanFilter, ZoneTable};
pub(crate) use self::skipping::Skipping;
pub(crate) use self::totals::totals_of;
