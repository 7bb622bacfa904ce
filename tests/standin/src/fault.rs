//! The profile's `faults`: named switches, and failures of single calls.
//!
//! Without faults nothing is lost. A switch is `name` or `name=N`, and the list shows the default of N. A bare number
//! is a result code of CUPTI or the driver. `status.rs` lists the rules.
//!
//! - `no_permission`: Every sampling call gives 35.
//! - `late_refusal`: Every sampling call succeeds. The first module load or launch after `Enable` raises the fatal
//!   state callback with 35. Callbacks and tracing then stop, and calls give 15.
//! - `sampler_busy`: Another process holds the sampler: calls succeed, and no sample comes. It also turns on
//!   `disable_deadlocks`.
//! - `subscriber_taken`: Subscribing gives 39, and names Nsight Systems as the holder.
//! - `one_subscriber`: CUPTI 13.3 and later refuse a second subscriber too, as on a driver before 610.
//! - `pc_sampling_excludes_pm`: Starting PM sampling gives 26 while the process has PC sampling enabled.
//! - `sampling_excludes_tracing`: Whichever of sampling and kernel tracing is enabled second gives 14.
//! - `sampling_silences_tracing`, `tracing_silences_sampling`: Both can be enabled, and the one named last yields
//!   nothing.
//! - `second_context_busy`, `mixed_calls_not_compatible`: The other code for rules 7.14 (26) and 7.7 (14).
//! - `fatal_error=100`: At the Nth launch CUPTI raises its fatal state callback. Callbacks then stop, and calls give
//!   15.
//! - `zero_stall_reasons`: The table of reasons is empty.
//! - `silent_sampling`: Calls succeed, and no sample comes.
//! - `passing_overflow=1`: The Nth `GetData` that has samples gives 8 with `hardwareBufferFull`, and loses them.
//! - `permanent_overflow=1`: The same, and so does every later one until `Disable` and `Enable`.
//! - `hardware_buffer_breaks_get_data`: Once the hardware buffer's size is set, `GetData` gives 8 without the flag.
//! - `quiet_overflow`: Each `GetData` with records succeeds, and sets `hardwareBufferFull`.
//! - `backlog=1`: `GetData` returns at most N records.
//! - `endless_backlog`: `remainingNumPcs` never reaches zero.
//! - `full_fetches_only`: `GetData` returns no record until it can return `collectNumPcs`.
//! - `drain_needs_context`: `GetData` gives 3 unless its context is current.
//! - `stall_count_is_capacity`: A record gets no more reasons than its `stallReasonCount` said before the call.
//! - `stall_indices_kept`: `GetData` reads the configured array of stall indices again.
//! - `cumulative_totals`: The header's totals count from `Enable`, not for each call.
//! - `dropped_samples=1`, `non_user_samples=1`: Each `GetData` with records reports N such samples besides the
//!   profile's.
//! - `function_name_shared`, `function_name_fresh`, `function_name_null`: `functionName` is shared with activity
//!   records (the default), a new allocation each time, or null.
//! - `hash_callback_ignored`: PC records keep the weak hash.
//! - `colliding_cubins`: The weak hash is the same for every cubin.
//! - `module_race=20`: Turns on the second part of rule 7.19, for N ms after each module callback.
//! - `decoder_race=10`: A thread decodes, and sleeps between passes for as long as attribute 9 says. A pass adds the
//!   PCs that are new since the last drain over up to N ms, and counts them in the configuration buffer's
//!   `remainingNumPcs`. `GetData` takes 2 ms, and returns only what is decoded. Turns on rule 11.1.
//! - `drain_blocks_launches=10`: `GetData` takes N ms, and launches and module loads wait for it.
//! - `disable_deadlocks`: Turns on rule 11.5.
//! - `flush_ends_callbacks`: Turns on rule 11.6. Add `sampling_silences_tracing` for the rest of that field report.
//! - `silent_tracing`: Calls succeed, and no record of device work comes.
//! - `zero_times=10`, `zero_end_times=10`, `inverted_times=10`, `shifted_times=10`: Every Nth record has no times, no
//!   end, ends before it starts, or is 10¹⁴ ns late.
//! - `clock_step=100`: Records' clock goes back a minute during the Nth.
//! - `jitter=1`: Each record's duration is up to N percent shorter, as real ones vary.
//! - `dropped_records=100`: Every Nth record is dropped, and counted.
//! - `unknown_kinds=10`: A record of kind 200 comes before every Nth.
//! - `incomplete_record`: Each buffer with room for it ends in a fragment, at which the walk gives 21.
//! - `never_idle`: A buffer that is not full has an unfinished record, so only a forced flush returns it.
//! - `correlation_wrap=100`: Correlation ids start N below 2³².
//! - `graph_callbacks_withheld`: No resource callback is raised for graphs.
//! - `exit_callbacks_withheld=10`: Every Nth kernel launch runs, and raises no callback when it returns.
//! - `unannounced_launches=10`: Every Nth kernel launch raises no callback, as one from the device does not.
//! - `graph_pool_limit=1000`: Before 13.3, replaying copy or memset nodes whose kind is off leaks CUPTI's timing
//!   memory. After 25 million nodes, or N with this fault, all times are zero. A client that sets the size or number of
//!   timing buffers gets at most one node for each 32 bytes.
//! - `graph_leak=1000`: That leak happens for every graph, on every release.
//! - `graph_node_cost_ns=660`: While kernels are traced, a graph's launch keeps its thread busy for N ns for each node,
//!   unless graphs are traced as wholes.
//! - `nodes_come_back`: When whole graphs are no longer traced, records of their nodes come again. Without this fault
//!   they never do.
//! - `whole_graphs_ignored`: Tracing of whole graphs can be enabled, and changes nothing.
//! - `foreign_tracer=100`: At the Nth launch another client takes the buffers that are out, and turns every kind off.
//! - `violations_crash`: The first violation aborts the process.
//! - `dependent_overlap`: A kernel that allows programmatic dependent launch starts 1 µs after the operation before it,
//!   and ends no sooner than 1 µs after it. Its samples stay the same.
//! - `lazy_loading`: A module is announced inside the first call that launches one of its kernels or adds it to a
//!   graph.
//! - `runtime_callbacks`: Launches, the profiler's start and stop, and the common copies, synchronizations, allocations
//!   and frees are wrapped in the runtime's callbacks, under the same correlation id and with zeroed parameters.
//! - `runtime_correlation_differs`: Those callbacks of the runtime have correlation ids of their own, which no record
//!   of the GPU's carries.
//! - `inject_twice`, `inject_concurrently`: `InitializeInjection` is called again afterwards, or on a second thread at
//!   the same time.
//! - `driver_gone_at_exit`: Before the injected library's exit handler, driver calls start to give 4 and sampling calls
//!   3.
//! - `garbage_symbol_name`: Outside kernel launches, `symbolName` points to an unmapped page.
//! - `null_symbol_name`, `long_symbol_name`, `non_utf8_symbol_name`, `transient_symbol_name`: A launch's `symbolName`
//!   is null, follows 64 KiB of padding, is not UTF-8, or is unchanged. The last three are overwritten after the call.
//!
//! An object in the list affects the function that its `call` names: it returns `code`, blocks for `block_ms`, or is
//! `missing` from CUPTI. That happens on each use, only on the `nth`, or with `onward` from that one on. With `log`,
//! each use appends the function's name to that file.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value;

use crate::status::{Cupti, CuptiError, print_line};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    NoPermission,
    SubscriberTaken,
    OneSubscriber,
    PcSamplingExcludesPm,
    SamplingExcludesTracing,
    SamplingSilencesTracing,
    TracingSilencesSampling,
    SecondContextBusy,
    MixedCallsNotCompatible,
    ZeroStallReasons,
    SilentSampling,
    PassingOverflow,
    PermanentOverflow,
    HardwareBufferBreaksGetData,
    Backlog,
    EndlessBacklog,
    FullFetchesOnly,
    QuietOverflow,
    StallCountIsCapacity,
    StallIndicesKept,
    DrainNeedsContext,
    CumulativeTotals,
    FunctionNameNull,
    FunctionNameShared,
    FunctionNameFresh,
    HashCallbackIgnored,
    CollidingCubins,
    DroppedSamples,
    NonUserSamples,
    ModuleRace,
    DecoderRace,
    LateRefusal,
    SamplerBusy,
    DrainBlocksLaunches,
    DisableDeadlocks,
    FlushEndsCallbacks,
    SilentTracing,
    ZeroTimes,
    ZeroEndTimes,
    InvertedTimes,
    ShiftedTimes,
    ClockStep,
    Jitter,
    DroppedRecords,
    UnknownKinds,
    IncompleteRecord,
    NeverIdle,
    CorrelationWrap,
    GraphCallbacksWithheld,
    UnannouncedLaunches,
    ExitCallbacksWithheld,
    GraphPoolLimit,
    GraphLeak,
    GraphNodeCostNs,
    NodesComeBack,
    WholeGraphsIgnored,
    ForeignTracer,
    FatalError,
    DependentOverlap,
    ViolationsCrash,
    LazyLoading,
    RuntimeCallbacks,
    RuntimeCorrelationDiffers,
    InjectTwice,
    InjectConcurrently,
    DriverGoneAtExit,
    GarbageSymbolName,
    NullSymbolName,
    LongSymbolName,
    NonUtf8SymbolName,
    TransientSymbolName,
}

impl Fault {
    /// The number that `"name"` stands for, where the profile does not write `"name=N"`.
    fn default_amount(self) -> u64 {
        match self {
            Self::ZeroTimes | Self::ZeroEndTimes | Self::InvertedTimes | Self::ShiftedTimes | Self::UnknownKinds => 10,
            Self::UnannouncedLaunches | Self::ExitCallbacksWithheld => 10,
            Self::ModuleRace => 20,
            Self::DecoderRace | Self::DrainBlocksLaunches => 10,
            Self::DroppedRecords | Self::CorrelationWrap | Self::ClockStep | Self::ForeignTracer | Self::FatalError => {
                100
            }
            Self::GraphPoolLimit | Self::GraphLeak => 1000,
            Self::GraphNodeCostNs => 660,
            _ => 1,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallFault {
    call: String,
    #[serde(default)]
    code: u32,
    #[serde(default)]
    block_ms: u64,
    #[serde(default)]
    missing: bool,
    nth: Option<u64>,
    #[serde(default)]
    onward: bool,
    log: Option<PathBuf>,
    #[serde(skip)]
    uses: AtomicU64,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<Value>")]
pub struct Faults {
    switches: Vec<(Fault, u64)>,
    calls: Vec<CallFault>,
}

impl TryFrom<Vec<Value>> for Faults {
    type Error = String;

    fn try_from(entries: Vec<Value>) -> Result<Self, String> {
        let mut faults = Self::default();
        for entry in entries {
            match &entry {
                Value::String(switch) => faults.switches.push(parse_switch(switch)?),
                _ => faults.calls.push(parse_call(&entry)?),
            }
        }
        Ok(faults)
    }
}

fn parse_switch(text: &str) -> Result<(Fault, u64), String> {
    let (name, amount) = text.split_once('=').map_or((text, None), |(name, amount)| (name, Some(amount)));
    let fault = Fault::deserialize(name.into_deserializer())
        .map_err(|_: serde::de::value::Error| format!("unknown fault {name:?}"))?;
    match amount.map(str::parse) {
        None => Ok((fault, fault.default_amount())),
        Some(Ok(amount @ 1..)) => Ok((fault, amount)),
        Some(_) => Err(format!("fault {text:?} needs a positive whole number after '='")),
    }
}

fn parse_call(entry: &Value) -> Result<CallFault, String> {
    let fault = CallFault::deserialize(entry).map_err(|error| format!("fault {entry}: {error}"))?;
    if crate::cupti::address_of(&fault.call).is_some() {
        Ok(fault)
    } else if !crate::nvml::FUNCTIONS.contains(&fault.call.as_str()) && !crate::driver::exports(&fault.call) {
        Err(format!("fault {entry} names no function of CUPTI, NVML or the driver"))
    } else if fault.missing {
        Err(format!("fault {entry}: only CUPTI's functions can be missing"))
    } else {
        Ok(fault)
    }
}

impl Faults {
    pub fn amount(&self, fault: Fault) -> Option<u64> {
        self.switches.iter().find(|(switch, _)| *switch == fault).map(|&(_, amount)| amount)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.amount(fault).is_some()
    }

    /// Whether a fault that strikes every Nth time strikes at `count`, counted from 1.
    pub fn strikes(&self, fault: Fault, count: u64) -> bool {
        self.amount(fault).is_some_and(|period| count.is_multiple_of(period))
    }

    pub fn is_empty(&self) -> bool {
        self.switches.is_empty() && self.calls.is_empty()
    }

    pub fn hides(&self, call: &str) -> bool {
        self.calls.iter().any(|fault| fault.missing && fault.call == call)
    }

    pub fn disturbs(&self, call: &str) -> bool {
        self.calls.iter().any(|fault| fault.call == call && (fault.code != 0 || fault.block_ms != 0 || fault.missing))
    }

    /// Counts one use of a function, and logs, blocks or fails it as the profile asks.
    pub fn intercept(&self, call: &str) -> Cupti {
        let mut result = Ok(());
        for fault in self.calls.iter().filter(|fault| fault.call == call) {
            let uses = fault.uses.fetch_add(1, Relaxed) + 1;
            if let Some(path) = &fault.log {
                let log = std::fs::OpenOptions::new().append(true).create(true).open(path);
                if let Err(error) = log.and_then(|mut log| log.write_all(format!("{call}\n").as_bytes())) {
                    print_line(format_args!("stand-in: {} cannot be written: {error}", path.display()));
                }
            }
            if fault.nth.is_none_or(|nth| nth == uses || (fault.onward && nth < uses)) {
                std::thread::sleep(Duration::from_millis(fault.block_ms));
                if fault.code != 0 {
                    result = Err(CuptiError(fault.code));
                }
            }
        }
        result
    }
}
