//! Records of what the host did, which are joined to nothing: each becomes its event at once.

use capture::*;

use super::annotation::Annotation;
use super::dictionary::Dictionary;
use super::scopes::{Scopes, moment};
use crate::services::Services;

pub struct HostEvents<'a> {
    pub dictionary: &'a mut Dictionary,
    pub scopes: &'a mut Scopes,
    pub services: &'a mut Services,
}

impl HostEvents<'_> {
    pub fn step_began(self, begin: wire::StepBegin) {
        let wire::StepBegin { time, prefill_tokens, decode_tokens, requests, thread, stamp } = begin;
        let Services { batcher, gate, .. } = self.services;
        self.scopes.changed(time, stamp, gate);
        let origin = self.scopes.of(time, stamp, self.dictionary, gate);
        batcher.batch.steps.push(Step {
            process: self.dictionary.process,
            number: origin.step,
            thread,
            time,
            phase: origin.scope.phase,
            load: Load { prefill_tokens, decode_tokens, requests, ..Load::default() },
            part: origin.scope.part,
            ..Step::default()
        });
    }

    pub fn step_ended(self, wire::StepEnd { time, stamp }: wire::StepEnd) {
        self.scopes.changed(time, stamp, &mut self.services.gate);
        let (process, number) = (self.dictionary.process, moment(time, stamp).step);
        self.services.batcher.batch.steps.push(Step { process, number, end: time, ..Step::default() });
    }

    pub fn annotation(self, made: wire::Annotation, json: &[u8]) {
        let Services { batcher, catalog, watchdog, .. } = self.services;
        let process = self.dictionary.process;
        let outcome = Annotation::parse(json).and_then(|annotation| {
            if made.is_logged == 0 {
                annotation.describe(process, &mut catalog.lock());
            }
            if let Some(compiled) = annotation.triton.clone() {
                self.dictionary.triton.compiled(compiled, catalog);
            }
            if let Some(is_idle) = annotation.idle {
                watchdog.watch.scheduler_says(process, is_idle);
            }
            annotation.add_events(process, made, &self.dictionary.times, batcher)
        });
        if let Err(cause) = outcome
            && !std::mem::replace(&mut self.dictionary.has_noted_bad_annotation, true)
        {
            let pid = self.dictionary.pid;
            let text =
                format!("process {pid} made annotations that were fully or partly ignored. The first problem: {cause}");
            catalog.lock().note(process, made.time, text);
        }
    }

    /// It has no scope by which it could be cut later, and neither has a call.
    pub fn range(self, range: wire::Range) {
        let wire::Range { start, end, thread, end_thread, stamp, .. } = range;
        let style = match range.style {
            wire::Range::PUSH_POP => RangeStyle::PUSH_POP,
            wire::Range::START_END => RangeStyle::START_END,
            _ => RangeStyle::MARK,
        };
        if self.scopes.is_kept(start, end, stamp, &mut self.services.gate) {
            let (process, (name, domain)) = (self.dictionary.process, self.dictionary.range_name(range.name));
            let range = Range {
                process,
                thread,
                time: start,
                duration: end.saturating_sub(start),
                name,
                domain,
                end_thread,
                style,
                is_open: false,
            };
            self.services.batcher.batch.ranges.push(range);
        }
    }

    pub fn call(self, call: wire::Call, correlation: u64) {
        let wire::Call { start, end, thread, stamp, .. } = call;
        let kind = match call.kind {
            wire::Call::LAUNCH => CallKind::LAUNCH,
            wire::Call::COPY => CallKind::COPY,
            wire::Call::SYNC => CallKind::SYNC,
            wire::Call::STREAM_WAIT => CallKind::STREAM_WAIT,
            wire::Call::MEMORY => CallKind::MEMORY,
            _ => CallKind::OTHER,
        };
        if self.scopes.is_kept(start, start, stamp, &mut self.services.gate) {
            self.services.batcher.batch.calls.push(Call {
                process: self.dictionary.process,
                thread,
                time: start,
                duration: end.saturating_sub(start),
                correlation,
                name: self.dictionary.name(call.name).id,
                stack: self.dictionary.stack(call.stack),
                kind,
            });
        }
    }

    pub fn allocation(self, wire::Allocation { time, address, bytes, device, thread, stack }: wire::Allocation) {
        let key = MemoryKey { process: self.dictionary.process, device, stack: self.dictionary.stack(stack) };
        let allocation = Allocation { key, thread, time, address, bytes, ..Allocation::default() };
        self.services.batcher.batch.allocations.push(allocation);
    }

    pub fn free(self, wire::Free { time, address, thread, stack }: wire::Free) {
        let key = MemoryKey { process: self.dictionary.process, ..MemoryKey::default() };
        let freed_by = self.dictionary.stack(stack);
        let free = Allocation { key, thread, time, address, is_free: true, freed_by, ..Allocation::default() };
        self.services.batcher.batch.allocations.push(free);
    }

    pub fn host_sample(self, sample: wire::HostSample) {
        let wire::HostSample { time, interval, thread, gil_holder, stamp, .. } = sample;
        let (dictionary, Services { batcher, gate, .. }) = (&*self.dictionary, self.services);
        let origin = self.scopes.of(time, stamp, dictionary, gate);
        let key = HostKey {
            process: dictionary.process,
            thread,
            stack: dictionary.stack(sample.stack),
            state: match sample.state {
                wire::HostSample::RUNNING => ThreadState::RUNNING,
                wire::HostSample::WAITING_FOR_CORE => ThreadState::WAITING_FOR_CORE,
                wire::HostSample::THROTTLED => ThreadState::THROTTLED,
                wire::HostSample::WAITING_FOR_GIL => ThreadState::WAITING_FOR_GIL,
                wire::HostSample::SYSTEM_CALL => ThreadState::SYSTEM_CALL,
                wire::HostSample::PAGE_FAULT => ThreadState::PAGE_FAULT,
                wire::HostSample::STOPPED => ThreadState::STOPPED,
                _ => ThreadState::UNKNOWN,
            },
            system_call: dictionary.name(sample.system_call).id,
            cuda_call: dictionary.name(sample.cuda_call).id,
            is_capturing: sample.is_capturing != 0,
            gil_holder,
            gil_holder_stack: dictionary.stack(sample.gil_holder_stack),
            collection: match (sample.is_collecting, sample.generation) {
                (0, _) => Collection::NONE,
                (_, wire::HostSample::NO_GENERATION) => Collection::OF_UNKNOWN_GENERATION,
                (_, generation) => Collection::of_generation(generation),
            },
            phase: origin.scope.phase,
            part: origin.scope.part,
        };
        batcher.batch.host_samples.push(HostSample { key, time, interval, step: origin.step });
    }

    pub fn thread_time(self, wire::ThreadTime { time, interval, on_cpu, run_queue, thread }: wire::ThreadTime) {
        let (key, spent) =
            (ThreadKey { process: self.dictionary.process, thread }, ThreadTally { interval, on_cpu, run_queue });
        self.services.batcher.batch.thread_times.push(ThreadTime { key, time, spent });
    }
}
