//! The driver and the GPUs.

use super::finding::{Finding, Status, degraded, failed, not_tried, ok};
use crate::machine::{Machine, OLDEST_CUDA, spell_cuda};
use crate::observed::{Device, Lenient};

const NO_DEVICE: u64 = 100;
const INSTALL: &str = "install NVIDIA's driver, release 525 or later. In a container, start it with `--gpus all` and \
                       NVIDIA_DRIVER_CAPABILITIES=compute,utility";

pub fn driver(machine: &Machine) -> Finding {
    let observed = &machine.driver.observed;
    let name = match machine.driver_version() {
        _ if machine.is_simulated() => "the stand-in driver (simulated)".into(),
        Some(version) => format!("driver {version}"),
        None => "a driver".to_owned(),
    };
    let found = format!("{name} for CUDA {}", machine.cuda_version().map_or("?".into(), spell_cuda));
    let problem = match (machine.driver.completed(), observed["driver_code"].count()) {
        (Err(problem), code) if code != NO_DEVICE => problem,
        _ if machine.cuda_version() < Some(OLDEST_CUDA) => return failed(found, INSTALL),
        _ => return ok(found),
    };
    let fix = match observed["driver_code"].count() {
        _ if observed["loaded"].is_null() => INSTALL,
        34 => "libcuda is the toolkit's stub: remove the `stubs` directory from LD_LIBRARY_PATH",
        802 => "the system is not ready: start the fabric manager (systemctl start nvidia-fabricmanager)",
        803 => "libcuda and the kernel module are from different releases: reboot, or remove the other libcuda",
        804 => "this GPU cannot use the forward-compatible libcuda: remove `cuda/compat` from the library search path",
        805..=809 => "MPS does not answer: restart nvidia-cuda-mps-control, or unset CUDA_MPS_PIPE_DIRECTORY",
        _ => "check that `nvidia-smi` works, and that /dev/nvidia-uvm exists (nvidia-modprobe -u -c 0)",
    };
    failed(problem, fix)
}

pub fn gpu(machine: &Machine) -> Finding {
    let devices = machine.devices();
    if devices.is_empty() {
        if machine.driver.completed().is_err() && machine.driver.observed["driver_code"] != NO_DEVICE {
            return not_tried("driver");
        }
        return match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => failed(
                format!("no GPU is visible with CUDA_VISIBLE_DEVICES={visible:?}"),
                "unset CUDA_VISIBLE_DEVICES, or set it to an index that `nvidia-smi -L` lists",
            ),
            Err(_) => failed("the driver lists no GPU", "check `nvidia-smi -L`. Start a container with `--gpus all`"),
        };
    }
    let describe = |same: &[Device]| {
        let ((major, minor), Device { name, sm_count, .. }) = (same[0].compute_capability(), &same[0]);
        format!("{} x {name}, compute capability {major}.{minor}, {sm_count} SMs", same.len())
    };
    let found = devices.chunk_by(|a, b| a.name == b.name).map(describe).collect::<Vec<_>>().join("; ");
    if devices[0].compute_capability() >= (7, 5) {
        return ok(found);
    }
    let fix = "use a GPU of compute capability 7.5 or later, and put it first in CUDA_VISIBLE_DEVICES";
    degraded(found, fix, "possibly `pping run` with a CUDA 12 libcupti, but this cannot be checked")
}

/// The id of the check that explains why no kernel can run here.
pub fn failed_check(machine: &Machine) -> &'static str {
    if driver(machine).status == Status::Ok { "gpu" } else { "driver" }
}
