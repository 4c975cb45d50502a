//! How often a command fails, and how far a series of runs pins that down.

use serde::Serialize;

/// The share of series whose interval may miss the true rate.
const MISS: f64 = 0.05;

/// A rate with its exact (Clopper-Pearson) 95% interval. The interval is one-sided if no run failed, or all did.
#[derive(Clone, Copy, Debug, Serialize, schemars::JsonSchema)]
pub struct Rate {
    /// The share of the runs that failed, from 0 to 1.
    pub observed: f64,
    /// The lower end of the interval.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

impl Rate {
    pub fn new(failures: u64, runs: u64) -> Option<Self> {
        let miss = if failures == 0 || failures == runs { MISS } else { MISS / 2.0 };
        (runs > 0).then(|| Self {
            observed: failures as f64 / runs as f64,
            low: 1.0 - upper_bound(runs - failures, runs, miss),
            high: upper_bound(failures, runs, miss),
        })
    }

    /// Ends are rounded outwards, so that the sentence stays true.
    pub fn describe(&self) -> String {
        let (low, high) = (percent(self.low, f64::floor), percent(self.high, f64::ceil));
        if self.observed == 0.0 {
            format!("the rate is below {high} (95% confidence)")
        } else if self.observed == 1.0 {
            format!("the rate is above {low} (95% confidence)")
        } else {
            format!("the rate is {}, and between {low} and {high} (95% confidence)", percent(self.observed, f64::round))
        }
    }
}

/// With one decimal, or two significant digits if that takes more.
fn percent(share: f64, round: fn(f64) -> f64) -> String {
    let value = share * 100.0;
    let decimals = if value > 0.0 && value < 1.0 { 1 - value.log10().floor() as i32 } else { 1 };
    let scale = 10f64.powi(decimals);
    // The small step keeps a value such as 95.0 from being rounded a whole digit by the error in its last bit.
    let scaled = (value * scale * 1e6).round() / 1e6;
    format!("{:.*}%", decimals as usize, round(scaled) / scale)
}

/// The rate at which `events` or fewer in `trials` have the chance `miss`.
fn upper_bound(events: u64, trials: u64, miss: f64) -> f64 {
    let (mut low, mut high) = (events as f64 / trials as f64, 1.0);
    for _ in 0..60 {
        let middle = (low + high) / 2.0;
        *(if middle < 1.0 && chance_of_at_most(events, trials, middle) > miss { &mut low } else { &mut high }) = middle;
    }
    high
}

/// The terms are built as logarithms, since the first underflow in a long series.
fn chance_of_at_most(events: u64, trials: u64, rate: f64) -> f64 {
    let log_odds = (rate / (1.0 - rate)).ln();
    let mut log_term = trials as f64 * (-rate).ln_1p();
    let mut sum = log_term.exp();
    for count in 1..=events {
        log_term += ((trials - count + 1) as f64 / count as f64).ln() + log_odds;
        sum += log_term.exp();
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sentence(failures: u64, runs: u64) -> String {
        Rate::new(failures, runs).unwrap().describe().replace(" (95% confidence)", "")
    }

    #[test]
    fn a_series_without_both_outcomes_gives_one_bound() {
        assert_eq!(sentence(0, 140), "the rate is below 2.2%");
        assert_eq!(sentence(0, 1), "the rate is below 95.0%");
        assert_eq!(sentence(0, 100_000), "the rate is below 0.0030%");
        assert_eq!(sentence(20, 20), "the rate is above 86.0%");
    }

    #[test]
    fn the_interval_is_the_exact_one() {
        for (failures, runs, low, high) in [(1, 10, 0.00253, 0.44502), (5, 10, 0.18709, 0.81291)] {
            let rate = Rate::new(failures, runs).unwrap();
            assert!((rate.low - low).abs() < 1e-5 && (rate.high - high).abs() < 1e-5, "{rate:?}");
        }
        assert_eq!(sentence(5000, 10_000), "the rate is 50.0%, and between 49.0% and 51.0%");
    }

    #[test]
    fn no_runs_give_no_rate() {
        assert!(Rate::new(0, 0).is_none());
    }
}
