//! What surrounds the GPU: partitions, other tools, helpers and settings.

use std::path::{Path, PathBuf};

use super::finding::{Finding, degraded, failed, not_tried, ok};
use crate::experiments::nvml;
use crate::machine::Machine;
use crate::observed::Lenient;

const TRACING_MAY: &str = "tracing, if the check `tracing` is ok";
/// Set by Nsight Systems and Nsight Compute in the programs that they start.
const NSIGHT_PREFIXES: [&str; 4] = ["NSYS_PROFILING_", "QUADD_", "NV_COMPUTE_PROFILER_", "NV_NSIGHT_INJECTION"];

/// The first of the running programs that has one of these names, which the kernel cuts to 15 bytes.
fn running(names: &[&'static str]) -> Option<&'static str> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut programs = processes.filter_map(|process| std::fs::read_to_string(process.path().join("comm")).ok());
    programs.find_map(|program| names.iter().copied().find(|name| program.trim_end() == &name[..name.len().min(15)]))
}

pub fn competitors(holder: Option<&str>) -> Finding {
    if let Some(holder) = holder {
        let fix = "run without Nsight, cuda-gdb, torch.profiler and Proton: pping cannot share CUPTI with them";
        return failed(format!("{holder} is using CUPTI"), fix);
    }
    let mut problems = Vec::new();
    let injected = std::env::var_os("CUDA_INJECTION64_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(other) = injected.filter(|path| !path.ends_with("libppingcupti.so")) {
        let fix = "unset CUDA_INJECTION64_PATH: the driver loads only one injection library, and `pping run` replaces this one";
        problems.push((format!("CUDA_INJECTION64_PATH is {}", other.display()), fix));
    }
    let mut names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    if let Some(name) = names.find(|name| NSIGHT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))) {
        problems.push((format!("Nsight's {name} is set"), "start the engine outside nsys and ncu"));
    }
    if let Some(program) = running(&["nv-hostengine", "dcgm-exporter"]) {
        let fix = "if sampling fails, run `dcgmi profile --pause`, and `dcgmi profile --resume` afterwards";
        problems.push((format!("DCGM's {program} is running, and may be using the GPU's performance counters"), fix));
    }
    if problems.is_empty() {
        return ok("none");
    }
    let (found, fixes): (Vec<_>, Vec<_>) = problems.into_iter().unzip();
    degraded(found.join("; "), fixes.join("; "), "the modes for which the checks `tracing` and `sampling` pass")
}

/// A set-up that NVIDIA does not promise sampling for is fine if it was seen to work.
fn unless_sampled(found: &str, has_sampled: bool, fix: &str) -> Finding {
    if has_sampled { ok(format!("{found}, and sampling works")) } else { degraded(found, fix, TRACING_MAY) }
}

pub fn mig(machine: &Machine, has_sampled: bool) -> Finding {
    let is_chosen = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|visible| visible.starts_with("MIG-"));
    if !is_chosen && !machine.devices().iter().any(|device| device.name.contains(" MIG ")) {
        return ok("not in use");
    }
    unless_sampled("the GPU is a MIG instance", has_sampled, "use a whole GPU (sudo nvidia-smi -i INDEX -mig 0)")
}

pub fn mps(has_sampled: bool) -> Finding {
    let pipes = std::env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
    if !Path::new(&pipes).join("control").exists() && running(&["nvidia-cuda-mps-server"]).is_none() {
        return ok("not in use");
    }
    unless_sampled("MPS is in use", has_sampled, "stop MPS while profiling (echo quit | nvidia-cuda-mps-control)")
}

pub fn wsl(has_sampled: bool) -> Finding {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    if !kernel.to_lowercase().contains("microsoft") && std::env::var_os("WSL_DISTRO_NAME").is_none() {
        return ok("not in use");
    }
    let fix = "on Windows, install driver 525 or later, and allow all users access to GPU performance counters under \
               Developer in the NVIDIA Control Panel";
    unless_sampled("this is WSL", has_sampled, fix)
}

pub fn nvdisasm(machine: &Machine) -> Finding {
    let still_works =
        "times, call sites, stalls, source lines and occupancy; there are no SASS listings, stall causes or roofline";
    machine.nvdisasm().map_or_else(|(found, fix)| degraded(found, fix, still_works), ok)
}

pub fn nvml(machine: &Machine) -> Finding {
    if machine.devices().is_empty() {
        return not_tried(super::driver::failed_check(machine));
    }
    let run = machine.try_nvml();
    let problem = match run.completed().map(|observed| &observed["readings"][0]) {
        Ok(readings) if readings["sm_clock_hz"].is_null() => "NVML does not report the GPU's clock".into(),
        Ok(readings) => {
            let gpm = if readings["sm_active"].is_null() { "without" } else { "with" };
            return ok(format!("NVML reports {}, {gpm} GPM counters", run.observed["uuid"].text()));
        }
        Err(problem) => problem,
    };
    let fix = if nvml::is_absent(&run) { nvml::INSTALL } else { "check that `nvidia-smi -q` shows this GPU" };
    degraded(problem, fix, "everything except clocks, power, throttling and other NVML readings")
}

pub fn socket_directory(directory: &Result<PathBuf, String>) -> Finding {
    let fix = "set PPING_RUNTIME_DIR to a directory that you own, on a file system that is not mounted noexec";
    let unusable = |found: &str| Finding { still_works: "reports of existing captures", ..failed(found, fix) };
    match directory {
        Ok(directory) => ok(directory.to_string_lossy()),
        Err(problem) => unusable(problem.split(". Set ").next().unwrap_or(problem)),
    }
}

pub fn variables(complaints: &[String]) -> Finding {
    if complaints.is_empty() {
        return ok("all PPING_ variables are valid");
    }
    degraded(
        complaints.join("; "),
        "correct or unset each of these variables",
        "`pping run`, which ignores an invalid setting",
    )
}
