mod destination;
mod html;
pub mod omissions;

use std::path::PathBuf;
use std::process::ExitCode;

use analyze::Options;
use analyze::query::{EventStream, Reporter, Source};
use analyze::report::{Report, SourceKind};
use anyhow::{Result, bail};
use capture::Span;
use formats::export::stacks::{self, Weight};
use formats::export::{Events, chrome, parquet, pping_lang, sqlite};

use self::destination::Destination;
use crate::inputs::Inputs;
use crate::output;
use crate::view::NO_HOST_SAMPLES;

/// How long an event may take to reach a live capture. A Parquet file claims to have all rows of its time.
const SETTLING_NS: u64 = 10_000_000_000;

/// Export captures or traces to a format that other tools read
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pping export capture --format chrome --last 5s -o trace.json.gz\n  \
                        pping export capture --format folded --phase decode -o - | flamegraph.pl > flame.svg\n  \
                        pping export node1 node2 --format parquet -o fleet")]
pub struct Args {
    /// The output format
    #[arg(long, value_enum)]
    format: Format,
    /// The output file, gzipped if its name ends in .gz; - for standard output; for parquet, a folder to add tables to
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The weight of each folded stack [default: time, or samples if nothing was timed]
    #[arg(long, value_enum)]
    weight: Option<Counted>,
    /// For pprof and folded stacks: export the CPU samples of the threads that launch GPU work, instead of the kernels
    #[arg(long)]
    host: bool,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A timeline in JSON, for Perfetto
    Chrome,
    /// Host stacks, kernels, source lines and stalls, for pprof
    Pprof,
    /// The same stacks as text, for flame graphs
    Folded,
    /// An SQLite database with Nsight Systems' tables, for `nsys stats` and SQL
    Sqlite,
    /// Partitioned tables, for DuckDB and Spark
    Parquet,
    /// The dashboard, as one file that opens offline
    Html,
    /// The file that pping-lang's Kernel tab shows
    PpingLang,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Counted {
    /// Nanoseconds of GPU time; with --host, nanoseconds of wall time
    Time,
    Samples,
    Launches,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.weight.is_some() && args.format != Format::Folded {
        bail!("--weight is for --format folded only");
    }
    if args.host && ![Format::Pprof, Format::Folded].contains(&args.format) {
        bail!(
            "--host is for --format pprof and folded only. The Chrome and HTML exports always include the host's samples"
        );
    }
    if args.host && matches!(args.weight, Some(Counted::Launches)) {
        bail!("host samples have no launch counts. Use --weight time or --weight samples");
    }
    let destination = Destination::check(&args.output, args.format, &args.inputs.paths)?;
    let (reporter, window, options) = args.inputs.open()?;
    let is_simulated = reporter.sources().iter().any(|source| source.definitions().is_simulated());
    omissions::startup(&reporter, &options.selection);
    let job = Job {
        args: &args,
        destination: &destination,
        reporter,
        window,
        options: Options { host: args.host, ..options },
    };
    match args.format {
        Format::Chrome | Format::Sqlite => job.timeline(),
        Format::Pprof | Format::Folded => job.stacks(),
        Format::Parquet => job.tables(),
        Format::Html => html::write(job),
        Format::PpingLang => job.pping_lang(),
    }?;
    if is_simulated {
        output::say("SIMULATED: these figures come from the stand-in driver, not from a GPU");
    }
    destination.announce();
    Ok(ExitCode::SUCCESS)
}

struct Job<'a> {
    args: &'a Args,
    destination: &'a Destination,
    reporter: Reporter,
    window: Span,
    options: Options,
}

impl Job<'_> {
    fn report(&mut self) -> Result<Report> {
        let _spinner = output::spinner("reading");
        Ok(self.reporter.report(self.window, &self.options)?)
    }

    /// Surveys the single events, says what they lack, and hands them to `write`.
    fn with_events<T>(self, write: impl FnOnce(Events, &[EventStream], &Options) -> Result<T>) -> Result<T> {
        omissions::expired(&self.reporter, self.window);
        let spinner = output::spinner("reading");
        let streams = self.reporter.into_streams(self.window, &self.options.selection)?;
        let events = Events::survey(&streams, &self.options.rules)?;
        drop(spinner);
        if !events.any_input(|survey| survey.earliest.is_some()) {
            bail!(
                "there are no individual events to export. `pping report` shows the period for which the inputs have events"
            );
        }
        omissions::in_events(&events, &self.options.selection, self.args.format);
        let _spinner = output::spinner("writing");
        write(events, &streams, &self.options)
    }

    fn timeline(self) -> Result<()> {
        let (format, destination) = (self.args.format, self.destination);
        self.with_events(|mut events, streams, options| {
            events.add_requests(streams, &options.rules)?;
            match format {
                Format::Sqlite => destination.write_file(|path| sqlite::write(&events, path)),
                _ => destination.write(|out| chrome::write(&events, out)),
            }
        })
    }

    fn tables(mut self) -> Result<()> {
        // Row groups are filled over many slices. In one heap they would leave holes as large as the slices.
        crate::heap::keep_small();
        let coverage: Vec<_> = self.reporter.sources().iter().map(|source| coverage(source, self.window)).collect();
        if self.reporter.is_live() && self.window.to > self.reporter.now() - SETTLING_NS {
            output::say("a capture is still being written, so its last 10 s are left for the next export");
        }
        let spinner = output::spinner("reading");
        let (report, destination) = (self.reporter.report_of_summaries(self.window, &self.options)?, self.destination);
        let sites = self.reporter.sites(self.window, &self.options, false)?;
        drop(spinner);
        let known = self.with_events(|events, _, options| {
            destination
                .add_to_folder(|folder| parquet::write(&events, &coverage, &report, sites, &options.rules, folder))
        })?;
        if known > 0 {
            output::say(&format!(
                "{known} rows are skipped, because an earlier export to the folder covers their time"
            ));
        }
        Ok(())
    }

    fn stacks(mut self) -> Result<()> {
        let report = self.report()?;
        match &report.host {
            Some(host) if host.samples == 0 => bail!("there is nothing to export. {NO_HOST_SAMPLES}"),
            None if report.kernels.is_empty() => {
                bail!("there are no kernels to export. `pping report` shows what the inputs contain")
            }
            _ => {}
        }
        omissions::in_report(&report);
        let available = Weight::available(&report);
        let weight = self.args.weight.map_or(available[0], |counted| match counted {
            Counted::Time => Weight::Time,
            Counted::Samples => Weight::Samples,
            Counted::Launches => Weight::Launches,
        });
        let unit = match weight {
            Weight::Time if self.args.host => "nanoseconds of wall time, estimated from samples",
            Weight::Samples if self.args.host => "host samples",
            Weight::Time => "nanoseconds of GPU time",
            Weight::Samples => "PC samples",
            Weight::Launches => "launches",
        };
        if !available.contains(&weight) {
            let fix = if report.source.kind == SourceKind::Import { "" } else { ", or record with --mode both" };
            bail!("the inputs have no {unit}. Omit --weight{fix}");
        }
        if self.args.format == Format::Folded {
            output::say(&format!("the weights are {unit}"));
        }
        let _spinner = output::spinner("writing");
        self.destination.write(|out| match self.args.format {
            Format::Folded => stacks::write_folded(&report, weight, out),
            _ => stacks::write_pprof(&report, out),
        })
    }

    fn pping_lang(mut self) -> Result<()> {
        let report = self.report()?;
        omissions::in_report(&report);
        let result = pping_lang::result(&report);
        if let Some(why) = result["error"].as_str() {
            output::say(&format!("pping-lang will show nothing: {why}"));
        }
        self.destination.write(|out| writeln!(out, "{result:#}"))
    }
}

/// The intervals of `window` whose single events are all there: the latest, and those kept around slow steps.
fn coverage(source: &Source, window: Span) -> Vec<Span> {
    let settled = if source.is_live() { source.now() - SETTLING_NS } else { u64::MAX };
    let kept = Span::merged(source.spikes().into_iter().chain(source.raw_span()).collect());
    let within = |span: Span| Span { from: span.from.max(window.from), to: span.to.min(window.to).min(settled) };
    kept.into_iter().map(within).collect()
}
