use std::path::PathBuf;
use std::process::ExitCode;

use analyze::Selection;
use analyze::query::EventStream;
use anyhow::{Result, bail};
use capture::Span;
use names::Rules;
use request_logs::{Analysis, Found, Summary, Written};
use requests::{EngineEvents, Engines};

use crate::inputs::Reading;
use crate::{output, view};

/// Show why requests were slow, and write per-request tables and a trace
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping requests logs/ -o tables\n  \
                        pping requests capture --last 5m\n  \
                        pping requests logs/ capture --id REQUEST_ID")]
pub struct Args {
    /// Captures, and files or folders with logs_*.log, vllm_schedule_*.json, *IntegratedWorker*.csv, *_statistic.xlsx
    /// or an earlier request_statistics*.csv
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder for the tables and the trace; it may also be an input. Without this option, no file is written
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Show one request in detail. Pass the client's id, the engine's id, or a unique part of an id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    id: Option<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// The maximum number of steps and kernels to list with --id
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    reading: Reading,
}

#[derive(serde::Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    written: &'a [Written],
    stale: &'a [String],
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(file) = args.output.as_ref().filter(|path| path.exists() && !path.is_dir()) {
        bail!("{} is a file; -o takes a folder", file.display());
    }
    let found = Found::at(&args.paths)?;
    let spinner = output::spinner("reading");
    let (streams, rules, expired) = captures(&args.reading, &found.captures)?;
    let events = EngineEvents::read(&streams, &rules)?;
    let engines = (!events.is_empty()).then(|| Engines::new(&events));
    let mut analysis = Analysis::new(&found, engines.as_ref());
    analysis.summary.notes.extend(expired);
    drop(spinner);

    let summary = &analysis.summary;
    summary.problems.iter().for_each(|problem| output::say(problem));
    if summary.requests + summary.worker_rows == 0 {
        summary.notes.iter().for_each(|note| output::say(note));
        summary.missing.iter().filter(|_| engines.is_none()).for_each(|hint| output::say(hint));
        let orphans = summary.log.as_ref().map(|log| format!(": the logs contain only end events ({})", log.events));
        bail!("the inputs contain no requests{}", orphans.unwrap_or_default());
    }
    let lookup = args.id.as_ref().map(|id| analysis.look_up(id, engines.as_ref())).transpose()?;
    let spinner = output::spinner("writing");
    let written = args.output.as_ref().map(|folder| analysis.write(folder)).transpose()?.unwrap_or_default();
    let stale = args.output.as_ref().map(|folder| analysis.stale(folder, &written)).unwrap_or_default();
    drop(spinner);

    let inputs = args.paths.iter().map(|path| path.display().to_string()).collect();
    let page = view::Page { inputs, top: args.top, is_top_chosen: true, width: view::width(std::io::stdout()) };
    match (&lookup, args.json) {
        (Some(lookup), true) => output::print_json(lookup),
        (Some(lookup), false) => output::print(&view::requests::story(&page, lookup)),
        (None, true) => output::print_json(&Document { summary, written: &written, stale: &stale }),
        (None, false) => output::print(&view::requests::summary(&page, summary)),
    }?;
    written.iter().flat_map(|file| &file.notes).for_each(|note| output::say(note));
    match &args.output {
        Some(folder) => {
            let names: Vec<_> = written.iter().map(|file| file.name.as_str()).collect();
            output::say(&format!("wrote into {}: {}", folder.display(), names.join(", ")));
            if !stale.is_empty() {
                output::say(&format!(
                    "these files are from an earlier run, and do not describe these inputs: {}",
                    stale.join(", ")
                ));
            }
        }
        None if lookup.is_none() && !args.json => output::say("add -o DIR to write the tables and the trace"),
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// With a note for each that has dropped single events of the window.
fn captures(reading: &Reading, paths: &[PathBuf]) -> Result<(Vec<EventStream>, Rules, Vec<String>)> {
    let options = reading.options()?;
    let reporter = reading.open(paths, &options.rules)?;
    let window = reading.selectors.window(&reporter)?;
    if paths.is_empty() && (window != Span::ALL || options.selection != Selection::default()) {
        bail!("selectors apply only to captures, and no input is a capture. Logs are always read in full");
    }
    let expired = reporter.sources().iter().zip(paths).filter_map(|(source, path)| {
        let kept =
            source.raw_span().filter(|kept| source.span().is_some_and(|all| kept.from > all.from.max(window.from)))?;
        let (path, time) = (path.display(), analyze::query::local_time(kept.from));
        Some(format!(
            "{path} no longer contains the requests from before {time}, except around slow steps; see --retain."
        ))
    });
    let expired = expired.collect();
    Ok((reporter.into_streams(window, &options.selection)?, options.rules, expired))
}
