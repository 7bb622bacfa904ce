//! Divides the steps' kernel time among their requests, and each request's among classes and kernels.

use std::collections::BTreeMap;

use analyze::divide;
use capture::{Batch, CaptureError, Definitions, Key, ProcessId, Span, Step, TextId};
use foldhash::HashMap;
use names::Rules;
use sorting::SortRows;

use crate::EngineEvents;
use crate::document::{ClassTime, KernelTime};
use crate::lives::Life;
use crate::turns::{Turn, kernel_time};

/// For the kernels of a step that the window or the selection left out.
const LEFT_OUT: &str = "not selected";

/// A process and a step's number.
type StepId = (ProcessId, u32);

/// The executions of one kernel in one launch: a single one, or the estimates for a graph that was timed as a whole.
struct Executions {
    step: StepId,
    name: TextId,
    launched: u64,
    count: u64,
    own_time: u64,
    is_estimated: bool,
}

fn executions_in_steps(events: &Batch) -> impl Iterator<Item = Executions> {
    let timed = events.kernels.iter().map(|row| (row.key, row.step, row.time, 1, row.own_time(), false));
    let estimated = events.graph_runs.iter().flat_map(|run| {
        let kernels = events.estimated_kernels([run]).into_iter();
        kernels.map(|kernel| (kernel.key, run.step, run.time, kernel.own.count, kernel.own.total, true))
    });
    timed.chain(estimated).filter_map(|(key, step, launched, count, own_time, is_estimated)| {
        let Key { process, name, scope, .. } = events.keys[key as usize];
        let step = (process, step);
        scope.phase.is_step().then_some(Executions { step, name, launched, count, own_time, is_estimated })
    })
}

fn describe(definitions: &Definitions, name: TextId, rules: &Rules) -> KernelTime {
    let name = definitions.text(name).unwrap_or(analyze::UNKNOWN_KERNEL);
    let names::KernelName { label, class, .. } = rules.describe(name, &symbolize::demangle(name));
    KernelTime { name: name.to_owned(), label, class, launches: 0, gpu_ns: 0 }
}

/// The kernel time of each step of one input, by class of kernel.
#[derive(Default)]
pub(crate) struct ClassTimes {
    /// Each class with whether its times are estimates, in the order in which they were first seen.
    classes: Vec<(String, bool)>,
    class_of: HashMap<(TextId, bool), usize>,
    steps: HashMap<StepId, StepTimes>,
}

struct StepTimes {
    /// From its first launch to its last.
    launched: Span,
    /// Each with its position among the classes.
    times: Vec<(usize, u64)>,
}

impl ClassTimes {
    pub fn add(&mut self, events: &Batch, definitions: &Definitions, rules: &Rules) {
        executions_in_steps(events).for_each(|Executions { step, name, launched, own_time, is_estimated, .. }| {
            let class = *self.class_of.entry((name, is_estimated)).or_insert_with(|| {
                position_in(&mut self.classes, (describe(definitions, name, rules).class, is_estimated))
            });
            let first = || StepTimes { launched: Span { from: launched, to: launched }, times: Vec::new() };
            let step = self.steps.entry(step).or_insert_with(first);
            step.launched = Span { from: step.launched.from.min(launched), to: step.launched.to.max(launched) };
            match step.times.iter_mut().find(|(known, _)| *known == class) {
                Some((_, time)) => *time = time.saturating_add(own_time),
                None => step.times.push((class, own_time)),
            }
        });
    }

    /// Adds its classes to `all`, and returns their positions there. The order decides which class gets a nanosecond
    /// that rounding leaves over. Timed kernels come first, so that it does not depend on where batches end.
    fn merge_classes(&self, all: &mut Vec<String>) -> Vec<usize> {
        let timed = self.classes.iter().filter(|(_, is_estimated)| !is_estimated);
        timed.for_each(|(class, _)| _ = position_in(all, class.clone()));
        self.classes.iter().map(|(class, _)| position_in(all, class.clone())).collect()
    }
}

/// Adds `value` if it is new.
fn position_in<T: PartialEq>(list: &mut Vec<T>, value: T) -> usize {
    list.iter().position(|known| *known == value).unwrap_or_else(|| {
        list.push(value);
        list.len() - 1
    })
}

pub(crate) struct Shares {
    classes: Vec<String>,
    /// By life and class. Empty where none of its steps was timed.
    times: Vec<Vec<u64>>,
}

/// The parts of a step's kernel time, and last what is missing from them.
fn weights(step: &Step, parts: impl Iterator<Item = u64> + Clone) -> Vec<f64> {
    let missing = step.kernel_time.saturating_sub(parts.clone().fold(0, u64::saturating_add));
    parts.chain((missing > 0).then_some(missing)).map(|time| time as f64).collect()
}

/// The share of the request at position `at` in one rank's step.
pub(crate) fn share(turn: &Turn, at: u32, step: &Step) -> Option<u64> {
    Some(divide(kernel_time(step)?, &turn.weights())[at as usize])
}

impl Shares {
    pub fn of(inputs: &[EngineEvents], turns: &[Turn], lives: &[Life]) -> Self {
        let mut classes = vec![LEFT_OUT.to_owned()];
        let positions: Vec<_> = inputs.iter().map(|input| input.class_times.merge_classes(&mut classes)).collect();
        let mut seated: Vec<_> = turns.iter().map(|turn| vec![0u32; turn.served.len()]).collect();
        for (life, index) in lives.iter().zip(0..) {
            life.seats.iter().for_each(|seat| seated[seat.turn as usize][seat.at as usize] = index);
        }
        let mut times = vec![Vec::new(); lives.len()];
        for (turn, seated) in turns.iter().zip(seated) {
            let tokens = turn.weights();
            for &(input, step) in &turn.ranks {
                let Some(total) = kernel_time(step) else { continue };
                let mut parts = BTreeMap::<usize, u64>::new();
                let own = inputs[input].class_times.steps.get(&(step.process, step.number));
                for &(class, time) in own.iter().flat_map(|own| &own.times) {
                    let part = parts.entry(positions[input][class]).or_default();
                    *part = part.saturating_add(time);
                }
                let weights = weights(step, parts.values().copied());
                for (&life, share) in seated.iter().zip(divide(total, &tokens)) {
                    let times = &mut times[life as usize];
                    times.resize(classes.len(), 0u64);
                    for (&class, time) in parts.keys().chain(&[0]).zip(divide(share, &weights)) {
                        times[class] = times[class].saturating_add(time);
                    }
                }
            }
        }
        Self { classes, times }
    }

    pub fn total(&self, life: usize) -> Option<u64> {
        self.times[life].iter().copied().reduce(u64::saturating_add)
    }

    pub fn by_class(&self, life: usize) -> Vec<ClassTime> {
        let named = self.classes.iter().zip(&self.times[life]).filter(|(_, time)| **time > 0);
        let mut parts: Vec<_> = named.map(|(class, &gpu_ns)| ClassTime { class: class.clone(), gpu_ns }).collect();
        parts.sort_rows_by(|a, b| b.gpu_ns.cmp(&a.gpu_ns).then_with(|| a.class.cmp(&b.class)));
        parts
    }
}

pub(crate) fn kernels(inputs: &[EngineEvents], turns: &[Turn], life: &Life) -> Result<Vec<KernelTime>, CaptureError> {
    let mut steps = HashMap::default();
    for seat in &life.seats {
        let turn = &turns[seat.turn as usize];
        for &(input, step) in &turn.ranks {
            let Some(share) = share(turn, seat.at, step) else { continue };
            let fresh = (step, 0, BTreeMap::<TextId, (u64, u64)>::new());
            steps.entry((input, (step.process, step.number))).or_insert(fresh).1 += share;
        }
    }
    for (input, EngineEvents { stream, class_times, .. }) in inputs.iter().enumerate() {
        let own = steps.keys().filter(|(owner, _)| *owner == input).filter_map(|(_, step)| class_times.steps.get(step));
        let Some(launched) = Span::around(own.map(|step| step.launched)) else { continue };
        for batch in stream.batches(launched) {
            let batch = batch?;
            let meanwhile = executions_in_steps(&batch).filter(|executions| launched.contains(executions.launched));
            for Executions { step, name, count, own_time, .. } in meanwhile {
                if let Some((.., by_name)) = steps.get_mut(&(input, step)) {
                    let (launches, time) = by_name.entry(name).or_default();
                    (*launches, *time) = (launches.saturating_add(count), time.saturating_add(own_time));
                }
            }
        }
    }
    let mut rows = BTreeMap::new();
    for ((input, ..), (step, share, by_name)) in steps {
        let times = divide(share, &weights(step, by_name.values().map(|(_, time)| *time)));
        for ((&name, (launches, _)), time) in by_name.iter().zip(times) {
            let EngineEvents { definitions, rules, .. } = &inputs[input];
            let row = rows.entry(definitions.text(name)).or_insert_with(|| describe(definitions, name, rules));
            (row.launches, row.gpu_ns) = (row.launches + launches, row.gpu_ns.saturating_add(time));
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_rows_by_key(|row| std::cmp::Reverse(row.gpu_ns));
    Ok(rows)
}
