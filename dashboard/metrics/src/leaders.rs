//! One GPU's hottest kernels, which have series of their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sorting::SortRows;

use crate::families::{KERNEL_LAUNCHES, KERNEL_SAMPLES, KERNEL_TIME};
use crate::model::{Labels, Snapshot};
use crate::places::{Place, Places};

const MOST_LEADERS: usize = 20;
/// What ran lately counts, so that a warm-up does not hold the places for ever.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// A kernel takes another's place only if it is this much hotter: each change costs the backend new series.
const MARGIN: f64 = 1.5;

pub struct KernelName {
    /// A hash of the whole name, since two kernels may share a label.
    pub id: u64,
    pub label: String,
    pub class: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Time,
    /// By reason.
    Samples(String),
    Launches,
}

/// A part of what a kernel has done since the last update.
pub struct Growth {
    pub place: Place,
    pub kernel: Arc<KernelName>,
    pub measure: Measure,
    pub amount: u64,
}

struct Standing {
    name: Arc<KernelName>,
    /// Also from while it did not lead, so that its series agree with its row in the report.
    totals: BTreeMap<Measure, u64>,
    /// Recent time, samples and launches. The first of them that the GPU has decides.
    heat: [f64; 3],
    leads: bool,
}

#[derive(Default)]
pub struct Leaders {
    kernels: BTreeMap<(Place, u64), Standing>,
    /// What kernels did while they did not lead. Nothing is ever moved in or out, so its rate is true.
    others: BTreeMap<(Place, Measure), u64>,
}

impl Leaders {
    pub fn add(&mut self, growth: Vec<Growth>, elapsed: Duration) {
        let cooling = 0.5f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        self.kernels.values_mut().for_each(|kernel| kernel.heat = kernel.heat.map(|heat| heat * cooling));
        for part in &growth {
            let kernel = self.kernels.entry((part.place, part.kernel.id)).or_insert_with(|| Standing {
                name: part.kernel.clone(),
                totals: BTreeMap::new(),
                heat: [0.0; 3],
                leads: false,
            });
            add_to(&mut kernel.totals, part.measure.clone(), part.amount);
            kernel.heat[match part.measure {
                Measure::Time => 0,
                Measure::Samples(_) => 1,
                Measure::Launches => 2,
            }] += part.amount as f64;
        }
        self.elect();
        for Growth { place, kernel, measure, amount } in growth {
            if !self.kernels[&(place, kernel.id)].leads {
                add_to(&mut self.others, (place, measure), amount);
            }
        }
    }

    fn elect(&mut self) {
        let by = (0..2).find(|&by| self.kernels.values().any(|kernel| kernel.heat[by] >= 1.0)).unwrap_or(2);
        let claim = |kernel: &Standing| kernel.heat[by] * if kernel.leads { MARGIN } else { 1.0 };
        let mut ranked: Vec<_> = self.kernels.values_mut().collect();
        ranked.sort_rows_by(|a, b| claim(b).total_cmp(&claim(a)).then(b.leads.cmp(&a.leads)));
        ranked.into_iter().enumerate().for_each(|(place, kernel)| kernel.leads = place < MOST_LEADERS);
    }

    pub fn describe(&self, places: &Places, snapshot: &mut Snapshot) {
        let mut add = |labels: Labels, measure: &Measure, amount| match measure {
            Measure::Time => snapshot.add_count(&KERNEL_TIME, labels, amount),
            Measure::Launches => snapshot.add_count(&KERNEL_LAUNCHES, labels, amount),
            Measure::Samples(reason) => snapshot.add_count(&KERNEL_SAMPLES, labels.with("reason", reason), amount),
        };
        for ((place, id), Standing { name, totals, .. }) in self.kernels.iter().filter(|(_, kernel)| kernel.leads) {
            let labels = places.labels(*place).with("kernel", &name.label).with("kernel_id", &format!("{id:016x}"));
            let labels = labels.with("class", &name.class);
            totals.iter().for_each(|(measure, &amount)| add(labels.clone(), measure, amount));
        }
        for ((place, measure), &amount) in &self.others {
            add(places.labels(*place).with("kernel", "other").with("kernel_id", "other"), measure, amount);
        }
    }
}

pub fn add_to<K: Ord>(totals: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    let total = totals.entry(key).or_default();
    *total = total.saturating_add(amount);
}
