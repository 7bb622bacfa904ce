//! The time at each position of a graph, with its repeated layer folded. No stack is needed.

mod layers;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use capture::{Key, StackId};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use sorting::SortRows;

use self::layers::{Folded, Node, fold};
use crate::report::{Figures, GraphPosition, Group, Kernel};
use crate::selection::SelectedKernels;
use crate::stacks::folded_module;

#[derive(Default)]
pub struct Positions {
    graphs: Vec<Graph>,
    /// Graphs with the same kernels are one, whatever their grids and the order of their branches.
    by_content: HashMap<u64, usize>,
    outside: Times,
    /// For each input and each of its timed kernels: which of a layer's positions with that label it is at, counted
    /// from 1. Zero if the label has only one, or the kernel is in no layer.
    pub ordinals: Vec<Vec<u16>>,
}

struct Graph {
    layers: usize,
    replays: u64,
    positions: Vec<Position>,
    /// For each kernel, the position of its first, second and later launches in a replay.
    places: HashMap<usize, Vec<usize>>,
}

#[derive(Default)]
struct Position {
    repeats: u64,
    ordinal: u16,
    /// Where the first of its launches came from: the input and the stack.
    site: (usize, StackId),
    kernels: BTreeMap<usize, Times>,
}

#[derive(Clone, Copy, Default)]
struct Times {
    launches: u64,
    duration: u64,
    own: u64,
    is_estimated: bool,
}

impl Times {
    fn plus(self, other: Self) -> Self {
        Self {
            launches: self.launches.saturating_add(other.launches),
            duration: self.duration.saturating_add(other.duration),
            own: self.own.saturating_add(other.own),
            is_estimated: self.is_estimated || other.is_estimated,
        }
    }
}

/// A kernel of one replay, or of several that were timed as wholes.
struct Launched<'a> {
    key: &'a Key,
    row: usize,
    times: Times,
}

impl Positions {
    pub fn of(inputs: &[SelectedKernels], kernels: &[Kernel]) -> Self {
        let mut all = Self::default();
        for (index, input) in inputs.iter().enumerate() {
            let launched = |at: u32| {
                let (kernel, run) = (input.timed[at as usize], input.timed[at as usize].run);
                let times = Times { launches: 1, duration: run.duration, own: run.own_time(), is_estimated: false };
                Launched { key: kernel.key, row: kernel.row, times }
            };
            let replay = |at: &u32| (input.timed[*at as usize].key.process, input.timed[*at as usize].run.correlation);
            let (mut in_graphs, outside): (Vec<_>, Vec<_>) = (0..input.timed.len() as u32)
                .partition(|at| input.timed[*at as usize].key.site.via_graph && replay(at).1 != 0);
            all.outside = outside.into_iter().map(|at| launched(at).times).fold(all.outside, Times::plus);
            in_graphs.sort_by_key(replay);
            let mut ordinals = vec![0; input.timed.len()];
            for own in in_graphs.chunk_by(|a, b| replay(a) == replay(b)) {
                let found = all.add(index, &Vec::from_iter(own.iter().copied().map(launched)), 1, kernels);
                own.iter().zip(found).for_each(|(&at, ordinal)| ordinals[at as usize] = ordinal);
            }
            all.ordinals.push(ordinals);
            for replays in &input.estimated {
                let nodes = replays.nodes.iter().map(|node| {
                    let times = Times {
                        launches: replays.count,
                        duration: node.duration,
                        own: node.own_time,
                        is_estimated: true,
                    };
                    Launched { key: &node.key, row: node.row, times }
                });
                all.add(index, &Vec::from_iter(nodes), replays.count, kernels);
            }
        }
        all
    }

    /// Returns the ordinals of `replay`.
    fn add(&mut self, input: usize, replay: &[Launched], count: u64, kernels: &[Kernel]) -> Vec<u16> {
        let content = replay.iter().map(|own| FixedState::default().hash_one(own.row)).fold(0, u64::wrapping_add);
        let index = *self.by_content.entry(content).or_insert_with(|| {
            self.graphs.push(Graph::of(input, replay, kernels));
            self.graphs.len() - 1
        });
        let Graph { replays, positions, places, .. } = &mut self.graphs[index];
        *replays += count;
        let mut unused: HashMap<_, _> = places.iter().map(|(row, places)| (*row, places.iter())).collect();
        let place = |own: &Launched| {
            let position = &mut positions[*unused.get_mut(&own.row)?.next()?];
            let times = position.kernels.entry(own.row).or_default();
            *times = times.plus(own.times);
            Some(position.ordinal)
        };
        replay.iter().map(place).map(Option::unwrap_or_default).collect()
    }

    /// The graph with the most time first, each in its order, and last what ran outside graphs.
    pub fn groups(&self, inputs: &[SelectedKernels], kernels: &[Kernel]) -> Vec<Group> {
        let sum = |position: &Position| position.kernels.values().copied().fold(Times::default(), Times::plus);
        let total = |graph: &Graph| graph.positions.iter().map(sum).fold(Times::default(), Times::plus);
        let all = self.graphs.iter().map(total).fold(self.outside, Times::plus).own;
        let figures = |times: Times| Figures {
            share: (all > 0).then(|| times.own as f64 / all as f64),
            launches: Some(times.launches),
            time_ns: Some(times.duration),
            own_time_ns: Some(times.own),
            time_estimated: times.is_estimated,
            ..Figures::default()
        };
        let mut graphs: Vec<_> = self.graphs.iter().collect();
        graphs.sort_rows_by_key(|graph| Reverse(total(graph).own));
        let mut groups = Vec::new();
        for (number, graph) in (1..).zip(graphs) {
            for (place, position) in (1..).zip(&graph.positions) {
                let mut rows: Vec<_> = position.kernels.iter().collect();
                rows.sort_rows_by_key(|(_, times)| Reverse(times.own));
                let (Some(&(&hottest, _)), (input, stack)) = (rows.first(), position.site) else { continue };
                groups.push(Group {
                    label: kernels[hottest].label.clone(),
                    detail: folded_module(inputs[input].input.definitions, stack),
                    kernels: rows.iter().map(|(row, _)| kernels[**row].label.clone()).collect(),
                    figures: figures(sum(position)),
                    position: Some(GraphPosition {
                        graph: number,
                        replays: graph.replays,
                        layers: graph.layers,
                        position: place,
                        repeats: position.repeats,
                        class: kernels[hottest].class.clone(),
                        kernel: kernels[hottest].name.clone(),
                    }),
                    ..Group::default()
                });
            }
        }
        let outside = Group { label: "(outside graphs)".into(), figures: figures(self.outside), ..Group::default() };
        groups.extend((self.outside.launches > 0).then_some(outside));
        groups
    }
}

impl Graph {
    fn of(input: usize, replay: &[Launched], kernels: &[Kernel]) -> Self {
        let nodes =
            replay.iter().map(|own| Node { kernel: own.row, shape: own.key.shape, class: &kernels[own.row].class });
        let Folded { layers, positions: found } = fold(&Vec::from_iter(nodes));
        let (mut positions, mut places) = (BTreeMap::new(), HashMap::<_, Vec<_>>::default());
        for (own, place) in replay.iter().zip(found) {
            let new = || (own.row, Position { site: (input, own.key.site.stack), ..Position::default() });
            positions.entry(place).or_insert_with(new).1.repeats += 1;
            places.entry(own.row).or_default().push(place);
        }
        // Where nothing is folded, the graph may be one piece of a layer. Then all of it is numbered.
        let is_numbered = |position: &Position| position.repeats > 1 || layers == 1 && replay.len() <= Self::MAX_PIECE;
        let mut by_label = HashMap::<&str, Vec<&mut Position>>::default();
        for (row, position) in positions.values_mut().filter(|(_, position)| is_numbered(position)) {
            by_label.entry(&kernels[*row].label).or_default().push(position);
        }
        for alike in by_label.into_values().filter(|alike| alike.len() > 1) {
            (1..).zip(alike).for_each(|(ordinal, position)| position.ordinal = ordinal);
        }
        Self { layers, replays: 0, positions: positions.into_values().map(|(_, position)| position).collect(), places }
    }

    const MAX_PIECE: usize = 64;
}
