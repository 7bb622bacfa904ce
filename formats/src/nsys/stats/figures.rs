//! The arithmetic of `nsys stats`, which is SQLite's, on more values than fit in memory.
//!
//! A median must be exact. When values are too many to keep, equal ones are counted together. When even the different
//! values are too many, they are counted in buckets. That tells which bucket holds the median, and another pass over
//! the events then counts only the values in that bucket.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::table::Cell;

#[derive(Clone, Copy)]
pub struct Figures {
    pub count: u64,
    pub total: u64,
    pub mean: f64,
    pub median: f64,
    pub min: u64,
    pub max: u64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Figures {
    /// `None` of no values. The median is left at zero.
    fn without_median(values: &[u64]) -> Option<Self> {
        let (min, max) = (*values.iter().min()?, *values.iter().max()?);
        let (count, total) = (values.len() as u64, values.iter().copied().fold(0, u64::saturating_add));
        let mean = total as f64 / count as f64;
        let squares = values.iter().map(|&value| (value as f64 - mean).powi(2)).sum();
        Some(Self { count, total, mean, median: 0.0, min, max, squares })
    }

    /// The figures of both sets of values together, by the formula of Chan, Golub and LeVeque.
    fn merged(self, other: Self) -> Self {
        let (count, total) = (self.count + other.count, self.total.saturating_add(other.total));
        let between = (self.mean - other.mean).powi(2) * self.count as f64 * other.count as f64 / count as f64;
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        let squares = self.squares + other.squares + between;
        Self { count, total, mean: total as f64 / count as f64, median: 0.0, min, max, squares }
    }

    /// The standard deviation of a sample. It is zero for one value.
    pub fn deviation(&self) -> f64 {
        if self.count > 1 { (self.squares / (self.count - 1) as f64).sqrt() } else { 0.0 }
    }

    /// Avg, Med, Min, Max and StdDev.
    pub fn spread(&self) -> [Cell<'static>; 5] {
        let Self { mean, median, min, max, .. } = *self;
        let deviation = self.deviation();
        [Cell::rounded(mean), Cell::rounded(median), Cell::Integer(min), Cell::Integer(max), Cell::rounded(deviation)]
    }
}

/// The values of one row and column, as they are read.
pub struct Values {
    /// Those of the first pass are complete but for the median.
    figures: Option<Figures>,
    is_first_pass: bool,
    /// The values among which the median lies. `None` once it is known.
    candidates: Option<RangeInclusive<u64>>,
    /// How many values lie below the candidates, and how many among them, as the previous pass found.
    below: u64,
    among: u64,
    uncounted: Vec<u64>,
    /// By bucket, which is a value without its lowest `shift` bits.
    counts: HashMap<u64, u64>,
    shift: u32,
}

/// A later pass did not find the values of an earlier one.
pub struct Changed;

impl Values {
    pub fn new() -> Self {
        let (figures, uncounted, counts) = Default::default();
        let candidates = Some(0..=u64::MAX);
        Self { figures, is_first_pass: true, candidates, below: 0, among: 0, uncounted, counts, shift: 0 }
    }

    /// Returns whether it had to keep the value.
    #[inline]
    pub fn add(&mut self, value: u64) -> bool {
        let is_candidate = self.candidates.as_ref().is_some_and(|candidates| candidates.contains(&value));
        if is_candidate {
            self.uncounted.push(value);
        }
        is_candidate
    }

    /// Moves the values that it keeps into at most `most_buckets` counts. That must be at least four.
    pub fn compact(&mut self, most_buckets: usize) {
        for value in self.take_uncounted() {
            *self.counts.entry(value >> self.shift).or_default() += 1;
            while self.counts.len() > most_buckets {
                self.shift += 1;
                for (bucket, count) in std::mem::take(&mut self.counts) {
                    *self.counts.entry(bucket >> 1).or_default() += count;
                }
            }
        }
    }

    fn take_uncounted(&mut self) -> Vec<u64> {
        if self.is_first_pass {
            let added = Figures::without_median(&self.uncounted);
            self.figures = self.figures.into_iter().chain(added).reduce(Figures::merged);
        }
        std::mem::take(&mut self.uncounted)
    }

    /// Returns whether the figures are complete. If not, all values must be added again.
    pub fn end_pass(&mut self, most_buckets: usize) -> Result<bool, Changed> {
        if !self.counts.is_empty() {
            self.compact(most_buckets);
        }
        let mut values = self.take_uncounted();
        let mut buckets = Vec::from_iter(std::mem::take(&mut self.counts));
        let (Some(figures), Some(_)) = (&mut self.figures, self.candidates.take()) else { return Ok(true) };
        let found = values.len() as u64 + buckets.iter().map(|(_, count)| count).sum::<u64>();
        if !std::mem::take(&mut self.is_first_pass) && found != self.among {
            return Err(Changed);
        }
        // The median is the mean of the values at these two positions among the candidates.
        let middle = [(figures.count - 1) / 2, figures.count / 2].map(|position| position - self.below);
        let [low, high] = if buckets.is_empty() {
            middle.map(|position| *values.select_nth_unstable(position as usize).1)
        } else {
            buckets.sort_unstable();
            let mut passed = 0;
            for (_, count) in &mut buckets {
                passed += *count;
                *count = passed;
            }
            let [first, last] = middle.map(|position| buckets.partition_point(|&(_, passed)| passed <= position));
            let before = first.checked_sub(1).map_or(0, |previous| buckets[previous].1);
            (self.below, self.among) = (self.below + before, buckets[last].1 - before);
            [buckets[first].0, buckets[last].0]
        };
        match std::mem::take(&mut self.shift) {
            0 => figures.median = (low as f64 + high as f64) / 2.0,
            shift => self.candidates = Some(low << shift..=high << shift | ((1 << shift) - 1)),
        }
        Ok(self.candidates.is_none())
    }

    /// `None` of no values.
    pub fn figures(&self) -> Option<Figures> {
        self.figures
    }
}

/// As SQLite's `round(value, 1)`: the f64's exact value is rounded, and halves go up. Gives the whole part and the digit.
pub fn rounded(value: f64) -> (u64, u8) {
    let whole = value as u64;
    let fraction = value - whole as f64;
    if fraction == 0.0 {
        return (whole, 0);
    }
    let nearest = (fraction * 10.0).round();
    // The product may itself have been rounded up to a half.
    let is_too_high = fraction.mul_add(10.0, 0.5 - nearest) < 0.0;
    let tenths = nearest as u8 - u8::from(is_too_high);
    (whole.saturating_add(u64::from(tenths / 10)), tenths % 10)
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_are_exact_however_few_buckets_there_are() {
        for count in [1000u64, 1001] {
            let (mut values, mut passes) = (super::Values::new(), 0);
            loop {
                // The multiples of 1,000 below 1,000 times `count`, shuffled.
                for at in 0..count {
                    values.add(at * 37 % count * 1000);
                    if at % 100 == 0 {
                        values.compact(4);
                    }
                }
                passes += 1;
                if values.end_pass(4).ok().unwrap() {
                    break;
                }
            }
            let (figures, middle) = (values.figures().unwrap(), (count - 1) as f64 * 500.0);
            assert!(passes > 2);
            assert_eq!((figures.count, figures.mean, figures.median), (count, middle, middle));
            assert!((figures.deviation() - 1000.0 * ((count * (count + 1)) as f64 / 12.0).sqrt()).abs() < 1e-6);
        }
    }

    #[test]
    fn rounding_is_that_of_the_sqlite_in_nsys() {
        let values = [0.0, 0.15, 0.25, 0.35, 0.96, 2.45, 1000.05, 1000.15, 123456789.05];
        let tenths = values.map(super::rounded).map(|(whole, tenth)| whole * 10 + u64::from(tenth));
        assert_eq!(tenths, [0, 1, 3, 3, 10, 25, 10000, 10001, 1234567890]);
    }
}
