//! Settings that the command and the library must read alike. Errors say what a good value looks like.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub const DEFAULT_PERIOD: Period = Period::PowerOfTwo(16);
/// In percent of wall time.
pub const DEFAULT_OVERHEAD_BUDGET: f64 = 1.0;
const SOCKET_NAME: &str = "collector.sock";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Both where CUPTI allows it, else sampling, else tracing.
    #[default]
    Auto,
    Both,
    Sample,
    Trace,
}

impl Mode {
    const NAMES: [(Self, &str); 4] =
        [(Self::Auto, "auto"), (Self::Both, "both"), (Self::Sample, "sample"), (Self::Trace, "trace")];
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        named(&Self::NAMES, text).ok_or("use auto, both, sample or trace")
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(Self::NAMES[*self as usize].1)
    }
}

/// How graph replays are timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphMode {
    /// Node by node at first, and as wholes once that is safer or the cost exceeds the budget.
    #[default]
    Auto,
    Nodes,
    Whole,
    /// As `Auto`, with the GPU's own timing of kernels where it has that.
    Hardware,
}

impl GraphMode {
    const NAMES: [(Self, &str); 4] =
        [(Self::Auto, "auto"), (Self::Nodes, "nodes"), (Self::Whole, "whole"), (Self::Hardware, "hardware")];
}

impl FromStr for GraphMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        named(&Self::NAMES, text).ok_or("use auto, nodes, whole or hardware")
    }
}

impl fmt::Display for GraphMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(Self::NAMES[*self as usize].1)
    }
}

fn named<T: Copy>(names: &[(T, &str)], text: &str) -> Option<T> {
    names.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim())).map(|&(value, _)| value)
}

/// A percentage from text such as `0.5` or `2%`.
pub fn parse_budget(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').unwrap_or(text).trim().parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("use a percentage from 0 to 100, such as 0.5")
}

/// How often each SM is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// Once in 2^N cycles.
    PowerOfTwo(u32),
    /// Left to CUPTI: setting it has been seen to stop sampling on some Blackwell cards.
    Cupti,
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(exponent @ 5..=31) => Ok(Self::PowerOfTwo(exponent)),
            _ if text.trim() == "cupti" => Ok(Self::Cupti),
            _ => Err("use a number N from 5 to 31, for one sample every 2^N cycles, or `cupti` for CUPTI's default"),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PowerOfTwo(exponent) => write!(out, "{exponent}"),
            Self::Cupti => out.write_str("cupti"),
        }
    }
}

/// What is recorded besides the GPU's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded {
    pub api: bool,
    pub sync: bool,
    pub memory: bool,
    pub threads: bool,
    pub nvtx: bool,
    pub host: bool,
}

impl Recorded {
    fn switches(&mut self) -> [(&'static str, &mut bool); 6] {
        let Self { api, sync, memory, threads, nvtx, host } = self;
        [("api", api), ("sync", sync), ("memory", memory), ("threads", threads), ("nvtx", nvtx), ("host", host)]
    }
}

impl Default for Recorded {
    fn default() -> Self {
        Self { api: false, sync: true, memory: true, threads: true, nvtx: true, host: true }
    }
}

/// Changes to the defaults, applied from left to right.
impl FromStr for Recorded {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut recorded = Self::default();
        for word in text.to_ascii_lowercase().split(',').map(str::trim) {
            let (wanted, is_on) = match word.strip_prefix('-') {
                _ if word == "none" => ("all", false),
                Some(name) => (name, false),
                None => (word.strip_prefix('+').unwrap_or(word), true),
            };
            let named = recorded.switches().into_iter().filter(|(name, _)| wanted == *name || wanted == "all");
            if named.map(|(_, switch)| *switch = is_on).count() == 0 {
                return Err("use api, sync, memory, threads, nvtx, host, all or none, separated by commas, and \
                            put a minus before a name to turn it off");
            }
        }
        Ok(recorded)
    }
}

/// What is on.
impl fmt::Display for Recorded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on: Vec<_> = { *self }.switches().into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect();
        if on.is_empty() { out.write_str("none") } else { out.write_str(&on.join(",")) }
    }
}

/// Samples of each host thread per second.
pub fn parse_host_rate(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().ok().filter(|rate| (1..=10_000).contains(rate)).ok_or("use a whole number from 1 to 10000")
}

pub fn parse_switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "1" | "true" | "yes" => Ok(true),
        "off" | "0" | "false" | "no" => Ok(false),
        _ => Err("use on or off"),
    }
}

/// Bytes from text such as `4G`, `1.5GiB`, `512MB`, or Kubernetes' `4Gi` and `4e9`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    const FIX: &str = "use a size above zero, such as 512M, 4G or 4Gi";
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let shift = match unit.strip_suffix('b').unwrap_or(unit) {
        "" => 0,
        "k" | "ki" => 10,
        "m" | "mi" => 20,
        "g" | "gi" => 30,
        "t" | "ti" => 40,
        "p" | "pi" => 50,
        "e" | "ei" => 60,
        _ => return Err(FIX),
    };
    let bytes = number.trim_end().parse::<f64>().map_err(|_| FIX)? * (1u64 << shift) as f64;
    if (1.0..i64::MAX as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(FIX) }
}

/// Where unpacked libraries and sockets may go, best first. The command uses the first that it can write to.
pub fn runtime_directories(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = path("PPING_RUNTIME_DIR") {
        return vec![chosen];
    }
    let cache = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let private = format!("pping-{}", rustix::process::geteuid().as_raw());
    let temporary = path("TMPDIR").into_iter().chain(["/tmp".into(), "/dev/shm".into()]);
    cache.map(|cache| cache.join("pping")).into_iter().chain(temporary.map(|root| root.join(&private))).collect()
}

/// The socket of `pping collect` in a runtime directory.
pub fn default_socket(runtime_directory: PathBuf) -> PathBuf {
    runtime_directory.join(SOCKET_NAME)
}
