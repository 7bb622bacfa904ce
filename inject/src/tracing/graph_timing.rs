//! Whether graph replays are timed node by node or as wholes.
//!
//! A change is made at the end of a graph's launch, on its thread. CUPTI is then not in the middle of that launch, and
//! ranks that replay the same graphs change at the same replay.
//!
//! NVIDIA's header says that CUPTI does not go back from whole graphs to nodes. So if no node is timed within two
//! seconds of such a change, whole graphs are timed again. If CUPTI keeps tracing nodes after the change to whole
//! graphs, kernel tracing is turned off on the releases that leak memory. On older releases that could deadlock, so
//! only a note is made.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, TryLockError};
use std::time::{Duration, Instant};

use cupti_sys::bindings::{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_GRAPH_TRACE};
use wire::GraphOrder;
use wire::settings::GraphMode;

use crate::host::lock;
use crate::profiler::Profiler;

/// A quarter of the nodes after which CUPTI's pool of timing memory has been seen to run out.
const NODE_LIMIT: u64 = 6_250_000;
/// About half of the records that wait when the backlog is high.
const BACKLOG_NODES: u64 = 100_000;
/// How long the records of nodes get to come back.
const TRIAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Reason {
    NodeLimit,
    /// The measured cost, as a share of wall time.
    Cost(f64),
    Backlog,
    Order,
}

#[derive(Default)]
pub struct GraphTiming {
    is_whole: AtomicBool,
    /// The next replay is to look at the state.
    is_due: AtomicBool,
    /// The kernels of the replays that were launched to be timed node by node.
    launched_nodes: AtomicU64,
    /// The records of nodes that have come, which include copies and the nodes of unknown graphs.
    recorded_nodes: AtomicU64,
    wanted: Mutex<Option<Reason>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The count of nodes at which whole graphs were asked of CUPTI, whatever its answer.
    asked_at: Option<u64>,
    /// `pping ctl` has asked for nodes.
    is_held: bool,
    /// Since then, and since that count of records, no node has been seen.
    trial: Option<(Instant, u64)>,
    has_stopped: bool,
}

impl GraphTiming {
    /// Once kernels are traced, and before any graph exists.
    pub fn start(&self, profiler: &Profiler) {
        if profiler.settings.graphs == GraphMode::Whole {
            self.enable_whole(profiler, &mut lock(&self.state));
        }
    }

    #[inline]
    pub fn is_by_node(&self) -> bool {
        !self.is_whole.load(Relaxed)
    }

    pub fn count_records(&self, nodes: u64) {
        self.recorded_nodes.fetch_add(nodes, Relaxed);
    }

    /// From our own thread, so that a replay only takes a lock when something is to be done.
    pub fn tick(&self, profiler: &Profiler) {
        let state = lock(&self.state);
        let trial_is_over = state.trial.is_some_and(|(began, _)| began.elapsed() >= TRIAL);
        if trial_is_over || self.is_at_limit(profiler, &state) {
            self.is_due.store(!state.has_stopped, Relaxed);
        }
    }

    fn is_at_limit(&self, profiler: &Profiler, state: &State) -> bool {
        let first = state.asked_at.unwrap_or(if state.is_held { NODE_LIMIT } else { 0 });
        profiler.settings.graphs != GraphMode::Nodes && self.nodes() >= first + NODE_LIMIT
    }

    /// From any thread. Only `auto` follows it.
    pub fn ask_for_whole(&self, reason: Reason) {
        if lock(&self.wanted).replace(reason).is_none() {
            self.is_due.store(true, Relaxed);
        }
    }

    /// Records will soon be lost, which is worse than estimates. Whole graphs only help if many of them are of nodes.
    pub fn backlog_is_high(&self) {
        if self.launched_nodes.load(Relaxed).saturating_sub(self.recorded_nodes.load(Relaxed)) > BACKLOG_NODES {
            self.ask_for_whole(Reason::Backlog);
        }
    }

    #[inline]
    pub fn replay_launched(&self, profiler: &Profiler, kernels: u32) {
        let mut passes_limit = false;
        if self.is_by_node() {
            let before = self.launched_nodes.fetch_add(kernels.into(), Relaxed);
            passes_limit = before / NODE_LIMIT != (before + u64::from(kernels)) / NODE_LIMIT;
        }
        if passes_limit || self.is_due.load(Relaxed) || profiler.sender.memory.has_graph_order() {
            self.review(profiler);
        }
    }

    fn nodes(&self) -> u64 {
        self.launched_nodes.load(Relaxed).max(self.recorded_nodes.load(Relaxed))
    }

    #[cold]
    fn review(&self, profiler: &Profiler) {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return,
        };
        self.is_due.store(false, Relaxed);
        let order = profiler.sender.memory.take_graph_order();
        if state.has_stopped || !profiler.cupti_is_usable() {
            return;
        }
        let is_free = profiler.settings.graphs != GraphMode::Nodes && state.asked_at.is_none() && !state.is_held;
        let reason = match (order, self.is_at_limit(profiler, &state)) {
            (Some(GraphOrder::Nodes), _) => return self.return_to_nodes(profiler, &mut state),
            (Some(GraphOrder::Whole), _) => Some(Reason::Order),
            (None, true) if state.asked_at.is_some() => return self.stop(profiler, &mut state),
            (None, true) => Some(Reason::NodeLimit),
            (None, false) => lock(&self.wanted).filter(|_| is_free),
        };
        match reason {
            Some(reason) if self.is_by_node() && self.enable_whole(profiler, &mut state) => {
                profiler.sender.note(&format!("graphs are now timed as a whole, because {}", reason.words(profiler)));
            }
            _ => self.end_trial(profiler, &mut state),
        }
    }

    fn enable_whole(&self, profiler: &Profiler, state: &mut State) -> bool {
        *state = State { asked_at: Some(self.nodes()), ..State::default() };
        // SAFETY: the call takes no pointer, and is allowed in the callback of a driver call.
        let outcome = unsafe { profiler.cupti.call.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) };
        match outcome {
            Ok(()) => self.is_whole.store(true, Relaxed),
            Err(error) => profiler
                .sender
                .warn(&format!("graphs cannot be timed as a whole, so each node is traced: {}", error.explain())),
        }
        outcome.is_ok()
    }

    /// NVIDIA's header says that the records of nodes do not come back, so this is a trial.
    fn return_to_nodes(&self, profiler: &Profiler, state: &mut State) {
        if self.is_by_node() {
            state.is_held = true;
            return;
        }
        // SAFETY: as in `enable_whole`.
        match unsafe { profiler.cupti.call.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) } {
            Ok(()) => {
                self.is_whole.store(false, Relaxed);
                let trial = Some((Instant::now(), self.recorded_nodes.load(Relaxed)));
                *state = State { is_held: true, trial, ..State::default() };
            }
            Err(error) => profiler.sender.warn(&format!("graphs are still timed as a whole: {}", error.explain())),
        }
    }

    fn end_trial(&self, profiler: &Profiler, state: &mut State) {
        let Some((_, recorded)) = state.trial.take_if(|(began, _)| began.elapsed() >= TRIAL) else { return };
        if self.recorded_nodes.load(Relaxed) == recorded && self.enable_whole(profiler, state) {
            profiler.sender.warn(
                "graphs are timed as a whole again, because CUPTI did not switch back to timing nodes. Two \
                 seconds of replays have no time. To time every node, start the program with --graphs nodes",
            );
        }
    }

    /// CUPTI has gone on tracing nodes although it was asked for whole graphs.
    fn stop(&self, profiler: &Profiler, state: &mut State) {
        state.has_stopped = true;
        let release = profiler.cupti.release;
        // SAFETY: as in `enable_whole`.
        let disable = || unsafe { profiler.cupti.call.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) };
        let outcome = if release.leaks_under_graphs() && release.can_disable_kernels() && disable().is_ok() {
            self.is_whole.store(true, Relaxed);
            "Tracing is now off, before it can use up GPU memory, so later kernels have no times"
        } else {
            "Each node is still traced"
        };
        profiler.sender.warn(&format!(
            "CUPTI {release} did not switch to timing whole graphs. {outcome}. Start the program with --graphs whole"
        ));
    }
}

impl Reason {
    fn words(self, profiler: &Profiler) -> String {
        match self {
            Self::NodeLimit => "CUPTI can leak GPU memory after many millions of nodes".into(),
            Self::Cost(share) => format!(
                "profiling cost {:.1}% of wall time, and --overhead-budget is {}%",
                share * 100.0,
                profiler.settings.overhead_budget
            ),
            Self::Backlog => "the records of their nodes came faster than they could be stored".into(),
            Self::Order => "`pping ctl graphs whole` asked for it".into(),
        }
    }
}

/// Before the first context. Without it, CUPTI adds code to each kernel to time it.
pub fn enable_hardware_trace(profiler: &Profiler) {
    let Profiler { cupti, sender, .. } = profiler;
    let outcome = match cupti.release.has_sound_hardware_trace() {
        // SAFETY: the call takes no pointer, and these releases allow it before the driver is initialized.
        true => unsafe { cupti.call.cuptiActivityEnableHWTrace(1) }.map_err(|error| error.explain()),
        false => Err(format!("it can crash CUPTI {}. Use 13.4 Update 1 or later", cupti.release)),
    };
    if let Err(cause) = outcome {
        sender.warn(&format!("hardware tracing is off, and graphs are timed as with --graphs auto: {cause}"));
    }
}
