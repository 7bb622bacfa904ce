//! The model's kernel times against torch.profiler's, which are from a run of their own.
//!
//! torch.profiler also takes its times from CUPTI. So this shows what our library and the sampler change, while the
//! check `durations` tests CUPTI itself against CUDA events.

use std::collections::{BTreeMap, BTreeSet};

use names::Rules;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::model::{Model, require_times};
use crate::lab::{Answer, Conclusion, Lab, judged};
use crate::observed::Lenient;

const STEP_TOLERANCE: f64 = 0.05;
/// A kernel's launches may differ by this share of their time, and by `SLACK_NS` each on top of it. The shortest last
/// about a microsecond, and vary by more than a tenth between runs.
const KERNEL_TOLERANCE: f64 = 0.1;
const SLACK_NS: f64 = 500.0;

/// A kernel's part of one step.
#[derive(Clone, Copy, Default, Serialize)]
struct PerStep {
    launches: f64,
    time_ns: f64,
}

/// By label, because torch.profiler demangles names in another spelling.
type Kernels = BTreeMap<String, PerStep>;

fn per_step(kernels: &Value, steps: u64, time_ns: fn(&Value) -> &Value) -> Kernels {
    let mut totals = Kernels::new();
    for kernel in kernels.list() {
        let name = kernel["name"].text();
        let label = Rules::builtin().describe(name, kernel["demangled"].as_str().unwrap_or(name)).label;
        let total = totals.entry(label).or_default();
        total.launches += kernel["launches"].count() as f64;
        total.time_ns += time_ns(kernel).as_f64().unwrap_or(0.0);
    }
    for total in totals.values_mut() {
        *total = PerStep { launches: total.launches / steps as f64, time_ns: total.time_ns / steps as f64 };
    }
    totals
}

/// Sentences, of which the first is about the whole step, and the facts.
fn compare(ours: &Kernels, theirs: &Kernels) -> (Vec<String>, Value) {
    let [our_ns, their_ns] = [ours, theirs].map(|kernels| kernels.values().map(|it| it.time_ns).sum::<f64>());
    let error = our_ns / their_ns - 1.0;
    let mut sentences = vec![format!(
        "a step's kernels take {:.1} µs, and {:.1} µs by torch.profiler ({:+.1}%)",
        our_ns / 1e3,
        their_ns / 1e3,
        100.0 * error
    )];
    let mut kernels = Map::new();
    for label in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
        let [our, their] = [ours, theirs].map(|kernels| kernels.get(label).copied().unwrap_or_default());
        if our.launches != their.launches {
            sentences.push(format!("{label} has {} launches in a step instead of {}", our.launches, their.launches));
        } else if (our.time_ns - their.time_ns).abs() > KERNEL_TOLERANCE * their.time_ns + SLACK_NS * our.launches {
            let [our_ns, their_ns] = [our, their].map(|it| it.time_ns / it.launches);
            sentences.push(format!("{label} lasts {our_ns:.0} ns instead of {their_ns:.0} ns"));
        }
        kernels.insert(label.clone(), json!({"pping": our, "torch_profiler": their}));
    }
    let holds = sentences.len() == 1 && error.abs() <= STEP_TOLERANCE;
    let facts = json!({
        "holds": holds, "error": error, "step_ns": our_ns, "torch_profiler_step_ns": their_ns, "kernels": kernels,
    });
    (sentences, facts)
}

pub fn check(lab: &mut Lab) -> Conclusion {
    Model::experiment(lab, |lab, model| {
        let traced = &model.first_run.observed;
        if traced["kernels"].list().is_empty() {
            let problem = model.first_run.problem_or("its trace has no kernels");
            return Ok(Answer::NotApplicable(format!("torch.profiler does not work here: {problem}")));
        }
        let theirs = per_step(&traced["kernels"], traced["traced_steps"].count(), |kernel| &kernel["time_ns"]);
        let (mut lines, mut facts) = (Vec::new(), Map::new());
        for mode in ["trace", "auto"] {
            let profiled = model.profile(lab, mode).and_then(|(stated, report)| match require_times(&report) {
                Ok(()) => Ok((stated, report)),
                Err(problem) => Err(format!("In mode {mode}, {problem}{}", report.notes())),
            });
            let (sentence, fact) = match profiled {
                Err(problem) => (problem, Value::Null),
                // An older CUPTI cannot trace while it samples.
                Ok((_, report)) if !report.has_run("trace") => continue,
                Ok((stated, report)) => {
                    let ours = per_step(&report["kernels"], stated["steps"].count(), |it| &it["time_ns"]["total"]);
                    let (sentences, fact) = compare(&ours, &theirs);
                    let ending = match fact["holds"] == true {
                        true => format!(", and each of the {} kernels agrees", ours.len()),
                        false => report.notes(),
                    };
                    (format!("In mode {mode}, {}{ending}.", sentences.join(";\n")), fact)
                }
            };
            lines.push(sentence);
            facts.insert(mode.into(), fact);
        }
        let holds = facts.values().all(|fact| fact["holds"] == true);
        judged(holds, lines.join("\n"), facts.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(ours: [(f64, f64); 3]) -> bool {
        let kernels = |rows: [(f64, f64); 3]| {
            let rows = rows.map(|(launches, time_ns)| PerStep { launches, time_ns });
            Kernels::from_iter(["product", "attention", "norm"].map(String::from).into_iter().zip(rows))
        };
        compare(&kernels(ours), &kernels([(7.0, 900e3), (1.0, 40e3), (2.0, 2e3)])).1["holds"] == true
    }

    #[test]
    fn a_count_a_kernel_or_the_sum_can_each_be_wrong() {
        assert!(holds([(7.0, 920e3), (1.0, 43e3), (2.0, 3e3)]));
        assert!(!holds([(6.99, 900e3), (1.0, 40e3), (2.0, 2e3)]));
        assert!(!holds([(7.0, 900e3), (1.0, 46e3), (2.0, 2e3)]));
        assert!(!holds([(7.0, 970e3), (1.0, 40e3), (2.0, 2e3)]));
    }
}
