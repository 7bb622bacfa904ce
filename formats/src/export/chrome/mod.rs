//! A timeline for Perfetto, in torch.profiler's vocabulary, so that whatever reads its traces reads this one.

mod counters;
mod gpu;
mod host;
mod lanes;
mod operators;
mod requests;
mod writer;

use std::collections::BTreeMap;
use std::io::{self, Write};

use capture::{Process, ProcessId};
use foldhash::HashMap;
use serde_json::{Value, json};

use self::lanes::Timeline;
use self::operators::OperatorFields;
pub use self::writer::{Json, Writer};
use super::events::{Events, Input};

/// Not generic, or its hot loops would be compiled with the caller, which is optimized for size.
pub fn write(events: &Events, out: &mut dyn Write) -> io::Result<()> {
    let ids = events.inputs.iter().flat_map(|input| input.pids.values().chain(&input.survey.high_threads));
    let mut timeline = Timeline::new(Writer::begin(out, &header(events)), events.origin, ids.copied().collect());
    requests::draw(events, &mut timeline)?;
    let mut arrows = 0;
    for (index, input) in events.inputs.iter().enumerate() {
        let mut canvas =
            Canvas { events, index, input, gpus: HashMap::default(), operators: OperatorFields::default() };
        let mark = if input.definitions.is_simulated() { " (simulated)" } else { "" };
        for (&id, process) in &input.definitions.processes {
            timeline.name_group(input.pid(id), &format!("{}{mark}", title(process)))?;
        }
        for slice in input.slices() {
            let slice = slice?;
            let launched = host::draw(input, &slice, &mut timeline, &mut arrows)?;
            gpu::draw(&mut canvas, &slice, &launched, &mut timeline)?;
            counters::draw(&mut canvas, &slice, &mut timeline)?;
        }
    }
    timeline.finish()
}

fn header(events: &Events) -> [(&'static str, Value); 6] {
    let processes = events.inputs.iter().flat_map(|input| {
        input.definitions.processes.iter().map(|(&id, process)| {
            let Process { name, role, rank, world_size, parallel, host, devices, .. } = process;
            json!({
                "pid": input.pid(id), "real_pid": process.pid, "name": name, "role": role, "rank": rank,
                "world_size": world_size, "parallel": parallel, "host": host, "devices": devices,
            })
        })
    });
    [
        ("displayTimeUnit", json!("ms")),
        ("baseTimeNanoseconds", json!(events.origin)),
        ("ppingMissing", json!(events.missing)),
        ("ppingProcesses", processes.collect()),
        ("ppingSimulated", json!(events.is_simulated)),
        ("schemaVersion", json!(1)),
    ]
}

/// Such as `python, worker, rank 1, node7`.
fn title(process: &Process) -> String {
    let rank = process.rank.map(|rank| format!("rank {rank}"));
    let parts = [Some(&*process.name), process.role.as_deref(), rank.as_deref(), Some(&*process.host)];
    parts.into_iter().flatten().filter(|part| !["", "unknown"].contains(part)).collect::<Vec<_>>().join(", ")
}

/// What has been drawn of one input.
struct Canvas<'a> {
    events: &'a Events<'a>,
    index: usize,
    input: &'a Input<'a>,
    /// Each process has a group of its own for each of its GPUs, since streams are numbered by process.
    gpus: HashMap<(ProcessId, u32), u32>,
    operators: OperatorFields,
}

/// By process and correlation, the id of the arrow that starts at a launch, and the launch's time.
type Launched = HashMap<(ProcessId, u64), (u64, u64)>;

impl Canvas<'_> {
    fn gpu_group(&mut self, timeline: &mut Timeline, process: ProcessId, ordinal: u32) -> io::Result<u32> {
        if let Some(&pid) = self.gpus.get(&(process, ordinal)) {
            return Ok(pid);
        }
        let owner = self.input.definitions.processes.get(&process);
        let device = owner.and_then(|owner| owner.devices.get(&ordinal)).filter(|device| !device.name.is_empty());
        let number = self.events.devices.index(self.index, process, ordinal).unwrap_or(ordinal);
        let model = device.map(|device| format!(" {}", device.name)).unwrap_or_default();
        let user = match owner.and_then(|owner| owner.rank) {
            Some(rank) => format!("rank {rank}"),
            None => format!("pid {}", self.input.pid(process)),
        };
        let pid = timeline.spare_id();
        timeline.name_group(pid, &format!("GPU {number}{model}, {user}"))?;
        self.gpus.insert((process, ordinal), pid);
        Ok(pid)
    }
}

fn grouped<K: Ord, T>(items: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    items.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}
