mod sides;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use analyze::diff::{DiffOptions, Metric, diff};
use analyze::query::Reporter;
use analyze::report::Report;
use anyhow::{Result, anyhow, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use self::sides::Sides;
use crate::inputs::Reading;
use crate::{output, view};

const DEFAULT_ROWS: usize = 10;

/// Show what changed between two captures or traces, or between two parts of one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping diff before after\n  \
                        pping diff before after --fail-above 5\n  \
                        pping diff before after --kernel fused_moe --tokens 4\n  \
                        pping diff capture --old-to 03:10 --new-from 03:15\n  \
                        pping diff --old before/rank*.json.gz --new after/rank*.json.gz")]
pub struct Args {
    /// A capture, a torch.profiler trace or an Nsight Systems export
    #[arg(value_name = "OLD", required_unless_present_any = ["old_inputs", "new_inputs"])]
    old: Option<PathBuf>,
    /// The input to compare with OLD; omit it to compare two parts of OLD
    #[arg(value_name = "NEW")]
    new: Option<PathBuf>,
    /// Use instead of OLD to merge several inputs, such as one per rank or host
    #[arg(long = "old", value_name = "INPUT", num_args = 1.., conflicts_with = "old")]
    old_inputs: Vec<PathBuf>,
    /// Use instead of NEW to merge several inputs
    #[arg(long = "new", value_name = "INPUT", num_args = 1.., conflicts_with = "new")]
    new_inputs: Vec<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Compare only kernels whose name or label contains this text, and the kernels that replaced them
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,
    /// Exit with status 1 if the metric grew by more than this percentage in any phase, and with status 2 if the inputs
    /// cannot be compared
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// The metric for the verdict and for --fail-above [default: step-p50, or kernel-time if there are no steps]
    #[arg(long, value_parser = metrics())]
    metric: Option<Metric>,
    /// Compare total kernel times instead of times per step
    #[arg(long)]
    totals: bool,
    /// The maximum number of rows in each list [default: 10, and all with --json]
    #[arg(long, value_name = "N", value_parser = crate::inputs::row_count)]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    sides: Sides,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent.filter(|percent: &f64| percent.is_finite() && *percent > -100.0).ok_or("use a percentage, such as 5 or 2.5")
}

fn metrics() -> impl TypedValueParser<Value = Metric> {
    let names = Metric::ALL.map(|(_, name, _)| PossibleValue::new(name));
    PossibleValuesParser::new(names).try_map(|name| Metric::named(&name).ok_or("this is not a known metric"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let paths = args.paths()?;
    let (old, new, ranges) = args.reports(&paths)?;
    let Args { metric, totals, fail_above, .. } = args;
    let mut diff = diff(&old, &new, &DiffOptions { metric, kernel: args.kernel.clone(), totals, ranges, fail_above })?;

    if args.json {
        args.top.into_iter().for_each(|top| diff.keep_top(top.get()));
        output::print_json(&diff)?;
    } else {
        let page = view::diff::Page {
            inputs: paths.map(|side| side.iter().map(|path| path.to_string_lossy().into_owned()).collect()),
            own_selectors: args.sides.as_typed(),
            arguments: std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect(),
            has_kernel: args.kernel.is_some(),
            top: args.top.map_or(DEFAULT_ROWS, NonZeroUsize::get),
            width: view::width(std::io::stdout()),
        };
        output::print(&page.show(&diff))?;
    }
    match &diff.gate {
        Some(gate) if gate.failed => {
            output::say(&view::diff::gate_in_words(gate));
            Ok(ExitCode::FAILURE)
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn paths(&self) -> Result<[Vec<PathBuf>; 2]> {
        let [old, new] = [(&self.old, &self.old_inputs), (&self.new, &self.new_inputs)]
            .map(|(one, several)| one.iter().chain(several).cloned().collect::<Vec<_>>());
        if old.is_empty() || new.is_empty() && self.sides.is_empty() {
            bail!(
                "there is nothing to compare with. Pass OLD and NEW, or select two parts of one input, for example with --old-to and --new-from"
            );
        }
        let new = if new.is_empty() { old.clone() } else { new };
        Ok([old, new])
    }

    /// With the ranges that each side was narrowed to.
    fn reports(&self, paths: &[Vec<PathBuf>; 2]) -> Result<(Report, Report, [Vec<String>; 2])> {
        let options = self.reading.options()?;
        let report = |reporter: &mut Reporter, side: usize| {
            let _spinner = output::spinner("reading");
            let on_side = |error| anyhow!("on the {} side, {error}", ["old", "new"][side]);
            let (window, selection) = self.sides.select(side, &self.reading.selectors, reporter).map_err(on_side)?;
            let ranges = selection.ranges.clone();
            let report =
                reporter.report(window, &analyze::Options { selection, ..options.clone() }).map_err(on_side)?;
            anyhow::Ok((report, ranges))
        };
        let mut reporter = self.reading.open(&paths[0], &options.rules)?.for_comparison();
        let (old, old_ranges) = report(&mut reporter, 0)?;
        if paths[0] != paths[1] {
            drop(reporter);
            reporter = self.reading.open(&paths[1], &options.rules)?.for_comparison();
        }
        let (new, new_ranges) = report(&mut reporter, 1)?;
        Ok((old, new, [old_ranges, new_ranges]))
    }
}
