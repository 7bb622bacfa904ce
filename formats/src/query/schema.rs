//! The names and types of the tables' columns.

use std::sync::LazyLock;

use analyze::query::EventStream;
use capture::{ProcessId, Trace};

use crate::export::events::Input;
use crate::export::tables::{self, Details, Origin, Places, Slice, Table, Values, Visitor};

/// The Parquet export has these in the names of its folders. They follow a table's other columns.
const PARTITION_COLUMNS: [&str; 2] = ["date", "host"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Integer,
    Real,
    Text,
}

pub struct TableSchema {
    pub name: &'static str,
    pub about: &'static str,
    pub columns: Vec<&'static str>,
    pub(super) types: Vec<Type>,
    pub(super) origin: Origin,
}

pub fn schema() -> &'static [TableSchema] {
    static SCHEMA: LazyLock<Vec<TableSchema>> = LazyLock::new(|| {
        let nothing = EventStream::from(Trace::default());
        tables::visit(&Input::unread(&nothing), &Details::default(), &Places::default(), Vec::new())
    });
    &SCHEMA
}

impl<'a> Visitor<'a> for Vec<TableSchema> {
    fn visit<R: 'a, Get, Of>(&mut self, Table { name, about, origin, columns, .. }: Table<'a, R, Get, Of>)
    where
        Get: Fn(&Slice, usize) -> Option<R> + 'a,
        Of: Fn(&R) -> (ProcessId, u64) + Copy + 'a,
    {
        let typed = columns.0.iter().map(|(name, values)| match values {
            Values::Integer(_) | Values::Flag(_) => (*name, Type::Integer),
            Values::Real(_) => (*name, Type::Real),
            Values::Text(_) | Values::RowText(_) => (*name, Type::Text),
        });
        let (columns, types) = typed.chain(PARTITION_COLUMNS.map(|name| (name, Type::Text))).unzip();
        self.push(TableSchema { name, about, columns, types, origin });
    }
}

impl TableSchema {
    pub(super) fn declaration(&self) -> String {
        let declare = |(name, kind): (&&str, &Type)| match kind {
            Type::Integer => format!("[{name}] INTEGER"),
            Type::Real => format!("[{name}] REAL"),
            Type::Text => format!("[{name}] TEXT"),
        };
        format!("CREATE TABLE x({})", self.columns.iter().zip(&self.types).map(declare).collect::<Vec<_>>().join(", "))
    }
}
