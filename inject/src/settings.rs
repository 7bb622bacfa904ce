//! The library's settings, from the environment. A bad value gives a message and the default.

use std::path::PathBuf;

use wire::settings::{self, DEFAULT_OVERHEAD_BUDGET, DEFAULT_PERIOD, GraphMode, Mode, Period, Recorded};

use crate::host::variable;

pub struct Settings {
    pub mode: Mode,
    pub period: Period,
    pub graphs: GraphMode,
    /// In percent of wall time.
    pub overhead_budget: f64,
    pub stacks: bool,
    pub recorded: Recorded,
    /// A fixed number of samples of each host thread per second.
    pub host_rate: Option<u64>,
    pub hardware_buffer: Option<u64>,
    pub cupti: Option<PathBuf>,
    /// Where a collector may listen, best first.
    pub sockets: Vec<PathBuf>,
    pub complaints: Vec<String>,
}

pub fn is_disabled() -> bool {
    variable("PPING_DISABLE").is_some_and(|value| settings::parse_switch(&value.to_string_lossy()) == Ok(true))
}

impl Settings {
    pub fn from_environment() -> Self {
        let mut complaints = Vec::new();
        let sockets = match variable("PPING_SOCKET") {
            Some(socket) => vec![socket.into()],
            None => settings::runtime_directories(variable).into_iter().map(settings::default_socket).collect(),
        };
        let mut recorded: Recorded = read("PPING_RECORD", str::parse, &mut complaints).unwrap_or_default();
        recorded.threads &= crate::thread_times::are_kept();
        Self {
            recorded,
            host_rate: read("PPING_HOST_RATE", settings::parse_host_rate, &mut complaints),
            mode: read("PPING_MODE", str::parse, &mut complaints).unwrap_or_default(),
            period: read("PPING_PERIOD", str::parse, &mut complaints).unwrap_or(DEFAULT_PERIOD),
            graphs: read("PPING_GRAPHS", str::parse, &mut complaints).unwrap_or_default(),
            overhead_budget: read("PPING_OVERHEAD_BUDGET", settings::parse_budget, &mut complaints)
                .unwrap_or(DEFAULT_OVERHEAD_BUDGET),
            stacks: read("PPING_STACKS", settings::parse_switch, &mut complaints).unwrap_or(true),
            hardware_buffer: read("PPING_HARDWARE_BUFFER", settings::parse_size, &mut complaints),
            cupti: variable("PPING_CUPTI").map(PathBuf::from),
            // The engine may change its directory before a collector appears.
            sockets: sockets
                .into_iter()
                .map(|socket: PathBuf| std::path::absolute(&socket).unwrap_or(socket))
                .collect(),
            complaints,
        }
    }
}

fn read<T>(name: &str, parse: impl Fn(&str) -> Result<T, &'static str>, complaints: &mut Vec<String>) -> Option<T> {
    let value = variable(name)?;
    let value = value.to_string_lossy();
    parse(&value).map_err(|fix| complaints.push(format!("{name}={value:?} is ignored: {fix}"))).ok()
}
