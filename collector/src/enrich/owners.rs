//! Which torch modules a launch works for, from the objects in its stack.
//!
//! No hook runs inside a module's call, so compile caches stay valid. In eager mode, the library compares the first two
//! arguments of each Python call with the addresses of the described modules, and the innermost match is the launch's
//! module. The second argument matters for calls like `quant_method.apply(layer, x)`.
//!
//! Under torch.compile, the stack has only a line of a file that inductor generated. The comment above that line names
//! nodes of the traced graph, and the plugin has described each node's module and source lines. A fused kernel belongs
//! to the module with the most ATen operations in it, and a matrix multiplication outweighs all that is fused with it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use capture::TorchModule;
use foldhash::HashMap;
use names::InductorLaunch;
use serde::Deserialize;

/// What the Python package says of an object.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Module(TorchModule),
    Graph(CompiledGraph),
}

/// What torch.compile traced, for the object that runs the result.
#[derive(Deserialize)]
pub struct CompiledGraph {
    /// The module that was running then. Another module of its class can run the same graph.
    within: Option<TorchModule>,
    modules: Vec<TorchModule>,
    lines: Vec<SourceLine>,
    pieces: Vec<Piece>,
}

#[derive(Deserialize)]
pub struct SourceLine {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// A part of a graph that is compiled by itself.
#[derive(Deserialize)]
struct Piece {
    /// Where a generated function calls each piece in turn, the line that calls this one.
    line: Option<u32>,
    nodes: Vec<Node>,
    input_count: u32,
    /// For each input that is a module's weight, the first node that reads it.
    weights: BTreeMap<u32, usize>,
    /// Of `nodes`, by name.
    #[serde(skip)]
    places: OnceLock<HashMap<String, usize>>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    operator: String,
    module: Option<usize>,
    /// Innermost first.
    lines: Vec<usize>,
}

/// What the calls inside a graph's object show of a launch.
pub struct Evidence<'a> {
    /// The function and line of each Python call, innermost first.
    pub calls: Vec<(&'a str, u32)>,
    /// If one of them is in a file that inductor generated: the launches in that file, and which of them this is.
    pub wrapper: Option<(&'a [InductorLaunch], usize)>,
}

#[derive(Default)]
pub struct Traced<'a> {
    /// The model's own calls that led to the main node, innermost first.
    pub lines: Vec<&'a SourceLine>,
    pub owners: Vec<TorchModule>,
}

impl CompiledGraph {
    /// `running` is the innermost module that a call around the graph works on. `enclosing` is that module if the graph
    /// is part of its forward pass.
    pub fn trace(
        &self,
        evidence: &Evidence,
        running: Option<&TorchModule>,
        enclosing: Option<&TorchModule>,
    ) -> Traced<'_> {
        let called_at = evidence.calls.last().map(|&(_, line)| line);
        let Some(piece) = self.pieces.iter().find(|piece| piece.line.is_none() || piece.line == called_at) else {
            return Traced::default();
        };
        let nodes = match evidence.wrapper {
            Some((launches, index)) => piece.launched_by(launches, index),
            None => Vec::from_iter(piece.operator_among(&evidence.calls)),
        };
        let lines = nodes.first().into_iter().flat_map(|node| &node.lines).filter_map(|&line| self.lines.get(line));
        let owner = |node: &&Node| match node.module.and_then(|module| self.modules.get(module)) {
            Some(module) => Some(self.as_run_by(module, running)),
            None => enclosing.cloned(),
        };
        Traced { lines: lines.collect(), owners: nodes.iter().map_while(owner).collect() }
    }

    /// The module that `traced` stands for when `running` runs the graph.
    fn as_run_by(&self, traced: &TorchModule, running: Option<&TorchModule>) -> TorchModule {
        let moved = || {
            let (within, path) = (self.within.as_ref()?, traced.path.as_deref()?);
            let Some(running) = running else { return Some((None, None)) };
            let inside = match within.path.as_deref().filter(|_| within.class == running.class)? {
                "" => path,
                outer if outer == path => "",
                outer => path.strip_prefix(outer)?.strip_prefix('.')?,
            };
            let outer = running.path.as_deref()?;
            let dot = if outer.is_empty() || inside.is_empty() { "" } else { "." };
            (within.model == traced.model).then(|| (Some(format!("{outer}{dot}{inside}")), running.model.clone()))
        };
        moved().map_or_else(|| traced.clone(), |(path, model)| TorchModule { path, class: traced.class.clone(), model })
    }
}

impl Piece {
    /// One node of each module that has a part in a launch, the module with the most work first.
    fn launched_by(&self, launches: &[InductorLaunch], index: usize) -> Vec<&Node> {
        let origin = &launches[index];
        let mut shares: Vec<_> = self.named_by(origin).map(|(place, work)| (&self.nodes[place], work)).collect();
        if origin.source_nodes.is_empty() {
            shares.extend(self.left_for(launches, index).into_iter().map(|node| (node, 1)));
        }
        let mut work_of = BTreeMap::<_, u64>::new();
        shares.iter().for_each(|(node, work)| *work_of.entry(node.module).or_default() += u64::from(*work));
        // Of equal shares the later one wins, because the kernel's result is its result.
        shares.reverse();
        shares.sort_by_key(|&(node, work)| Reverse((work_of[&node.module], work)));
        let mut nodes: Vec<_> = shares.into_iter().map(|(node, _)| node).collect();

        // Code from a cache has the names of the graph that it was first made for, so the weights are trusted more. But
        // not if inductor counts the inputs differently, as it does when a quantized weight is several tensors.
        let inputs = origin.inputs.iter().filter(|_| origin.input_count == self.input_count);
        let readers: Vec<_> = inputs.filter_map(|input| self.nodes.get(*self.weights.get(input)?)).collect();
        if !readers.is_empty() && !readers.iter().any(|reader| work_of.contains_key(&reader.module)) {
            nodes = readers;
        }
        let mut seen = BTreeSet::new();
        nodes.retain(|node| seen.insert(node.module));
        nodes
    }

    /// The places of the nodes whose work a launch does, each with the amount.
    fn named_by<'a>(&'a self, origin: &'a InductorLaunch) -> impl Iterator<Item = (usize, u32)> + 'a {
        let places = origin.source_nodes.iter().map(|name| self.places().get(name.as_str()).copied());
        let is_product = |&place: &usize| origin.calls_product && names::is_product(&self.nodes[place].operator);
        let product = places.clone().flatten().rfind(is_product);
        let shares = places
            .zip(&origin.work)
            .filter_map(move |(place, &work)| Some((place?, if place == product { u32::MAX } else { work })));
        shares.filter(|&(_, work)| work > 0)
    }

    fn places(&self) -> &HashMap<String, usize> {
        self.places.get_or_init(|| self.nodes.iter().map(|node| node.name.clone()).zip(0..).collect())
    }

    /// Inductor names no nodes for a kernel that joins independent kernels, nor for what a fusion pass has made. Such a
    /// launch does the work that no other names. Several of them divide that at the named launches between them.
    fn left_for(&self, launches: &[InductorLaunch], index: usize) -> Vec<&Node> {
        let is_unnamed = |origin: &InductorLaunch| origin.source_nodes.is_empty();
        let last_node = |origin| self.named_by(origin).map(|(place, _)| place).max();
        let (before, after) = (&launches[..index], &launches[index + 1..]);
        // Nodes that were optimized away are unnamed too. Most of them lie before the last library call.
        let is_shared = before.iter().any(is_unnamed);
        let first = before.iter().rev().filter(|origin| is_shared || origin.kernel.is_none()).find_map(last_node);
        let end = after.iter().find_map(last_node).filter(|_| after.iter().any(is_unnamed));
        let named: BTreeSet<_> =
            launches.iter().flat_map(|origin| self.named_by(origin)).map(|(place, _)| place).collect();
        let places = (first.unwrap_or(0)..end.unwrap_or(self.nodes.len())).filter(|place| !named.contains(place));
        let mut left: Vec<_> =
            places.map(|place| &self.nodes[place]).filter(|node| names::launches_work(&node.operator)).collect();
        let is_called =
            |node: &&Node| launches[index].operators.iter().any(|own| own.rsplit('.').next() == Some(&node.operator));
        if left.iter().any(is_called) {
            left.retain(is_called);
        }
        left
    }

    /// A piece that inductor did not compile calls its custom operators, which are Python functions of the same name.
    fn operator_among(&self, calls: &[(&str, u32)]) -> Option<&Node> {
        let mut nodes = self.nodes.iter().filter(|node| calls.iter().any(|(function, _)| *function == node.operator));
        nodes.next().filter(|_| nodes.next().is_none())
    }
}
