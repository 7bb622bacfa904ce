//! How many blocks of a launch fit on an SM, and how well the grid fills the device.

use schemars::JsonSchema;
use serde::Serialize;

use crate::input::{Device, SCHEDULERS, Shape, WARP_SIZE};

const MAX_THREADS_PER_BLOCK: f64 = 1024.0;
const REGISTER_UNIT: u64 = 256;

/// The resource that allows the fewest blocks on an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limiter {
    /// The registers of an SM.
    Registers,
    /// The shared memory of an SM.
    SharedMemory,
    /// The maximum number of warps on an SM.
    Warps,
    /// The maximum number of blocks on an SM.
    Blocks,
}

/// The occupancy that a launch configuration allows. Computed, not measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Occupancy {
    /// The share of an SM's warp slots that the kernel can fill.
    pub theoretical: f64,
    /// The resource that allows the fewest blocks.
    pub limited_by: Limiter,
    /// Blocks that fit on one SM together.
    pub blocks_per_sm: u32,
    /// The number of blocks in the grid, divided by the number that fit on the device at once.
    pub waves: f64,
    /// The share of the run taken by a partly filled last wave, if all waves take equally long. 0 up to one wave.
    pub tail_share: f64,
    /// The share of the SMs that get a block.
    pub sm_share: f64,
    /// The share of the whole device's warp slots that this grid can fill.
    pub reachable: f64,
    /// The grid was rounded, so `waves` and the three shares are estimates.
    pub grid_estimated: bool,
}

/// `None` when a needed attribute is unknown, or when the device cannot run the shape.
///
/// Assumes that the driver gives shared memory as much of the L1 as the kernel can use, and ignores the limits of
/// named barriers and clusters.
pub fn occupancy(device: &Device, shape: &Shape) -> Option<Occupancy> {
    let threads = shape.threads_per_block();
    let unknown = [device.sm_count, device.compute_capability.0, device.shared_bytes_per_sm].contains(&0);
    if unknown || shape.blocks() == 0.0 || threads == 0.0 || threads > MAX_THREADS_PER_BLOCK {
        return None;
    }
    let warps = shape.warps_per_block() as u64;
    let warp_registers = (u64::from(shape.registers_per_thread) * u64::from(WARP_SIZE)).next_multiple_of(REGISTER_UNIT);
    let by_registers = u64::from(device.registers_per_sm / SCHEDULERS)
        .checked_div(warp_registers)
        .map(|per_scheduler| per_scheduler * u64::from(SCHEDULERS) / warps);
    let (reserved, unit) = if device.compute_capability.0 >= 8 { (1024, 128) } else { (0, 256) };
    let block_shared = (shape.shared_bytes() + reserved).next_multiple_of(unit);

    // The first of equal limits wins: fewer registers gain nothing once the warp or block slots are full.
    let (blocks_per_sm, limited_by) = [
        (Some(u64::from(device.max_warps_per_sm) / warps), Limiter::Warps),
        (Some(u64::from(device.max_blocks_per_sm)), Limiter::Blocks),
        (by_registers, Limiter::Registers),
        (u64::from(device.shared_bytes_per_sm).checked_div(block_shared), Limiter::SharedMemory),
    ]
    .into_iter()
    .filter_map(|(blocks, limiter)| Some((blocks?, limiter)))
    .min_by_key(|&(blocks, _)| blocks)
    .filter(|&(blocks, _)| blocks > 0)?;

    let sms = f64::from(device.sm_count);
    let theoretical = (blocks_per_sm * warps) as f64 / f64::from(device.max_warps_per_sm);
    let waves = shape.blocks() / (blocks_per_sm as f64 * sms);
    Some(Occupancy {
        grid_estimated: false,
        theoretical,
        limited_by,
        blocks_per_sm: blocks_per_sm as u32,
        waves,
        tail_share: if waves > 1.0 && waves.fract() > 0.0 { 1.0 / waves.ceil() } else { 0.0 },
        sm_share: (shape.blocks() / sms).min(1.0),
        reachable: theoretical * waves.min(1.0),
    })
}
