//! The share of a warp's lanes that carry out each instruction. Samples do not show it.

use crate::flow::successors;
use crate::input::{Block, Instruction, Lanes, Observation, WARP_SIZE};
use crate::interval::Interval;
use crate::opcode::{Amount, Operation};
use crate::runs::Runs;

const ALL: Interval = Interval::exactly(1.0);
/// Sizes get rounded up to a tile or a power of two, which masks less than half.
const BOUNDS: Interval = Interval::new(0.5, 1.0, 1.0);
/// The compiler guards short stretches that usually run, and jumps over the rest.
const WHOLE_WARPS: Interval = Interval::new(0.25, 1.0, 1.0);
/// From one lane to all.
const DIVERGENT: Interval = Interval::new(1.0 / WARP_SIZE as f64, 0.5, 1.0);
/// Code in which the compiler allows for divergence. Mostly that is a bounds check or a loop over a row; where it is
/// real, warps split into two or three parts.
const MAY_DIVERGE: Interval = Interval::new(1.0 / 3.0, 1.0, 1.0);
/// An unknown guard on arithmetic.
const GUARDED: Interval = Interval::new(0.0, 1.0, 1.0);
/// The guarded multiplications around a transcendental function rescale denormal numbers, which are rare.
const RESCALING: Interval = Interval::new(0.0, 0.0, 1.0);

/// By block and instruction.
pub(crate) fn active_shares(
    observation: &Observation,
    operations: &[Vec<Operation>],
    runs: &Runs,
) -> Vec<Vec<Interval>> {
    // The last warp of a block is short when the threads are no multiple of 32.
    let threads = observation.sum(|shape| shape.blocks() * shape.threads_per_block());
    let filled = threads / (observation.warps() * f64::from(WARP_SIZE));
    let regions = divergent_regions(observation.blocks);
    let blocks = observation.blocks.iter().zip(operations).enumerate();
    blocks
        .map(|(index, (block, operations))| {
            let region = if regions[index] && !runs.is_unconditional(index) { MAY_DIVERGE } else { ALL };
            let guards = Guards::new(block, operations);
            let rescales = block.instructions.iter().any(|it| it.mnemonic() == "MUFU" && it.lanes != Lanes::Divergent);
            let share = |(instruction, operation): (&Instruction, &Operation)| {
                let whole_warp = matches!(operation.operations, Amount::PerWarp(_) | Amount::Hidden);
                let share = match instruction.lanes {
                    Lanes::Never => return Interval::default(),
                    // A matrix instruction takes the whole warp, or one elected lane, whatever the analysis could prove.
                    Lanes::WholeWarps if whole_warp => return WHOLE_WARPS,
                    _ if whole_warp => return ALL,
                    Lanes::AtMost(lanes) => {
                        let lanes = Interval::new(f64::from(lanes.div_ceil(2)), f64::from(lanes), f64::from(lanes));
                        return (lanes * (1.0 / f64::from(WARP_SIZE))).at_most(filled);
                    }
                    Lanes::All => ALL,
                    Lanes::WholeWarps => WHOLE_WARPS,
                    Lanes::Bounds => BOUNDS,
                    Lanes::Divergent if rescales && instruction.mnemonic() == "FMUL" => RESCALING,
                    Lanes::Divergent => DIVERGENT,
                    Lanes::Unknown => {
                        // A guard and a branch often test the same thing, so their doubts do not multiply.
                        let guard = guards.share(instruction, operation);
                        Interval { low: guard.low.min(region.low), ..guard }
                    }
                };
                share * filled
            };
            block.instructions.iter().zip(operations).map(share).collect()
        })
        .collect()
}

/// A guess at which instructions carry a block's guards, as the guarded share of each kind.
struct Guards {
    accesses: f64,
    multiplications: f64,
    arithmetic: f64,
}

impl Guards {
    /// Guards go first to the branch that ends the block, then to loads and stores, then to rescaling.
    fn new(block: &Block, operations: &[Operation]) -> Self {
        let ways = successors(block).len() + usize::from(block.has("EXIT"));
        let mut left = (block.predicated as usize).saturating_sub(usize::from(ways > 1));
        let mut take = |candidates: usize, of: usize| {
            let taken = left.min(candidates).min(of);
            left -= taken;
            taken as f64 / of.max(1) as f64
        };
        let accesses = operations.iter().filter(|operation| operation.global_bytes() != Amount::None).count();
        let arithmetic = operations.iter().filter(|operation| operation.operations != Amount::None).count();
        // One comparison guards a multiplication before the function and one after it.
        let rescalings = 2 * block.count("FSETP").min(block.count("MUFU"));
        Self {
            accesses: take(accesses, accesses),
            multiplications: take(rescalings, block.count("FMUL")),
            arithmetic: take(arithmetic, arithmetic),
        }
    }

    fn share(&self, instruction: &Instruction, operation: &Operation) -> Interval {
        let mix = |guarded: f64, lanes: Interval| lanes * guarded + ALL * (1.0 - guarded);
        if operation.global_bytes() != Amount::None {
            mix(self.accesses, BOUNDS)
        } else if instruction.mnemonic() == "FMUL" {
            mix(self.multiplications, RESCALING) * mix(self.arithmetic, GUARDED)
        } else {
            mix(self.arithmetic, GUARDED)
        }
    }
}

/// Marks the blocks that a forward branch can skip on its way to a point where the compiler brings lanes together.
fn divergent_regions(blocks: &[Block]) -> Vec<bool> {
    let mut open = 0_usize;
    let mut skipped_until = 0;
    let inside = blocks.iter().enumerate().map(|(index, block)| {
        let inside = open > 0 || index < skipped_until;
        open = (open + block.count("BSSY")).saturating_sub(block.count("BSYNC"));
        let joins = successors(block).iter().filter(|&&next| blocks[next].has("WARPSYNC"));
        skipped_until = joins.copied().fold(skipped_until, usize::max);
        inside
    });
    inside.collect()
}
