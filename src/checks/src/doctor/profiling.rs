//! CUPTI, tried for real on a short kernel.

use cupti_sys::Release;
use cupti_sys::bindings::*;
use cupti_sys::permission::{Credentials, SKIP, TRIAL_VARIABLE};

use super::finding::{Finding, degraded, failed, not_tried, ok};
use crate::experiments::coexistence::yield_of;
use crate::machine::{Machine, spell_cuda};
use crate::observed::{Lenient, LoadedCupti, Run};
use crate::task::Feature;
use crate::trial::TrialOutcome;

const WITHOUT_SAMPLING: &str = "kernel times, launch counts and call sites; there are no stalls or source lines";
const WITHOUT_TRACING: &str = "stalls, source lines, launch counts and call sites; kernels have no times";
const GRANT_PERMISSION: &str = "run as root with CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN), or allow every user: \
    on the host, put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/nvidia-profiling.conf, \
    rebuild the initramfs and reboot";
const OUT_OF_DEVICE_MEMORY: u64 = 2;

/// Each is absent if what it needs is missing.
#[derive(Default)]
pub struct Trials {
    traced: Option<Run>,
    sampled: Option<Run>,
    both: Option<Run>,
    /// CUPTI accepted the sampler, and then shut down for lack of permission.
    is_refused_late: bool,
    /// The check that explains why a trial is absent.
    blocked_by: &'static str,
}

impl Trials {
    pub fn run(machine: &Machine) -> Self {
        if machine.obstacle().is_some() {
            return Self { blocked_by: super::driver::failed_check(machine), ..Self::default() };
        }
        let traced = machine.try_features(&[Feature::Tracing]);
        let (cupti, refusal) = (traced.cupti(), &traced.observed["subscription_refused"]);
        let blocked_by = match refusal["code"].as_u64() {
            _ if cupti.is_none() => "libcupti",
            Some(code) if code == u64::from(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) => "competing_profiler",
            Some(_) => "libcupti_match",
            None => "",
        };
        let sampled = blocked_by.is_empty().then(|| machine.try_features(&[Feature::Sampling]));
        let may_do_both =
            cupti.is_some_and(|cupti| cupti.samples_while_tracing) && yield_of(&traced, Feature::Tracing).is_ok();
        let mut trials = Self { traced: Some(traced), sampled, both: None, is_refused_late: false, blocked_by };
        if blocked_by.is_empty() && !trials.has_sampled() {
            trials.is_refused_late =
                matches!(machine.try_sampler(), TrialOutcome::Refused { lacks_permission: true, .. });
        }
        if may_do_both && trials.has_sampled() {
            trials.both = Some(machine.try_features(&[Feature::Sampling, Feature::Tracing]));
        }
        trials
    }

    pub fn has_sampled(&self) -> bool {
        self.sampled.as_ref().is_some_and(|run| yield_of(run, Feature::Sampling).is_ok())
    }

    /// Whoever was found to hold CUPTI's one subscription.
    pub fn holder(&self) -> Option<&str> {
        let run = self.traced.as_ref().filter(|_| self.blocked_by == "competing_profiler")?;
        Some(run.observed["subscription_refused"]["holder"].as_str().unwrap_or("another profiler"))
    }

    fn cupti(&self) -> Option<LoadedCupti> {
        self.traced.as_ref()?.cupti()
    }

    pub fn library(&self, machine: &Machine) -> Finding {
        let install = match machine.cuda_version() {
            Some(13_000..) => "pip install nvidia-cuda-cupti",
            Some(_) => "pip install nvidia-cuda-cupti-cu12",
            None => "pip install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12)",
        };
        let fix = format!("activate the engine's Python environment, or {install}, or set PPING_CUPTI to the library");
        match (self.cupti(), &self.traced, machine.chosen_cupti()) {
            (Some(cupti), ..) => ok(format!("CUPTI {} at {}", cupti.release, cupti.path)),
            (None, Some(run), _) => failed(run.completed().err().unwrap_or_default(), fix),
            (None, None, Some(path)) => {
                degraded(format!("{} was not loaded", path.display()), format!("see `{}`", self.blocked_by), "")
            }
            (None, None, None) => degraded("no libcupti is in the Python environment, and no other was tried", fix, ""),
        }
    }

    pub fn library_match(&self, machine: &Machine) -> Finding {
        let (Some(cupti), Some(run)) = (self.cupti(), &self.traced) else { return not_tried(self.blocked_by) };
        let (release, cuda) = (Release(cupti.version), machine.cuda_version().unwrap_or(0));
        let (major, minor) = machine.first_device().compute_capability();
        let found = format!("CUPTI {release} on a driver for CUDA {} and an sm_{major}{minor} GPU", spell_cuda(cuda));
        let wheel = if cuda >= 13_000 { "nvidia-cuda-cupti" } else { "nvidia-cuda-cupti-cu12" };
        let replace = format!("pip install '{wheel}=={}.*', and set PPING_CUPTI to its libcupti", spell_cuda(cuda));
        let toolkit = release.toolkit().unwrap_or_default();
        if u64::from(toolkit.0) > cuda / 1000 {
            failed(
                format!("{found}: this CUPTI is too new for the driver"),
                format!("upgrade the driver, or {replace}"),
            )
        } else if major >= 10 && toolkit < (12, 8) {
            let fix = "use CUPTI 12.8 or later: pip install -U nvidia-cuda-cupti-cu12, or a PyTorch built for cu128";
            failed(format!("{found}: this CUPTI is too old for the GPU"), fix)
        } else if self.blocked_by == "libcupti_match" {
            failed(format!("{found}: {}", run.completed().err().unwrap_or_default()), replace)
        } else if release.pc_record_size().is_none() {
            degraded(
                format!("{found}: this CUPTI is newer than this version of pping supports"),
                "upgrade pping",
                WITHOUT_SAMPLING,
            )
        } else {
            ok(found)
        }
    }

    pub fn tracing(&self) -> Finding {
        let Some(run) = self.traced.as_ref().filter(|_| self.blocked_by.is_empty()) else {
            return not_tried(self.blocked_by);
        };
        match yield_of(run, Feature::Tracing) {
            Ok(records) => ok(format!("{records} launches of a test kernel were timed")),
            Err(problem) if self.has_sampled() => degraded(problem, fix_for(run, Feature::Tracing), WITHOUT_TRACING),
            Err(problem) => failed(problem, fix_for(run, Feature::Tracing)),
        }
    }

    /// A refusal does not always come as such: it can also leave CUPTI with no stall reasons, or with no samples.
    fn is_forbidden(&self) -> bool {
        let Some(run) = self.sampled.as_ref().filter(|_| !self.has_sampled() && !self.lacks_nvperf()) else {
            return false;
        };
        match run.observed["sampling"]["code"].count() as u32 {
            CUPTI_ERROR_INSUFFICIENT_PRIVILEGES => true,
            _ if self.is_refused_late => true,
            CUPTI_SUCCESS | CUPTI_ERROR_UNKNOWN => Credentials::read().may_sample() == Some(false),
            _ => false,
        }
    }

    pub fn permission(&self) -> Finding {
        let (credentials, spell) = (Credentials::read(), |is_so| if is_so { "yes" } else { "no" });
        let facts = format!(
            "RmProfilingAdminOnly: {}, uid {}, CAP_SYS_ADMIN: {}, CAP_PERFMON: {}, in a user namespace: {}",
            credentials.admin_only.map_or("unknown", |is_set| if is_set { "1" } else { "0" }),
            credentials.user,
            spell(credentials.has_sys_admin()),
            spell(credentials.has_perfmon()),
            spell(!credentials.is_in_first_namespace)
        );
        let library_refuses = credentials.may_sample() == Some(false);
        match &self.sampled {
            Some(_) if self.is_refused_late && !library_refuses => degraded(
                format!("no permission to sample, which was found only by a trial run ({facts})"),
                format!(
                    "{GRANT_PERMISSION}. Until then, start the engine with `pping run` or `pping-vllm`, or set \
                     PPING_MODE=trace. Otherwise the permission error also stops tracing"
                ),
                WITHOUT_SAMPLING,
            ),
            Some(_) if self.is_forbidden() => {
                degraded(format!("no permission to sample ({facts})"), GRANT_PERMISSION, WITHOUT_SAMPLING)
            }
            Some(_) if self.has_sampled() && library_refuses => degraded(
                format!("sampling works, which was found only by a trial run ({facts})"),
                format!(
                    "for an engine that is started without `pping run` or `pping-vllm`, set {TRIAL_VARIABLE}={SKIP}"
                ),
                "everything under `pping run` and `pping-vllm`",
            ),
            Some(_) => ok(format!("sampling is not forbidden ({facts})")),
            None => degraded(format!("not tested ({facts})"), format!("see `{}`", self.blocked_by), ""),
        }
    }

    fn lacks_nvperf(&self) -> bool {
        self.sampled.as_ref().is_some_and(|run| run.observed["nvperf"]["error"].is_string())
    }

    pub fn nvperf(&self) -> Finding {
        let Some(run) = &self.sampled else { return not_tried(self.blocked_by) };
        let nvperf = &run.observed["nvperf"];
        match nvperf["path"].as_str() {
            Some(path) => ok(path),
            None if self.lacks_nvperf() => degraded(nvperf["error"].text(), nvperf["cure"].text(), WITHOUT_SAMPLING),
            None => not_tried("sampling"),
        }
    }

    pub fn sampling(&self) -> Finding {
        let Some(run) = &self.sampled else { return not_tried(self.blocked_by) };
        match yield_of(run, Feature::Sampling) {
            Err(_) if self.lacks_nvperf() => not_tried("libnvperf"),
            Ok(samples) => ok(format!("a test kernel gave {samples} samples")),
            Err(problem) if self.is_forbidden() => degraded(problem, "see `permission`", ""),
            Err(problem) => degraded(problem, fix_for(run, Feature::Sampling), WITHOUT_SAMPLING),
        }
    }

    pub fn both(&self) -> Finding {
        const EITHER: &str = "sampling or tracing in separate runs, with --mode sample or --mode trace";
        let Some(cupti) = self.cupti().filter(|_| self.blocked_by.is_empty()) else {
            return not_tried(self.blocked_by);
        };
        if !cupti.samples_while_tracing {
            let found = format!("CUPTI {} is not known to sample and trace together", cupti.release);
            return degraded(found, "use CUPTI 12.8 Update 1 or later (PyTorch for cu128 or newer has it)", EITHER);
        }
        let Some(run) = &self.both else { return not_tried(if self.has_sampled() { "tracing" } else { "sampling" }) };
        match yield_of(run, Feature::Sampling).and_then(|_| yield_of(run, Feature::Tracing)) {
            Ok(_) => ok("one run gave both samples and times"),
            Err(problem) => {
                degraded(problem, "choose one with --mode sample or --mode trace, or try a newer CUPTI", EITHER)
            }
        }
    }
}

fn fix_for(run: &Run, feature: Feature) -> String {
    let fallback = if run.observed["driver_code"] == OUT_OF_DEVICE_MEMORY {
        "the GPU's memory is full: run `pping doctor` while the engine is stopped"
    } else if feature == Feature::Sampling && run.observed["sampling"]["count"] == 0 {
        "another process may be using this GPU's PC sampler: stop other profilers and profiled engines on it, or \
         pause DCGM. If there is none, set PPING_CUPTI to a libcupti from the same CUDA release as the driver. \
         `pping selftest` shows more"
    } else {
        "stop other profilers on this GPU, and set PPING_CUPTI to a libcupti from the same CUDA release as the \
         driver. `pping selftest` shows more"
    };
    run.observed[feature.name()]["cure"].as_str().unwrap_or(fallback).into()
}
