//! What one contender measured in each round, and the statistics of that.

use serde::Serialize;

use crate::trial::Figures;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) rounds: Vec<Figures>,
    /// The seconds that each query of a mix took, in all the rounds.
    pub(crate) latencies: Vec<f64>,
    #[serde(skip)]
    pub(crate) left_out: Option<LeftOut>,
    /// From the last round, if it was traced.
    #[serde(skip)]
    pub(crate) trace: Vec<(f64, f64)>,
}

/// Why an optional contender did not finish the rounds.
#[derive(Debug, Clone)]
pub(crate) enum LeftOut {
    Failed(String),
    Disagreed(String),
}

impl Series {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), rounds: Vec::new(), latencies: Vec::new(), left_out: None, trace: Vec::new() }
    }

    /// One value for each round. A round has too few queries for a percentile, so that has one value for them all.
    pub(crate) fn values(&self, figure: &str) -> Vec<f64> {
        match figure {
            "p50 s" if !self.latencies.is_empty() => vec![percentile(self.latencies.clone(), 50)],
            "p95 s" if !self.latencies.is_empty() => vec![percentile(self.latencies.clone(), 95)],
            _ => self.rounds.iter().filter_map(|figures| figures.get(figure).copied()).collect(),
        }
    }

    pub(crate) fn median(&self, figure: &str) -> f64 {
        percentile(self.values(figure), 50)
    }

    /// The least and the greatest.
    pub(crate) fn spread(&self, figure: &str) -> (f64, f64) {
        (percentile(self.values(figure), 0), percentile(self.values(figure), 100))
    }

    /// The median, over the rounds, of this one's figure over the other's in the same round.
    pub(crate) fn over(&self, other: &Self, figure: &str) -> f64 {
        percentile(
            self.values(figure).iter().zip(other.values(figure)).map(|(ours, theirs)| ours / theirs).collect(),
            50,
        )
    }

    pub(crate) fn time_over(&self, other: &Self) -> f64 {
        self.over(other, "seconds")
    }
}

/// The one with the least median time. There must be at least one.
pub(crate) fn fastest(series: &[Series]) -> &Series {
    series.iter().min_by(|one, other| one.median("seconds").total_cmp(&other.median("seconds"))).unwrap_or(&series[0])
}

/// NaN if there are no values, or if any is NaN.
pub(crate) fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.into_iter().map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// Interpolated between the two nearest values. NaN if there are none.
pub(crate) fn percentile(mut values: Vec<f64>, rank: u8) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = values.len().saturating_sub(1) as f64 * f64::from(rank) / 100.0;
    let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place.floor()) + (at(place.ceil()) - at(place.floor())) * place.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_geometric_mean_needs_every_value() {
        assert!((geometric_mean([0.5, 8.0]) - 2.0).abs() < 1e-12);
        assert!(geometric_mean([1.0, f64::NAN]).is_nan() && geometric_mean([]).is_nan());
    }

    #[test]
    fn percentiles_interpolate() {
        assert_eq!([0, 50, 75, 100].map(|rank| percentile(vec![4.0, 1.0, 2.0, 8.0], rank)), [1.0, 3.0, 5.0, 8.0]);
        assert!(percentile(Vec::new(), 50).is_nan());
    }
}
