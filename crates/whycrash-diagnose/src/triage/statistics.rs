//! Fisher's exact test, in logarithms so that a million crashes do not overflow it.

/// The natural logarithm of the number of ways to choose `k` of `n`.
pub(super) fn ln_choose(n: usize, k: usize) -> f64 {
    let ln_factorial = |n: usize| libm::lgamma(n as f64 + 1.0);
    ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k)
}

/// How many crashes of a bucket, and of all buckets together, have a trait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub inside_with: usize,
    pub inside: usize,
    pub all_with: usize,
    pub all: usize,
}

impl Table {
    pub fn outside_with(self) -> usize {
        self.all_with - self.inside_with
    }

    pub fn outside(self) -> usize {
        self.all - self.inside
    }

    /// The logarithm of the chance that a random bucket of this size has the trait at least this often.
    pub fn ln_chance(self) -> f64 {
        let Self { inside_with, inside, all_with, all } = self;
        if inside_with as f64 * all as f64 <= inside as f64 * all_with as f64 {
            return 0.0;
        }
        let first =
            ln_choose(all_with, inside_with) + ln_choose(all - all_with, inside - inside_with) - ln_choose(all, inside);
        // Above the mean the terms fall fast, so the sum can stop early.
        let (mut sum, mut term) = (1.0, 1.0);
        for drawn in inside_with..inside.min(all_with) {
            term *= (all_with - drawn) as f64 * (inside - drawn) as f64
                / ((drawn + 1) as f64 * (all - all_with + drawn + 1 - inside) as f64);
            sum += term;
            if term < 1e-12 * sum {
                break;
            }
        }
        first + f64::ln(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::Table;

    #[test]
    fn agrees_with_fishers_tea_tasting() {
        let chance = |inside_with| Table { inside_with, inside: 4, all_with: 4, all: 8 }.ln_chance().exp();
        assert!((chance(4) - 1.0 / 70.0).abs() < 1e-12);
        assert!((chance(3) - 17.0 / 70.0).abs() < 1e-12);
    }
}
