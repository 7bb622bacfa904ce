//! The fields of one trace event that an import uses.

use std::ops::Range;

use super::json::{Cursor, Raw, Stop};
use crate::import::arguments;

/// Declares a struct of raw values, an enum that names its fields, and which keys fill each.
macro_rules! fields {
    ($name:ident, $which:ident { $($field:ident: $keys:pat,)* }) => {
        #[derive(Clone, Copy, Default)]
        pub struct $name<'a> {
            $(pub $field: Raw<'a>,)*
        }

        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types)]
        enum $which {
            $($field,)*
        }

        impl $which {
            #[inline(always)]
            fn of(key: &[u8]) -> Option<Self> {
                match key {
                    $($keys => Some(Self::$field),)*
                    _ => None,
                }
            }
        }

        impl<'a> $name<'a> {
            #[inline]
            fn set(&mut self, which: $which, value: Raw<'a>) {
                match which {
                    $($which::$field => self.$field = value,)*
                }
            }
        }
    };
}

fields!(
    Head,
    HeadField {
        phase: b"ph",
        category: b"cat",
        name: b"name",
        pid: b"pid",
        tid: b"tid",
        time: b"ts",
        duration: b"dur",
    }
);

fields!(
    Args,
    ArgsField {
        name: b"name",
        correlation: b"correlation" | b"correlation_id",
        device: b"device" | b"Device Id",
        stream: b"stream",
        grid: b"grid",
        block: b"block",
        registers: b"registers per thread",
        shared_memory: b"shared memory",
        graph: b"graph id" | b"cuda_graph_id",
        graph_node: b"graph node id" | b"cuda_graph_node_id",
        bytes: b"bytes" | b"Bytes",
        device_type: b"Device Type",
        address: b"Addr",
        total_allocated: b"Total Allocated",
        // ROCm's, on a launch.
        kernel: b"kernel",
        // Proton's.
        call_stack: b"call_stack",
        // JAX's.
        kernel_details: b"kernel_details",
        copy_details: b"memcpy_details",
        memset_details: b"memset_details" | b"Memset_details",
        step_number: b"step_num",
        // The rest are written by `pping export`.
        process: b"process",
        thread: b"thread",
        domain: b"domain",
        step: b"pping_step",
        step_phase: b"phase",
        is_inferred: b"inferred",
        is_fresh: b"fresh",
        prefill_tokens: b"prefill_tokens",
        decode_tokens: b"decode_tokens",
        requests: b"requests",
        context: b"context_tokens",
        attended: b"attended",
        squared: b"squared",
        padded_tokens: b"padded_tokens",
    }
);

#[derive(Default)]
pub struct Event<'a> {
    pub head: Head<'a>,
    pub args: Args<'a>,
    /// The arguments that describe an operator, with their keys.
    pub of_operator: Vec<(&'a [u8], &'a [u8])>,
}

#[derive(Clone, Copy)]
enum Token {
    Head(HeadField),
    Args(ArgsField),
    OperatorKey,
    OperatorValue,
    EndOfEvent,
}

/// Where the fields of many events lie in a piece of the file. One thread finds them, and another reads them.
#[derive(Default)]
pub struct Tokens(Vec<(Token, Range<u32>)>);

impl Tokens {
    /// Adds the next event whole, or not at all.
    pub fn parse_event(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        let before = self.0.len();
        cursor.on_copy(|cursor| self.parse_fields(cursor)).inspect_err(|_| self.0.truncate(before))
    }

    #[inline(always)]
    fn parse_fields(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        cursor.object(|cursor, key| {
            if key == b"args" && cursor.peek()? == b'{' {
                return self.parse_arguments(cursor);
            }
            let value = if key == b"name" { cursor.loose_string(ends_field, ends_name) } else { cursor.value() }?;
            if let Some(field) = HeadField::of(key) {
                self.0.push((Token::Head(field), cursor.place(value.0)));
            }
            Ok(())
        })?;
        self.0.push((Token::EndOfEvent, 0..0));
        Ok(())
    }

    #[inline(always)]
    fn parse_arguments(&mut self, cursor: &mut Cursor) -> Result<(), Stop> {
        cursor.object(|cursor, key| {
            let is_loose = key == b"Call stack";
            let value = if is_loose { cursor.loose_string(ends_argument, ends_argument) } else { cursor.value() }?;
            if let Some(field) = ArgsField::of(key) {
                self.0.push((Token::Args(field), cursor.place(value.0)));
            } else if arguments::is_wanted(key) {
                self.0.extend([(Token::OperatorKey, cursor.place(key)), (Token::OperatorValue, cursor.place(value.0))]);
            }
            Ok(())
        })
    }

    /// Takes the tokens, and leaves room for as many.
    pub fn take(&mut self) -> Self {
        let room = Vec::with_capacity(self.0.capacity());
        Self(std::mem::replace(&mut self.0, room))
    }

    /// `bytes` are those in which the tokens were found.
    pub fn for_each_event<E>(&self, bytes: &[u8], mut visit: impl FnMut(&Event) -> Result<(), E>) -> Result<(), E> {
        let (mut event, mut key, mut has_args) = (Event::default(), &bytes[..0], false);
        for (token, place) in &self.0 {
            let value = &bytes[place.start as usize..place.end as usize];
            match *token {
                Token::Head(field) => event.head.set(field, Raw(value)),
                Token::Args(field) => {
                    event.args.set(field, Raw(value));
                    has_args = true;
                }
                Token::OperatorKey => key = value,
                Token::OperatorValue => event.of_operator.push((key, value)),
                Token::EndOfEvent => {
                    visit(&event)?;
                    event.head = Head::default();
                    event.of_operator.clear();
                    if std::mem::take(&mut has_args) {
                        event.args = Args::default();
                    }
                }
            }
        }
        Ok(())
    }
}

/// What follows `tokens`, if `rest` begins with them. White space may come before each.
fn after<'a>(rest: &'a [u8], tokens: &[&str]) -> Option<&'a [u8]> {
    tokens.iter().try_fold(rest, |rest, token| rest.trim_ascii_start().strip_prefix(token.as_bytes()))
}

/// torch.profiler always writes these three fields after the name. A name may hold one of them too.
fn ends_name(rest: &[u8]) -> bool {
    fn after_field<'a>(rest: &'a [u8], key: &str) -> Option<&'a [u8]> {
        let value = after(rest, &[",", key, ":"])?;
        Some(&value[value.iter().position(|&byte| byte == b',' || byte == b'}')?..])
    }
    ["\"pid\"", "\"tid\"", "\"ts\""].into_iter().try_fold(rest, after_field).is_some()
}

#[inline]
fn precedes_pid(rest: &[u8]) -> bool {
    rest.starts_with(b", \"pid\":") || after(rest, &[",", "\"pid\"", ":"]).is_some()
}

/// Whether another field of an event follows, or the next event.
#[inline]
fn ends_field(rest: &[u8]) -> bool {
    const KEYS: [&str; 6] = ["\"ph\"", "\"cat\"", "\"tid\"", "\"ts\"", "\"dur\"", "\"args\""];
    precedes_pid(rest)
        || KEYS.iter().any(|key| after(rest, &[",", key, ":"]).is_some())
        || after(rest, &["}", ",", "{"]).is_some()
}

/// Whether the event's end follows, or another of torch.profiler's arguments, whose names begin with a capital.
fn ends_argument(rest: &[u8]) -> bool {
    let key = after(rest, &[",", "\""]);
    [",", "]"].iter().any(|next| after(rest, &["}", "}", next]).is_some())
        || key.is_some_and(|key| key.first().is_some_and(u8::is_ascii_uppercase))
}
