//! A kernel's launches by the stack that made them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::Durations;
use foldhash::HashMap;
use names::Rules;
use sorting::SortRows;

use super::launch_tally::LaunchTally;
use crate::divide::divide_by_counts;
use crate::report::{CallSite, MainCallSite, ReplaySite};
use crate::stacks::{Headline, Stack, StackIndex, Stacks};

/// By stack and whether it captured a graph; then by the stack that replayed that.
#[derive(Default)]
pub struct SiteTallies(HashMap<(StackIndex, bool), (LaunchTally, BTreeMap<StackIndex, LaunchTally>)>);

impl SiteTallies {
    pub fn part(&mut self, site: (StackIndex, bool)) -> &mut LaunchTally {
        &mut self.0.entry(site).or_default().0
    }

    pub fn add(&mut self, site: (StackIndex, bool), replayed_by: StackIndex, launches: u64, durations: &Durations) {
        let (part, replays) = self.0.entry(site).or_default();
        part.add(launches, durations);
        if site.1 {
            replays.entry(replayed_by).or_default().add(launches, durations);
        }
    }

    /// A site's samples span all token counts, so a selection by tokens leaves the sites short of `samples`.
    pub fn share_out(&mut self, samples: u64) {
        let missing = self.0.values().map(|(part, _)| part.samples()).fold(samples, u64::saturating_sub);
        let mut sites: Vec<_> = self.0.iter_mut().map(|(site, (part, _))| (*site, part)).collect();
        sites.sort_rows_by_key(|(site, part)| (part.heat(), *site));
        let is_timed = sites.iter().all(|(_, part)| part.total_ns().is_some() || part.launches == 0);
        let weights = sites.iter().map(|(_, part)| if is_timed { part.durations.total } else { part.launches });
        let shares = divide_by_counts(missing, weights);
        sites.into_iter().zip(shares).for_each(|((_, part), share)| part.add_samples(None, share));
    }

    /// Empty if no stack is known, as with `--stacks off`.
    pub fn rows(self, stacks: &Stacks, rules: &Rules, was_sampled: bool) -> (Option<MainCallSite>, Vec<CallSite>) {
        let has_frames = |index: &StackIndex| !stacks.get(*index).frames.is_empty();
        if !self.0.iter().any(|((index, _), (_, replays))| has_frames(index) || replays.keys().any(has_frames)) {
            return (None, Vec::new());
        }
        let mut sites: Vec<_> = self.0.into_iter().collect();
        sites
            .sort_rows_by_key(|((index, via_graph), (part, _))| (Reverse(part.heat()), stacks.get(*index), *via_graph));
        let row = |((index, via_graph), (part, replays)): ((StackIndex, bool), (LaunchTally, BTreeMap<_, _>))| {
            let stack = stacks.get(index);
            let Headline { frame, modules, module_class } = stacks.headline(index, rules);
            // A replay's stack says where the graph was launched, but not which module a kernel in it works for.
            let headline = frame.or_else(|| stacks.headline(stack.replayed_by?, rules).frame);
            CallSite {
                launches: part.launches,
                time_ns: part.total_ns(),
                via_graph,
                frames: stack.frames.clone(),
                truncated: stack.truncated,
                headline,
                modules,
                owner: stack.owner(module_class),
                fused_with: stack.owners.iter().skip(1).cloned().collect(),
                operators: stack.operators.clone(),
                replayed_from: replay_sites(replays, stacks, rules),
                sampled: part.sampled(was_sampled),
                id: stack.id,
            }
        };
        main_first(sites.into_iter().map(row).collect())
    }
}

/// Merges the sites that have the same headline and folded module, such as one layer's and the next one's, and orders
/// them by the time of what they were merged into. `sites` come hottest first.
fn main_first(sites: Vec<CallSite>) -> (Option<MainCallSite>, Vec<CallSite>) {
    let (mut merged, mut places) = (Vec::<Vec<CallSite>>::new(), HashMap::default());
    for site in sites {
        let key = (site.telling_frame().cloned(), site.owner.folded_path(), site.owner.model_class.clone());
        let place = *places.entry(key).or_insert(merged.len());
        merged.resize_with(places.len(), Vec::new);
        merged[place].push(site);
    }
    let sum = |sites: &[CallSite], figure: fn(&CallSite) -> Option<u64>| {
        sites.iter().filter_map(figure).reduce(u64::saturating_add)
    };
    let [own_time, samples, launches]: [fn(&CallSite) -> _; 3] =
        [|site| site.sampled.own_time_ns, |site| site.sampled.samples, |site| Some(site.launches)];
    merged.sort_rows_by_key(|sites| Reverse([own_time, samples, launches].map(|figure| sum(sites, figure))));
    let main = merged.first().map(|sites| {
        let module = sites[0].owner.folded_path();
        MainCallSite {
            label: sites[0].label() + &module.as_ref().map(|path| format!(" in {path}")).unwrap_or_default(),
            headline: sites[0].telling_frame().cloned(),
            module,
            launches: sum(sites, launches).unwrap_or(0),
            own_time_ns: sum(sites, own_time),
            others: merged.len() - 1,
        }
    });
    (main, merged.into_iter().flatten().collect())
}

fn replay_sites(replays: BTreeMap<StackIndex, LaunchTally>, stacks: &Stacks, rules: &Rules) -> Vec<ReplaySite> {
    let mut replays: Vec<_> = replays.into_iter().map(|(index, part)| (index, stacks.get(index), part)).collect();
    replays.sort_rows_by_key(|(_, stack, part)| (Reverse(part.heat()), *stack));
    let row = |(index, stack, part): (StackIndex, &Stack, LaunchTally)| ReplaySite {
        launches: part.launches,
        time_ns: part.total_ns(),
        frames: stack.frames.clone(),
        truncated: stack.truncated,
        headline: stacks.headline(index, rules).frame,
    };
    replays.into_iter().map(row).collect()
}
