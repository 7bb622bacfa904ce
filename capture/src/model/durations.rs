//! A mergeable distribution of durations: exact count, total and extremes, and quantiles within 0.8%.
//!
//! The buckets are part of the capture format, which is why they are defined here and not by a library.

/// Each power of two is split into 2^7 buckets.
const MANTISSA_BITS: u32 = 7;

/// The exact part of [`Durations`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extremes {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
}

impl Extremes {
    #[inline]
    pub fn of(duration: u64) -> Self {
        Self { count: 1, total: duration, min: duration, max: duration }
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            self.count = self.count.saturating_add(other.count);
            self.total = self.total.saturating_add(other.total);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    /// In the order of the buckets.
    bars: Vec<Bar>,
}

/// A bucket and its count in one word: histograms are most of a collector's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bar(u64);

impl Bar {
    const COUNT_BITS: u32 = 48;
    const MOST: u64 = (1 << Self::COUNT_BITS) - 1;

    #[inline]
    fn new(bucket: u16, count: u64) -> Self {
        Self(u64::from(bucket) << Self::COUNT_BITS | count.min(Self::MOST))
    }

    #[inline]
    fn bucket(self) -> u16 {
        (self.0 >> Self::COUNT_BITS) as u16
    }

    #[inline]
    fn count(self) -> u64 {
        self.0 & Self::MOST
    }
}

/// Without a histogram, so with no quantiles.
impl From<Extremes> for Durations {
    fn from(Extremes { count, total, min, max }: Extremes) -> Self {
        Self { count, total, min, max, bars: Vec::new() }
    }
}

impl Durations {
    #[inline]
    pub fn add(&mut self, duration: u64) {
        self.widen(Extremes::of(duration));
        self.add_to_bucket(bucket_of(duration), 1);
    }

    /// Adds durations that are all about their mean.
    pub fn add_alike(&mut self, durations: Extremes) {
        if let Some(mean) = durations.total.checked_div(durations.count) {
            self.widen(durations);
            self.add_to_bucket(bucket_of(mean), durations.count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.widen(other.extremes());
        if other.bars.len() < self.bars.len() / 16 {
            other.buckets().for_each(|(bucket, count)| self.add_to_bucket(bucket, count));
        } else {
            // Both are sorted, so each search goes on from the last.
            let mut place = 0;
            for (bucket, count) in other.buckets() {
                place += self.bars[place..].iter().take_while(|bar| bar.bucket() < bucket).count();
                self.add_at(place, bucket, count);
            }
        }
    }

    #[inline]
    pub fn extremes(&self) -> Extremes {
        Extremes { count: self.count, total: self.total, min: self.min, max: self.max }
    }

    #[inline]
    pub(crate) fn widen(&mut self, by: Extremes) {
        let mut own = self.extremes();
        own.merge(by);
        (self.count, self.total, self.min, self.max) = (own.count, own.total, own.min, own.max);
    }

    #[inline]
    pub(crate) fn add_to_bucket(&mut self, bucket: u16, count: u64) {
        // Where no bucket between is empty, the distance from the first one gives the place.
        let guess = usize::from(bucket.wrapping_sub(self.bars.first().map_or(0, |first| first.bucket())));
        let is_right = self.bars.get(guess).is_some_and(|bar| bar.bucket() == bucket);
        self.add_at(
            if is_right { guess } else { self.bars.partition_point(|bar| bar.bucket() < bucket) },
            bucket,
            count,
        );
    }

    #[inline]
    fn add_at(&mut self, place: usize, bucket: u16, count: u64) {
        match self.bars.get_mut(place) {
            Some(bar) if bar.bucket() == bucket => *bar = Bar::new(bucket, bar.count().saturating_add(count)),
            _ => self.bars.insert(place, Bar::new(bucket, count)),
        }
    }

    /// Each with its count, in order.
    pub(crate) fn buckets(&self) -> impl ExactSizeIterator<Item = (u16, u64)> {
        self.bars.iter().map(|bar| (bar.bucket(), bar.count()))
    }

    /// The least duration that `fraction` of all are no longer than. `None` if there are none.
    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        let rank = ((fraction * self.count as f64).ceil() as u64).max(1);
        let mut seen = 0u64;
        let (bucket, _) = self.buckets().find(|&(_, count)| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        Some(match bucket {
            _ if rank == 1 => self.min,
            _ if bucket == bucket_of(self.max) => self.max,
            _ if bucket == bucket_of(self.min) => self.min,
            _ => middle_of(bucket),
        })
    }
}

#[inline]
pub(crate) fn bucket_of(duration: u64) -> u16 {
    let shift = (duration | 1).ilog2().saturating_sub(MANTISSA_BITS);
    ((u64::from(shift) << MANTISSA_BITS) + (duration >> shift)) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let shift = u32::from(bucket >> MANTISSA_BITS).saturating_sub(1).min(63 - MANTISSA_BITS);
    let mantissa = u64::from(bucket) - (u64::from(shift) << MANTISSA_BITS);
    (mantissa << shift).saturating_add((1 << shift) / 2)
}
