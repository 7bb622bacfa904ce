//! A kernel split by its variants and by its call sites.

use std::collections::BTreeMap;

use analyze::CallSiteContexts;
use analyze::report::{CallSite, Kernel, tokens_label};

use super::{cubin, weightiest};
use crate::view::figures::*;
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;
use crate::view::{Page, limits};

impl Page {
    pub(super) fn variants(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let rows = kernel.variants.iter().take(self.top).map(|variant| {
            let time = |time| marked(duration(time), variant.sampled.time_estimated);
            [
                cubin(variant.module.as_deref()),
                kernel.triton_label(variant).unwrap_or_default(),
                variant.shape_label(),
                variant.tokens.map(tokens_label).unwrap_or_default(),
                count(Some(variant.launches)),
                time(variant.sampled.own_time_ns),
                time(if kernel.starts_early() {
                    variant.own.total.checked_div(variant.own.count)
                } else {
                    variant.time_ns.map(|times| times.p50)
                }),
                count(variant.registers_per_thread.map(u64::from)),
                limits::occupancy(variant.occupancy),
                marked(count(variant.sampled.samples), variant.sampled.samples_estimated),
                part_waits_on(variant.sampled.stalls.as_ref(), variant.sampled.samples),
            ]
        });
        sheet.blank();
        let columns = [
            Text("cubin"),
            Text("configuration"),
            Text("launch shape"),
            Figure("tokens"),
            Figure("launches"),
            Figure("time"),
            Figure(if kernel.starts_early() { "mean" } else { "median" }),
            Figure("registers"),
            Text("occupancy"),
            Figure("samples"),
            Text("stall reason"),
        ];
        sheet.table(columns, rows.collect());
        sheet.more(kernel.variants.len(), self.top);
    }

    /// Stacks that read the same here, such as one layer's and the next one's, share a row.
    pub(super) fn call_sites(&self, sheet: &mut Sheet, kernel: &Kernel) {
        let contexts = CallSiteContexts::among(&kernel.call_sites);
        let mut alike = BTreeMap::<[String; 5], Vec<&CallSite>>::new();
        for site in &kernel.call_sites {
            let replay = site.replayed_from.first().filter(|_| !site.frames.is_empty());
            let replay = replay.and_then(|replay| replay.headline.as_ref()).map(|frame| frame.label());
            let fused = site.fused_with.iter().filter_map(|other| other.folded_path().or(other.module_class.clone()));
            let words = [
                site.label(),
                contexts.context(site).unwrap_or_default(),
                fused.collect::<Vec<_>>().join(", "),
                site.operators.join(", "),
                replay.unwrap_or_default(),
            ];
            alike.entry(words).or_default().push(site);
        }
        let sum = |sites: &[&CallSite], figure: fn(&CallSite) -> Option<u64>| {
            sites.iter().filter_map(|site| figure(site)).reduce(u64::saturating_add)
        };
        let alike: Vec<_> = alike.into_iter().collect();
        let heat =
            |sites: &[&CallSite]| sum(sites, |site| site.sampled.own_time_ns.or(site.sampled.samples)).unwrap_or(0);
        let rows = weightiest(&alike, self.top, |(_, sites)| heat(sites)).into_iter().map(|(words, sites)| {
            let samples = marked(
                count(sum(sites, |site| site.sampled.samples)),
                sites.iter().any(|site| site.sampled.samples_estimated),
            );
            let [from, within, fused, operators, replay] = words.clone();
            [
                count(sum(sites, |site| Some(site.launches))),
                marked(
                    duration(sum(sites, |site| site.sampled.own_time_ns)),
                    sites.iter().any(|site| site.sampled.time_estimated),
                ),
                samples,
                from,
                within,
                fused,
                operators,
                replay,
            ]
        });
        if !alike.is_empty() {
            sheet.blank();
            let columns = [
                Figure("launches"),
                Figure("time"),
                Figure("samples"),
                Text("call site"),
                Text("called from"),
                Text("fused with"),
                Text("operators"),
                Text("replayed from"),
            ];
            sheet.table(columns, rows.collect());
            sheet.more(alike.len(), self.top);
        }
    }
}
