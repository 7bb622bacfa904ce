//! What is wrong with a statement, and where.

use std::path::Path;

use rusqlite::{Error, ErrorCode};

use super::schema::schema;

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct SqlError {
    pub problem: String,
    /// `None` if the statement is correct, but failed while it ran.
    pub position: Option<Position>,
    /// Whole sentences.
    pub hint: Option<String>,
}

/// Both count from 1, and the column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl SqlError {
    fn at(sql: &str, offset: usize, problem: &str) -> Self {
        let before = &sql[..sql.floor_char_boundary(offset)];
        let line = before.split('\n').count();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Self { problem: problem.into(), position: Some(Position { line, column }), hint: None }
    }

    /// At the first token that `is_meant`, or else at the statement's start.
    fn at_token(sql: &str, is_meant: impl Fn(&str) -> bool, problem: &str) -> Self {
        let found = tokens(sql).find(|(_, token)| is_meant(token)).or_else(|| tokens(sql).next());
        Self::at(sql, found.map_or(0, |(offset, _)| offset), problem)
    }

    pub(super) fn refused(sql: &str) -> Self {
        let problem = "only a SELECT statement over the inputs' tables can run";
        let hint = Some("`pping query --help` lists the tables and their columns.".into());
        Self { hint, ..Self::at_token(sql, |token| token.to_lowercase().starts_with("pragma_"), problem) }
    }

    pub(super) fn has_parameter(sql: &str) -> Self {
        let is_parameter = |token: &str| token.starts_with(['?', ':', '@', '$']);
        Self::at_token(sql, is_parameter, "a parameter has no value. Write the value in the statement")
    }

    pub(super) fn in_statement(error: Error, sql: &str) -> Self {
        let found = match error {
            Error::SqlInputError { msg, offset, .. } => Self::at(sql, offset as usize, &msg),
            _ if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied) => {
                return Self::refused(sql);
            }
            _ => Self::guess_position(sql, &error.to_string()),
        };
        Self { hint: hint(&found.problem, sql), ..found }
    }

    /// SQLite gives no position for some errors. Most of those name what they are about.
    fn guess_position(sql: &str, problem: &str) -> Self {
        if problem == "incomplete input" {
            return Self::at(sql, sql.trim_end().len(), "the statement is incomplete");
        }
        let name = match problem.split_once(": ") {
            Some((_, name)) => name.rsplit('.').next(),
            None => problem.strip_prefix("cannot join using column ").and_then(|rest| rest.split(' ').next()),
        };
        let clause = ["GROUP", "ORDER", "HAVING", "UNION"].into_iter().find(|clause| problem.contains(clause));
        let wanted = name.or(clause).unwrap_or_default();
        Self::at_token(sql, |token| unquoted(token).eq_ignore_ascii_case(wanted), problem)
    }

    pub(super) fn while_running(error: Error, scratch: &Path) -> Self {
        let problem = error.to_string();
        let hint = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => Some(format!(
                "The statement needs temporary files in {}. Set TMPDIR to a folder with free space, or select less, as \
                 with --last.",
                scratch.display()
            )),
            Some(ErrorCode::OutOfMemory | ErrorCode::TooBig) => {
                Some("The statement keeps too many values in memory at once. Select less, as with --last.".into())
            }
            _ if problem == "integer overflow" => Some("total() adds numbers of any size.".into()),
            _ => None,
        };
        Self { problem, position: None, hint }
    }
}

/// The names that could have been meant.
fn hint(problem: &str, sql: &str) -> Option<String> {
    if problem.starts_with("no such table") {
        let names: Vec<_> = schema().iter().map(|table| table.name).collect();
        return Some(format!("The tables are {}.", names.join(", ")));
    }
    let named =
        schema().iter().filter(|table| tokens(sql).any(|(_, own)| unquoted(own).eq_ignore_ascii_case(table.name)));
    let lists: Vec<_> =
        named.map(|table| format!("The table {} has {}.", table.name, table.columns.join(", "))).collect();
    (problem.starts_with("no such column") && !lists.is_empty()).then(|| lists.join(" "))
}

pub fn require_one_statement(sql: &str) -> Result<(), SqlError> {
    let mut rest = tokens(sql).skip_while(|(_, token)| *token == ";").peekable();
    if rest.peek().is_none() {
        return Err(SqlError::at(sql, 0, "the statement is empty"));
    }
    let second = rest.skip_while(|(_, token)| *token != ";").find(|(_, token)| *token != ";");
    second.map_or(Ok(()), |(offset, _)| Err(SqlError::at(sql, offset, "only one statement can run at a time")))
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['"', '`', '[', ']'])
}

/// Words, quoted texts and single signs, each with its offset. Comments are left out.
fn tokens(sql: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut offset = 0;
    let all = std::iter::from_fn(move || {
        let rest = &sql[offset..];
        let through = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let length = match rest.chars().next()? {
            '-' if rest.starts_with("--") => through(2, "\n"),
            '/' if rest.starts_with("/*") => through(2, "*/"),
            '\'' | '"' | '`' => through(1, &rest[..1]),
            '[' => through(1, "]"),
            first if is_in_word(first) => rest.find(|character| !is_in_word(character)).unwrap_or(rest.len()),
            first => first.len_utf8(),
        };
        offset += length;
        Some((offset - length, &rest[..length]))
    });
    all.filter(|(_, token)| !token.starts_with("--") && !token.starts_with("/*") && !token.trim().is_empty())
}
