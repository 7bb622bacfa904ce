//! Collectives: their kind, their message and their ranks.
//!
//! The size comes from the arguments that torch.profiler records for NCCL, or else from the shapes of the operator. For
//! a 16-bit all-reduce in an engine's step, it is otherwise estimated as tokens x hidden size. The number of ranks
//! comes from the recorded group, the kernel's template, or the tensor-parallel size. NCCL's kernels are named
//! `RING_LL` whatever they run, so their algorithm is estimated from the block size.

mod kernels;
mod links;

use capture::*;
use foldhash::{HashMap, HashSet};
use names::Rules;

use self::kernels::{CommunicationKernel, kind_of};
use super::{OperatorCalls, Work};
use crate::input::Input;
use crate::kernel_names::NamedKernel;
use crate::report::{Collective, CollectiveKind};

/// The operator of all that goes through `torch.distributed`, whatever the collective.
const GENERIC_OPERATOR: &str = "record_param_comms";
/// A matrix with at least this many times as many columns as rows is taken to be a model's output layer.
const MIN_VOCABULARY_RATIO: u64 = 2;

/// Describes the communication kernels of one input.
pub struct CollectiveCalls<'a> {
    definitions: &'a Definitions,
    kernels: HashMap<TextId, CommunicationKernel>,
    /// The steps and their padded tokens, also for each phase with all its classes of tokens together.
    steps: HashMap<(ProcessId, Phase, Tokens), (u64, u64)>,
    /// The size of the model's hidden state, as the shapes of operators show it.
    traced_width: Option<u64>,
    /// That of all the collectives that state theirs, if they agree.
    traced_ranks: Option<u64>,
    /// Replicas may then reduce their tokens together.
    is_data_parallel: bool,
}

impl<'a> CollectiveCalls<'a> {
    pub fn of(input: &Input<'a>, rules: &Rules) -> Self {
        let (definitions, summary) = (input.definitions, &input.selected.summary);
        let names = summary.sites.keys().map(|site| site.name).chain(input.events.keys.iter().map(|key| key.name));
        let describe = |name| {
            let NamedKernel { demangled, described, .. } = NamedKernel::with_id(name, definitions, rules);
            (described.class == "communication").then(|| (name, CommunicationKernel::of(&demangled)))
        };
        let kernels: HashMap<_, _> = HashSet::from_iter(names).into_iter().filter_map(describe).collect();
        let mut steps = HashMap::<_, (u64, u64)>::default();
        for (key, tally) in summary.steps.iter().filter(|(_, tally)| tally.load.tokens() > 0) {
            for class in [key.scope.tokens, Scope::SHARED.tokens] {
                let (count, tokens) = steps.entry((key.process, key.scope.phase, class)).or_default();
                let own = tally.load.known_padded_tokens().unwrap_or(tally.load.tokens());
                (*count, *tokens) = (count.saturating_add(tally.count()), tokens.saturating_add(own));
            }
        }
        let stacks = || definitions.stacks.values().filter(|_| !kernels.is_empty());
        let operators = || stacks().filter_map(|stack| Some(&*stack.operator.as_ref()?.operator));
        let sizes = HashSet::from_iter(operators().filter_map(stated_ranks));
        Self {
            definitions,
            steps,
            traced_width: operators().filter_map(vocabulary_and_width).max().map(|(_, width)| width),
            traced_ranks: sizes.iter().copied().next().filter(|_| sizes.len() == 1),
            is_data_parallel: definitions.processes.values().any(|own| own.parallel.get("dp") > Some(&0)),
            kernels,
        }
    }

    /// `threads` are those of a block, or zero. `None` unless the kernel is one of communication.
    pub fn describe(&self, site: &SiteKey, threads: u32) -> Option<Collective> {
        let kernel = self.kernels.get(&site.name)?.with_threads(threads);
        let (operator, kind) = self.operator(site, kernel.kind);
        let process = self.definitions.processes.get(&site.process);
        let ranks = (operator.and_then(stated_ranks).or(kernel.ranks))
            .or_else(|| self.likely_ranks(process?, site.scope.phase).filter(|_| kind.has_one_group()));
        let stated = operator.and_then(|operator| stated_bytes(operator, kind, ranks, kernel.element_bytes));
        let derived = || self.activation_bytes(site, process?, kernel.element_bytes?);
        let bytes = stated.or_else(|| derived().filter(|_| kind == CollectiveKind::AllReduce));
        // Older releases of NCCL run any collective in their kernel for sends and receives.
        let runs_in_other_kernel = kernel.kind == CollectiveKind::SendReceive
            && ![CollectiveKind::SendReceive, CollectiveKind::AllToAll].contains(&kind);
        Some(Collective {
            kind,
            bytes,
            bytes_estimated: stated.is_none() && bytes.is_some(),
            ranks,
            algorithm: kernel.algorithm,
            protocol: kernel.protocol.filter(|_| !runs_in_other_kernel),
            algorithm_estimated: kernel.is_nccl && kernel.algorithm.is_some(),
        })
    }

    /// Each launch is a call.
    pub fn calls(&self, site: &SiteKey, tally: &SiteTally) -> Option<OperatorCalls> {
        let collective = self.describe(site, 0).filter(|own| own.kind != CollectiveKind::Other)?;
        let (operator, _) = self.operator(site, self.kernels.get(&site.name)?.kind);
        let calls = tally.executed.max(tally.launched) as f64;
        let (floor_ns, is_estimate) = (self.floor_ns(site, &collective), collective.bytes_estimated);
        let work = |bytes| {
            Work { bytes: Some(bytes as f64), memory_ns: None, floor_ns, is_estimate, ..Work::NONE }.times(calls)
        };
        // The kind reads better than the names in `torch.distributed`, which differ from release to release.
        let is_own_name = |name: &&str| *name != GENERIC_OPERATOR && !name.starts_with("nccl:");
        let name = operator.map(|operator| &*operator.name).filter(is_own_name);
        Some(OperatorCalls {
            operator: name.unwrap_or(collective.kind.words()).into(),
            shapes: operator.iter().flat_map(|own| &own.inputs).map(|input| input.shape.clone()).collect(),
            size: collective.size(),
            weight: None,
            calls,
            work: collective.bytes.map(work),
        })
    }

    /// The launch's operator if that is the collective, and not a larger one around it; and the collective's kind.
    fn operator(&self, site: &SiteKey, of_kernel: CollectiveKind) -> (Option<&'a Operator>, CollectiveKind) {
        let launch = self.definitions.stacks.get(&site.site.stack).and_then(|stack| stack.operator.as_ref());
        let Some(operator) = launch.map(|launch| &*launch.operator) else { return (None, of_kernel) };
        if let Some(name) = operator.details.get("Collective name") {
            return (
                Some(operator),
                Some(kind_of(name)).filter(|&kind| kind != CollectiveKind::Other).unwrap_or(of_kernel),
            );
        }
        // NCCL makes several collectives out of sends and receives, and RCCL has one kernel for all.
        let is_open = self.kernels[&site.name].is_nccl
            && [CollectiveKind::SendReceive, CollectiveKind::Other].contains(&of_kernel);
        match kind_of(&operator.name) {
            _ if operator.name == GENERIC_OPERATOR => (Some(operator), of_kernel),
            CollectiveKind::Other => (None, of_kernel),
            named if named == of_kernel || is_open => (Some(operator), named),
            _ => (None, of_kernel),
        }
    }

    /// An engine's collectives are those of its tensor-parallel group. Other programs have groups of many sizes.
    fn likely_ranks(&self, process: &Process, phase: Phase) -> Option<u64> {
        let serves = [Phase::PREFILL, Phase::DECODE, Phase::MIXED].contains(&phase) && !self.is_data_parallel;
        let tensor_parallel = process.model.as_ref().map(|model| u64::from(model.tensor_parallel));
        let of_engine = tensor_parallel.filter(|&ranks| ranks > 1).or(self.traced_ranks).filter(|_| serves);
        of_engine.or(process.world_size.map(u64::from).filter(|&ranks| ranks == 2))
    }

    /// A tensor-parallel layer reduces its output, which has one hidden state for each token.
    fn activation_bytes(&self, site: &SiteKey, process: &Process, element_bytes: u64) -> Option<u64> {
        // A model that runs in 16 bits reduces other things in 32, such as the sums of a norm.
        let width =
            stated_width(process).or(self.traced_width).filter(|_| element_bytes == 2 && !self.is_data_parallel)?;
        let launch = self.definitions.stacks.get(&site.site.stack).and_then(|stack| stack.operator.as_ref());
        let tokens = launch.and_then(|launch| launch.graph_tokens).or_else(|| {
            let &(steps, tokens) = self.steps.get(&(site.process, site.scope.phase, site.scope.tokens))?;
            tokens.saturating_add(steps / 2).checked_div(steps)
        })?;
        tokens.checked_mul(width)?.checked_mul(element_bytes)
    }

    fn floor_ns(&self, site: &SiteKey, collective: &Collective) -> Option<f64> {
        let (bytes, ranks) = collective.bytes.zip(collective.ranks)?;
        let gpu = self.definitions.processes.get(&site.process)?.devices.get(&site.device)?;
        let on_bus = collective.kind.bus_factor(Some(ranks))?;
        // A switch that adds the numbers up takes each rank's message once, and one more part of the sum.
        let may_use_switch = collective.algorithm_estimated || collective.algorithm.is_none_or(|own| own == "multimem");
        let sent = if may_use_switch { on_bus.min(1.0 + 1.0 / ranks as f64) } else { on_bus };
        Some(bytes as f64 * sent / links::bytes_per_second(&gpu.name, ranks)? * 1e9)
    }
}

/// The size of the hidden state of the model that a process runs.
fn stated_width(process: &Process) -> Option<u64> {
    let of_group = |group: &ModuleGroup| match group.kind {
        ModuleKind::Product { inputs, is_output: true, .. } => Some(inputs),
        ModuleKind::Embedding { width } => Some(width),
        _ => None,
    };
    // The largest table is the vocabulary's.
    let tables = process.modules.iter().flat_map(|modules| &modules.groups);
    let largest = tables.filter_map(|group| Some((group.parameters, of_group(group)?))).max().map(|(_, width)| width);
    largest.or(process.model.as_ref().map(|model| model.hidden)).filter(|&width| width > 0).map(u64::from)
}

fn stated_ranks(operator: &Operator) -> Option<u64> {
    operator.number("Group size").map(|ranks| ranks as u64).filter(|&ranks| ranks > 0)
}

/// As nccl-tests count them: for an all-gather or a reduce-scatter, the parts of all ranks together.
fn stated_bytes(operator: &Operator, kind: CollectiveKind, ranks: Option<u64>, of_kernel: Option<u64>) -> Option<u64> {
    use CollectiveKind::*;
    let [sent, received] =
        ["In msg nelems", "Out msg nelems"].map(|key| operator.number(key).map(|count| count as u64));
    let elements = if kind == AllToAll { sent } else { sent.max(received) };
    if let Some((elements, size)) = elements.zip(operator.details.get("dtype").and_then(|dtype| element_bytes(dtype))) {
        return elements.checked_mul(size).filter(|&bytes| bytes > 0);
    }
    let count = |shape: &Vec<u64>| shape.iter().try_fold(1u64, |product, &size| product.checked_mul(size));
    let bytes = |input: &Argument| {
        let shapes = if input.list.is_empty() { std::slice::from_ref(&input.shape) } else { &input.list };
        let elements = shapes.iter().try_fold(0u64, |sum, shape| sum.checked_add(count(shape)?))?;
        elements.checked_mul(element_bytes(&input.dtype).or(of_kernel)?)
    };
    let tensors = operator.inputs.iter().filter(|input| !input.shape.is_empty() || !input.list.is_empty());
    let tensors: Vec<_> = tensors.map(bytes).collect();
    let bytes = match (kind, &tensors[..]) {
        // What an expert's rank is sent depends on the routing.
        (Dispatch | Combine | Other, _) | (_, []) => None,
        (AllGather | Gather, [part]) => part.zip(ranks).and_then(|(part, ranks)| part.checked_mul(ranks)),
        (AllGather | Gather | ReduceScatter | Scatter, [first, second, ..]) => *first.max(second),
        // `c10d` has the output first.
        (AllToAll, [_, input, ..]) if operator.name.starts_with("c10d::") => *input,
        (_, [first, ..]) => *first,
    };
    bytes.filter(|&bytes| bytes > 0)
}

/// Of an embedding table, or of a product that may be the output layer. The largest one of a model is either.
fn vocabulary_and_width(operator: &Operator) -> Option<(u64, u64)> {
    let (vocabulary, width) = match (&*operator.name, &operator.inputs[..]) {
        ("aten::embedding", [table, ..]) => (*table.shape.first()?, *table.shape.get(1)?),
        ("aten::mm", [_, weights, ..]) | ("aten::addmm", [_, _, weights, ..]) => {
            (*weights.shape.get(1)?, *weights.shape.first()?)
        }
        _ => return None,
    };
    (width > 0 && vocabulary / width >= MIN_VOCABULARY_RATIO).then_some((vocabulary, width))
}
