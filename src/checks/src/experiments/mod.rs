//! The self-test's experiments. Each file has the part that runs in a child, and the part that reads its observations.

mod capabilities;
pub mod capture_safety;
pub mod coexistence;
pub mod configuration_buffer;
pub mod cubin_hash;
pub mod cupti_log;
pub mod decoder;
pub mod dependent_launch;
pub mod disabling;
pub mod draining;
pub mod forced_flush;
pub mod frameworks;
pub mod function_names;
pub mod graph_cost;
pub mod graph_leak;
pub mod injection;
pub mod known_kernels;
pub mod model;
pub mod model_ncu;
pub mod model_times;
mod ncu;
pub mod neighbour;
pub mod nvml;
pub mod overflow;
pub mod overhead;
pub mod period_cost;
pub mod pm_sampling;
pub mod privileges;
pub mod record_ids;
pub mod roofline;
mod rounds;
pub mod safeguards;
pub mod subscribers;
pub mod totals;
pub mod two_samplers;

use crate::lab::{Conclusion, Kind, Lab};

pub struct Experiment {
    pub id: &'static str,
    pub kind: Kind,
    pub title: &'static str,
    pub conduct: fn(&mut Lab) -> Conclusion,
}

const fn check(id: &'static str, title: &'static str, conduct: fn(&mut Lab) -> Conclusion) -> Experiment {
    Experiment { id, kind: Kind::Check, title, conduct }
}

const fn question(id: &'static str, title: &'static str, conduct: fn(&mut Lab) -> Conclusion) -> Experiment {
    Experiment { id, kind: Kind::Question, title, conduct }
}

/// By importance, since the time may run out.
pub const ALL: &[Experiment] = &[
    // The profiler works at all. These take seconds, and the questions among them explain a failure.
    check("launch_counts", "Are launches counted exactly, directly and in graphs?", known_kernels::launch_counts),
    check("durations", "Do kernel times agree with CUDA events?", known_kernels::durations),
    check(
        "memory_stall",
        "Does a memory-bound kernel stall at the source line of its load?",
        known_kernels::memory_stall,
    ),
    check("blame", "Is that stall attributed to the load instruction?", known_kernels::blame),
    check("barrier_stall", "Does a barrier-bound kernel wait at the barrier?", known_kernels::barrier_stall),
    check("sample_rate", "Do samples come at the rate that the period implies?", known_kernels::sample_rate),
    check("graph_call_sites", "Do replayed kernels keep the call site of their capture?", known_kernels::call_sites),
    check(
        "results_unchanged",
        "Do kernels compute the same results under the profiler?",
        known_kernels::results_unchanged,
    ),
    check("nothing_lost", "Is every record and sample delivered?", known_kernels::nothing_lost),
    question("coexistence", "Do sampling and tracing work together?", coexistence::ask),
    question("record_ids", "Which ids do kernel records carry?", record_ids::ask),
    // Its defaults rest on these answers.
    check("unprivileged", "Does mode auto still trace without CAP_SYS_ADMIN?", privileges::check),
    check(
        "whole_graphs",
        "Do launches and times stay correct when graphs are timed as a whole?",
        safeguards::whole_graphs,
    ),
    question("graph_cost", "What does tracing a 2,000-node graph cost, and can its mode change?", graph_cost::ask),
    question("graph_leak", "Does tracing graphs use up CUPTI's timing memory?", graph_leak::ask),
    check("drains", "Does a program with many PCs survive drains (reads of the sample buffer)?", safeguards::drains),
    question(
        "rare_drains",
        "Can drains be infrequent, and wait until CUPTI's decoder thread sleeps?",
        decoder::what_rare_drains_lose,
    ),
    question("drain_blocks_launches", "Does a drain delay launches?", decoder::what_a_drain_blocks),
    question("late_refusal", "How is sampling refused without CAP_SYS_ADMIN?", privileges::how_it_is_refused),
    question("two_samplers", "Can two processes sample one GPU?", two_samplers::ask),
    question("forced_flush", "Does a forced flush stop the callbacks?", forced_flush::ask),
    question("dependent_launch", "Does a dependent kernel's time include its wait?", dependent_launch::ask),
    question("cupti_log", "Does CUPTI write its own log?", cupti_log::ask),
    question("totals", "Are sample totals per call or cumulative, and do they add up?", totals::ask),
    question("draining", "Can a drain read only a few records, from any thread, and during a flush?", draining::ask),
    check("roofline", "Do estimated bytes and FLOPs agree with calculated values?", roofline::check),
    // It is right about a real model.
    check("triton", "Is a Triton program profiled down to its source?", frameworks::triton),
    check("pytorch", "Is a PyTorch program profiled, with its graph?", frameworks::pytorch),
    check("model", "Is a compiled Llama fully profiled, with unchanged results?", model::check),
    check("model_times", "Do the Llama's kernel times agree with torch.profiler's?", model_times::check),
    // The first is expected to crash, and the second shows whether that has spoiled the sampler for the rest.
    question("decoder_race", "Does draining in a tight loop crash the process?", decoder::what_races),
    question("sampling_after_kill", "Does sampling work after a sampling process is killed?", disabling::after_kill),
    // It is cheap on that model.
    question("model_overhead", "What does each mode cost the Llama, in tokens per second?", model::measure_overhead),
    question("model_ncu", "Do the Llama's stalls, FLOPs and bytes agree with ncu's?", model_ncu::ask),
    // It is safe to leave on.
    question("capture_safety", "Is draining safe while a graph is captured?", capture_safety::ask),
    check("nvml", "Are the device's readings found, and plausible?", nvml::check),
    question("gpm", "Does GPM work for this user, and does it disturb sampling?", nvml::ask_about_gpm),
    question(
        "energy",
        "How often does the energy counter change, and does it match the power?",
        nvml::ask_about_energy,
    ),
    question("injection", "How does the driver call the injected library?", injection::how_it_is_called),
    question(
        "exit",
        "Are the driver and the context still usable when the process exits?",
        injection::what_is_alive_at_exit,
    ),
    question("configuration_buffer", "When is the configuration buffer written?", configuration_buffer::ask),
    question("cubin_hash", "Does pping's own cubin hash reach PC records?", cubin_hash::ask),
    question("function_names", "Who owns the function names in PC records?", function_names::who_owns_them),
    // It could use what newer releases offer.
    question("pm_sampling", "Does PM sampling run together with PC sampling?", pm_sampling::ask),
    question("subscribers", "Can two subscribers trace in one process?", subscribers::ask),
    question("hardware_trace", "Can hardware events time a graph's nodes?", graph_cost::ask_about_hardware),
    // Its settings are well chosen.
    question("overhead", "What does each mode cost?", overhead::measure),
    question("period_cost", "What do the period and the hardware buffer cost?", period_cost::ask),
    // These may leave the GPU's sampler in a bad state.
    question("reload_under_load", "Is a module load after an unload safe under load?", disabling::when_cupti_restarts),
    question("module_race", "Is draining safe while modules come and go?", function_names::what_crashes),
    question("disable_under_load", "Can sampling be disabled and enabled under load?", disabling::under_load),
    question("overflow", "Does an overflow end sampling permanently?", overflow::ask),
];
