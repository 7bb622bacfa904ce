//! Two processes that both want to sample one GPU.

use std::time::Instant;

use serde_json::{Value, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Record, Sampler, Tracer};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::{Lenient, count_or_error, median, spell_count};
use crate::task::{Attempt, Effort, NeighbourCommand, Task, observe};

/// Few, because CUPTI may try to get the sampler again at each.
const LAUNCHES: usize = 20;

/// In a child, which is the second to sample.
pub fn come_second(first: &NeighbourCommand, effort: Effort) -> Attempt {
    let mut first = first.spawn()?;
    if first.samples()? == 0 {
        return Err("the first process got no samples".into());
    }
    let (client, gpu) = (Client::start()?, Gpu::open()?);
    observe!("stage": "sampling beside another process", "first_holds": true);
    let mut sampler = Sampler::enable(client, gpu).map_err(|error| error.to_string());
    observe!("refusal": sampler.as_ref().err());
    let may_trace = client.cupti.release.samples_while_tracing(&client.cupti.path);
    let tracer = may_trace.then(|| Tracer::enable(client)).transpose()?;
    let known = Known::load(gpu)?;
    let mut work = || -> Attempt<Value> {
        let time_launch = |_| {
            let began = Instant::now();
            known.wait_at_barrier().map(|()| began.elapsed().as_nanos() as f64)
        };
        let launch_ns = median((0..LAUNCHES).map(time_launch).collect::<Result<_, _>>()?);
        gpu.synchronize()?;
        let timed =
            tracer.map(|tracer| tracer.take().unwrap_or_default().iter().filter_map(Record::duration_ns).count());
        let samples = sampler.as_mut().map_err(|error| error.clone().into()).and_then(|sampler| sampler.count(effort));
        Ok(json!({"launch_ns": launch_ns, "timed": timed, "samples": count_or_error(samples)}))
    };
    observe!("beside": work()?);
    observe!("first_afterwards": count_or_error(first.samples()));
    drop(first);
    observe!("stage": "sampling after the other process has ended");
    observe!("alone": work()?);
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let run = lab.run("two-samplers", &Task::SampleSecond(NeighbourCommand::new(lab)));
    let (observed, problem) = (&run.observed, run.completed().err());
    let (beside, alone, first) = (&observed["beside"], &observed["alone"], &observed["first_afterwards"]);
    if beside.is_null() {
        let problem = problem.unwrap_or_default();
        return match observed["first_holds"] == true && run.crashed_or_hung() {
            true => found(format!("NO: {problem}."), json!({"second": "crashes"})),
            false => Err(problem),
        };
    }
    let reported_code = run.cupti_reports().first().map(|report| report.code);
    let (second, mut text) = match (observed["refusal"].as_str(), beside["samples"].count()) {
        (Some(refusal), _) => ("refused", format!("No: the second process is refused at once ({refusal}).")),
        (None, 1..) => {
            ("samples", format!("Yes: the second process gets {}.", spell_count(&beside["samples"], "samples")))
        }
        (None, 0) => {
            let report = reported_code.map_or("nothing".into(), |code| format!("error {code}"));
            let samples = spell_count(&beside["samples"], "samples");
            (
                "silent",
                format!("No: the second process's setup succeeds, and it gets {samples}. CUPTI reports {report}."),
            )
        }
    };
    if let Some(timed) = beside["timed"].as_u64() {
        text += &format!(" It times {timed} of {LAUNCHES} launches.");
    }
    if !first.is_null() {
        text += &format!("\nThe first then gets {}.", spell_count(first, "samples"));
    }
    let micros = |phase: &Value| phase["launch_ns"].as_f64().unwrap_or(0.0) / 1e3;
    if !alone.is_null() {
        let samples = spell_count(&alone["samples"], "samples");
        text += &format!("\nOnce the first has ended, the second gets {samples}.");
        text += &format!(" Its launches then take {:.0} µs, and took {:.0} µs before.", micros(alone), micros(beside));
    }
    text.extend(problem.map(|problem| format!("\nThen {problem}.")));
    let has_samples = |count: &Value| (!count.is_null()).then(|| count.count() > 0);
    found(
        text,
        json!({
            "second": second, "reported_code": reported_code,
            "second_traces": beside["timed"].as_u64().map(|timed| timed == LAUNCHES as u64),
            "first_goes_on": has_samples(first), "second_samples_alone": has_samples(&alone["samples"]),
            "launch_beside_ns": beside["launch_ns"], "launch_alone_ns": alone["launch_ns"],
        }),
    )
}
