use std::process::ExitCode;

use analyze::query::Selectors;
use anyhow::{Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::inputs::Inputs;
use crate::listening::{DEFAULT_ADDRESS, Listening, Serving};
use crate::recording::Variables;

/// Serve the dashboard and its API
#[derive(clap::Args)]
#[command(after_help = "Runs until Ctrl-C. You can serve a capture while it is being recorded.\n\n\
                        Examples:\n  pping serve capture\n  pping serve before after --listen 8800\n  pping serve capture --listen 0.0.0.0:8766 --token-file token")]
#[command(mut_args = |arg| { let is_selector = arg.get_help_heading() == Some("Selectors"); arg.hide(is_selector) })]
pub struct Args {
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(Args { listening, inputs }: Args) -> Result<ExitCode> {
    if inputs.reading.selectors != Selectors::default() {
        bail!(
            "serve takes no selectors. Select in the dashboard, or pass selectors to the API, as in /api/v1/report?last=60s"
        );
    }
    let mut variables = Variables::default();
    let wanted = listening.wanted(Some(DEFAULT_ADDRESS), &mut variables);
    if !variables.complaints.is_empty() {
        bail!(variables.complaints.join("; "));
    }
    // Before the inputs, which may take long to import.
    let Some(bound) = wanted.bind(0)? else {
        bail!("the address is `off`. Pass an address, such as --listen {DEFAULT_ADDRESS}")
    };
    let (reporter, _, options) = inputs.open()?;
    let names = reporter.sources().iter().map(|source| source.path().to_string_lossy().into_owned()).collect();
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let serving = Serving::start(Some(bound), reporter, names, options, None)?;
    serving.announce();
    signals.forever().next();
    serving.finish();
    Ok(ExitCode::SUCCESS)
}
