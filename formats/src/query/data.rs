//! What a statement needs to know of the inputs before it runs.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use analyze::query::{EventStream, QueryError, Reporter, Source};
use analyze::{Options, Sites};
use capture::{Span, Trace};

use super::schema::schema;
use crate::export::Survey;
use crate::export::events::Input;
use crate::export::tables::{self, Details, Origin, Places};
use crate::missing::{self, each_once};

const USE_TOTALS: &str = "For complete sums, use the table kernel_totals";

/// For each table that a statement reads, its name with each column that is read, and with an empty name.
pub struct ColumnsRead(pub BTreeSet<(&'static str, &'static str)>);

impl ColumnsRead {
    fn has_table(&self, table: &'static str) -> bool {
        self.0.contains(&(table, ""))
    }

    fn has_origin(&self, origin: Origin) -> bool {
        schema().iter().any(|table| table.origin == origin && self.has_table(table.name))
    }

    fn has_any(&self, columns: &[&str]) -> bool {
        self.0.iter().any(|(_, column)| columns.contains(column))
    }
}

/// SQLite's tables cannot borrow, so this and all that it refers to stay in memory until the process ends.
pub struct Data {
    pub inputs: Vec<(Input<'static>, Details)>,
    pub places: Places<'static>,
    rows_read: AtomicU64,
    on_progress: Box<dyn Fn(u64) + Send + Sync>,
}

impl Data {
    /// With what the tables that are read lack.
    pub fn load(
        mut reporter: Reporter,
        window: Span,
        options: &Options,
        read: &ColumnsRead,
        on_progress: Box<dyn Fn(u64) + Send + Sync>,
    ) -> Result<(&'static Self, Vec<String>), QueryError> {
        let has_totals = read.has_origin(Origin::Summaries);
        let has_events = read.has_origin(Origin::Events) || read.has_origin(Origin::Notes);
        let mut sites = match has_totals || read.has_any(&["operator", "shapes", "operator_size"]) {
            true => reporter.sites(window, options, has_totals)?,
            false => Vec::new(),
        };
        sites.resize_with(reporter.sources().len(), Sites::default);
        let (mut notes, mut places) = (Vec::new(), Places::default());
        if has_totals {
            notes = missing::in_report(&reporter.report_of_summaries(window, options)?);
        }
        if read.has_any(&["sass", "file", "line"]) {
            places = tables::places(Box::leak(Box::new(reporter.report_of_summaries(window, options)?)));
        }
        let details = |(source, sites): (&Source, Sites)| Details {
            modules: match read.has_any(&["module"]) {
                true => analyze::module_labels(source.definitions(), &options.rules),
                false => Default::default(),
            },
            sites,
            notes: Vec::from_iter(missing::expired(source, window).map(|note| format!("{note}. {USE_TOTALS}"))),
            end: source.span().map_or(0, |span| span.to.min(window.to)),
        };
        let details: Vec<_> = reporter.sources().iter().zip(sites).map(details).collect();
        let without_events = |source: &Source| Trace { definitions: source.definitions().clone(), ..Trace::default() };
        let streams = match has_events {
            true => reporter.into_streams(window, &options.selection)?,
            false => reporter.sources().iter().map(without_events).map(EventStream::from).collect(),
        };
        let mut inputs = Vec::new();
        for (stream, mut details) in streams.leak().iter().zip(details) {
            let mut survey = Survey::of(stream.batches(Span::ALL))?;
            survey.kernel_names.extend(details.sites.totals.iter().map(|total| total.key.name));
            details.notes.extend(survey.shortfall.notes(stream));
            if read.has_origin(Origin::Events) {
                notes.extend_from_slice(&details.notes);
            }
            if read.has_table("kernels") && survey.shortfall.whole_graphs > 0 {
                notes.push(format!("the table kernels lacks the kernels of those replays. {USE_TOTALS}"));
            }
            if read.has_table("samples") {
                notes.extend(survey.note_on_samples(&options.selection).map(String::from));
            }
            inputs.push((Input::new(stream, survey, &options.rules), details));
        }
        if read.has_table("kernels")
            && inputs.iter().all(|(input, own)| !input.survey.has_gpu_times && own.notes.is_empty())
        {
            notes
                .push("the table kernels is empty: no kernel was launched in the selection, or tracing was off".into());
        }
        let data = Self { inputs, places, rows_read: AtomicU64::new(0), on_progress };
        Ok((Box::leak(Box::new(data)), each_once(notes)))
    }

    pub fn count_rows(&self, rows: u64) {
        // The count orders nothing else.
        (self.on_progress)(self.rows_read.fetch_add(rows, Ordering::Relaxed) + rows);
    }
}
