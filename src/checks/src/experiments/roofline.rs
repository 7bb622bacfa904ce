//! The roofline against kernels whose work is known by arithmetic.

use serde_json::{Map, Value, json};
use workloads::{Gpu, RooflineKernels};

use crate::lab::{Answer, Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::report::Report;
use crate::task::{Attempt, Task};

/// Of the truth. A range is meant to hold it only nine times in ten.
const MARGIN: f64 = 0.1;

struct Case {
    kernel: &'static str,
    launch: fn(&RooflineKernels) -> Result<(), workloads::GpuError>,
    /// Enough for ten times the 200 `selected` samples that a roofline needs, at the default period with 64 warps on
    /// an SM. Fewer warps give more.
    launches: usize,
    figure: &'static str,
    truth: u64,
    bound: &'static str,
}

const CASES: [Case; 2] = [
    Case {
        kernel: "stream_copy",
        launch: RooflineKernels::stream_copy,
        launches: 1_000,
        figure: "bytes",
        truth: RooflineKernels::COPIED_BYTES,
        bound: "memory",
    },
    Case {
        kernel: "multiply_add",
        launch: RooflineKernels::multiply_add,
        launches: 200,
        figure: "flops",
        truth: RooflineKernels::FLOPS,
        bound: "compute",
    },
];

/// In a child.
pub fn launch() -> Attempt {
    let gpu = Gpu::open()?;
    let work = RooflineKernels::load(gpu)?;
    for case in &CASES {
        (0..case.launches).try_for_each(|_| (case.launch)(&work))?;
        gpu.synchronize()?;
    }
    Ok(())
}

impl Case {
    /// A sentence, and the facts.
    fn compare(&self, report: &Report) -> Result<(String, Value), String> {
        let Self { kernel: name, figure, truth, .. } = *self;
        let kernel = report.kernel(name)?;
        let roofline = &kernel["roofline"];
        let Some(estimate) = roofline[figure].as_u64() else {
            let why = kernel["roofline_missing"].as_str().unwrap_or("its code does not show the size of its work");
            return Err(format!("{name} has no estimate of its {figure}: {why}"));
        };
        let range = [0, 1].map(|end| roofline[format!("{figure}_range")][end].count());
        let [error, low, high] = [estimate, range[0], range[1]].map(|count| count as f64 / truth as f64 - 1.0);
        let outside_by = low.max(-high).max(0.0);
        let holds = outside_by <= MARGIN;
        let mut sentence = format!(
            "{name}: {truth} {figure} per launch, estimated {:+.1}% (range {:+.1}% to {:+.1}%), bound by {}",
            100.0 * error,
            100.0 * low,
            100.0 * high,
            roofline["bound"].as_str().unwrap_or("something unknown")
        );
        if roofline["bound"] != self.bound {
            sentence += &format!(" where {} was expected", self.bound);
        }
        if !holds {
            sentence += &format!(". The range misses by more than {:.0}%", 100.0 * MARGIN);
        }
        let facts = json!({
            "figure": figure, "truth": truth, "estimate": estimate, "range": range, "error": error,
            "outside_by": outside_by, "margin": MARGIN, "holds": holds,
            "bound": roofline["bound"], "expected_bound": self.bound, "bound_reason": roofline["bound_reason"],
            "method": roofline["method"], "selected_samples": roofline["selected_samples"],
            "coverage": roofline["coverage"], "achieved": roofline["achieved"],
        });
        Ok((sentence, facts))
    }
}

pub fn check(lab: &mut Lab) -> Conclusion {
    if let Some(skipped) = lab.without_sass() {
        return Ok(skipped);
    }
    let line = lab.task_line(&Task::KnownWork);
    let report = lab.profile_with_samples("work", &line)?;
    let (mut sentences, mut facts) = (Vec::new(), Map::new());
    for case in &CASES {
        let (sentence, fact) = case.compare(&report).unwrap_or_else(|problem| (problem, Value::Null));
        sentences.push(sentence);
        facts.insert(case.kernel.into(), fact);
    }
    let text = sentences.join(".\n");
    if facts.values().all(|fact| fact["holds"] == true) {
        found(text + ".", facts.into())
    } else {
        Ok(Answer::Wrong(text + &report.notes(), facts.into()))
    }
}
