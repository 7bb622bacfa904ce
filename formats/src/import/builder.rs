//! What both importers fill: events as the file has them, before they are joined to each other.

use capture::*;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::Problem;
use super::annotations::StepMark;
use super::operators::Described;

/// No time or duration of an import is longer, so that sums of a few cannot overflow.
pub const MAX_TIME: u64 = 1 << 62;
pub const MAX_DURATION: u64 = 1 << 50;
const MAX_EVENTS: usize = 100_000_000;
const MAX_NAME_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 1 << 31;
const MAX_PROCESSES: usize = 1 << 14;
/// A GPU counts once for each process that uses it.
const MAX_DEVICES: usize = 1 << 14;
pub const MAX_GPU_NUMBERS: usize = 1 << 10;
/// Of the notes that an export of ours carries.
pub const MAX_NOTES: usize = 100;
const MAX_LABEL_BYTES: usize = 4096;

/// The keys of a batch. An event refers to its key by its position here.
pub type Keys = IndexSet<Key, RandomState>;

/// An operation on the GPU, as far as all kinds have the same fields. `start` is zero if it could not be timed.
#[derive(Clone, Copy)]
pub struct GpuOperation {
    pub process: ProcessId,
    pub device: u32,
    pub time: u64,
    pub start: u64,
    pub duration: u64,
    pub correlation: u64,
    pub stream: u32,
    pub graph: u32,
}

/// GPU work is given with its start as its time, and with no process where the file does not name one.
#[derive(Default)]
pub struct Builder {
    pub is_cut_off: bool,
    /// The file leaves out the calls that begin and end the capturing of a graph.
    pub hides_captures: bool,
    pub definitions: Definitions,
    pub events: Batch,
    pub keys: Keys,
    /// Steps that the file states, as opposed to those that its annotations imply.
    pub stated_steps: Vec<StepMark>,
    pub described: Described,
    /// A text's id is its position plus one.
    texts: IndexSet<Box<[u8]>, RandomState>,
    text_bytes: usize,
    process_ids: HashMap<u32, ProcessId>,
}

impl Builder {
    pub fn text(&mut self, bytes: &[u8]) -> Result<TextId, Problem> {
        if let Some(at) = self.texts.get_index_of(bytes) {
            return Ok(TextId(at as u32 + 1));
        }
        self.text_bytes += bytes.len();
        if bytes.len() > MAX_NAME_BYTES {
            return Err(Problem::TooLarge("a name of over 1 MiB"));
        } else if self.text_bytes > MAX_TEXT_BYTES {
            return Err(Problem::TooLarge("over 2 GiB of different names"));
        }
        self.texts.insert(bytes.into());
        Ok(TextId(self.texts.len() as u32))
    }

    pub fn process(&mut self, pid: u32) -> ProcessId {
        if let Some(&id) = self.process_ids.get(&pid) {
            return id;
        }
        let id = self.add_process(Process { pid, ..Process::default() });
        self.process_ids.insert(pid, id);
        id
    }

    /// Adds a process that its pid alone does not identify.
    pub fn add_process(&mut self, process: Process) -> ProcessId {
        let id = ProcessId(self.definitions.processes.len() as u32 + 1);
        self.definitions.processes.insert(id, Process { traced: true, ..process });
        id
    }

    pub fn add_kernel(&mut self, operation: GpuOperation, key: Key, graph_node: u64) {
        let GpuOperation { process, device, time, start, duration, correlation, stream, graph } = operation;
        let key = self.keys.insert_full(Key { process, device, ..key }).0 as u32;
        let kernel = Kernel { key, time, start, duration, correlation, stream, graph, graph_node, ..Kernel::default() };
        self.events.kernels.push(kernel);
    }

    pub fn add_transfer(&mut self, operation: GpuOperation, key: TransferKey, bytes: u64) {
        let GpuOperation { process, device, time, start, duration, correlation, stream, graph } = operation;
        let key = TransferKey { process, device, ..key };
        self.events.transfers.push(Transfer { key, time, start, duration, bytes, correlation, stream, graph, step: 0 });
    }

    pub fn add_graph_run(&mut self, operation: GpuOperation) {
        let GpuOperation { process, device, time, start, duration, correlation, stream, graph } = operation;
        let run = GraphRun { process, device, time, start, duration, correlation, stream, graph, ..Default::default() };
        self.events.graph_runs.push(run);
    }

    pub fn note(&mut self, text: String) {
        self.definitions.notes.push(Note { text, ..Note::default() });
    }

    /// Call it after each event.
    pub fn check_size(&self) -> Result<(), Problem> {
        if self.events.len() + self.stated_steps.len() > MAX_EVENTS {
            Err(Problem::TooLarge("over 100 million events"))
        } else if self.definitions.processes.len() > MAX_PROCESSES {
            Err(Problem::TooLarge("over 16,384 processes"))
        } else {
            Ok(())
        }
    }

    pub fn has_gpu_work(&self) -> bool {
        self.events.kernels.len() + self.events.transfers.len() + self.events.graph_runs.len() > 0
    }

    pub fn earliest_time(&mut self) -> u64 {
        let mut earliest = u64::MAX;
        self.for_each_time(|time| earliest = earliest.min(*time));
        earliest
    }

    /// Makes times that count from `old_base` count from `base`. Zero means no time, so a file that counts from zero or
    /// below is moved up.
    pub fn rebase(&mut self, old_base: u64, base: u64) {
        let base = base.max((old_base + 1).saturating_sub(self.earliest_time()));
        self.for_each_time(|time| *time = *time + base - old_base);
    }

    /// Visits every point in time but the zeros, which stand for none.
    fn for_each_time(&mut self, mut visit: impl FnMut(&mut u64)) {
        let Batch { kernels, transfers, graph_runs, calls, ranges, allocations, .. } = &mut self.events;
        (kernels.iter_mut().flat_map(|row| [&mut row.time, &mut row.start]))
            .chain(transfers.iter_mut().flat_map(|row| [&mut row.time, &mut row.start]))
            .chain(graph_runs.iter_mut().flat_map(|row| [&mut row.time, &mut row.start]))
            .chain(calls.iter_mut().map(|row| &mut row.time))
            .chain(ranges.iter_mut().map(|row| &mut row.time))
            .chain(allocations.iter_mut().map(|row| &mut row.time))
            .chain(self.stated_steps.iter_mut().flat_map(|mark| [&mut mark.step.time, &mut mark.step.end]))
            .filter(|time| **time != 0)
            .for_each(&mut visit);
    }

    /// Joins the events. Each process gets the devices that it used, as yet without names.
    pub fn finish(mut self, profiler: &str, file_name: &str) -> Result<Trace, Problem> {
        if self.definitions.processes.is_empty() {
            self.process(0);
        }
        // A file that lacks its end or all its GPU work has a note that says so.
        let is_explained = self.is_cut_off || !self.has_gpu_work();
        for at in 0..self.texts.len() {
            if let Some(text) = wire::TorchRange::parse(&self.texts[at]).map(|parts| parts.shared().concat()) {
                let shared = self.text(&text)?;
                self.described.without_counters.insert(TextId(at as u32 + 1), shared);
            }
        }
        let Self { mut definitions, mut events, keys, stated_steps, texts, is_cut_off, hides_captures, .. } = self;
        let text = |bytes: Box<[u8]>| {
            String::from_utf8(bytes.into()).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
        };
        definitions.texts = (1..).map(TextId).zip(texts.into_iter().map(text)).collect();
        events.keys = keys.into_iter().collect();
        let mut trace = Trace { definitions, events };
        let without_work = super::link::link(&mut trace, stated_steps, &self.described, !hides_captures)?;
        let notes = super::unrecorded::in_words(&without_work, file_name).into_iter().filter(|_| !is_explained);
        trace.definitions.notes.extend(notes.map(|text| Note { text, ..Note::default() }));
        let devices = || trace.definitions.processes.values().flat_map(|process| process.devices.keys());
        if devices().count() > MAX_DEVICES {
            return Err(Problem::TooLarge("over 16,384 pairs of a process and a GPU"));
        } else if devices().collect::<HashSet<_>>().len() > MAX_GPU_NUMBERS {
            return Err(Problem::TooLarge("over 1,024 GPUs"));
        }

        let Span { from, to } = trace.events.span().unwrap_or(Span { from: 0, to: 0 });
        for process in trace.definitions.processes.values_mut() {
            process.token = format!("{file_name}:{}:{from}", process.pid);
            process.started = from;
        }
        let lost = Count {
            key: CountKey { process: ProcessId::NONE, counter: Counter::UNCOUNTED_LOSSES },
            time: to,
            amount: 1,
        };
        trace.events.counts.extend(is_cut_off.then_some(lost));
        trace.definitions.notes.iter_mut().for_each(|note| note.time = from);
        let session = trace.definitions.sessions.entry(0).or_default();
        (session.started, session.ended, session.imported_from) = (from, Some(to), Some(profiler.into()));
        Ok(trace)
    }
}

/// The start of a text that the file holds once and we may copy many times, such as a host's name.
pub fn label(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LABEL_BYTES)]).into_owned()
}

/// `12.8` for 12080.
pub fn cuda_release(number: u32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
}
