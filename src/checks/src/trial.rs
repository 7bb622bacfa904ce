//! The sampler, tried in a short child process before an engine depends on it.
//!
//! CUPTI probably accepts every call that sets the sampler up, and refuses only at the first module load or launch.
//! If permission is what is missing, it then shuts down, and the engine would lose tracing too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cupti_sys::CuptiError;
use cupti_sys::bindings::*;
use serde_json::Value;
use workloads::{Gpu, Known};

use crate::client::{Client, Sampler};
use crate::observed::{Lenient, Run, Severity};
use crate::python::Python;
use crate::runner::{Runner, Variables};
use crate::task::{Attempt, Effort, SamplerOptions, Task, observe};

/// Without persistence mode, starting the driver on eight GPUs takes tens of seconds.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The trial's own hardware buffer is small, since the GPU may be in use.
const HARDWARE_BUFFER_BYTES: usize = 32 << 20;

#[derive(Debug, PartialEq)]
pub enum TrialOutcome {
    Passed,
    /// Enabling the sampler would cost the engine more than its samples. `cause` has the fix too.
    Refused {
        cause: String,
        lacks_permission: bool,
    },
    /// The sampler was not reached, or it failed in a way that the library survives.
    Undecided,
}

pub struct SamplerTrial {
    pub outcome: TrialOutcome,
    /// On the first visible GPU, beside a context and before the sampler.
    pub free_bytes: Option<u64>,
}

/// `program` has the subcommand `child`. `packages` are the engine's Python folders, whose CUPTI it will probably use.
pub fn try_sampler(program: PathBuf, variables: Variables, packages: Vec<PathBuf>, scratch: &Path) -> SamplerTrial {
    let Ok(scratch) = tempfile::Builder::new().prefix("trial-").tempdir_in(scratch) else {
        return SamplerTrial { outcome: TrialOutcome::Undecided, free_bytes: None };
    };
    let mut runner = Runner { program, variables, interrupted: Default::default() };
    let given = |name| {
        let ours = runner.variables.iter().find(|(given, _)| *given == name).map(|(_, value)| value.clone());
        ours.or_else(|| std::env::var_os(name)).filter(|value| !value.is_empty())
    };
    let (chosen, profile) = (given("PPING_CUPTI"), given("PPING_SIMULATE"));
    runner.variables.extend(profile.and_then(|profile| without_call_faults(&profile, scratch.path())));
    let in_wheels = Python { folders: packages, ..Python::default() }.cupti_copies(None).into_iter().take(2);
    let copies: Vec<_> = match chosen {
        Some(chosen) => vec![Some(chosen)],
        None => in_wheels.map(|copy| Some(copy.into())).chain([None]).collect(),
    };
    let mut run = Run::not_started("there is no libcupti");
    for copy in copies {
        let mut command = runner.task(&Task::TrySampler, Effort::Brief);
        command.envs(copy.map(|copy| ("PPING_CUPTI", copy)));
        run = runner.run(command, TIME_LIMIT, &scratch.path().join("trial.log"));
        // Another copy only helps if the driver was there, and this one did not suit it.
        if !matches!(run.observed["stage"].text(), "loading libcupti" | "subscribing") {
            break;
        }
    }
    SamplerTrial { outcome: outcome_of(&run), free_bytes: run.observed["free_bytes"].as_u64() }
}

/// A stand-in's faults of single calls count and log the program's calls, so the trial gets a profile without them.
fn without_call_faults(profile: &OsString, scratch: &Path) -> Option<(&'static str, OsString)> {
    let text = std::fs::read_to_string(profile).ok()?;
    let mut profile: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    profile.get_mut("faults").and_then(Value::as_array_mut).into_iter().for_each(|all| all.retain(Value::is_string));
    let copy = scratch.join("profile.json");
    std::fs::write(&copy, profile.to_string()).ok()?;
    Some(("PPING_SIMULATE", copy.into()))
}

/// In a child.
pub fn perform() -> Attempt {
    let client = Client::start()?;
    let gpu = Gpu::open()?;
    observe!("free_bytes": gpu.free_bytes().ok(), "stage": "enabling the sampler", "has_reached_sampler": true);
    let options = SamplerOptions { hardware_buffer_bytes: Some(HARDWARE_BUFFER_BYTES), ..SamplerOptions::default() };
    let mut sampler = Sampler::enable_with(client, gpu, options)?;
    observe!("stage": "sampling a kernel");
    Known::load(gpu)?.increment()?;
    gpu.synchronize()?;
    // It is no drain, which could meet the decoder, but it fails if CUPTI has shut down.
    let code = sampler.disable().err().map(|error| error.code);
    observe!("disabled": {"code": code});
    Ok(())
}

pub(crate) fn outcome_of(run: &Run) -> TrialOutcome {
    let observed = &run.observed;
    let is_refusal = |code| {
        matches!(code, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES | CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES)
    };
    let reports = run.cupti_reports().into_iter();
    let reported = reports.filter(|it| it.severity == Severity::Fatal || is_refusal(it.code)).map(|it| it.code).next();
    let last_call = observed["disabled"]["code"].count() as u32;
    let explain = |code| CuptiError { call: "CUPTI", code }.cause_and_fix();
    let refused = |cause, lacks_permission| TrialOutcome::Refused { cause, lacks_permission };
    match reported.or(is_refusal(last_call).then_some(last_call)) {
        _ if observed["has_reached_sampler"] != true => TrialOutcome::Undecided,
        Some(code) => refused(format!("{} (in a trial, CUPTI reported error {code})", explain(code)), is_refusal(code)),
        None if last_call == CUPTI_ERROR_NOT_INITIALIZED => {
            let cause = explain(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
            refused(format!("CUPTI shut down when the sampler was tried, probably because {cause}"), true)
        }
        None if run.crashed_or_hung() => {
            let ending = run.completed().err().unwrap_or_default();
            refused(format!("in a trial of the sampler, {ending}. `pping doctor` checks the setup"), false)
        }
        None if run.completed().is_ok() && last_call == CUPTI_SUCCESS => TrialOutcome::Passed,
        None => TrialOutcome::Undecided,
    }
}
