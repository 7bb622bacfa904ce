//! Gives each launch the operator in whose call it was made.

use std::cmp::Reverse;
use std::sync::Arc;

use analyze::operators::operator_of_range;
use capture::*;
use foldhash::{HashMap, HashSet};

use super::arguments::Arguments;
use super::nesting::add_stack;

/// torch.profiler lists these among the operators, but they only frame other code.
const FRAMES: [&str; 7] = [
    "Torch-Compiled Region",
    "TorchDynamo",
    "CompiledFunction",
    "AOTDispatcher",
    "## Call ",
    "autograd::engine::",
    "ProfilerStep#",
];

/// What a file says of its launches beyond the event model.
#[derive(Default)]
pub struct Described {
    pub arguments: Arguments,
    /// The number of a kernel's own arguments, by its process as the file gives it, its device and its correlation.
    pub kernels: HashMap<(ProcessId, u32, u64), u32>,
    /// ROCm's launch calls name their kernel. By process and correlation.
    pub launched: HashMap<(ProcessId, u64), TextId>,
    /// For each name of PyTorch's NVTX ranges, the same without its counters.
    pub without_counters: HashMap<TextId, TextId>,
    /// The names of the annotations that count as operators, and hold their arguments as those do.
    pub collectives: HashSet<TextId>,
}

/// One call of an operator.
#[derive(Clone, Copy)]
struct OperatorCall {
    thread: (ProcessId, u32),
    span: Span,
    name: TextId,
    /// The number of its arguments. `None` for an NVTX range, whose name holds the shapes.
    arguments: Option<u32>,
}

/// The calls of operators, and which of them is around each call of CUDA.
pub struct OperatorCalls<'a> {
    described: &'a Described,
    frames: Vec<OperatorCall>,
    /// For each call of CUDA, an index into `frames`.
    around: Vec<Option<u32>>,
    operators: HashMap<(TextId, Option<u32>, u32), Arc<Operator>>,
    distinct: HashSet<Arc<Operator>>,
    stacks: OperatorStacks,
}

impl<'a> OperatorCalls<'a> {
    /// Until now, the `domain` of an operator's range has held the number of its arguments. This clears it.
    pub fn take_from(ranges: &mut [Range], described: &'a Described, definitions: &Definitions) -> Self {
        let (mut frames, mut is_operator) = (Vec::new(), HashMap::default());
        for range in ranges {
            let (name, arguments) = match (range.style, described.without_counters.get(&range.name)) {
                (RangeStyle::OPERATOR, _) => (range.name, Some(std::mem::take(&mut range.domain).0)),
                (RangeStyle::PUSH_POP, _) if described.collectives.contains(&range.name) => {
                    (range.name, Some(std::mem::take(&mut range.domain).0))
                }
                (RangeStyle::PUSH_POP, Some(&name)) => (name, None),
                _ => continue,
            };
            let judge = || {
                let text = definitions.text(name).unwrap_or_default();
                match arguments {
                    Some(_) => {
                        !FRAMES.iter().any(|frame| text.starts_with(frame)) && super::annotations::parse(text).is_none()
                    }
                    None => operator_of_range(text).is_some(),
                }
            };
            if *is_operator.entry((name, arguments.is_some())).or_insert_with(judge) {
                let span = Span { from: range.time, to: range.time + range.duration };
                frames.push(OperatorCall { thread: (range.process, range.thread), span, name, arguments });
            }
        }
        // Of two with the same times, the file lists the outer one first.
        frames.sort_by_key(|frame| (frame.thread, frame.span.from, Reverse(frame.span.to)));
        let (around, operators, distinct, stacks) = Default::default();
        Self { described, frames, around, operators, distinct, stacks }
    }

    /// `calls` are in order of process, thread and time.
    pub fn place(&mut self, calls: &[Call]) {
        let (mut ahead, mut open) = (self.frames.iter().zip(0..).peekable(), Vec::new());
        let innermost = |call: &Call| {
            let thread = (call.process, call.thread);
            while let Some(entered) = ahead.next_if(|(frame, _)| (frame.thread, frame.span.from) <= (thread, call.time))
            {
                open.push(entered);
            }
            while open.pop_if(|(frame, _)| frame.thread != thread || frame.span.to <= call.time).is_some() {}
            open.last().map(|&(_, index)| index)
        };
        self.around = calls.iter().map(innermost).collect();
    }

    /// `own` is the number of the kernel's own arguments.
    fn operator(&mut self, call: usize, own: u32, definitions: &Definitions) -> Option<Arc<Operator>> {
        let frame = self.around[call].map(|index| self.frames[index as usize]);
        let (name, arguments) =
            frame.map(|frame| (frame.name, frame.arguments)).or((own > 0).then_some((TextId::NONE, Some(0))))?;
        let build = || {
            let text = definitions.text(name).unwrap_or_default();
            let named = || Operator { name: text.into(), ..Operator::default() };
            let mut operator =
                if arguments.is_some() { named() } else { operator_of_range(text).unwrap_or_else(named) };
            self.described.arguments.describe(arguments.unwrap_or(0), &mut operator);
            self.described.arguments.describe(own, &mut operator);
            if operator.name.is_empty() {
                operator.name = operator.details.get("Collective name").cloned().unwrap_or("collective".into());
            }
            // Equal operators are one allocation, so that their addresses tell them apart.
            self.distinct.get(&operator).cloned().unwrap_or_else(|| {
                let operator = Arc::new(operator);
                self.distinct.insert(operator.clone());
                operator
            })
        };
        Some(self.operators.entry((name, arguments, own)).or_insert_with(build).clone())
    }

    /// The stack of each kernel, with its operator. For each one that has a call of its own, `origins` has the index
    /// of that call and the number of the kernel's own arguments.
    pub fn stacks_of_kernels(
        &mut self,
        events: &Batch,
        calls: &[Call],
        origins: &[Option<(usize, u32)>],
        definitions: &mut Definitions,
    ) -> Vec<StackId> {
        let frame_of = |kernel: usize| self.around[origins[kernel]?.0];
        let frames: Vec<_> = (0..origins.len()).map(frame_of).collect();
        let mains = longest_of_each_call(frames.iter().copied().zip(events.kernels.iter().map(|row| row.duration)));
        let stack_of = |(index, origin): (usize, &Option<(usize, u32)>)| {
            let Some((call, own)) = *origin else { return StackId::NONE };
            let Some(operator) = self.operator(call, own, definitions) else { return calls[call].stack };
            let (is_main, main_kernel) =
                (mains[index] == index, events.keys[events.kernels[mains[index]].key as usize].name);
            let launch = OperatorLaunch { operator, is_main, main_kernel, graph_tokens: None };
            self.stacks.with(calls[call].stack, launch, definitions)
        };
        origins.iter().enumerate().map(stack_of).collect()
    }

    /// The nodes that these calls added to a graph. No time is known yet, so the first launch of a call is its main one.
    pub fn graph_of(&mut self, launches: &[usize], calls: &[Call], definitions: &mut Definitions) -> Vec<GraphKernel> {
        let mut begun = HashSet::default();
        let node = |&index: &usize| {
            let Call { process, correlation, mut stack, .. } = calls[index];
            if let Some(operator) = self.operator(index, 0, definitions) {
                let is_main = begun.insert(self.around[index]);
                stack =
                    self.stacks.with(stack, OperatorLaunch { operator, is_main, ..Default::default() }, definitions);
            }
            let name = self.described.launched.get(&(process, correlation)).copied().unwrap_or_default();
            GraphKernel { name, stack, ..GraphKernel::default() }
        };
        launches.iter().map(node).collect()
    }
}

/// Takes each kernel's call of an operator and its duration. Returns for each the index of its call's longest kernel.
pub fn longest_of_each_call(kernels: impl Iterator<Item = (Option<u32>, u64)> + Clone) -> Vec<usize> {
    let mut mains = Vec::from_iter(0..kernels.clone().count());
    let calls = kernels.zip(0..).filter_map(|((call, duration), index)| Some((call?, duration, index)));
    let mut by_call: Vec<(u32, u64, u32)> = calls.collect();
    by_call.sort_by_key(|kernel| kernel.0);
    for own in by_call.chunk_by(|a, b| a.0 == b.0) {
        let longest = own.iter().max().unwrap_or(&own[0]).2;
        own.iter().for_each(|kernel| mains[kernel.2 as usize] = longest as usize);
    }
    mains
}

/// The copies of stacks that have an operator.
#[derive(Default)]
pub struct OperatorStacks(HashMap<(StackId, LaunchKey), StackId>);

/// An [`OperatorLaunch`] with its operator's address. The stack that holds the operator keeps that alive.
type LaunchKey = (*const Operator, bool, TextId, Option<u64>);

impl OperatorStacks {
    pub fn with(&mut self, plain: StackId, launch: OperatorLaunch, definitions: &mut Definitions) -> StackId {
        let key = (Arc::as_ptr(&launch.operator), launch.is_main, launch.main_kernel, launch.graph_tokens);
        *self.0.entry((plain, key)).or_insert_with(|| {
            let (stack, id) = (definitions.stacks.get(&plain).cloned(), add_stack(definitions, Vec::new(), false));
            let stack = stack.unwrap_or(Stack { frames: Some(Vec::new()), ..Stack::default() });
            definitions.stacks.insert(id, Stack { operator: Some(launch), ..stack });
            id
        })
    }
}
