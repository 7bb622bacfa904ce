//! The self-test's result, as data and as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::Lab;
use crate::experiments::{self, Answer, Experiment, Kind};
use crate::machine::spell_cuda;
use crate::runner::{Lenient, Run};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Ok,
    Failed,
    Answered,
    Inconclusive,
    Skipped,
    /// The time was up, or the user interrupted.
    Unfinished,
}

#[derive(Serialize)]
pub struct Finding {
    id: &'static str,
    kind: Kind,
    title: &'static str,
    outcome: Outcome,
    answer: String,
    facts: Value,
    /// Keys of the verdict's `runs`.
    runs: Vec<String>,
}

impl Finding {
    pub fn conduct(experiment: &Experiment, lab: &mut Lab) -> Self {
        let &Experiment { id, kind, title, conduct } = experiment;
        lab.begin(kind);
        // What an experiment concludes from children that were cut short is not to be trusted.
        let conclusion = (!lab.must_stop()).then(|| conduct(lab)).filter(|_| !lab.must_stop());
        let (right, wrong) = if kind == Kind::Check {
            (Outcome::Ok, Outcome::Failed)
        } else {
            (Outcome::Answered, Outcome::Inconclusive)
        };
        let (outcome, answer, facts) = match conclusion {
            Some(Ok(Answer::Found(answer, facts))) => (right, answer, facts),
            Some(Ok(Answer::Wrong(problem, facts))) => (wrong, problem, facts),
            Some(Ok(Answer::NotApplicable(why))) => (Outcome::Skipped, why, Value::Null),
            Some(Err(problem)) => (wrong, problem, Value::Null),
            None => (Outcome::Unfinished, "the self-test was interrupted, or ran out of time".into(), Value::Null),
        };
        Self { id, kind, title, outcome, answer, facts, runs: std::mem::take(&mut lab.used) }
    }
}

#[derive(Serialize)]
pub struct Verdict {
    schema: &'static str,
    /// `simulated` on the stand-in, whatever happened. Otherwise `failed`, `incomplete` or `passed`.
    verdict: &'static str,
    failed_checks: Vec<&'static str>,
    seconds: u64,
    environment: Value,
    experiments: Vec<Finding>,
    /// The raw observations of every child process.
    runs: BTreeMap<String, Run>,
}

impl Verdict {
    pub fn new(lab: Lab, cupti: Value, findings: Vec<Finding>) -> Self {
        let machine = lab.machine;
        let failed = findings.iter().filter(|finding| finding.outcome == Outcome::Failed);
        let failed_checks: Vec<_> = failed.map(|finding| finding.id).collect();
        let finished = findings.iter().filter(|finding| finding.outcome != Outcome::Unfinished).count();
        Self {
            schema: "pping.selftest/1",
            verdict: verdict_of(machine.is_simulated(), !failed_checks.is_empty(), finished == experiments::ALL.len()),
            failed_checks,
            seconds: lab.began.elapsed().as_secs(),
            environment: json!({
                "pping_version": env!("CARGO_PKG_VERSION"),
                "architecture": std::env::consts::ARCH,
                "gpu": machine.devices().first(),
                "driver_version": machine.driver_version(),
                "cuda_driver_version": machine.cuda_version().map(spell_cuda),
                "cupti": cupti,
            }),
            experiments: findings,
            runs: lab.runs,
        }
    }

    /// Whether everything that was asked for ran, and no check failed.
    pub fn is_good(&self) -> bool {
        self.experiments.iter().all(|finding| !matches!(finding.outcome, Outcome::Failed | Outcome::Unfinished))
    }
}

fn verdict_of(is_simulated: bool, has_failed: bool, is_complete: bool) -> &'static str {
    match (is_simulated, has_failed, is_complete) {
        (true, ..) => "simulated",
        (_, true, _) => "failed",
        (.., false) => "incomplete",
        _ => "passed",
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = &self.environment;
        let known = |value: &Value| value.as_str().unwrap_or("unknown").to_owned();
        writeln!(out, "pping {} on {}", facts["pping_version"].text(), known(&facts["gpu"]["name"]))?;
        let [driver, cuda] = ["driver_version", "cuda_driver_version"].map(|key| known(&facts[key]));
        writeln!(out, "Driver {driver} for CUDA {cuda}, CUPTI {}", known(&facts["cupti"]["release"]))?;
        if self.verdict == "simulated" {
            writeln!(out, "SIMULATED: every answer describes the stand-in driver, and no figure measures a GPU.")?;
        }
        for finding in &self.experiments {
            writeln!(out, "\n{:<13}{}: {}", json!(finding.outcome).text(), finding.id, finding.title)?;
            finding.answer.lines().try_for_each(|line| writeln!(out, "{:13}{line}", ""))?;
        }
        let checks = self.experiments.iter().filter(|it| matches!(it.outcome, Outcome::Ok | Outcome::Failed)).count();
        write!(out, "\nVerdict: {}. Of {checks} checks, {} failed", self.verdict, self.failed_checks.len())?;
        if !self.failed_checks.is_empty() {
            write!(out, ": {}", self.failed_checks.join(", "))?;
        }
        writeln!(out, ".")
    }
}

#[cfg(test)]
mod tests {
    use super::verdict_of;

    #[test]
    fn only_a_whole_run_on_a_gpu_passes() {
        assert_eq!(verdict_of(false, false, true), "passed");
        assert_eq!(verdict_of(false, false, false), "incomplete");
        assert_eq!(verdict_of(false, true, false), "failed");
        assert_eq!(verdict_of(true, false, true), "simulated");
    }
}
