//! How a table is read for one place in a statement: streamed, in order, or by looking rows up.
//!
//! SQLite checks each constraint again, so a plan may give more rows than match, but never fewer.

use rusqlite::types::ValueRef;
use rusqlite::vtab::IndexConstraintOp::*;
use rusqlite::vtab::{DistinctMode, IndexInfo};
use sorting::SortRows;

use super::rows::Value;
use super::schema::{TableSchema, Type};

/// The planner is told that every table has this many rows. It then chooses the order of a join by its lookups alone.
const ROWS: f64 = 1e9;
/// To look rows up in one of these costs more, because it must be sorted first.
const LARGE_TABLES: [&str; 4] = ["kernels", "launches", "calls", "samples"];
/// Few rows have the same value in one of these.
const SELECTIVE_COLUMNS: [&str; 5] = ["correlation", "time_ns", "start_ns", "step", "request"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    Equal,
    /// As `Equal`, but null matches null.
    Same,
    AtLeast,
    AtMost,
}

/// A column's test against a value of the column's own type.
#[derive(Clone)]
pub struct Condition {
    pub column: usize,
    pub test: Test,
    pub value: Value<'static>,
}

impl Condition {
    /// `None` where SQLite would first convert between text and numbers.
    pub fn new(table: &TableSchema, (column, test): (usize, Test), value: ValueRef) -> Option<Self> {
        let value = match (table.types[column], value) {
            (_, ValueRef::Null) => Value::Null,
            (Type::Integer, ValueRef::Integer(number)) => Value::Integer(number),
            // An integer that passes a bound also passes that bound without its fraction.
            (Type::Integer, ValueRef::Real(number)) => Value::Integer(number as i64),
            (Type::Text, ValueRef::Text(text)) => Value::Text(str::from_utf8(text).ok()?.to_owned().into()),
            _ => return None,
        };
        Some(Self { column, test, value })
    }

    pub fn may_hold(&self, own: &Value) -> bool {
        match (self.test, own, &self.value) {
            (Test::Same, own, value) => own == value,
            (Test::Equal, own, value) => own == value && *own != Value::Null,
            (Test::AtLeast, Value::Integer(own), Value::Integer(bound)) => own >= bound,
            (Test::AtMost, Value::Integer(own), Value::Integer(bound)) => own <= bound,
            _ => false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct SortKey {
    pub column: usize,
    pub is_descending: bool,
}

#[derive(Default)]
pub struct Plan {
    /// Those that the statement reads.
    pub columns: Vec<usize>,
    /// Their values are written in the statement.
    pub conditions: Vec<Condition>,
    /// The tests whose values come with each lookup: those for equality, and then the bounds of at most one column.
    pub lookups: Vec<(usize, Test)>,
    /// SQLite relies on getting the rows in this order.
    pub order: Vec<SortKey>,
}

impl Plan {
    /// Chooses one, and tells SQLite what it needs and costs.
    pub fn choose(table: &TableSchema, info: &mut IndexInfo) -> rusqlite::Result<Self> {
        let columns = (0..table.columns.len()).filter(|&column| info.col_used() >> column.min(63) & 1 == 1).collect();
        let (mut plan, mut tests) = (Self { columns, ..Self::default() }, Vec::new());
        for (index, constraint) in info.constraints().enumerate().filter(|(_, constraint)| constraint.is_usable()) {
            let Ok(column) = usize::try_from(constraint.column()) else { continue };
            let test = match (table.types.get(column), constraint.operator()) {
                (Some(Type::Integer | Type::Text), SQLITE_INDEX_CONSTRAINT_EQ) => Test::Equal,
                (Some(Type::Integer | Type::Text), SQLITE_INDEX_CONSTRAINT_IS) => Test::Same,
                (Some(Type::Integer), SQLITE_INDEX_CONSTRAINT_GE | SQLITE_INDEX_CONSTRAINT_GT) => Test::AtLeast,
                (Some(Type::Integer), SQLITE_INDEX_CONSTRAINT_LE | SQLITE_INDEX_CONSTRAINT_LT) => Test::AtMost,
                _ => continue,
            };
            // One pass is cheaper than a lookup for each value of an IN.
            if info.is_in_constraint(index)? || !info.collation(index)?.eq_ignore_ascii_case("BINARY") {
                continue;
            }
            match info.rhs_value(index)? {
                Some(value) => plan.conditions.extend(Condition::new(table, (column, test), value)),
                None => tests.push((column, test, index)),
            }
        }
        let mut rows = ROWS;
        for (place, (column, test, index, narrows)) in (1..).zip(choose_lookups(table, tests)) {
            info.constraint_usage(index).set_argv_index(place);
            plan.lookups.push((column, test));
            rows = (rows / narrows).max(1.0);
        }
        let is_costly = !plan.lookups.is_empty() && LARGE_TABLES.contains(&table.name);
        info.set_estimated_rows(rows as i64);
        info.set_estimated_cost(rows * if is_costly { 3.0 } else { 1.0 });
        if plan.lookups.is_empty() {
            plan.order = plan.order_worth_making(table, info).unwrap_or_default();
            info.set_order_by_consumed(!plan.order.is_empty());
        }
        Ok(plan)
    }

    /// SQLite's own sorter writes each text in full for each row, which for the names of kernels is most of the cost.
    /// But under a LIMIT it keeps only the first rows.
    fn order_worth_making(&self, table: &TableSchema, info: &IndexInfo) -> Option<Vec<SortKey>> {
        let has_limit = info.constraints().any(|constraint| constraint.operator() == SQLITE_INDEX_CONSTRAINT_LIMIT);
        let has_text = self.columns.iter().any(|&column| table.types[column] == Type::Text);
        let is_worth_it = match info.distinct() {
            DistinctMode::Grouped => true,
            DistinctMode::Ordered => has_text && !has_limit,
            _ => false,
        };
        let keys = info.order_bys().map(|term| {
            let column = usize::try_from(term.column()).ok().filter(|&column| table.types[column] != Type::Real)?;
            Some(SortKey { column, is_descending: term.is_order_by_desc() })
        });
        is_worth_it.then(|| keys.collect())?
    }

    /// What its rows are sorted by, once they are.
    pub fn sort_keys(&self) -> Vec<SortKey> {
        let mut columns: Vec<_> = self.lookups.iter().map(|&(column, _)| column).collect();
        columns.dedup();
        let ascending = columns.into_iter().map(|column| SortKey { column, is_descending: false });
        ascending.chain(self.order.iter().copied()).collect()
    }
}

/// Of tests with their columns and their indices, those that one order of the rows can serve. Each comes with a guess
/// of how many times fewer rows it leaves.
fn choose_lookups(table: &TableSchema, mut tests: Vec<(usize, Test, usize)>) -> Vec<(usize, Test, usize, f64)> {
    let is_selective = |column: usize| SELECTIVE_COLUMNS.contains(&table.columns[column]);
    tests.sort_rows_by_key(|&(column, ..)| (!is_selective(column), column));
    let (mut equal, mut bounds): (Vec<_>, Vec<_>) =
        tests.into_iter().partition(|(_, test, _)| matches!(test, Test::Equal | Test::Same));
    equal.dedup_by_key(|(column, ..)| *column);
    bounds.retain(|(column, ..)| equal.iter().all(|(other, ..)| other != column));
    let is_closed = |own: &[(usize, Test, usize)]| own.iter().any(|(_, test, _)| *test != own[0].1);
    let range = bounds.chunk_by(|a, b| a.0 == b.0).min_by_key(|own| !is_closed(own)).unwrap_or_default();
    let (by_equal, by_bound) =
        (|column| if is_selective(column) { 1e5 } else { 8.0 }, if is_closed(range) { 100.0 } else { 4.0 });
    let equal = equal.into_iter().map(|(column, test, index)| (column, test, index, by_equal(column)));
    equal.chain(range.iter().map(|&(column, test, index)| (column, test, index, by_bound))).collect()
}
