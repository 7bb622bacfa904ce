//! A SQLite file of unknown origin, read by the names of its tables and columns.

use std::path::Path;

use foldhash::HashSet;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::import::Problem;
use crate::import::builder::label;

const MAX_ROW_BYTES: usize = 64 << 20;
/// Of those that are asked for at once.
const MAX_COLUMNS: usize = 32;

pub struct Database {
    connection: Connection,
    /// Only stored ones: a view could compute for ever.
    tables: HashSet<String>,
    bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Cell<'a>(ValueRef<'a>);

impl<'a> Cell<'a> {
    pub fn integer<T: TryFrom<i64>>(self) -> Option<T> {
        if let ValueRef::Integer(number) = self.0 { number.try_into().ok() } else { None }
    }

    pub fn or_zero<T: TryFrom<i64> + Default>(self) -> T {
        self.integer().unwrap_or_default()
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = self.0 { Some(bytes) } else { None }
    }

    pub fn string(self) -> String {
        label(self.bytes().unwrap_or_default())
    }

    pub fn is_null(self) -> bool {
        self.0 == ValueRef::Null
    }
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Problem> {
        // An absolute path cannot be taken for a `file:` URI.
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        let tables = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let bytes = connection.query_row(size, [], |row| row.get(0).map(i64::unsigned_abs))?;
        Ok(Self { connection, tables, bytes })
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    pub fn has_table_that_begins_with(&self, prefix: &str) -> bool {
        self.tables.iter().any(|table| table.starts_with(prefix))
    }

    /// A missing table has no rows. A missing column is null, unless its name ends in `!`, which makes it an error.
    pub fn rows<const N: usize>(
        &self,
        table: &'static str,
        columns: [&'static str; N],
        mut visit: impl FnMut([Cell; N]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        const { assert!(N <= MAX_COLUMNS) };
        self.visit_rows(table, &columns, &mut |cells| visit(std::array::from_fn(|index| cells[index])))
    }

    fn visit_rows(
        &self,
        table: &'static str,
        columns: &[&'static str],
        visit: &mut dyn FnMut(&[Cell]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        if !self.has(table) {
            return Ok(());
        }
        let present: Vec<String> = (self.connection.prepare("SELECT name FROM pragma_table_info(?)")?)
            .query_map([table], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let (mut selected, mut places) = (Vec::new(), Vec::new());
        for (place, &wanted) in columns.iter().enumerate() {
            let column = wanted.trim_end_matches('!');
            if present.iter().any(|known| known.eq_ignore_ascii_case(column)) {
                selected.push(format!("\"{column}\""));
                places.push(place);
            } else if column != wanted {
                return Err(Problem::Column { table, column });
            }
        }
        let selected = if selected.is_empty() { "NULL".into() } else { selected.join(", ") };
        let mut statement = self.connection.prepare(&format!("SELECT {selected} FROM {table}"))?;
        let mut rows = statement.query([])?;
        // Pages that point to the same pages can make a small file give rows for ever.
        let mut unread_bytes = self.bytes;
        while let Some(row) = rows.next()? {
            let (mut cells, mut text_bytes) = ([Cell(ValueRef::Null); MAX_COLUMNS], 0);
            for (index, &place) in places.iter().enumerate() {
                cells[place] = Cell(row.get_ref(index)?);
                text_bytes += cells[place].bytes().map_or(0, <[u8]>::len);
            }
            if text_bytes > MAX_ROW_BYTES {
                return Err(Problem::TooLarge("a row of over 64 MiB"));
            }
            // Text that is stored as UTF-16 may grow by half.
            unread_bytes = unread_bytes.checked_sub(2 + text_bytes as u64 / 2).ok_or(Problem::EndlessTable(table))?;
            visit(&cells)?;
        }
        Ok(())
    }
}
