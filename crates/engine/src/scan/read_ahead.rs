//! How far a scan, a warming or a prefetch reads ahead of its consumers. This is a plain state machine.
//!
//! Reading too little ahead leaves the disk idle while a consumer works. Reading too far wastes reads if the scan is
//! dropped early, as under a `LIMIT`, and takes memory from the cache. So the window starts small, and doubles each
//! time that a consumer has to wait for a load. It stops at what keeps the device full: twice the bytes that the device
//! takes in flight, and a morsel for each consumer.
//!
//! ```text
//!  consumed │ wanted │◀──────── window ────────▶│ not claimed yet
//!           │ loads  │ loaded, or being loaded  │
//! ```

/// A morsel that the filter skips has read only a part of what it counted for, so such scans may look further ahead.
const DEVICE_MULTIPLE_WHEN_SKIPPING: u64 = 8;
const DEVICE_MULTIPLE: u64 = 2;

#[derive(Debug)]
pub(super) struct ReadAhead {
    window_bytes: u64,
}

/// What the controller is told of each load that ends.
#[derive(Debug, Clone, Copy)]
pub(super) struct LoadEnd {
    /// What the morsel counted for in the window.
    pub(super) morsel_bytes: u64,
    /// A consumer was waiting for it.
    pub(super) was_wanted: bool,
    /// No row passed the filter.
    pub(super) was_skipped: bool,
}

impl ReadAhead {
    pub(super) fn starting_at(window_bytes: u64) -> Self {
        Self { window_bytes }
    }

    pub(super) fn window_bytes(&self) -> u64 {
        self.window_bytes
    }

    /// `device_bytes` is what the devices take in flight now, which their tuners change as they go.
    pub(super) fn note_load(&mut self, load: LoadEnd, device_bytes: u64, consumers: usize) {
        if load.was_wanted {
            self.window_bytes = self.window_bytes.saturating_add(self.window_bytes.max(load.morsel_bytes));
        }
        let multiple = if load.was_skipped { DEVICE_MULTIPLE_WHEN_SKIPPING } else { DEVICE_MULTIPLE };
        let enough =
            device_bytes.saturating_mul(multiple).saturating_add(load.morsel_bytes.saturating_mul(consumers as u64));
        self.window_bytes = self.window_bytes.min(enough);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const WAITED: LoadEnd = LoadEnd { morsel_bytes: 2, was_wanted: true, was_skipped: false };

    fn windows(first: u64, loads: &[LoadEnd]) -> Vec<u64> {
        let mut read_ahead = ReadAhead::starting_at(first);
        let mut after = |load: &LoadEnd| {
            read_ahead.note_load(*load, 32, 3);
            read_ahead.window_bytes()
        };
        loads.iter().map(&mut after).collect()
    }

    #[test]
    fn each_wait_doubles_the_window_until_it_keeps_the_device_full() {
        assert_eq!(windows(16, &[WAITED; 4]), [32, 64, 70, 70]);
    }

    #[test]
    fn a_window_of_nothing_opens_by_a_morsel() {
        assert_eq!(windows(0, &[WAITED; 3]), [2, 4, 8]);
    }

    #[test]
    fn consumers_that_never_wait_leave_the_window_as_it_is() {
        assert_eq!(windows(16, &[LoadEnd { was_wanted: false, ..WAITED }; 2]), [16, 16]);
    }

    #[test]
    fn a_scan_that_skips_looks_further_until_it_stops_skipping() {
        let skipped = LoadEnd { was_skipped: true, ..WAITED };
        assert_eq!(windows(64, &[skipped, skipped, skipped, WAITED]), [128, 256, 262, 70]);
    }

    #[test]
    fn the_window_follows_a_device_that_drifts_and_never_overflows() {
        for seed in 0..200 {
            let (mut rng, mut read_ahead) = (StdRng::seed_from_u64(seed), ReadAhead::starting_at(16));
            for _ in 0..200 {
                let mut size = || u64::MAX >> rng.random_range(0..64);
                let (morsel_bytes, device_bytes, before) = (size(), size(), read_ahead.window_bytes());
                let load = LoadEnd { morsel_bytes, was_wanted: rng.random(), was_skipped: false };
                read_ahead.note_load(load, device_bytes, 1);
                let window = u128::from(read_ahead.window_bytes());
                assert!(window <= 2 * u128::from(device_bytes) + u128::from(morsel_bytes), "seed {seed}");
                assert!(load.was_wanted || window <= before.into(), "seed {seed}");
            }
        }
    }
}
