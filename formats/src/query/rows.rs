//! The rows of one table, streamed from all inputs.

use std::borrow::Cow;
use std::io;
use std::sync::mpsc::{Receiver, sync_channel};

use capture::{Batch, Definitions, ProcessId, Span};

use super::data::Data;
use super::plan::Condition;
use super::schema::TableSchema;
use crate::export::tables::{self, Origin, Slice, Table, Values, Visitor};

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
}

/// One input's table and a row of it, whatever the type of that.
trait Reader {
    /// Returns whether `slice` has that many rows.
    fn move_to(&mut self, slice: &Slice, position: usize) -> bool;

    fn value(&self, column: usize) -> Value<'_>;
}

struct TableReader<R, Get, Of> {
    table: Table<'static, R, Get, Of>,
    definitions: &'static Definitions,
    row: Option<R>,
}

impl<R, Get: Fn(&Slice, usize) -> Option<R>, Of: Fn(&R) -> (ProcessId, u64)> Reader for TableReader<R, Get, Of> {
    fn move_to(&mut self, slice: &Slice, position: usize) -> bool {
        self.row = (self.table.get)(slice, position);
        self.row.is_some()
    }

    fn value(&self, column: usize) -> Value<'_> {
        let (Some(row), columns) = (&self.row, &self.table.columns.0) else { return Value::Null };
        let value = match columns.get(column).map(|(_, values)| values) {
            Some(Values::Integer(get)) => get(row).map(|number| Value::Integer(number.cast_signed())),
            Some(Values::Real(get)) => get(row).map(Value::Real),
            Some(Values::Text(get)) => get(row).map(|text| Value::Text(text.into())),
            Some(Values::RowText(get)) => Some(Value::Text(get(row).into())),
            Some(Values::Flag(get)) => get(row).map(|flag| Value::Integer(flag.into())),
            None if column == columns.len() => tables::date((self.table.of)(row).1).map(|day| Value::Text(day.into())),
            None => {
                let process = self.definitions.processes.get(&(self.table.of)(row).0);
                process.filter(|own| !own.host.is_empty()).map(|own| Value::Text(own.host.as_str().into()))
            }
        };
        value.unwrap_or(Value::Null)
    }
}

struct Finder {
    name: &'static str,
    definitions: &'static Definitions,
    found: Option<Box<dyn Reader>>,
}

impl Visitor<'static> for Finder {
    fn visit<R: 'static, Get, Of>(&mut self, table: Table<'static, R, Get, Of>)
    where
        Get: Fn(&Slice, usize) -> Option<R> + 'static,
        Of: Fn(&R) -> (ProcessId, u64) + Copy + 'static,
    {
        if table.name == self.name {
            self.found = Some(Box::new(TableReader { table, definitions: self.definitions, row: None }));
        }
    }
}

/// With the index of its input.
type NumberedSlice = (usize, io::Result<Cow<'static, Batch>>);

/// One pass over a table. It begins before the first row.
pub struct Scan {
    data: &'static Data,
    conditions: Vec<Condition>,
    /// One for each input.
    readers: Vec<Box<dyn Reader>>,
    slices: Receiver<NumberedSlice>,
    input: usize,
    slice: Option<Slice<'static>>,
    next_position: usize,
    /// Of the present row. It is the same in every pass.
    pub row_id: i64,
}

impl Scan {
    pub fn new(data: &'static Data, table: &'static TableSchema, conditions: Vec<Condition>) -> io::Result<Self> {
        let readers = data.inputs.iter().filter_map(|(input, details)| {
            let finder = Finder { name: table.name, definitions: input.definitions, found: None };
            tables::visit(input, details, &data.places, finder).found
        });
        // The next slice is unpacked while SQLite works on this one. The thread ends when the scan is dropped.
        let (sender, slices) = sync_channel(0);
        std::thread::Builder::new().name("slices".into()).spawn(move || {
            data.inputs.iter().enumerate().try_for_each(|(index, (input, _))| {
                let mut parts = match table.origin {
                    // A call is selected together with its work, and only slices keep the two together.
                    Origin::Events if table.name == "calls" => input.stream.slices(),
                    Origin::Events => input.stream.batches(Span::ALL),
                    Origin::Notes | Origin::Summaries => Box::new(std::iter::once(Ok(Cow::default()))),
                };
                parts.try_for_each(|part| sender.send((index, part.map_err(io::Error::other))).ok())
            })
        })?;
        let readers = readers.collect();
        Ok(Self { data, conditions, readers, slices, input: 0, slice: None, next_position: 0, row_id: 0 })
    }

    /// Moves to the next row that may meet the conditions, and returns whether there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        loop {
            if let Some(slice) = &self.slice {
                let reader = &mut self.readers[self.input];
                while reader.move_to(slice, self.next_position) {
                    self.next_position += 1;
                    self.row_id += 1;
                    if self.conditions.iter().all(|condition| condition.may_hold(&reader.value(condition.column))) {
                        return Ok(true);
                    }
                }
                self.data.count_rows(self.next_position as u64);
            }
            self.slice = None;
            let Ok((input, events)) = self.slices.recv() else { return Ok(false) };
            (self.input, self.slice, self.next_position) = (input, Some(Slice::of(events?)), 0);
        }
    }

    pub fn value(&self, column: usize) -> Value<'_> {
        self.readers[self.input].value(column)
    }
}
