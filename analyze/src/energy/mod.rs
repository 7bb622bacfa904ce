//! Divides the energy that a GPU used between two readings of its counter among the steps that ran in that time.
//!
//! An interval holds many steps. Each gets a part in proportion to its time and to the power that its phase has been
//! seen to draw, so the parts of an interval always add up to what was measured.

mod power;

use std::collections::{BTreeMap, VecDeque};

use capture::*;
use sorting::SortRows;

use self::power::{ByPhase, PowerFit};

/// An interval waits this long for news of the steps that began in it.
const SETTLING_NS: u64 = 1_000_000_000;
/// Readings that are further apart are not subtracted, and a GPU that has been silent for this long is forgotten.
const MAX_INTERVAL_NS: u64 = 60_000_000_000;
/// A counter that rises faster than this has jumped.
const MAX_WATTS: f64 = 10_000.0;

/// A step's time on one GPU.
struct Turn {
    key: EnergyKey,
    from: u64,
    to: u64,
    load: Load,
}

/// From one reading to the next.
struct Interval {
    from: u64,
    to: u64,
    microjoules: u64,
}

#[derive(Default)]
struct Gpu {
    uuid: Option<String>,
    /// Those whose intervals have not been divided, after the one that the last divided interval ended with.
    readings: VecDeque<Reading>,
    turns: Vec<Turn>,
    /// Time outside steps is start-up before this, and idle time after it.
    first_step: Option<u64>,
    fit: PowerFit,
}

/// The GPUs are those of the readings' keys.
#[derive(Default)]
pub struct EnergyMeter(BTreeMap<ReadingKey, Gpu>);

impl EnergyMeter {
    /// Takes the batch's readings of energy counters, and puts in the energy of the intervals whose steps are known.
    /// The batch's steps have been measured. `unmeasured` has the time from which each process has others.
    pub fn divide(
        &mut self,
        batch: &mut Batch,
        definitions: &Definitions,
        unmeasured: impl Iterator<Item = (ProcessId, u64)>,
        now: u64,
    ) {
        for reading in batch.readings.extract_if(.., |reading| reading.key.metric == Metric::ENERGY_COUNTER) {
            self.0.entry(reading.key).or_insert_with(|| Gpu::of(reading.key, definitions)).readings.push_back(reading);
        }
        let unmeasured: Vec<_> = unmeasured.collect();
        self.0.retain(|reader, gpu| {
            gpu.take_steps(&batch.steps, definitions);
            let own = unmeasured.iter().filter(|(process, _)| gpu.ordinal_in(*process, definitions).is_some());
            let known_until = own.map(|(_, since)| *since).fold(now.saturating_sub(SETTLING_NS), u64::min);
            gpu.divide_until(known_until, *reader, &mut batch.energy);
            gpu.readings.back().is_some_and(|last| last.time.saturating_add(MAX_INTERVAL_NS) > known_until)
        });
    }
}

impl Gpu {
    fn of(reader: ReadingKey, definitions: &Definitions) -> Self {
        let process = definitions.processes.get(&reader.process);
        // An engine that outlived an earlier collector has had its start-up.
        let is_serving = definitions.sessions.len() > 1 && process.is_some_and(|process| process.stepped);
        let uuid = process.and_then(|process| process.devices.get(&reader.device)?.uuid.clone());
        Self { uuid, first_step: is_serving.then_some(0), ..Self::default() }
    }

    /// `None` if the process does not use this GPU.
    fn ordinal_in(&self, process: ProcessId, definitions: &Definitions) -> Option<u32> {
        let devices = &definitions.processes.get(&process)?.devices;
        devices.iter().find(|(_, device)| device.uuid == self.uuid).map(|(ordinal, _)| *ordinal)
    }

    fn take_steps(&mut self, steps: &[Step], definitions: &Definitions) {
        for step in steps.iter().filter(|step| step.wall > 0) {
            let Some(device) = self.ordinal_in(step.process, definitions) else { continue };
            let key = EnergyKey { process: step.process, device, scope: step.scope() };
            self.turns.push(Turn { key, from: step.from, to: step.from.saturating_add(step.wall), load: step.load });
            self.first_step = Some(self.first_step.map_or(step.from, |first| first.min(step.from)));
        }
    }

    fn divide_until(&mut self, known_until: u64, reader: ReadingKey, rows: &mut Vec<Energy>) {
        self.turns.sort_rows_by_key(|turn| turn.from);
        let (mut divided, mut begun, mut running) = (Vec::new(), self.turns.iter().peekable(), Vec::new());
        while let Some(&last) = self.readings.get(1).filter(|reading| reading.time <= known_until) {
            let Some(interval) = self.readings.pop_front().and_then(|first| Interval::between(first, last)) else {
                continue;
            };
            running.extend(std::iter::from_fn(|| begun.next_if(|turn| turn.from < interval.to)));
            running.retain(|turn| turn.to > interval.from);
            let parts = interval.parts(&running, reader, self.first_step.unwrap_or(u64::MAX));
            let mut seconds = ByPhase::default();
            parts.iter().for_each(|(key, part)| *seconds.of(key.scope.phase) += part.duration as f64 / 1e9);
            self.fit.add(seconds, interval.microjoules as f64 / 1e6);
            divided.push((interval, parts));
        }
        let done = self.readings.front().map_or(0, |reading| reading.time);
        self.turns.retain(|turn| turn.to > done);
        if divided.is_empty() {
            return;
        }
        let mut watts = self.fit.watts();
        for (interval, parts) in divided {
            let weights: Vec<_> =
                parts.iter().map(|(key, part)| *watts.of(key.scope.phase) * part.duration as f64).collect();
            let (amounts, time) = (crate::divide(interval.microjoules, &weights), interval.from.midpoint(interval.to));
            let row = |((key, part), microjoules)| Energy { key, time, used: EnergyTally { microjoules, ..part } };
            rows.extend(parts.into_iter().zip(amounts).map(row));
        }
    }
}

impl Interval {
    /// `None` if the counter began again in between, as when the driver is loaded anew.
    fn between(first: Reading, last: Reading) -> Option<Self> {
        let length = last.time.checked_sub(first.time).filter(|length| (1..=MAX_INTERVAL_NS).contains(length))?;
        let microjoules = last.value.checked_sub(first.value)?.checked_mul(1000)?;
        let watts = microjoules as f64 * 1e3 / length as f64;
        (watts > 0.0 && watts <= MAX_WATTS).then_some(Self { from: first.time, to: last.time, microjoules })
    }

    /// The time and the tokens of each kind of step, and the time outside steps. All of `turns` reach into it.
    fn parts(&self, turns: &[&Turn], reader: ReadingKey, first_step: u64) -> BTreeMap<EnergyKey, EnergyTally> {
        let mut parts = BTreeMap::<_, EnergyTally>::new();
        let mut edges = vec![(self.to, false, None)];
        for turn in turns {
            let (from, to) = (turn.from.max(self.from), turn.to.min(self.to));
            // Rounded in this way, the tokens of a step that spans several intervals add up.
            let until = |tokens: u64, time: u64| {
                (u128::from(tokens) * u128::from(time - turn.from) / u128::from(turn.to - turn.from)) as u64
            };
            let [prefill_tokens, decode_tokens] =
                [turn.load.prefill_tokens, turn.load.decode_tokens].map(|all| until(all, to) - until(all, from));
            parts.entry(turn.key).or_default().merge(&EnergyTally { prefill_tokens, decode_tokens, ..<_>::default() });
            edges.extend([(from, true, Some(turn.key)), (to, false, Some(turn.key))]);
        }
        edges.sort_unstable();
        let (mut running, mut since) = (Vec::new(), self.from);
        for (time, begins, key) in edges {
            let length = time - since;
            if running.is_empty() && length > 0 {
                let scope =
                    Scope { phase: if since < first_step { Phase::NONE } else { Phase::BETWEEN }, ..<_>::default() };
                let outside = EnergyKey { process: reader.process, device: reader.device, scope };
                parts.entry(outside).or_default().duration += length;
            }
            for &own in &running {
                parts.entry(own).or_default().duration += length / running.len() as u64;
            }
            if begins {
                running.extend(key);
            } else if let Some(index) = running.iter().position(|&own| Some(own) == key) {
                running.swap_remove(index);
            }
            since = time;
        }
        parts
    }
}
