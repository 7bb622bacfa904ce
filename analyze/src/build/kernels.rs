//! One row for each kernel name, over all inputs.

use std::collections::BTreeMap;

use capture::{Key, ModuleId, NOT_ISSUED, Phase, Resources, Scope, Shape, ShareKey, TextId, Tokens};
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

use super::Devices;
use super::Input;
use super::body::{Bodies, Run, Setting};
use super::call_sites::SiteTallies;
use super::launch_tally::LaunchTally;
use super::performance::Performance;
use super::{instructions, static_code};
use crate::facts::Facts;
use crate::kernel_names::{NamedKernel, UNKNOWN_KERNEL};
use crate::launches::{Counted, counted_sites};
use crate::report::*;
use crate::stacks::Stacks;
use crate::stalls;

/// A cubin, a launch's shape, and its step's tokens.
type VariantKey<'a> = (Option<&'a str>, Shape, Tokens);

#[derive(Default)]
struct Tally<'a> {
    all: LaunchTally,
    not_issued: Stalls,
    bodies: Bodies<'a>,
    sites: SiteTallies,
    variants: HashMap<VariantKey<'a>, (LaunchTally, Option<Resources>)>,
    /// The grids that stand for others near them.
    rounded: HashSet<[u32; 3]>,
    phases: BTreeMap<Phase, LaunchTally>,
    /// Some of its samples may be from any of its phases.
    shares_phases: bool,
    is_scaled: bool,
    /// Of a launch's resources, torch.profiler gives no more.
    has_only_registers: bool,
}

impl<'a> Tally<'a> {
    fn run(&mut self, input: &'a Input, module: ModuleId, setting: Setting) -> &mut Run {
        let body =
            self.bodies.entry(input.definitions.modules.get(&module).map(|module| module.hash.as_str())).or_default();
        body.code = body.code.or_else(|| input.code.get(&module).map(|code| &**code));
        let run = body.runs.entry(setting).or_default();
        run.lacks_cubin |= module == ModuleId::MISSING;
        run
    }
}

/// For each input, `counted` has its launches, and `scaled` the kernels whose samples were scaled to the selection.
pub fn rows<'a>(
    inputs: &'a [Input],
    counted: &[Vec<Counted>],
    scaled: &[HashSet<TextId>],
    devices: &Devices,
    rules: &Rules,
    was_sampled: bool,
) -> Vec<Kernel> {
    let mut tallies = HashMap::<&'a str, Tally<'a>>::default();
    let mut stacks = Stacks::default();
    for (index, input) in inputs.iter().enumerate() {
        let (definitions, summary) = (input.definitions, &input.selected.summary);
        let name = |id: TextId| definitions.text(id).unwrap_or(UNKNOWN_KERNEL);
        let variant = |key: &Key| {
            (definitions.modules.get(&key.module).map(|module| module.hash.as_str()), key.shape, key.scope.tokens)
        };
        let phase = |key: &Key| {
            definitions.processes.get(&key.process).filter(|process| process.stepped).map(|_| key.scope.phase)
        };
        let mut settings = HashMap::default();
        let mut setting = |process, ordinal| {
            *settings.entry((process, ordinal)).or_insert_with(|| Setting {
                device: devices.first_of_same_model(index, process, ordinal),
                period: definitions.processes.get(&process).and_then(|process| Facts::of(process).period),
            })
        };
        stacks.begin_input();

        for &(key, launches, tally) in &counted[index] {
            let kernel = tallies.entry(name(key.name)).or_default();
            kernel.all.add_tally(launches, tally);
            phase(&key)
                .into_iter()
                .for_each(|phase| kernel.phases.entry(phase).or_default().add_tally(launches, tally));
            if summary.rounded.covers(&key) {
                kernel.rounded.insert(key.shape.grid);
            }
            let (part, resources) = kernel.variants.entry(variant(&key)).or_default();
            part.add_tally(launches, tally);
            let traced = (tally.executed > tally.estimated).then_some(key.resources);
            *resources = (*resources).max(traced);
            kernel.has_only_registers |= definitions.imported_from() == Some("torch.profiler");
            let run = kernel.run(input, key.module, setting(key.process, key.device));
            run.shapes.entry(key.shape).or_default().add(launches, tally.own, traced);
        }
        for (key, launches, tally) in counted_sites(input, |_| Scope::default()) {
            let (site, replayed_by) =
                (stacks.site(definitions, key.site), stacks.index(definitions, key.site.replay_stack));
            let sites = &mut tallies.entry(name(key.name)).or_default().sites;
            sites.add(site, replayed_by, launches, &tally.durations.into());
            sites.part(site).own.merge(tally.own);
        }
        // The ranks run the same code, so their samples are added up before any name is looked at.
        let mut sampled = BTreeMap::<_, HashMap<_, u64>>::new();
        for (key, rows) in summary.samples.groups() {
            let kernel = tallies.entry(name(key.name)).or_default();
            kernel.shares_phases |= key.scope.phase == Scope::SHARED.phase;
            kernel.is_scaled |= scaled[index].contains(&key.name);
            let totals = sampled.entry((key.name, key.module, setting(key.process, key.device))).or_default();
            capture::add_up(totals, rows.iter().map(|(place, count)| (*place, *count)));
        }
        for ((function, module, setting), totals) in sampled {
            let kernel = tallies.entry(name(function)).or_default();
            for ((pc, reason), count) in totals {
                let (reason, run) = (definitions.text(reason).unwrap_or("unknown"), kernel.run(input, module, setting));
                if let Some(base) = reason.strip_suffix(NOT_ISSUED) {
                    stalls::add(run.not_issued.entry(pc).or_default(), base, count);
                    stalls::add(&mut kernel.not_issued, base, count);
                } else {
                    stalls::add(run.stalls.entry(pc).or_default(), reason, count);
                    kernel.all.add_samples(Some(reason), count);
                }
            }
        }
        for (ShareKey { of, by_site, reason }, &count) in summary.shares.iter() {
            let kernel = tallies.entry(name(of.name)).or_default();
            if let Some(phase) = phase(&of).filter(|_| !by_site) {
                kernel.phases.entry(phase).or_default().add_samples(None, count);
            }
            let part = if by_site {
                kernel.sites.part(stacks.site(definitions, of.site))
            } else {
                &mut kernel.variants.entry(variant(&of)).or_default().0
            };
            part.add_samples(definitions.text(reason), count);
        }
    }
    tallies.into_iter().map(|(name, tally)| row(name, tally, &stacks, &devices.rows, rules, was_sampled)).collect()
}

fn row(name: &str, tally: Tally, stacks: &Stacks, devices: &[Device], rules: &Rules, was_sampled: bool) -> Kernel {
    let NamedKernel { demangled, described, .. } = NamedKernel::of(name, rules);
    let instructions::Rows { instructions, lines, lines_missing } = instructions::rows(name, &tally.bodies);
    let performance = Performance { name, bodies: &tally.bodies, devices };
    let roofline = if was_sampled {
        performance.roofline(described.tile.as_deref())
    } else {
        Err("a roofline needs PC sampling".into())
    };
    let SampleShare { samples, stalls, .. } = tally.all.sampled(was_sampled);
    let mut sites = tally.sites;
    sites.share_out(tally.variants.values().map(|(part, _)| part.samples()).fold(0, u64::saturating_add));
    let mut variants: Vec<_> = tally.variants.into_iter().collect();
    variants.sort_rows_by_key(|(key, (part, _))| (std::cmp::Reverse(part.heat()), *key));
    let variants: Vec<_> = (variants.into_iter())
        .map(|((module, shape, tokens), (part, resources))| {
            let grid_estimated = tally.rounded.contains(&shape.grid);
            Variant {
                tokens: token_class(tokens),
                grid_estimated,
                occupancy: performance.occupancy(module, &shape).map(|found| Occupancy { grid_estimated, ..found }),
                ..variant(module, shape, &part, resources, tally.has_only_registers, was_sampled)
            }
        })
        .collect();
    let mut phases: Vec<_> = tally.phases.iter().collect();
    phases.sort_rows_by_key(|(_, part)| std::cmp::Reverse(part.heat()));
    let samples_estimated = tally.is_scaled || tally.shares_phases && phases.len() > 1;
    let phases = (phases.into_iter())
        .map(|(phase, part)| KernelPhase {
            phase: phase.name(),
            launches: part.launches,
            time_ns: Times::of(&part.durations),
            own_time_ns: part.own_time_ns(),
            time_estimated: part.estimated > 0,
            samples: part.sampled(was_sampled).samples,
            samples_estimated,
        })
        .collect();
    let (main_call_site, mut call_sites) = sites.rows(stacks, rules, was_sampled);
    call_sites.iter_mut().for_each(|site| site.sampled.time_estimated = site.via_graph && tally.all.estimated > 0);
    Kernel {
        name: name.to_owned(),
        demangled,
        label: described.label,
        class: described.class,
        library: described.library,
        tile: described.tile,
        data_type: described.data_type,
        architecture: described.architecture,
        layout: described.layout,
        launches: tally.all.launches,
        timed_launches: tally.all.durations.count,
        time_ns: Times::of(&tally.all.durations),
        own_time_ns: tally.all.own_time_ns(),
        time_estimated: tally.all.estimated > 0,
        estimated_time_ns: tally.all.estimated_ns,
        share: None,
        samples,
        samples_estimated: tally.is_scaled,
        dependency_wait_samples: None,
        warp_states: stalls.as_ref().and_then(stalls::warp_states),
        stall_families: stalls.as_ref().map(stalls::families).unwrap_or_default(),
        issue_slot_use: stalls.as_ref().and_then(|all| stalls::issue_slot_use(all, &tally.not_issued)),
        stalls,
        not_issued: was_sampled.then_some(tally.not_issued),
        instructions,
        lines,
        lines_missing,
        main_call_site,
        call_sites,
        occupancy: variants.first().and_then(|variant| variant.occupancy),
        variants,
        phases,
        roofline_missing: roofline.as_ref().err().cloned(),
        roofline: roofline.ok(),
        static_code: static_code::describe(name, &tally.bodies),
        ncu_command: None,
        operators: Vec::new(),
    }
}

fn variant(
    module: Option<&str>,
    shape: Shape,
    part: &LaunchTally,
    resources: Option<Resources>,
    has_only_registers: bool,
    was_sampled: bool,
) -> Variant {
    let shape = Some(shape).filter(|shape| *shape != Shape::default());
    let memory = resources.filter(|_| !has_only_registers);
    Variant {
        module: module.map(str::to_owned),
        triton: None,
        grid: shape.map(|shape| shape.grid),
        grid_estimated: false,
        block: shape.map(|shape| shape.block),
        dynamic_shared_bytes: shape.map(|shape| shape.dynamic_shared),
        cluster: resources.map(|resources| resources.cluster).filter(|&cluster| cluster != [0; 3]),
        registers_per_thread: resources.map(|resources| resources.registers).filter(|&registers| registers > 0),
        static_shared_bytes: memory.map(|resources| resources.static_shared),
        local_bytes_per_thread: memory.map(|resources| resources.local_per_thread),
        launches: part.launches,
        time_ns: Times::of(&part.durations),
        own: part.own,
        tokens: None,
        occupancy: None,
        sampled: part.sampled(was_sampled),
    }
}
