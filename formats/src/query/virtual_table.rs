//! The tables as SQLite sees them.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int};
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rusqlite::types::Null;
use rusqlite::vtab::{Context, CreateVTab, Filters, IndexInfo, Module, VTab, VTabConnection, VTabCursor, VTabKind};
use rusqlite::{Connection, Error, Result, ffi};

use super::data::{ColumnsRead, Data};
use super::plan::{Condition, Plan};
use super::rows::{Scan, Value};
use super::schema::{TableSchema, schema};
use super::sorted::{Merge, SortedRows};

/// What all tables of a statement have in common.
pub struct Shared {
    pub scratch: PathBuf,
    /// The authorizer would not do for this, since it is not told of the columns in a USING.
    columns_read: Mutex<BTreeSet<(&'static str, &'static str)>>,
    data: OnceLock<&'static Data>,
}

impl Shared {
    pub fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.into(), columns_read: Mutex::default(), data: OnceLock::new() }
    }

    pub fn columns_read(&self) -> ColumnsRead {
        ColumnsRead(self.columns_read.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    pub fn provide(&self, data: &'static Data) {
        self.data.get_or_init(|| data);
    }
}

pub fn create_all(connection: &Connection, shared: &Arc<Shared>) -> Result<()> {
    // SQLite's sorter would map its files of up to 2 GB, and they would count as the memory of this process.
    // SAFETY: the handle is open, and this operation takes a connection and an `int`, which it only stores.
    unsafe { ffi::sqlite3_test_control(ffi::SQLITE_TESTCTRL_SORTER_MMAP, connection.handle(), 0 as c_int) };
    const MODULE: Module<VirtualTable> = Module::read_only_module();
    connection.create_module(c"pping", &MODULE, Some(AssertUnwindSafe(shared.clone())))?;
    let create = |table: &TableSchema| format!("CREATE VIRTUAL TABLE {} USING pping;", table.name);
    connection.execute_batch(&schema().iter().map(create).collect::<String>())
}

#[repr(C)]
struct VirtualTable {
    base: ffi::sqlite3_vtab,
    schema: &'static TableSchema,
    shared: Arc<Shared>,
    /// All that SQLite has considered. It names the chosen ones by their indices. They are never freed, so that a
    /// cursor can refer to one while the list grows.
    plans: RefCell<Vec<&'static PlanState>>,
}

struct PlanState {
    plan: Plan,
    was_used: Cell<bool>,
    sorted: OnceCell<SortedRows>,
}

// SAFETY: only this table and its cursors refer to the plans, and SQLite uses them on one thread at a time. `base`
// holds only SQLite's own pointers.
unsafe impl Send for VirtualTable {}

// SAFETY: the struct has C's layout and begins with `sqlite3_vtab`.
unsafe impl VTab for VirtualTable {
    type Aux = AssertUnwindSafe<Arc<Shared>>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        shared: Option<&Self::Aux>,
        _: &str,
        _: &str,
        name: &str,
        _: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        let found = schema().iter().find(|table| table.name == name).zip(shared);
        let (schema, shared) = found.ok_or_else(|| Error::ModuleError(format!("no such table: {name}")))?;
        let table = Self { base: Default::default(), schema, shared: shared.0.clone(), plans: RefCell::default() };
        Ok((CString::new(schema.declaration())?.into(), table))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        let plan = Plan::choose(self.schema, info)?;
        let columns = plan.columns.iter().map(|&column| self.schema.columns[column]).chain([""]);
        let mut read = self.shared.columns_read.lock().unwrap_or_else(PoisonError::into_inner);
        read.extend(columns.map(|column| (self.schema.name, column)));
        let mut plans = self.plans.borrow_mut();
        info.set_idx_num(plans.len() as c_int);
        plans.push(Box::leak(Box::new(PlanState { plan, was_used: Cell::new(false), sorted: OnceCell::new() })));
        Ok(true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        Ok(Cursor { base: Default::default(), table: self, plan: 0, rows: Rows::None, has_row: false })
    }
}

impl CreateVTab for VirtualTable {
    const KIND: VTabKind = VTabKind::Default;
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    table: &'a VirtualTable,
    plan: c_int,
    rows: Rows,
    has_row: bool,
}

enum Rows {
    None,
    Streamed(Box<Scan>),
    Sorted(Merge<'static>),
}

impl Cursor<'_> {
    /// The first pass of a plan is streamed. A second one shows that the table is inside a loop, and sorts it.
    fn begin(&mut self, index: c_int, values: &Filters) -> io::Result<bool> {
        let VirtualTable { schema, shared, plans, .. } = self.table;
        let data = *shared.data.get().ok_or_else(|| io::Error::other("the inputs have not been read"))?;
        let PlanState { plan, was_used, sorted } = plans.borrow()[index as usize];
        let lookups = plan.lookups.iter().zip(&**values).map(|(&test, value)| Condition::new(schema, test, value));
        let lookups: Vec<_> = lookups.collect();
        let has_same_plan = std::mem::replace(&mut self.plan, index) == index;
        if let (Rows::Sorted(merge), true) = (&mut self.rows, has_same_plan) {
            return merge.seek(&lookups);
        }
        self.rows = Rows::None;
        if !was_used.replace(true) && plan.order.is_empty() {
            let conditions = plan.conditions.iter().cloned().chain(lookups.into_iter().flatten()).collect();
            self.rows = Rows::Streamed(Box::new(Scan::new(data, schema, conditions)?));
            return self.advance();
        }
        let rows = match sorted.get() {
            Some(rows) => rows,
            None => {
                let scan = Scan::new(data, schema, plan.conditions.clone())?;
                let rows = SortedRows::new(schema, plan, scan, &shared.scratch)?;
                sorted.get_or_init(|| rows)
            }
        };
        let mut merge = Merge::new(rows);
        let has_row = merge.seek(&lookups);
        self.rows = Rows::Sorted(merge);
        has_row
    }

    fn advance(&mut self) -> io::Result<bool> {
        match &mut self.rows {
            Rows::None => Ok(false),
            Rows::Streamed(scan) => scan.advance(),
            Rows::Sorted(merge) => merge.advance(),
        }
    }
}

/// An error of the operating system is about a temporary file, since those of a capture have a type of their own.
fn sqlite_error(error: io::Error) -> Error {
    match error.raw_os_error().is_some() || error.kind() != io::ErrorKind::Other {
        true => Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_IOERR), Some(error.to_string())),
        false => Error::ModuleError(error.to_string()),
    }
}

// SAFETY: the struct has C's layout and begins with `sqlite3_vtab_cursor`.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, plan: c_int, _: Option<&CStr>, values: &Filters) -> Result<()> {
        self.has_row = self.begin(plan, values).map_err(sqlite_error)?;
        Ok(())
    }

    fn next(&mut self) -> Result<()> {
        self.has_row = self.advance().map_err(sqlite_error)?;
        Ok(())
    }

    fn eof(&self) -> bool {
        !self.has_row
    }

    fn column(&self, result: &mut Context, column: c_int) -> Result<()> {
        let value = match &self.rows {
            Rows::None => Value::Null,
            Rows::Streamed(scan) => scan.value(column as usize),
            Rows::Sorted(merge) => merge.value(column as usize),
        };
        match value {
            Value::Null => result.set_result(Null),
            Value::Integer(number) => result.set_result(number),
            Value::Real(number) => result.set_result(number),
            Value::Text(text) => result.set_result(&*text),
        }
    }

    fn rowid(&self) -> Result<i64> {
        Ok(match &self.rows {
            Rows::None => 0,
            Rows::Streamed(scan) => scan.row_id,
            Rows::Sorted(merge) => merge.row_id(),
        })
    }
}
