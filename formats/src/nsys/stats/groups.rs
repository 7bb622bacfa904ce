//! The rows of one table while the events are read: each row's name, and its values so far.

use std::borrow::Cow;
use std::cmp::Reverse;

use capture::Definitions;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::figures::{Changed, Figures, Values};
use super::projection::OpenRanges;
use super::table::Cell;

/// A table keeps this many single values, in 4 MB, before it counts them in buckets.
const MOST_VALUES: usize = 1 << 19;
/// All rows of a table share this many buckets, in about 20 MB.
const MOST_BUCKETS: usize = 1 << 19;
const LEAST_BUCKETS_PER_COLUMN: usize = 64;

/// The ids that tell a row's events from others in one input. A table leaves those that it does not need at zero.
pub type RowIds = [u32; 5];

/// What the ids mean, which is the same in all inputs.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowName<'a> {
    pub numbers: [u32; 3],
    pub texts: [Cow<'a, str>; 2],
}

impl<'a> RowName<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { texts: [text.into(), "".into()], ..Self::default() }
    }

    pub fn cells(&self) -> [Cell<'_>; 2] {
        self.texts.each_ref().map(|text| Cell::Text(text))
    }
}

pub type Namer = fn(&Definitions, RowIds) -> RowName;

/// A finished row.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub name: &'a RowName<'a>,
    columns: &'a [Values],
    /// Of the columns that are only added up.
    pub totals: &'a [u64; 4],
}

impl Row<'_> {
    /// `None` if the column had no value.
    pub fn figures(&self, column: usize) -> Option<Figures> {
        self.columns[column].figures()
    }
}

pub struct Groups<'a> {
    namer: Namer,
    columns: usize,
    /// Those of the input that is being read.
    definitions: Option<&'a Definitions>,
    by_ids: HashMap<RowIds, usize>,
    names: IndexSet<RowName<'a>, RandomState>,
    /// By row, then by column.
    values: Vec<Values>,
    totals: Vec<[u64; 4]>,
    uncounted: usize,
    is_first_pass: bool,
    pub open_ranges: OpenRanges,
}

impl<'a> Groups<'a> {
    pub fn new(namer: Namer, columns: usize) -> Self {
        let (definitions, by_ids, names, values, totals, open_ranges) = Default::default();
        Self {
            namer,
            columns,
            definitions,
            by_ids,
            names,
            values,
            totals,
            uncounted: 0,
            is_first_pass: true,
            open_ranges,
        }
    }

    pub fn begin_input(&mut self, definitions: &'a Definitions) {
        self.definitions = Some(definitions);
        self.by_ids.clear();
    }

    /// The position of a row, which is added if it is new. Its name is worked out only once for each input.
    #[inline]
    pub fn row(&mut self, ids: RowIds) -> usize {
        *self.by_ids.entry(ids).or_insert_with(|| {
            let name = self.definitions.map(|definitions| (self.namer)(definitions, ids)).unwrap_or_default();
            let (row, is_new) = self.names.insert_full(name);
            if is_new {
                self.values.resize_with(self.values.len() + self.columns, Values::new);
                self.totals.push([0; 4]);
            }
            row
        })
    }

    #[inline]
    pub fn add(&mut self, row: usize, column: usize, value: u64) {
        self.uncounted += usize::from(self.values[row * self.columns + column].add(value));
    }

    /// For a table with one column, whose rows are told apart by one id.
    #[inline]
    pub fn add_by_id(&mut self, id: u32, value: u64) {
        let row = self.row([id, 0, 0, 0, 0]);
        self.add(row, 0, value);
    }

    pub fn add_to_totals(&mut self, row: usize, amounts: [u64; 4]) {
        if self.is_first_pass {
            self.totals[row].iter_mut().zip(amounts).for_each(|(total, more)| *total = total.saturating_add(more));
        }
    }

    fn buckets_per_column(&self) -> usize {
        (MOST_BUCKETS / self.values.len().max(1)).max(LEAST_BUCKETS_PER_COLUMN)
    }

    pub fn limit_memory(&mut self) {
        // A later pass begins without buckets. Keeping more values in their place often spares another pass.
        if self.uncounted > if self.is_first_pass { MOST_VALUES } else { 4 * MOST_VALUES } {
            let most_buckets = self.buckets_per_column();
            self.values.iter_mut().for_each(|values| values.compact(most_buckets));
            self.uncounted = 0;
        }
    }

    /// Returns whether all figures are complete. If not, all events must be added again.
    pub fn end_pass(&mut self) -> Result<bool, Changed> {
        (self.uncounted, self.is_first_pass) = (0, false);
        let most_buckets = self.buckets_per_column();
        self.values.iter_mut().try_fold(true, |all, values| Ok(all & values.end_pass(most_buckets)?))
    }

    /// Ordered by `rank`, and then by name. Rows without a rank are left out.
    pub fn ranked_by(&self, rank: impl Fn(Row) -> Option<Rank>) -> Vec<Row<'_>> {
        let row = |at: usize| Row {
            name: &self.names[at],
            columns: &self.values[at * self.columns..][..self.columns],
            totals: &self.totals[at],
        };
        let mut order = Vec::from_iter((0..self.names.len()).filter_map(|at| Some((rank(row(at))?, row(at).name, at))));
        order.sort_unstable();
        order.into_iter().map(|(.., at)| row(at)).collect()
    }
}

/// The largest amount comes first, and among equal ones the smallest count.
pub type Rank = (Reverse<u128>, u64);
