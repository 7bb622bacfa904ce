//! The result codes of both interfaces, and the violations that go with some of them.
//!
//! Each misuse prints `stand-in violation:` with the number of its rule. What would hang or crash on real hardware is
//! reported in the same way, and the program goes on. The result is what the call returns or does. Without one, the
//! call works as usual.
//!
//! - Rule 7.6: Any CUPTI call after `subscriber_taken` has refused the client. A second subscriber in the process gets
//!   39, the first one's name, and no line.
//! - Rule 7.7: Old and `_v2` activity calls mixed. Result: 39.
//! - Rule 7.8: Unknown subscriber; a domain or callback id that the release lacks. Result: 1.
//! - Rule 7.9: A null pointer or context, a wrong `size`, or `pPriv` set. Result: 1.
//! - Rule 7.10: Stall reasons asked for before `Enable`. Result: 0, with no reasons.
//! - Rule 7.11: Draining or configuring without `Enable`; configuring while sampling. A needless `Disable` gets 7 and
//!   no line. Result: 7.
//! - Rule 7.12: A bad attribute value; an unknown attribute. Result: 7; 1, also as its status.
//! - Rule 7.13: `Start` or `Stop` without start/stop control, or twice. Result: 7.
//! - Rule 7.14: Sampling a second context on one GPU. Result: 7.
//! - Rule 7.15: A sampling call on a destroyed context. Result: 3.
//! - Rule 7.16: PC records of another release's stride, short stall arrays, or a missing or freed configuration buffer.
//!   With `stall_indices_kept`: freed indices. Result: 1.
//! - Rule 7.17: The configuration buffer passed to `GetData`.
//! - Rule 7.18: Samples left undrained at module unload or context destruction, unless a fault hinders draining.
//!   Result: lost, and counted as dropped.
//! - Rule 7.19: Two `GetData` calls at once on a context. With `module_race`: one outside a resource callback, just
//!   after another thread's module load or unload.
//! - Rule 7.20: `Stop` in continuous mode without synchronizing first.
//! - Rule 7.21: Freeing a shared kernel name; noticed at the next flush or drain.
//! - Rule 7.22: A driver call inside `InitializeInjection` or a callback, other than synchronizing in an API callback;
//!   synchronizing during a capture. Result: 800; 900, then 901.
//! - Rule 7.23: A flush before registering buffer callbacks, or from a buffer, resource or state callback. Result: 7.
//! - Rule 7.24: A null buffer callback; declining a request before 12.9; a misaligned buffer, or one that is still in
//!   use; a promise of zeroed buffers when `foreign_tracer` strikes. Result: 1; records dropped.
//! - Rule 7.25: An unknown activity kind; kind 3; a graph under serialized sampling. Result: 21; graphs untimed; no
//!   samples.
//! - Rule 7.26: Sampling together with kernel tracing before 12.8. Result: 14.
//! - Rule 7.27: `cuptiFinalize`; a late or repeated timestamp callback; any CUPTI call in a forked child, or a flush or
//!   sampling call after CUPTI's exit handler. Result: 27; as usual; 15.
//! - Rule 9.5: NVML: two GPM samples no more than 100 ms apart. Result: 2.
//! - Rule 11.1: With `decoder_race`: the decoder adds a PC while `GetData` runs.
//! - Rule 11.5: With `disable_deadlocks`: `Disable` before the last kernel's simulated end, without synchronizing; or
//!   outside a resource callback, without the context being current.
//! - Rule 11.6: With `flush_ends_callbacks`: a forced flush while sampling is enabled. Result: callbacks and tracing
//!   stop.
//! - Rule 11.11: PM sampling: calls out of order, an unknown object, or the wrong image. Result: 1.

use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;

use crate::fault::Fault;
use crate::ffi::NullPointer;
use crate::profile::faults;

pub type Cuda<T = ()> = Result<T, CudaError>;
pub type Cupti<T = ()> = Result<T, CuptiError>;

macro_rules! codes {
    ($type:ident $success:literal $prefix:literal $($name:ident = $code:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $type(pub u32);

        impl $type {
            $(pub const $name: Self = Self($code);)*

            /// The enumerator's name as a C string.
            pub fn name(self) -> Option<*const c_char> {
                let name = match self {
                    Self(0) => concat!($success, "\0"),
                    $(Self::$name => concat!($prefix, stringify!($name), "\0"),)*
                    _ => return None,
                };
                Some(name.as_ptr().cast())
            }
        }
    };
}

codes! { CudaError "CUDA_SUCCESS" "CUDA_ERROR_"
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEINITIALIZED = 4, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209,
    UNSUPPORTED_LIMIT = 215, JIT_COMPILER_NOT_FOUND = 221, FILE_NOT_FOUND = 301, INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600, CONTEXT_IS_DESTROYED = 709,
    HOST_MEMORY_ALREADY_REGISTERED = 712, HOST_MEMORY_NOT_REGISTERED = 713, NOT_PERMITTED = 800, NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900, STREAM_CAPTURE_INVALIDATED = 901, STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNMATCHED = 903, CAPTURED_EVENT = 907, GRAPH_EXEC_UPDATE_FAILURE = 910, UNKNOWN = 999,
}

codes! { CuptiError "CUPTI_SUCCESS" "CUPTI_ERROR_"
    INVALID_PARAMETER = 1, INVALID_DEVICE = 2, INVALID_CONTEXT = 3, INVALID_OPERATION = 7, OUT_OF_MEMORY = 8,
    HARDWARE = 9, PARAMETER_SIZE_NOT_SUFFICIENT = 10, API_NOT_IMPLEMENTED = 11, MAX_LIMIT_REACHED = 12,
    NOT_READY = 13, NOT_COMPATIBLE = 14, NOT_INITIALIZED = 15, INVALID_STREAM = 20, INVALID_KIND = 21,
    DISABLED = 23, INVALID_MODULE = 24, HARDWARE_BUSY = 26, NOT_SUPPORTED = 27,
    VIRTUALIZED_DEVICE_NOT_SUPPORTED = 33, INSUFFICIENT_PRIVILEGES = 35, MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES = 40, CONFIDENTIAL_COMPUTING_NOT_SUPPORTED = 41,
    CMP_DEVICE_NOT_SUPPORTED = 42, MIG_DEVICE_NOT_SUPPORTED = 43, SLI_DEVICE_NOT_SUPPORTED = 44,
    WSL_DEVICE_NOT_SUPPORTED = 45, HES_TRACE_NOT_SUPPORTED_ON_MPS = 47, UNKNOWN = 999,
}

impl From<NullPointer> for CudaError {
    fn from(_: NullPointer) -> Self {
        Self::INVALID_VALUE
    }
}

impl From<NullPointer> for CuptiError {
    fn from(_: NullPointer) -> Self {
        Self::INVALID_PARAMETER.violating("7.9", "a required pointer is null")
    }
}

impl CuptiError {
    /// Reports the misuse that this code answers, since a client may ignore the code.
    pub fn violating(self, rule: &str, misuse: impl Display) -> Self {
        violation(rule, misuse);
        self
    }
}

pub fn violation(rule: &str, misuse: impl Display) {
    print_line(format_args!("stand-in violation: {rule} {misuse}"));
    if faults().has(Fault::ViolationsCrash) {
        std::process::abort();
    }
}

/// One write and no lock: lines of several threads stay whole, and a forked child cannot hang here.
pub fn print_line(line: impl Display) {
    let mut bytes = Vec::new();
    let _ = writeln!(bytes, "{line}");
    // SAFETY: the pointer and length are those of `bytes`.
    unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
}
