//! What the profiler sees of a kernel that starts early, and then waits for the kernel before it.

use std::ffi::CStr;

use serde_json::{Map, Value, json};
use workloads::{DependentPair, Gpu};

use crate::client::{Client, Record, Sampler, Tracer};
use crate::lab::{Answer, Conclusion, Lab, judged};
use crate::observed::median;
use crate::task::{Attempt, Effort, Feature, Task, observe};

const PAIRS: usize = 40;
const SECONDARY: &CStr = c"secondary";
/// A pair that overlaps takes two thirds of the time of one that does not.
const MOST_OVERLAPPED_SHARE: f64 = 0.85;
/// The second kernel has half the work of the first, so its wait doubles its duration.
const LEAST_WAITING_FACTOR: f64 = 1.5;
/// The name, whether the pair is in a graph, and whether it may overlap.
const CASES: [(&str, bool, bool); 4] = [
    ("direct_serial", false, false),
    ("direct_dependent", false, true),
    ("graph_serial", true, false),
    ("graph_dependent", true, true),
];

/// In a child: pairs that may overlap and pairs that may not, launched directly and from graphs.
pub fn launch(feature: Option<Feature>, effort: Effort) -> Attempt {
    let client = feature.map(|_| Client::start()).transpose()?;
    let gpu = Gpu::open()?;
    let client_for = |wanted| client.filter(|_| feature == Some(wanted));
    let enable_sampler = |client| Sampler::enable(client, gpu);
    let mut sampler = client_for(Feature::Sampling).map(enable_sampler).transpose()?;
    let tracer = client_for(Feature::Tracing).map(Tracer::enable).transpose()?;
    let pair = DependentPair::load(gpu)?;
    for (name, in_graph, may_overlap) in CASES {
        observe!("stage": format!("launching the pairs `{name}`"));
        let graph = in_graph.then(|| gpu.capture(|| pair.launch(may_overlap))?.instantiate()).transpose()?;
        let launch = || graph.as_ref().map_or_else(|| pair.launch(may_overlap), |graph| gpu.replay(graph));
        let mut observed = json!({"pair_ns": median(gpu.time_each(PAIRS, launch)?)});
        if let Some(tracer) = tracer {
            let records = tracer.take()?;
            let durations = records.iter().filter(|record| record.is_of(SECONDARY)).filter_map(Record::duration_ns);
            observed["secondary_ns"] = json!(median(durations.collect()));
        }
        if let Some(sampler) = &mut sampler {
            sampler.settle(effort)?;
            let batches = sampler.drain()?;
            let records = batches.iter().flat_map(|batch| &batch.records).filter(|record| record.is_of(SECONDARY));
            observed["secondary_samples"] = json!(records.map(|record| record.samples).sum::<u64>());
        }
        observe!(name: observed);
    }
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    if lab.machine.first_device().compute_capability() < (9, 0) {
        return Ok(Answer::NotApplicable("dependent launches need Hopper or later".into()));
    }
    let [plain, traced, sampled] = [None, Some(Feature::Tracing), Some(Feature::Sampling)].map(|feature| {
        lab.run(&format!("dependent-{}", feature.map_or("unprofiled", Feature::name)), &Task::LaunchDependent(feature))
    });
    let (mut lines, mut facts) = (Vec::new(), Map::new());
    for (way, title) in [("direct", "Launched directly"), ("graph", "In a graph")] {
        // With the dependent launch, over the same without it.
        let ratio = |observed: &Value, key: &str| {
            let [serial, dependent] =
                ["serial", "dependent"].map(|kind| observed[format!("{way}_{kind}")][key].as_f64());
            Some(dependent? / serial.filter(|&serial| serial > 0.0)?)
        };
        let pair = [&plain, &traced, &sampled].map(|run| ratio(&run.observed, "pair_ns"));
        let (duration, samples) =
            (ratio(&traced.observed, "secondary_ns"), ratio(&sampled.observed, "secondary_samples"));
        let spell = |ratio: Option<f64>| ratio.map_or("unknown".into(), |ratio| format!("{ratio:.2}"));
        let [overlaps, overlaps_traced, overlaps_sampled] =
            pair.map(|ratio| ratio.map(|it| it < MOST_OVERLAPPED_SHARE));
        let includes_wait = duration.map(|ratio| ratio > LEAST_WAITING_FACTOR);
        let verdict = match (overlaps, overlaps_traced, includes_wait) {
            (Some(false), ..) => "the kernels do not overlap even with no profiler",
            (Some(true), Some(false), _) => "tracing ENDS the overlap, and so slows the program down",
            (Some(true), _, Some(true)) => "yes",
            (Some(true), _, Some(false)) => "no",
            _ => "inconclusive",
        };
        let [unprofiled, with_tracing, with_sampling] = pair.map(spell);
        lines.push(format!(
            "{title}: {verdict}. The pair takes {unprofiled} times as long as a serial pair; with tracing, \
             {with_tracing} times; with sampling, {with_sampling} times. The second kernel has {} times the \
             duration and {} times the samples.",
            spell(duration),
            spell(samples)
        ));
        let fact = json!({
            "overlaps": overlaps, "overlaps_traced": overlaps_traced, "overlaps_sampled": overlaps_sampled,
            "duration_includes_wait": includes_wait, "duration_ratio": duration, "sample_ratio": samples,
        });
        facts.insert(way.into(), fact);
    }
    lines.extend([&plain, &traced, &sampled].iter().filter_map(|run| run.completed().err()));
    let is_open = facts["direct"]["overlaps"].is_null() || facts["direct"]["duration_includes_wait"].is_null();
    judged(!is_open, lines.join("\n"), facts.into())
}
