//! Shares the samples of a wait among its causes.
//!
//! Several causes share a wait by how often their blocks run. That is an estimate, because a cache miss and a cache hit
//! weigh the same. A wait that cannot be traced keeps its samples. Where a pipeline picks an `mbarrier` by stage, as
//! cuBLAS does, the wait is traced to the test of the barrier and not to the copy.

use crate::blocks::Node;
use crate::scoreboard::{Scoreboard, Wait};

/// Samples of one reason at one instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stall<'a> {
    /// The index in [`Program::instructions`](crate::Program::instructions).
    pub instruction: usize,
    /// The raw reason, such as `long_scoreboard`.
    pub reason: &'a str,
    /// How many.
    pub samples: u64,
}

/// Samples that one instruction spent waiting for another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blame {
    /// The instruction that was sampled.
    pub waiter: usize,
    /// The instruction that it waited for. `None` if that cannot be traced.
    pub cause: Option<usize>,
    /// The stall's reason.
    pub reason: String,
    /// This cause's share.
    pub samples: u64,
}

pub(crate) fn assign(
    scoreboard: &Scoreboard,
    nodes: &[Node],
    stalls: &[Stall<'_>],
    issued: &[(usize, u64)],
) -> Vec<Blame> {
    // All instructions of a block run equally often, so their few samples are pooled.
    let block_of = |instruction: usize| nodes.partition_point(|node| node.instructions.end <= instruction);
    let mut pooled = vec![0.0; nodes.len() + 1];
    issued.iter().for_each(|&(instruction, samples)| pooled[block_of(instruction)] += samples as f64);
    let runs = |&cause: &usize| pooled[block_of(cause)] / nodes[block_of(cause)].instructions.len() as f64;

    let mut blames = Vec::new();
    for stall in stalls.iter().filter(|stall| stall.samples > 0) {
        let wait = match stall.reason {
            "long_scoreboard" => Wait::Long,
            "short_scoreboard" => Wait::Short,
            "gmma" | "warpgroup_arrive" => Wait::Warpgroup,
            _ => continue,
        };
        let blame =
            |cause, samples| Blame { waiter: stall.instruction, cause, reason: stall.reason.to_owned(), samples };
        let causes = scoreboard.causes(nodes, stall.instruction, wait);
        if causes.is_empty() {
            blames.push(blame(None, stall.samples));
        }
        let shares = share(stall.samples, causes.iter().map(runs).collect());
        blames.extend(
            causes
                .into_iter()
                .zip(shares)
                .filter(|&(_, share)| share > 0)
                .map(|(cause, share)| blame(Some(cause), share)),
        );
    }
    blames
}

/// Whole shares that add up to `total`: equal ones if no weight is positive.
fn share(total: u64, mut weights: Vec<f64>) -> Vec<u64> {
    if weights.iter().all(|&weight| weight == 0.0) {
        weights.fill(1.0);
    }
    let sum: f64 = weights.iter().sum();
    let (mut weight_so_far, mut given) = (0.0, 0);
    let next = |weight: f64| {
        weight_so_far += weight;
        let due =
            if weight_so_far >= sum { total } else { ((weight_so_far / sum * total as f64).round() as u64).min(total) };
        due - std::mem::replace(&mut given, due)
    };
    weights.into_iter().map(next).collect()
}
