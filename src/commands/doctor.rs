use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analyze::query::parse_duration;
use anyhow::Result;
use checks::{Machine, Status, Surroundings};
use wire::settings::{Mode, Period, parse_size, parse_switch};

use crate::recording::{Variables, read_rules};
use crate::{children, embedded, output, runtime_dir, view};

/// Check the driver, the GPU, CUPTI and permissions, and show how to fix any problem
#[derive(clap::Args)]
#[command(
    after_help = "Run this command as the engine's user, in the engine's Python environment. Exit status 1 means that nothing can be profiled.\n\n\
                        Examples:\n  pping doctor\n  pping doctor --json > doctor.json"
)]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Check the stand-in (simulated) driver with this JSON profile, without a GPU [env: PPING_SIMULATE]
    #[arg(long, value_name = "FILE")]
    simulate: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut variables = bad_settings();
    let usable = |profile: &str| embedded::simulation(Path::new(profile)).map(|_| PathBuf::from(profile));
    let profile = args.simulate.or_else(|| variables.read("PPING_SIMULATE", usable));
    let surroundings = Surroundings {
        runtime_directory: runtime_dir::find().map_err(|error| error.to_string()),
        complaints: variables.complaints,
    };
    let (host, spinner) = (children::host()?, output::spinner("testing the driver and CUPTI"));
    let interrupted = host.interrupted.clone();
    let diagnosis = checks::diagnose(&Machine::survey(host, profile.as_deref())?, &surroundings);
    drop(spinner);
    children::stop_if(&interrupted)?;
    let page = || view::doctor::page(&diagnosis, view::width(std::io::stdout()));
    if args.json { output::print_json(&diagnosis) } else { output::print(&page()) }?;
    Ok(if diagnosis.status == Status::Failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn bad_settings() -> Variables {
    let mut variables = Variables::default();
    variables.read("PPING_MODE", str::parse::<Mode>);
    variables.read("PPING_PERIOD", str::parse::<Period>);
    variables.read("PPING_STACKS", parse_switch);
    variables.read("PPING_HARDWARE_BUFFER", parse_size);
    variables.read("PPING_GRAPHS", str::parse::<wire::settings::GraphMode>);
    variables.read("PPING_OVERHEAD_BUDGET", wire::settings::parse_budget);
    variables.read("PPING_MAX_SIZE", parse_size);
    variables.read("PPING_RETAIN", parse_duration);
    variables.read("PPING_RETAIN_SUMMARY", parse_duration);
    variables.read("PPING_RULES", |path| read_rules(Path::new(path)));
    variables.read("PPING_CUPTI", |path| if path.contains('/') { std::fs::metadata(path).map(drop) } else { Ok(()) });
    if variables.read("PPING_DISABLE", parse_switch) == Some(true) {
        variables.complaints.push("PPING_DISABLE is on, so nothing is profiled".into());
    }
    variables
}
