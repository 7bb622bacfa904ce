//! Whether the totals in the header of `GetData` count one call or all, and whether the counts add up.

use std::time::Duration;

use serde_json::{Value, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Sampler};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Effort, Task, observe};

const LAUNCHES: usize = 200;

/// In a child: the same work, drained in this many parts.
pub fn add_up(drains: usize, effort: Effort) -> Attempt {
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    let mut sampler = Sampler::enable(client, gpu)?;
    observe!("reasons": sampler.reasons);
    let (known, mut batches) = (Known::load(gpu)?, Vec::new());
    for part in 0..drains {
        if part > 0 {
            gpu.synchronize()?;
            std::thread::sleep(Duration::from_millis(effort.pick(20, 0)));
            batches.extend(sampler.drain()?);
        }
        (0..LAUNCHES / drains).try_for_each(|_| known.wait_at_barrier())?;
    }
    sampler.settle(effort)?;
    batches.extend(sampler.drain()?);
    for batch in batches.iter().filter(|batch| batch.header_total > 0 || !batch.records.is_empty()) {
        observe!("calls": [{
            "total": batch.header_total, "dropped": batch.dropped, "non_user": batch.non_user,
            "in_records": batch.samples(),
        }]);
    }
    batches.push(sampler.disable()?);
    let records = || batches.iter().flat_map(|batch| &batch.records);
    observe!(
        "samples": records().map(|record| record.samples).sum::<u64>(),
        "records": records().count(),
        "twins_above_base": records().filter(|record| record.twin_exceeds_base).count(),
        "with_sample_count": records().filter(|record| record.stated_samples.is_some()).count(),
        "unlike_sample_count": records().filter(|it| it.stated_samples.is_some_and(|n| n != it.samples)).count(),
    );
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let whole = lab.run("totals-in-1", &Task::AddUpTotals { drains: 1 }).completed()?["samples"].count();
    let run = lab.run("totals-in-100", &Task::AddUpTotals { drains: 100 });
    let (observed, calls) = (run.completed()?, run.observed["calls"].list());
    if whole == 0 || calls.iter().filter(|call| call["in_records"].count() > 0).count() < 3 {
        return Err("fewer than three calls gave samples".into());
    }
    let of_user =
        |call: &Value| call["total"].count().saturating_sub(call["dropped"].count() + call["non_user"].count());
    let in_records: u64 = calls.iter().map(|call| call["in_records"].count()).sum();
    let (added, largest) = (calls.iter().map(of_user).sum::<u64>(), calls.iter().map(of_user).max().unwrap_or(0));
    let (totals, in_headers) = if added.abs_diff(in_records) <= largest.abs_diff(in_records) {
        ("per call", added)
    } else {
        ("cumulative", largest)
    };
    let samples = observed["samples"].count();
    let text = format!(
        "Totals are {totals}: {in_headers} in headers against {in_records} in records. One drain gave {whole} \
         samples and a hundred gave {samples}. Of {} records, {} have a `_not_issued` count above the base \
         count, and {} of the {} with a sample_count differ from it.",
        observed["records"],
        observed["twins_above_base"],
        observed["unlike_sample_count"],
        observed["with_sample_count"]
    );
    let adds_up = observed["twins_above_base"] == 0 && observed["unlike_sample_count"] == 0;
    found(
        text,
        json!({"totals": totals, "records_add_up": adds_up, "many_drains_over_one": samples as f64 / whole as f64}),
    )
}
