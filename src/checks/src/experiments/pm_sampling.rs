//! Whether PM sampling, which reads hardware counters a thousand times a second, runs beside PC sampling.

use serde_json::{Map, json};
use workloads::{Gpu, Known};

use super::coexistence::LAUNCHES;
use super::neighbour::samples_of_some_kernels;
use crate::client::{Client, PmConfiguration, Sampler};
use crate::lab::{Answer, Conclusion, Lab, found};
use crate::observed::{Lenient, count_or_error, spell_count};
use crate::task::{Attempt, Effort, NeighbourCommand, PcSampling, Task, observe};

/// In a child.
pub fn sample(pc_sampling: &PcSampling, effort: Effort) -> Attempt {
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    observe!("stage": "configuring PM sampling");
    let configuration = PmConfiguration::make(client)?;
    let is_here = matches!(pc_sampling, PcSampling::SameProcess);
    let mut sampler = is_here.then(|| Sampler::enable(client, gpu)).transpose()?;
    let (known, mut neighbour) = (Known::load(gpu)?, None);
    // The session of PC sampling may begin only with its first kernel.
    let earlier_samples = match (pc_sampling, &mut sampler) {
        (PcSampling::EarlierProcess(command), _) => Some(neighbour.insert(command.spawn()?).samples()?),
        (_, Some(sampler)) => Some(samples_of_some_kernels(&known, sampler, effort)?),
        _ => None,
    };
    if earlier_samples == Some(0) {
        return Err("PC sampling gave no samples even before PM sampling".into());
    }

    observe!("stage": "PM sampling", "was_tried": true);
    let pm_sampler = configuration.start();
    if let PcSampling::LaterProcess(command) = pc_sampling {
        neighbour = Some(command.spawn()?);
    }
    (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier())?;
    gpu.synchronize()?;
    let pc_samples = sampler.as_mut().map(|sampler| sampler.count(effort));
    observe!("pc_samples": pc_samples.or(neighbour.as_mut().map(|neighbour| neighbour.samples())).map(count_or_error));
    let cycles = pm_sampler.and_then(|sampler| sampler.finish());
    let busy = cycles.map(|cycles| cycles.iter().filter(|&&cycles| cycles > 0.0).count() as u64);
    observe!("pm_samples": count_or_error(busy), "stage": "ending");
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    if lab.cupti_release().pm_host_params_size().is_none() {
        return Ok(Answer::NotApplicable("it needs CUPTI 12.8 or later".into()));
    }
    let alone = lab.run("pm-alone", &Task::SampleCounters(PcSampling::Nowhere));
    let samples = &alone.completed()?["pm_samples"];
    if samples.count() == 0 {
        return Err(format!("even alone, PM sampling gives {}", spell_count(samples, "samples")));
    }
    let mut text = format!("Alone, PM sampling gives {samples} samples in which the SMs are active.");
    let (neighbour, mut facts) = (NeighbourCommand::new(lab), Map::new());
    for (name, place, pc_sampling) in [
        ("same_process", "the same process", PcSampling::SameProcess),
        ("earlier_process", "a process that started before it", PcSampling::EarlierProcess(neighbour.clone())),
        ("later_process", "a process that started after it", PcSampling::LaterProcess(neighbour)),
    ] {
        let run = lab.run(&format!("pm-{name}"), &Task::SampleCounters(pc_sampling));
        let (pm, pc) = (&run.observed["pm_samples"], &run.observed["pc_samples"]);
        let (both_work, outcome) = match run.completed() {
            Err(problem) if run.observed["was_tried"].is_null() => (None, format!("inconclusive: {problem}")),
            Err(problem) => (Some(false), format!("no: {problem}")),
            Ok(_) => {
                let both_work = pm.count() > 0 && pc.count() > 0;
                let (pm, pc) = (spell_count(pm, "PM samples"), spell_count(pc, "PC samples"));
                (Some(both_work), format!("{}: {pm} and {pc}", if both_work { "yes" } else { "no" }))
            }
        };
        text += &format!("\nWith PC sampling in {place}, {outcome}.");
        facts
            .insert(name.into(), json!({"both_work": both_work, "pm_samples": pm.as_u64(), "pc_samples": pc.as_u64()}));
    }
    found(text, facts.into())
}
