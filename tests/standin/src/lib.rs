//! A stand-in for NVIDIA's driver (`libcuda.so.1`) and for CUPTI, so that the profiler runs without a GPU.
//!
//! Kernels compute nothing and take no wall time: each launch yields the activity record and the PC samples that the
//! profile in `PPING_SIMULATE` lists for it. Misuse of CUPTI prints a violation.
//! `docs/internals/stand-in.md` is the manual.
//!
//! - `driver` and `cupti` are the two C interfaces; the `libcupti` files only forward to the latter.
//! - `model` is the simulated machine. It sits behind one lock, which is never held while client code runs.
//!
//! Layouts are written out here and checked against NVIDIA's headers, never shared with the profiler: one mistake
//! would hide another. Only 64-bit Linux is supported. Programs linked to the CUDA runtime also need `../runtime`.
//!
//! # What is modelled
//!
//! - Start-up: The first `cuInit` loads `CUDA_INJECTION64_PATH` and calls `InitializeInjection`. Other threads can ask
//!   about devices meanwhile. In a child forked after `cuInit`, driver calls fail with code 3.
//! - Code: Modules and libraries come from cubins of any architecture, or from fat binaries, which may be compressed
//!   only if the stand-in runtime is loaded. Where the real driver would compile a fat binary's PTX, its newest older
//!   cubin is used. PTX alone gives code 221, and anything else code 200. A library becomes a module in a context at
//!   its first use there, and its kernels run in the context of their stream. Handles are used again once their objects
//!   are gone.
//! - Memory: Device memory is host memory that is only backed once it is touched. Copies and memsets move real bytes,
//!   also in graphs. Each lasts 1 µs plus its size over the memory bandwidth, or over 25 GB/s to and from the host.
//! - Virtual memory: Ranges are reserved and mapped in multiples of 2 MiB. Physical memory counts against its device
//!   until it is released and unmapped. A new mapping holds zeros, whatever its handle held before.
//! - IPC: An opened allocation is zeroed memory of the same size, and an opened event has always happened.
//! - Tensor maps: A tensor map holds the tensor's address, and then zeros.
//! - Time: The GPU's clock is steady, and starts at the wall clock's time. Activity records are on `CLOCK_REALTIME`,
//!   even if that jumps, or on the clock of a registered timestamp callback. An operation starts now, or when the
//!   previous one on its stream ends if that is later. Synchronizing does not wait, so a busy stream's times run ahead
//!   of the wall clock.
//! - Real time: With `real_time`, synchronizations, blocking copies and copies to pageable memory return when the work
//!   has ended, and queries give code 600 until then. An operation's record is kept back until it ends, so a kernel
//!   with a long `duration_ns` looks like a hang. Bytes still move, host functions still run and samples still come at
//!   the launch.
//! - Callbacks: Only enabled ones are raised, on the calling thread, with the real ids and parameter structs. Their
//!   data is overwritten on return, and so is a cubin at unload. Every driver call takes a correlation id, unless it is
//!   inside a call of the runtime.
//! - Graphs: A node's id is `graph id << 32 | index`. Capturing or adding a node raises `GRAPHNODE_CREATED` inside that
//!   call. Cloning and instantiating raise `CREATED`, then `CLONED`, for each node under a new id. Child graphs are
//!   cloned when added and again when instantiated. A recapture changes the nodes in order, and raises nothing.
//! - Replays: Nodes run one after another. Records carry the launch's correlation id and the executable graph's ids,
//!   which survive updates.
//! - Tracing: There are records of kernels, copies, peer copies, memsets, allocations, synchronizations, driver and
//!   runtime calls, and whole graphs. Other kinds can be enabled, but yield no records. A worker thread completes full
//!   buffers, out of order. Partly filled ones wait for a flush. A launch waits up to a second for a client that is
//!   more than two buffers behind.
//! - Sampling: `Enable` opens `libnvperf_host.so` by name, and gives code 15 without it. Samples can be drained 2 ms
//!   after a launch, and at once after a synchronization, at module unload and at context destruction. `Disable` puts
//!   the rest in the configuration buffer. So does a module load that follows an unload, until `GetData` takes them.
//!   Stall indices are sparse and shuffled, and include the `_not_issued` counts and two bookkeeping counters.
//! - Several subscribers: They work from CUPTI 13.3 on, if each one allows it. With the `_v2` calls each has its own
//!   kinds and buffers, and gets its records at a flush. Only the first has callbacks.
//! - PM sampling: A process can have one session, with a sample for each interval in which the GPU has work queued.
//!   Every metric's value is the interval's cycles.
//! - Hardware tracing: It is refused with code 27 below compute capability 10.0. Otherwise it takes
//!   `graph_node_cost_ns` away.
//! - CUPTI's log: From 13.0 on, if `NVLOG_CONFIG_FILE` asks for standard error, there is a line for each failed call,
//!   and one for the subscription.
//! - Exit: CUPTI registers an exit handler at the first subscription, the first activity kind and the first sampling
//!   `Enable`.
//! - Cubin hash: `cuptiGetCubinCrc` gives the real library's weak hash: 32-bit FNV-1a over the length and `2 *
//!   ceil(log2(length))` evenly spaced bytes. A registered hash callback replaces it in PC records.
//!
//! These are not modelled: the JIT compiler and linker, arrays and textures, shareable memory handles,
//! `CUDA_VISIBLE_DEVICES`, conditional graph nodes, the implicit ordering of the legacy default stream, and
//! `cuptiGetSassToSourceCorrelation`. A kernel's arguments are never read.

mod cubin;
mod cupti;
mod driver;
mod fault;
mod ffi;
mod model;
mod nvml;
mod process;
mod profile;
mod release;
mod status;
