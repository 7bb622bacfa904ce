//! What `run` and `collect` share: where the capture goes, its bounds, and how it is completed.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use analyze::Options;
use analyze::query::parse_duration;
use anyhow::{Error, Result, anyhow};
use capture::{OpenMode, Retention};
use collector::{Collector, Config, RangePlan, ThresholdsFile, Trigger};
use names::Rules;
use wire::settings::parse_size;

use crate::capture_ranges::{Repeats, StepList, parse_repeats, parse_steps, parse_trigger};
use crate::{output, view};

/// The longest wait for SASS and host symbols after a command has ended by itself.
const FINISH_TIMEOUT: Duration = Duration::from_secs(120);
/// The longest wait for anything from the signal to stop. The rest of ten seconds is for writing the capture's end:
/// `docker stop` kills after that time.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// However long the engine took to end, the work that its last records bring gets this.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Recording {
    /// The directory for the capture [default: a new pping-DATE-TIME] [env: PPING_OUTPUT]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The path of the collector's socket [env: PPING_SOCKET]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// How long individual events, such as kernel launches, are kept [default: 2h] [env: PPING_RETAIN]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retain: Option<Duration>,
    /// How long summaries are kept [default: 7d] [env: PPING_RETAIN_SUMMARY]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retain_summary: Option<Duration>,
    /// The maximum size of the capture on disk [default: 4G] [env: PPING_MAX_SIZE]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Record only the work launched between cudaProfilerStart and cudaProfilerStop (cudaProfilerApi), or between
    /// `pping ctl start` and `pping ctl stop` (manual) [default: none] [env: PPING_CAPTURE_RANGE]
    #[arg(long, value_name = "none|cudaProfilerApi|manual", value_parser = parse_trigger)]
    capture_range: Option<Trigger>,
    /// How many capture ranges to record: stop (one), repeat (all) or repeat:N. The program keeps running in every case
    /// [default: repeat] [env: PPING_CAPTURE_RANGE_END]
    #[arg(long, value_name = "stop|repeat|repeat:N", value_parser = parse_repeats)]
    capture_range_end: Option<Repeats>,
    /// Record only these steps, counted from 1: 10-20,30-40,66,100- [env: PPING_STEPS, PROFILE_START_STOP]
    #[arg(long, value_name = "LIST", value_parser = parse_steps)]
    steps: Option<StepList>,
    /// A TOML file with custom rules for kernel names and call sites [env: PPING_RULES]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// A TOML file with custom thresholds for findings; it is reloaded when it changes [env: PPING_THRESHOLDS]
    #[arg(long, value_name = "FILE")]
    thresholds: Option<PathBuf>,
}

/// Reads the variables that stand in for flags, and keeps what is wrong with them for the caller to judge.
#[derive(Default)]
pub struct Variables {
    pub complaints: Vec<String>,
}

impl Variables {
    pub fn path(name: &str) -> Option<PathBuf> {
        std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub fn read<T, E: std::fmt::Display>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let value = Self::path(name)?;
        let value = value.to_string_lossy();
        let shown = capture::secrets::clean_location(&value);
        parse(&value).map_err(|fix| self.complaints.push(format!("{name}={shown:?} cannot be used: {fix}"))).ok()
    }
}

impl Recording {
    pub fn config(
        self,
        open_mode: OpenMode,
        variables: &mut Variables,
        default_socket: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Config> {
        const HOUR: Duration = Duration::from_secs(3600);
        let retention = Retention {
            raw: self.retain.or_else(|| variables.read("PPING_RETAIN", parse_duration)).unwrap_or(2 * HOUR),
            summaries: self
                .retain_summary
                .or_else(|| variables.read("PPING_RETAIN_SUMMARY", parse_duration))
                .unwrap_or(7 * 24 * HOUR),
            max_bytes: self.max_size.or_else(|| variables.read("PPING_MAX_SIZE", parse_size)).unwrap_or(4 << 30),
        };
        let steps = (self.steps.or_else(|| variables.read("PPING_STEPS", parse_steps)))
            .or_else(|| variables.read("PROFILE_START_STOP", parse_steps));
        let repeats = self.capture_range_end.or_else(|| variables.read("PPING_CAPTURE_RANGE_END", parse_repeats));
        let ranges = RangePlan {
            trigger: self
                .capture_range
                .or_else(|| variables.read("PPING_CAPTURE_RANGE", parse_trigger))
                .unwrap_or_default(),
            repeats: repeats.and_then(|repeats| repeats.0),
            steps: steps.map(|steps| steps.0).unwrap_or_default(),
        };
        let rules = match self.rules {
            Some(path) => read_rules(&path)?,
            None => variables.read("PPING_RULES", |path| read_rules(Path::new(path))).unwrap_or_else(Rules::builtin),
        };
        let (thresholds_file, thresholds) = match self.thresholds {
            Some(path) => Some(ThresholdsFile::open(&path).map_err(Error::msg)?),
            None => variables.read("PPING_THRESHOLDS", |path| ThresholdsFile::open(Path::new(path))),
        }
        .unzip();
        let socket = std::path::absolute(
            self.socket.or_else(|| Variables::path("PPING_SOCKET")).map_or_else(default_socket, Ok)?,
        )?;
        Ok(Config {
            output: self.output.or_else(|| Variables::path("PPING_OUTPUT")).unwrap_or_else(new_directory_name),
            open_mode,
            socket,
            retention,
            ranges,
            command: Vec::new(),
            simulated: false,
            report_options: Options { rules, thresholds: thresholds.unwrap_or_default(), ..Options::default() },
            thresholds_file,
        })
    }
}

pub fn new_directory_name() -> PathBuf {
    unused_path("pping", |name| name.into())
}

/// What `path` makes of `PREFIX-DATE-TIME`, with a number after the time if that is taken.
pub fn unused_path(prefix: &str, path: impl Fn(String) -> PathBuf) -> PathBuf {
    let stem = format!("{prefix}-{}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"));
    let names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.map(path).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

pub fn read_rules(path: &Path) -> Result<Rules> {
    let named = |error: &dyn std::fmt::Display| anyhow!("{}: {error}", path.display());
    let text = collector::read_small_file(path, names::MAX_RULES_BYTES as u64).map_err(|error| named(&error))?;
    Rules::with_user_rules(&text).map_err(|error| named(&error))
}

/// Until when SASS and host symbols are waited for. `signalled` is when the signal to stop came, if one did.
pub fn finish_deadline(signalled: Option<Instant>) -> Instant {
    let now = Instant::now();
    signalled.map_or(now + FINISH_TIMEOUT, |at| (at + STOP_TIMEOUT).max(now + LEAST_TIMEOUT))
}

/// Completes the capture and prints its summary on standard error. `is_interrupted` cuts the wait for symbols short.
pub fn complete(
    collector: Collector,
    directory: &Path,
    signalled: Option<Instant>,
    mut is_interrupted: impl FnMut() -> bool,
) -> Result<()> {
    let (spinner, deadline) = (output::spinner("completing the capture"), finish_deadline(signalled));
    let report = collector.finish(|left| {
        spinner
            .set_message(format!("disassembling cubins and resolving host symbols: {left} left (Ctrl-C skips this)"));
        !is_interrupted() && Instant::now() < deadline
    });
    drop(spinner);
    let page = view::Page {
        inputs: vec![directory.to_string_lossy().into_owned()],
        top: 10,
        is_top_chosen: false,
        width: view::width(std::io::stderr()),
    };
    output::print_aside(&format!("\n{}", page.overview(&report?)));
    Ok(())
}
