use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use analyze::query::parse_duration;
use anyhow::{Result, anyhow};
use checks::{Machine, Plan, Progress};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::recording::{Variables, unused_path};
use crate::{children, embedded, output};

/// Check the profiler on this machine's GPU, measure its overhead, and find out how CUPTI behaves
#[derive(clap::Args)]
#[command(
    after_help = "Takes under ten minutes, and needs exclusive use of the GPU. Exit status 1 means that a check failed, or that there is no GPU or no usable CUPTI.\n\n\
                        Examples:\n  pping selftest -o results\n  pping selftest --only launch_counts,durations"
)]
pub struct Args {
    /// The directory for the archive with the verdict, the captures and the logs
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// Print the verdict as one JSON document
    #[arg(long)]
    json: bool,
    /// Run only these experiments
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    #[arg(value_parser = experiment_parser())]
    only: Vec<String>,
    /// Stop after this time, even if experiments remain. The most important experiments run first
    #[arg(long, value_name = "DURATION", default_value = "9m", value_parser = parse_duration)]
    budget: Duration,
    /// Kill a child process as hung after this time. Most experiments allow at most 30 s, and the slowest stages of the
    /// model experiment allow three times this value
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse_duration)]
    time_limit: Duration,
    /// Test the self-test's logic on the stand-in (simulated) driver with this JSON profile [env: PPING_SIMULATE]
    #[arg(long, value_name = "FILE")]
    simulate: Option<PathBuf>,
    /// On the stand-in driver, run the same large model and long loops as on a real GPU
    #[arg(long)]
    full_size: bool,
}

fn experiment_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(checks::experiment_titles().map(|(id, title)| PossibleValue::new(id).help(title)))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let began = Instant::now();
    let profile = args.simulate.or_else(|| Variables::path("PPING_SIMULATE"));
    let spinner = output::spinner("starting the driver");
    let mut machine = Machine::survey(children::host()?, profile.as_deref())?;
    if args.full_size {
        machine.use_full_size();
    }
    if let Some(obstacle) = machine.profiling_obstacle() {
        drop(spinner);
        let problem = if machine.obstacle().is_some() { "there is no GPU to test" } else { "CUPTI cannot be used" };
        output::say(&format!(
            "{problem}: {obstacle}. `pping doctor` shows the fix; `--simulate FILE` runs on the stand-in driver"
        ));
        return Ok(ExitCode::FAILURE);
    }
    std::fs::create_dir_all(&args.output)
        .map_err(|error| anyhow!("{} cannot be the output directory: {error}", args.output.display()))?;
    let archive = unused_path("pping-selftest", |name| args.output.join(name + ".tar.gz"));
    let (only, budget, time_limit) = (args.only, args.budget, args.time_limit);
    let plan = Plan { only, began, budget, time_limit, probe: embedded::injection_probe()?, archive };
    let mut printed = Ok(());
    let (verdict, saved) = checks::self_test(&machine, &plan, |progress| match progress {
        Progress::Next { number, of, title } => spinner.set_message(format!("{number} of {of}: {title}")),
        // Each finding is printed at once, so that it is seen even if the machine goes down.
        Progress::Text(text) if !args.json && printed.is_ok() => {
            let text: String = text.lines().map(|line| output::printable(line) + "\n").collect();
            printed = spinner.suspend(|| output::print(&text));
        }
        Progress::Text(_) => {}
    })?;
    drop(spinner);

    if args.json { output::print_json(&verdict) } else { printed }?;
    saved?;
    output::say(&format!("the verdict, its captures and its logs are in {}", plan.archive.display()));
    Ok(if verdict.is_good() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
