use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use analyze::{Grouping, Options};
use anyhow::{Error, Result, bail};
use capture::Damage;
use collector::{Reporter, ThresholdsFile};
use names::Rules;

use crate::recording::{Variables, read_rules};
use crate::selectors::Selectors;
use crate::{output, view};

const DEFAULT_ROWS: usize = 20;

/// Show which kernels take the GPU's time, why their warps stall, and where
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping report capture\n  pping report capture --kernel fused_moe\n  \
                        pping report capture --by call-site --from 03:10 --to 03:15")]
pub struct Args {
    /// Capture directories; several, from ranks or hosts, are merged
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Print one JSON document, whose schema `pping schema` gives
    #[arg(long)]
    json: bool,
    /// Only kernels whose name or label contains this, with their source lines, instructions, shapes and call sites
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Add the kernels up by something other than their name
    #[arg(long, value_enum)]
    by: Option<By>,
    /// Show the tree from the program's entry down to each kernel's stall reasons
    #[arg(long, conflicts_with = "by")]
    tree: bool,
    /// The most rows in any list [default: 20, and all with --json]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Your own rules for kernel names and call sites, in TOML [env: PPING_RULES]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Your own thresholds for findings, in TOML; `pping thresholds` lists them [env: PPING_THRESHOLDS]
    #[arg(long, value_name = "FILE")]
    thresholds: Option<PathBuf>,
    /// Report what is left of a truncated or damaged capture
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    selectors: Selectors,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Class,
    CallSite,
    Line,
    Shape,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rules = args
        .rules
        .or_else(|| Variables::path("PPING_RULES"))
        .map_or_else(|| Ok(Rules::builtin()), |path| read_rules(&path))?;
    let own = args.thresholds.or_else(|| Variables::path("PPING_THRESHOLDS")).map(|path| ThresholdsFile::open(&path));
    let thresholds = own.transpose().map_err(Error::msg)?.map(|(_, thresholds)| thresholds).unwrap_or_default();
    let options = Options { rules, thresholds, devices: args.selectors.device.clone(), kernel: args.kernel.clone() };
    refuse_repeats(&args.inputs)?;

    let spinner = output::spinner("reading");
    let mut reporter = Reporter::open(&args.inputs, if args.salvage { Damage::Salvage } else { Damage::Refuse })?;
    let mut report = reporter.report(args.selectors.window(reporter.span(), reporter.is_live())?, &options)?;
    drop(spinner);
    if let Some(absent) =
        options.devices.iter().find(|&&index| report.devices.iter().all(|device| device.index != index))
    {
        let known: Vec<_> = report.devices.iter().map(|device| device.index).collect();
        bail!("there is no device {absent} in the capture; it has {known:?}");
    }
    let grouping = args.by.map(|by| match by {
        By::Class => Grouping::Class,
        By::CallSite => Grouping::CallSite,
        By::Line => Grouping::Line,
        By::Shape => Grouping::Shape,
    });
    report.groups = grouping.map(|grouping| analyze::group(&report, grouping));
    report.tree = args.tree.then(|| analyze::call_tree(&report));

    if args.json {
        args.top.into_iter().for_each(|top| report.keep_top(top.get()));
        output::print_json(&report)?;
        return Ok(ExitCode::SUCCESS);
    }
    let inputs = args.inputs.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    let page = view::Page {
        inputs,
        top: args.top.map_or(DEFAULT_ROWS, NonZeroUsize::get),
        width: view::width(std::io::stdout()),
    };
    output::print(&match (grouping, &args.kernel) {
        (_, Some(wanted)) if report.kernels.is_empty() && report.totals.kernels > 0 => {
            bail!(
                "none of the {} kernels has {wanted:?} in its name. Leave --kernel out to list them",
                report.totals.kernels
            )
        }
        (Some(grouping), _) => page.groups(&report, grouping),
        _ if args.tree => page.tree(&report),
        (None, Some(_)) => page.kernels_in_detail(&report),
        (None, None) => page.overview(&report),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The same capture twice would double every figure.
fn refuse_repeats(inputs: &[PathBuf]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match inputs.iter().find(|path| path.canonicalize().is_ok_and(|real| !seen.insert(real))) {
        Some(repeated) => bail!("{} is given twice", repeated.display()),
        None => Ok(()),
    }
}
