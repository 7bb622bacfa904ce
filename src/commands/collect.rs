//! The collector as a process of its own: by hand, as a sidecar, or beside the vLLM that `pping vllm` has become.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use capture::{CaptureError, OpenMode};
use collector::{Collector, CollectorError, Config, Status};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::vllm::PPING_LANG_RESULT;
use super::vllm::companion::{self, Engine, Role};
use crate::listening::{DEFAULT_ADDRESS, Listening, Serving, Wanted};
use crate::pping_lang::{self, Follower};
use crate::recording::{self, Recording, Variables};
use crate::{embedded, output, runtime_dir, supervisor};

/// How long the collector of a vLLM that was just restarted gets to let go of the capture.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The library finds a new collector within this time.
const RECONNECTION: Duration = Duration::from_secs(2);

/// Record every program that is started with CUDA_INJECTION64_PATH set to the profiler's library
#[derive(clap::Args)]
#[command(
    after_help = "If the directory already contains a capture, recording continues in it. SIGINT (Ctrl-C) or SIGTERM completes the capture.\n\n\
                        Example:\n  pping collect -o capture &\n  CUDA_INJECTION64_PATH=$(pping lib-path) NVTX_INJECTION64_PATH=$(pping lib-path) python serve.py"
)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    listening: Listening,
    #[arg(long, hide = true)]
    beside: Option<Role>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(Role::Supervisor) = args.beside {
        return companion::supervise();
    }
    let mut variables = Variables::default();
    let default_socket = || runtime_dir::find().map(wire::settings::default_socket);
    let config = args.recording.config(OpenMode::Continue, &mut variables, default_socket)?;
    let dashboard = args.listening.wanted(args.beside.map(|_| DEFAULT_ADDRESS), &mut variables);
    match args.beside {
        Some(role) => collect_beside_vllm(config, dashboard, variables.complaints, matches!(role, Role::Successor)),
        None if variables.complaints.is_empty() => collect_alone(config, dashboard),
        None => bail!(variables.complaints.join("; ")),
    }
}

/// A collector, and all that its process offers beside it.
struct Service {
    collector: Collector,
    signals: Signals,
    directory: PathBuf,
    serving: Serving,
    /// Runs until it is dropped.
    _pping_lang: Option<Follower>,
}

impl Service {
    /// Waits up to `lock_timeout` for another collector to leave the capture.
    fn start(config: Config, dashboard: Wanted, lock_timeout: Duration) -> Result<Self> {
        let hang_up = Some(SIGHUP).filter(|&signal| !supervisor::is_ignored(signal));
        let signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
        supervisor::raise_descriptor_limit();
        crate::heap::keep_small();
        let began = Instant::now();
        let collector = loop {
            // Each attempt waits a little for the lock itself.
            match Collector::start(config.clone()) {
                Err(CollectorError::Capture(CaptureError::InUse { .. })) if began.elapsed() < lock_timeout => {}
                started => break started?,
            }
        };
        let serving = dashboard.serve_beside_collector(&collector, &config.output, &config.report_options);
        let _pping_lang = Variables::path(PPING_LANG_RESULT).and_then(|result| {
            let follower = pping_lang::follow(&collector, &result, config.report_options);
            follower.map_err(|error| collector.warn(error.to_string())).ok()
        });
        Ok(Self { collector, signals, directory: config.output, serving, _pping_lang })
    }
}

fn collect_alone(config: Config, dashboard: Wanted) -> Result<ExitCode> {
    let socket = config.socket.clone();
    let Service { mut collector, mut signals, directory, serving, _pping_lang } =
        Service::start(config, dashboard, Duration::ZERO)?;
    output::say(&format!("collecting into {}, listening at {}", directory.display(), socket.display()));
    serving.announce();
    if let Ok(library) = embedded::library() {
        let [library, socket] = [library, socket].map(|path| output::quoted(&path.to_string_lossy()));
        output::say(&format!(
            "start programs with CUDA_INJECTION64_PATH={library} NVTX_INJECTION64_PATH={library} PPING_SOCKET={socket}"
        ));
    }

    let spinner = output::spinner("waiting for a program");
    while signals.pending().count() == 0 {
        let Status { engines, records } = collector.poll();
        spinner.set_message(format!("{engines} processes connected, {records} records; Ctrl-C completes the capture"));
    }
    drop(spinner);
    recording::complete(collector, &directory, Some(Instant::now()), || signals.pending().count() > 0)?;
    serving.finish();
    Ok(ExitCode::SUCCESS)
}

/// Ends after vLLM and the last process that it left behind. Prints no summary: the terminal has moved on by then.
fn collect_beside_vllm(
    mut config: Config,
    dashboard: Wanted,
    complaints: Vec<String>,
    is_successor: bool,
) -> Result<ExitCode> {
    let engine = Engine::from_launcher()?;
    (config.command, config.simulated) = (engine.command, engine.simulated);
    let Service { mut collector, mut signals, directory, serving, _pping_lang } =
        match Service::start(config, dashboard, LOCK_TIMEOUT) {
            Ok(service) => service,
            Err(error) if is_successor => return Err(error),
            Err(error) => {
                companion::answer(Err(error.to_string()));
                return Ok(ExitCode::from(companion::NEVER_STARTED));
            }
        };
    // A bad variable never stops the engine.
    complaints.iter().for_each(|complaint| collector.warn(format!("{complaint}; it is ignored")));
    let unheard = complaints.iter().filter(|_| companion::has_no_standard_error());
    let unheard: String = unheard.map(|complaint| format!("; {complaint}, and is ignored")).collect();
    let place = output::quoted(&directory.to_string_lossy());
    let dashboard = serving.line.as_ref().map_or(String::new(), |line| format!("; {line}"));
    companion::answer(Ok(format!(
        "profiling vLLM into {place} (`pping report` can read the capture at any time){dashboard}{unheard}"
    )));
    if is_successor {
        // The launcher has gone, and the port may be another.
        serving.announce();
    }

    let not_before = Instant::now() + if is_successor { RECONNECTION } else { Duration::ZERO };
    let mut signalled = None;
    loop {
        // Asked first, so that the poll has seen every process that connected while vLLM ran.
        let has_ended = !engine.process.is_running() && Instant::now() >= not_before;
        let is_alone = collector.poll().engines == 0;
        signalled = signalled.or_else(|| signals.pending().next().map(|_| Instant::now()));
        // A service manager signals vLLM and us together, and vLLM's last records are still to come.
        if (has_ended && is_alone) || signalled.is_some_and(|at| is_alone || at.elapsed() > recording::STOP_TIMEOUT) {
            break;
        }
    }
    // Without a signal of our own, vLLM has probably had one, and has taken some of the time.
    let deadline = recording::finish_deadline(signalled.or(Instant::now().checked_sub(recording::STOP_TIMEOUT / 2)));
    if let Err(error) = collector.finish(|_| signals.pending().count() == 0 && Instant::now() < deadline) {
        output::say(&format!("the capture is not complete: {error}"));
    }
    serving.finish();
    Ok(ExitCode::SUCCESS)
}
