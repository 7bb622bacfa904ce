//! Joins launches, samples and SASS into what `roofline` asks for.

use std::collections::BTreeMap;

use capture::Shape;
use roofline::{Lanes, NoEstimate, Observation, Occupancy, Roofline};
use sass::{Divergence, Guard};

use super::body::{Bodies, Body, Run, Setting, ShapeTally};
use super::instructions;
use crate::code::Analysis;
use crate::report::Device;
use crate::stalls;

/// With this share of its samples in cubins or on devices that have no estimate, a kernel has none.
const MAX_UNESTIMATED_SHARE: f64 = 0.1;

pub fn hardware(device: &Device) -> roofline::Device {
    let attribute = |name: &str| device.attributes.get(name).copied().unwrap_or(0);
    let capability = device.compute_capability.as_ref().and_then(|text| text.split_once('.'));
    roofline::Device {
        name: device.name.trim_end_matches(" (simulated)").into(),
        compute_capability: capability
            .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()))
            .unwrap_or_default(),
        sm_count: device.sm_count.unwrap_or(0) as u32,
        sm_clock_hz: attribute("sm_clock_hz"),
        memory_clock_hz: attribute("memory_clock_hz"),
        memory_bus_bits: attribute("memory_bus_bits") as u32,
        l2_bytes: attribute("l2_bytes"),
        max_warps_per_sm: attribute("max_threads_per_sm") as u32 / 32,
        max_blocks_per_sm: attribute("max_blocks_per_sm") as u32,
        registers_per_sm: attribute("registers_per_sm") as u32,
        shared_bytes_per_sm: attribute("shared_bytes_per_sm") as u32,
    }
}

pub struct Performance<'a> {
    pub name: &'a str,
    pub bodies: &'a Bodies<'a>,
    pub devices: &'a [Device],
}

impl Performance<'_> {
    fn device(&self, setting: Setting) -> Option<&Device> {
        self.devices.iter().find(|device| Some(device.index) == setting.device)
    }

    /// Registers and shared memory come from tracing, or else from the cubin.
    fn shape(&self, body: &Body, shape: &Shape, tally: &ShapeTally) -> Option<roofline::Shape> {
        let from_cubin = || {
            let resources = body.code?.resources(self.name)?;
            Some((resources.registers_per_thread?, resources.static_shared_bytes as u32))
        };
        let (registers_per_thread, static_shared_bytes) =
            tally.resources.map(|traced| (traced.registers, traced.static_shared)).or_else(from_cubin)?;
        let Shape { grid, block, dynamic_shared: dynamic_shared_bytes } = *shape;
        (block != [0; 3]).then_some(roofline::Shape {
            grid,
            block,
            registers_per_thread,
            static_shared_bytes,
            dynamic_shared_bytes,
        })
    }

    /// On the device where this variant mostly ran.
    pub fn occupancy(&self, module: Option<&str>, shape: &Shape) -> Option<Occupancy> {
        let body = self.bodies.get(&module)?;
        let tallies = body.runs.iter().filter_map(|(&setting, run)| Some((setting, run.shapes.get(shape)?)));
        let (setting, tally) = tallies.max_by_key(|(_, tally)| tally.heat())?;
        roofline::occupancy(&hardware(self.device(setting)?), &self.shape(body, shape, tally)?)
    }

    /// The error says why there is none.
    pub fn roofline(&self, tile: Option<&str>) -> Result<Roofline, String> {
        let mut sizes = tile.into_iter().flat_map(|tile| tile.split('x')).map(|size| size.parse().ok());
        let tile = sizes
            .next()
            .flatten()
            .zip(sizes.next().flatten())
            .map(|(m, n)| [m, n, sizes.next().flatten().unwrap_or(0)]);
        let (mut parts, mut failures, mut all_samples) = (Vec::new(), Vec::new(), 0.0);
        for (body, setting, run) in
            self.bodies.values().flat_map(|body| body.runs.iter().map(move |(&setting, run)| (body, setting, run)))
        {
            let samples = run.stalls.values().map(|stalls| stalls::total(stalls) as f64).sum::<f64>();
            all_samples += samples;
            match (samples > 0.0).then(|| self.estimate(body, setting, run, tile)) {
                Some(Ok(part)) => parts.push(part),
                Some(Err(reason)) => failures.push((samples, reason)),
                None => {}
            }
        }
        let unestimated: f64 = failures.iter().map(|(samples, _)| samples).sum();
        let weightiest = failures.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, reason)| reason);
        let no_samples =
            || NoEstimate::TooFewSamples { selected: 0, needed: roofline::MIN_SELECTED_SAMPLES }.to_string();
        roofline::combine(&parts)
            .filter(|_| unestimated <= MAX_UNESTIMATED_SHARE * all_samples)
            .ok_or_else(|| weightiest.unwrap_or_else(no_samples))
    }

    fn estimate(
        &self,
        body: &Body,
        setting: Setting,
        run: &Run,
        tile: Option<[u32; 3]>,
    ) -> Result<(Roofline, u64), String> {
        body.code.ok_or("its cubin is missing")?;
        let analysis = body
            .analysis(self.name)
            .ok_or("its SASS is not in the capture; `pping disassemble` adds the SASS (it needs nvdisasm)")?;
        let device = self.device(setting).ok_or("the driver did not describe its device")?;
        let period = setting.period.filter(|&period| period < 64).ok_or(NoEstimate::NoPeriod.to_string())?;
        let launches = self.launches(body, setting, run)?;
        let observation = Observation {
            device: &hardware(device),
            architecture: analysis.architecture,
            period_cycles: 1 << period,
            measured_sm_clock_hz: device.metric("busy_sm_clock_hz").map(|clock| clock.mean as u64),
            tile,
            worst_sector_excess: worst_sector_excess(&analysis),
            launches: &launches,
            blocks: &blocks(&analysis, run),
        };
        let count = launches.iter().map(|launches| launches.count).fold(0, u64::saturating_add);
        roofline::estimate(&observation).map(|roofline| (roofline, count)).map_err(|reason| reason.to_string())
    }

    /// Launches that did not say which cubin they were from belong to the only one with samples.
    fn launches(&self, body: &Body, setting: Setting, run: &Run) -> Result<Vec<roofline::Launches>, &'static str> {
        let mut shapes: BTreeMap<Shape, ShapeTally> = run.shapes.clone();
        if let Some(unassigned) =
            self.bodies.get(&None).and_then(|body| body.runs.get(&setting)).filter(|run| !run.shapes.is_empty())
        {
            if unassigned.lacks_cubin
                || self
                    .bodies
                    .values()
                    .filter(|body| body.runs.get(&setting).is_some_and(|run| !run.stalls.is_empty()))
                    .count()
                    > 1
            {
                return Err("it ran from several cubins, and its launches do not record which one");
            }
            unassigned.shapes.iter().for_each(|(shape, tally)| shapes.entry(*shape).or_default().merge(tally));
        }
        let launches = shapes.iter().filter(|(_, tally)| tally.launches > 0).map(|(shape, tally)| {
            Some(roofline::Launches {
                shape: self.shape(body, shape, tally)?,
                count: tally.launches,
                time_ns: tally.time_ns(),
            })
        });
        launches
            .collect::<Option<_>>()
            .ok_or("the grid, block or register count of some launches is unknown; tracing records them")
    }
}

/// `None` with spills, which go through the same caches and are no requested bytes.
fn worst_sector_excess(analysis: &Analysis) -> Option<f64> {
    let global =
        analysis.accesses.iter().filter(|access| matches!(access.space, sass::Space::Global | sass::Space::Generic));
    let a_sector_for_each_lane = |access: &sass::Access| 32.0 / f64::from(access.bytes_per_lane.max(1));
    let excesses =
        global.map(|access| instructions::access(access).excess().unwrap_or_else(|| a_sector_for_each_lane(access)));
    analysis.accesses.iter().all(|access| access.space != sass::Space::Local).then(|| excesses.fold(1.0, f64::max))
}

fn blocks(analysis: &Analysis, run: &Run) -> Vec<roofline::Block> {
    let block = |block: &sass::Block| {
        let instructions = &analysis.program.instructions()[block.instructions.clone()];
        let mut row = roofline::Block { successors: block.successors.clone(), ..roofline::Block::default() };
        row.first_selected = instructions.first().map(|first| run.stalls.get(&first.pc).map_or(0, stalls::issued));
        for instruction in instructions {
            row.predicated += u32::from(instruction.guard != Guard::None);
            run.stalls.get(&instruction.pc).into_iter().for_each(|own| stalls::merge(&mut row.stalls, own));
            run.not_issued.get(&instruction.pc).into_iter().for_each(|own| stalls::merge(&mut row.not_issued, own));
            let (opcode, only_moves_constant) = (instruction.opcode.clone(), instruction.only_moves_constant);
            row.instructions.push(roofline::Instruction {
                opcode,
                only_moves_constant,
                lanes: lanes(instruction, block.divergence),
            });
        }
        row
    };
    analysis.program.blocks().iter().map(block).collect()
}

fn lanes(instruction: &sass::Instruction, divergence: Divergence) -> Lanes {
    match (instruction.guard, instruction.active_lanes, divergence) {
        (Guard::Never, ..) | (_, (_, 0), _) => Lanes::Never,
        // Half of its arithmetic is a copy of the other half, which comes to the same as half the lanes.
        (_, (_, most), _) if instruction.repeats_one_half => Lanes::AtMost(most.div_ceil(2)),
        (_, (_, most @ ..32), _) => Lanes::AtMost(most),
        (Guard::Lanes, (..32, _), _) | (_, (..32, _), Divergence::Some { .. }) => Lanes::Divergent,
        (Guard::Bounds, ..) => Lanes::Bounds,
        (Guard::Uniform, ..) => Lanes::WholeWarps,
        (_, (32.., _), _) => Lanes::All,
        _ => Lanes::Divergent,
    }
}
