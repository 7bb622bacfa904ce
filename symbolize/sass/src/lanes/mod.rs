//! How registers, predicates and control depend on the lane, by abstract interpretation of the integer code.
//!
//! Each register is a known value for each of the 32 lanes, plus an unknown part that all lanes share. Thread indices,
//! arithmetic, shifts and selects keep that form. A value that each lane loads for itself does not.
//!
//! A bounds check compares an index with a bound that the warp shares. It counts as passed, so a tile that is much
//! larger than its data has fewer active lanes than stated. Lanes are assumed to meet again at the first block that all
//! paths from a branch share.

mod activity;
mod arithmetic;
mod effects;
mod flow;
mod machine;
mod mask;
mod threads;
mod value;

use foldhash::HashMap;

pub(crate) use flow::Addresses;
pub(crate) use mask::{ALL, Mask};
pub(crate) use threads::{Warps, thread_count};
pub(crate) use value::{LaneValues, Shapes, Value, ValueOrigin, low_bits};

use crate::blocks::{Ending, Node};
use crate::decode::Decoded;
use crate::graph::Graph;

/// A function as the analyses read it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Code<'a> {
    pub architecture: u32,
    pub decoded: &'a [Decoded],
    pub nodes: &'a [Node],
    pub graph: Option<&'a Graph>,
}

/// What holds for some warps of a launch.
#[derive(Debug)]
pub(crate) struct WarpFacts {
    /// For each instruction, the lanes in which its guard holds.
    pub guards: Vec<Mask>,
    /// For each block, the lanes that run it. `None` if these warps never do.
    pub blocks: Vec<Option<Mask>>,
    /// By instruction.
    pub addresses: HashMap<usize, Addresses>,
    pub shapes: Shapes,
}

impl WarpFacts {
    /// `None` for a function beyond the limits, or with a jump whose targets are not known.
    pub fn find(code: Code<'_>, warps: Warps) -> Option<WarpFacts> {
        let graph = code.graph?;
        if code.nodes.iter().any(|node| node.ending == Ending::Indirect && node.targets.is_empty()) {
            return None;
        }
        let mut machine = machine::Machine::new(code.architecture, warps);
        let settled = flow::Flow::settle(code, graph, &mut machine)?;
        let blocks = activity::lanes_of_blocks(code.nodes, graph, &settled.taken)?;
        Some(WarpFacts { guards: settled.guards, blocks, addresses: settled.addresses, shapes: machine.shapes })
    }
}
