//! Kernels of known behaviour, through the real library and collector in each mode.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};
use workloads::Gpu;

use crate::lab::{Answer, Conclusion, Keep, Lab, found};
use crate::observed::Lenient;
use crate::report::Report;
use crate::task::{Attempt, Task, observe};

const LOAD_LINE: &str = "at = next[at];";
/// Events also time the gap between two kernels.
const DURATION_TOLERANCE: f64 = 0.1;
/// The driver states one clock, and a busy GPU runs well below it or somewhat above.
const RATE_RANGE: std::ops::RangeInclusive<f64> = 0.4..=1.5;
/// Seven warps of eight wait at the barrier, and a load takes some fifty times as long as the rest of its loop.
const LEAST_STALL_SHARE: f64 = 0.6;

/// In a child.
pub fn launch(sources: &Path) -> Attempt {
    workloads::unpack_sources(sources)?;
    std::env::set_current_dir(sources)?;
    let run = workloads::run_known_kernels(Gpu::open()?)?;
    observe!(
        "launches": BTreeMap::from_iter(run.launches),
        "graph_sites": BTreeMap::from_iter(run.graph_sites),
        "event_ns": BTreeMap::from_iter(run.event_ns),
        "checksum": format!("{:016x}", run.checksum),
    );
    Ok(())
}

/// What the program says it did, and what the report says.
struct Profiled {
    stated: Value,
    report: Report,
}

impl Profiled {
    fn stated(&self, key: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.stated[key].as_object().into_iter().flatten()
    }

    fn share_of(&self, name: &str, stalls: impl Fn(&Value) -> u64, what: &str) -> Result<Value, String> {
        let kernel = self.report.kernel(name)?;
        let share = stalls(kernel) as f64 / kernel["samples"].count() as f64;
        match kernel["samples"].count() {
            0 => Err(format!("{name} has no samples")),
            _ if share < LEAST_STALL_SHARE => Err(format!("only {:.0}% of {name}'s samples are {what}", share * 100.0)),
            _ => Ok(json!(share)),
        }
    }
}

pub fn task(lab: &Lab) -> Task {
    Task::KnownKernels { sources: lab.scratch().into() }
}

/// Applies `check` to each mode's profile. With `needed`, only to that mode, and to `auto` if that included it.
fn in_each_mode(
    lab: &mut Lab,
    needed: Option<&str>,
    summary: &str,
    check: impl Fn(&Profiled) -> Result<Value, String>,
) -> Conclusion {
    let (line, mut facts, mut problems) = (lab.task_line(&task(lab)), Map::new(), Vec::new());
    // One mode's failure must not hide what the others do.
    for mode in needed.map_or(vec!["sample", "trace", "auto"], |needed| vec![needed, "auto"]) {
        let checked = lab.profile(&format!("known-{mode}"), mode, &line, Keep::Capture).and_then(|(stated, report)| {
            report.require_mode(mode)?;
            let (applies, notes) = (needed.is_none_or(|needed| report.has_run(needed)), report.notes());
            let fact = applies.then(|| check(&Profiled { stated, report })).transpose();
            fact.map_err(|problem| format!("in mode {mode}, {problem}{notes}"))
        });
        match checked {
            Ok(fact) => facts.extend(fact.map(|fact| (mode.into(), fact))),
            Err(problem) => problems.push(problem),
        }
    }
    if !problems.is_empty() {
        problems.extend(facts.keys().map(|mode| format!("The check passes in mode {mode}.")));
        return Ok(Answer::Wrong(problems.join("\n"), facts.into()));
    }
    found(format!("{summary} (modes {})", Vec::from_iter(facts.keys().cloned()).join(", ")), facts.into())
}

/// Every kernel must have exactly its launches, and a time for each.
pub fn require_times(stated: &Value, report: &Report) -> Result<(), String> {
    for (name, launches) in stated["launches"].as_object().into_iter().flatten() {
        let kernel = report.kernel(name)?;
        let (counted, timed) = (&kernel["launches"], &kernel["timed_launches"]);
        if counted != launches || timed != launches {
            return Err(format!("of {name}'s {launches} launches, {counted} are counted and {timed} are timed"));
        }
    }
    Ok(())
}

pub fn launch_counts(lab: &mut Lab) -> Conclusion {
    in_each_mode(lab, None, "Every count is exact", |profiled| {
        for (name, launches) in profiled.stated("launches") {
            let counted = &profiled.report.kernel(name)?["launches"];
            if counted != launches {
                return Err(format!("{name} has {counted} launches instead of {launches}"));
            }
        }
        Ok(profiled.stated["launches"].clone())
    })
}

pub fn durations(lab: &mut Lab) -> Conclusion {
    in_each_mode(lab, Some("trace"), "Medians agree within 10%", |profiled| {
        let compare = |(name, event_ns): (&String, &Value)| {
            let kernel = profiled.report.kernel(name)?;
            let (traced_ns, event_ns) = (kernel["time_ns"]["p50"].count() as f64, event_ns.as_f64().unwrap_or(0.0));
            if kernel["timed_launches"] != kernel["launches"] {
                Err(format!("{} of {name}'s {} launches have a time", kernel["timed_launches"], kernel["launches"]))
            } else if (traced_ns - event_ns).abs() > DURATION_TOLERANCE * event_ns {
                Err(format!("{name} lasts {traced_ns:.0} ns in the trace and {event_ns:.0} ns by CUDA events"))
            } else {
                Ok((name.clone(), json!({"traced_ns": traced_ns, "event_ns": event_ns})))
            }
        };
        profiled.stated("event_ns").map(compare).collect()
    })
}

pub fn memory_stall(lab: &mut Lab) -> Conclusion {
    let number = workloads::known_source_line(LOAD_LINE).ok_or("the expected load is missing from known.cu")?;
    let what = format!("long_scoreboard at known.cu:{number}, `{LOAD_LINE}`");
    let is_load = |line: &&Value| {
        line["line"] == number && line["file"].text().ends_with("known.cu") && line["text"].text().trim() == LOAD_LINE
    };
    let at_load = |kernel: &Value| {
        kernel["lines"].list().iter().find(is_load).map_or(0, |line| line["stalls"]["long_scoreboard"].count())
    };
    let summary = format!("Most samples are {what}");
    in_each_mode(lab, Some("sample"), &summary, |profiled| profiled.share_of("chase_pointers", at_load, &what))
}

/// The instruction that waits is on the load's line too, so only the load instruction's own blame counts.
pub fn blame(lab: &mut Lab) -> Conclusion {
    if let Some(skipped) = lab.without_sass() {
        return Ok(skipped);
    }
    let number = workloads::known_source_line(LOAD_LINE).ok_or("the expected load is missing from known.cu")?;
    let what = format!("attributed to the global load at known.cu:{number}");
    let is_load = |it: &&Value| {
        let is_at_line = it["line"] == number && it["file"].text().ends_with("known.cu");
        is_at_line && it["access"]["space"] == "global" && it["access"]["is_store"] == false
    };
    let traced = |load: &Value| load["blamed"].count().saturating_sub(load["untraced"].count());
    let on_load = |kernel: &Value| kernel["instructions"].list().iter().filter(is_load).map(traced).sum();
    let summary = format!("Most samples are {what}");
    in_each_mode(lab, Some("sample"), &summary, |profiled| profiled.share_of("chase_pointers", on_load, &what))
}

pub fn barrier_stall(lab: &mut Lab) -> Conclusion {
    in_each_mode(lab, Some("sample"), "Most samples are barrier", |profiled| {
        profiled.share_of("wait_at_barrier", |kernel| kernel["stalls"]["barrier"].count(), "barrier")
    })
}

pub fn sample_rate(lab: &mut Lab) -> Conclusion {
    let device = lab.machine.first_device();
    let samples_per_ns = (device.sm_clock_hz * device.sm_count) as f64 / 1e9 / 65_536.0;
    in_each_mode(lab, Some("sample"), "Samples are 0.4 to 1.5 times duration x clock x SMs / 2^16", |profiled| {
        let compare = |(name, event_ns): (&String, &Value)| {
            let busy_ns = event_ns.as_f64().unwrap_or(0.0) * profiled.stated["launches"][name].count() as f64;
            let (samples, expected) = (profiled.report.kernel(name)?["samples"].count(), busy_ns * samples_per_ns);
            let ratio = samples as f64 / expected;
            if !RATE_RANGE.contains(&ratio) {
                return Err(format!("{name} has {samples} samples where about {expected:.0} were expected"));
            }
            Ok((name.clone(), json!({"samples": samples, "expected": expected.round(), "ratio": ratio})))
        };
        profiled.stated("event_ns").map(compare).collect()
    })
}

pub fn call_sites(lab: &mut Lab) -> Conclusion {
    in_each_mode(lab, None, "Two functions captured one kernel, and each has its own launches", |profiled| {
        let sites = profiled.report.kernel("increment")?["call_sites"].list();
        for (function, launches) in profiled.stated("graph_sites") {
            let is_from = |site: &&Value| {
                site["via_graph"] == true
                    && site["frames"].list().iter().any(|frame| frame["function"].text().contains(function))
            };
            let counted: u64 = sites.iter().filter(is_from).map(|site| site["launches"].count()).sum();
            if *launches != counted {
                return Err(format!("{function} has {counted} replayed launches instead of {launches}"));
            }
        }
        Ok(profiled.stated["graph_sites"].clone())
    })
}

pub fn results_unchanged(lab: &mut Lab) -> Conclusion {
    let plain = lab.run("known-unprofiled", &task(lab)).completed()?["checksum"].clone();
    in_each_mode(lab, None, "The output's checksum is that of a run with no profiler", |profiled| {
        let checksum = &profiled.stated["checksum"];
        if *checksum == plain { Ok(plain.clone()) } else { Err(format!("the checksum is {checksum}, not {plain}")) }
    })
}

pub fn nothing_lost(lab: &mut Lab) -> Conclusion {
    in_each_mode(lab, None, "No records were dropped", |profiled| {
        // A profiler that saw nothing has counted no loss either.
        profiled.report.kernel("increment")?;
        profiled.report.require_no_loss().map(|()| profiled.report["loss"].clone())
    })
}
