use std::num::NonZeroUsize;
use std::process::ExitCode;

use analyze::query::By;
use analyze::{Grouping, Options};
use anyhow::{Result, bail};

use crate::inputs::Inputs;
use crate::view::brief::Brief;
use crate::{output, view};

const DEFAULT_ROWS: usize = 20;
/// A layer is only of use whole.
const DEFAULT_POSITIONS: usize = 80;

/// Show where GPU time goes: the kernels, their call sites, and why their warps stall
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping report capture\n  pping report capture --brief\n  \
                        pping report capture --kernel fused_moe\n  \
                        pping report capture --by call-site --from 03:10 --to 03:15")]
pub struct Args {
    /// Print one JSON document; `pping schema` prints its schema
    #[arg(long)]
    json: bool,
    /// Print at most 8,000 characters of Markdown, or of JSON with --json, for a coding agent or a bug report
    #[arg(long, conflicts_with_all = ["kernel", "by", "tree", "timeline", "steps", "host"])]
    brief: bool,
    /// Show the kernels whose name or label contains this text in detail: source lines, instructions, launch shapes and
    /// call sites
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Group kernel time by something other than the kernel name
    #[arg(long, value_parser = By::parser())]
    by: Option<By>,
    /// Show the call tree, from the program's entry point down to each kernel's stall reasons
    #[arg(long, conflicts_with = "by")]
    tree: bool,
    /// Show where the wall time went: idle gaps and their causes, slow ranks, memory
    #[arg(long, conflicts_with_all = ["by", "tree"])]
    timeline: bool,
    /// Show the engine's steps by phase, token count and rank, the slow steps, and the model's roofline
    #[arg(long, conflicts_with_all = ["by", "tree", "timeline"])]
    steps: bool,
    /// Show CPU samples of the threads that launch GPU work; with --tree, as a call tree
    #[arg(long, conflicts_with_all = ["by", "kernel", "timeline", "steps"])]
    host: bool,
    /// The maximum number of rows in each list [default: 20, and all with --json]
    #[arg(long, value_name = "N", value_parser = crate::inputs::row_count)]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut reporter, window, options) = args.inputs.open()?;
    let spinner = output::spinner("reading");
    let by_operator = args.by.is_some_and(By::is_operator);
    let (kernel, exact_classes) = (args.kernel.clone(), args.steps && args.json);
    let mut report =
        reporter.report(window, &Options { kernel, host: args.host, by_operator, exact_classes, ..options })?;
    drop(spinner);
    // Freeing the events takes time, and the process is about to end.
    std::mem::forget(reporter);
    if args.brief {
        let brief = Brief::of(&report, &args.inputs.paths, &args.inputs.as_typed(), args.top.map(NonZeroUsize::get));
        output::print(&if args.json { brief.json() } else { brief.markdown() })?;
        return Ok(ExitCode::SUCCESS);
    }
    let grouping = args.by.and_then(|by| by.0);
    report.groups = grouping.map(|grouping| analyze::group(&report, grouping));
    report.tree = args.tree.then(|| analyze::call_tree(&report));

    if args.json {
        args.top.into_iter().for_each(|top| report.keep_top(top.get()));
        output::print_json(&report)?;
        return Ok(ExitCode::SUCCESS);
    }
    let inputs = args.inputs.paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    let rows = if grouping == Some(Grouping::Position) { DEFAULT_POSITIONS } else { DEFAULT_ROWS };
    let page = view::Page {
        inputs,
        top: args.top.map_or(rows, NonZeroUsize::get),
        is_top_chosen: args.top.is_some(),
        width: view::width(std::io::stdout()),
    };
    output::print(&match (grouping, &args.kernel) {
        _ if args.host && report.tree.as_ref().is_none_or(Vec::is_empty) => page.host(&report),
        _ if args.host => page.tree(&report),
        (_, Some(wanted)) if report.kernels.is_empty() && report.totals.kernels > 0 => {
            bail!(
                "none of the {} kernels has {wanted:?} in its name. Omit --kernel to list them",
                report.totals.kernels
            )
        }
        _ if report.kernels.is_empty() && (grouping.is_some() || args.tree) => page.overview(&report),
        (Some(grouping), _) => page.groups(&report, grouping),
        _ if args.by.is_some() => page.ranges(&report),
        _ if args.steps => page.steps(&report),
        _ if args.timeline => page.timeline(&report),
        _ if args.tree => page.tree(&report),
        (None, Some(_)) if !report.kernels.is_empty() => page.kernels_in_detail(&report),
        (None, _) => page.overview(&report),
    })?;
    Ok(ExitCode::SUCCESS)
}
