//! Changes by kernel: those on both sides, the new, the gone, and those that autotuning renamed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use sorting::SortRows;

use super::cost::{Cost, Measured, Priced, StallMix};
use super::document::*;
use super::noise::Estimate;
use super::pairing::{Paired, Pairing, stem};
use super::places::Site;
use super::settings;
use crate::report::{Kernel, Variant};

pub struct Member<'p, 'a> {
    priced: &'p Priced<'a>,
    /// Indices of the paired call sites that launch it.
    sites: Vec<usize>,
}

/// A kernel is renamed if one of its family took its place: at the same call sites, where those are known.
pub fn pair<'p, 'a>(sides: [&'p [Priced<'a>]; 2], sites: &[Paired<Site>]) -> Vec<Paired<Member<'p, 'a>>> {
    let members = [0, 1].map(|side| {
        let mut launched_at = HashMap::<&str, Vec<usize>>::default();
        for (index, pair) in sites.iter().enumerate() {
            let names = pair.0[side].iter().flat_map(|site| &site.kernels);
            names.for_each(|name| launched_at.entry(name).or_default().push(index));
        }
        let member = |priced: &'p Priced<'a>| Member {
            priced,
            sites: launched_at.remove(priced.kernel.name.as_str()).unwrap_or_default(),
        };
        let mut members: Vec<_> = sides[side].iter().map(member).collect();
        // Several of a family are paired in this order, which keeps that of their numbers.
        members.sort_rows_by_key(|Member { priced: Priced { kernel, cost, .. }, .. }| {
            (cost.launches.value.round() as u64, kernel.name.len(), &kernel.name)
        });
        members
    });
    Pairing::of(members)
        .by(|member| Some(&member.priced.kernel.name))
        // Nsight Systems and torch.profiler record the names that a capture has mangled.
        .by(|member| Some(member.priced.kernel.demangled.replace(' ', "")))
        .by(|member| Some((stem(member.priced.kernel), member.sites.clone())))
        .by(|member| {
            let Kernel { class, library, data_type, tile, .. } = member.priced.kernel;
            tile.as_ref().map(|_| (class, library, data_type, member.sites.clone()))
        })
        .finish()
}

pub fn changes(pairs: &[Paired<Member>], measured: Measured) -> Vec<KernelChange> {
    let change = |pair: &Paired<Member>| {
        let (kernel, both) = (pair.latest().priced.kernel, pair.both().map(|both| both.map(|own| own.priced.kernel)));
        let is_other = |old: &&Kernel| old.demangled.replace(' ', "") != kernel.demangled.replace(' ', "");
        let former = both.map(|[old, _]| old).filter(is_other);
        KernelChange {
            name: kernel.name.clone(),
            label: kernel.label.clone(),
            class: kernel.class.clone(),
            status: if former.is_some() { Status::Renamed } else { pair.status() },
            old_name: former.map(|old| old.name.clone()),
            old_label: former.map(|old| old.label.clone()),
            costs: measured.compare(pair.each(|member| member.priced.cost)),
            launch: both.and_then(launch_changes).unwrap_or_default(),
            stalls: StallMix::compare(pair.each(|member| stall_mix([member.priced])).each_ref()),
        }
    };
    let mut changes: Vec<_> = pairs.iter().map(change).collect();
    changes.sort_rows_by(|a, b| a.costs.order(&b.costs));
    changes
}

pub fn stall_mix<'p>(kernels: impl IntoIterator<Item = &'p Priced<'p>>) -> StallMix {
    let mut mix = StallMix::default();
    for priced in kernels {
        priced.kernel.stalls.iter().for_each(|stalls| mix.add(priced, stalls));
    }
    mix
}

/// Their mean launch is that of the kernels on both sides, each weighing as many launches as the side with fewer has.
pub fn all_together(pairs: &[Paired<Member>], measured: Measured) -> Costs {
    let (mut sums, mut means, mut weights) = ([Cost::default(); 2], [Estimate::default(); 2], 0.0);
    for pair in pairs {
        let costs = pair.each(|member| member.priced.cost);
        let weight = costs[0].timed.min(costs[1].timed);
        weights += weight;
        for side in 0..2 {
            sums[side] += costs[side];
            means[side] += costs[side].mean().filter(|_| weight > 0.0).unwrap_or_default().scaled(weight);
        }
    }
    let mean_ns = (weights > 0.0).then(|| measured.change(means.map(|mean| mean.scaled(1.0 / weights))));
    Costs { mean_ns, ..measured.compare(sums) }
}

/// The names of the kernels that `wanted` is in, and of those that took their place or gave it up.
pub fn named(pairs: &[Paired<Member>], wanted: &str) -> [Vec<String>; 2] {
    let is_wanted = |member: &Member| member.priced.kernel.is_named(wanted);
    let pairs: Vec<_> = pairs.iter().filter(|pair| pair.0.iter().flatten().any(is_wanted)).collect();
    [0, 1].map(|side| pairs.iter().flat_map(|pair| &pair.0[side]).map(|own| own.priced.kernel.name.clone()).collect())
}

/// Between the hottest variants for a class of tokens that both have. Nothing changed if each side also has the other's.
fn launch_changes([old, new]: [&Kernel; 2]) -> Option<Vec<SettingChange>> {
    let has_exact_grids = !old.variants.iter().chain(&new.variants).any(|variant| variant.grid_estimated);
    let alike = |kernel: &'_ Kernel, other: &Variant| -> Vec<_> {
        let variants = kernel.variants.iter().filter(|variant| variant.tokens == other.tokens);
        variants.map(|variant| launch(variant, has_exact_grids)).collect()
    };
    let hottest = new.variants.iter().find(|variant| !alike(old, variant).is_empty())?;
    let (before, after) = (alike(old, hottest), alike(new, hottest));
    let [from, to] = [(&before, &after), (&after, &before)]
        .map(|(own, other)| own.iter().find(|launch| !other.contains(launch)).cloned());
    let (mut from, mut to) = (from?, to?);
    from.retain(|name, _| to.contains_key(name));
    to.retain(|name, _| from.contains_key(name));
    Some(settings::differences("launch", [from, to]))
}

fn launch(variant: &Variant, with_grid: bool) -> BTreeMap<String, String> {
    let sizes = |sizes: Option<[u32; 3]>| sizes.map(|[x, y, z]| format!("{x}x{y}x{z}"));
    let number = |number: Option<u32>| number.map(|number| number.to_string());
    let shared = variant.dynamic_shared_bytes.zip(variant.static_shared_bytes).map(|(a, b)| a.saturating_add(b));
    let facts = [
        ("grid", sizes(variant.grid.filter(|_| with_grid))),
        ("block", sizes(variant.block)),
        ("registers", number(variant.registers_per_thread)),
        ("shared bytes", number(shared)),
        ("local bytes", number(variant.local_bytes_per_thread)),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
