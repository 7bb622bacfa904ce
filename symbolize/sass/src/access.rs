//! The sectors and banks that a warp's memory requests touch.
//!
//! The first and the last whole warp of a block are examined, and the less wasteful one is reported. A global access
//! costs the 32-byte sectors that it touches at the best alignment, so misalignment is never reported. A shared access
//! costs the distinct words in its busiest bank. The costs of 8-byte and 16-byte shared accesses, of `LDSM`, and of the
//! shared side of `LDGSTS` have not been compared with hardware counters.

use crate::lanes::{ALL, Code, LaneValues, Mask, Value, ValueOrigin, WarpFacts, Warps, thread_count};
use crate::memory::{MemoryAction, MemoryOpcode, Space};
use crate::program::{Guard, Instruction};

const SECTOR_BYTES: u32 = 32;
const BANKS: u32 = 32;
const BANK_BYTES: u32 = 4;

/// A load, store or atomic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Access {
    /// The index in [`Program::instructions`](crate::Program::instructions).
    pub instruction: usize,
    /// The memory that it goes to.
    pub space: Space,
    /// True for atomics too.
    pub is_store: bool,
    /// Bytes that each active lane moves.
    pub bytes_per_lane: u32,
    /// `None` where it cannot be worked out.
    pub pattern: Option<Pattern>,
    /// Neighbouring lanes lie apart by a multiple of a value known only at run time, such as a parameter.
    pub has_parameter_stride: bool,
}

/// The cost of one warp's request: 32-byte sectors, or for shared memory wavefronts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pattern {
    /// What it takes, at the best alignment.
    pub transactions: u32,
    /// The fewest that could move the same bytes.
    pub ideal: u32,
    /// Bytes from one lane's address to the next lane's, if that is the same throughout.
    pub lane_stride: Option<i64>,
}

pub(crate) fn list(code: Code<'_>, instructions: &[Instruction], block: [u32; 3]) -> Vec<Access> {
    // The first and the last whole warp stand for all, and between them run both sides of a split by warp.
    let threads = thread_count(block).unwrap_or(0);
    let mut warps = vec![0, (threads / 32).saturating_sub(1)];
    warps.dedup();
    warps.retain(|_| threads > 0);
    let views: Vec<_> =
        warps.into_iter().filter_map(|warp| WarpFacts::find(code, Warps::One { block, warp })).collect();
    let launched = Mask::exactly(ALL.checked_shr(32_u32.saturating_sub(threads)).unwrap_or(0));

    let mut accesses = Vec::new();
    for (block, node) in code.nodes.iter().enumerate() {
        for instruction in node.instructions.clone().filter(|&at| instructions[at].guard != Guard::Never) {
            for request in requests(&instructions[instruction].opcode) {
                let seen = views.iter().filter_map(|facts| {
                    let addresses = facts.addresses.get(&instruction)?;
                    let lanes = facts.blocks[block]?.and(facts.guards[instruction]).and(launched);
                    let (address, lanes) = match request.space {
                        Space::Global => (addresses.last, lanes.and(addresses.wanted)),
                        _ => (addresses.first, lanes),
                    };
                    (lanes.may != 0).then(|| (address, request.pattern(facts, address, lanes.occupied())))
                });
                let (addresses, patterns): (Vec<_>, Vec<_>) = seen.unzip();
                let waste =
                    |pattern: &Option<Pattern>| pattern.map(|pattern| pattern.transactions * 1024 / pattern.ideal);
                let is_strided = |address: &Value| {
                    !address.has_shape()
                        && address.origin.has(ValueOrigin::STRIDE)
                        && !address.origin.has(ValueOrigin::DATA)
                };
                accesses.push(Access {
                    instruction,
                    space: request.space,
                    is_store: request.is_store(),
                    bytes_per_lane: request.bytes_per_lane,
                    pattern: patterns.into_iter().min_by_key(waste).flatten(),
                    has_parameter_stride: addresses.iter().any(is_strided),
                });
            }
        }
    }
    accesses
}

/// A copy is a load and a store. What a request to other GPUs or blocks costs is not known.
fn requests(opcode: &str) -> impl Iterator<Item = MemoryOpcode> {
    let first = MemoryOpcode::of(opcode).filter(|request| request.action != MemoryAction::Remote);
    let copy = first.filter(|request| request.action == MemoryAction::CopyToShared);
    first.into_iter().chain(copy.map(|copy| MemoryOpcode { space: Space::Shared, action: MemoryAction::Store, ..copy }))
}

impl MemoryOpcode {
    fn is_store(self) -> bool {
        !matches!(self.action, MemoryAction::Load | MemoryAction::CopyToShared)
    }

    fn pattern(self, facts: &WarpFacts, address: Value, lanes: Mask) -> Option<Pattern> {
        let width = if self.is_matrix { 16 } else { self.bytes_per_lane };
        let active = if self.is_matrix { ALL >> (32 - 2 * self.bytes_per_lane) } else { lanes.may };
        let addresses = facts.shapes.lanes(address)?;
        let first = addresses[active.trailing_zeros() as usize % 32];
        let offsets = addresses.map(|address| address.wrapping_sub(first));
        // The device would refuse a misaligned access, so the addresses are not what they seem.
        if members(active).any(|lane| offsets[lane] % width != 0) {
            return None;
        }
        let (transactions, ideal) = match self.space {
            Space::Global => sectors(&offsets, active, width),
            Space::Shared => wavefronts(&offsets, active, width, self.lanes_per_wavefront(&offsets, active, width)),
            // Local memory interleaves the lanes' words, so one address in all lanes is a dense run.
            Space::Local if address.is_uniform() => {
                let sectors = (active.count_ones() * width.max(4)).div_ceil(SECTOR_BYTES);
                (sectors, sectors)
            }
            Space::Local | Space::Generic => return None,
        };
        // Waste among lanes that may not run together is no evidence.
        let is_certain = lanes.exact().is_some() || transactions == ideal;
        is_certain.then(|| Pattern { transactions, ideal, lane_stride: stride(&offsets, active) })
    }

    /// A wavefront carries 128 bytes to or from registers, or twice that where a load's lanes read in pairs.
    fn lanes_per_wavefront(self, offsets: &LaneValues, active: u32, width: u32) -> u32 {
        let pairs_with = |flip: usize| {
            members(active).all(|lane| active >> (lane ^ flip) & 1 == 0 || offsets[lane] == offsets[lane ^ flip])
        };
        let is_paired = !self.is_store() && !self.is_matrix && (pairs_with(1) || pairs_with(2));
        ((BANKS * BANK_BYTES / width) << u32::from(is_paired)).min(32)
    }
}

fn members(lanes: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |lane| lanes >> lane & 1 == 1)
}

/// The distinct pieces of `size` bytes in which the lanes' addresses lie, after adding `shift`.
fn pieces(offsets: &LaneValues, lanes: u32, shift: u32, size: u32) -> Vec<u32> {
    let mut pieces: Vec<_> = members(lanes).map(|lane| offsets[lane].wrapping_add(shift) / size).collect();
    pieces.sort_unstable();
    pieces.dedup();
    pieces
}

/// The least cost over the alignments that the unknown part of the address allows.
fn at_best_alignment(unit: u32, width: u32, ideal: u32, cost: impl Fn(u32) -> u32) -> (u32, u32) {
    let mut least = u32::MAX;
    for shift in (0..unit).step_by(width as usize) {
        least = least.min(cost(shift));
        if least == ideal {
            break;
        }
    }
    (least, ideal)
}

fn sectors(offsets: &LaneValues, active: u32, width: u32) -> (u32, u32) {
    let ideal = (pieces(offsets, active, 0, width).len() as u32 * width).div_ceil(SECTOR_BYTES);
    at_best_alignment(SECTOR_BYTES, width, ideal, |shift| pieces(offsets, active, shift, SECTOR_BYTES).len() as u32)
}

/// Each group of lanes takes as many wavefronts as its busiest bank has distinct words.
fn wavefronts(offsets: &LaneValues, active: u32, width: u32, group: u32) -> (u32, u32) {
    let groups =
        (0..32).step_by(group as usize).map(|first| active & ALL >> (32 - group) << first).filter(|&lanes| lanes != 0);
    let size = width.max(BANK_BYTES);
    let busiest = |lanes: u32, shift: u32| {
        let mut words = [0; BANKS as usize];
        pieces(offsets, lanes, shift, size)
            .iter()
            .for_each(|piece| words[(piece % (BANKS * BANK_BYTES / size)) as usize] += 1);
        words.into_iter().max().unwrap_or(0)
    };
    at_best_alignment(BANK_BYTES, width, groups.clone().count() as u32, |shift| {
        groups.clone().map(|lanes| busiest(lanes, shift)).sum()
    })
}

fn stride(offsets: &LaneValues, active: u32) -> Option<i64> {
    let mut lanes = members(active).map(|lane| (lane as i64, i64::from(offsets[lane].cast_signed())));
    let ((first, _), (second, offset)) = (lanes.next()?, lanes.next()?);
    let stride = offset / (second - first);
    lanes.chain([(second, offset)]).all(|(lane, offset)| offset == stride * (lane - first)).then_some(stride)
}
