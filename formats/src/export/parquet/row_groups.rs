//! A Parquet file from rows and a description of their columns.

use std::fs::File;
use std::sync::Arc;

use foldhash::HashMap;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use crate::export::tables::{Columns, Values};

/// Rows whose values are in memory at a time: a kernel's name may have thousands of characters.
const BATCH: usize = 4096;

impl<'a, R> Columns<'a, R> {
    pub fn begin(&self, file: File) -> Result<SerializedFileWriter<File>> {
        // An index of pages would stay in memory until the file is closed, and a row group has only a few pages.
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        SerializedFileWriter::new(file, Arc::new(self.schema()?), Arc::new(properties))
    }

    pub fn write_row_group(&self, writer: &mut SerializedFileWriter<File>, rows: &[R]) -> Result<()> {
        // Most rows share their texts with others, so each is copied only once.
        let mut copies = HashMap::<*const str, ByteArray>::default();
        let mut shared = |text: &'a str| copies.entry(text).or_insert_with(|| text.into()).clone();
        let mut group = writer.next_row_group()?;
        for (_, values) in &self.0 {
            let Some(column) = group.next_column()? else { break };
            match values {
                Values::Integer(get) => fill::<Int64Type, R>(column, rows, |row| get(row).map(u64::cast_signed)),
                Values::Real(get) => fill::<DoubleType, R>(column, rows, get),
                Values::Text(get) => fill::<ByteArrayType, R>(column, rows, |row| get(row).map(&mut shared)),
                Values::RowText(get) => fill::<ByteArrayType, R>(column, rows, |row| Some(get(row).into())),
                Values::Flag(get) => fill::<BoolType, R>(column, rows, get),
            }?;
        }
        group.close().map(drop)
    }

    fn schema(&self) -> Result<Type> {
        let field = |(name, values): &(&str, Values<R>)| {
            let (physical, meaning) = match values {
                Values::Integer(_) => (Physical::INT64, ConvertedType::NONE),
                Values::Real(_) => (Physical::DOUBLE, ConvertedType::NONE),
                Values::Text(_) | Values::RowText(_) => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
                Values::Flag(_) => (Physical::BOOLEAN, ConvertedType::NONE),
            };
            let field = Type::primitive_type_builder(name, physical).with_converted_type(meaning);
            field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
        };
        Type::group_type_builder("row").with_fields(self.0.iter().map(field).collect::<Result<_>>()?).build()
    }
}

fn fill<T: DataType, R>(
    mut column: SerializedColumnWriter,
    rows: &[R],
    mut get: impl FnMut(&R) -> Option<T::T>,
) -> Result<()> {
    let (mut values, mut present) = (Vec::new(), Vec::new());
    for rows in rows.chunks(BATCH) {
        present.extend(rows.iter().map(|row| i16::from(get(row).map(|value| values.push(value)).is_some())));
        column.typed::<T>().write_batch(&values, Some(&present), None)?;
        values.clear();
        present.clear();
    }
    column.close()
}
