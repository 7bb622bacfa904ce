//! The tables of the Parquet export and of `pping query`.

mod columns;
mod definitions;

use std::borrow::Cow;
use std::rc::Rc;

use analyze::Sites;
use analyze::report::{Instruction, Report};
use capture::{Batch, Key, ProcessId, StackId};
use foldhash::HashMap;

pub use self::columns::{Columns, Values};
use super::events::{Input, known};

/// Rows may live longer than their slice, so they share its keys.
#[derive(Default)]
pub struct Slice<'a> {
    pub events: Cow<'a, Batch>,
    keys: Vec<Rc<Key>>,
}

impl<'a> Slice<'a> {
    pub fn of(events: Cow<'a, Batch>) -> Self {
        Self { keys: events.keys.iter().copied().map(Rc::new).collect(), events }
    }
}

/// By kernel, cubin and offset.
pub type Places<'a> = HashMap<(&'a str, Option<&'a str>, u64), &'a Instruction>;

pub fn places(report: &Report) -> Places<'_> {
    let by_kernel = report
        .kernels
        .iter()
        .map(|kernel| kernel.instructions.iter().map(|one| ((&*kernel.name, one.module.as_deref(), one.pc), one)));
    by_kernel.flatten().collect()
}

/// What the tables say of an input beyond its single events. A column is null where its part is left empty.
#[derive(Default)]
pub struct Details {
    pub modules: HashMap<StackId, String>,
    pub sites: Sites,
    /// The rows of the table `missing`.
    pub notes: Vec<String>,
    /// The time of the rows that are about the whole input.
    pub end: u64,
}

/// What a table's rows are made from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Events,
    /// This and the next have all their rows in any one slice, also in an empty one.
    Notes,
    Summaries,
}

pub struct Table<'a, R, Get, Of> {
    pub name: &'static str,
    /// What a row is, for `--help`.
    pub about: &'static str,
    pub origin: Origin,
    /// Gives a slice's row at a position, if it has that many.
    pub get: Get,
    /// Gives a row's process and time.
    pub of: Of,
    pub columns: Columns<'a, R>,
}

/// Takes each table, whatever the type of its rows.
pub trait Visitor<'a> {
    fn visit<R: 'a, Get, Of>(&mut self, table: Table<'a, R, Get, Of>)
    where
        Get: Fn(&Slice, usize) -> Option<R> + 'a,
        Of: Fn(&R) -> (ProcessId, u64) + Copy + 'a;
}

/// Hands each table of one input to `visitor`, and returns that.
pub fn visit<'a, V: Visitor<'a>>(input: &'a Input<'a>, details: &'a Details, places: &'a Places, visitor: V) -> V {
    let mut tables = Tables { input, details, places, origin: Origin::Events, visitor };
    definitions::define(&mut tables);
    tables.visitor
}

struct Tables<'a, V> {
    input: &'a Input<'a>,
    details: &'a Details,
    places: &'a Places<'a>,
    /// That of the tables that are being defined.
    origin: Origin,
    visitor: V,
}

impl<'a, V: Visitor<'a>> Tables<'a, V> {
    /// `own` adds the table's own columns to those that all have.
    fn table<R: 'a>(
        &mut self,
        (name, about): (&'static str, &'static str),
        get: impl Fn(&Slice, usize) -> Option<R> + 'a,
        of: impl Fn(&R) -> (ProcessId, u64) + Copy + 'a,
        own: impl Fn(Columns<'a, R>) -> Columns<'a, R>,
    ) {
        let definitions = self.input.definitions;
        let process = move |row: &R| definitions.processes.get(&of(row).0);
        let (is_simulated, imported_from) = (definitions.is_simulated(), definitions.imported_from());
        let columns = own(Columns::new()
            .integer("time_ns", move |row| Some(of(row).1))
            .integer("pid", move |row| Some(process(row)?.pid.into()))
            .integer("process_start_ns", move |row| known(process(row)?.started))
            .integer("rank", move |row| process(row)?.rank.map(u64::from))
            .flag("simulated", move |_| Some(is_simulated))
            .text("imported_from", move |_| imported_from));
        self.visitor.visit(Table { name, about, origin: self.origin, get, of, columns });
    }
}

/// The day of a row's time in UTC, unless its file states no date.
pub fn date(time: u64) -> Option<String> {
    let instant = jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default();
    capture::is_dated(time).then(|| instant.strftime("%Y-%m-%d").to_string())
}
