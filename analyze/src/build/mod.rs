//! From summaries to the report.

mod body;
mod call_sites;
mod cut;
mod energy;
mod instructions;
mod kernels;
mod launch_tally;
mod metrics;
mod model;
mod ncu;
mod notes;
mod operators;
mod overhead;
mod performance;
mod provenance;
mod runs;
mod scopes;
mod sites;
mod static_code;
mod steps;
mod triton;
mod unknown;

use std::collections::BTreeMap;

use capture::{Counter, Span, TransferTally};
use names::Rules;
use sorting::SortRows;

pub(crate) use self::performance::hardware;
pub use self::provenance::source_kind;
pub(crate) use self::sites::describe_sites;
pub use self::sites::{SiteOperator, SiteTotal, Sites};
use crate::dependency_wait::take_dependency_waits;
use crate::findings::{self, Program, Thresholds};
use crate::host_profile::host_profile;
use crate::identity::Devices;
use crate::input::Input;
use crate::launches::counted_launches;
use crate::positions::Positions;
use crate::report::*;
use crate::route::Route;
use crate::selection::{Filter, SelectedKernels, Selection, SelectionError};
use crate::{budget, stalls, timeline};

#[derive(Clone)]
pub struct Options {
    pub rules: Rules,
    pub thresholds: Thresholds,
    pub selection: Selection,
    /// Keeps the kernels whose name or label contains this, in any case.
    pub kernel: Option<String>,
    /// Adds the host profile, which has too many stacks to be in every report.
    pub host: bool,
    /// The kernels are split by their operators, which [`crate::Grouping::Operator`] needs.
    pub by_operator: bool,
    /// Each class of tokens gets its measured budget, if the window is short enough to read that quickly.
    pub exact_classes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rules: Rules::builtin(),
            thresholds: Thresholds::default(),
            selection: Selection::default(),
            kernel: None,
            host: false,
            by_operator: false,
            exact_classes: false,
        }
    }
}

pub fn build_report(mut inputs: Vec<Input>, options: &Options) -> Result<Report, SelectionError> {
    let definitions: Vec<_> = inputs.iter().map(|input| input.definitions).collect();
    let mut devices = Devices::of(&definitions);
    let filters = Filter::for_inputs(&definitions, &options.selection)?;
    let collectives = timeline::Matched::of(&inputs, &filters, &devices, &options.rules);
    collectives.shorten_steps(&mut inputs);
    let startup = scopes::startup(&inputs, &filters);
    let unmatched = scopes::unmatched_selection(&inputs, &options.selection);
    let warm_up = ncu::WarmUp::of(&inputs, &filters);
    let cut = |(input, filter): (&mut Input, _)| cut::cut(&mut input.selected.summary, filter, input.definitions);
    let scaled: Vec<_> = inputs.iter_mut().zip(&filters).map(cut).collect();
    let mut dependency_waits = foldhash::HashMap::default();
    for Input { selected, definitions, code, .. } in &mut inputs {
        capture::add_up(&mut dependency_waits, take_dependency_waits(&mut selected.summary, definitions, code));
    }
    let counted: Vec<_> = inputs.iter().map(|input| counted_launches(input, |_| true)).collect();
    metrics::fill(&mut devices, &inputs);
    let processes = provenance::processes(&inputs, &devices);
    let modes: Vec<_> = ["sample", "trace"]
        .into_iter()
        .filter(|mode| processes.iter().any(|process| process.modes.contains(mode)))
        .collect();
    let was_sampled = modes.contains(&"sample");
    let mut kernels = kernels::rows(&inputs, &counted, &scaled, &devices, &options.rules, was_sampled);
    triton::fill(&mut kernels, &inputs);
    if options.by_operator {
        operators::split(&mut kernels, &inputs, &devices, &options.rules);
    }
    let count = |counter| {
        let counts = inputs.iter().flat_map(|input| &input.selected.summary.counts);
        counts.filter(|(key, _)| key.counter == counter).map(|(_, amount)| *amount).fold(0, u64::saturating_add)
    };
    let whole_graphs = scopes::whole_graphs(&inputs, &filters);
    let totals = Totals { whole_graphs, ..totals(&kernels, was_sampled, count(Counter::NON_USER_SAMPLES)) };
    for kernel in &mut kernels {
        kernel.share = totals.share_of(kernel.own_time_ns, kernel.samples);
        kernel.dependency_wait_samples = dependency_waits.get(kernel.name.as_str()).copied();
    }
    kernels.sort_rows_by(|a, b| {
        b.share
            .unwrap_or(-1.0)
            .total_cmp(&a.share.unwrap_or(-1.0))
            .then(heat(b).cmp(&heat(a)))
            .then_with(|| a.name.cmp(&b.name))
    });

    let untimed = totals.launches.saturating_sub(totals.timed_launches);
    // While an engine runs, its latest launches have no records yet.
    let awaits_no_times = modes.contains(&"trace") && !inputs.iter().any(|input| input.is_live);
    let tracing_fell_silent = awaits_no_times && untimed > count(Counter::LOST_RECORDS);
    let source = Source {
        kind: source_kind(&definitions),
        runs: runs::count(&inputs),
        notes: notes::collect(&inputs, &modes, &kernels),
        modes,
        live: inputs.iter().any(|input| input.is_live),
    };
    let interval = |span: fn(&Input) -> Option<Span>| Span::around(inputs.iter().filter_map(span)).map(Interval::from);
    let mut steps =
        steps::describe(&inputs, &filters, &devices, &collectives, &options.rules, startup, scopes::between(&counted));
    let capture_ranges = scopes::capture_ranges(&inputs, &filters, &counted);
    let ranges = scopes::annotated_ranges(&inputs, &counted, &totals);
    // The timeline needs as much memory again.
    drop(counted);
    let timeline = timeline::analyze(&inputs, &filters, &devices, &collectives, &options.rules);
    let selected = SelectedKernels::of_all(&inputs, &filters, &kernels);
    let positions = Positions::of(&selected, &kernels);
    if let Some(steps) = &mut steps {
        let sources = budget::Sources {
            inputs: &selected,
            kernels: &kernels,
            positions: &positions,
            collectives: &collectives,
            timeline: timeline.as_ref(),
            devices: &devices,
            rules: &options.rules,
            has_unknown_graphs: totals.whole_graphs.is_some(),
        };
        budget::fill(steps, &sources);
    }
    let positions = positions.groups(&selected, &kernels);
    let mut report = Report {
        schema: SCHEMA,
        source,
        environment: provenance::environment(&inputs),
        window: Window {
            events: interval(|input| input.selected.summary.span),
            retained_events: interval(|input| input.raw_span),
            retained_summaries: interval(|input| input.span),
            retained_spikes: inputs.iter().flat_map(|input| input.spikes.iter().copied()).map(Interval::from).collect(),
        },
        energy: energy::describe(&inputs, &devices, steps.as_ref()),
        steps,
        capture_ranges,
        ranges,
        timeline,
        memory: timeline::memory(&inputs, &devices, &options.rules),
        devices: devices.rows,
        processes,
        totals,
        kernels,
        transfers: transfers(&inputs),
        groups: None,
        host: options.host.then(|| host_profile(&inputs, &options.rules)),
        positions,
        tree: None,
        hangs: Vec::new(),
        findings: Vec::new(),
        findings_explain: None,
        loss: Loss {
            records: count(Counter::LOST_RECORDS).saturating_add(count(Counter::UNRETURNED_LAUNCHES)),
            launches: count(Counter::UNRECORDED_LAUNCHES).saturating_add(if awaits_no_times { untimed } else { 0 }),
            samples: count(Counter::LOST_SAMPLES),
            stacks: count(Counter::LOST_STACKS),
            cubins: count(Counter::LOST_CUBINS),
            unmatched_kernels: count(Counter::UNMATCHED_KERNELS),
            is_lower_bound: count(Counter::UNCOUNTED_LOSSES) > 0
                || tracing_fell_silent
                || inputs.iter().any(notes::has_gaps),
        },
        overhead: overhead::measured(&inputs),
    };
    report.source.notes.splice(..0, report.source.about_runs().into_iter().chain(unmatched));
    report.source.notes.extend(unknown::notes(&report));
    report.source.notes.extend(notes::about_whole_graphs(&report, count(Counter::EVENLY_DIVIDED_NS)));
    report.source.notes.extend(notes::about_start_wait(&report));
    (report.findings, report.findings_explain) = findings::find(&report, &Program::of(&inputs), &options.thresholds);
    ncu::fill(&mut report, &warm_up);
    if let Some(wanted) = &options.kernel {
        report.kernels.retain(|kernel| kernel.is_named(wanted));
        let labels: Vec<_> = report.kernels.iter().map(|kernel| &kernel.label).collect();
        report.positions.retain(|position| position.kernels.iter().any(|label| labels.contains(&label)));
        report.findings.retain(|finding| {
            finding.kernel.as_ref().is_none_or(|name| report.kernels.iter().any(|kernel| kernel.name == *name))
        });
    }
    Ok(report)
}

fn heat(kernel: &Kernel) -> (Option<u64>, Option<u64>, u64) {
    (kernel.own_time_ns, kernel.samples, kernel.launches)
}

fn totals(kernels: &[Kernel], was_sampled: bool, driver_samples: u64) -> Totals {
    let (mut all, mut not_issued) = (Stalls::new(), Stalls::new());
    kernels.iter().filter_map(|kernel| kernel.stalls.as_ref()).for_each(|own| stalls::merge(&mut all, own));
    kernels.iter().filter_map(|kernel| kernel.not_issued.as_ref()).for_each(|own| stalls::merge(&mut not_issued, own));
    let sum = |figure: fn(&Kernel) -> u64| kernels.iter().map(figure).fold(0, u64::saturating_add);
    let (launches, timed_launches) = (sum(|kernel| kernel.launches), sum(|kernel| kernel.timed_launches));
    Totals {
        kernels: kernels.len(),
        launches,
        timed_launches,
        shares_are_of_samples: timed_launches < launches.div_ceil(2).max(1) && !all.is_empty(),
        time_ns: kernels.iter().filter_map(|kernel| Some(kernel.time_ns?.total)).reduce(u64::saturating_add),
        own_time_ns: kernels.iter().filter_map(|kernel| kernel.own_time_ns).reduce(u64::saturating_add),
        estimated_time_ns: sum(|kernel| kernel.estimated_time_ns),
        samples: was_sampled.then(|| stalls::total(&all)),
        warp_states: stalls::warp_states(&all),
        stall_families: stalls::families(&all),
        issue_slot_use: stalls::issue_slot_use(&all, &not_issued),
        stalls: was_sampled.then_some(all),
        whole_graphs: None,
        driver_samples: was_sampled.then_some(driver_samples),
    }
}

fn transfers(inputs: &[Input]) -> Vec<Transfer> {
    let mut by_kind = BTreeMap::<&'static str, TransferTally>::new();
    for (key, tally) in inputs.iter().flat_map(|input| &input.selected.summary.transfers) {
        by_kind.entry(Route::of(key).words()).or_default().merge(tally);
    }
    let row = |(kind, tally): (_, TransferTally)| Transfer {
        kind,
        count: tally.count,
        bytes: tally.bytes,
        time_ns: (tally.timed > 0).then_some(tally.duration),
    };
    let mut rows: Vec<_> = by_kind.into_iter().map(row).collect();
    rows.sort_rows_by_key(|row| std::cmp::Reverse(row.time_ns));
    rows
}
