//! `pping vllm`: starts a collector, then becomes vLLM. Whatever fails on our side, vLLM starts.

pub mod companion;
mod environment;
pub mod headroom;
mod launch;
mod options;
mod rivals;
mod watched;

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use capture::Disk;
use wire::settings::parse_switch;

use self::environment::Environment;
pub use self::environment::PPING_LANG_RESULT;
use self::options::Options;
use crate::recording::{Variables, new_directory_name};
use crate::sampler_checks::{self, Decision, Launch};
use crate::{embedded, launching, output, runtime_dir};

const HELP: &str = "Set profiler options with the environment variables that `pping run --help` lists. `pping-vllm` and `pping vllm` are the same command.\n\n\
                    Examples:\n  pping-vllm serve Qwen/Qwen3-8B\n  PPING_OUTPUT=capture pping vllm serve Qwen/Qwen3-8B --tensor-parallel-size 2";

/// Run vLLM under the profiler
#[derive(clap::Args)]
#[command(disable_help_flag = true, after_help = HELP)]
pub struct Args {
    /// Passed to vLLM unchanged, including --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    _arguments: Vec<OsString>,
}

pub fn run(_: Args) -> Result<ExitCode> {
    // Not from the parser, which drops a leading `--`.
    let arguments: Vec<_> = std::env::args_os().skip(2).collect();
    if matches!(&arguments[..], [only] if only == "--help" || only == "-h") {
        // Standard output is vLLM's alone.
        output::print_aside(&format!(
            "pping: this command runs vLLM under the profiler. vLLM's own help follows. {HELP}\n\n"
        ));
    }
    let vllm = launch::find_vllm()?;
    let mut variables = Variables::default();
    let simulation = variables.read("PPING_SIMULATE", |profile| embedded::simulation(Path::new(profile)));
    let is_disabled = variables.read("PPING_DISABLE", parse_switch) == Some(true);
    let has_sidecar = variables.read("PPING_SIDECAR", parse_switch) == Some(true);
    variables.complaints.iter().for_each(|complaint| output::say(&format!("{complaint}; it is ignored")));

    let mut environment = Environment::default();
    if !is_disabled && !only_asks_for_help(&arguments) {
        // A bug of ours must not keep the engine from starting either.
        match std::panic::catch_unwind(|| prepare(&vllm, &arguments, simulation.as_deref(), has_sidecar)) {
            Ok(Ok(prepared)) => environment = prepared,
            Ok(Err(cause)) => output::say(&format!("vLLM runs unprofiled: {cause}")),
            Err(_) => output::say("vLLM runs unprofiled: the launcher failed"),
        }
    }
    let error = launch::become_vllm(&vllm, &arguments, simulation.into_iter().flatten().chain(environment.0));
    bail!("cannot run {}: {error}", vllm.display())
}

/// As in `vllm serve --help`, which should not leave a capture behind.
fn only_asks_for_help(arguments: &[OsString]) -> bool {
    let last = arguments.last().and_then(|last| last.to_str()?.split('=').next());
    arguments.len() <= 3 && matches!(last, Some("--help" | "-h" | "--version" | "-v"))
}

/// Sees to it that a collector listens, and returns the variables that lead vLLM to it.
fn prepare(
    vllm: &Path,
    arguments: &[OsString],
    simulation: Option<&[(&'static str, OsString)]>,
    has_sidecar: bool,
) -> Result<Environment> {
    let library = embedded::library()?;
    let options = Options::read(arguments);
    rivals::check(&options, &library)?;
    let mut environment = Environment::injecting(vllm, &library, &options);
    let (command, simulated) = ([&[vllm.into()], arguments].concat(), simulation.is_some());
    let simulation = simulation.unwrap_or_default();
    let launch = Launch { program: vllm, command: &command, mode: None, has_hardware_buffer: false, simulation };
    let Decision { variable, message } = sampler_checks::decide(&launch);
    message.into_iter().for_each(|message| output::say(&message));
    variable.into_iter().for_each(|(name, value)| environment.set(name, value));

    let chosen_socket = Variables::path("PPING_SOCKET").map(std::path::absolute).transpose()?;
    let is_listening = chosen_socket.as_deref().is_some_and(|socket| wire::dial(socket).is_ok());
    if let Some(socket) = chosen_socket.as_deref().filter(|_| is_listening || has_sidecar) {
        environment.set("PPING_SOCKET", socket);
        environment.feed_pping_lang(vllm, socket.parent().unwrap_or(socket));
        // The library connects whenever the collector comes.
        let listens = if is_listening { "listens" } else { "will listen" };
        output::say(&format!("reporting to the collector that {listens} at {}", socket.display()));
        return Ok(environment);
    }
    let socket = match chosen_socket {
        Some(socket) => socket,
        None => {
            let socket = launching::private_socket("vllm")?;
            environment.mark_private(&socket);
            socket
        }
    };
    environment.set("PPING_SOCKET", &socket);

    let chosen_output = Variables::path("PPING_OUTPUT").map(std::path::absolute).transpose()?;
    let (capture, max_size) = chosen_output.clone().map_or_else(claim_directory, |chosen| Ok((chosen, None)))?;
    let result_file = environment.feed_pping_lang(vllm, &capture);
    let order = companion::Order { capture: &capture, socket: &socket, max_size, result_file, arguments, simulated };
    let announcement = companion::start(order).inspect_err(|_| {
        if chosen_output.is_none() {
            let _ = std::fs::remove_dir(&capture);
        }
    })?;
    output::say(&announcement);
    Ok(environment)
}

/// A new directory here, or else in the runtime directory, with the bound that it needs there.
fn claim_directory() -> Result<(PathBuf, Option<u64>)> {
    match std::env::current_dir().and_then(|here| claim_in(&here)) {
        Ok(here) => return Ok((here, None)),
        // Going on to the home directory would only fill that disk next.
        Err(error) if error.kind() == ErrorKind::StorageFull => {
            bail!(
                "cannot create a capture in this directory: {error}. Remove captures that you no longer need, or set PPING_OUTPUT"
            )
        }
        Err(_) => {}
    }
    let fallback = runtime_dir::find()?;
    let capture = claim_in(&fallback).map_err(|error| {
        anyhow!("cannot create a capture in this directory or in {}: {error}. Set PPING_OUTPUT", fallback.display())
    })?;
    // This may be a small /tmp or /dev/shm, which vLLM needs too.
    let share = Disk::of(&capture).free_bytes / 4;
    let is_tight = (1..4 << 30).contains(&share) && Variables::path("PPING_MAX_SIZE").is_none();
    Ok((capture, is_tight.then_some(share)))
}

/// Making the directory is what settles its name, since replicas are often started in the same second.
fn claim_in(parent: &Path) -> std::io::Result<PathBuf> {
    if !Disk::of(parent).has_room_for_another_capture() {
        return Err(std::io::Error::new(ErrorKind::StorageFull, "the disk is nearly full"));
    }
    let stem = parent.join(new_directory_name());
    let mut candidate = stem.clone();
    for number in 2.. {
        match DirBuilder::new().mode(0o700).create(&candidate) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                candidate = stem.clone();
                candidate.as_mut_os_string().push(format!("-{number}"));
            }
            made => return made.map(|()| candidate),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
