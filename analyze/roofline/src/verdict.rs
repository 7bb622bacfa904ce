//! Memory, compute or latency. As in Nsight Compute, loads are shares of the whole device over the whole launch, and
//! the memory side includes the caches and shared memory.

use crate::input::{Device, Observation, SCHEDULERS, WARP_SIZE, positive};
use crate::interval::Interval;
use crate::opcode::Precision::{Fp16, Fp32, Fp64};
use crate::opcode::{Amount, Operation, Pipe, Space};
use crate::peaks::{L1_BYTES_PER_CYCLE, Peaks, peaks};
use crate::result::Bound;
use crate::samples::Samples;
use crate::scale::Residency;
use crate::work::{KernelWork, per_warp};

/// A unit that is busy less than half the time limits nothing.
const BUSY: f64 = 0.5;
/// A pipe this busy is the limit whatever else the warps wait for.
const SATURATED: f64 = 0.65;
/// DRAM delivers no more than this of its peak.
const DRAM_EFFICIENCY: f64 = 0.9;
const FULL_QUEUES: [&str; 3] = ["lg_throttle", "mio_throttle", "drain"];
/// A warp at a barrier waits for whatever the others wait for.
const BORROWED_WAITS: [&str; 2] = ["barrier", "sleeping"];

/// How busy each side is, from 0 to 1.
pub(crate) struct Loads {
    /// The busiest of the issue slots and the arithmetic pipes, and its name.
    compute: (f64, &'static str),
    /// The strongest sign of a saturated memory system, and its wording.
    memory: (f64, &'static str),
    /// Waits on memory over all waits that have a cause of their own.
    memory_waits: f64,
    /// Warps mostly wait on global memory, and its traffic is a heavier load than the arithmetic.
    starved: bool,
    hidden_operations: bool,
    hidden_bytes: bool,
}

impl Loads {
    pub fn new(observation: &Observation, samples: &Samples, residency: &Residency, work: &KernelWork) -> Self {
        let device = observation.device;
        let sampled_cycles = samples.total * observation.period_cycles as f64;
        let device_rate = observation.clock_hz().and_then(|hz| positive(hz * f64::from(device.sm_count)));
        let timed_cycles = observation.seconds().zip(device_rate).map(|(seconds, rate)| seconds * rate);
        let cycles = timed_cycles.unwrap_or(sampled_cycles / residency.sm_share);

        let per_cycle = peaks(&Device { sm_count: 1, sm_clock_hz: 1, ..device.clone() });
        let busy = |of: &dyn Fn(&Operation) -> f64| work.total(|it, _| Interval::exactly(of(it))).mid / cycles;
        let held = |it: &Operation| pipe_cycles(it, &per_cycle, device.compute_capability);
        let pipe = |pipe: Pipe| busy(&|it| if it.pipe == pipe { held(it) } else { 0.0 });
        let tensor = work
            .operations(|it| per_cycle.for_operation(it).filter(|_| it.pipe == Pipe::Tensor).map_or(0.0, f64::recip));
        let compute = largest([
            (busy(&|_| 1.0 / f64::from(SCHEDULERS)), "issue slots are"),
            (pipe(Pipe::Fma), "FP32 pipe is"),
            (pipe(Pipe::Alu), "integer pipe is"),
            (pipe(Pipe::Fp16), "FP16 pipe is"),
            (pipe(Pipe::Fp64), "FP64 pipe is"),
            (pipe(Pipe::Special), "special-function pipe is"),
            (tensor.map_or(0.0, |busy| busy.mid / cycles), "tensor cores are"),
        ]);

        // The short scoreboard also covers special functions, and FP64 on chips with few such units.
        let is_shared = |it: &Operation| it.pipe == Pipe::LoadStore && it.global_bytes() == Amount::None;
        let shared = busy(&|it| if is_shared(it) { held(it) } else { 0.0 });
        let shared_share = shared / (shared + pipe(Pipe::Special) + pipe(Pipe::Fp64)).max(f64::MIN_POSITIVE);
        // Chips with few FP64 units feed them through the texture queue.
        let textures = if pipe(Pipe::Fp64) < pipe(Pipe::LoadStore) { samples.of(&["tex_throttle"]) } else { 0.0 };
        let queues = samples.of(&FULL_QUEUES) + textures;
        let global = samples.of(&["long_scoreboard"]) + queues;
        let waiting = global + shared_share * samples.of(&["short_scoreboard"]);
        let waits = (samples.total - samples.eligible() - samples.of(&BORROWED_WAITS)).max(1.0);
        let unborrowed = samples.total - samples.of(&BORROWED_WAITS);

        let bytes = work.bytes();
        let seconds = observation.seconds().or(device_rate.map(|rate| cycles / rate));
        let dram = seconds.zip(peaks(device).dram_bytes_per_second).map(|(seconds, rate)| seconds * rate);
        let requested = dram.map_or(0.0, |dram| bytes.unwrap_or_else(|| work.visible_bytes()).mid / dram);
        let active = (sampled_cycles / cycles).min(residency.sm_share);
        let slots = positive(f64::from(device.max_warps_per_sm)).map_or(0.0, |slots| residency.mean_warps / slots);
        let traffic = largest([
            (requested.min(DRAM_EFFICIENCY), "memory requests reach at least {} of peak DRAM bandwidth"),
            (pipe(Pipe::LoadStore), "the L1 cache is at least {} busy"),
        ]);
        // Waiting warps prove no more traffic than the access patterns can make of the requests.
        let most_moved = observation
            .worst_sector_excess
            .filter(|_| dram.is_some() && bytes.is_some())
            .map_or(1.0, |excess| requested * excess);
        let memory = largest([
            traffic,
            (active * queues / unborrowed, "warps find a memory queue full {} of the time"),
            // A device has about the warps that it takes to saturate its memory, however few bytes each asks for.
            ((active * slots * waiting / unborrowed).min(most_moved), "{} of the device's warp slots wait for memory"),
        ]);
        Self {
            compute,
            memory,
            memory_waits: waiting / waits,
            starved: global / unborrowed >= BUSY && traffic.0 > compute.0,
            hidden_operations: tensor.is_none(),
            hidden_bytes: bytes.is_none(),
        }
    }

    /// The bound and a sentence of evidence.
    pub fn verdict(&self) -> (Option<Bound>, String) {
        let percent = |share: f64| format!("{:.0}%", 100.0 * share.min(1.0));
        let (compute, memory) = (self.compute.0, self.memory.0);
        let pipe = format!("the {} about {} busy", self.compute.1, percent(compute));
        let waits = format!("{} of the stalls are memory stalls", percent(self.memory_waits));
        let sign = self.memory.1.replace("{}", &percent(memory));
        let waits_on_memory = self.memory_waits >= BUSY;

        if compute >= SATURATED && !self.starved || compute >= BUSY && !waits_on_memory {
            (Some(Bound::Compute), format!("The samples show that {pipe}."))
        } else if self.hidden_operations {
            (
                None,
                "The code does not show the size of its matrix instructions, and the kernel's name gives no tile size."
                    .into(),
            )
        } else if waits_on_memory && memory >= BUSY || self.hidden_bytes && memory >= SATURATED {
            (Some(Bound::Memory), format!("The samples show that {waits} and {sign}."))
        } else if compute >= BUSY {
            (Some(Bound::Memory), format!("The samples show that {pipe}, and {waits}."))
        } else if self.hidden_bytes {
            (
                None,
                format!(
                    "The samples show that {pipe}. The kernel uses bulk copies, so it is unknown whether memory is saturated."
                ),
            )
        } else {
            (Some(Bound::Latency), format!("The samples show that no unit is saturated: {pipe}, and {waits}."))
        }
    }
}

fn largest<const N: usize>(loads: [(f64, &'static str); N]) -> (f64, &'static str) {
    loads.into_iter().fold(loads[0], |best, load| if load.0 > best.0 { load } else { best })
}

/// The SM cycles for which an instruction holds its pipe, however many lanes are active.
fn pipe_cycles(operation: &Operation, per_cycle: &Peaks, capability: (u32, u32)) -> f64 {
    let warp = f64::from(WARP_SIZE);
    // A peak counts two operations for each lane, and FP16 has two numbers in each.
    let lanes = |precision, per_lane: f64| per_cycle.of(precision).map_or(f64::MAX, |rate| rate / per_lane);
    match operation.pipe {
        Pipe::Fma => (warp / lanes(Fp32, 2.0)).max(per_warp(operation.operations) / lanes(Fp32, 1.0)),
        Pipe::Fp16 => warp / lanes(Fp16, 4.0),
        Pipe::Fp64 => warp / lanes(Fp64, 2.0),
        Pipe::Alu => warp / 64.0,
        Pipe::Special => warp / 16.0,
        Pipe::LoadStore => {
            // Only the data-centre chips have a load/store unit for each lane; the others have 16.
            let issue = if matches!(capability, (7..=10, 0) | (10, 3)) { 1.0 } else { 2.0 };
            // Lanes that read the same shared address are served together, which saves at most half of a wide load.
            let shared = if operation.space == Some(Space::Shared) { 0.5 } else { 1.0 };
            (shared * per_warp(operation.bytes) / L1_BYTES_PER_CYCLE).max(issue)
        }
        _ => 0.0,
    }
}
