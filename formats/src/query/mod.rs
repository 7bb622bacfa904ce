//! Read-only SQL over the tables of the Parquet export.
//!
//! The tables are SQLite's virtual tables. They stream the inputs' events, and work out only the columns that the
//! statement reads. Where it groups, sorts or joins a table, the rows are first sorted in a compact form, in a
//! temporary file if they are many. So memory does not grow with the number of events.

mod data;
mod errors;
mod plan;
mod rows;
mod schema;
mod sorted;
mod virtual_table;

use std::path::Path;
use std::sync::Arc;

use analyze::Options;
use analyze::query::{QueryError, Reporter};
use capture::Span;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
pub use rusqlite::types::ValueRef as SqlValue;

use self::data::Data;
pub use self::errors::{Position, SqlError};
pub use self::schema::{TableSchema, schema};
use self::virtual_table::Shared;

/// SQLite sorts this much in memory before it uses a file.
const CACHE_KIB: usize = 16 << 10;
/// Only a statement that holds all of its rows at once comes near this, as with `group_concat` or `median`.
const MOST_HEAP_BYTES: usize = 512 << 20;

/// One `SELECT` statement that has been checked.
pub struct Query {
    connection: Connection,
    shared: Arc<Shared>,
    sql: String,
    /// The names of the result's columns. Where the statement repeats a name, the later ones have a number.
    pub columns: Vec<String>,
}

impl Query {
    /// It needs no input yet, so that a mistake shows at once. Temporary files go to the folder `scratch`.
    pub fn new(sql: &str, scratch: &Path) -> Result<Self, SqlError> {
        errors::require_one_statement(sql)?;
        let shared = Arc::new(Shared::new(scratch));
        let connection = connect(&shared, scratch).map_err(|error| SqlError::while_running(error, scratch))?;
        let statement = connection.prepare(sql).map_err(|error| SqlError::in_statement(error, sql))?;
        // VACUUM and REINDEX do not ask the authorizer before they run.
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(SqlError::refused(sql));
        }
        if statement.parameter_count() > 0 {
            return Err(SqlError::has_parameter(sql));
        }
        let columns = distinct_names(&Vec::from_iter(statement.column_names()));
        drop(statement);
        Ok(Self { connection, shared, sql: sql.into(), columns })
    }

    /// Reads what the statement needs to know of the inputs, and returns what its tables lack, as sentences without a
    /// full stop. Later, `on_progress` gets the number of rows that have been read so far.
    pub fn load(
        &self,
        inputs: Reporter,
        window: Span,
        options: &Options,
        on_progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Vec<String>, QueryError> {
        let (data, notes) = Data::load(inputs, window, options, &self.shared.columns_read(), Box::new(on_progress))?;
        self.shared.provide(data);
        Ok(notes)
    }

    /// Hands over each row as SQLite makes it, for as long as `each` returns true.
    pub fn run(&self, mut each: impl FnMut(&[SqlValue]) -> bool) -> Result<(), SqlError> {
        let mut run = || {
            let mut statement = self.connection.prepare(&self.sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                let values: Result<Vec<_>, _> = (0..self.columns.len()).map(|column| row.get_ref(column)).collect();
                if !each(&values?) {
                    break;
                }
            }
            Ok(())
        };
        run().map_err(|error| SqlError::while_running(error, &self.shared.scratch))
    }
}

fn connect(shared: &Arc<Shared>, scratch: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_in_memory()?;
    connection.execute_batch(&format!(
        "PRAGMA temp_store = FILE; PRAGMA cache_size = -{CACHE_KIB}; PRAGMA hard_heap_limit = {MOST_HEAP_BYTES};"
    ))?;
    // This fails only if the folder cannot be written, which matters only to a statement that needs a file.
    let _ = connection.pragma_update(None, "temp_store_directory", scratch.to_string_lossy());
    // Otherwise a misspelt column in double quotes would silently be a text.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    virtual_table::create_all(&connection, shared)?;
    connection.authorizer(Some(authorize))?;
    Ok(connection)
}

fn authorize(AuthContext { action, .. }: AuthContext) -> Authorization {
    match action {
        AuthAction::Function { function_name: "load_extension" | "fts3_tokenizer" } => Authorization::Deny,
        AuthAction::Read { table_name, .. } if table_name.to_lowercase().starts_with("pragma_") => Authorization::Deny,
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Function { .. } | AuthAction::Recursive => {
            Authorization::Allow
        }
        _ => Authorization::Deny,
    }
}

/// A JSON object would lose all but one of the columns that share a name.
fn distinct_names<'a>(names: &[&'a str]) -> Vec<String> {
    let mut taken: foldhash::HashSet<_> = names.iter().map(|name| name.to_string()).collect();
    let mut uses = foldhash::HashMap::<&str, usize>::default();
    let rename = |&name: &&'a str| {
        let uses = uses.entry(name).or_default();
        loop {
            *uses += 1;
            let candidate = if *uses == 1 { name.to_owned() } else { format!("{name}_{uses}") };
            if *uses == 1 || taken.insert(candidate.clone()) {
                return candidate;
            }
        }
    };
    names.iter().map(rename).collect()
}
