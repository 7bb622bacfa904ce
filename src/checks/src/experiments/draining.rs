//! What the library takes for granted when it drains: that a few records are handed over, to a thread without a
//! context, and that another thread may flush meanwhile.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use workloads::{Gpu, Known};

use crate::client::{Batch, Client, Sampler, Tracer};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Effort, Task, observe};

const LAUNCHES: usize = 50;

fn samples_of(batches: &[Batch]) -> u64 {
    batches.iter().map(Batch::samples).sum()
}

/// In a child.
pub fn probe(effort: Effort) -> Attempt {
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    let mut sampler = Sampler::enable(client, gpu)?;
    let known = Known::load(gpu)?;
    let work = |sampler: &Sampler| -> Attempt {
        (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier())?;
        sampler.settle(effort)
    };

    // The kernel has far fewer instructions than the buffer has room for.
    work(&sampler)?;
    let roomy = sampler.fetch(usize::MAX)?;
    let narrow = sampler.fetch(1)?;
    observe!("roomy": roomy.records.len(), "announced": roomy.remaining, "narrow": narrow.records.len());
    sampler.drain()?;

    observe!("stage": "draining on a thread without a context");
    work(&sampler)?;
    match std::thread::scope(|scope| scope.spawn(|| sampler.drain()).join()).map_err(|_| "the thread panicked")? {
        Ok(batches) => observe!("without_context": {"samples": samples_of(&batches)}),
        Err(error) => observe!("without_context": {"error": error.to_string()}),
    }

    if !client.cupti.release.samples_while_tracing(&client.cupti.path) {
        return Ok(());
    }
    observe!("stage": "draining while another thread flushes");
    let (tracer, is_over) = (Tracer::enable(client)?, AtomicBool::new(false));
    std::thread::scope(|scope| -> Attempt {
        let flusher = scope.spawn(|| -> Attempt<usize> {
            let mut records = 0;
            while !is_over.load(Relaxed) {
                records += tracer.take()?.len();
                std::thread::yield_now();
            }
            Ok(records)
        });
        let mut launches = 0;
        let outcome = effort.rounds(2000, 3.0).try_for_each(|_| -> Attempt {
            known.wait_at_barrier()?;
            launches += 1;
            Ok(sampler.drain().map(drop)?)
        });
        is_over.store(true, Relaxed);
        let records = flusher.join().map_err(|_| "the thread panicked")??;
        outcome?;
        gpu.synchronize()?;
        observe!("beside_flush": {"launches": launches, "records": records + tracer.take()?.len()});
        Ok(())
    })
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let run = lab.run("draining", &Task::Drain);
    let (observed, problem) = (&run.observed, run.completed().err());
    let count = |name: &str| observed[name].count();
    let (withholds, few) = match (count("roomy"), count("announced"), count("narrow")) {
        (1.., ..) => (false, "GetData returns fewer records than were asked for"),
        (0, 1.., _) => (true, "GetData withholds records until the requested number is available, and counts them"),
        (0, 0, 1..) => (true, "GetData withholds records and does NOT count them, so samples will be late"),
        (0, 0, 0) => return Err(problem.unwrap_or("there were no samples".into())),
    };
    let (unbound, flushed) = (&observed["without_context"], &observed["beside_flush"]);
    let needs_context = unbound["samples"].count() == 0;
    let context = match unbound["error"].as_str().or(problem.as_deref()) {
        _ if !needs_context => "It needs no current context".into(),
        cause => format!("It FAILS on a thread without a context: {}", cause.unwrap_or("there were no samples")),
    };
    let (safe_beside_flush, flush) = match problem.filter(|_| !unbound.is_null()) {
        Some(problem) => (Some(false), format!("Beside another thread's flush it FAILS: {problem}")),
        None if flushed.is_null() => (None, "It was not tried beside a flush".into()),
        None => (
            Some(flushed["records"] == flushed["launches"]),
            format!(
                "Beside another thread's flush, {} of {} launches were traced",
                flushed["records"], flushed["launches"]
            ),
        ),
    };
    found(
        format!("{few}. {context}. {flush}."),
        json!({"withholds": withholds, "needs_context": needs_context, "safe_beside_flush": safe_beside_flush}),
    )
}
