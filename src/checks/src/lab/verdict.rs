//! The self-test's result, as data and as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::answer::Kind;
use crate::machine::{Machine, spell_cuda};
use crate::observed::{Lenient, LoadedCupti, Run};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Failed,
    Answered,
    Inconclusive,
    Skipped,
    /// The time was up, or the run was interrupted or killed.
    Unfinished,
}

#[derive(Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub kind: Kind,
    pub title: &'static str,
    pub outcome: Outcome,
    pub answer: String,
    pub facts: Value,
    pub seconds: f64,
    /// Keys of the verdict's `runs`.
    pub runs: Vec<String>,
}

impl Finding {
    pub fn unfinished(id: &'static str, kind: Kind, title: &'static str) -> Self {
        let answer = "the self-test was interrupted, or ran out of time".into();
        Self { id, kind, title, outcome: Outcome::Unfinished, answer, facts: Value::Null, seconds: 0.0, runs: vec![] }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{:<13}{}: {}", json!(self.outcome).text(), self.id, self.title)?;
        self.answer.lines().try_for_each(|line| writeln!(out, "{:13}{line}", ""))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Overall {
    /// On the stand-in, whatever happened.
    Simulated,
    Failed,
    Incomplete,
    Passed,
}

#[derive(Serialize)]
pub struct Environment {
    architecture: &'static str,
    cuda_driver_version: Option<String>,
    pub cupti: Option<LoadedCupti>,
    driver_version: Option<String>,
    /// Its name and all its attributes.
    gpu: Value,
    packages: BTreeMap<String, Option<String>>,
    pping_version: &'static str,
    python: Option<String>,
}

/// Whole at every moment: an experiment is `unfinished` until its finding is recorded.
#[derive(Serialize)]
pub struct Verdict {
    schema: &'static str,
    verdict: Overall,
    failed_checks: Vec<&'static str>,
    pub(crate) seconds: u64,
    pub(crate) environment: Environment,
    pub(crate) experiments: Vec<Finding>,
    /// Captures and recordings for which the archive had no room.
    pub(crate) left_out: BTreeSet<String>,
    /// The raw observations of every child process.
    pub(crate) runs: BTreeMap<String, Run>,
}

impl Verdict {
    pub(crate) fn new(machine: &Machine, experiments: Vec<Finding>) -> Self {
        Self {
            schema: "pping.selftest/1",
            verdict: verdict_of(machine.is_simulated(), false, false),
            failed_checks: Vec::new(),
            seconds: 0,
            environment: Environment {
                architecture: std::env::consts::ARCH,
                cuda_driver_version: machine.cuda_version().map(spell_cuda),
                cupti: None,
                driver_version: machine.driver_version(),
                gpu: machine.driver.observed["devices"][0].clone(),
                packages: machine.python.packages.clone(),
                pping_version: env!("CARGO_PKG_VERSION"),
                python: machine.python.version.clone(),
            },
            experiments,
            left_out: BTreeSet::new(),
            runs: BTreeMap::new(),
        }
    }

    /// `all` is the number of experiments that a whole self-test has.
    pub(crate) fn record(&mut self, index: usize, finding: Finding, all: usize) {
        self.experiments[index] = finding;
        self.failed_checks = self.ids_with(Outcome::Failed);
        let is_whole = self.experiments.len() - self.ids_with(Outcome::Unfinished).len() == all;
        self.verdict = verdict_of(self.is_simulated(), !self.failed_checks.is_empty(), is_whole);
    }

    fn ids_with(&self, outcome: Outcome) -> Vec<&'static str> {
        self.experiments.iter().filter(|finding| finding.outcome == outcome).map(|finding| finding.id).collect()
    }

    fn is_simulated(&self) -> bool {
        self.verdict == Overall::Simulated
    }

    /// Whether everything that was asked for ran, and no check failed.
    pub fn is_good(&self) -> bool {
        self.failed_checks.is_empty() && self.ids_with(Outcome::Unfinished).is_empty()
    }

    /// The text before the findings.
    pub(crate) fn heading(&self) -> String {
        let Environment { gpu, driver_version, cuda_driver_version, cupti, pping_version, .. } = &self.environment;
        let release = cupti.as_ref().map(|cupti| cupti.release.as_str());
        let known = [gpu["name"].as_str(), driver_version.as_deref(), cuda_driver_version.as_deref(), release];
        let [gpu, driver, cuda, cupti] = known.map(|fact| fact.unwrap_or("unknown"));
        let mut text = format!("pping {pping_version} on {gpu}\nDriver {driver} for CUDA {cuda}, CUPTI {cupti}\n");
        if self.is_simulated() {
            text += "SIMULATED: every answer describes the stand-in driver, and no figure measures a GPU.\n";
        }
        text
    }

    /// The text after the findings.
    pub(crate) fn conclusion(&self) -> String {
        let (failed, unfinished) = (&self.failed_checks, self.ids_with(Outcome::Unfinished));
        let checks = self.ids_with(Outcome::Ok).len() + failed.len();
        let mut text =
            format!("\nVerdict: {}. Of {checks} checks, {} failed", json!(self.verdict).text(), failed.len());
        text += &if failed.is_empty() { ".\n".into() } else { format!(": {}.\n", failed.join(", ")) };
        let skipped = self.ids_with(Outcome::Skipped);
        if !skipped.is_empty() {
            text += &format!("Skipped: {}.\n", skipped.join(", "));
        }
        if !self.left_out.is_empty() {
            text += &format!("The archive had no room for {}.\n", Vec::from_iter(self.left_out.clone()).join(", "));
        }
        if !unfinished.is_empty() {
            text += &format!("To run the rest, pass --only {}\n", unfinished.join(","));
        }
        text
    }
}

fn verdict_of(is_simulated: bool, has_failed: bool, is_complete: bool) -> Overall {
    match (is_simulated, has_failed, is_complete) {
        (true, ..) => Overall::Simulated,
        (_, true, _) => Overall::Failed,
        (.., false) => Overall::Incomplete,
        _ => Overall::Passed,
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.heading())?;
        self.experiments.iter().try_for_each(|finding| finding.fmt(out))?;
        out.write_str(&self.conclusion())
    }
}

#[cfg(test)]
mod tests {
    use super::{Overall, verdict_of};

    #[test]
    fn only_a_whole_run_on_a_gpu_passes() {
        assert_eq!(verdict_of(false, false, true), Overall::Passed);
        assert_eq!(verdict_of(false, false, false), Overall::Incomplete);
        assert_eq!(verdict_of(false, true, false), Overall::Failed);
        assert_eq!(verdict_of(true, false, true), Overall::Simulated);
    }
}
