//! Gives the kernels of a graph's replay the stacks and operators of the launches that were captured into that graph.
//!
//! No file says which capture a replay is of. So a capture must fit the replay's kernels, its size must fit the step's
//! tokens, and where captures that differ still fit, the kernels get nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use analyze::KernelNames;
use analyze::operators::is_plain_product;
use capture::*;
use foldhash::HashMap;
use names::Rules;

use super::builder::Keys;
use super::nesting::{add_frame, add_stack};
use super::operators::{OperatorStacks, longest_of_each_call};

/// The driver runs some copies and memsets of a graph as kernels of its own, which no launch has added.
const DRIVERS_KERNELS: [&str; 3] = ["memcpy", "memset", "__amd_rocclr_"];
/// Pairs of a kernel and a captured launch that are compared for one file. Later replays stay unmatched.
const MAX_COMPARISONS: usize = 200_000_000;

/// Whether the file holds the capturing of graphs, and nothing that is served with them.
pub fn only_captures(Trace { definitions, events }: &Trace) -> bool {
    !definitions.graphs.is_empty() && !replays_graphs(events) && events.steps.iter().all(|step| step.load.requests == 0)
}

pub fn replays_graphs(events: &Batch) -> bool {
    events.keys.iter().any(|key| key.site.via_graph)
}

/// A file that only captures graphs is taken out of `traces` if another one replays any: it shows the start-up.
pub fn match_replays(traces: &mut Vec<(PathBuf, Trace)>, rules: &Rules) {
    if !traces.iter().any(|(_, trace)| replays_graphs(&trace.events)) {
        return;
    }
    let mut graphs = Vec::new();
    for (file, (_, Trace { definitions, .. })) in traces.iter().enumerate() {
        let captured = BTreeMap::from_iter(&definitions.graphs);
        graphs.extend(captured.values().map(|nodes| Graph::of(file, nodes, definitions)));
    }
    if graphs.is_empty() {
        return;
    }
    for (file, (path, trace)) in traces.iter_mut().enumerate().filter(|(_, (_, own))| replays_graphs(&own.events)) {
        let (matched, all) = match_file(file, trace, &graphs, rules);
        if matched == all {
            super::note_graphs_have_call_sites(&mut trace.definitions);
        } else {
            let text = format!(
                "{} of the {all} graph replays in {} could not be matched to a captured graph, so their kernels \
                 have no operators or call sites. Pass the trace of the same engine's graph capture, with all \
                 its batch sizes",
                all - matched,
                path.file_name().unwrap_or_default().display()
            );
            trace.definitions.notes.push(Note { text, ..Note::default() });
        }
    }
    let lenders: Vec<_> = traces.extract_if(.., |(_, trace)| only_captures(trace)).map(|(path, _)| path).collect();
    if let ([first, others @ ..], Some((_, trace))) = (&lenders[..], traces.first_mut()) {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let name = first.file_name().unwrap_or_default().display();
        let text = format!("{name}{more}: used only to identify the launches that are captured into graphs");
        trace.definitions.notes.push(Note { text, ..Note::default() });
    }
}

struct Graph {
    file: usize,
    rank: Option<u32>,
    /// The rows that most of its operators work on.
    tokens: Option<u64>,
    nodes: Vec<Node>,
}

struct Node {
    /// Only ROCm records it.
    kernel: Option<String>,
    /// Innermost first, and whether outer ones are missing.
    frames: (Vec<Arc<Frame>>, bool),
    operator: Option<Arc<Operator>>,
    /// The same for the launches of one call of an operator.
    call: Option<u32>,
}

impl Graph {
    fn of(file: usize, captured: &[GraphKernel], definitions: &Definitions) -> Self {
        let (mut calls, mut rows, mut shared) = (HashMap::default(), BTreeMap::<u64, usize>::new(), HashMap::default());
        let node = |(node, place): (&GraphKernel, u32)| {
            let stack = definitions.stacks.get(&node.stack);
            let launch = stack.and_then(|stack| stack.operator.as_ref());
            let call = launch.map(|OperatorLaunch { operator, is_main, .. }| {
                let matrix = operator.inputs.iter().find(|input| input.shape.len() > 1);
                matrix.into_iter().for_each(|input| *rows.entry(input.shape[0]).or_default() += 1);
                let first = calls.entry(Arc::as_ptr(operator)).or_insert(place);
                *first = if *is_main { place } else { *first };
                *first
            });
            let frames = stack.iter().flat_map(|stack| &stack.frames).flatten().filter_map(|id| {
                let frame = definitions.frames.get(id)?;
                Some(shared.entry(*id).or_insert_with(|| Arc::new(frame.clone())).clone())
            });
            Node {
                kernel: definitions.text(node.name).map(str::to_owned),
                frames: (frames.collect(), stack.is_some_and(|stack| stack.truncated)),
                operator: launch.map(|launch| launch.operator.clone()),
                call,
            }
        };
        let nodes = captured.iter().zip(0..).map(node).collect();
        // vLLM's annotation, such as `capture_32_FULL`, says it too.
        let stated =
            captured.iter().take(1).flat_map(|node| definitions.ranges_around(node.range)).find_map(|around| {
                definitions.text(around.1.name)?.strip_prefix("capture_")?.split('_').next()?.parse().ok()
            });
        let tokens = stated.or(rows.into_iter().max_by_key(|&(rows, count)| (count, Reverse(rows))).map(|most| most.0));
        Self { file, rank: definitions.processes.values().find_map(|process| process.rank), tokens, nodes }
    }

    fn operators(&self) -> impl Iterator<Item = &Option<Arc<Operator>>> {
        self.nodes.iter().map(|node| &node.operator)
    }
}

/// What the replays of one graph have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    process: ProcessId,
    kernels: Vec<(TextId, Shape)>,
    /// The kernels are in the order of their capture: they have node ids, or ran on one stream.
    is_ordered: bool,
}

struct Replayed {
    /// Indices of its kernels.
    kernels: Vec<usize>,
    signature: usize,
    step: u32,
    tokens: Option<u64>,
}

/// A graph that has the launches for a signature's kernels.
struct Fit<'a> {
    index: usize,
    graph: &'a Graph,
    /// The node of each kernel, where that is certain.
    nodes: Vec<Option<usize>>,
}

/// Returns how many of the replays were matched, and their number.
fn match_file(file: usize, trace: &mut Trace, graphs: &[Graph], rules: &Rules) -> (usize, usize) {
    let (signatures, replays) = replays_of(trace);
    let mut by_length = HashMap::<usize, Vec<usize>>::default();
    graphs.iter().enumerate().for_each(|(index, graph)| by_length.entry(graph.nodes.len()).or_default().push(index));
    let (mut names, mut comparisons) = (KernelNames::default(), 0);
    let fits_of = |signature: &Signature| {
        let candidates = by_length.get(&signature.kernels.len()).map_or(&[][..], Vec::as_slice);
        comparisons += candidates.len() * signature.kernels.len();
        let fit = |&index: &usize| {
            let graph = &graphs[index];
            Some(Fit { index, graph, nodes: fit(graph, file, signature, &trace.definitions, &mut names, rules)? })
        };
        let mut fits: Vec<_> = candidates.iter().filter(|_| comparisons < MAX_COMPARISONS).filter_map(fit).collect();
        // The ranks of an engine capture the same graphs, so another rank's serve if its own are missing.
        let rank = trace.definitions.processes.get(&signature.process).and_then(|process| process.rank);
        let distance = |fit: &Fit| (fit.graph.file != file, fit.graph.rank != rank, fit.graph.rank);
        let nearest = fits.iter().map(distance).min();
        fits.retain(|fit| Some(distance(fit)) == nearest);
        fits
    };
    let fits: Vec<Vec<Fit>> = signatures.iter().map(fits_of).collect();

    // A graph in pieces is replayed in the order of its capture, and its layers' pieces look alike.
    let mut runs = BTreeMap::<_, Vec<&Replayed>>::new();
    replays.iter().for_each(|replay| runs.entry((replay.signature, replay.step)).or_default().push(replay));
    let mut chosen = Vec::new();
    for ((signature, step), run) in runs {
        let sized = of_size(&fits[signature], run[0].tokens, file);
        let Some(&first) = sized.first() else { continue };
        if step > 0 && sized.len() == run.len() && sized.iter().all(|fit| fit.graph.tokens == first.graph.tokens) {
            chosen.extend(run.into_iter().zip(sized).map(|(replay, fit)| (replay, fit, true)));
        } else if sized.iter().all(|fit| fit.graph.operators().eq(first.graph.operators())) {
            let frames = |fit: &Fit| fit.graph.nodes.iter().zip(&first.graph.nodes).all(|(a, b)| a.frames == b.frames);
            let has_stacks = sized.iter().all(|fit| frames(fit));
            chosen.extend(run.into_iter().map(|replay| (replay, first, has_stacks)));
        }
    }
    // One graph has one set of grids. Of replays that differ in them, those with fewer tokens are of a smaller graph.
    let mut grids = HashMap::default();
    let grids_of = |signature: &Signature| {
        let (mut kernels, next) = (signature.kernels.clone(), grids.len());
        kernels.sort_unstable();
        *grids.entry(kernels).or_insert(next)
    };
    let grids: Vec<_> = signatures.iter().map(grids_of).collect();
    let mut owners = HashMap::<_, (Option<u64>, Option<usize>)>::default();
    let place = |replay: &Replayed, fit: &Fit| (signatures[replay.signature].process, fit.index);
    for (replay, fit, _) in &chosen {
        let own = (replay.tokens, Some(grids[replay.signature]));
        let owner = owners.entry(place(replay, fit)).or_insert(own);
        if own.0 > owner.0 {
            *owner = own;
        } else if own.0 == owner.0 && own != *owner {
            owner.1 = None;
        }
    }
    chosen.retain(|(replay, fit, _)| owners[&place(replay, fit)].1 == Some(grids[replay.signature]));

    let mut writer = SiteWriter { keys: trace.events.keys.iter().copied().collect(), ..SiteWriter::default() };
    chosen.iter().for_each(|&(replay, fit, has_stacks)| writer.write(trace, replay, fit, has_stacks));
    trace.events.keys = writer.keys.into_iter().collect();
    (chosen.len(), replays.len())
}

fn replays_of(Trace { definitions, events }: &Trace) -> (Vec<Signature>, Vec<Replayed>) {
    let key = |index: usize| &events.keys[events.kernels[index].key as usize];
    let is_captured = |&index: &usize| {
        let name = || definitions.text(key(index).name).unwrap_or_default();
        key(index).site.via_graph && !DRIVERS_KERNELS.iter().any(|prefix| name().starts_with(prefix))
    };
    let replay = |index: usize| (events.kernels[index].time, key(index).process, events.kernels[index].correlation);
    let mut kernels: Vec<_> = (0..events.kernels.len()).filter(is_captured).collect();
    kernels.sort_by_key(|&index| (replay(index), events.kernels[index].graph_node, events.kernels[index].start));
    let loads: HashMap<_, _> = events.steps.iter().map(|step| ((step.process, step.number), step)).collect();
    let mut signatures = indexmap::IndexSet::<_, foldhash::fast::RandomState>::default();
    let replayed = |kernels: &[usize]| {
        let (first, process) = (&events.kernels[kernels[0]], key(kernels[0]).process);
        let mut rows = kernels.iter().map(|&index| &events.kernels[index]);
        let is_ordered = first.graph_node != 0 || rows.all(|row| row.stream == first.stream && row.start != 0);
        let named = kernels.iter().map(|&index| (key(index).name, key(index).shape)).collect();
        let tokens = loads.get(&(process, first.step)).map(|step| match step.load.tokens() {
            0 if step.phase == Phase::DECODE => step.load.requests,
            tokens => tokens,
        });
        let signature = signatures.insert_full(Signature { process, kernels: named, is_ordered }).0;
        Replayed { kernels: kernels.to_vec(), signature, step: first.step, tokens: tokens.filter(|&tokens| tokens > 0) }
    };
    let replays = kernels.chunk_by(|&a, &b| replay(a) == replay(b)).map(replayed).collect();
    (signatures.into_iter().collect(), replays)
}

/// The node of each of the signature's kernels. `None` if they are not this graph's.
fn fit(
    graph: &Graph,
    file: usize,
    signature: &Signature,
    definitions: &Definitions,
    names: &mut KernelNames,
    rules: &Rules,
) -> Option<Vec<Option<usize>>> {
    let kernels = || signature.kernels.iter().map(|&(name, _)| (name, definitions.text(name).unwrap_or_default()));
    let in_order = || (0..graph.nodes.len()).map(Some).collect();
    if graph.nodes.iter().all(|node| node.kernel.is_some()) {
        let is_same = kernels().zip(&graph.nodes).all(|((_, name), node)| node.kernel.as_deref() == Some(name));
        return match (is_same, signature.is_ordered) {
            (true, _) => Some(in_order()),
            (false, true) => None,
            (false, false) => by_name(graph, kernels().map(|(_, name)| name)),
        };
    }
    if !signature.is_ordered {
        return None;
    }
    let (mut is_confirmed, mut products) = (graph.file == file, HashMap::<Option<u32>, bool>::default());
    for ((id, name), node) in kernels().zip(&graph.nodes) {
        let Some(operator) = node.operator.as_ref().map(|operator| &*operator.name) else { continue };
        let class = &*names.describe(id, definitions, rules).class;
        if operator.starts_with("triton_") {
            name.starts_with(operator).then_some(())?;
            is_confirmed = true;
        } else if is_plain_product(operator) {
            (!name.starts_with("triton_")).then_some(())?;
            *products.entry(node.call).or_default() |= matches!(class, "gemm" | "other");
            is_confirmed |= class == "gemm";
        } else {
            is_confirmed |= operator.split_once("::").is_some_and(|(space, short)| match space {
                "aten" => name.contains("at::native"),
                _ => name.contains(short),
            });
        }
    }
    (is_confirmed && products.values().all(|&has_kernel| has_kernel)).then(in_order)
}

/// Branches of a graph run in any order. A kernel is then certain only if all nodes of its name have one operator.
fn by_name<'a>(graph: &Graph, kernels: impl Iterator<Item = &'a str>) -> Option<Vec<Option<usize>>> {
    let mut waiting = HashMap::<&str, (Vec<usize>, bool)>::default();
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let (nodes, differ) = waiting.entry(node.kernel.as_deref()?).or_default();
        *differ |= nodes.last().is_some_and(|&other| graph.nodes[other].operator != node.operator);
        nodes.push(index);
    }
    let mut node = |name| waiting.get_mut(name).and_then(|(nodes, differ)| Some((!*differ).then_some(nodes.pop()?)));
    kernels.map(&mut node).collect()
}

/// The fitting graphs that a step of so many tokens can have replayed. An engine takes its smallest that is large enough.
fn of_size<'a>(fits: &'a [Fit<'a>], tokens: Option<u64>, file: usize) -> Vec<&'a Fit<'a>> {
    let Some(tokens) = tokens.filter(|_| fits.iter().all(|fit| fit.graph.tokens.is_some())) else {
        return fits.iter().collect();
    };
    let smallest = fits.iter().filter_map(|fit| fit.graph.tokens).filter(|&size| size >= tokens).min();
    // Engines capture at least one size for each doubling, so a larger gap means that the right one is not among them.
    let is_near = |fit: &Fit| {
        smallest.is_some_and(|size| size / 2 < tokens) || fit.graph.file == file || fit.graph.nodes[0].kernel.is_some()
    };
    fits.iter().filter(|fit| fit.graph.tokens == smallest && is_near(fit)).collect()
}

/// Rewrites the keys of matched kernels.
#[derive(Default)]
struct SiteWriter {
    keys: Keys,
    frames: HashMap<Arc<Frame>, FrameId>,
    /// By graph and node.
    plain: HashMap<(usize, usize), StackId>,
    by_frames: HashMap<Vec<FrameId>, StackId>,
    stacks: OperatorStacks,
}

impl SiteWriter {
    fn write(&mut self, Trace { definitions, events }: &mut Trace, replay: &Replayed, fit: &Fit, has_stacks: bool) {
        let call = |node: &Option<usize>| fit.graph.nodes[(*node)?].call;
        let durations = replay.kernels.iter().map(|&index| events.kernels[index].duration);
        let mains = longest_of_each_call(fit.nodes.iter().map(call).zip(durations));
        let keys: Vec<_> =
            replay.kernels.iter().map(|&index| events.keys[events.kernels[index].key as usize]).collect();
        for (place, node) in fit.nodes.iter().enumerate().filter_map(|(place, node)| Some((place, (*node)?))) {
            let mut stack = if has_stacks { self.plain_stack(fit, node, definitions) } else { StackId::NONE };
            if let Some(operator) = fit.graph.nodes[node].operator.clone() {
                let (is_main, main_kernel) = (mains[place] == place, keys[mains[place]].name);
                let launch = OperatorLaunch { operator, is_main, main_kernel, graph_tokens: fit.graph.tokens };
                stack = self.stacks.with(stack, launch, definitions);
            }
            let key = Key { site: Site { stack, ..keys[place].site }, ..keys[place] };
            events.kernels[replay.kernels[place]].key = self.keys.insert_full(key).0 as u32;
        }
    }

    fn plain_stack(&mut self, fit: &Fit, node: usize, definitions: &mut Definitions) -> StackId {
        let (frames, truncated) = &fit.graph.nodes[node].frames;
        if frames.is_empty() {
            return StackId::NONE;
        }
        *self.plain.entry((fit.index, node)).or_insert_with(|| {
            let own = |frame: &Arc<Frame>| {
                *self.frames.entry(frame.clone()).or_insert_with(|| add_frame(definitions, Frame::clone(frame)))
            };
            let frames = self.by_frames.entry(frames.iter().map(own).collect());
            *frames.or_insert_with_key(|frames| add_stack(definitions, frames.clone(), *truncated))
        })
    }
}
