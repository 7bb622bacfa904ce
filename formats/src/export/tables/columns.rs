//! A table's columns: their names, their types, and how to get each from a row.

type Getter<'a, R, T> = Box<dyn Fn(&R) -> Option<T> + 'a>;

/// Only types that DuckDB and Spark read alike: Spark has no unsigned integers, and no timestamps in nanoseconds.
pub enum Values<'a, R> {
    Integer(Getter<'a, R, u64>),
    Real(Getter<'a, R, f64>),
    Text(Getter<'a, R, &'a str>),
    /// A text that the row itself holds.
    RowText(fn(&R) -> &str),
    Flag(Getter<'a, R, bool>),
}

/// Each column may hold nulls.
pub struct Columns<'a, R>(pub Vec<(&'static str, Values<'a, R>)>);

impl<'a, R> Columns<'a, R> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    fn with(mut self, name: &'static str, values: Values<'a, R>) -> Self {
        self.0.push((name, values));
        self
    }

    pub fn integer(self, name: &'static str, get: impl Fn(&R) -> Option<u64> + 'a) -> Self {
        self.with(name, Values::Integer(Box::new(get)))
    }

    pub fn real(self, name: &'static str, get: impl Fn(&R) -> Option<f64> + 'a) -> Self {
        self.with(name, Values::Real(Box::new(get)))
    }

    pub fn text(self, name: &'static str, get: impl Fn(&R) -> Option<&'a str> + 'a) -> Self {
        self.with(name, Values::Text(Box::new(get)))
    }

    pub fn row_text(self, name: &'static str, get: fn(&R) -> &str) -> Self {
        self.with(name, Values::RowText(get))
    }

    pub fn flag(self, name: &'static str, get: impl Fn(&R) -> Option<bool> + 'a) -> Self {
        self.with(name, Values::Flag(Box::new(get)))
    }
}
