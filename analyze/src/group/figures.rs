//! The figures of a part of a kernel, which groups and the tree add up.

use crate::divide::divide_by_counts;
use crate::report::{Figures, Kernel, SampleShare, Totals};

/// Shares the times of `whole` out by samples.
pub fn by_samples(whole: &Figures, samples: Vec<u64>) -> impl Iterator<Item = Figures> + use<> {
    let Figures { time_ns, own_time_ns, time_estimated, .. } = *whole;
    let [times, own] = [time_ns, own_time_ns].map(|all| divide_by_counts(all.unwrap_or(0), samples.iter().copied()));
    let estimated = time_ns.is_some() && samples.len() > 1;
    samples.into_iter().zip(times).zip(own).map(move |((samples, time), own)| Figures {
        time_ns: time_ns.and(Some(time)),
        own_time_ns: own_time_ns.and(Some(own)),
        samples: Some(samples),
        estimated,
        time_estimated,
        ..Figures::default()
    })
}

pub fn of_kernel(kernel: &Kernel) -> Figures {
    Figures {
        launches: Some(kernel.launches),
        time_ns: kernel.time_ns.map(|times| times.total),
        own_time_ns: kernel.own_time_ns,
        samples: kernel.samples,
        time_estimated: kernel.time_estimated,
        ..Figures::default()
    }
}

pub fn of_part(launches: u64, time_ns: Option<u64>, sampled: &SampleShare) -> Figures {
    Figures {
        share: None,
        launches: Some(launches),
        time_ns,
        own_time_ns: sampled.own_time_ns,
        samples: sampled.samples,
        estimated: sampled.samples_estimated,
        time_estimated: sampled.time_estimated,
    }
}

impl Figures {
    pub fn add(&mut self, other: &Self, totals: &Totals) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        (self.launches, self.time_ns, self.samples) =
            (sum(self.launches, other.launches), sum(self.time_ns, other.time_ns), sum(self.samples, other.samples));
        self.own_time_ns = sum(self.own_time_ns, other.own_time_ns);
        self.estimated |= other.estimated;
        self.time_estimated |= other.time_estimated;
        self.share = totals.share_of(self.own_time_ns, self.samples);
    }

    /// Sorts the hottest first.
    pub fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.own_time_ns, self.samples, self.launches))
    }
}
