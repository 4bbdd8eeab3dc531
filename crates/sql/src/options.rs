//! Ringscan's settings in DataFusion's session config.

use std::time::Duration;

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;
use ringscan::ScanOptions;

extensions_options! {
    /// Settings for the scans of a session, under the prefix `ringscan`.
    ///
    /// Add them with `SessionConfig::with_option_extension`. After that, `SET ringscan.group = 'acme'` works too.
    ///
    /// ```
    /// let mut options = ringscan_sql::RingscanOptions::default();
    /// options.caching = false;
    /// let config = ringscan_sql::datafusion::prelude::SessionConfig::new().with_option_extension(options);
    /// ```
    pub struct RingscanOptions {
        /// The group, such as a tenant, that scans belong to. A group gets one share of each device.
        pub group: String, default = String::new()
        /// The size of that share, relative to other groups.
        pub group_weight: u32, default = 1
        /// Whether what is read stays in the cache. Turn it off for a backfill.
        pub caching: bool, default = true
        /// Whether scans use packed chunks and packed copies.
        pub packing: bool, default = true
        /// How long a scan may take, in milliseconds. Zero is no limit.
        pub timeout_ms: u64, default = 0
        /// Whether scans learn zone maps, load indexes, and skip rows by them.
        pub zone_maps: bool, default = true
        /// Whether scans read a selective filter's columns before the others.
        pub filter_first: bool, default = true
        /// Whether scans apply simple filters, and work out simple aggregates, themselves.
        pub compute_in_scan: bool, default = true
    }
}

impl ConfigExtension for RingscanOptions {
    const PREFIX: &'static str = "ringscan";
}

impl RingscanOptions {
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    pub(crate) fn apply(&self, scan: ScanOptions) -> ScanOptions {
        let scan =
            scan.with_group(&self.group, self.group_weight).with_caching(self.caching).with_packing(self.packing);
        if self.timeout_ms == 0 { scan } else { scan.with_timeout(Duration::from_millis(self.timeout_ms)) }
    }
}
