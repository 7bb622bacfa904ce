use std::path::PathBuf;
use std::process::ExitCode;

use analyze::query::local_time;
use anyhow::{Result, anyhow, bail};
use collector::control::{self, Answer, Order};

use crate::output::{self, quoted};
use crate::recording::Variables;

/// Start or stop a capture range in a running engine, or change how its CUDA graphs are timed
#[derive(clap::Args)]
#[command(
    disable_help_subcommand = true,
    after_help = "With --capture-range manual only the ranges are recorded. Otherwise a range labels a part of the capture.\n\n\
                        Examples:\n  pping ctl status\n  pping ctl start && sleep 10 && pping ctl stop\n  pping report capture --range 1\n  pping ctl graphs whole"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The collector's socket [default: the running collector, if there is only one] [env: PPING_SOCKET]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Print the collector's state as one JSON document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::Subcommand)]
enum Action {
    /// Start a capture range
    Start,
    /// Stop the capture range, and wait until it is ready for `pping report`
    Stop,
    /// Show the collector's state and list the capture ranges
    Status,
    /// Change how CUDA graph replays are timed
    Graphs { timing: Timing },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Timing {
    /// Time each graph node. CUPTI may refuse to return to this mode after it has timed whole graphs
    Nodes,
    /// Time whole graphs, which has less overhead. Kernel times inside a graph are then estimates
    Whole,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let order = match args.action {
        Action::Start => Order::Start,
        Action::Stop => Order::Stop,
        Action::Status => Order::Status,
        Action::Graphs { timing: Timing::Nodes } => Order::TimeNodes,
        Action::Graphs { timing: Timing::Whole } => Order::TimeWholeGraphs,
    };
    let socket = args.socket.or_else(|| Variables::path("PPING_SOCKET")).map_or_else(only_collector, Ok)?;
    let answer = control::send(&socket, order).map_err(|error| {
        anyhow!(
            "no collector answers at {}: {error}. Pass the socket of a running collector with --socket",
            socket.display()
        )
    })?;
    let capture = quoted(&answer.capture.to_string_lossy());
    match (&answer.refused, answer.range) {
        (Some(refusal), _) => output::say(refusal),
        (None, Some(range)) if args.action == Action::Start => output::say(&format!("range {range} is open")),
        (None, Some(range)) => {
            output::say(&format!("range {range} is closed. Next: pping report {capture} --range {range}"))
        }
        (None, None) if matches!(args.action, Action::Graphs { .. }) => output::say(
            "each process switches at its next graph replay. If CUPTI refuses, the report has a note about it",
        ),
        (None, None) if !args.json => output::print(&status(&answer, &capture))?,
        (None, None) => {}
    }
    if args.json {
        output::print_json(&answer)?;
    }
    Ok(if answer.refused.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn status(answer: &Answer, capture: &str) -> String {
    let is_open = answer.ranges.values().any(|range| range.to.is_none());
    let state = match (answer.keeps_all, is_open) {
        (true, _) => "recording everything",
        (false, true) => "recording a range",
        (false, false) => "waiting for a range",
    };
    let ranges = answer.ranges.iter().map(|(number, range)| {
        let end = range.to.map_or("and still open".into(), |to| format!("to {}", local_time(to)));
        format!("range {number} ({}) from {} {end}\n", output::printable(&range.opened_by), local_time(range.from))
    });
    format!("{capture}: {state}; processes connected: {}\n{}", answer.engines, ranges.collect::<String>())
}

/// `pping run` and `pping-vllm` give their collectors sockets of their own, all in the runtime directory.
pub fn only_collector() -> Result<PathBuf> {
    let folders = wire::settings::runtime_directories(|name| std::env::var_os(name));
    let files =
        folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten().map(|entry| entry.path());
    let mut sockets: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "sock") && control::is_listening(path)).collect();
    sockets.sort();
    sockets.dedup();
    match &sockets[..] {
        [] => bail!("no collector is running. If a collector uses a custom socket path, pass that path with --socket"),
        [only] => Ok(only.clone()),
        several => {
            let choice = |socket: &PathBuf| {
                let capture = control::send(socket, Order::Status).map(|answer| answer.capture).unwrap_or_default();
                format!("--socket {} for {}", quoted(&socket.to_string_lossy()), capture.display())
            };
            bail!(
                "several collectors are running. Choose one with {}",
                several.iter().map(choice).collect::<Vec<_>>().join(", or ")
            )
        }
    }
}
