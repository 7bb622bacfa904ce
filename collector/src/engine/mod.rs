//! One connected process: its ring, its definitions, and whether it is still there.

mod annotation;
mod dictionary;
mod early;
mod graph_ranges;
mod host_events;
mod hot;
mod ingest;
mod launches;
mod scopes;
mod triton;
mod vitals;
mod wall_times;

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use capture::{Counter, ProcessId};
use wire::{RingReader, SharedMemory, View};

use self::dictionary::Dictionary;
use self::ingest::Ingest;
use crate::services::Services;

/// Where the system cannot tell, a process that has closed our socket has ended once it stops beating for this long.
const SILENCE: Duration = Duration::from_millis(400);

pub struct Engine {
    pub process: ProcessId,
    socket: OwnedFd,
    memory: SharedMemory,
    ring: RingReader,
    dictionary: Dictionary,
    ingest: Ingest,
    last_beat: (u64, Instant),
}

impl Engine {
    pub fn admit(socket: OwnedFd, memory: SharedMemory, view: Option<View>, services: &mut Services) -> Option<Self> {
        let Some(dictionary) = Dictionary::open(&memory, view, services) else {
            services.catalog.warn("a process is not profiled: its shared memory does not identify it".into());
            return None;
        };
        let (process, last_beat) = (dictionary.process, (memory.heartbeat(), Instant::now()));
        Some(Self {
            process,
            socket,
            memory,
            ring: RingReader::default(),
            dictionary,
            ingest: Ingest::new(process),
            last_beat,
        })
    }

    pub fn has_left(&mut self) -> bool {
        if self.memory.heartbeat() != self.last_beat.0 {
            self.last_beat = (self.memory.heartbeat(), Instant::now());
        }
        let is_silent = self.memory.is_finished() || self.last_beat.1.elapsed() > SILENCE;
        self.may_have_left() && (is_silent || self.memory.engine_is_present().is_some())
    }

    pub fn may_have_left(&self) -> bool {
        wire::has_hung_up(self.socket.as_fd()) && self.memory.engine_is_present() != Some(true)
    }

    /// The process lost its connection and made another. What waits for its launches here goes on waiting.
    pub fn reconnect(&mut self, again: Self) {
        self.socket = again.socket;
    }

    pub fn give_graph_order(&self, order: wire::GraphOrder) {
        self.memory.give_graph_order(order);
    }

    /// Takes in all that has been published, and returns the number of records.
    pub fn drain(&mut self, services: &mut Services) -> u64 {
        self.ingest.begin_pass();
        self.ring.begin_pass(&self.memory);
        self.dictionary.catch_up(&self.memory, services);
        let mut records = 0;
        while let Some(mut block) = self.ring.next_block(&self.memory) {
            loop {
                while let Some(kernel) = block.next_kernel() {
                    self.ingest.join_kernel(&kernel, &self.dictionary, services);
                    records += 1;
                }
                let Some(mut record) = block.next() else { break };
                if self.dictionary.times.shift != 0 {
                    record.shift(self.dictionary.times.shift);
                }
                self.ingest.record(record, &mut self.dictionary, &self.memory, services);
                records += 1;
            }
            if services.batcher.is_full() {
                services.store_batch(None);
            }
        }
        self.ingest.end_pass(&self.dictionary, services, false);
        if let Some(since) = self.memory.collect_first_loss() {
            services.batcher.losing(self.process, self.dictionary.times.shifted(since));
            self.ingest.launches.note_loss(crate::now());
        }
        for counter in wire::Counter::ALL {
            let stored_as = match counter {
                wire::Counter::LostRecords => Counter::LOST_RECORDS,
                wire::Counter::LostSamples => Counter::LOST_SAMPLES,
                wire::Counter::LostStacks => Counter::LOST_STACKS,
                wire::Counter::LostCubins => Counter::LOST_CUBINS,
                wire::Counter::Drains => Counter::DRAINS,
                wire::Counter::DrainNs => Counter::DRAIN_NS,
                wire::Counter::EngineWaitNs => Counter::ENGINE_WAIT_NS,
                wire::Counter::UncountedLosses => Counter::UNCOUNTED_LOSSES,
                wire::Counter::LostSteps => Counter::LOST_STEPS,
                wire::Counter::UnreturnedLaunches => Counter::UNRETURNED_LAUNCHES,
                wire::Counter::CallbackNs => Counter::CALLBACK_NS,
                wire::Counter::GraphLaunchNs => Counter::GRAPH_LAUNCH_NS,
                wire::Counter::WorkingNs => Counter::WORKING_NS,
                wire::Counter::TornHostSamples => Counter::TORN_HOST_SAMPLES,
                wire::Counter::LostHostSamples => Counter::LOST_HOST_SAMPLES,
            };
            services.batcher.count(self.process, stored_as, self.memory.collect(counter));
        }
        records
    }

    /// A capture range opened or closed at `time`, so the samples on its two sides should come in different drains.
    pub fn mark_edge(&self, time: u64) {
        self.memory.mark_edge(time);
    }

    /// The process has ended.
    pub fn leave(&mut self, services: &mut Services) {
        let was_busy = self.memory.cupti_holds_work() || self.ingest.awaits_kernels();
        self.detach(services);
        services.watchdog.watch.see(&services.batcher.batch);
        services.watchdog.watch.process_ended(self.vitals());
        if !self.dictionary.is_traced && self.memory.open_launches() > 0 {
            services.batcher.count(self.process, Counter::UNRETURNED_LAUNCHES, self.memory.open_launches());
            // Such a call may not have reached the GPU, or may have replayed a whole graph.
            services.batcher.count(self.process, Counter::UNCOUNTED_LOSSES, 1);
        }
        if !self.memory.is_finished() && was_busy {
            let text = format!(
                "process {} ended without running its exit handlers, for example after a kill, exec or _exit, so its last kernel times and PC samples may be missing",
                self.dictionary.pid
            );
            services.catalog.lock().note(self.process, crate::now(), text);
            services.batcher.count(self.process, Counter::UNCOUNTED_LOSSES, 1);
        }
    }

    /// Nothing more will be read from it.
    pub fn detach(&mut self, services: &mut Services) {
        self.ingest.end_pass(&self.dictionary, services, true);
        services.catalog.lock().process_left(self.process);
        services.monitor.leave(self.process);
    }
}
