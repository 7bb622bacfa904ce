use std::process::ExitCode;

use analyze::query::{Reporter, local_time};
use anyhow::Result;
use capture::{Batch, Definitions, Phase, Span};
use clap::builder::PossibleValuesParser;
use formats::missing::{Shortfall, each_once};
use formats::nsys::stats::{self, Missing, REPORTS, Table};
use sorting::SortRows;

use crate::inputs::Inputs;
use crate::{output, view};

/// Print the summary tables of `nsys stats` for a capture or a trace
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping stats capture\n  \
                        pping stats trace.json.gz --report cuda_gpu_kern_sum --format csv --phase decode")]
pub struct Args {
    /// The tables to print [default: all]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(REPORTS.map(|report| report.name)))]
    report: Vec<String>,
    /// The output format. Only `table` shortens long names
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (reporter, window, options) = args.inputs.open()?;
    let mut caveats = retention_caveats(&reporter, window);
    let mut reports: Vec<_> = REPORTS
        .iter()
        .filter(|report| args.report.is_empty() || args.report.iter().any(|name| name == report.name))
        .collect();
    reports.sort_rows_by_key(|report| args.report.iter().position(|name| name == report.name));

    let spinner = output::spinner("reading");
    let streams = reporter.into_streams(window, &options.selection)?;
    let mut seen: Vec<_> = streams.iter().map(|_| (Shortfall::default(), false)).collect();
    let format: fn(&Table) -> String = match args.format {
        Format::Table => view::stats::aligned,
        Format::Csv => |table| table.csv(),
        Format::Json => |table| table.json(),
    };
    let tables = stats::tables(&reports, &streams, format, &mut |input, slice| {
        let (shortfall, has_startup) = &mut seen[input];
        shortfall.add(slice);
        *has_startup = *has_startup || mentions_startup(&streams[input].definitions, slice);
    })?;
    drop(spinner);
    for (stream, (_, has_startup)) in streams.iter().zip(&seen) {
        caveats.extend(stream.definitions.is_simulated().then(|| view::SIMULATED.into()));
        if *has_startup && !options.selection.keeps_startup() {
            caveats.push("start-up work before the first step is excluded. Include it with --include-startup".into());
        }
    }
    caveats.extend(streams.iter().zip(&seen).flat_map(|(stream, (shortfall, _))| shortfall.notes(stream)));
    each_once(caveats).iter().for_each(|caveat| output::say(caveat));

    let mut is_first = true;
    for (report, table) in reports.iter().zip(&tables) {
        if let Err(missing) = table {
            output::say(&format!("{} is omitted: {missing}", report.name));
        }
        let text = match (table, args.format) {
            (Ok(text), _) => text,
            (Err(Missing::NoData(_)), Format::Json) => "[]",
            // The input cannot tell.
            (Err(_), Format::Json) => "null",
            (Err(_), _) => continue,
        };
        let gap = if is_first { "" } else { "\n" };
        output::print(&match args.format {
            Format::Json => format!("{}\n  \"{}\": ", if is_first { '{' } else { ',' }, report.name),
            Format::Table => gap.to_owned() + &view::stats::title(report),
            Format::Csv if reports.len() == 1 => String::new(),
            Format::Csv => format!("{gap}# {}\n", report.name),
        })?;
        output::print_data(&[text])?;
        is_first = false;
    }
    // Freeing the events takes time, and the process is about to end.
    std::mem::forget(streams);
    if args.format == Format::Json {
        output::print_data(&["\n}\n"])?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Medians and deviations need single events, which a capture drops before its summaries.
fn retention_caveats(reporter: &Reporter, window: Span) -> Vec<String> {
    let caveat = |source: &analyze::query::Source| {
        let kept = source.raw_span().map_or("has no individual events any more".into(), |raw| {
            format!("has individual events only since {}", local_time(raw.from))
        });
        format!(
            "the capture {kept}, so these tables exclude earlier activity. `pping \
             report` covers the whole capture; --retain and --max-size keep events longer"
        )
    };
    reporter.sources().iter().filter(|source| source.has_dropped_events_of(window)).map(caveat).collect()
}

/// A slice still has the keys of the kernels that the selection has dropped from it.
fn mentions_startup(definitions: &Definitions, slice: &Batch) -> bool {
    let is_stepped = |process| definitions.processes.get(process).is_some_and(|process| process.stepped);
    slice.keys.iter().any(|key| key.scope.phase == Phase::NONE && is_stepped(&key.process))
}
