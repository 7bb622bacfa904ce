//! NVML's readings, and whether its GPM counters get along with the sampler.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use capture::Metric;
use device_metrics::{Gauge, Nvml, next_energy_readings};
use serde_json::{Value, json};
use workloads::{Gpu, RooflineKernels};

use crate::client::{Batch, Client, Sampler};
use crate::lab::{Answer, Conclusion, Keep, Lab, found};
use crate::observed::{Lenient, Run, median};
use crate::task::{Attempt, Effort, Load, Task, observe};

pub const INSTALL: &str = "libnvidia-ml.so.1 comes with the driver: give a container the `utility` driver capability \
                           (NVIDIA_DRIVER_CAPABILITIES=compute,utility), or set PPING_NVML to the library";
/// The two samples of a GPM reading must be more than 100 ms apart.
const GPM_GAP: Duration = Duration::from_millis(115);
const ROUND: Duration = Duration::from_millis(200);
const ENERGY_CHANGES: usize = 12;
const TIMED_LAUNCHES: usize = 5;
/// A copy keeps every SM and most of the DRAM's bandwidth busy.
const RISING: [&str; 2] = ["sm_active", "dram_bandwidth"];
const LEAST_RISE: f64 = 0.25;
/// Two runs of the same kernel differ by less.
const UNDISTURBED: RangeInclusive<f64> = 0.9..=1.1;

/// The gauge of the first visible GPU. The driver must have been started.
fn open_gauge() -> Attempt<Gauge<'static>> {
    let device = cupti_sys::Driver::already_loaded().and_then(|driver| driver.device(0));
    let uuid = device.and_then(|device| device.uuid).ok_or("the driver does not give the GPU's UUID")?;
    observe!("uuid": uuid, "stage": "starting NVML");
    let path = std::env::var_os("PPING_NVML").filter(|path| !path.is_empty()).unwrap_or("libnvidia-ml.so.1".into());
    let nvml = device_metrics::load(&PathBuf::from(path)).map_err(|error| format!("NVML does not start ({error})"))?;
    observe!("stage": "reading NVML");
    let nvml: &Nvml = Box::leak(Box::new(nvml));
    Ok(Gauge::find(nvml, &uuid).ok_or(format!("NVML does not list {uuid}"))?)
}

/// By the report's names and in its units.
fn read(gauge: &mut Gauge) -> Value {
    let values = gauge.read();
    let named = Metric::ALL.iter().map(|&(metric, name, per_unit)| {
        (name, values.iter().find(|(read, _)| *read == metric).map(|(_, value)| *value as f64 / per_unit as f64))
    });
    named.collect()
}

/// In a child, which launches nothing.
pub fn read_at_rest() -> Attempt {
    workloads::start_driver()?;
    let mut gauge = open_gauge()?;
    gauge.read();
    std::thread::sleep(GPM_GAP);
    observe!("readings": [read(&mut gauge)]);
    Ok(())
}

/// In a child: follows the energy counter from one change to the next.
pub fn follow_energy_counter() -> Attempt {
    workloads::start_driver()?;
    let (mut gauge, began) = (open_gauge()?, Instant::now());
    let clock = || began.elapsed().as_nanos() as u64;
    let changes: Vec<_> = (0..ENERGY_CHANGES).map_while(|_| next_energy_readings(&[&gauge], clock)[0]).collect();
    if let [first, .., last] = changes[..] {
        let milliseconds = (last.time - first.time) as f64 / 1e6;
        let call = Instant::now();
        gauge.energy();
        observe!("energy": json!({
            "call_ms": call.elapsed().as_secs_f64() * 1e3,
            "update_ms": median(changes.windows(2).map(|pair| (pair[1].time - pair[0].time) as f64 / 1e6).collect()),
            "watts": last.millijoules.saturating_sub(first.millijoules) as f64 / milliseconds,
            "power_watts": read(&mut gauge)["power_watts"],
        }));
    }
    Ok(())
}

/// In a child: copies memory without a pause, and reads the sampler and NVML after each round.
pub fn keep_busy(load: Load, effort: Effort) -> Attempt {
    let client = load.sampler.then(Client::start).transpose()?;
    let gpu = Gpu::open()?;
    let mut gauge = load.gauge.then(open_gauge).transpose()?;
    let mut sampler = client.map(|client| Sampler::enable(client, gpu)).transpose()?;
    let work = RooflineKernels::load(gpu)?;
    let launch_ns = median(gpu.time_each(TIMED_LAUNCHES, || work.stream_copy())?).unwrap_or(0.0);
    let launches = (ROUND.as_nanos() as f64 / launch_ns).clamp(1.0, 2_000.0) as usize;
    let mut batches = Vec::new();
    for _ in 0..load.rounds {
        let began = Instant::now();
        (0..launches).try_for_each(|_| work.stream_copy())?;
        gpu.synchronize()?;
        std::thread::sleep(ROUND.saturating_sub(began.elapsed()));
        gauge.iter_mut().for_each(|gauge| observe!("readings": [read(gauge)]));
        batches.extend(sampler.as_mut().map(Sampler::drain).transpose()?.into_iter().flatten());
    }
    if let Some(sampler) = sampler {
        batches.extend(sampler.finish(effort)?);
        let samples: u64 = batches.iter().map(Batch::samples).sum();
        observe!("samples_per_launch": samples as f64 / (TIMED_LAUNCHES + load.rounds * launches) as f64);
    }
    Ok(())
}

/// Whether NVML refused to start, as against starting and then failing.
pub fn is_absent(run: &Run) -> bool {
    run.observed["stage"] == "starting NVML" && !run.crashed_or_hung()
}

/// The names that have no value.
fn lacking(readings: &Value) -> Vec<&str> {
    let all = readings.as_object().into_iter().flatten();
    all.filter(|(_, value)| value.is_null()).map(|(name, _)| name.as_str()).collect()
}

fn at_rest(lab: &mut Lab) -> Run {
    let mut command = lab.machine.runner.task(&Task::ReadNvml, lab.effort());
    command.envs(lab.machine.at_rest.iter().cloned());
    lab.run_command("nvml-at-rest", command)
}

/// What is wrong with the highest readings under load. A card may lack any of them but the clock.
fn implausible(metrics: &Value, rated_hz: f64) -> Vec<String> {
    let highest = |name: &str| metrics[name]["max"].as_f64();
    let ranges = [
        ("sm_clock_hz", 0.2 * rated_hz..=2.0 * rated_hz),
        ("power_watts", 5.0..=highest("power_limit_watts").map_or(3_000.0, |limit| 1.5 * limit)),
        ("temperature_celsius", 5.0..=110.0),
        (
            "memory_used_bytes",
            RooflineKernels::COPIED_BYTES as f64..=highest("memory_total_bytes").unwrap_or(f64::INFINITY),
        ),
    ];
    let judge = |(name, range): (&str, RangeInclusive<f64>)| match highest(name) {
        None => (name == "sm_clock_hz").then(|| format!("{name} was not read")),
        Some(value) if range.contains(&value) => None,
        Some(value) => Some(format!("{name} is {value}, outside {:.0} to {:.0}", range.start(), range.end())),
    };
    ranges.into_iter().filter_map(judge).collect()
}

pub fn check(lab: &mut Lab) -> Conclusion {
    let rest = at_rest(lab);
    let rest = match rest.completed() {
        Err(problem) if is_absent(&rest) => return Ok(Answer::NotApplicable(format!("{problem}. {INSTALL}"))),
        other => other?,
    };
    let load = Load { rounds: lab.effort().pick(12, 4), sampler: false, gauge: false };
    let line = lab.task_line(&Task::KeepBusy(load));
    let (_, report) = lab.profile("nvml-under-load", "trace", &line, Keep::Capture)?;
    report.require_mode("trace")?;
    let uuid = rest["uuid"].text();
    let device = report["devices"].list().iter().find(|device| device["uuid"] == uuid);
    let device = device.ok_or(format!("the report has no device {uuid}"))?;
    let metrics = &device["metrics"];
    if metrics.is_null() {
        return Err(format!("the report has no readings: {}", device["metrics_missing"].text()));
    }

    let mut problems = implausible(metrics, lab.machine.first_device().sm_clock_hz as f64);
    let mut lines = vec![format!("{uuid} is found, and its readings under load are plausible.")];
    // A card that has GPM may still keep it from this user.
    for name in RISING {
        if let Some((idle, busy)) = rest["readings"][0][name].as_f64().zip(metrics[name]["max"].as_f64()) {
            let change = format!("{name} is {:.0}% at rest and {:.0}% under load", 100.0 * idle, 100.0 * busy);
            if busy - idle < LEAST_RISE { problems.push(change) } else { lines.push(change + ".") }
        }
    }
    let lacks = lacking(metrics);
    lines.extend((!lacks.is_empty()).then(|| format!("NVML gives this user no {}.", lacks.join(", "))));
    let facts = json!({"uuid": uuid, "lacks": lacks, "at_rest": rest["readings"][0], "under_load": metrics});
    if problems.is_empty() { found(lines.join("\n"), facts) } else { Ok(Answer::Wrong(problems.join("; "), facts)) }
}

pub fn ask_about_energy(lab: &mut Lab) -> Conclusion {
    let run = lab.run("energy-counter", &Task::FollowEnergyCounter);
    let facts = match run.completed() {
        Err(problem) if is_absent(&run) => return Ok(Answer::NotApplicable(format!("{problem}. {INSTALL}"))),
        other => other?["energy"].clone(),
    };
    let figures = ["update_ms", "call_ms", "watts", "power_watts"].map(|name| facts[name].as_f64());
    let [Some(update), Some(call), Some(watts), power] = figures else {
        return Ok(Answer::NotApplicable("this GPU has no energy counter, or the counter does not change".into()));
    };
    let power = power.map_or(String::new(), |power| format!(", and NVML gives a power of {power:.0} W"));
    found(
        format!(
            "The counter changes every {update:.0} ms, and a call takes {call:.2} ms. Its increase corresponds to {watts:.0} W{power}."
        ),
        facts,
    )
}

pub fn ask_about_gpm(lab: &mut Lab) -> Conclusion {
    if lab.machine.first_device().compute_capability() < (9, 0) {
        return Ok(Answer::NotApplicable("GPM needs Hopper or later".into()));
    }
    let rounds = lab.effort().pick(8, 2);
    let mut run = |name, sampler, gauge| lab.run(name, &Task::KeepBusy(Load { rounds, sampler, gauge }));
    let sm_active = |run: &Run| {
        median(run.observed["readings"].list().iter().filter_map(|reading| reading["sm_active"].as_f64()).collect())
    };
    let gauged = run("gpm-alone", false, true);
    match gauged.completed() {
        Err(problem) if is_absent(&gauged) => return Ok(Answer::NotApplicable(format!("{problem}. {INSTALL}"))),
        other => other?,
    };
    let uid = rustix::process::geteuid().as_raw();
    let Some(alone) = sm_active(&gauged) else {
        return found(format!("GPM gives uid {uid} no counters."), json!({"uid": uid, "works": false}));
    };
    let mut facts = json!({"uid": uid, "works": true, "sm_active_alone": alone, "disturbs_sampling": null});
    let works = format!("GPM works for uid {uid}, and finds the SMs {:.0}% active.", 100.0 * alone);
    let samples = |run: &Run| {
        let samples = run.completed()?["samples_per_launch"].as_f64();
        samples.filter(|&samples| samples > 0.0).ok_or("the sampler gave no samples".to_owned())
    };
    let undisturbed = match samples(&run("gpm-sampler-alone", true, false)) {
        Ok(samples) => samples,
        Err(problem) => return found(format!("{works}\nSampling fails even without GPM: {problem}"), facts),
    };
    let both = run("gpm-with-sampler", true, true);
    let ratio = samples(&both).map(|samples| samples / undisturbed);
    facts["sample_ratio"] = json!(ratio.as_ref().ok());
    facts["disturbs_sampling"] = json!(!ratio.as_ref().is_ok_and(|ratio| UNDISTURBED.contains(ratio)));
    facts["sm_active_with_sampler"] = json!(sm_active(&both));
    let sampler = ratio.map_or_else(|it| format!("fails ({it})"), |it| format!("gives {it:.2} times the samples"));
    let gpm = sm_active(&both).map_or("nothing".into(), |active| format!("{:.0}%", 100.0 * active));
    found(format!("{works}\nWith both on, the sampler {sampler}, and GPM reads {gpm}."), facts)
}
