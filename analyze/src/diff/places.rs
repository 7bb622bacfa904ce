//! Changes by call site and by source line, which stay the same when line numbers or install paths move.

use std::collections::{BTreeMap, BTreeSet};

use sorting::SortRows;

use super::cost::{Cost, Measured, Priced, StallMix};
use super::document::{Costs, GroupChange};
use super::pairing::{Paired, Pairing, lasting_name, stem};
use crate::call_site_contexts::CallSiteContexts;
use crate::report::{Frame, line_label};

/// The launches from one place, whether into a graph or not.
#[derive(Default)]
pub struct Site<'a> {
    frame: Option<&'a Frame>,
    /// Its modules, or the caller that tells it from others with the same frame.
    context: Option<String>,
    cost: Cost,
    pub kernels: BTreeSet<&'a str>,
    stems: BTreeSet<String>,
}

impl<'a> Site<'a> {
    fn function(&self) -> Option<(&'a str, Option<&'a str>)> {
        self.frame.map(|frame| (frame.function.as_str(), frame.file.as_deref().map(lasting_name)))
    }

    fn line(&self) -> Option<u32> {
        self.frame?.line
    }

    /// The context without its line, and that line.
    fn caller(&self) -> (String, Option<u32>) {
        let context = self.context.as_deref().unwrap_or_default();
        let numbered = context.rsplit_once(':').and_then(|(place, line)| Some((place, Some(line.parse().ok()?))));
        let (place, line) = numbered.unwrap_or((context, None));
        (place.to_owned(), line)
    }

    fn label(&self) -> String {
        self.frame.map_or("(no stack)".into(), Frame::label)
    }
}

/// Empty unless both sides have stacks.
pub fn pair_sites<'a>(sides: [&[Priced<'a>]; 2]) -> Vec<Paired<Site<'a>>> {
    if sides.iter().any(|side| side.iter().all(|priced| priced.sites.is_empty())) {
        return Vec::new();
    }
    Pairing::of(sides.map(sites))
        .by(|site| Some((site.function(), site.caller().0, site.stems.clone())))
        .by(|site| Some((site.function(), site.caller(), site.line())))
        .by(|site| Some((site.function(), site.caller().0)))
        .by(|site| Some((site.function(), site.stems.clone())))
        .finish()
}

/// In the order of the source.
fn sites<'a>(kernels: &[Priced<'a>]) -> Vec<Site<'a>> {
    let contexts = CallSiteContexts::among(kernels.iter().flat_map(|priced| &priced.sites).map(|(site, _)| *site));
    let mut sites = BTreeMap::<_, Site>::new();
    for priced in kernels {
        let known = priced.sites.iter().map(|(site, cost)| (site.telling_frame(), contexts.context(site), *cost));
        for (frame, context, cost) in known.chain(priced.sites.is_empty().then_some((None, None, priced.cost))) {
            let site = sites.entry((frame, context.clone())).or_insert(Site { frame, context, ..Site::default() });
            site.cost += cost;
            if site.kernels.insert(&priced.kernel.name) {
                site.stems.insert(stem(priced.kernel));
            }
        }
    }
    let mut sites: Vec<_> = sites.into_values().collect();
    sites.sort_rows_by_key(|site| (site.line(), site.caller().1));
    sites
}

pub fn site_changes(sites: &[Paired<Site>], measured: Measured) -> Vec<GroupChange> {
    let change = |pair: &Paired<Site>| {
        group(pair, Site::label, pair.latest().context.clone(), measured.compare(pair.each(|site| site.cost)))
    };
    ranked(sites.iter().map(change).collect())
}

struct Line<'a> {
    file: &'a str,
    number: u32,
    text: Option<&'a str>,
    cost: Cost,
    stalls: StallMix,
}

/// Empty unless both sides have lines.
pub fn line_changes(sides: [&[Priced]; 2], measured: Measured) -> Vec<GroupChange> {
    let sides = sides.map(lines);
    if sides.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    let pairs = Pairing::of(sides)
        .by(|line| Some((lasting_name(line.file), line.text?)))
        .by(|line| Some((lasting_name(line.file), line.number, line.text)))
        .by(|line| Some((lasting_name(line.file), line.number)))
        .finish();
    let change = |pair: &Paired<Line>| {
        let costs = Costs { launches: None, ..measured.compare(pair.each(|line| line.cost)) };
        let label = |line: &Line| line_label(line.file, line.number);
        GroupChange {
            stalls: pair.both().map(|both| StallMix::compare(both.map(|line| &line.stalls))).unwrap_or_default(),
            ..group(pair, label, pair.latest().text.map(str::to_owned), costs)
        }
    };
    ranked(pairs.iter().map(change).collect())
}

fn lines<'a>(kernels: &[Priced<'a>]) -> Vec<Line<'a>> {
    let mut lines = BTreeMap::new();
    for priced in kernels {
        let all = priced.kernel.samples.unwrap_or(0).max(1);
        for line in priced.kernel.lines.iter().filter(|line| line.samples > 0) {
            let (file, number, text) = (line.file.as_str(), line.line, line.text.as_deref().map(str::trim));
            let fresh = || Line { file, number, text, cost: Cost::default(), stalls: StallMix::default() };
            let row = lines.entry((number, file)).or_insert_with(fresh);
            row.cost.time += priced.cost.time.part(line.samples, all);
            row.cost.samples += priced.cost.samples.part(line.samples, all);
            row.stalls.add(priced, &line.stalls);
        }
    }
    lines.into_values().collect()
}

pub fn class_changes(sides: [&[Priced]; 2], measured: Measured) -> Vec<GroupChange> {
    let classes = sides.map(|kernels| {
        let mut classes = BTreeMap::<&str, Cost>::new();
        kernels.iter().for_each(|priced| *classes.entry(&priced.kernel.class).or_default() += priced.cost);
        Vec::from_iter(classes)
    });
    let change = |pair: &Paired<(&str, Cost)>| {
        group(pair, |(class, _)| (*class).into(), None, measured.compare(pair.each(|(_, cost)| *cost)))
    };
    ranked(Pairing::of(classes).by(|(class, _)| Some(*class)).finish().iter().map(change).collect())
}

fn group<T>(pair: &Paired<T>, label: impl Fn(&T) -> String, detail: Option<String>, costs: Costs) -> GroupChange {
    let (old_label, label) = (pair.0[0].as_ref().map(&label), label(pair.latest()));
    let old_label = old_label.filter(|old| *old != label);
    GroupChange { label, old_label, detail, status: pair.status(), costs, stalls: Vec::new() }
}

fn ranked(mut groups: Vec<GroupChange>) -> Vec<GroupChange> {
    groups.sort_rows_by(|a, b| a.costs.order(&b.costs));
    groups
}
