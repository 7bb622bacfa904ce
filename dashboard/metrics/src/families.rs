//! Every metric's name and meaning. Dashboards and alerts rely on the names.

use std::borrow::Cow;

use crate::model::{Family, Kind};

macro_rules! families {
    ($($constant:ident: $kind:ident $name:literal, $help:literal;)*) => {$(
        pub static $constant: Family =
            Family { name: Cow::Borrowed(concat!("pping_", $name)), kind: Kind::$kind, help: $help };
    )*};
}

families! {
    INFO: Gauge "info", "The source of the figures: gpu, import, or simulated (not a measurement).";
    GPU_INFO: Gauge "gpu_info", "Each GPU's model and UUID.";
    CLASS_TIME: Counter "class_time_seconds", "Kernel time, by kernel class and phase.";
    CLASS_LAUNCHES: Counter "class_launches", "Kernel launches, graph replays included, by class and phase.";
    CLASS_SAMPLES: Counter "class_samples", "PC samples, by kernel class and warp state.";
    KERNEL_TIME: Counter "kernel_time_seconds", "Exclusive time of the hottest kernels.";
    KERNEL_LAUNCHES: Counter "kernel_launches", "Launches of the hottest kernels.";
    KERNEL_SAMPLES: Counter "kernel_samples", "PC samples of the hottest kernels, by warp state.";
    ESTIMATED_TIME: Counter "estimated_time_seconds", "Kernel time that is estimated, from CUDA graphs that were timed as a whole.";
    STEP_WALL: Histogram "step_wall_seconds", "The wall time of the engine's steps.";
    STEP_TOKENS: Counter "step_tokens", "Tokens scheduled in steps.";
    REPLICA_TOKENS: Counter "replica_tokens", "Tokens scheduled in steps, counted on the first rank of each replica.";
    STEP_GPU: Counter "step_gpu_seconds", "The wall time of timed steps, by GPU activity.";
    ENERGY: Counter "energy_joules", "The GPU's energy, by phase. The total is measured, and the split by phase is an estimate.";
    ENERGY_TOKENS: Counter "energy_tokens", "Tokens processed while energy was measured, counted on the first rank of each replica.";
    FINDINGS: Gauge "findings", "The report's findings, by rule.";
    FINDING_STAKE: Gauge "finding_at_stake_ratio", "The estimated share of time that the largest finding of each rule costs.";
    STUCK: Gauge "stuck_step_seconds", "How long an engine has been stuck, by likely cause; 0 if no engine is stuck.";
    STUCK_RANK: Gauge "stuck_step_suspect", "1 for each rank that a stuck engine probably waits for.";
    LOST: Counter "lost", "Data that the profiler could not record, by kind.";
    ENGINE_WAIT: Counter "engine_wait_seconds", "Time for which the profiler blocked the engine's threads.";
    OVERHEAD: Counter "overhead_seconds", "Time that the engine's threads spent in the profiler's callbacks, reads of PC samples and traced graph launches.";
    WORKING: Counter "working_seconds", "Time during which the engine's processes were calling the driver, summed over the processes.";
    PROCESS_CPU: Counter "process_cpu_seconds", "CPU time of the collector, or of pping serve.";
    PROCESS_MEMORY: Gauge "process_resident_memory_bytes", "Resident memory of the collector, or of pping serve.";
    CAPTURE_SIZE: Gauge "capture_size_bytes", "The size of the capture's files.";
    UPDATED: Gauge "updated_timestamp_seconds", "When the capture was last read without an error.";
    OTLP_FAILURES: Counter "otlp_failures", "Pushes over OTLP that failed.";
}

/// `name` is the reading's in reports.
pub fn of_reading(name: &str, is_share: bool) -> Family {
    Family {
        name: format!("pping_gpu_{name}{}", if is_share { "_ratio" } else { "" }).into(),
        kind: Kind::Gauge,
        help: "NVML's reading of the whole device, as the mean of the last five seconds.",
    }
}
