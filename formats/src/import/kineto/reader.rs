//! Turns trace events into the model's.

use capture::*;

use super::event::Event;
use super::jax::Planes;
use super::json::Raw;
use super::memory::Memory;
use super::processes::{Processes, id};
use crate::import::annotations::StepMark;
use crate::import::builder::{Builder, GpuOperation, MAX_DURATION, MAX_TIME};
use crate::import::{Problem, arguments, calls};

/// The file's times may be negative, and its base may come last. Until then this is added to them.
const BIAS: u64 = MAX_TIME;
/// A time of zero stands for none, unless other events come within this time of it.
const NEAR_ZERO_NS: u64 = 60_000_000_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Profiler {
    #[default]
    Torch,
    Jax,
    Proton,
}

impl Profiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch.profiler",
            Self::Jax => "JAX",
            Self::Proton => "Proton",
        }
    }
}

#[derive(Default)]
pub struct Reader {
    pub builder: Builder,
    pub events: u64,
    pub has_trace_events: bool,
    /// Some events have a duration, and a category that is not read.
    pub has_unknown_events: bool,
    pub profiler: Profiler,
    pub processes: Processes,
    pub planes: Planes,
    memory: Memory,
    without_time: u64,
    without_size: u64,
}

#[derive(Clone, Copy)]
enum Category {
    Kernel,
    Copy,
    Memset,
    Graph,
    Call,
    OsCall,
    Range(RangeStyle),
}

impl Reader {
    pub fn add(&mut self, event: &Event) -> Result<(), Problem> {
        self.events += 1;
        self.has_trace_events |= !event.head.phase.0.is_empty();
        match (event.head.phase.bare(), event.head.category.bare()) {
            (b"M", _) => {
                self.processes.add_name(&mut self.builder, event);
                self.planes.add_name(event);
            }
            (b"X", b"") => self.has_unknown_events |= !self.add_jax(event)?,
            _ => return self.add_known(event),
        }
        self.builder.check_size()
    }

    /// An event in torch.profiler's words.
    pub fn add_known(&mut self, event: &Event) -> Result<(), Problem> {
        let Event { head, args, of_operator } = event;
        let category = match (head.phase.bare(), head.category.bare()) {
            (b"i" | b"I", _) if head.name.bare() == b"[memory]" => return self.add_allocation(event),
            (b"i" | b"I", b"user_annotation") => Category::Range(RangeStyle::MARK),
            (b"s" | b"f" | b"t" | b"E", _) => return Ok(()),
            (_, b"python_function") => Category::Range(RangeStyle::PYTHON),
            (_, b"cpu_op" | b"Operator" | b"operator") => Category::Range(RangeStyle::OPERATOR),
            (_, b"user_annotation") => Category::Range(RangeStyle::PUSH_POP),
            (_, b"kernel" | b"Kernel") => Category::Kernel,
            (_, b"gpu_memcpy" | b"Memcpy") => Category::Copy,
            (_, b"gpu_memset" | b"Memset") => Category::Memset,
            (_, b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"runtime") => Category::Call,
            (_, b"os_runtime") => Category::OsCall,
            (_, b"gpu_graph") => Category::Graph,
            (phase, _) => {
                self.has_unknown_events |= matches!(phase, b"X" | b"B");
                return Ok(());
            }
        };
        let duration = match category {
            Category::Range(RangeStyle::MARK) => Some(0),
            _ => head.duration.scaled(3).and_then(|ns| u64::try_from(ns).ok()).filter(|&ns| ns <= MAX_DURATION),
        };
        let is_on_gpu = matches!(category, Category::Kernel | Category::Copy | Category::Memset | Category::Graph);
        // CUPTI gives zeros where it could not time the work.
        let is_timed = |&time: &u64| if is_on_gpu { (time, duration) != (BIAS, Some(0)) } else { duration.is_some() };
        let Some(time) = time_of(event).filter(is_timed) else {
            self.without_time += 1;
            return Ok(());
        };
        if is_on_gpu {
            self.add_work(event, category, time, duration)?;
            return self.builder.check_size();
        }
        let (process, duration) = (self.processes.of_host_event(&mut self.builder, head.pid), duration.unwrap_or(0));
        let thread = args.thread.integer().unwrap_or_else(|| id(head.tid));
        let text = head.name.text();
        if let Some(number) = args.step.integer::<i32>() {
            let [is_inferred, is_fresh] = [args.is_inferred, args.is_fresh].map(|flag| flag.0 == b"true");
            let step = Step { process, thread, time, end: time + duration, is_inferred, is_fresh, ..Step::default() };
            let counts = [args.prefill_tokens, args.decode_tokens, args.requests].map(Raw::integer);
            let mut mark = StepMark::stated(step, number, args.step_phase.bare(), counts);
            let [context, attended, squared, padded_tokens] =
                [args.context, args.attended, args.squared, args.padded_tokens].map(|sum| sum.integer().unwrap_or(0));
            mark.step.load = Load { context, attended, squared, padded_tokens, ..mark.step.load };
            self.builder.stated_steps.push(mark);
        } else if let Category::Range(style) = category {
            let name = self.builder.text(&text)?;
            let domain = match style {
                // An operator has no domain, so the number of its arguments is kept there until the events are joined.
                RangeStyle::OPERATOR if arguments::only_makes_a_view(&text) => TextId::NONE,
                RangeStyle::OPERATOR => TextId(self.builder.described.arguments.add(of_operator)),
                // Without its kernel's arguments, only this says which collective it is. A gather's has no output.
                RangeStyle::PUSH_POP
                    if text.starts_with(b"nccl:") && !text.windows(6).any(|part| part == b"gather") =>
                {
                    self.builder.described.collectives.insert(name);
                    TextId(self.builder.described.arguments.add(of_operator))
                }
                _ if args.domain.bare().is_empty() => TextId::NONE,
                _ => self.builder.text(&args.domain.text())?,
            };
            let range = Range { process, thread, time, duration, name, domain, style, ..Range::default() };
            self.builder.events.ranges.push(range);
        } else {
            let name = self.builder.text(&text)?;
            let kind = if let Category::OsCall = category { CallKind::OS } else { calls::kind_of(&text) };
            let (correlation, stack) = (args.correlation.integer().unwrap_or(0), StackId::NONE);
            if !args.kernel.bare().is_empty() {
                let kernel = self.builder.text(&args.kernel.text())?;
                self.builder.described.launched.insert((process, correlation), kernel);
            }
            self.builder.events.calls.push(Call { process, thread, time, duration, correlation, name, stack, kind });
        }
        self.builder.check_size()
    }

    fn add_work(&mut self, event: &Event, category: Category, time: u64, duration: Option<u64>) -> Result<(), Problem> {
        let Event { head, args, of_operator } = event;
        if !args.call_stack.0.is_empty() {
            self.profiler = Profiler::Proton;
        }
        let (labelled, pid) = self.processes.split(&mut self.builder, head.pid);
        let process = args.process.integer().map_or(labelled, |pid| self.builder.process(pid));
        let device = args.device.integer().or_else(|| pid.integer()).unwrap_or(0);
        let stream = args.stream.integer().unwrap_or_else(|| id(head.tid));
        let (correlation, graph) = (args.correlation.integer().unwrap_or(0), args.graph.integer().unwrap_or(0));
        let (start, duration) = duration.map_or((0, 0), |duration| (time, duration));
        let operation = GpuOperation { process, device, time, start, duration, correlation, stream, graph };
        if let Category::Kernel = category {
            let name = self.builder.text(&head.name.text())?;
            // The file has only the sum of static and dynamic shared memory.
            let dynamic_shared = args.shared_memory.integer().unwrap_or(0);
            let shape = Shape { grid: args.grid.dimensions(), block: args.block.dimensions(), dynamic_shared };
            let resources = Resources { registers: args.registers.integer().unwrap_or(0), ..Resources::default() };
            let key = Key { name, shape, resources, ..Key::default() };
            if of_operator.iter().any(|(key, _)| matches!(*key, b"Collective name" | b"operator")) {
                let number = self.builder.described.arguments.add(of_operator);
                self.builder.described.kernels.insert((process, device, correlation), number);
            }
            self.builder.add_kernel(operation, key, args.graph_node.integer().unwrap_or(0));
        } else if let Category::Graph = category {
            self.builder.add_graph_run(operation);
        } else {
            let bytes = args.bytes.integer().filter(|&bytes| bytes < MAX_DURATION);
            self.without_size += u64::from(bytes.is_none());
            self.builder.add_transfer(operation, transfer_key(&head.name.string(), category), bytes.unwrap_or(0));
        }
        Ok(())
    }

    fn add_allocation(&mut self, event: &Event) -> Result<(), Problem> {
        if let Some(time) = time_of(event) {
            let process = self.processes.of_host_event(&mut self.builder, event.head.pid);
            self.memory.add(&mut self.builder, &event.args, (process, id(event.head.tid)), time);
        }
        self.builder.check_size()
    }

    /// Drops impossible times and adds the notes. Call it once all events are read.
    pub fn settle(&mut self, base_time: u64, file_name: &str) {
        let (mut has_zero, mut nearest) = (false, u64::MAX);
        self.builder.retain(|span, _| {
            has_zero |= span.from == BIAS;
            nearest = if span.from == BIAS { nearest } else { nearest.min(span.from.abs_diff(BIAS)) };
            true
        });
        std::mem::take(&mut self.memory).settle(&mut self.builder, file_name);
        if has_zero && (NEAR_ZERO_NS..u64::MAX).contains(&nearest) {
            self.without_time += self.builder.retain(|span, _| span.from != BIAS);
        }
        self.without_time += self.builder.drop_impossible_times();
        self.builder.untime_strays(file_name);
        self.builder.rebase(BIAS, base_time);
        if let count @ 1.. = self.without_size {
            self.builder.note(format!(
                "{count} copies and memsets of {file_name} do not state their size, so sums of bytes are too low"
            ));
        }
        if self.without_time > 0 {
            let count = self.without_time;
            self.builder.note(format!("events of {file_name} that have no valid `ts` or `dur` are skipped: {count}"));
        }
    }
}

fn time_of(event: &Event) -> Option<u64> {
    let time = event.head.time.scaled(3).filter(|time| time.unsigned_abs() < u128::from(BIAS))?;
    Some((time + i128::from(BIAS)) as u64)
}

/// From `Memcpy HtoD (Pinned -> Device)` or `Memset (Device)`. The lists are in the order of CUPTI's numbers.
fn transfer_key(name: &str, category: Category) -> TransferKey {
    const KINDS: [&str; 10] = ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"];
    const MEMORIES: [&str; 7] = ["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"];
    let number = |list: &[&str], word: &str| list.iter().position(|known| *known == word).map_or(0, |at| at as u8 + 1);
    let places = name.split_once('(').map_or("", |(_, places)| places.trim_end_matches(')'));
    let (source, destination) = places.split_once(" -> ").unwrap_or(("", places));
    let kind = match category {
        Category::Memset => TransferKey::MEMSET,
        _ => number(&KINDS, name.split(' ').nth(1).unwrap_or_default()),
    };
    let [source, destination] = [source, destination].map(|place| number(&MEMORIES, place));
    TransferKey { kind, source, destination, ..TransferKey::default() }
}
