//! Whether the forced flush, which the library makes at exit, ends the callbacks while sampling is enabled.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Map, json};
use workloads::{Gpu, Known};

use super::coexistence::LAUNCHES;
use crate::client::{Client, Event, Sampler, Tracer};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Task, observe};

static CALLBACKS: AtomicU64 = AtomicU64::new(0);

/// In a child.
pub fn flush(disable_first: bool) -> Attempt {
    let client = Client::start()?;
    client.listen(|event| _ = CALLBACKS.fetch_add(matches!(event, Event::KernelLaunch { .. }).into(), Relaxed))?;
    let gpu = Gpu::open()?;
    let mut sampler = Sampler::enable(client, gpu)?;
    let (tracer, known) = (Tracer::enable(client)?, Known::load(gpu)?);
    let work = || (0..LAUNCHES).try_for_each(|_| known.wait_at_barrier()).and_then(|()| gpu.synchronize());
    work()?;
    observe!("before": {"callbacks": CALLBACKS.swap(0, Relaxed), "records": tracer.take()?.len()});
    if disable_first {
        sampler.disable()?;
    }
    observe!("stage": "forcing a flush");
    observe!("forced_records": tracer.take_by_force()?.len());
    work()?;
    observe!("after": {"callbacks": CALLBACKS.swap(0, Relaxed), "records": tracer.take().map_or(0, |all| all.len())});
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let (mut lines, mut facts) = (Vec::new(), Map::new());
    for (name, when, disable_first) in
        [("while_sampling", "While sampling is enabled", false), ("after_disable", "After Disable", true)]
    {
        let run = lab.run(&format!("forced-flush-{name}"), &Task::ForceFlush { disable_first });
        let (before, after) = (&run.observed["before"], &run.observed["after"]);
        if before["callbacks"] != LAUNCHES {
            return Err(run.problem_or("callbacks were missing even before the flush"));
        }
        let ends_callbacks = after["callbacks"] != LAUNCHES;
        let outcome = match run.completed() {
            Err(problem) if after.is_null() => problem,
            _ => format!(
                "{LAUNCHES} launches gave {} callbacks and {} records after it, and {} records before it",
                after["callbacks"], after["records"], before["records"]
            ),
        };
        lines.push(format!("{when}, {}: {outcome}.", if ends_callbacks { "YES" } else { "no" }));
        let (records_before, records_after) = (before["records"].count(), after["records"].count());
        let fact =
            json!({"ends_callbacks": ends_callbacks, "records_before": records_before, "records_after": records_after});
        facts.insert(name.into(), fact);
    }
    found(lines.join("\n"), facts.into())
}
