//! Whether sampling comes back after it was disabled under load, or after its process was killed.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;
use workloads::{Gpu, Known};

use super::coexistence::{Feature, LAUNCHES, yield_of};
use super::{Conclusion, found};
use crate::client::{Batch, Client, Sampler, SamplerOptions};
use crate::runner::Lenient;
use crate::selftest::Lab;
use crate::task::{Attempt, Effort, Task, observe};

/// In a child: a second thread disables and enables sampling while this one keeps the GPU busy.
pub fn cycle(effort: Effort) -> Attempt {
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    let enable = || Sampler::enable(client, gpu, SamplerOptions::default());
    let mut sampler = enable()?;
    let (known, is_done) = (Known::load(gpu)?, AtomicBool::new(false));
    observe!("cycles": 0, "stage": "disabling and enabling");
    let cycle_all = move || -> Attempt<Sampler> {
        gpu.bind()?;
        for round in effort.rounds(1_000, 10.0) {
            sampler.disable()?;
            sampler = enable()?;
            observe!("cycles": round + 1);
        }
        Ok(sampler)
    };
    let sampler = std::thread::scope(|scope| {
        let cycler = scope.spawn(|| {
            let outcome = cycle_all();
            is_done.store(true, Ordering::Relaxed);
            outcome
        });
        while !is_done.load(Ordering::Relaxed) {
            (0..4).try_for_each(|_| known.wait_at_barrier()).and_then(|()| gpu.synchronize())?;
        }
        cycler.join().map_err(|_| "the cycling thread failed")?
    })?;
    (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier())?;
    observe!("samples_afterwards": sampler.finish(effort)?.iter().map(Batch::samples).sum::<u64>());
    Ok(())
}

pub fn under_load(lab: &mut Lab) -> Conclusion {
    let run = lab.run("disable-under-load", &Task::CycleSampler);
    let (cycles, samples) = (&run.observed["cycles"], run.observed["samples_afterwards"].count());
    let text = match run.completed() {
        Err(problem) if cycles.is_null() => return Err(problem),
        Err(problem) => format!("After {cycles} cycles, {problem}."),
        Ok(_) => format!("After {cycles} cycles, sampling gave {samples} samples."),
    };
    found(text, json!({"survived": run.completed().is_ok(), "samples_afterwards": samples > 0}))
}

/// In a child.
pub fn die() -> Attempt {
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    let _sampler = Sampler::enable(client, gpu, SamplerOptions::default())?;
    let known = Known::load(gpu)?;
    (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier())?;
    observe!("was_sampling": true);
    Ok(rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)?)
}

pub fn after_kill(lab: &mut Lab) -> Conclusion {
    let killed = lab.run("killed-while-sampling", &Task::DieWhileSampling);
    if killed.observed["was_sampling"].is_null() {
        killed.completed()?;
    }
    let outcome = yield_of(&lab.run("sampling-after-kill", &Task::Enable(vec![Feature::Sampling])), Feature::Sampling);
    let facts = json!({"works": outcome.is_ok()});
    found(
        outcome.map_or_else(|problem| format!("No: {problem}."), |samples| format!("Yes, with {samples} samples.")),
        facts,
    )
}
