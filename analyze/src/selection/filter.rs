//! A selection in the ids of one input, and its verdict on each process, device and scope.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use capture::*;
use foldhash::HashSet;
use wire::TorchRange;

use super::{Selection, SelectionError};
use crate::identity::Devices;

/// Whether events of a scope are selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// Only of samples: some of the launches that they may come from are.
    Partly,
    Yes,
}

impl Verdict {
    fn of(is_constrained: bool, is_shared: bool, matches: impl FnOnce() -> bool) -> Self {
        match (is_constrained, is_shared) {
            (false, _) => Self::Yes,
            (true, true) => Self::Partly,
            (true, false) if matches() => Self::Yes,
            (true, false) => Self::No,
        }
    }
}

/// A selection in the ids of one input.
#[derive(Clone, Default)]
pub struct Filter {
    pub(super) selection: Selection,
    /// `None` for all.
    processes: Option<HashSet<ProcessId>>,
    devices: Option<HashSet<(ProcessId, u32)>>,
    pub(super) parts: Vec<Part>,
    /// The names that were asked for, and every range within one of those.
    pub(super) range_names: HashSet<TextId>,
    pub(super) ranges: Option<HashSet<RangeId>>,
    /// The processes whose start-up is left out.
    pub(super) started: HashSet<ProcessId>,
    stepped: HashSet<ProcessId>,
    has_capture_ranges: bool,
}

impl Filter {
    pub fn for_inputs(inputs: &[&Definitions], selection: &Selection) -> Result<Vec<Self>, SelectionError> {
        let devices = Devices::of(inputs);
        let processes = || inputs.iter().flat_map(|definitions| definitions.processes.values());
        let known: Vec<_> = devices.rows.iter().map(|device| device.index).collect();
        if let Some(&absent) = selection.devices.iter().find(|index| !known.contains(index)) {
            return Err(SelectionError::Device(absent, known));
        }
        let ranks: BTreeSet<_> = processes().filter_map(|process| process.rank).collect();
        if let Some(&absent) = selection.ranks.iter().find(|rank| !ranks.contains(rank)) {
            return Err(SelectionError::Rank(absent, Vec::from_iter(ranks)));
        }
        if selection.phases.len() + selection.tokens.len() > 0 && !processes().any(|process| process.stepped) {
            return Err(SelectionError::NoSteps);
        }
        let (mut parts, mut names) = (Vec::new(), Vec::new());
        for wanted in &selection.ranges {
            let is_part = |number: &u32| inputs.iter().any(|input| input.capture_ranges.contains_key(number));
            match wanted.parse().ok().filter(is_part) {
                Some(number) => parts.push(Part(number)),
                None if inputs.iter().any(|input| ranges_named(input, wanted).next().is_some()) => names.push(wanted),
                None => return Err(SelectionError::Range(wanted.clone())),
            }
        }
        let filter = |(index, definitions): (usize, &&Definitions)| {
            let those = |test: &dyn Fn(&Process) -> bool| -> HashSet<_> {
                definitions.processes.iter().filter(|(_, process)| test(process)).map(|(id, _)| *id).collect()
            };
            let on_devices: HashSet<_> = (definitions.processes.iter())
                .flat_map(|(&id, process)| process.devices.keys().map(move |&ordinal| (id, ordinal)))
                .filter(|&(id, ordinal)| {
                    devices.index(index, id, ordinal).is_some_and(|at| selection.devices.contains(&at))
                })
                .collect();
            let mut chosen = those(&|process| {
                selection.ranks.is_empty() || process.rank.is_some_and(|rank| selection.ranks.contains(&rank))
            });
            chosen.retain(|id| selection.devices.is_empty() || on_devices.iter().any(|(owner, _)| owner == id));
            let named: HashSet<_> = names.iter().flat_map(|name| ranges_named(definitions, name)).collect();
            let is_within = |id: &RangeId| definitions.ranges_around(*id).any(|(around, _)| named.contains(&around));
            let stepped = those(&|process| process.stepped);
            // An imported file begins in the middle of a run.
            let keeps_startup = selection.keeps_startup() || definitions.imported_from().is_some();
            Self {
                selection: selection.clone(),
                processes: (selection.ranks.len() + selection.devices.len() > 0).then_some(chosen),
                devices: (!selection.devices.is_empty()).then_some(on_devices),
                parts: parts.clone(),
                range_names: names_of_occurrences(definitions, &named),
                ranges: (!names.is_empty()).then(|| definitions.ranges.keys().copied().filter(is_within).collect()),
                started: if keeps_startup { HashSet::default() } else { stepped.clone() },
                stepped,
                has_capture_ranges: !definitions.capture_ranges.is_empty(),
            }
        };
        Ok(inputs.iter().enumerate().map(filter).collect())
    }

    pub(crate) fn selects_ranges(&self) -> bool {
        self.ranges.is_some()
    }

    pub fn keeps_process(&self, process: ProcessId) -> bool {
        self.processes.as_ref().is_none_or(|chosen| chosen.contains(&process))
    }

    pub fn keeps_device(&self, process: ProcessId, ordinal: u32) -> bool {
        self.keeps_process(process) && self.devices.as_ref().is_none_or(|chosen| chosen.contains(&(process, ordinal)))
    }

    pub fn keeps(&self, process: ProcessId, ordinal: u32, scope: Scope) -> bool {
        self.keeps_device(process, ordinal) && self.judge(process, scope) == Verdict::Yes
    }

    /// A step is in no annotated range, so only its phase, tokens and capture range count.
    pub fn keeps_step(&self, process: ProcessId, scope: Scope) -> bool {
        self.keeps_process(process) && self.judge_step(process, scope) == Verdict::Yes
    }

    pub(crate) fn keeps_part(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }

    /// Whether this is start-up, and left out for that reason alone.
    pub(crate) fn is_startup(&self, process: ProcessId, ordinal: u32, scope: Scope) -> bool {
        scope.phase == Phase::NONE && self.started.contains(&process) && self.keeps_device(process, ordinal)
    }

    pub(crate) fn judge(&self, process: ProcessId, scope: Scope) -> Verdict {
        let is_in_range = || self.ranges.as_ref().is_some_and(|ranges| ranges.contains(&scope.range));
        Verdict::of(self.ranges.is_some(), scope.range == Scope::SHARED.range, is_in_range)
            .min(self.judge_step(process, scope))
    }

    fn judge_step(&self, process: ProcessId, scope: Scope) -> Verdict {
        let Selection { phases, tokens, .. } = &self.selection;
        let counts = scope.tokens.counts();
        let has_tokens =
            |wanted: &RangeInclusive<u32>| wanted.start() <= counts.end() && counts.start() <= wanted.end();
        let is_of_phase = || phases.contains(&scope.phase) && self.stepped.contains(&process);
        let (shares_phase, shares_part) = (scope.phase == Scope::SHARED.phase, scope.part == Scope::SHARED.part);
        let verdicts = [
            Verdict::of(!phases.is_empty(), shares_phase, is_of_phase),
            Verdict::of(self.started.contains(&process), shares_phase, || scope.phase != Phase::NONE),
            Verdict::of(!tokens.is_empty(), scope.tokens == Scope::SHARED.tokens, || {
                scope.tokens.0 > 0 && tokens.iter().any(has_tokens)
            }),
            Verdict::of(!self.parts.is_empty(), shares_part, || self.parts.contains(&scope.part)),
            // Some of such samples may belong to launches that were not kept.
            Verdict::of(self.has_capture_ranges, shares_part, || true),
        ];
        verdicts.into_iter().min().unwrap_or(Verdict::Yes)
    }
}

/// In an import, each occurrence of one of PyTorch's ranges still has its counters in its name.
fn names_of_occurrences(definitions: &Definitions, ranges: &HashSet<RangeId>) -> HashSet<TextId> {
    let mut names: HashSet<_> = ranges.iter().map(|id| definitions.ranges[id].name).collect();
    let texts: HashSet<_> = names.iter().filter_map(|&id| definitions.text(id)).map(str::as_bytes).collect();
    let is_occurrence = |text: &str| {
        TorchRange::parse(text.as_bytes()).is_some_and(|parts| texts.contains(&parts.shared().concat()[..]))
    };
    if !texts.is_empty() {
        names.extend(definitions.texts.iter().filter(|(_, text)| is_occurrence(text)).map(|(id, _)| *id));
    }
    names
}

/// By `name` in any domain, or by `domain:name`. An operator's name stands for all its shapes.
fn ranges_named<'a>(definitions: &'a Definitions, wanted: &'a str) -> impl Iterator<Item = RangeId> + 'a {
    let is_named = move |path: &RangePath| {
        let [domain, name] = [path.domain, path.name].map(|id| definitions.text(id).unwrap_or_default());
        let operator = TorchRange::parse(name.as_bytes()).map(|parts| &name[..parts.name.len()]);
        let within_domain = wanted.strip_prefix(domain).and_then(|rest| rest.strip_prefix(':'));
        [Some(name), operator].into_iter().flatten().any(|name| wanted == name || within_domain == Some(name))
    };
    definitions.ranges.iter().filter(move |(_, path)| is_named(path)).map(|(id, _)| *id)
}
