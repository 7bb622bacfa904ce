//! Whether the sampler's device memory fits beside a program's, and above all beside vLLM's.
//!
//! vLLM sizes its KV cache in one of three ways. An extensible cache takes what is free, and so makes room for the
//! sampler. Otherwise vLLM claims a share of a GPU's whole memory, and refuses to start if less than that is free. Or
//! the cache has a fixed size, which may have been chosen to fill the GPU.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::options::{FixedCache, Options};
use crate::installation::vllm_release;
use crate::recording::Variables;

const MIB: f64 = (1 << 20) as f64;
/// CUPTI's default.
const SAMPLER_MIB: f64 = 512.0;
/// An allowance for what vLLM itself keeps outside its share: the CUDA context and NCCL's buffers.
const ENGINE_SHARE: f64 = 0.02;
/// An allowance for all that vLLM holds besides its weights and a fixed cache: activations and graphs too.
const WORKING_SHARE: f64 = 0.25;
const DEFAULT_UTILIZATION: f64 = 0.92;
const EXTENSIBLE_BY_DEFAULT_FROM: (u32, u32) = (0, 36);
/// Where the GPUs' size cannot be told.
const SMALL_GPU_MIB: f64 = 24.0 * 1024.0;
/// The driver keeps up to this much of an unused GPU, and vLLM does not count it in the whole.
const RESERVED_MIB: f64 = 1024.0;
const TIMEOUT: Duration = Duration::from_secs(5);
const OVERRULE: &str = "set PPING_MODE=auto";

/// For any program: the sampler must not take half of what is left.
pub fn in_free_memory(free_bytes: u64) -> Option<String> {
    let free = free_bytes as f64 / MIB;
    (free < 2.0 * SAMPLER_MIB).then(|| {
        format!(
            "the GPU has only {free:.0} MB free, and the sampler takes {SAMPLER_MIB} MB. \
             To sample, free some memory or set a smaller PPING_HARDWARE_BUFFER"
        )
    })
}

/// Why `command` should only be traced, if it is vLLM or takes vLLM's options for memory.
pub fn beside_vllm(program: &Path, command: &[OsString]) -> Option<String> {
    let options = Options::read(vllm_arguments(command)?);
    let is_extensible = || vllm_release(program).is_some_and(|release| release >= EXTENSIBLE_BY_DEFAULT_FROM);
    if options.fixed_cache().is_none() && options.has_extensible_cache().unwrap_or_else(is_extensible) {
        return None;
    }
    let sizes = ask_nvidia_smi("memory.total");
    let gpu = sizes.iter().copied().filter(|&mib| mib >= 1024.0).reduce(f64::min);
    let (size, whole) = (gpu.map_or("unknown size".into(), gigabytes), gpu.unwrap_or(SMALL_GPU_MIB));
    // Which of the other GPUs vLLM will use is not known here.
    let in_use = sizes.first().and_then(|total| Some(total - ask_nvidia_smi("memory.free").first()?));
    let in_use = in_use.filter(|&mib| mib > RESERVED_MIB);
    let room = whole - in_use.unwrap_or(0.0) - SAMPLER_MIB;
    let in_use = in_use.map_or(String::new(), |mib| format!(", of which {} are in use", gigabytes(mib)));
    let lack = format!("the sampler's {SAMPLER_MIB} MB may not fit on a GPU of {size}{in_use}");

    if let Some(FixedCache { flag, bytes }) = options.fixed_cache() {
        let needed = bytes.zip(options.model().and_then(weights_bytes)).map(|(cache, weights)| cache + weights);
        let fits = needed.is_some_and(|bytes| bytes / MIB + WORKING_SHARE * whole <= room);
        let fix = format!("To sample, leave that much memory unused and {OVERRULE}");
        if !fits {
            return Some(format!("{flag} fixes the size of the KV cache, so {lack}. {fix}"));
        }
    }
    // vLLM checks this share even beside a fixed cache.
    let utilization = options.memory_utilization().unwrap_or(DEFAULT_UTILIZATION);
    let most = room / whole - ENGINE_SHARE;
    (utilization > most).then(|| {
        let most = (most.max(0.0) * 100.0).floor() / 100.0;
        format!("at a --gpu-memory-utilization of {utilization}, {lack}. To sample, use {most:.2} or {OVERRULE}")
    })
}

/// What follows `vllm` or `python -m vllm.…`; or all, if some other program is given vLLM's flags by their full names.
fn vllm_arguments(command: &[OsString]) -> Option<&[OsString]> {
    let names_vllm = |(at, word): (usize, &OsString)| match word.to_string_lossy() {
        module if at > 0 && command[at - 1] == "-m" => module.split('.').next() == Some("vllm"),
        _ => Path::new(word).file_name().is_some_and(|name| name == "vllm"),
    };
    let is_its_flag = |word: &OsString| {
        let word = word.to_string_lossy().replace('_', "-");
        word.starts_with("--gpu-memory-utilization") || word.starts_with("--kv-cache-memory")
    };
    match command.iter().enumerate().position(names_vllm) {
        Some(at) => command.get(at + 1..),
        None => command.iter().any(is_its_flag).then_some(command),
    }
}

/// Of a model in a local folder. All ranks together hold them, so for one GPU this is an upper bound.
fn weights_bytes(model: &str) -> Option<f64> {
    let files = Path::new(model).read_dir().ok()?.flatten().map(|entry| entry.path());
    let weights = files.filter(|file| file.extension().is_some_and(|kind| kind == "safetensors"));
    weights.filter_map(|file| Some(file.metadata().ok()?.len() as f64)).reduce(|sum, bytes| sum + bytes)
}

fn gigabytes(mib: f64) -> String {
    format!("{:.0} GB", mib / 1024.0)
}

/// MiB for each visible GPU. From a child, since NVML would leave its threads in the process that becomes vLLM.
fn ask_nvidia_smi(quantity: &str) -> Vec<f64> {
    let ask = || {
        let (answers, their_end) = UnixStream::pair().ok()?;
        answers.set_read_timeout(Some(TIMEOUT)).ok()?;
        let mut child = Command::new("nvidia-smi")
            .args([&format!("--query-gpu={quantity}"), "--format=csv,noheader,nounits"])
            .args(Variables::path("CUDA_VISIBLE_DEVICES").map(|visible| format!("--id={}", visible.display())))
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(their_end))
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let mut text = String::new();
        let has_ended = answers.take(1 << 16).read_to_string(&mut text).is_ok();
        let _ = child.kill();
        // One that is stuck in the driver may not even die.
        if has_ended {
            let _ = child.wait();
        }
        Some(text)
    };
    ask().unwrap_or_default().lines().filter_map(|line| line.trim().parse::<u32>().ok()).map(f64::from).collect()
}
