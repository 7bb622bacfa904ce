//! What a GPU kernel did and what limits it, from PC samples, opcodes and device attributes, without replaying it.
//!
//! - [`peaks`] and [`occupancy`] follow from device attributes and a launch's shape.
//! - [`classify`] gives an opcode's pipe, operations and bytes, for sm_75 to sm_120.
//! - [`estimate`] turns `selected` samples into FLOPs, requested bytes and a verdict, each count with a range.
//!
//! Samples show neither active lanes nor caches: lanes come from the caller's analysis of the operands or widen the
//! range, and bytes are those that threads ask for, not DRAM traffic. The crate does no I/O.
//!
//! `docs/internals/accuracy.md` has the measured error.
//!
//! # Method
//!
//! An SM gives one sample per period, of one of its resident warps. `selected` means that this warp issued in that
//! cycle.
//!
//! 1. Each sample also tells whether one of the four schedulers issued. So the number of instructions is 4 x period x
//!    (samples minus `_not_issued` samples). Cycles that were lost to dispatch stalls look busy, and are taken out.
//!    Without `_not_issued` counts, it is period x `selected` x the warps that fit on an SM, which is much less
//!    certain.
//! 2. If there are fewer samples than the kernel's time should give, the count is scaled up. Idle SMs look the same as
//!    lost samples, so the range still includes the uncorrected count.
//! 3. Blocks that must run equally often share their samples. Code that every warp runs once is known exactly, and
//!    checks step 1.
//! 4. If `selected` samples appear one instruction late, they are moved back.
//! 5. The operands give the share of active lanes.
//! 6. The range combines the counting error, the error of step 1, the lanes, and code that may have run without being
//!    sampled.
//!
//! Bulk copies and Blackwell's `UTC*MMA` keep their size in a descriptor. If the kernel's name gives a tile, the size
//! is taken from that, to within a factor of 2. Otherwise the count is unknown.
//!
//! # Known errors
//!
//! - If masks turn off more than half of the lanes, as for one token in a tile of 64 rows, the true bytes can lie below
//!   the range.
//! - In debug builds, generic loads and stores may reach shared memory. The bytes were up to six times too high.
//! - Lost samples go unnoticed in launches that were not timed, unless the code that runs once has 25 samples.
//! - `UTCHMMA` does not show its input type. It counts as FP16, which doubles the FLOPs of TF32.
//!
//! ```
//! let multiply = roofline::classify("HMMA.16816.F32.BF16", 90);
//! assert_eq!(multiply.precision, Some(roofline::Precision::TensorBf16));
//! assert_eq!(multiply.operations, roofline::Amount::PerWarp(2 * 16 * 8 * 16));
//! ```
#![forbid(unsafe_code)]

mod combine;
mod datasheets;
mod estimate;
mod flow;
mod input;
mod interval;
mod lanes;
mod occupancy;
mod opcode;
mod peaks;
mod result;
mod runs;
mod samples;
mod scale;
mod skew;
mod verdict;
mod work;

pub use combine::combine;
pub use datasheets::datasheet;
pub use estimate::{MIN_SELECTED_SAMPLES, NoEstimate, estimate};
pub use input::{Block, Device, Instruction, Lanes, Launches, Observation, Shape};
pub use occupancy::{Limiter, Occupancy, occupancy};
pub use opcode::{Amount, Operation, Pipe, Precision, Space, classify};
pub use peaks::{Peaks, peaks};
pub use result::{Achieved, Bound, Count, Coverage, Estimate, Operations, Roofline};
