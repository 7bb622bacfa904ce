//! A stand-in for CUDA 13's runtime, cuBLAS and NCCL, so that PyTorch and vLLM run on the stand-in driver.
//!
//! NVIDIA's own libraries need private tables of the real driver. This one uses the public driver API, and is preloaded
//! in front of them: a function that is not here reaches NVIDIA's library, and fails there. It is for tests only, and
//! `pping` does not carry it. `docs/internals/stand-in.md` is the manual.
//!
//! Each call raises the runtime's callback, and the driver's callbacks come inside it with the same correlation id. The
//! names of the cuBLAS kernels follow real traces, but their tiles and the layout of their arguments are our own. Code
//! that has NVIDIA's runtime built in, such as cuDNN and kernels in the CuTe DSL, does not run.

mod api;
mod blas;
mod code;
mod device;
mod driver;
#[allow(dead_code)]
#[path = "../../src/ffi.rs"]
mod ffi;
mod launch;
mod library_kernels;
mod memory;
mod nccl;
mod stream;
