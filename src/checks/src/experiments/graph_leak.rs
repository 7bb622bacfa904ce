//! Whether tracing graphs uses up CUPTI's timing memory. A small pool brings that forward from minutes to seconds.

use std::time::Instant;

use cupti_sys::bindings::*;
use serde_json::{Map, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Record, Tracer};
use crate::lab::{Conclusion, Lab, judged};
use crate::observed::Lenient;
use crate::task::{Attempt, Effort, Task, Traced, observe};

const KERNELS: usize = 2_000;
/// In place of 250.
const POOL_BUFFERS: usize = 8;
/// NVIDIA gives a buffer of 3,200,000 bytes as enough for 100,000 operations.
const BYTES_PER_RECORD: usize = 32;
const ROUNDS: usize = 100;

/// In a child: replays two and a half times as many nodes as the pool has room for, in rounds that each fit easily.
pub fn replay(traced: Traced, effort: Effort) -> Attempt {
    let client = Client::start()?;
    let (buffer_records, kernels) = effort.pick((100_000, KERNELS), (1_000, KERNELS / 100));
    client.set_tracing_size(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, POOL_BUFFERS)?;
    client.set_tracing_size(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, buffer_records * BYTES_PER_RECORD)?;
    let tracer =
        Tracer::of_kinds(client, if traced == Traced::KernelsAlone { &Tracer::KINDS[..1] } else { &Tracer::KINDS })?;
    if traced == Traced::WholeGraphs {
        tracer.switch(&[CUPTI_ACTIVITY_KIND_GRAPH_TRACE], true)?;
    }
    let gpu = Gpu::open()?;
    let graph = Known::load(gpu)?.capture_chain(kernels)?.instantiate()?;
    let replays = POOL_BUFFERS * buffer_records * 5 / 2 / ROUNDS / kernels;
    // The share of the records that are due which came with a time.
    let round = |is_whole: bool| -> Attempt<f64> {
        (0..replays).try_for_each(|_| gpu.replay(&graph))?;
        gpu.synchronize()?;
        let timed = |record: &&Record| record.is_whole_graph == is_whole && record.duration_ns().is_some();
        let due = if is_whole { replays } else { replays * kernels };
        Ok(tracer.take()?.iter().filter(timed).count() as f64 / due as f64)
    };
    observe!("stage": "replaying", "nodes_per_round": replays * kernels);
    for _ in 0..ROUNDS {
        let (began, timed_share) = (Instant::now(), round(traced == Traced::WholeGraphs)?);
        observe!("rounds": [(timed_share, gpu.free_bytes()?, began.elapsed().as_micros())]);
    }
    observe!("stage": "changing to whole graphs");
    tracer.switch(&[CUPTI_ACTIVITY_KIND_GRAPH_TRACE], true)?;
    observe!("wholes_afterwards": round(true)?);
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    /// A leak ends all times, and a few records without one are another fault.
    const LEAST_TIMED_SHARE: f64 = 0.5;
    /// The records of fewer may only be late.
    const LEAST_UNTIMED_ROUNDS: usize = 3;
    let (mut lines, mut facts) = (Vec::new(), Map::new());
    for (name, what, traced) in [
        ("with_copies", "kernels, copies and memsets, which pping traces", Traced::WithCopies),
        ("kernels_alone", "kernels alone", Traced::KernelsAlone),
        ("whole_graphs", "whole graphs", Traced::WholeGraphs),
    ] {
        let run = lab.run(&format!("graph-leak-{name}"), &Task::LeakUnderGraphs(traced));
        let (rounds, nodes_per_round) = (run.observed["rounds"].list(), run.observed["nodes_per_round"].count());
        let is_timed = |share: &serde_json::Value| share.as_f64() >= Some(LEAST_TIMED_SHARE);
        let timed_rounds = rounds.iter().rposition(|round| is_timed(&round[0])).map_or(0, |last| last + 1);
        let have_ended = rounds.len() - timed_rounds >= LEAST_UNTIMED_ROUNDS;
        let timed_nodes = timed_rounds as u64 * nodes_per_round;
        let ends = rounds.first().zip(rounds.last());
        let growth_bytes = ends.map(|(first, last)| first[1].count().saturating_sub(last[1].count()));
        let growth = format!("GPU memory grew by {} MB", growth_bytes.unwrap_or(0) >> 20);
        let wholes = &run.observed["wholes_afterwards"];
        let (leaks, outcome) = match (timed_rounds, run.completed()) {
            (1.., _) if !have_ended && rounds.len() == ROUNDS => {
                (Some(false), format!("no. {timed_nodes} nodes kept their times, and {growth}"))
            }
            (1.., _) if have_ended => {
                let whole = if is_timed(wholes) { "have times" } else { "have no times either" };
                (
                    Some(true),
                    format!("YES. Times ended after {timed_nodes} nodes, and {growth}. Whole graphs then {whole}"),
                )
            }
            (_, Err(problem)) => (None, format!("inconclusive. After {timed_nodes} nodes, {problem}")),
            (_, Ok(_)) => (None, "inconclusive. There were no times from the start".into()),
        };
        lines.push(format!("With {what}: {outcome}."));
        // The mean of the last ten rounds over that of ten early ones shows a cost that grows with the trace.
        let time_of = |range: std::ops::Range<usize>| {
            rounds.get(range).map(|all| all.iter().map(|it| it[2].count() as f64).sum::<f64>())
        };
        let slowdown = time_of(ROUNDS - 10..ROUNDS).zip(time_of(10..20)).map(|(late, early)| late / early);
        let fact = json!({
            "leaks": leaks, "timed_nodes": timed_nodes, "growth_bytes": growth_bytes, "late_over_early_time": slowdown,
            "wholes_timed_afterwards": (!wholes.is_null()).then(|| is_timed(wholes)),
        });
        facts.insert(name.into(), fact);
    }
    let is_open = facts["with_copies"]["leaks"].is_null();
    judged(!is_open, lines.join("\n"), facts.into())
}
