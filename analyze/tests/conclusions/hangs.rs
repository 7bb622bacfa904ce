//! Which engines count as stuck, and which rank is named. The time is made up, so no test waits.

use std::collections::{BTreeMap, BTreeSet};

use analyze::hangs::{GpuWait, Incidents, Inspect, UnfinishedLaunch, Vitals, Watch, describe, finding};
use analyze::report::{Hang, HangCause, HangState};
use capture::*;
use names::Rules;

const SECOND: u64 = 1_000_000_000;
const TICK: u64 = SECOND / 5;
const GEMM: TextId = TextId(1);
const ALL_REDUCE: TextId = TextId(2);

/// A collector and its processes. Each has its id as its pid, and as the id of its thread.
#[derive(Default)]
struct Host {
    watch: Watch,
    incidents: Incidents,
    definitions: Definitions,
    batch: Batch,
    now: u64,
    vitals: BTreeMap<u32, Vitals>,
    system: System,
    writes: usize,
}

#[derive(Default)]
struct System {
    is_sampled_only: bool,
    unfinished: BTreeMap<u32, Vec<UnfinishedLaunch>>,
    stopped: BTreeSet<u32>,
    is_killing: bool,
}

impl Inspect for System {
    fn unfinished_launches(&self, process: ProcessId) -> Option<Vec<UnfinishedLaunch>> {
        (!self.is_sampled_only).then(|| self.unfinished.get(&process.0).cloned().unwrap_or_default())
    }

    fn is_stopped(&self, process: ProcessId) -> bool {
        self.stopped.contains(&process.0) && !self.is_killing
    }
}

impl Host {
    /// Process N is rank N - 1 of one replica.
    fn with_ranks(ranks: u32) -> Self {
        let mut host = Self { now: 1_800_000_000 * SECOND, ..Self::default() };
        host.definitions
            .texts
            .extend([(GEMM, "gemm".into()), (ALL_REDUCE, "ncclDevKernel_AllReduce_Sum_bf16_RING_LL".into())]);
        (0..ranks).for_each(|rank| host.connect(rank + 1, "worker", Some((rank, ranks))));
        host.pass(1);
        host
    }

    fn connect(&mut self, pid: u32, role: &str, place: Option<(u32, u32)>) {
        let (process, (rank, world_size)) = (ProcessId(pid), place.unzip());
        let described = Process { pid, role: Some(role.into()), rank, world_size, ..Process::default() };
        self.definitions.processes.insert(process, described);
        self.vitals.insert(pid, Vitals { process, ..Vitals::default() });
    }

    fn own(&mut self, pid: u32) -> &mut Vitals {
        self.vitals.get_mut(&pid).unwrap()
    }

    fn begin(&mut self, pid: u32) {
        let own = self.own(pid);
        (own.step, own.is_in_step) = (own.step + 1, true);
        let (process, number, load) =
            (own.process, own.step, Load { decode_tokens: 2, requests: 2, ..Load::default() });
        self.batch.steps.push(Step {
            process,
            number,
            thread: pid,
            time: self.now,
            phase: Phase::DECODE,
            load,
            ..Step::default()
        });
    }

    fn end(&mut self, pid: u32) {
        self.own(pid).is_in_step = false;
    }

    fn step(&mut self, pid: u32, kernels: &[TextId]) {
        self.begin(pid);
        kernels.iter().for_each(|&name| self.launch(pid, name));
        self.end(pid);
    }

    fn launch(&mut self, pid: u32, name: TextId) {
        let Vitals { process, step, is_in_step, .. } = *self.own(pid);
        let scope = Scope { phase: if is_in_step { Phase::DECODE } else { Phase::BETWEEN }, ..Scope::default() };
        self.batch.keys.push(Key { process, name, scope, ..Key::default() });
        let key = self.batch.keys.len() as u32 - 1;
        self.batch.launches.push(Launch { key, time: self.now, thread: pid, step, ..Launch::default() });
    }

    fn launch_for_ever(&mut self, pid: u32, kernel: TextId) {
        self.launch(pid, kernel);
        self.system.unfinished.entry(pid).or_default().push(UnfinishedLaunch {
            time: self.now,
            kernel,
            ..<_>::default()
        });
    }

    fn synchronize(&mut self, pid: u32) {
        self.own(pid).gpu_wait = Some(GpuWait { thread: pid, correlation: 1 });
    }

    fn request(&mut self, pid: u32, id: &str, milestone: Milestone) {
        self.batch.request_ids.push(id.into());
        let (process, request) = (ProcessId(pid), self.batch.request_ids.len() as u32 - 1);
        self.batch.request_events.push(RequestEvent { process, time: self.now, request, milestone, ..<_>::default() });
    }

    /// The thread is in `function` of `file`, called from `serve`.
    fn sample(&mut self, pid: u32, file: &str, function: &str) {
        for (id, file, function) in [(1, file, function), (2, "/app/server.py", "serve")] {
            let frame = Frame {
                python: true,
                file: Some(file.into()),
                function: Some(function.into()),
                line: Some(7),
                ..<_>::default()
            };
            self.definitions.frames.insert(FrameId(id), frame);
        }
        self.definitions
            .stacks
            .insert(StackId(1), Stack { frames: Some(vec![FrameId(1), FrameId(2)]), ..<_>::default() });
        let key = HostKey {
            process: ProcessId(pid),
            thread: pid,
            stack: StackId(1),
            state: ThreadState::RUNNING,
            ..<_>::default()
        };
        self.batch.host_samples.push(HostSample { key, time: self.now, ..<_>::default() });
    }

    fn kill(&mut self, pid: u32) {
        self.watch.see(&self.batch);
        self.watch.process_ended(self.vitals.remove(&pid).unwrap());
    }

    fn look(&mut self) {
        self.now += TICK;
        self.vitals.iter_mut().for_each(|(pid, own)| own.heartbeat += u64::from(!self.system.stopped.contains(pid)));
        self.watch.see(&self.batch);
        self.watch.look(self.now, self.vitals.values().copied());
        for news in self.incidents.update(&self.watch, 10 * SECOND, &self.definitions, &Rules::builtin(), &self.system)
        {
            self.writes += usize::from(matches!(news, Definition::Hang(..)));
            self.definitions.insert(news);
        }
    }

    fn pass(&mut self, seconds: u64) {
        (0..seconds * SECOND / TICK).for_each(|_| self.look());
    }

    fn is_quiet_for_a_minute(&mut self) -> bool {
        self.pass(60);
        self.definitions.hangs.is_empty()
    }

    fn hang(&self) -> Hang {
        let [hang] = Vec::from_iter(self.definitions.hangs.values())[..] else {
            panic!("{:?}", self.definitions.hangs)
        };
        describe(hang, hang.outcome.is_none().then_some(self.now), &Rules::builtin())
    }

    /// The cause, and the pids of the suspects.
    fn verdict_after(&mut self, seconds: u64) -> (HangCause, Vec<u32>) {
        self.pass(seconds);
        let Hang { cause, processes, .. } = self.hang();
        (cause, processes.iter().filter(|process| process.is_suspect).map(|process| process.pid).collect())
    }
}

#[test]
fn a_step_is_stuck_after_ten_seconds_and_over_when_it_ends() {
    let mut host = Host::with_ranks(1);
    host.begin(1);
    host.sample(1, "/usr/lib/python3.12/queue.py", "Queue.get");
    host.pass(10);
    assert!(host.definitions.hangs.is_empty());
    assert_eq!(host.verdict_after(2), (HangCause::Host, vec![]));
    assert_eq!(
        finding(&host.hang()).fact,
        "Step 1 (decode, 2 requests) of rank 0 has been running for 12.0 s. The thread of rank 0 is in Queue.get, \
         queue.py:7, called from serve, server.py:7 (running). All its launches have finished."
    );
    host.end(1);
    host.pass(100);
    assert_eq!((host.hang().state, host.hang().duration_ns()), (HangState::Recovered, 12 * SECOND + TICK));
}

#[test]
fn a_compilation_is_named_and_a_step_that_still_launches_is_only_long() {
    let mut host = Host::with_ranks(2);
    (1..=2).for_each(|pid| host.begin(pid));
    host.sample(2, "/lib/site-packages/triton/compiler/compiler.py", "compile");
    assert_eq!(host.verdict_after(11), (HangCause::Compilation, vec![2]));
    assert!(finding(&host.hang()).inference.contains("Triton"));

    let mut host = Host::with_ranks(1);
    host.begin(1);
    for _ in 0..60 {
        host.launch(1, GEMM);
        host.look();
    }
    assert_eq!(host.hang().cause, HangCause::LongStep);
}

#[test]
fn the_rank_outside_the_collective_is_named_with_and_without_tracing() {
    for is_sampled_only in [false, true] {
        let mut host = Host::with_ranks(3);
        host.system.is_sampled_only = is_sampled_only;
        // As under torchrun, each is a process group of its own.
        (1..=3).for_each(|pid| host.own(pid).group = pid);
        for pid in 1..=3 {
            host.begin(pid);
            host.launch(pid, GEMM);
        }
        [1, 3].into_iter().for_each(|pid| host.launch_for_ever(pid, ALL_REDUCE));
        assert_eq!(host.verdict_after(11), (HangCause::LateRank, vec![2]));
        let expected = "Rank 1 did not reach the collective that rank 0 and rank 2 are in.";
        assert_eq!(finding(&host.hang()).inference == expected, !is_sampled_only);
    }
}

#[test]
fn a_collective_inside_a_graph_that_is_timed_as_a_whole_counts() {
    let mut host = Host::with_ranks(2);
    let kernels = [GEMM, ALL_REDUCE].map(|name| GraphKernel { name, ..GraphKernel::default() });
    host.definitions.graphs.insert(GraphId(1), kernels.into());
    (1..=2).for_each(|pid| host.begin(pid));
    host.system
        .unfinished
        .insert(1, vec![UnfinishedLaunch { time: host.now, graph: Some((GraphId(1), 2)), ..<_>::default() }]);
    assert_eq!(host.verdict_after(11), (HangCause::LateRank, vec![2]));
    let waiting = &host.hang().processes[0];
    assert_eq!(waiting.oldest_unfinished.as_ref().unwrap().label(), "a graph");
    assert!(waiting.unfinished_collective.as_ref().unwrap().label().starts_with("NCCL AllReduce"));
}

#[test]
fn no_rank_is_named_when_all_are_in_the_collective() {
    let mut host = Host::with_ranks(2);
    for pid in 1..=2 {
        host.begin(pid);
        host.launch_for_ever(pid, ALL_REDUCE);
        host.end(pid);
    }
    // The first rank has run ahead by a step.
    host.step(1, &[ALL_REDUCE]);
    host.synchronize(1);
    assert_eq!(host.verdict_after(11), (HangCause::Gpu, vec![]));
    assert_eq!(host.hang().processes[0].symptom, Some("waits_for_gpu"));
}

#[test]
fn a_collective_whose_record_is_only_held_back_blames_no_other_rank() {
    let mut host = Host::with_ranks(2);
    host.step(2, &[ALL_REDUCE]);
    host.begin(1);
    [ALL_REDUCE, GEMM].into_iter().for_each(|kernel| host.launch_for_ever(1, kernel));
    host.synchronize(1);
    assert_eq!(host.verdict_after(11), (HangCause::Gpu, vec![]));
}

#[test]
fn a_scheduler_that_waits_for_a_stopped_or_dead_worker_names_it() {
    for (is_killed, cause) in [(false, HangCause::ProcessStopped), (true, HangCause::ProcessEnded)] {
        let mut host = Host::with_ranks(2);
        host.connect(9, "engine core", None);
        host.pass(1);
        if is_killed {
            host.kill(2)
        } else {
            _ = host.system.stopped.insert(2)
        }
        assert!(host.is_quiet_for_a_minute());
        host.request(9, "a", Milestone::ARRIVED);
        host.watch.scheduler_says(ProcessId(9), false);
        host.step(1, &[ALL_REDUCE]);
        assert_eq!(host.verdict_after(11), (cause, vec![2]));
        assert!(finding(&host.hang()).fact.starts_with("The engine core has 1 request to run"));

        // The shutdown must not change whom the evidence names, nor pass for a recovery.
        host.kill(1);
        host.pass(5);
        host.request(9, "a", Milestone::ABORTED);
        assert_eq!(host.verdict_after(5), (cause, vec![2]));
        assert_eq!(host.hang().state, HangState::ProcessEnded);
    }
}

#[test]
fn a_rank_that_is_let_go_stays_named() {
    let mut host = Host::with_ranks(2);
    host.system.stopped.insert(2);
    host.begin(1);
    host.pass(11);
    host.system.stopped.clear();
    host.pass(3);
    host.end(1);
    host.step(2, &[]);
    assert_eq!(host.verdict_after(1), (HangCause::ProcessStopped, vec![2]));
    assert_eq!(host.hang().state, HangState::Recovered);
}

#[test]
fn a_stopped_rank_that_takes_long_to_die_stays_named_as_stopped() {
    let mut host = Host::with_ranks(2);
    host.system.stopped.insert(2);
    host.begin(1);
    host.pass(11);
    host.system.is_killing = true;
    assert_eq!(host.verdict_after(10), (HangCause::ProcessStopped, vec![2]));
}

#[test]
fn dummy_steps_of_one_replica_do_not_hide_the_hang_of_another_and_an_idle_one_is_not_blamed() {
    let mut host = Host::with_ranks(3);
    for (replica, process) in (0..).zip(host.definitions.processes.values_mut()) {
        process.parallel.insert("dp".into(), replica);
    }
    host.step(1, &[]);
    host.launch_for_ever(1, ALL_REDUCE);
    host.request(1, "a", Milestone::SCHEDULED);
    for _ in 0..60 {
        host.step(2, &[GEMM]);
        host.look();
    }
    assert_eq!(host.verdict_after(0), (HangCause::Gpu, vec![]));
    assert_eq!(Vec::from_iter(host.hang().processes.iter().map(|process| process.pid)), [1, 3]);
}

#[test]
fn another_engine_on_the_host_is_not_drawn_in() {
    let mut host = Host::with_ranks(2);
    for pid in [5, 6] {
        host.connect(pid, "worker", Some((pid - 5, 2)));
        host.own(pid).group = 5;
    }
    host.system.stopped.insert(6);
    (1..=2).for_each(|pid| host.begin(pid));
    assert_eq!(host.verdict_after(11), (HangCause::Host, vec![]));
    assert_eq!(host.hang().processes.len(), 2);
}

#[test]
fn an_engine_with_nothing_that_it_could_run_is_not_stuck() {
    type Story = fn(&mut Host);
    let stories: [(&str, Story); 8] = [
        ("idle", |host| host.request(1, "a", Milestone::FINISHED)),
        ("paused", |host| host.watch.scheduler_says(ProcessId(1), true)),
        ("remote KV cache", |host| {
            host.request(1, "a", Milestone::KV_TRANSFER_BEGAN);
            host.request(1, "behind it", Milestone::ARRIVED);
        }),
        ("the end was lost", |host| host.own(1).lost_records += 1),
        ("the end was lost while its arrival still waited in the ring", |host| {
            host.own(1).lost_records += 1;
            host.look();
            host.request(1, "b", Milestone::ARRIVED);
            host.batch.request_events.last_mut().unwrap().time -= TICK;
        }),
        ("ended in another process, and that came first", |host| {
            host.connect(2, "api server", None);
            host.request(1, "a", Milestone::FINISHED);
            host.request(2, "a", Milestone::ARRIVED);
        }),
        ("CUPTI keeps the last records", |host| {
            host.launch_for_ever(1, GEMM);
            host.request(1, "a", Milestone::FINISHED);
        }),
        ("waits for a broadcast of its next work", |host| {
            host.request(1, "a", Milestone::FINISHED);
            host.launch_for_ever(1, ALL_REDUCE);
            host.synchronize(1);
        }),
    ];
    for (name, story) in stories.into_iter().chain([("stuck", (|_| ()) as Story)]) {
        let mut host = Host::with_ranks(1);
        host.request(1, "a", Milestone::ARRIVED);
        host.step(1, &[GEMM]);
        story(&mut host);
        assert_eq!(host.is_quiet_for_a_minute(), name != "stuck", "{name}");
    }
}

#[test]
fn start_up_is_not_stuck_and_neither_is_a_scheduler_whose_workers_are_elsewhere() {
    let mut host = Host::with_ranks(1);
    host.request(1, "a", Milestone::ARRIVED);
    host.launch_for_ever(1, ALL_REDUCE);
    host.synchronize(1);
    assert!(host.is_quiet_for_a_minute());
    for _ in 0..60 {
        host.watch.scheduler_says(ProcessId(1), false);
        host.pass(1);
    }
    assert!(host.definitions.hangs.is_empty() && !host.is_quiet_for_a_minute());
}

#[test]
fn a_wait_for_a_gpu_that_finishes_kernels_is_not_stuck() {
    let mut host = Host::with_ranks(1);
    host.step(1, &[GEMM]);
    host.synchronize(1);
    for _ in 0..60 {
        host.batch.kernels.push(Kernel::default());
        host.pass(1);
    }
    assert!(host.definitions.hangs.is_empty() && !host.is_quiet_for_a_minute());
}

#[test]
fn time_in_which_the_collector_did_not_run_does_not_count() {
    let mut host = Host::with_ranks(1);
    host.begin(1);
    host.pass(5);
    host.now += 3600 * SECOND;
    host.pass(4);
    host.end(1);
    assert!(host.is_quiet_for_a_minute());
}

#[test]
fn a_long_hang_is_written_rarely_and_many_recoveries_do_not_push_it_out() {
    let mut host = Host::with_ranks(1);
    host.begin(1);
    host.pass(3600);
    assert!(host.writes < 40, "{}", host.writes);
    assert!(host.now - host.definitions.hangs[&1].until <= 5 * SECOND);
    host.kill(1);
    host.connect(2, "worker", None);
    for _ in 0..2 * MAX_HANGS {
        host.begin(2);
        host.pass(11);
    }
    assert_eq!(host.definitions.hangs.len(), MAX_HANGS);
    assert_eq!(host.definitions.hangs[&1].outcome, Some(HangOutcome::ProcessEnded));
}
