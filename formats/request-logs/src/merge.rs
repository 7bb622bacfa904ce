//! What earlier tables add to the logs, dumps and captures, which go first. A table that was made from these adds
//! nothing, and so a second run into the inputs' folder gives the same as the first.

use std::path::PathBuf;

use foldhash::HashSet;
use sorting::SortRows;

use crate::read::{Earlier, Schedule, is_same_moment, quoted};
use crate::table::{Key, Mark, Row, Source, Table};
use crate::{FileReport, Join};
use requests::ids;
use requests::ids::KEY_PREFIX;
use requests::ticks::Ticks;

pub(crate) struct Merge(Vec<MergedTable>);

/// An earlier table, and what it has given to the new one.
struct MergedTable {
    earlier: Earlier,
    /// For each row, whether another request has its id.
    clashes: Vec<bool>,
    has_added: bool,
    /// It holds what the new table will not.
    holds_more: bool,
}

impl Merge {
    pub fn new(mut tables: Vec<Earlier>) -> Self {
        // Only the scripts' plain table has total_events. Our enhanced one has all that our plain one has.
        tables.sort_rows_by_key(|earlier| (earlier.is_ours, earlier.has_ticks != earlier.is_ours));
        let merged = |earlier: Earlier| {
            let clashes = vec![false; earlier.table.rows.len()];
            MergedTable { earlier, clashes, has_added: false, holds_more: false }
        };
        Self(tables.into_iter().map(merged).collect())
    }

    /// Adds what the router knew. Call it before the engines' records are joined to it.
    pub fn add_routed(&mut self, table: &mut Table) {
        for merged in &mut self.0 {
            for index in 0..merged.clashes.len() {
                let row = merged.earlier.table.rows[index];
                if row.source != Source::Router {
                    continue;
                }
                match table.row_named(merged.id(index)).map(|at| &mut table.rows[at]) {
                    None => _ = merged.push(index, table),
                    Some(kept) if !is_same_moment(kept.start, row.start) => merged.clash(index, kept, "start_time"),
                    Some(kept) if kept.end.is_none() && row.end.is_some() => {
                        (kept.end, kept.events, merged.has_added) = (row.end, kept.events.max(row.events), true);
                        kept.marks.add(row.marks);
                    }
                    Some(_) => {}
                }
            }
        }
    }

    /// Adds what the engines knew. Call it after `schedules` and the capture are joined. As with those, a record that
    /// no router knew gives a row only if there is no router.
    pub fn add_ticks(&mut self, table: &mut Table, schedules: &[Schedule], is_routed: bool, join: &mut Join) {
        let mut strays = Vec::new();
        for (number, merged) in self.0.iter_mut().enumerate() {
            for index in 0..merged.clashes.len() {
                // A worker's row has nothing but the id.
                if merged.clashes[index] || merged.earlier.table.rows[index].source == Source::Worker {
                    continue;
                }
                match table.row_named(merged.id(index)).or_else(|| (!is_routed).then(|| merged.push(index, table))) {
                    Some(at) => merged.fill(index, table, at),
                    None => strays.push((number, index)),
                }
            }
        }
        if strays.is_empty() {
            return;
        }
        let keys = schedules.iter().flat_map(|schedule| &schedule.entries).map(|entry| &*entry.key);
        let captured = table.capture.iter().flat_map(|capture| &capture.requests);
        let known: HashSet<_> = keys
            .map(|key: &str| key.strip_prefix(KEY_PREFIX).unwrap_or(key))
            .chain(captured.flat_map(|request| ids::spellings(&request.id)))
            .collect();
        let mut counted = HashSet::default();
        for (number, index) in strays {
            let merged = &mut self.0[number];
            if !known.contains(merged.id(index)) {
                merged.holds_more = true;
                if counted.insert(merged.id(index).to_owned()) {
                    join.engine_only.add(merged.id(index));
                }
            }
        }
    }

    /// Lists all but our own tables that only repeat the other inputs. Returns those that must not be replaced.
    pub fn finish(self, files: &mut Vec<FileReport>) -> Vec<PathBuf> {
        let mut tables_to_keep = Vec::new();
        for MergedTable { earlier, has_added, holds_more, .. } in self.0 {
            let must_stay = holds_more || !earlier.report.problems.is_empty() || has_added && !earlier.is_ours;
            tables_to_keep.extend(must_stay.then_some(earlier.path));
            files.extend((must_stay || has_added || !earlier.is_ours).then_some(earlier.report));
        }
        tables_to_keep
    }
}

impl MergedTable {
    fn id(&self, index: usize) -> &str {
        &self.earlier.table.texts[self.earlier.table.rows[index].id]
    }

    /// Adds a row to the new table, without the engine's ticks. Returns its position there.
    fn push(&mut self, index: usize, table: &mut Table) -> usize {
        let (row, texts) = (self.earlier.table.rows[index], &self.earlier.table.texts);
        let [id, app, address] = [row.id, row.app, row.address].map(|text| table.texts.add(&texts[text]));
        self.has_added = true;
        table.push(Row {
            id,
            app,
            address,
            ticks: Ticks::default(),
            key: Key::Unknown,
            file: Default::default(),
            ..row
        })
    }

    fn fill(&mut self, index: usize, table: &mut Table, at: usize) {
        let (own, kept) = (&self.earlier.table, &mut table.rows[at]);
        let row = own.rows[index];
        self.holds_more |= self.earlier.rows_in_file[index].has_causes && kept.captured.is_none();
        if row.key == Key::Unknown {
            return;
        }
        // A dump's ticks go before a capture's, which were taken at slightly other moments.
        let [is_dumped, was_dumped] = [kept.file, row.file].map(|file| file != Default::default());
        if is_dumped == was_dumped && !is_same_moment(kept.ticks.added, row.ticks.added) {
            return self.clash(index, kept, "add_tick");
        }
        if kept.key == Key::Unknown || (was_dumped, row.ticks.known()) > (is_dumped, kept.ticks.known()) {
            (kept.ticks, kept.file, self.has_added) = (row.ticks, table.texts.add(&own.texts[row.file]), true);
            kept.marks.add(row.marks);
            table.set_key(at, &own.key(&row).concat());
        }
    }

    fn clash(&mut self, index: usize, kept: &mut Row, column: &str) {
        let (id, line) = (quoted(self.id(index)), self.earlier.rows_in_file[index].line);
        kept.marks.set(Mark::Repeated, true);
        self.clashes[index] = true;
        self.earlier.report.records -= 1;
        self.earlier.report.drop_record(|| format!("line {line}: another input has {id} with a different {column}"));
    }
}
