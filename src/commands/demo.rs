use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use checks::Machine;

use crate::recording::{Variables, new_directory_name};
use crate::{children, output};

/// Profile a small decode loop, on the GPU if there is one, otherwise on the stand-in (simulated) driver
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pping demo -o capture\n  pping serve capture")]
pub struct Args {
    /// The directory for the capture [default: a new pping-DATE-TIME] [env: PPING_OUTPUT]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Run on the stand-in (simulated) driver with this JSON profile, even if there is a GPU [env: PPING_SIMULATE]
    #[arg(long, value_name = "FILE")]
    simulate: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let capture = args.output.or_else(|| Variables::path("PPING_OUTPUT")).unwrap_or_else(new_directory_name);
    let profile = args.simulate.or_else(|| Variables::path("PPING_SIMULATE"));
    let (host, spinner) = (children::host()?, output::spinner("profiling a small decode loop"));
    let (program, interrupted) = (host.program.clone(), host.interrupted.clone());
    let mut machine = Machine::survey(host, profile.as_deref())?;
    if !machine.is_simulated()
        && let Some(obstacle) = machine.profiling_obstacle()
    {
        children::stop_if(&interrupted)?;
        let reason =
            format!("no GPU can be profiled here, so the demo is simulated on the stand-in driver ({obstacle})");
        spinner.suspend(|| output::say(&reason));
        machine.simulate()?;
    }
    let hottest = checks::record_demo(&machine, &capture)?;
    drop(spinner);

    let report = |flags: &[&str]| Command::new(&program).arg("report").args(flags).arg("--").arg(&capture).status();
    let overview = report(&[])?;
    let Some(hottest) = hottest.filter(|_| overview.success()) else {
        output::say("no kernel was recorded. `pping doctor` checks the setup");
        return Ok(ExitCode::FAILURE);
    };
    output::print("\n")?;
    let detail = report(&["--kernel", &hottest, "--top", "6"])?;
    output::print("\nThen profile your own program:\n      pping doctor\n      pping run -- python serve.py\n")?;
    Ok(if detail.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
