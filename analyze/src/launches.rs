//! Counting launches. Each is seen twice, on the host and by tracing, and either side can miss some.

use std::sync::LazyLock;

use capture::*;
use foldhash::HashMap;

use crate::input::Input;

/// For each kernel of each process, the side that saw more gives the counts, so that none is counted twice.
#[derive(Default)]
pub struct HostLead(HashMap<(ProcessId, TextId), i128>);

impl HostLead {
    pub fn add(&mut self, kernel: (ProcessId, TextId), launched: u64, executed: u64) {
        *self.0.entry(kernel).or_default() += i128::from(launched) - i128::from(executed);
    }

    /// The launches of a part of `kernel`, once all of its parts have been added.
    pub fn launches(&self, kernel: (ProcessId, TextId), launched: u64, executed: u64) -> u64 {
        if self.0.get(&kernel).is_some_and(|&lead| lead > 0) { launched } else { executed }
    }
}

/// The summary's kernels, and then those that its replays of graphs launched. Each comes with the launches that the
/// host saw, and a replay's have an empty tally.
pub fn kernel_tallies<'a>(
    definitions: &'a Definitions,
    summary: &'a Summary,
) -> impl Iterator<Item = (Key, u64, &'a KernelTally)> {
    static EMPTY: LazyLock<KernelTally> = LazyLock::new(KernelTally::default);
    let mut graphs = HashMap::<(GraphId, RangeId), HashMap<Key, u64>>::default();
    let mut replayed = HashMap::default();
    for (replay, &count) in &summary.replays {
        // A graph has hundreds of nodes, but few that differ in more than their site.
        let kinds = graphs.entry((replay.graph, replay.scope.range)).or_insert_with(|| {
            let scope = Scope { range: replay.scope.range, ..Scope::default() };
            let (graph, mut kinds) =
                (ReplayKey { graph: replay.graph, scope, ..ReplayKey::default() }, HashMap::default());
            add_up(&mut kinds, definitions.kernels_of(&graph).map(|key| (Key { site: Site::default(), ..key }, 1)));
            kinds
        });
        let ReplayKey { process, device, scope, .. } = *replay;
        let launched = |(key, nodes): (&Key, &u64)| {
            let scope = Scope { range: key.scope.range, ..scope };
            (summary.rounded.apply(Key { process, device, scope, ..*key }), nodes.saturating_mul(count))
        };
        add_up(&mut replayed, kinds.iter().map(launched));
    }
    let replayed = replayed.into_iter().map(|(key, launched)| (key, launched, &*EMPTY));
    summary.kernels.iter().map(|(key, tally)| (key, tally.launched, tally)).chain(replayed)
}

/// A key's launches, and its tally.
pub(crate) type Counted<'a> = (Key, u64, &'a KernelTally);

pub(crate) fn counted_launches<'a>(input: &'a Input, takes: impl Fn(&Key) -> bool) -> Vec<Counted<'a>> {
    let mut rows: Vec<_> =
        kernel_tallies(input.definitions, &input.selected.summary).filter(|(key, ..)| takes(key)).collect();
    let mut lead = HostLead::default();
    rows.iter().for_each(|(key, launched, tally)| lead.add((key.process, key.name), *launched, tally.executed));
    rows.retain_mut(|(key, launches, tally)| {
        *launches = lead.launches((key.process, key.name), *launches, tally.executed);
        *launches > 0 || tally.executed > 0
    });
    rows
}

/// The same launches by call site, and by what `kept` leaves of their scope.
pub(crate) fn counted_sites(
    input: &Input,
    kept: fn(Scope) -> Scope,
) -> impl Iterator<Item = (SiteKey, u64, SiteTally)> + use<> {
    let (definitions, summary) = (input.definitions, &input.selected.summary);
    let mut replays = HashMap::default();
    let scoped = summary.replays.iter().map(|(key, count)| (ReplayKey { scope: kept(key.scope), ..*key }, *count));
    add_up(&mut replays, scoped);
    let replayed = replays.iter().flat_map(|(replay, &launched)| {
        let tally = SiteTally { launched, ..SiteTally::default() };
        definitions.kernels_of(replay).map(move |key| (SiteKey { scope: kept(key.scope), ..SiteKey::of(&key) }, tally))
    });
    let mut sites = NestedMap::default();
    let direct = summary.sites.iter().map(|(key, tally)| (SiteKey { scope: kept(key.scope), ..key }, *tally));
    sites.merge(direct.chain(replayed), SiteTally::merge);
    let (rows, mut lead) = (Vec::from_iter(sites.iter().map(|(key, tally)| (key, *tally))), HostLead::default());
    rows.iter().for_each(|(key, tally)| lead.add((key.process, key.name), tally.launched, tally.executed));
    let counted = rows
        .into_iter()
        .map(move |(key, tally)| (key, lead.launches((key.process, key.name), tally.launched, tally.executed), tally));
    counted.filter(|(_, launches, tally)| *launches > 0 || tally.executed > 0)
}
