//! CUPTI's result codes, with what each means to someone who wanted a profile.

use crate::bindings::*;

/// A CUPTI call that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} returned {code}")]
pub struct CuptiError {
    pub call: &'static str,
    pub code: CUptiResult,
}

impl CuptiError {
    pub fn check(call: &'static str, code: CUptiResult) -> Result<(), Self> {
        if code == CUPTI_SUCCESS { Ok(()) } else { Err(Self { call, code }) }
    }

    /// The cause and its fix, then the call and the code.
    pub fn explain(&self) -> String {
        format!("{} ({self})", self.cause_and_fix())
    }

    pub fn cause_and_fix(&self) -> &'static str {
        match self.code {
            CUPTI_ERROR_INSUFFICIENT_PRIVILEGES => {
                "this user has no permission to read GPU performance counters. Run as root, give the container \
                 CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN), or load the nvidia module with \
                 NVreg_RestrictProfilingToAdminUsers=0 and reboot"
            }
            CUPTI_ERROR_HARDWARE_BUSY => {
                "another tool is using the GPU's performance counters. Stop the other profiler, or run `dcgmi \
                 profile --pause` if DCGM is on this machine"
            }
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
                "another profiler is using CUPTI in this process, and pping cannot share it. Run without Nsight, \
                 cuda-gdb, torch.profiler and Proton"
            }
            CUPTI_ERROR_NOT_COMPATIBLE => {
                "this CUPTI cannot sample and trace in the same run. Use CUPTI 12.8 Update 1 or later, or choose \
                 one with --mode sample or --mode trace"
            }
            CUPTI_ERROR_NOT_INITIALIZED | CUPTI_ERROR_INVALID_DEVICE | CUPTI_ERROR_UNKNOWN => {
                "this libcupti may be incompatible with the driver or the GPU. Set PPING_CUPTI to one that is no \
                 newer than the CUDA version in nvidia-smi and no older than the GPU"
            }
            CUPTI_ERROR_OUT_OF_MEMORY => {
                "CUPTI ran out of memory. Try a smaller --hardware-buffer or a longer --period"
            }
            CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED | CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
                "this virtual GPU does not allow profiling. Ask the host's administrator to enable profiling for the vGPU"
            }
            CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED => {
                "the GPU is in confidential computing mode. Its devtools mode allows tracing; sampling needs confidential computing to be off"
            }
            CUPTI_ERROR_MIG_DEVICE_NOT_SUPPORTED => "CUPTI refuses this MIG instance. Use a whole GPU",
            CUPTI_ERROR_WSL_DEVICE_NOT_SUPPORTED => {
                "CUPTI refuses this WSL setup. Use driver 525 or later, and allow access to GPU performance \
                 counters in the NVIDIA Control Panel"
            }
            CUPTI_ERROR_NOT_SUPPORTED | CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED | CUPTI_ERROR_SLI_DEVICE_NOT_SUPPORTED => {
                "this GPU or its configuration does not support this kind of profiling. `pping doctor` shows what does work"
            }
            _ => "CUPTI refused. `pping doctor` checks the setup",
        }
    }
}
