use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use capture::OpenMode;
use collector::{Collector, CollectorError};
use wire::settings::{GraphMode, Mode, Period, Recorded, parse_budget, parse_size, parse_switch};

use crate::launching::{self, INJECTION, NVTX_INJECTION};
use crate::listening::Listening;
use crate::recording::{self, Recording, Variables};
use crate::sampler_checks::{self, Launch};
use crate::supervisor::{self, Supervisor};
use crate::{embedded, output, runtime_dir};

/// How long processes that the command left behind get to end before the capture is completed without them.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(5);

/// Run a command and its child processes under the profiler
#[derive(clap::Args)]
#[command(after_help = "Exits with the command's exit status.\n\nExample:\n  pping run -o capture -- python serve.py")]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    listening: Listening,
    /// What to record: sample (PC sampling), trace (kernel times), both, or auto [default: auto] [env: PPING_MODE]
    #[arg(long)]
    mode: Option<Mode>,
    /// Take one PC sample on each SM every 2^N cycles; 5 to 31, or `cupti` for CUPTI's default [default: 16] [env:
    /// PPING_PERIOD]
    #[arg(long, value_name = "N")]
    period: Option<Period>,
    /// How CUDA graph replays are timed. auto times each node at first, and switches to whole graphs when that is safer
    /// or has less overhead [default: auto] [env: PPING_GRAPHS]
    #[arg(long, value_name = "auto|nodes|whole|hardware")]
    graphs: Option<GraphMode>,
    /// The overhead that `--graphs auto` may add to a long run, in percent of wall time [default: 1] [env:
    /// PPING_OVERHEAD_BUDGET]
    #[arg(long, value_name = "PERCENT", value_parser = parse_budget)]
    overhead_budget: Option<f64>,
    /// Whether to record the host call stack of each launch [default: on] [env: PPING_STACKS]
    #[arg(long, value_name = "on|off", value_parser = parse_switch)]
    stacks: Option<bool>,
    /// Add or remove (with -) kinds of host activity to record, such as `api,-sync`: api, sync, memory, threads, nvtx,
    /// host, all or none [default: all except api] [env: PPING_RECORD]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    record: Option<Recorded>,
    /// The size of the PC sampler's buffer in device memory [default: CUPTI's default] [env: PPING_HARDWARE_BUFFER]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    hardware_buffer: Option<u64>,
    /// Run on the stand-in (simulated) driver with this JSON profile, without a GPU [env: PPING_SIMULATE]
    #[arg(long, value_name = "FILE")]
    simulate: Option<PathBuf>,
    /// The program to profile, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let program = &args.command[0];
    let cannot_run = |cause: &dyn std::fmt::Display| anyhow!("cannot run {}: {cause}", program.display());
    let file = find_program(program).map_err(|cause| cannot_run(&cause))?;
    let mut command = Command::new(program);
    command.args(&args.command[1..]);

    let mut variables = Variables::default();
    if Variables::path("PPING_RUNTIME_DIR").is_some()
        && variables.read("PPING_RUNTIME_DIR", |_| runtime_dir::find()).is_none()
    {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::remove_var("PPING_RUNTIME_DIR") };
    }
    let simulation = match &args.simulate {
        Some(profile) => Some(embedded::simulation(profile)?),
        None => variables.read("PPING_SIMULATE", |profile| embedded::simulation(Path::new(profile))),
    };
    command.envs(simulation.iter().flatten().cloned());
    if variables.read("PPING_DISABLE", parse_switch) == Some(true) {
        bail!(cannot_run(&command.exec()));
    }

    if let Some(profile) = &args.simulate {
        // SAFETY: no other thread has been started yet. The stand-in's NVML reads its profile in this process.
        unsafe { std::env::set_var("PPING_SIMULATE", profile) };
    }
    let private_socket = || launching::private_socket("run");
    let socket_is_from_variable = args.recording.socket.is_none() && Variables::path("PPING_SOCKET").is_some();
    let mut config = args.recording.config(OpenMode::New, &mut variables, private_socket)?;
    let dashboard = args.listening.wanted(None, &mut variables);
    config.command = args.command.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    config.simulated = simulation.is_some();
    let library = embedded::library()?;
    // The library reads, and complains about, the variables that no flag replaces.
    let flags = [
        ("PPING_MODE", args.mode.map(|mode| mode.to_string())),
        ("PPING_PERIOD", args.period.map(|period| period.to_string())),
        ("PPING_GRAPHS", args.graphs.map(|graphs| graphs.to_string())),
        ("PPING_OVERHEAD_BUDGET", args.overhead_budget.map(|percent| percent.to_string())),
        ("PPING_STACKS", args.stacks.map(|on| if on { "on" } else { "off" }.to_owned())),
        ("PPING_RECORD", args.record.map(|recorded| format!("none,{recorded}"))),
        ("PPING_HARDWARE_BUFFER", args.hardware_buffer.map(|bytes| bytes.to_string())),
    ];
    command.envs(flags.into_iter().filter_map(|(name, value)| Some((name, value?))));

    let decision = sampler_checks::decide(&Launch {
        program: &file,
        command: &args.command,
        mode: args.mode,
        has_hardware_buffer: args.hardware_buffer.is_some(),
        simulation: simulation.as_deref().unwrap_or_default(),
    });
    command.envs(decision.variable);

    let directory = config.output.clone();
    crate::heap::keep_small();
    let mut collector = match Collector::start(config.clone()) {
        Err(CollectorError::Socket { path, source }) if socket_is_from_variable => {
            variables.complaints.push(format!("PPING_SOCKET={path:?} cannot be used: {source}"));
            config.socket = private_socket()?;
            Collector::start(config.clone())
        }
        started => started,
    }?;
    command.env(INJECTION, &library).env("PPING_SOCKET", &config.socket);
    // A bad variable never stops the engine.
    variables.complaints.into_iter().for_each(|complaint| collector.warn(format!("{complaint}; it is ignored")));
    if let Some(other) = Variables::path(INJECTION).filter(|other| other.file_name() != library.file_name()) {
        collector.warn(format!(
            "{INJECTION} was set to {}, which is not loaded in this run: the driver loads only one injection library",
            other.display()
        ));
    }
    let recorded = args.record.or_else(|| std::env::var("PPING_RECORD").ok()?.parse().ok()).unwrap_or_default();
    match Variables::path(NVTX_INJECTION).filter(|other| other.file_name() != library.file_name()) {
        _ if !recorded.nvtx => {}
        Some(other) => collector.warn(format!(
            "NVTX ranges are not recorded: {NVTX_INJECTION} is set to {}, and NVTX loads only one library. Unset the variable to record NVTX ranges",
            other.display()
        )),
        None => _ = command.env(NVTX_INJECTION, &library),
    }
    let search_path = std::env::var_os("PYTHONPATH").filter(|list| !list.is_empty());
    match std::env::join_paths(search_path.iter().flat_map(std::env::split_paths).chain([embedded::pytorch_plugin()?]))
    {
        Ok(list) => _ = command.env("PYTHONPATH", list),
        Err(_) => collector
            .warn("torch modules are named by class only. Set PPING_RUNTIME_DIR to a path without a colon".into()),
    }
    decision.message.into_iter().for_each(|message| collector.warn(message));
    let serving = dashboard.serve_beside_collector(&collector, &directory, &config.report_options);
    serving.announce();
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            collector.discard()?;
            bail!(cannot_run(&error));
        }
    };
    let mut supervisor = Supervisor::start()?;
    supervisor::raise_descriptor_limit();
    let status = supervisor.wait(&mut child, || _ = collector.poll())?;

    let mut signalled = supervisor.stop_asked_at();
    let deadline = signalled.map_or(Instant::now() + STRAGGLER_TIMEOUT, |_| recording::finish_deadline(signalled));
    while collector.poll().engines > 0 {
        let is_interrupted = supervisor.is_interrupted();
        signalled = signalled.or(is_interrupted.then(Instant::now));
        if Instant::now() > deadline || is_interrupted {
            collector.warn("processes that the command left running are no longer recorded. Use `pping collect` for programs that run as daemons".into());
            break;
        }
    }
    if let Err(error) = recording::complete(collector, &directory, signalled, || supervisor.is_interrupted()) {
        output::say(&format!("the capture is not complete: {error}"));
    }
    serving.finish();
    Ok(supervisor.end_like(status))
}

/// Finds a mistyped command before anything is created.
fn find_program(program: &OsStr) -> Result<PathBuf, &'static str> {
    let candidates = match std::env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => vec![PathBuf::from(program)],
        Some(search_path) => std::env::split_paths(&search_path).map(|folder| folder.join(program)).collect(),
        None => return Ok(program.into()),
    };
    if let Some(file) = candidates.iter().find(|path| launching::is_executable(path)) {
        Ok(file.clone())
    } else if candidates.iter().any(|path| path.exists()) {
        Err("it is not an executable file. Put its interpreter before it, or use chmod +x")
    } else {
        Err("command not found. Check its spelling and PATH")
    }
}
