//! Sampling and tracing, each alone and both in either order.

use std::collections::BTreeMap;

use cupti_sys::CuptiError;
use serde_json::{Map, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Record, Sampler, Tracer};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::{Lenient, Run, median};
use crate::task::{Attempt, Effort, Feature, Task, observe};

pub const LAUNCHES: u64 = 100;

impl Feature {
    pub fn name(self) -> &'static str {
        if self == Self::Sampling { "sampling" } else { "tracing" }
    }

    /// A feature's failure is an observation, and the other feature goes on.
    pub fn attempt<T>(self, outcome: Attempt<T>) -> Option<T> {
        let failure = outcome.as_ref().err().map(|failure| (failure, failure.downcast_ref::<CuptiError>()));
        if let Some((failure, cupti)) = failure {
            let (code, fix) = cupti.map(|error| (error.code, error.cause_and_fix())).unzip();
            observe!(self.name(): {"error": failure.to_string(), "code": code, "cure": fix});
        }
        outcome.ok()
    }
}

/// In a child. With no features it only subscribes.
pub fn enable(features: &[Feature], effort: Effort) -> Attempt {
    let client = Client::start()?;
    if features.is_empty() {
        return Ok(());
    }
    let gpu = Gpu::open()?;
    let (mut sampler, mut tracer) = (None, None);
    for &feature in features {
        observe!("stage": format!("enabling {}", feature.name()));
        match feature {
            Feature::Sampling => {
                sampler = feature.attempt(Sampler::enable(client, gpu));
                observe!("sampling_enabled": sampler.is_some(), "privileged": super::capabilities::is_privileged());
            }
            Feature::Tracing => tracer = feature.attempt(Tracer::enable(client).map_err(Into::into)),
        }
    }
    observe!("stage": "running a kernel");
    let known = Known::load(gpu)?;
    (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier())?;
    gpu.synchronize()?;
    if let Some(records) = tracer.and_then(|tracer| Feature::Tracing.attempt(tracer.take().map_err(Into::into))) {
        let durations: Vec<_> = records.iter().filter_map(Record::duration_ns).collect();
        observe!("tracing": {"records": records.len(), "count": durations.len(), "median_ns": median(durations)});
    }
    if let Some(batches) = sampler.and_then(|sampler| Feature::Sampling.attempt(sampler.finish(effort))) {
        let mut by_offset = BTreeMap::<u64, u64>::new();
        for record in batches.iter().flat_map(|batch| &batch.records) {
            *by_offset.entry(record.offset).or_default() += record.samples;
        }
        let hottest = by_offset.iter().max_by_key(|(_, samples)| **samples).map(|(offset, _)| offset);
        let count: u64 = by_offset.values().sum();
        observe!("sampling": {"count": count, "hottest_offset": hottest, "by_offset": by_offset});
    }
    Ok(())
}

/// The samples or timed launches that a feature gave, or why there were none.
pub fn yield_of(run: &Run, feature: Feature) -> Result<u64, String> {
    let observed = &run.observed[feature.name()];
    if let Some(error) = observed["error"].as_str() {
        return Err(format!("{} failed: {error}", feature.name()));
    }
    run.completed()?;
    match observed["count"].count() {
        0 => Err(format!("{} was enabled, but gave no data", feature.name())),
        count => Ok(count),
    }
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    use Feature::{Sampling, Tracing};
    let sampled = lab.run("sampling-alone", &Task::Enable(vec![Sampling]));
    let traced = lab.run("tracing-alone", &Task::Enable(vec![Tracing]));
    let (samples_alone, _) = (yield_of(&sampled, Sampling)?, yield_of(&traced, Tracing)?);
    let (mut sentences, mut facts) = (Vec::new(), Map::new());
    for order in [[Sampling, Tracing], [Tracing, Sampling]] {
        let first = order[0].name();
        let run = lab.run(&format!("{first}-first"), &Task::Enable(order.into()));
        let (sentence, fact) = match (yield_of(&run, Sampling), yield_of(&run, Tracing)) {
            (Ok(samples), Ok(timed)) => {
                let sample_ratio = samples as f64 / samples_alone as f64;
                let [with, alone] =
                    [&run, &traced].map(|run| run.observed["tracing"]["median_ns"].as_f64().unwrap_or(0.0));
                let same = run.observed["sampling"]["hottest_offset"] == sampled.observed["sampling"]["hottest_offset"];
                let sentence = format!(
                    "both work, with {sample_ratio:.2} times the samples, {timed} of {LAUNCHES} launches timed, {:.2} \
                     times the duration, and {} hottest instruction",
                    with / alone,
                    if same { "the same" } else { "ANOTHER" }
                );
                (
                    sentence,
                    json!({
                        "both_work": true, "sample_ratio": sample_ratio, "duration_ratio": with / alone,
                        "offsets_agree": same,
                    }),
                )
            }
            (Err(problem), _) | (_, Err(problem)) => (problem, json!({"both_work": false})),
        };
        sentences.push(format!("With {first} first, {sentence}."));
        facts.insert(format!("{first}_first"), fact);
    }
    found(sentences.join("\n"), facts.into())
}
