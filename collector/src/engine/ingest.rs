//! From ring records to events. A kernel's record and its launch may come in either order.

use std::time::{Duration, Instant};

use capture::*;
use wire::{Record, SharedMemory};

use super::dictionary::{Dictionary, shape};
use super::early::Early;
use super::graph_ranges::GraphRanges;
use super::host_events::HostEvents;
use super::hot::HotKernels;
use super::launches::{Correlations, Launches, WaitingLaunch};
use super::scopes::{Scopes, StepScope};
use super::wall_times::GpuSetback;
use crate::services::Services;

/// At least this many launches are remembered until their records come, and for at least this long.
const WAITING_LAUNCHES: (usize, Duration) = (400_000, Duration::from_secs(300));
/// The same for copies. Their number of records is unknown, so every call and every replay stays for the whole time.
const WAITING_TRANSFERS: (usize, Duration) = (100_000, Duration::from_secs(60));
/// A time this far from its launch and from the time before it is on some other clock.
const IMPLAUSIBLE_NS: u64 = 86_400_000_000_000;

pub struct Ingest {
    process: ProcessId,
    pub launches: Launches,
    transfer_calls: Launches,
    correlations: Correlations,
    scopes: Scopes,
    graph_ranges: GraphRanges,
    early: Early<wire::Kernel>,
    early_transfers: Early<wire::Transfer>,
    early_runs: Early<wire::GraphRun>,
    /// When this pass began, on both clocks.
    pass: (Instant, u64),
    hot: HotKernels,
    last_valid_end: u64,
    setback: GpuSetback,
    has_noted_bad_time: bool,
}

impl Ingest {
    pub fn new(process: ProcessId) -> Self {
        let pass = (Instant::now(), crate::now());
        Self {
            process,
            launches: Launches::new(WAITING_LAUNCHES),
            transfer_calls: Launches::new(WAITING_TRANSFERS),
            correlations: Correlations::default(),
            scopes: Scopes::new(process),
            graph_ranges: GraphRanges::default(),
            early_transfers: Early::new(),
            early_runs: Early::new(),
            early: Early::new(),
            pass,
            hot: HotKernels::default(),
            last_valid_end: 0,
            setback: GpuSetback::default(),
            has_noted_bad_time: false,
        }
    }

    pub fn awaits_kernels(&self) -> bool {
        self.launches.awaits_kernels()
    }

    pub fn begin_pass(&mut self) {
        self.pass = (Instant::now(), crate::now());
    }

    #[inline]
    pub fn record(
        &mut self,
        record: Record,
        dictionary: &mut Dictionary,
        memory: &SharedMemory,
        services: &mut Services,
    ) {
        let process = self.process;
        let host = HostEvents { dictionary, scopes: &mut self.scopes, services };
        match record {
            Record::Launch(launch) => self.launch(launch, dictionary, services),
            Record::Replay(replay) => self.replay(replay, dictionary, services),
            Record::Kernel(kernel) => self.join_kernel(&kernel, dictionary, services),
            Record::GraphRun(run) => match self.launches.claim_all(run.correlation) {
                None if self.early_runs.has_room() => self.early_runs.push(run, run.correlation, self.pass.0),
                replay => self.graph_run(run, replay, dictionary, services),
            },
            Record::TransferCall(wire::TransferCall { time, correlation, stamp }) => {
                let origin = self.scopes.of(time, stamp, dictionary, &mut services.gate);
                self.transfer_calls.insert(correlation, WaitingLaunch::for_transfers(time, origin));
            }
            Record::Transfer(transfer) => match self.transfer_calls.claim(transfer.correlation) {
                None if self.early_transfers.has_room() => {
                    self.early_transfers.push(transfer, transfer.correlation, self.pass.0)
                }
                call => self.transfer(transfer, call, dictionary, services),
            },
            Record::StepBegin(begin) => host.step_began(begin),
            Record::StepEnd(end) => host.step_ended(end),
            Record::Switch(wire::Switch { time, stamp }) => self.scopes.changed(time, stamp, &mut services.gate),
            Record::Annotation(annotation, json) => host.annotation(annotation, json),
            Record::Range(range) => host.range(range),
            Record::Call(call) => host.call(call, self.correlations.widen(call.correlation)),
            Record::Allocation(allocation) => host.allocation(allocation),
            Record::Free(free) => host.free(free),
            Record::ThreadTime(time) => host.thread_time(time),
            Record::HostSample(sample) => host.host_sample(sample),
            Record::Sample(wire::Sample { time, pc, device, function, symbol_index, reason, count }) => {
                let code = dictionary.sampled_code(function, symbol_index, memory, services);
                let key = SampleKey {
                    process,
                    device,
                    name: code.name,
                    module: code.module,
                    pc: pc.wrapping_add(code.base),
                    reason: dictionary.name(reason).id,
                    scope: Scope::default(),
                };
                services.batcher.batch.samples.push(Sample { key, time, count: count.into() });
            }
            Record::Drain(wire::Drain { since, time, total, dropped, non_user, device, period }) => {
                services.batcher.batch.drains.push(Drain {
                    process,
                    device,
                    since,
                    time,
                    period,
                    total,
                    dropped,
                    non_user,
                });
            }
            Record::Pause(wire::Pause { start, end }) => {
                let key = CountKey { process, counter: Counter::PAUSE_NS };
                services.batcher.batch.counts.push(Count { key, time: start, amount: end.saturating_sub(start) });
            }
            Record::Malformed => {
                services.batcher.count(process, Counter::UNCOUNTED_LOSSES, 1);
                services.catalog.warn(format!(
                    "records of process {} were skipped: something overwrote its ring buffer",
                    dictionary.pid
                ));
            }
        }
    }

    #[inline]
    pub fn join_kernel(&mut self, kernel: &wire::Kernel, dictionary: &Dictionary, services: &mut Services) {
        match self.launches.claim(kernel.correlation) {
            None if self.early.has_room() => self.early.push(*kernel, kernel.correlation, self.pass.0),
            launch => self.kernel(kernel, launch.as_ref(), dictionary, services),
        }
    }

    /// Joins the records that came before their launches. On the last pass, none is left waiting.
    pub fn end_pass(&mut self, dictionary: &Dictionary, services: &mut Services, is_last: bool) {
        let pass = (!is_last).then_some(self.pass.0);
        for (kernel, launch) in self.early.settle(|id| self.launches.claim(id), pass) {
            self.kernel(&kernel, launch.as_ref(), dictionary, services);
        }
        for (run, replay) in self.early_runs.settle(|id| self.launches.claim_all(id), pass) {
            self.graph_run(run, replay, dictionary, services);
        }
        for (transfer, call) in self.early_transfers.settle(|id| self.transfer_calls.claim(id), pass) {
            self.transfer(transfer, call, dictionary, services);
        }
        self.launches.expire();
        services.batcher.count(self.process, Counter::FORGOTTEN_LAUNCHES, self.launches.take_forgotten());
        self.transfer_calls.expire();
    }

    #[inline]
    fn launch(&mut self, launch: wire::Launch, dictionary: &Dictionary, services: &mut Services) {
        let wire::Launch { time, correlation, thread, device, stamp, .. } = launch;
        let origin = self.scopes.of(time, stamp, dictionary, &mut services.gate);
        let ((name, module), stack) = (dictionary.function(launch.function), dictionary.stack(launch.stack));
        let site = Site { stack, ..Site::default() };
        let key = services.batcher.key(Key {
            process: self.process,
            device,
            name,
            module,
            shape: shape(launch.shape),
            resources: Resources::default(),
            site,
            scope: origin.scope,
        });
        services.batcher.batch.launches.push(Launch {
            key,
            time,
            thread,
            correlation: self.correlations.widen(correlation),
            step: origin.step,
        });
        if dictionary.is_traced {
            self.launches.insert(
                correlation,
                WaitingLaunch { time, origin, device, stack, name, module, graph: None, expected: 1 },
            );
        }
    }

    fn replay(&mut self, replay: wire::Replay, dictionary: &Dictionary, services: &mut Services) {
        let wire::Replay { time, correlation, thread, device, stamp, .. } = replay;
        let origin = self.scopes.of(time, stamp, dictionary, &mut services.gate);
        let ((graph, kernels), stack) = (dictionary.graph(replay.graph), dictionary.stack(replay.stack));
        if !self.graph_ranges.define(self.process, graph, kernels, origin.scope.range, &services.catalog) {
            let text = "graphs are replayed within too many different ranges, so later kernels lack the ranges \
                        of their capture. Do not put counters or ids in range names";
            services.catalog.lock().note(self.process, time, text.into());
        }
        let key = ReplayKey { process: self.process, device, graph, stack, scope: origin.scope };
        services.batcher.batch.replays.push(Replay {
            key,
            time,
            thread,
            correlation: self.correlations.widen(correlation),
            step: origin.step,
        });
        if dictionary.is_traced {
            let expected = kernels.iter().filter(|kernel| !kernel.disabled).count() as u32;
            self.launches.insert(
                correlation,
                WaitingLaunch {
                    time,
                    origin,
                    device,
                    stack,
                    name: TextId::NONE,
                    module: ModuleId::NONE,
                    graph: Some(replay.graph),
                    expected,
                },
            );
            self.transfer_calls.insert(correlation, WaitingLaunch::for_transfers(time, origin));
        }
    }

    #[inline]
    fn kernel(
        &mut self,
        kernel: &wire::Kernel,
        launch: Option<&WaitingLaunch>,
        dictionary: &Dictionary,
        services: &mut Services,
    ) {
        let name = dictionary.name(kernel.name);
        let (time, start, duration) =
            self.timing(launch.map(|launch| launch.time), [kernel.start, kernel.end], dictionary);
        let StepScope { mut scope, step } = self.origin(launch, time, dictionary, services);
        let (module, site) = match launch {
            Some(&WaitingLaunch { graph: Some(graph), stack: replay_stack, .. }) => {
                let node = dictionary.graph(graph).1.get((kernel.position as usize).wrapping_sub(1));
                let node =
                    node.filter(|node| node.name == name.id || node.name == TextId::NONE).copied().unwrap_or_default();
                scope.range = self.graph_ranges.of(scope.range, node.range);
                (node.module, Site { stack: node.stack, via_graph: true, replay_stack })
            }
            Some(&WaitingLaunch { stack, module, .. }) => (module, Site { stack, ..Site::default() }),
            None => {
                services.batcher.count(self.process, Counter::UNMATCHED_KERNELS, 1);
                (ModuleId::NONE, Site { via_graph: kernel.graph_id != 0, ..Site::default() })
            }
        };
        let module = if module == ModuleId::NONE { dictionary.only_module_with(name) } else { module };
        let key = services.batcher.key(Key {
            process: self.process,
            device: kernel.device.into(),
            name: name.id,
            module,
            shape: shape(kernel.shape),
            resources: Resources {
                registers: kernel.shape.registers.into(),
                static_shared: kernel.static_shared,
                local_per_thread: kernel.local_per_thread,
                cluster: kernel.cluster,
            },
            site,
            scope,
        });
        if !dictionary.is_sampled && self.hot.becomes_hot(module, name.id, duration) {
            dictionary.disassemble(module, name.id, services);
        }
        if start == 0 {
            self.note_bad_time(time, dictionary, services);
        }
        let (correlation, stream) = (self.correlations.widen(kernel.correlation), kernel.stream);
        services.batcher.batch.kernels.push(Kernel {
            key,
            time,
            start,
            duration,
            correlation,
            stream,
            graph: kernel.graph_id,
            graph_node: kernel.graph_node_id,
            step,
            ..Kernel::default()
        });
    }

    fn graph_run(
        &mut self,
        run: wire::GraphRun,
        replay: Option<WaitingLaunch>,
        dictionary: &Dictionary,
        services: &mut Services,
    ) {
        let (time, start, duration) = self.timing(replay.map(|replay| replay.time), [run.start, run.end], dictionary);
        let StepScope { scope, step } = self.origin(replay.as_ref(), time, dictionary, services);
        let (definition, kernels) = dictionary.graph(replay.and_then(|replay| replay.graph).unwrap_or(0));
        if start == 0 {
            self.note_bad_time(time, dictionary, services);
        }
        if !dictionary.is_sampled && self.hot.graph_becomes_hot(definition, duration) {
            kernels.iter().for_each(|kernel| dictionary.disassemble(kernel.module, kernel.name, services));
        }
        services.batcher.batch.graph_runs.push(GraphRun {
            process: self.process,
            // The record has no device if the graph begins with a function of the host.
            device: replay.map_or(if run.device == i32::MAX as u32 { 0 } else { run.device }, |replay| replay.device),
            time,
            start,
            duration,
            correlation: self.correlations.widen(run.correlation),
            stream: run.stream,
            graph: run.graph_id,
            step,
            definition,
            stack: replay.map_or(StackId::NONE, |replay| replay.stack),
            scope,
            ..GraphRun::default()
        });
    }

    #[cold]
    fn note_bad_time(&mut self, time: u64, dictionary: &Dictionary, services: &Services) {
        if !std::mem::replace(&mut self.has_noted_bad_time, true) {
            let since = jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default();
            let text = format!(
                "timing was lost for some kernels of process {}, first at {since:.0}: CUPTI gave times that are \
                 zero, inverted or on another clock, which happens when device memory runs out or the clock is \
                 stepped. These kernels count as launches but add no time",
                dictionary.pid
            );
            services.catalog.lock().note(self.process, time, text);
        }
    }

    fn transfer(
        &mut self,
        transfer: wire::Transfer,
        call: Option<WaitingLaunch>,
        dictionary: &Dictionary,
        services: &mut Services,
    ) {
        let (time, start, duration) =
            self.timing(call.map(|call| call.time), [transfer.start, transfer.end], dictionary);
        let StepScope { scope, step } = self.origin(call.as_ref(), time, dictionary, services);
        let wire::Transfer {
            bytes,
            stream,
            graph_id: graph,
            copy_kind,
            source_kind: source,
            destination_kind: destination,
            ..
        } = transfer;
        let kind = if copy_kind == wire::Transfer::MEMSET { TransferKey::MEMSET } else { copy_kind };
        let key =
            TransferKey { process: self.process, device: transfer.device.into(), kind, source, destination, scope };
        let correlation = self.correlations.widen(transfer.correlation);
        services.batcher.batch.transfers.push(Transfer {
            key,
            time,
            start,
            duration,
            bytes,
            correlation,
            stream,
            graph,
            step,
        });
    }

    #[inline]
    fn origin(
        &self,
        launch: Option<&WaitingLaunch>,
        time: u64,
        dictionary: &Dictionary,
        services: &mut Services,
    ) -> StepScope {
        launch.map_or_else(|| self.scopes.unmatched(time, dictionary, &mut services.gate), |launch| launch.origin)
    }

    /// An operation's place in time, its start and its duration. The last two are zero if they cannot be right.
    #[inline]
    fn timing(&mut self, launched: Option<u64>, given: [u64; 2], dictionary: &Dictionary) -> (u64, u64, u64) {
        let reference = launched.unwrap_or(self.pass.1);
        let converted = (given[0] != 0).then(|| dictionary.times.of_gpu(given, launched, self.pass.1));
        let [start, end] = converted.flatten().unwrap_or_default();
        let is_near = |time: u64| start.abs_diff(time) < IMPLAUSIBLE_NS;
        if start == 0
            || end < start
            || end - start >= IMPLAUSIBLE_NS
            || !(is_near(reference) || is_near(self.last_valid_end))
        {
            return (reference, 0, 0);
        }
        let setback = self.setback.of(start, launched, self.last_valid_end);
        let [start, end] = [start, end].map(|time| time.saturating_add(setback));
        self.last_valid_end = end;
        (launched.unwrap_or_else(|| start.min(crate::now())), start, end - start)
    }
}
