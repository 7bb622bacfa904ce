//! `pping selftest`: every experiment in turn, and an archive of the verdict with its evidence.
//!
//! The experiments run in order of importance: the known kernels, the hazards on which the defaults rest, the model,
//! and then the rest. Those that may leave the sampler in a bad state come last. Each runs in child processes, so a
//! crash or a hang is recorded and the next one starts.
//!
//! On the stand-in, a fault changes the matching answer or fails the matching check. Its kernels compute nothing, so
//! `results_unchanged` cannot fail there.

use std::process::{Child, Stdio};
use std::time::Instant;

use cupti_sys::CuptiError;
use serde_json::Value;

use crate::error::Error;
use crate::experiments::{self, Experiment};
use crate::lab::{Answer, Finding, Kind, Lab, Outcome, Plan, Verdict, on_first_gpu};
use crate::machine::Machine;
use crate::observed::{Run, Severity};
use crate::task::Task;

pub enum Progress<'a> {
    /// An experiment begins. The first has the number 1.
    Next { number: usize, of: usize, title: &'a str },
    /// The next part of the verdict's text.
    Text(&'a str),
}

/// The id and the title of each experiment, in the order in which they run.
pub fn experiment_titles() -> impl Iterator<Item = (&'static str, &'static str)> {
    experiments::ALL.iter().map(|experiment| (experiment.id, experiment.title))
}

/// Returns the verdict, and whether all of it reached the archive.
pub fn self_test(
    machine: &Machine,
    plan: &Plan,
    mut tell: impl FnMut(Progress),
) -> Result<(Verdict, Result<(), Error>), Error> {
    let is_chosen = |id: &str| plan.only.is_empty() || plan.only.iter().any(|chosen| chosen == id);
    let chosen: Vec<_> = experiments::ALL.iter().filter(|experiment| is_chosen(experiment.id)).collect();
    let mut lab = Lab::new(machine, plan, Verdict::new(machine, chosen.iter().copied().map(unfinished).collect()))?;
    let _holder = DriverHolder::start(machine);
    lab.verdict.environment.cupti = lab.run("cupti", &Task::Enable(Vec::new())).cupti();
    tell(Progress::Text(&lab.verdict.heading()));
    let mut saved = Ok(());
    for (index, experiment) in chosen.iter().enumerate() {
        tell(Progress::Next { number: index + 1, of: chosen.len(), title: experiment.title });
        let is_late = lab.must_stop();
        if !is_late {
            let finding = conduct(experiment, &mut lab);
            lab.verdict.record(index, finding, experiments::ALL.len());
        }
        if !is_late || index + 1 == chosen.len() {
            saved = lab.save();
        }
        tell(Progress::Text(&lab.verdict.experiments[index].to_string()));
    }
    tell(Progress::Text(&lab.verdict.conclusion()));
    Ok((lab.verdict, saved))
}

fn unfinished(&Experiment { id, kind, title, .. }: &Experiment) -> Finding {
    Finding::unfinished(id, kind, title)
}

fn conduct(experiment: &Experiment, lab: &mut Lab) -> Finding {
    let began = Instant::now();
    lab.begin(experiment.kind);
    let conclusion = (experiment.conduct)(lab);
    let (seconds, runs) = (began.elapsed().as_millis() as f64 / 1e3, std::mem::take(&mut lab.used));
    let unfinished = Finding { seconds, runs, ..unfinished(experiment) };
    let (right, wrong) = if experiment.kind == Kind::Check {
        (Outcome::Ok, Outcome::Failed)
    } else {
        (Outcome::Answered, Outcome::Inconclusive)
    };
    let (outcome, answer, facts) = match conclusion {
        // What an experiment concludes from children that were cut short is not to be trusted.
        _ if lab.must_stop() => return unfinished,
        Ok(Answer::Found(answer, facts)) => (right, answer, facts),
        Ok(Answer::Wrong(problem, facts)) => (wrong, problem, facts),
        Ok(Answer::NotApplicable(why)) => (Outcome::Skipped, why, Value::Null),
        Err(problem) => (wrong, problem, Value::Null),
    };
    let runs = unfinished.runs.iter().filter_map(|name| lab.verdict.runs.get(name));
    let cause = runs.filter(|_| outcome == wrong).find_map(fatal_error).unwrap_or_default();
    Finding { outcome, answer: answer + &cause, facts, ..unfinished }
}

/// A line about the error on which CUPTI shut down. Its later calls fail with another code, which points elsewhere.
fn fatal_error(run: &Run) -> Option<String> {
    let report = run.cupti_reports().into_iter().find(|report| report.severity == Severity::Fatal)?;
    let error = CuptiError { call: "CUPTI", code: report.code };
    Some(format!("\nThe cause is that CUPTI shut down with error {}: {}.", error.code, error.cause_and_fix()))
}

/// A child that keeps the driver started, and has no context. Without persistence mode the driver shuts the GPU down
/// after its last process, and each of some hundred children would wait seconds for it to start again.
struct DriverHolder(Child);

impl DriverHolder {
    fn start(machine: &Machine) -> Option<Self> {
        let mut command = machine.runner.task(&Task::HoldDriver, machine.effort());
        let command = on_first_gpu(&mut command).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().ok().map(Self)
    }
}

impl Drop for DriverHolder {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}
