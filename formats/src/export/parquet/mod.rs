//! A folder of tables to which any number of hosts add: `TABLE/date=DAY/host=HOST/PROCESS_FROM_TO.parquet`.
//!
//! A file's name says whose rows it holds, and for what time. The files of one process never overlap, so an export
//! may be repeated, or run on a timer with overlapping windows.

mod files;
mod row_groups;

use std::io;
use std::path::Path;

use analyze::Sites;
use analyze::report::Report;
use capture::{Definitions, ProcessId, Span};
use names::Rules;

use self::files::{Files, TableFiles};
use super::events::Events;
use super::tables::{self, Details, Origin, Slice, Table, Visitor};

/// When the rows that wait for a row group take more memory than this, the largest groups are written early.
const MOST_WAITING_BYTES: usize = 20 << 20;

/// `coverage` gives for each input the intervals, apart from each other, whose events it has in full; other rows are
/// left out. `report` gives the samples their lines, and `sites` the kernels their operators. Returns the number of
/// rows that the folder already had.
pub fn write(
    events: &Events,
    coverage: &[Vec<Span>],
    report: &Report,
    sites: Vec<Sites>,
    rules: &Rules,
    folder: &Path,
) -> io::Result<usize> {
    let (places, mut known_rows) = (tables::places(report), 0);
    for ((input, coverage), sites) in events.inputs.iter().zip(coverage).zip(sites) {
        let definitions = input.definitions;
        // A note is about the whole export. It has the export's last moment, which no export of an earlier window
        // covers.
        let end = coverage.iter().filter(|span| span.from <= span.to).map(|span| span.to).max().unwrap_or(0);
        let (modules, notes) = (analyze::module_labels(definitions, rules), input.survey.shortfall.notes(input.stream));
        let details = Details { modules, sites, notes, end };
        let export = Export { definitions, coverage, folder, tables: Vec::new(), notes: None };
        let mut export = tables::visit(input, &details, &places, export);
        for events in input.slices() {
            let events = events?;
            export.limit_memory()?;
            let slice = Slice::of(events);
            export.tables.iter_mut().try_for_each(|table| table.add(&slice))?;
        }
        known_rows += export.tables.into_iter().map(TableFiles::finish).sum::<io::Result<usize>>()?;

        // The notes do not count as rows that the folder had.
        if let Some(mut notes) = export.notes {
            notes.add(&Slice::default())?;
            notes.finish()?;
        }
    }
    Ok(known_rows)
}

/// The tables of one input.
struct Export<'a> {
    definitions: &'a Definitions,
    coverage: &'a [Span],
    folder: &'a Path,
    tables: Vec<Box<dyn TableFiles + 'a>>,
    notes: Option<Box<dyn TableFiles + 'a>>,
}

impl<'a> Visitor<'a> for Export<'a> {
    fn visit<R: 'a, Get, Of>(&mut self, Table { name, origin, get, of, columns, .. }: Table<'a, R, Get, Of>)
    where
        Get: Fn(&Slice, usize) -> Option<R> + 'a,
        Of: Fn(&R) -> (ProcessId, u64) + Copy + 'a,
    {
        let Self { definitions, coverage, .. } = *self;
        let (folder, files) = (self.folder.join(name), Default::default());
        let files = Box::new(Files { folder, definitions, coverage, columns, get, of, files, known_rows: 0 });
        match origin {
            Origin::Events => self.tables.push(files),
            Origin::Notes => self.notes = Some(files),
            // The totals of windows that overlap would not add up.
            Origin::Summaries => {}
        }
    }
}

impl Export<'_> {
    fn limit_memory(&mut self) -> io::Result<()> {
        let mut sizes: Vec<_> = self.tables.iter().flat_map(|table| table.waiting_bytes()).collect();
        sizes.sort_unstable();
        let mut kept = 0;
        let first_too_many = sizes.into_iter().find(|size| {
            kept += size;
            kept > MOST_WAITING_BYTES
        });
        first_too_many.map_or(Ok(()), |bytes| self.tables.iter_mut().try_for_each(|table| table.write_waiting(bytes)))
    }
}
