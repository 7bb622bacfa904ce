//! A table's rows in the order of some columns, for GROUP BY, ORDER BY and the lookups of a join.
//!
//! Each value is one integer, and a text is its number in a dictionary. Rows are sorted in runs that fit in memory, and
//! stored in small blocks of differences, which takes a few bytes per row. A reader merges the runs.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::encoding::{decode_varint, encode_varint};
use tempfile::SpooledTempFile;

use super::plan::{Condition, Plan, SortKey, Test};
use super::rows::{Scan, Value};
use super::schema::{TableSchema, Type};

/// Values that are sorted at a time. With the list of their order, they take at most about 32 MB.
const RUN_VALUES: usize = 2 << 20;
const RUN_ROWS: usize = 1 << 19;
/// A lookup unpacks this many rows of each run that may have its key.
const BLOCK_ROWS: usize = 128;
/// More than this goes to a file.
const MOST_BYTES_IN_MEMORY: usize = 8 << 20;
/// As in SQLite, it sorts first.
const NULL: i64 = i64::MIN;

/// A stored row has its sort keys first, then its other columns, and then its id.
pub struct SortedRows {
    keys: Vec<SortKey>,
    /// For each column of the table, its place in a stored row if it has one.
    places: Vec<Option<usize>>,
    types: &'static [Type],
    width: usize,
    texts: IndexSet<Box<str>, RandomState>,
    /// For each text, its place in the order of all.
    ranks: Vec<i64>,
    runs: Vec<Run>,
    file: RefCell<SpooledTempFile>,
}

struct Run {
    /// Where each block begins in the file, and where the last one ends.
    offsets: Vec<u64>,
    /// The stored keys of the run's first row, and then of each block's last row.
    fences: Vec<i64>,
}

impl SortedRows {
    pub fn new(table: &'static TableSchema, plan: &Plan, mut scan: Scan, scratch: &Path) -> io::Result<Self> {
        let keys = plan.sort_keys();
        let mut columns: Vec<_> = keys.iter().map(|key| key.column).collect();
        columns.extend(plan.columns.iter().filter(|&&column| keys.iter().all(|key| key.column != column)));
        let mut rows = Self {
            keys,
            places: (0..table.columns.len()).map(|column| columns.iter().position(|&own| own == column)).collect(),
            types: &table.types,
            width: columns.len() + 1,
            texts: IndexSet::default(),
            ranks: Vec::new(),
            runs: Vec::new(),
            file: tempfile::spooled_tempfile_in(MOST_BYTES_IN_MEMORY, scratch).into(),
        };
        let (mut values, most) = (Vec::new(), RUN_VALUES.min(RUN_ROWS * rows.width));
        while scan.advance()? {
            values.extend(columns.iter().map(|&column| rows.encode(scan.value(column))));
            values.push(scan.row_id);
            if values.len() + rows.width > most {
                rows.add_run(&values)?;
                values.clear();
            }
        }
        rows.add_run(&values)?;
        Ok(rows)
    }

    fn encode(&mut self, value: Value) -> i64 {
        match value {
            Value::Null => NULL,
            Value::Integer(number) => number,
            Value::Real(number) => (number + 0.0).to_bits().cast_signed(),
            Value::Text(text) => {
                self.texts.get_index_of(&*text).unwrap_or_else(|| self.texts.insert_full(text.into()).0) as i64
            }
        }
    }

    /// A number that compares as the stored `value` of the key at `place` must.
    fn comparable(&self, place: usize, value: i64) -> i64 {
        let SortKey { column, is_descending } = self.keys[place];
        let value = if value != NULL && self.types[column] == Type::Text { self.ranks[value as usize] } else { value };
        if is_descending { !value } else { value }
    }

    fn key_of<'a>(&'a self, row: &'a [i64]) -> impl Iterator<Item = i64> + 'a {
        (0..self.keys.len()).map(|place| self.comparable(place, row[place]))
    }

    /// New texts change the ranks, but not the order of the earlier runs.
    fn rank_texts(&mut self) {
        if self.ranks.len() < self.texts.len() && self.keys.iter().any(|key| self.types[key.column] == Type::Text) {
            let mut order = Vec::from_iter(0..self.texts.len());
            order.sort_unstable_by_key(|&id| &self.texts[id]);
            self.ranks.resize(order.len(), 0);
            (0..).zip(order).for_each(|(rank, id)| self.ranks[id] = rank);
        }
    }

    fn add_run(&mut self, values: &[i64]) -> io::Result<()> {
        self.rank_texts();
        let rows = values.chunks(self.width);
        let mut order: Vec<_> =
            rows.map(|row| self.key_of(row).next()).map(Option::unwrap_or_default).zip(0..).collect();
        let row = |index: usize| &values[index * self.width..][..self.width];
        match self.keys.len() {
            ..=1 => order.sort_by_key(|&(first, _)| first),
            _ => order.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| self.key_of(row(a.1)).cmp(self.key_of(row(b.1))))),
        }
        let Some(&(_, first)) = order.first() else { return Ok(()) };
        let (file, mut bytes, zeros) = (self.file.get_mut(), Vec::new(), vec![0; self.width]);
        let start = file.stream_position()?;
        let mut run = Run { offsets: vec![start], fences: row(first)[..self.keys.len()].to_vec() };
        for block in order.chunks(BLOCK_ROWS) {
            let mut previous = &zeros[..];
            for &(_, index) in block {
                for (value, before) in row(index).iter().zip(previous) {
                    let change = value.wrapping_sub(*before);
                    encode_varint((change << 1 ^ change >> 63).cast_unsigned(), &mut bytes);
                }
                previous = row(index);
            }
            run.offsets.push(start + bytes.len() as u64);
            run.fences.extend(&previous[..self.keys.len()]);
        }
        self.runs.push(run);
        file.write_all(&bytes)
    }

    /// The least and the greatest key that may meet a plan's lookups, each perhaps only a key's beginning. `None` if no
    /// row does. A lookup without a condition says nothing, and so the keys after it cannot be used.
    fn bounds(&self, lookups: &[Option<Condition>]) -> Option<[Vec<i64>; 2]> {
        let [mut low, mut high] = [Vec::new(), Vec::new()];
        for (place, Condition { test, value, .. }) in lookups.iter().map_while(Option::as_ref).enumerate() {
            let value = match value {
                Value::Null if *test == Test::Same => NULL,
                Value::Null | Value::Real(_) => return None,
                Value::Integer(number) => *number,
                Value::Text(text) => self.comparable(place, self.texts.get_index_of(&**text)? as i64),
            };
            // A column can have several bounds on one side, of which the first will do.
            low.extend((*test != Test::AtMost && low.len() < self.keys.len()).then_some(value));
            high.extend((*test != Test::AtLeast && high.len() < self.keys.len()).then_some(value));
        }
        Some([low, high])
    }

    fn is_below(&self, row: &[i64], low: &[i64]) -> bool {
        self.key_of(row).take(low.len()).lt(low.iter().copied())
    }

    fn is_above(&self, row: &[i64], high: &[i64]) -> bool {
        self.key_of(row).take(high.len()).gt(high.iter().copied())
    }
}

/// A place in one run.
#[derive(Default)]
struct RunReader {
    /// The block that `values` holds.
    block: Option<usize>,
    values: Vec<i64>,
    /// Where the present row begins in `values`.
    at: usize,
}

impl RunReader {
    /// Moves to the block's first row, and returns whether the run has that block.
    fn open(&mut self, rows: &SortedRows, run: &Run, block: usize) -> io::Result<bool> {
        let Some(&[from, to]) = run.offsets.get(block..block + 2) else { return Ok(false) };
        self.at = 0;
        if self.block.replace(block) == Some(block) {
            return Ok(true);
        }
        let (mut file, mut bytes) = (rows.file.borrow_mut(), vec![0; (to - from) as usize]);
        file.seek(SeekFrom::Start(from))?;
        file.read_exact(&mut bytes)?;
        self.values.clear();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let coded = decode_varint(&mut rest).map_err(io::Error::other)?;
            let before = self.values.len().checked_sub(rows.width).map_or(0, |above| self.values[above]);
            self.values.push(before.wrapping_add((coded >> 1).cast_signed() ^ -(coded & 1).cast_signed()));
        }
        Ok(true)
    }

    fn row(&self) -> &[i64] {
        &self.values[self.at..]
    }
}

/// Reads the rows whose keys lie between two bounds, in order.
pub struct Merge<'a> {
    rows: &'a SortedRows,
    readers: Vec<RunReader>,
    /// The key of each run's present row, with the run's index.
    heads: BinaryHeap<Reverse<(Vec<i64>, usize)>>,
    high: Vec<i64>,
}

impl<'a> Merge<'a> {
    pub fn new(rows: &'a SortedRows) -> Self {
        let readers = rows.runs.iter().map(|_| RunReader::default()).collect();
        Self { rows, readers, heads: BinaryHeap::new(), high: Vec::new() }
    }

    /// Moves to the first row that may meet `lookups`, and returns whether there is one.
    pub fn seek(&mut self, lookups: &[Option<Condition>]) -> io::Result<bool> {
        let rows = self.rows;
        self.heads.clear();
        let Some([low, high]) = rows.bounds(lookups) else { return Ok(false) };
        for (index, (run, reader)) in rows.runs.iter().zip(&mut self.readers).enumerate() {
            let (blocks, last_key) = (run.offsets.len() - 1, |block| &run.fences[(block + 1) * rows.keys.len()..]);
            if rows.is_above(&run.fences, &high) || rows.is_below(last_key(blocks - 1), &low) {
                continue;
            }
            reader.open(rows, run, first_where(0..blocks, |block| !rows.is_below(last_key(block), &low)))?;
            let is_reached = |row| !rows.is_below(&reader.values[row * rows.width..], &low);
            reader.at = first_where(0..reader.values.len() / rows.width, is_reached) * rows.width;
            if !rows.is_above(reader.row(), &high) {
                self.heads.push(Reverse((rows.key_of(reader.row()).collect(), index)));
            }
        }
        self.high = high;
        Ok(!self.heads.is_empty())
    }

    /// Returns whether there is another row.
    pub fn advance(&mut self) -> io::Result<bool> {
        let rows = self.rows;
        if let Some(mut head) = self.heads.peek_mut() {
            let (run, reader) = (&rows.runs[head.0.1], &mut self.readers[head.0.1]);
            reader.at += rows.width;
            let next_block = reader.block.map_or(0, |block| block + 1);
            let has_row = reader.at < reader.values.len() || reader.open(rows, run, next_block)?;
            if !has_row || rows.is_above(reader.row(), &self.high) {
                PeekMut::pop(head);
            } else if !rows.key_of(reader.row()).eq(head.0.0.iter().copied()) {
                head.0.0.clear();
                head.0.0.extend(rows.key_of(reader.row()));
            }
        }
        Ok(!self.heads.is_empty())
    }

    fn stored(&self, place: usize) -> Option<i64> {
        Some(self.readers[self.heads.peek()?.0.1].row()[place])
    }

    pub fn value(&self, column: usize) -> Value<'_> {
        match (self.rows.types[column], self.rows.places[column].and_then(|place| self.stored(place))) {
            (_, None | Some(NULL)) => Value::Null,
            (Type::Integer, Some(number)) => Value::Integer(number),
            (Type::Real, Some(bits)) => Value::Real(f64::from_bits(bits.cast_unsigned())),
            (Type::Text, Some(id)) => Value::Text((*self.rows.texts[id as usize]).into()),
        }
    }

    pub fn row_id(&self) -> i64 {
        self.stored(self.rows.width - 1).unwrap_or(0)
    }
}

/// The first index for which `holds` is true. It must be true for all later ones too.
fn first_where(Range { mut start, mut end }: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { end = middle } else { start = middle + 1 }
    }
    start
}
