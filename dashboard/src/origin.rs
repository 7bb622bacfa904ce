//! Instants as offsets, because nanoseconds since 1970 do not fit a JavaScript number.

use analyze::query::Reporter;
use capture::Span;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::ApiError;

/// The fields that hold an instant in a report.
const INSTANTS: [&str; 3] = ["from_ns", "to_ns", "peak_at_ns"];

#[derive(Clone, Copy)]
pub struct Origin(u64);

#[derive(Serialize)]
pub struct Offsets {
    pub from_ns: i64,
    pub to_ns: i64,
}

impl Origin {
    pub fn of(reporter: &Reporter) -> Self {
        Self(reporter.origin())
    }

    pub fn offset(self, instant: u64) -> i64 {
        instant.wrapping_sub(self.0) as i64
    }

    pub fn offsets(self, span: Span) -> Offsets {
        Offsets { from_ns: self.offset(span.from), to_ns: self.offset(span.to) }
    }

    pub fn instant(self, offset: i64) -> u64 {
        self.0.saturating_add_signed(offset)
    }

    /// The document with its instants as offsets, and with the origin.
    pub fn answer(self, document: Value) -> Result<Vec<u8>, ApiError> {
        self.answer_with(document, &INSTANTS)
    }

    /// For a document whose instants have other names than the report's.
    pub fn answer_with(self, mut document: Value, instants: &[&str]) -> Result<Vec<u8>, ApiError> {
        self.shift(&mut document, instants);
        document["origin"] = serde_json::to_value(self)?;
        Ok(serde_json::to_vec(&document)?)
    }

    fn shift(self, value: &mut Value, instants: &[&str]) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.shift(item, instants)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match field.as_u64() {
                        Some(instant) if instants.contains(&name.as_str()) => *field = self.offset(instant).into(),
                        _ => self.shift(field, if name == "over_time" { &["time_ns"] } else { instants }),
                    }
                }
            }
            _ => {}
        }
    }
}

impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
