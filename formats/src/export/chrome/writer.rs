//! Chrome's Trace Event Format, written one event at a time. It knows nothing of GPUs or requests.
//!
//! A trace can have gigabytes, for which `write!` and serde's structs are several times too slow.

use std::io::{self, Write};

const BUFFER_BYTES: usize = 1 << 18;

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    separator: &'static str,
    has_args: bool,
}

impl<'a> Writer<'a> {
    /// `header` holds the top-level fields that come before the events.
    pub fn begin(out: &'a mut dyn Write, header: &[(&str, serde_json::Value)]) -> Self {
        let mut writer = Self { out, buffer: b"{".to_vec(), separator: "\n", has_args: false };
        header.iter().for_each(|(key, value)| _ = writer.field(key, value));
        writer.key("traceEvents").push(b'[');
        writer
    }

    /// `trailer` holds the top-level fields that come after the events.
    pub fn finish(mut self, trailer: &[(&str, serde_json::Value)]) -> io::Result<()> {
        self.buffer.extend(b"\n]");
        trailer.iter().for_each(|(key, value)| _ = self.field(key, value));
        self.buffer.extend(b"}\n");
        self.out.write_all(&self.buffer)
    }

    /// Begins an event. Its fields follow, then perhaps [`Self::args`] and more fields, and then [`Self::end`].
    #[inline]
    pub fn event(&mut self) -> &mut Self {
        self.buffer.extend_from_slice(std::mem::replace(&mut self.separator, ",\n").as_bytes());
        self.buffer.push(b'{');
        self
    }

    /// `key` is written as it is, without escapes.
    #[inline]
    pub fn field(&mut self, key: &str, value: impl Json) -> &mut Self {
        value.write(self.key(key));
        self
    }

    /// For a key that comes from the input, and may need escapes.
    pub fn named_field(&mut self, key: &str, value: impl Json) -> &mut Self {
        let quoted = serde_json::Value::from(key).to_string();
        self.field(&quoted[1..quoted.len() - 1], value)
    }

    /// Leaves the field out if it has no value.
    #[inline]
    pub fn optional(&mut self, key: &str, value: Option<impl Json>) -> &mut Self {
        if let Some(value) = value { self.field(key, value) } else { self }
    }

    /// Adds fields that are JSON already, each with a comma before it.
    pub fn raw_fields(&mut self, fields: &str) -> &mut Self {
        self.buffer.extend_from_slice(fields.as_bytes());
        self
    }

    /// The fields after this are the event's arguments.
    #[inline]
    pub fn args(&mut self) -> &mut Self {
        self.key("args").push(b'{');
        self.has_args = true;
        self
    }

    #[inline]
    pub fn end(&mut self) -> io::Result<()> {
        self.buffer.extend_from_slice(if std::mem::take(&mut self.has_args) { b"}}" } else { b"}" });
        if self.buffer.len() >= BUFFER_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    #[inline]
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        if self.buffer.last() != Some(&b'{') {
            self.buffer.push(b',');
        }
        self.buffer.push(b'"');
        self.buffer.extend_from_slice(key.as_bytes());
        self.buffer.extend_from_slice(b"\":");
        &mut self.buffer
    }
}

/// The value of a field.
pub trait Json {
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! written_by_serde {
    ($($value:ty),*) => {
        $(impl Json for $value {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                // Writing these types to memory cannot fail.
                let _ = serde_json::to_writer(out, self);
            }
        })*
    };
}

written_by_serde!(bool, u32, u64, f64, [u32; 3], serde_json::Value);

impl<T: Json + ?Sized> Json for &T {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        (**self).write(out);
    }
}

impl<T: Json> Json for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => out.extend(b"null"),
        }
    }
}

impl Json for str {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        [self].write(out);
    }
}

/// One string, made of these parts.
impl<const N: usize> Json for [&str; N] {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(b'"');
        self.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        // Without an early exit the compiler tests many bytes at once.
        let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        if out[start + 1..].iter().fold(false, |found, &byte| found | needs_escape(byte)) {
            out.truncate(start);
            return serde_json::Value::from(self.concat()).write(out);
        }
        out.push(b'"');
    }
}

/// Nanoseconds, written as microseconds with every digit, which a float would not keep.
pub struct Microseconds(pub u64);

impl Json for Microseconds {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        (self.0 / 1000).write(out);
        let digit = |place: u64| b'0' + (self.0 / place % 10) as u8;
        out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }
}
