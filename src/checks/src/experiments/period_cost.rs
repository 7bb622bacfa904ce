//! What the sampler alone costs at each period, and with a hardware buffer of our choosing.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;
use workloads::Gpu;

use super::overhead::{self, slowdown};
use crate::client::{Batch, Client, Sampler};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Effort, SamplerOptions, Task, observe};

const DRAIN_INTERVAL: Duration = Duration::from_millis(500);
const SMALL_BUFFER_BYTES: usize = 64 << 20;

/// In a child: the overhead workloads, with the sampler drained by a second thread, or with no CUPTI at all.
pub fn pace(options: Option<SamplerOptions>, effort: Effort) -> Attempt {
    let client = options.map(|_| Client::start()).transpose()?;
    let gpu = Gpu::open()?;
    let free_bytes = gpu.free_bytes()?;
    let began = Instant::now();
    if let Some((client, options)) = client.zip(options) {
        let mut sampler = Sampler::enable_with(client, gpu, options)?;
        observe!("period": sampler.period(), "device_bytes": free_bytes.saturating_sub(gpu.free_bytes()?));
        let (stop, stopped) = channel::<()>();
        let drainer = std::thread::spawn(move || {
            let (mut samples, mut dropped, mut slowest) = (0, 0, Duration::ZERO);
            let mut is_last = false;
            while !is_last {
                is_last = stopped.recv_timeout(DRAIN_INTERVAL) != Err(RecvTimeoutError::Timeout);
                let drain_began = Instant::now();
                match sampler.drain() {
                    Ok(batches) => {
                        samples += batches.iter().map(Batch::samples).sum::<u64>();
                        dropped += batches.iter().map(|batch| batch.dropped).sum::<u64>();
                    }
                    Err(error) => observe!("drain_errors": [error.code]),
                }
                slowest = slowest.max(drain_began.elapsed());
            }
            let rate = (samples as f64 / began.elapsed().as_secs_f64()).round();
            observe!("samples_per_second": rate, "dropped": dropped, "slowest_drain_ms": slowest.as_secs_f64() * 1e3);
        });
        let paced = overhead::pace(gpu, effort);
        drop(stop);
        drainer.join().map_err(|_| "the draining thread failed")?;
        paced?;
    } else {
        overhead::pace(gpu, effort)?;
    }
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    observe!("cpu_seconds": cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let plain = lab.run("period-none", &Task::PaceUnderSampler(None)).completed()?.clone();
    let options =
        |period, hardware_buffer_bytes| SamplerOptions { period, hardware_buffer_bytes, ..Default::default() };
    let periods = (12..=22).step_by(2).map(|period| (period.to_string(), options(Some(period), None)));
    let others = [
        ("default".into(), options(None, None)),
        ("16-with-64M-buffer".into(), options(Some(16), Some(SMALL_BUFFER_BYTES))),
    ];
    let (mut text, mut facts, mut problems) =
        (String::from("One run each, compared with a run without CUPTI."), Vec::new(), Vec::new());
    for (name, options) in periods.chain(others) {
        let run = lab.run(&format!("period-{name}"), &Task::PaceUnderSampler(Some(options)));
        let observed = match run.completed() {
            Ok(observed) => observed,
            Err(problem) => {
                text += &format!("\n{name}: {problem}");
                problems.push(problem);
                continue;
            }
        };
        let [graph, eager, _] =
            overhead::WORKLOADS.map(|workload| slowdown(observed, &plain, workload).unwrap_or(f64::NAN));
        let failed_drains = observed["drain_errors"].list().len();
        text += &format!(
            "\n{name}: 2^{} cycles, {} samples/s, graph step {graph:+.1}%, eager step {eager:+.1}%, {} MB, \
             {failed_drains} failed drains",
            observed["period"],
            observed["samples_per_second"].as_f64().unwrap_or(0.0),
            observed["device_bytes"].count() >> 20
        );
        facts.push((
            name,
            json!({"graph_step_percent": graph, "eager_step_percent": eager, "failed_drains": failed_drains}),
        ));
    }
    if facts.is_empty() { Err(problems.swap_remove(0)) } else { found(text, facts.into_iter().collect()) }
}
